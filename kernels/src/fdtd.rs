//! One time step of a two-dimensional finite-difference simulation of Maxwell's equations.
//!
//! The three fields have the same extent, and each kernel is launched over all of it.

use anabranch::{Id, View, kernel};

/// Advances the electric field's y part. Row 0 is the source, and takes the value `t`.
#[kernel]
pub fn update_ey(id: Id<2>, t: f32, ey: &mut f32, hz: View<f32, 2>) {
    let (i, j) = (id[0], id[1]);
    *ey = if i == 0 { t } else { *ey - 0.5 * (hz[[i, j]] - hz[[i - 1, j]]) };
}

/// Advances the electric field's x part, except in column 0.
#[kernel]
pub fn update_ex(id: Id<2>, ex: &mut f32, hz: View<f32, 2>) {
    let (i, j) = (id[0], id[1]);
    if j > 0 {
        *ex -= 0.5 * (hz[[i, j]] - hz[[i, j - 1]]);
    }
}

/// Advances the magnetic field, except in the last row and column.
#[kernel]
pub fn update_hz(id: Id<2>, hz: &mut f32, ex: View<f32, 2>, ey: View<f32, 2>) {
    let (i, j) = (id[0], id[1]);
    let [rows, columns] = ex.extent();
    if i + 1 < rows && j + 1 < columns {
        *hz -= 0.7 * (ex[[i, j + 1]] - ex[[i, j]] + ey[[i + 1, j]] - ey[[i, j]]);
    }
}
