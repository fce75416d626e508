//! Works on four times as much data as the device may hold. Nothing but the limit says so.
//!
//! One launch streams over a vector, and a tiled product streams over three matrices. The runtime
//! cuts the launch, evicts what is needed last, and fetches ahead. Usage: `out_of_core [ORDER]`.

use std::error::Error;
use std::time::Instant;

use anabranch::prelude::*;
use anabranch_kernels::linalg::{Transpose, gemm};

/// Along each side of a matrix.
const TILES: usize = 6;

#[device_fn]
fn element(i: usize, j: usize) -> f32 {
    ((i + 2 * j) % 7) as f32 - 2.0
}

#[kernel]
fn generate(id: Id<2>, a: &mut f32) {
    *a = element(id[0], id[1]);
}

#[kernel]
fn halve_and_add_one(x: &mut f32) {
    *x = 0.5 * *x + 1.0;
}

fn main() -> Result<(), Box<dyn Error>> {
    let order: usize = std::env::args().nth(1).map_or(Ok(1536), |text| text.parse())?;
    let elements = order.checked_pow(2).and_then(|matrix| matrix.checked_mul(3));
    let elements = elements.filter(|&elements| elements > 0).ok_or("the order is out of range")?;
    let limit = elements.saturating_mul(size_of::<f32>()) / 4;
    let queue = Runtime::builder().device_memory_limit(limit).build()?.queue();
    println!("device   {}, limited to {:.1} MB", queue.runtime().device_name(), limit as f64 / 1e6);

    let x = Buffer::<f32>::pinned(&queue, elements)?.named("x");
    x.host_write()?.fill(6.0);
    report("stream", &queue, || {
        queue.submit(|h| h.parallel_for(x.len(), halve_and_add_one(h.read_write(&x))));
        x.host_read().map(drop)
    })?;
    if x.host_read()?.iter().any(|&x| x != 4.0) {
        return Err("the pass over the vector is wrong".into());
    }
    drop(x);

    let matrix = |name| Buffer::<f32, 2>::pinned(&queue, [order; 2]).map(|it| it.named(name));
    let (a, b, c) = (matrix("a")?, matrix("b")?, matrix("c")?);
    for input in [&a, &b] {
        queue.submit(|h| h.parallel_for([order; 2], generate(h.discard_write(input))));
    }
    queue.wait()?;
    report("product", &queue, || {
        let [a, b, tiles] = [&a, &b, &c].map(|it| it.tiles([order.div_ceil(TILES); 2]));
        let [count, _] = tiles.grid();
        for (i, j) in (0..count).flat_map(|i| (0..count).map(move |j| (i, j))) {
            for k in 0..count {
                queue.submit(|h| {
                    let (a, b) = (h.read(&a.tile([i, k])), h.read(&b.tile([k, j])));
                    let sum = h.read_write(&tiles.tile([i, j]));
                    gemm(h, Transpose::No, Transpose::No, 1.0, a, b, 1.0, sum);
                });
            }
        }
        c.host_read().map(drop)
    })?;

    // The elements are small integers, so the sums are exact, and repeat every seven rows and columns.
    let sum = |i, j| (0..order).map(|k| element(i, k) * element(k, j)).sum::<f32>();
    let expected: [[f32; 7]; 7] = std::array::from_fn(|i| std::array::from_fn(|j| sum(i, j)));
    for (i, row) in c.host_read()?.view().rows().enumerate() {
        if !row.iter().eq(expected[i % 7].iter().cycle().take(order)) {
            return Err(format!("row {i} of the product is wrong").into());
        }
    }
    println!("result   both are exact");
    Ok(())
}

fn report(
    name: &str,
    queue: &Queue,
    work: impl FnOnce() -> anabranch::Result<()>,
) -> anabranch::Result<()> {
    let (before, start) = (queue.runtime().counters(), Instant::now());
    work()?;
    let (time, counters) = (start.elapsed(), queue.runtime().counters().since(&before));
    let [up, down] = [counters.bytes_uploaded, counters.bytes_downloaded].map(|it| it as f64 / 1e6);
    println!(
        "{name:8} {:.1} ms, {up:.1} MB up, {down:.1} MB down, {} evictions",
        time.as_secs_f64() * 1e3,
        counters.evictions
    );
    Ok(())
}
