//! The `halo_exchange` example, against two programs with blocking MPI calls: one that has the same
//! buffers and kernel, and one that does not use the runtime at all.

use std::ops::Range;

use anyhow::{Result, ensure};

use crate::by_hand::{self, Gpu};
use crate::halo_exchange::{Border, COLUMNS, Strip, borders, rows_of};
use crate::{Job, medians};

/// Rows of the plate, and steps.
const CASES: [(usize, usize); 3] = [(64, 200), (1024, 100), (8192, 25)];

/// Steps before the clock starts, which bring both fields to the device.
pub(crate) const WARM_UP_STEPS: usize = 2;

/// The seconds, and this rank's rows.
pub(crate) type Outcome = (f64, Vec<f32>);

fn simulate(
    job: &Job,
    rows: Range<usize>,
    steps: usize,
    step: impl Fn(&mut Strip) -> Result<()>,
) -> Result<Outcome> {
    let mut strip = Strip::new(rows)?;
    let mut run = |steps| {
        (0..steps).try_for_each(|_| step(&mut strip))?;
        Ok(job.queue.wait()?)
    };
    run(WARM_UP_STEPS)?;
    Ok((job.time(|| run(steps))?, strip.own_rows().into_vec()?))
}

fn blocking_step(job: &Job, strip: &mut Strip, rows: usize) -> Result<()> {
    for Border { neighbour, edge, halo } in borders(&job.world, rows).into_iter().flatten() {
        let (edge, mut halo) =
            (strip.row(edge).host_read()?, strip.row(halo).host_discard_write()?);
        for (edge, halo) in edge.view().rows().zip(halo.view_mut().into_rows()) {
            by_hand::swap(job, neighbour, edge, halo);
        }
    }
    strip.advance(&job.queue, std::iter::once(1..rows + 1));
    Ok(())
}

pub(crate) fn report(job: &Job) -> Result<()> {
    let gpu = job.queue.runtime().is_gpu().then(Gpu::new).transpose()?;
    job.print("\n| Plate | Commands, µs a step | Blocking calls | Ratio | No runtime | Ratio |");
    job.print("|---|---|---|---|---|---|");
    for (rows, steps) in CASES {
        let (rank, ranks) = (job.world.rank(), job.world.size());
        let (rows, steps) = ((rows / job.divisor).max(2 * ranks), steps.div_ceil(job.divisor));
        let own = || rows_of(rank, ranks, rows);
        let times = medians(|| {
            let step = |strip: &mut Strip| {
                strip.step(&job.queue, &job.world);
                Ok(())
            };
            let outcomes = [
                simulate(job, own(), steps, step)?,
                simulate(job, own(), steps, |strip| blocking_step(job, strip, own().len()))?,
                match &gpu {
                    Some(gpu) => gpu.simulate(job, own(), steps)?,
                    None => by_hand::simulate_on_the_cpu(job, own(), steps)?,
                },
            ];
            let agree = outcomes.windows(2).all(|pair| pair[0].1 == pair[1].1);
            ensure!(agree, "the plates of {rows} rows differ on rank {rank}");
            Ok(outcomes.map(|(seconds, _)| seconds * 1e6 / steps as f64))
        })?;
        let [ours, blocking, plain] = times;
        job.print(&format!(
            "| {rows}×{COLUMNS} | {ours:.1} | {blocking:.1} | {:.2} | {plain:.1} | {:.2} |",
            ours / blocking,
            ours / plain
        ));
    }
    Ok(())
}
