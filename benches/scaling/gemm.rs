//! A tiled product of matrices that take four times the budget, against the same loop in memory.

use anabranch::prelude::*;
use anabranch_kernels::linalg::{Scalar, Transpose, gemm};
use anyhow::{Result, ensure};
use rayon::prelude::*;

use crate::{RUNS, gpu_queue, median_seconds};

/// The inputs, and so the product, repeat after this many rows and columns.
const PERIOD: usize = 7;

fn element(i: usize, j: usize) -> i8 {
    ((i + 2 * j) % PERIOD) as i8 - 2
}

pub(crate) fn run() -> Result<()> {
    println!(
        "| Type | Order | Tile | In memory, TFLOP/s | Four times the budget | Share | Uploads, GB/s |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    row::<f32>(20_480, 4096)?;
    row::<f32>(15_000, 3000)?;
    row::<f32>(12_288, 2048)?;
    row::<f64>(12_288, 3072)
}

fn row<T: Scalar + From<i8> + Into<f64>>(order: usize, side: usize) -> Result<()> {
    let budget = 3 * order * order * size_of::<T>() / 4;
    let [inside, outside] = [None, Some(budget)].map(|budget| seconds::<T>(order, side, budget));
    let ((inside, _), (outside, uploaded)) = (inside?, outside?);
    let uploads = 1e-9 * uploaded as f64 / outside;
    let [inside, outside] = [inside, outside].map(|it| 2e-12 * (order as f64).powi(3) / it);
    let (name, share) = (std::any::type_name::<T>(), 100.0 * outside / inside);
    println!(
        "| {name} | {order} | {side} | {inside:.1} | {outside:.1} | {share:.0}% | {uploads:.1} |"
    );
    Ok(())
}

/// With a budget, the time includes moving the inputs from the host and the product back. It comes
/// with the bytes that one run uploads.
fn seconds<T: Scalar + From<i8> + Into<f64>>(
    order: usize,
    side: usize,
    budget: Option<usize>,
) -> Result<(f64, u64)> {
    let queue = gpu_queue(budget.unwrap_or(usize::MAX))?;
    let matrix = || match budget {
        Some(_) => Buffer::<T, 2>::pinned(&queue, [order; 2]),
        None => Buffer::try_zeroed([order; 2]),
    };
    let (a, b, c) = (matrix()?, matrix()?, matrix()?);
    for input in [&a, &b] {
        let mut guard = input.host_write()?;
        let mut view = guard.view_mut();
        Vec::from_iter(view.rows_mut()).into_par_iter().enumerate().for_each(|(i, row)| {
            row.iter_mut().enumerate().for_each(|(j, x)| *x = element(i, j).into());
        });
    }
    let forget = || {
        let mut all = [&a, &b, &c].into_iter().filter(|_| budget.is_some());
        Ok(all.try_for_each(|it| it.host_write().map(drop))?)
    };
    let seconds = median_seconds(forget, || {
        let [a, b, tiles] = [&a, &b, &c].map(|it| it.tiles([side; 2]));
        let [count, _] = tiles.grid();
        for (i, j) in (0..count).flat_map(|i| (0..count).map(move |j| (i, j))) {
            for k in 0..count {
                queue.submit(|h| {
                    let (a, b) = (h.read(&a.tile([i, k])), h.read(&b.tile([k, j])));
                    let (sum, kept) = (h.read_write(&tiles.tile([i, j])), i8::from(k > 0).into());
                    gemm(h, Transpose::No, Transpose::No, 1.into(), a, b, kept, sum);
                });
            }
        }
        Ok(if budget.is_some() { c.host_read().map(drop) } else { queue.wait() }?)
    })?;

    let term = |i, k, j| f64::from(element(i, k) * element(k, j));
    let expected: [[f64; PERIOD]; PERIOD] =
        std::array::from_fn(|i| std::array::from_fn(|j| (0..order).map(|k| term(i, k, j)).sum()));
    let product = c.host_read()?;
    let is_right = |(i, row): (usize, &[T])| {
        row.iter().zip(expected[i % PERIOD].iter().cycle()).all(|(&x, &sum)| x.into() == sum)
    };
    let rows = Vec::from_iter(product.view().rows());
    ensure!(rows.into_par_iter().enumerate().all(is_right), "the product is wrong");
    Ok((seconds, queue.runtime().counters().bytes_uploaded / RUNS as u64))
}
