//! Starts a slow job and a fast one, and uses the fast one's result while the slow one runs.
//!
//! Each job is an upload, a kernel and a download. By hand, that takes a stream for each job and a
//! wait for the right stream. Here a host read waits only for what its own buffer needs.

use anabranch::prelude::*;

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

const LEN: usize = 1024;

/// The integral of 1/t from 1 to `x`, by the midpoint rule.
#[kernel]
fn logarithm(steps: u32, x: &f64, y: &mut f64) {
    let width = (*x - 1.0) / steps as f64;
    for step in 0..steps {
        *y += width / (1.0 + (step as f64 + 0.5) * width);
    }
}

#[kernel]
fn square(x: &f64, y: &mut f64) {
    *y = *x * *x;
}

fn main() -> Fallible<()> {
    let queue = Queue::new()?;
    println!("device  {}", queue.runtime().device_name());
    // A short first run compiles the kernels, which takes longer than either job.
    run_jobs(&queue, 1000, |_| ())?;
    run_jobs(&queue, 300_000, |slow| {
        let state = if slow.is_complete() { "has finished too" } else { "is still running" };
        println!("fast    the squares are right, and the slow job {state}");
    })?;
    println!("slow    the logarithms are right");
    Ok(())
}

/// Calls `meanwhile` with the slow job's event, once the fast job's result has been used.
pub(crate) fn run_jobs(queue: &Queue, steps: u32, meanwhile: impl FnOnce(&Event)) -> Fallible<()> {
    let inputs = || Buffer::from(Vec::from_iter((0..LEN).map(input_at)));
    let (a, logarithms) = (inputs().named("a"), Buffer::zeroed(LEN).named("logarithms"));
    let (b, squares) = (inputs().named("b"), Buffer::zeroed(LEN).named("squares"));

    let slow =
        queue.parallel_for(LEN, |h| logarithm(steps, h.read(&a), h.discard_write(&logarithms)));
    queue.parallel_for(LEN, |h| square(h.read(&b), h.discard_write(&squares)));

    check(&squares.host_read()?, |x| x * x)?;
    meanwhile(&slow);
    check(&logarithms.host_read()?, f64::ln)
}

fn input_at(index: usize) -> f64 {
    1.0 + index as f64 / LEN as f64
}

fn check(results: &[f64], function: impl Fn(f64) -> f64) -> Fallible<()> {
    let is_right = |index: usize| (results[index] - function(input_at(index))).abs() < 1e-6;
    match (0..LEN).find(|&index| !is_right(index)) {
        Some(index) => Err(format!("element {index} is wrong: {}", results[index]).into()),
        None => Ok(()),
    }
}
