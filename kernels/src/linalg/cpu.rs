//! The commands on the CPU, through faer. Each runs on one thread; independent ones run at once.

use anabranch::{NativeResult, View, ViewMut};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{LltError, cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::triangular::BlockStructure;
use faer::linalg::matmul::{matmul, triangular};
use faer::linalg::triangular_solve as solve;
use faer::traits::RealField;
use faer::traits::math_utils::{one, zero};
use faer::{Accum, Mat, MatMut, MatRef, Par};

use super::operations::{Gemm, Syrk, Trsm, not_positive_definite};
use super::{Diagonal, Side, Transpose, Triangle};

fn matrix<T>(view: View<'_, T, 2>, transpose: Transpose) -> MatRef<'_, T> {
    let ([rows, columns], [stride, _]) = (view.extent(), view.strides());
    // SAFETY: these are the view's elements, for the view's lifetime. Commands on empty matrices do
    // not get here.
    let stored =
        unsafe { MatRef::from_raw_parts(view.as_ptr(), rows, columns, stride as isize, 1) };
    match transpose {
        Transpose::No => stored,
        Transpose::Yes => stored.transpose(),
    }
}

fn matrix_mut<T>(mut view: ViewMut<'_, T, 2>) -> MatMut<'_, T> {
    let ([rows, columns], [stride, _]) = (view.extent(), view.as_view().strides());
    // SAFETY: as above, and the view is consumed.
    unsafe { MatMut::from_raw_parts_mut(view.as_mut_ptr(), rows, columns, stride as isize, 1) }
}

/// Scales a triangle, or else everything.
fn scale<T: RealField + Copy>(factor: T, triangle: Option<Triangle>, view: &mut ViewMut<T, 2>) {
    if factor == one() {
        return;
    }
    for (index, row) in view.rows_mut().enumerate() {
        let part = match triangle {
            None => row,
            Some(Triangle::Lower) => &mut row[..=index],
            Some(Triangle::Upper) => &mut row[index..],
        };
        part.iter_mut().for_each(|element| *element *= factor);
    }
}

/// Applies `beta` to `c`, and says how a product then joins it.
fn apply_beta<T: RealField + Copy>(
    beta: T,
    triangle: Option<Triangle>,
    c: &mut ViewMut<T, 2>,
) -> Accum {
    if beta == zero() {
        return Accum::Replace;
    }
    scale(beta, triangle, c);
    Accum::Add
}

pub(super) fn gemm<T: RealField + Copy>(
    it: Gemm<T>,
    a: View<T, 2>,
    b: View<T, 2>,
    mut c: ViewMut<T, 2>,
) {
    let accumulation = apply_beta(it.beta, None, &mut c);
    let (a, b) = (matrix(a, it.transpose_a), matrix(b, it.transpose_b));
    matmul(matrix_mut(c), accumulation, a, b, it.alpha, Par::Seq);
}

pub(super) fn syrk<T: RealField + Copy>(it: Syrk<T>, a: View<T, 2>, mut c: ViewMut<T, 2>) {
    use BlockStructure::{Rectangular, TriangularLower};
    let accumulation = apply_beta(it.beta, Some(it.triangle), &mut c);
    let (a, c) = (matrix(a, it.transpose), as_lower(it.triangle, c));
    triangular::matmul(
        c,
        TriangularLower,
        accumulation,
        a,
        Rectangular,
        a.transpose(),
        Rectangular,
        it.alpha,
        Par::Seq,
    );
}

pub(super) fn trsm<T: RealField + Copy>(it: Trsm<T>, a: View<T, 2>, mut b: ViewMut<T, 2>) {
    scale(it.alpha, None, &mut b);
    let (mut a, mut b) = (matrix(a, it.transpose), matrix_mut(b));
    let mut is_lower = (it.triangle == Triangle::Lower) == (it.transpose == Transpose::No);
    if it.side == Side::Right {
        // X A = B is Aᵀ Xᵀ = Bᵀ.
        (a, b, is_lower) = (a.transpose(), b.transpose_mut(), !is_lower);
    }
    match (is_lower, it.diagonal) {
        (true, Diagonal::NonUnit) => solve::solve_lower_triangular_in_place(a, b, Par::Seq),
        (true, Diagonal::Unit) => solve::solve_unit_lower_triangular_in_place(a, b, Par::Seq),
        (false, Diagonal::NonUnit) => solve::solve_upper_triangular_in_place(a, b, Par::Seq),
        (false, Diagonal::Unit) => solve::solve_unit_upper_triangular_in_place(a, b, Par::Seq),
    }
}

pub(super) fn potrf<T: RealField>(triangle: Triangle, a: ViewMut<T, 2>) -> NativeResult {
    let mut a = as_lower(triangle, a);
    // faer uses the other triangle as scratch space.
    let mut factor = Mat::zeros(a.nrows(), a.nrows());
    factor.copy_from_triangular_lower(&a);
    let needs = cholesky_in_place_scratch::<T>(a.nrows(), Par::Seq, Default::default());
    let mut scratch = MemBuffer::new(needs);
    let scratch = MemStack::new(&mut scratch);
    cholesky_in_place(factor.as_mut(), Default::default(), Par::Seq, scratch, Default::default())
        .map_err(|LltError::NonPositivePivot { index }| not_positive_definite(index + 1))?;
    a.copy_from_triangular_lower(&factor);
    Ok(())
}

/// A symmetric matrix, turned so that the stored triangle is the lower one.
fn as_lower<T>(triangle: Triangle, view: ViewMut<'_, T, 2>) -> MatMut<'_, T> {
    match triangle {
        Triangle::Lower => matrix_mut(view),
        Triangle::Upper => matrix_mut(view).transpose_mut(),
    }
}
