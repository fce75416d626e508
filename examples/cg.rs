//! Solves Poisson's equation by conjugate gradients, and checks the answer against a known solution.
//!
//! The dot products and step lengths stay on the device. The host looks at the residual only once
//! in a hundred iterations.

use std::time::Instant;

use anabranch::prelude::*;
use anabranch_kernels::cg::Poisson;

const SIDE: usize = 256;
const ITERATIONS_PER_CHECK: usize = 100;
const MOST_ITERATIONS: usize = 5000;
const TOLERANCE: f64 = 1e-12;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let queue = Queue::new()?;
    let exact: Vec<f64> = (0..SIDE * SIDE).map(|at| (at as f64).sqrt().sin()).collect();
    let b = Buffer::from_vec([SIDE, SIDE], stencil(&exact))?.named("b");
    // The first run compiles the kernels.
    solve(&queue, &b)?;

    let (before, start) = (queue.runtime().counters(), Instant::now());
    let (solver, iterations) = solve(&queue, &b)?;
    let (time, counters) = (start.elapsed(), queue.runtime().counters().since(&before));
    let solution = solver.solution().host_read()?.view().to_vec();
    let errors = solution.iter().zip(&exact).map(|(found, exact)| (found - exact).abs());
    let error = errors.max_by(f64::total_cmp).unwrap_or(0.0);
    if error.is_nan() || error > 1e-8 {
        return Err(
            format!("the solution is off by {error:e} after {iterations} iterations").into()
        );
    }

    println!("device              {}", queue.runtime().device_name());
    println!("result              within {error:.1e} of the known solution");
    println!("iterations          {iterations} in {:.1} ms", time.as_secs_f64() * 1e3);
    println!("time per iteration  {:.2} µs", time.as_secs_f64() * 1e6 / iterations as f64);
    println!(
        "graph launches      {}, with {} tasks",
        counters.graph_launches, counters.graph_tasks
    );
    println!(
        "bytes moved         {} up, {} down",
        counters.bytes_uploaded, counters.bytes_downloaded
    );
    Ok(())
}

fn solve(queue: &Queue, b: &Buffer<f64, 2>) -> Result<(Poisson, usize), Error> {
    let residual = |solver: &Poisson| solver.residual_squared().host_read().map(|rr| rr[0].sqrt());
    let mut solver = Poisson::new(queue, b);
    let (goal, mut iterations) = (TOLERANCE * residual(&solver)?, 0);
    while iterations < MOST_ITERATIONS && residual(&solver)? > goal {
        (0..ITERATIONS_PER_CHECK).for_each(|_| solver.iterate(queue));
        iterations += ITERATIONS_PER_CHECK;
    }
    Ok((solver, iterations))
}

/// The matrix times `x`, in plain Rust.
fn stencil(x: &[f64]) -> Vec<f64> {
    let at = |i: usize, j: usize| if i < SIDE && j < SIDE { x[i * SIDE + j] } else { 0.0 };
    let point = |i: usize, j: usize| {
        let (up, left) = (i.wrapping_sub(1), j.wrapping_sub(1));
        4.0 * at(i, j) - at(up, j) - at(i + 1, j) - at(i, left) - at(i, j + 1)
    };
    (0..SIDE * SIDE).map(|index| point(index / SIDE, index % SIDE)).collect()
}
