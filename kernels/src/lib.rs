//! Stock kernels for anabranch, written on its public API.

pub mod density;
pub mod fdtd;
pub mod linalg;
pub mod ticks;

use anabranch::kernel;

/// Adds `a` times `x` to `y`.
#[kernel]
pub fn saxpy(a: f32, x: &f32, y: &mut f32) {
    *y += a * *x;
}
