//! Checksums: what a run leaves in its buffers and what its host reads saw.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::program::Program;

/// How far a sum of floats may lie from the expected one: compilers fuse multiplies and adds freely.
pub(crate) const SUM_TOLERANCE: f64 = 1e-5;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checksum {
    /// A fold of every buffer, which an `f64` holds exactly, or a sum of floats.
    pub(crate) data: f64,
    pub(crate) reads: u32,
}

impl Checksum {
    /// Data that is not finite becomes -1, since JSON has no such numbers.
    pub(crate) fn of(data: f64, reads: u32) -> Self {
        Self { data: if data.is_finite() { data } else { -1.0 }, reads }
    }

    /// The tolerance is relative.
    pub(crate) fn matches(self, expected: Self, tolerance: f64) -> bool {
        (self.data - expected.data).abs() <= tolerance * expected.data.abs()
            && self.reads == expected.reads
    }
}

#[inline]
pub(crate) fn fold(hash: u32, word: u32) -> u32 {
    hash.wrapping_mul(1_000_003).wrapping_add(word)
}

pub(crate) fn sum(values: &[f32]) -> f64 {
    values.iter().copied().map(f64::from).sum()
}

/// The [`Checksum::data`] of a program. `read` shows its callback the bits of the given buffer.
pub(crate) fn of_buffers(
    program: &Program,
    mut read: impl FnMut(usize, &mut dyn FnMut(&[u32])) -> Result<()>,
) -> Result<f64> {
    if program.sums_last_buffer {
        let mut total = 0.0;
        read(program.buffers - 1, &mut |words| total = sum(bytemuck::cast_slice(words)))?;
        return Ok(total);
    }
    let mut hash = 0;
    for buffer in 0..program.buffers {
        read(buffer, &mut |words| hash = words.iter().copied().fold(hash, fold))?;
    }
    Ok(hash.into())
}
