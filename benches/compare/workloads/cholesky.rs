//! The Cholesky factorisation of `A[i][j] = 1 / (1 + |i - j|)`, plus the order on the diagonal.
//!
//! Each contender makes the matrix on the device before each run, with each tile in one piece,
//! and all make the same library calls. The checksum is the sum of the factor's last
//! element and all that are off its diagonal.

/// The updates from distant tiles change the checksum only in its ninth digit or so.
pub(crate) const TOLERANCE: f64 = 1e-11;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cholesky {
    pub(crate) order: usize,
    /// A tile's width, which divides the order.
    pub(crate) side: usize,
    /// The commands are recorded beforehand, and a run replays them once.
    pub(crate) is_recorded: bool,
}

impl Cholesky {
    /// The number of tiles along a side of the matrix.
    pub(crate) fn tiles(self) -> usize {
        self.order / self.side
    }
}
