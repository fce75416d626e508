//! A tiled Cholesky factorisation through cuBLAS and cuSOLVER, or through faer on the CPU.
//!
//! `Tiles::cholesky` is the textbook loop, with one command for each step on a tile. The runtime finds
//! the steps that can overlap. Usage: `cholesky [ORDER [TILE]]`.

use std::error::Error;
use std::time::Instant;

use anabranch::prelude::*;
use anabranch_kernels::linalg::{Tiles, Triangle};

fn main() -> Result<(), Box<dyn Error>> {
    let (order, side) = (argument(1, 1024)?, argument(2, 128)?);
    let queue = Queue::new()?;
    let matrix = Buffer::<f64, 2>::try_zeroed([order, order])?.named("matrix");
    let tiles = Tiles::slicing(&matrix, Triangle::Lower, side)?;
    let factor = || {
        queue.submit(|h| h.parallel_for([order, order], generate(order, h.discard_write(&matrix))));
        queue.wait()?;
        let (before, start) = (queue.runtime().counters(), Instant::now());
        tiles.cholesky(&queue);
        queue.wait().map(|()| (start.elapsed(), queue.runtime().counters().since(&before)))
    };
    // The first run loads the libraries.
    factor()?;
    let (time, counters) = factor()?;

    let error = residual(matrix.host_read()?.view());
    if error.is_nan() || error > 1e-12 {
        return Err(format!("L Lᵀ differs from the matrix by {error:e}").into());
    }
    let flops = (order as f64).powi(3) / 3.0;
    println!("device    {}", queue.runtime().device_name());
    println!("matrix    {order} by {order}, in tiles of {side}");
    println!("result    L Lᵀ x equals A x to {error:.1e}");
    println!("time      {:.1} ms", time.as_secs_f64() * 1e3);
    println!("rate      {:.1} GFLOP/s", flops / time.as_secs_f64() / 1e9);
    println!("streams   {}, with {} waits", counters.streams_used, counters.waits);

    // A negative element on the diagonal stops the factorisation at that tile.
    let flawed = Buffer::from_vec([2, 2], vec![1.0, 0.0, 0.0, -1.0])?;
    Tiles::slicing(&flawed, Triangle::Lower, 1)?.cholesky(&queue);
    let refusal = queue.wait().err().ok_or("a matrix that has no factor was factored")?;
    println!("bad input {refusal}");
    Ok(())
}

fn argument(position: usize, default: usize) -> Result<usize, String> {
    let Some(text) = std::env::args().nth(position) else { return Ok(default) };
    text.parse().map_err(|_| format!("`{text}` is not a size; usage: cholesky [ORDER [TILE]]"))
}

#[device_fn]
fn element(order: usize, i: usize, j: usize) -> f64 {
    1.0 / (1 + i.abs_diff(j)) as f64 + if i == j { order as f64 } else { 0.0 }
}

#[kernel]
fn generate(id: Id<2>, order: usize, a: &mut f64) {
    *a = element(order, id[0], id[1]);
}

/// The distance of `L Lᵀ x` from `A x` for one vector, relative to the length of `A x`.
fn residual(factor: View<f64, 2>) -> f64 {
    let [order, _] = factor.extent();
    let x: Vec<f64> = (0..order).map(|i| 1.0 + (i % 7) as f64).collect();
    let lower_rows = || factor.rows().enumerate().map(|(i, row)| (i, &row[..=i]));

    let mut halfway = vec![0.0; order];
    for (i, row) in lower_rows() {
        halfway.iter_mut().zip(row).for_each(|(sum, l)| *sum += l * x[i]);
    }
    let (mut distance, mut length) = (0.0, f64::MIN_POSITIVE);
    for (i, row) in lower_rows() {
        let found: f64 = row.iter().zip(&halfway).map(|(l, y)| l * y).sum();
        let expected: f64 = x.iter().enumerate().map(|(j, x)| element(order, i, j) * x).sum();
        (distance, length) = (distance + (found - expected).powi(2), length + expected.powi(2));
    }
    (distance / length).sqrt()
}
