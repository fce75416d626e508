//! Stock kernels for anabranch, written on its public API.

pub mod cg;
pub mod density;
pub mod elementwise;
pub mod fdtd;
mod histogram;
pub mod linalg;
mod reduce;
mod scan;
mod shapes;
mod sparse;
pub mod ticks;
mod transpose;

use anabranch::kernel;
pub use histogram::histogram;
pub use reduce::{dot, reduce};
pub use scan::{exclusive_scan, inclusive_scan};
pub use sparse::Csr;
pub use transpose::transpose;

/// Algorithms with their tuning constants left open, for fitting them to another GPU.
pub mod tunable {
    pub use crate::reduce::reduce_with as reduce;
    pub use crate::scan::scan_with as scan;
    pub use crate::transpose::transpose_with as transpose;
}

/// Adds `a` times `x` to `y`.
#[kernel]
pub fn saxpy(a: f32, x: &f32, y: &mut f32) {
    *y += a * *x;
}
