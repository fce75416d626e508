//! The pipeline: one kernel from a large vector on the host to another, with the transfers timed.

use crate::checksum::sum;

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
pub(crate) fn take_checksum(y: &mut [f32]) -> f64 {
    let data = sum(y);
    y.fill(0.0);
    data
}
