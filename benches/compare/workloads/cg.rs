//! Conjugate gradients for Poisson's equation on a square grid, with a right-hand side of ones. The
//! checksum is the sum of the solution.

/// The order of a dot product's terms changes the checksum in its twelfth digit or so.
pub(crate) const TOLERANCE: f64 = 1e-9;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cg {
    pub(crate) side: usize,
    pub(crate) iterations: usize,
}

impl Cg {
    pub(crate) fn launches(self) -> usize {
        3 * self.iterations
    }
}
