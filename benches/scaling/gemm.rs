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

#[derive(Clone, Copy)]
enum Layout {
    /// Tiles are slices of one row-major buffer, and move by pitched copies.
    Slices,
    /// Each tile is a buffer.
    Buffers,
}

#[derive(Clone, Copy)]
struct Case {
    order: usize,
    side: usize,
    layout: Layout,
}

pub(crate) fn run() -> Result<()> {
    println!(
        "| Type | Order | Tile | Tiles are | In memory, TFLOP/s | Four times the budget | Share \
         | Uploads, GB/s |"
    );
    println!("|---|--:|--:|---|--:|--:|--:|--:|");
    row::<f32>(Case { order: 20_480, side: 4096, layout: Layout::Slices })?;
    row::<f32>(Case { order: 15_000, side: 3000, layout: Layout::Slices })?;
    row::<f32>(Case { order: 12_288, side: 2048, layout: Layout::Slices })?;
    row::<f32>(Case { order: 12_288, side: 2048, layout: Layout::Buffers })?;
    row::<f64>(Case { order: 24_576, side: 6144, layout: Layout::Slices })?;
    row::<f64>(Case { order: 12_288, side: 3072, layout: Layout::Slices })
}

fn row<T: Scalar + From<i8> + Into<f64>>(case: Case) -> Result<()> {
    let Case { order, side, layout } = case;
    let budget = 3 * order * order * size_of::<T>() / 4;
    let [inside, outside] = [None, Some(budget)].map(|budget| seconds::<T>(case, budget));
    let ((inside, _), (outside, uploaded)) = (inside?, outside?);
    let uploads = 1e-9 * uploaded as f64 / outside;
    let [inside, outside] = [inside, outside].map(|it| 2e-12 * (order as f64).powi(3) / it);
    let (name, share) = (std::any::type_name::<T>(), 100.0 * outside / inside);
    let layout = match layout {
        Layout::Slices => "slices",
        Layout::Buffers => "buffers",
    };
    println!(
        "| {name} | {order} | {side} | {layout} | {inside:.1} | {outside:.1} | {share:.0}% \
         | {uploads:.1} |"
    );
    Ok(())
}

/// With a budget, the time includes moving the inputs from the host and the product back. It comes
/// with the bytes that one run uploads.
fn seconds<T: Scalar + From<i8> + Into<f64>>(
    Case { order, side, layout }: Case,
    budget: Option<usize>,
) -> Result<(f64, u64)> {
    let (queue, count) = (gpu_queue(budget.unwrap_or(usize::MAX))?, order / side);
    let square = |side| match budget {
        Some(_) => Buffer::<T, 2>::pinned(&queue, [side; 2]),
        None => Buffer::try_zeroed([side; 2]),
    };
    let tiles = || match layout {
        Layout::Slices => square(order).map(|whole| Vec::from_iter(whole.tiles([side; 2]))),
        Layout::Buffers => (0..count * count).map(|_| square(side)).collect(),
    };
    let (a, b, c) = (tiles()?, tiles()?, tiles()?);
    let corner = |tile: usize| (tile / count * side, tile % count * side);
    for (at, tile) in a.iter().enumerate().chain(b.iter().enumerate()) {
        let (mut guard, (top, left)) = (tile.host_write()?, corner(at));
        let mut view = guard.view_mut();
        Vec::from_iter(view.rows_mut()).into_par_iter().enumerate().for_each(|(i, row)| {
            row.iter_mut().zip(left..).for_each(|(x, j)| *x = element(top + i, j).into());
        });
    }
    let forget = || {
        let mut all = [&a, &b, &c].into_iter().flatten().filter(|_| budget.is_some());
        Ok(all.try_for_each(|it| it.host_write().map(drop))?)
    };
    let seconds = median_seconds(forget, || {
        for (i, j) in (0..count).flat_map(|i| (0..count).map(move |j| (i, j))) {
            for k in 0..count {
                queue.submit(|h| {
                    let (a, b) = (h.read(&a[i * count + k]), h.read(&b[k * count + j]));
                    let (sum, kept) = (h.read_write(&c[i * count + j]), i8::from(k > 0).into());
                    gemm(h, Transpose::No, Transpose::No, 1.into(), a, b, kept, sum);
                });
            }
        }
        c.iter().filter(|_| budget.is_some()).for_each(|tile| _ = queue.prefetch_to_host(tile));
        Ok(queue.wait()?)
    })?;

    let term = |i, k, j| f64::from(element(i, k) * element(k, j));
    let expected: [[f64; PERIOD]; PERIOD] =
        std::array::from_fn(|i| std::array::from_fn(|j| (0..order).map(|k| term(i, k, j)).sum()));
    for (at, tile) in c.iter().enumerate() {
        let (product, (top, left)) = (tile.host_read()?, corner(at));
        let is_right = |(i, row): (usize, &[T])| {
            let sums = expected[(top + i) % PERIOD].iter().cycle().skip(left % PERIOD);
            row.iter().zip(sums).all(|(&x, &sum)| x.into() == sum)
        };
        let rows = Vec::from_iter(product.view().rows());
        ensure!(rows.into_par_iter().enumerate().all(is_right), "the product is wrong");
    }
    Ok((seconds, queue.runtime().counters().bytes_uploaded / RUNS as u64))
}
