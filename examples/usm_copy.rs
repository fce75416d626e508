//! A kernel writes squares into device memory, and an explicit copy brings them to the host.
//!
//! With raw pointers the copy must be told to follow the kernel, the host must wait before it
//! reads, and the memory must not be freed too early. Here all three follow from the accesses.

use anabranch::prelude::*;

const LEN: usize = 20;

#[kernel]
fn square(id: Id<1>, x: &mut i32) {
    *x = (id[0] * id[0]) as i32;
}

/// Returns at once, with the pinned allocation that the squares are on their way to.
pub(crate) fn squares(queue: &Queue) -> Result<Buffer<i32>, Error> {
    let (device, host) = (queue.malloc_device(LEN)?, queue.malloc_host(LEN)?);
    queue.submit(|h| h.parallel_for(LEN, square(h.discard_write(&device))));
    queue.memcpy(&host, &device);
    Ok(host)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let queue = Queue::new()?;
    let squares = squares(&queue)?.host_read()?;
    if !squares.iter().copied().eq((0..LEN as i32).map(|i| i * i)) {
        return Err(format!("these are not the squares: {squares:?}").into());
    }
    println!("{:?} on {}", &squares[..], queue.runtime().device_name());
    Ok(())
}
