//! How a program is timed: the host's clock from the first submit until the last wait returns, and
//! the median of five runs after one warm-up, with the data already in place.

use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::checksum::{Checksum, fold};
use crate::program::Program;

/// One warm-up and five that count.
pub(crate) const RUNS: usize = 6;

/// What one contender reports for one case.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Sample {
    /// Each run's time, the warm-up first.
    pub(crate) seconds: Vec<f64>,
    pub(crate) checksums: Vec<Checksum>,
    /// How the work went out: counters, or the number of streams.
    pub(crate) note: String,
    pub(crate) readings: Vec<Reading>,
}

impl Sample {
    pub(crate) fn push(&mut self, lap: Lap) {
        self.seconds.push(lap.seconds);
        self.note = lap.note;
    }

    /// The faster of two ways to run a case, with the checksums of both.
    pub(crate) fn or_faster(self, other: Self) -> Self {
        let other_wins = median(&other.seconds) < median(&self.seconds);
        let (mut faster, slower) = if other_wins { (other, self) } else { (self, other) };
        faster.checksums.extend(slower.checksums);
        faster
    }
}

/// A quantity that has no peer, and may have a limit of its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Reading {
    pub(crate) what: String,
    pub(crate) value: f64,
    pub(crate) at_most: Option<f64>,
}

/// The median of the runs after the warm-up.
pub(crate) fn median(runs: &[f64]) -> Option<f64> {
    let mut counted = runs.get(1..)?.to_vec();
    counted.sort_by(f64::total_cmp);
    counted.get(counted.len() / 2).copied()
}

/// One timed run.
#[derive(Debug, Default)]
pub(crate) struct Lap {
    pub(crate) seconds: f64,
    /// What the host reads saw, folded.
    pub(crate) reads: u32,
    pub(crate) note: String,
}

/// A program whose buffers hold their first contents, on the device that runs it.
pub(crate) trait Loaded {
    fn run(&mut self, run: usize) -> Result<Lap>;

    /// The [`Checksum::data`] of the buffers as they are now.
    fn checksum(&mut self) -> Result<f64>;
}

/// The number of runs that one checksum covers.
pub(crate) fn runs_per_load(program: &Program) -> usize {
    if program.keeps_data { RUNS } else { 1 }
}

pub(crate) fn measure<L: Loaded>(
    program: &Program,
    mut load: impl FnMut() -> Result<L>,
) -> Result<Sample> {
    let mut sample = Sample::default();
    while sample.seconds.len() < RUNS {
        run_on_one_load(program, load()?, &mut sample)?;
    }
    Ok(sample)
}

/// Adds to `sample` the runs that share one load of the data, and their checksum.
pub(crate) fn run_on_one_load(
    program: &Program,
    mut loaded: impl Loaded,
    sample: &mut Sample,
) -> Result<()> {
    let mut reads = 0;
    for _ in 0..runs_per_load(program) {
        let lap = loaded.run(sample.seconds.len())?;
        reads = fold(reads, lap.reads);
        sample.push(lap);
    }
    sample.checksums.push(Checksum::of(loaded.checksum()?, reads));
    Ok(())
}

/// Repeats a run that sets up its own data, and gives its time and [`Checksum::data`].
pub(crate) fn repeat(mut run: impl FnMut() -> Result<(Lap, f64)>) -> Result<Sample> {
    let mut sample = Sample::default();
    for _ in 0..RUNS {
        let (lap, data) = run()?;
        sample.push(lap);
        sample.checksums.push(Checksum::of(data, 0));
    }
    Ok(sample)
}

/// Times `work`, which returns what its host reads saw.
pub(crate) fn time(work: impl FnOnce() -> Result<u32>) -> Result<Lap> {
    let start = Instant::now();
    let reads = work()?;
    Ok(Lap { seconds: start.elapsed().as_secs_f64(), reads, ..Lap::default() })
}

/// Times `work` on all of `parts` at once, from the first start to the last end. A lone part runs on
/// the calling thread.
pub(crate) fn time_together<P: Send>(
    parts: impl IntoIterator<Item = P>,
    work: impl Fn(P) -> Result<u32> + Sync,
) -> Result<Lap> {
    let mut parts: Vec<P> = parts.into_iter().collect();
    if parts.len() == 1 {
        let part = parts.remove(0);
        return time(|| work(part));
    }
    let all_ready = Barrier::new(parts.len());
    let timed = |part| {
        all_ready.wait();
        let start = Instant::now();
        work(part).map(|reads| (start, Instant::now(), reads))
    };
    let spans = thread::scope(|scope| {
        let threads: Vec<_> = parts.into_iter().map(|part| scope.spawn(|| timed(part))).collect();
        let joined = threads.into_iter().map(|thread| thread.join());
        joined.map(|span| span.ok().context("a thread panicked")?).collect::<Result<Vec<_>>>()
    })?;
    let start = spans.iter().map(|span| span.0).min().context("there is nothing to run")?;
    let seconds = spans.iter().map(|span| (span.1 - start).as_secs_f64()).fold(0.0, f64::max);
    Ok(Lap { seconds, reads: spans.iter().map(|span| span.2).fold(0, fold), ..Lap::default() })
}
