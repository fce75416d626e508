//! The kernels that only the benchmark needs. `peers/kernels.cuh` has the same in CUDA C++.

#![allow(clippy::too_many_arguments, reason = "many accessors are what is measured")]

use anabranch::{Id, View, kernel};

#[kernel]
pub(super) fn gather2(k: u32, o: &mut u32, a: &u32) {
    *o = *o * 31 + k + *a;
}

#[kernel]
#[rustfmt::skip]
pub(super) fn gather8(
    k: u32, o: &mut u32, a: &u32, b: &u32, c: &u32, d: &u32, e: &u32, f: &u32, g: &u32,
) {
    *o = *o * 31 + k + *a + *b + *c + *d + *e + *f + *g;
}

#[kernel]
#[rustfmt::skip]
pub(super) fn gather16(
    k: u32, o: &mut u32, a: &u32, b: &u32, c: &u32, d: &u32, e: &u32, f: &u32, g: &u32,
    p: &u32, q: &u32, r: &u32, s: &u32, t: &u32, u: &u32, v: &u32, w: &u32,
) {
    *o = *o * 31 + k + *a + *b + *c + *d + *e + *f + *g + *p + *q + *r + *s + *t + *u + *v + *w;
}

/// A four-point stencil that fades, so that every launch changes the checksum.
#[kernel]
pub(super) fn blur(id: Id<2>, o: &mut f32, a: View<f32, 2>) {
    let (i, j) = (id[0], id[1]);
    let [rows, cols] = a.extent();
    if i > 0 && j > 0 && i + 1 < rows && j + 1 < cols {
        *o = 0.24 * (a[[i - 1, j]] + a[[i + 1, j]] + a[[i, j - 1]] + a[[i, j + 1]]);
    } else {
        *o = 0.0;
    }
}
