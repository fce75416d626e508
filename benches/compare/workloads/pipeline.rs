//! The pipeline: one kernel from a large vector on the host to another, with the transfers timed.

use anyhow::Result;

use crate::checksum::{Checksum, sum};
use crate::method::{Lap, RUNS, Sample};

pub(crate) const LENGTH: usize = 1 << 26;

/// Where the two vectors live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HostMemory {
    Ordinary,
    Pinned,
}

pub(crate) fn fill_input(x: &mut [f32]) {
    let period: Vec<f32> = (0..1000).map(|i| i as f32 / 1000.0).collect();
    x.chunks_mut(period.len()).for_each(|chunk| chunk.copy_from_slice(&period[..chunk.len()]));
}

/// Sums the output and wipes it, so that the next run cannot pass on this one's result.
pub(crate) fn take_checksum(y: &mut [f32]) -> Checksum {
    let data = sum(y);
    y.fill(0.0);
    Checksum { data, reads: 0 }
}

/// Repeats a run.
pub(crate) fn measure(mut run: impl FnMut() -> Result<(Lap, Checksum)>) -> Result<Sample> {
    let mut sample = Sample::default();
    for _ in 0..RUNS {
        let (lap, checksum) = run()?;
        sample.push(lap);
        sample.checksums.push(checksum);
    }
    Ok(sample)
}
