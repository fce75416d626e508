//! Stock kernels on 1 GiB of `u32`, where element `i` is `mix(i, 3)`. `peers/cub.cu` has the same.
//!
//! The checksum is the wrapping sum of the output, whose element `i` is first multiplied by
//! `mix(i, 2) | 1` if there are several.

pub(crate) const SIDE: usize = 1 << 14;
pub(crate) const LENGTH: usize = SIDE * SIDE;
/// The calls in a run.
pub(crate) const REPEATS: usize = 10;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Primitive {
    Reduce,
    Scan,
    Transpose,
}

impl Primitive {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Reduce => "reduce",
            Self::Scan => "scan",
            Self::Transpose => "transpose",
        }
    }
}
