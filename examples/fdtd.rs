//! A finite-difference simulation from a plain submit loop, checked against a sequential program.
//!
//! Nothing here mentions streams, events, copies or graphs: the runtime infers them.

use std::time::{Duration, Instant};

use anabranch::prelude::*;
use anabranch_kernels::fdtd::{update_ex, update_ey, update_hz};

const SIDE: usize = 256;
const EXTENT: [usize; 2] = [SIDE, SIDE];
const STEPS: usize = 2000;
const WARM_UP_STEPS: usize = 500;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let queue = Queue::new()?;
    // The first run compiles the kernels.
    simulate(&queue, WARM_UP_STEPS)?;

    let before = queue.runtime().counters();
    let (hz, time) = simulate(&queue, STEPS)?;
    let counters = queue.runtime().counters().since(&before);
    if hz != simulate_sequentially(STEPS) {
        return Err("the result differs from the sequential reference".into());
    }

    let tasks = 3 * STEPS;
    let sum: f64 = hz.iter().copied().map(f64::from).sum();
    println!("device          {}", queue.runtime().device_name());
    println!("result          sum of hz {sum:.6e}, equal to the sequential reference");
    println!("tasks           {tasks} in {:.1} ms", time.as_secs_f64() * 1e3);
    println!("time per task   {:.2} µs", time.as_secs_f64() * 1e6 / tasks as f64);
    println!("streams         {}", counters.streams_used);
    println!("waits           {}", counters.waits);
    println!("graph launches  {}, with {} tasks", counters.graph_launches, counters.graph_tasks);
    println!("bytes moved     {} up, {} down", counters.bytes_uploaded, counters.bytes_downloaded);
    Ok(())
}

/// Returns the magnetic field, and the time from the first step until the last has finished.
fn simulate(queue: &Queue, steps: usize) -> Result<(Vec<f32>, Duration), Error> {
    let ex = Buffer::from_vec(EXTENT, initial_field(1))?.named("ex");
    let ey = Buffer::from_vec(EXTENT, initial_field(2))?.named("ey");
    let hz = Buffer::from_vec(EXTENT, initial_field(3))?.named("hz");
    // A command without an action brings its data to the device, here before the clock starts.
    queue.submit(|h| _ = [&ex, &ey, &hz].map(|field| h.read(field))).wait()?;

    let start = Instant::now();
    for step in 0..steps {
        let t = step as f32;
        queue.submit(|h| h.parallel_for(EXTENT, update_ey(t, h.read_write(&ey), h.read(&hz))));
        queue.submit(|h| h.parallel_for(EXTENT, update_ex(h.read_write(&ex), h.read(&hz))));
        queue.submit(|h| {
            h.parallel_for(EXTENT, update_hz(h.read_write(&hz), h.read(&ex), h.read(&ey)));
        });
    }
    queue.wait()?;
    let time = start.elapsed();
    Ok((hz.into_vec()?, time))
}

fn initial_field(offset: usize) -> Vec<f32> {
    (0..SIDE * SIDE).map(|at| (at / SIDE * (at % SIDE + offset)) as f32 / SIDE as f32).collect()
}

fn simulate_sequentially(steps: usize) -> Vec<f32> {
    let [mut ex, mut ey, mut hz] = [1, 2, 3].map(initial_field);
    for step in 0..steps {
        ey[..SIDE].fill(step as f32);
        for at in SIDE..SIDE * SIDE {
            ey[at] -= 0.5 * (hz[at] - hz[at - SIDE]);
        }
        for row in (0..SIDE * SIDE).step_by(SIDE) {
            for at in row + 1..row + SIDE {
                ex[at] -= 0.5 * (hz[at] - hz[at - 1]);
            }
        }
        for row in (0..SIDE * (SIDE - 1)).step_by(SIDE) {
            for at in row..row + SIDE - 1 {
                hz[at] -= 0.7 * (ex[at + 1] - ex[at] + ey[at + SIDE] - ey[at]);
            }
        }
    }
    hz
}
