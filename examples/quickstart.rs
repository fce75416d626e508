//! The smallest whole program: one kernel on the best device.

use anabranch::prelude::*;

#[kernel]
fn saxpy(a: f32, x: &f32, y: &mut f32) {
    *y += a * *x;
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let queue = Queue::new()?; // the best device: CUDA if present, else the CPU
    let x = Buffer::from(vec![1.0f32; 1 << 20]).named("x");
    let y = Buffer::<f32>::zeroed(1 << 20).named("y");

    queue
        .submit(|h| {
            let (xs, ys) = (h.read(&x), h.read_write(&y));
            h.parallel_for(x.len(), saxpy(2.0, xs, ys));
        })
        .wait()?;

    assert_eq!(y.host_read()?[0], 2.0);
    println!("y[0] = {} on {}", y.host_read()?[0], queue.runtime().device_name());
    Ok(())
}
