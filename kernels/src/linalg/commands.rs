//! The commands: each checks its extents, and settles the cases that need no library.

use anabranch::{Handler, Id, ReadAccessor, WriteAccessor, kernel};

use super::operations::{Gemm, Syrk, Trsm, not_positive_definite};
use super::{Diagonal, Scalar, Side, Transpose, Triangle, gpu};
use crate::shapes::expect_extent;

/// `C = alpha op(A) op(B) + beta C`.
///
/// If `beta` is zero, `C`'s old content has no effect, even if it is NaN. The same holds for `A` and
/// `B` if `alpha` is zero.
#[expect(clippy::too_many_arguments, reason = "they are those of BLAS")]
pub fn gemm<'h, T: Scalar>(
    h: &Handler<'h>,
    transpose_a: Transpose,
    transpose_b: Transpose,
    alpha: T,
    a: ReadAccessor<'h, T, 2>,
    b: ReadAccessor<'h, T, 2>,
    beta: T,
    c: WriteAccessor<'h, T, 2>,
) {
    h.name("gemm");
    let ([m, n], [_, k]) = (c.extent(), transpose_a.extent(a.extent()));
    if !(expect_extent(h, "matrix `a`", a.extent(), transpose_a.extent([m, k]))
        && expect_extent(h, "matrix `b`", b.extent(), transpose_b.extent([k, n])))
    {
        return;
    }
    if [m, n, k].contains(&0) || alpha == T::ZERO {
        return scale(h, beta, None, c);
    }
    let it = Gemm { transpose_a, transpose_b, alpha, beta };
    // SAFETY: the extents fit, and cuBLAS works on the given stream and matrices alone.
    unsafe { h.native((a, b, c), move |stream, (a, b, c)| gpu::gemm(stream, it, a, b, c)) }
        .capturable()
        .on_cpu(move |(a, b, c)| {
            T::gemm(it, a, b, c);
            Ok(())
        });
}

/// `C = alpha op(A) op(A)ᵀ + beta C`, in one triangle of `C`.
///
/// A zero `alpha` or `beta` acts as in [`gemm`].
pub fn syrk<'h, T: Scalar>(
    h: &Handler<'h>,
    triangle: Triangle,
    transpose: Transpose,
    alpha: T,
    a: ReadAccessor<'h, T, 2>,
    beta: T,
    c: WriteAccessor<'h, T, 2>,
) {
    h.name("syrk");
    let ([n, _], [_, k]) = (c.extent(), transpose.extent(a.extent()));
    if !(expect_extent(h, "square matrix `c`", c.extent(), [n, n])
        && expect_extent(h, "matrix `a`", a.extent(), transpose.extent([n, k])))
    {
        return;
    }
    if n == 0 || k == 0 || alpha == T::ZERO {
        return scale(h, beta, Some(triangle), c);
    }
    let it = Syrk { triangle, transpose, alpha, beta };
    // SAFETY: as in `gemm`.
    unsafe { h.native((a, c), move |stream, (a, c)| gpu::syrk(stream, it, a, c)) }
        .capturable()
        .on_cpu(move |(a, c)| {
            T::syrk(it, a, c);
            Ok(())
        });
}

/// Solves `op(A) X = alpha B` or `X op(A) = alpha B` for a triangular `A`, and replaces `B` with `X`.
///
/// As in BLAS, a singular `A` is not an error: it gives infinities or NaN.
#[expect(clippy::too_many_arguments, reason = "they are those of BLAS")]
pub fn trsm<'h, T: Scalar>(
    h: &Handler<'h>,
    side: Side,
    triangle: Triangle,
    transpose: Transpose,
    diagonal: Diagonal,
    alpha: T,
    a: ReadAccessor<'h, T, 2>,
    b: WriteAccessor<'h, T, 2>,
) {
    h.name("trsm");
    let [rows, columns] = b.extent();
    let order = if side == Side::Left { rows } else { columns };
    if !expect_extent(h, "triangular matrix `a`", a.extent(), [order, order]) {
        return;
    }
    if rows == 0 || columns == 0 || alpha == T::ZERO {
        return scale(h, alpha, None, b);
    }
    let it = Trsm { side, triangle, transpose, diagonal, alpha };
    // SAFETY: as in `gemm`.
    unsafe { h.native((a, b), move |stream, (a, b)| gpu::trsm(stream, it, a, b)) }
        .capturable()
        .on_cpu(move |(a, b)| {
            T::trsm(it, a, b);
            Ok(())
        });
}

/// Replaces a triangle of a symmetric matrix with its Cholesky factor: `L` with `A = L Lᵀ`, or `U`
/// with `A = Uᵀ U`.
///
/// The command fails if the matrix is not positive definite, or if the triangle holds a NaN or an
/// infinity. It runs on a stream of high priority, since other work usually waits for it.
pub fn potrf<'h, T: Scalar>(h: &Handler<'h>, triangle: Triangle, a: WriteAccessor<'h, T, 2>) {
    h.name("potrf");
    h.priority(i32::MAX);
    let [order, _] = a.extent();
    if !expect_extent(h, "square matrix `a`", a.extent(), [order, order]) || order == 0 {
        return;
    }
    // SAFETY: the matrix is square, and cuSOLVER works on the given stream and matrix alone.
    unsafe { h.native(a, move |stream, a| gpu::potrf(stream, triangle, a)) }
        .capturable()
        .explain_status(not_positive_definite)
        .on_cpu(move |a| T::potrf(triangle, a));
}

/// Scales a triangle, or else everything. This is all that is left where a product vanishes.
fn scale<'h, T: Scalar>(
    h: &Handler<'h>,
    factor: T,
    triangle: Option<Triangle>,
    c: WriteAccessor<'h, T, 2>,
) {
    let [below, above] = [[1, 0], [0, 1]].map(|at| triangle.is_none_or(|it| it.contains(at)));
    h.parallel_for(c.extent(), scale_parts(factor, below.into(), above.into(), c));
}

#[kernel]
fn scale_parts<T: anabranch::Float>(id: Id<2>, factor: T, below: u8, above: u8, c: &mut T) {
    if (id[0] <= id[1] || below != 0) && (id[0] >= id[1] || above != 0) {
        *c = if factor == T::ZERO { T::ZERO } else { factor * *c };
    }
}
