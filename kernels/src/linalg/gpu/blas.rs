//! gemm, syrk and trsm through cuBLAS.

use std::ffi::c_int;

use anabranch::{NativeResult, NativeStream, RawView};
use cudarc::cublas::result::create_handle;
use cudarc::cublas::sys::{
    self, cublasDiagType_t as Diag, cublasFillMode_t as Fill, cublasHandle_t as Handle,
    cublasOperation_t as Op, cublasSideMode_t as SideMode, cublasStatus_t as Status,
};

use super::pool::Pool;
use super::{int, require};
use crate::linalg::operations::{Gemm, Syrk, Trsm};
use crate::linalg::{Diagonal, Scalar, Side, Transpose, Triangle};

#[rustfmt::skip]
pub(crate) type GemmFn<T> = unsafe fn(
    Handle, Op, Op, c_int, c_int, c_int,
    *const T, *const T, c_int, *const T, c_int, *const T, *mut T, c_int,
) -> Status;
#[rustfmt::skip]
pub(crate) type SyrkFn<T> = unsafe fn(
    Handle, Fill, Op, c_int, c_int, *const T, *const T, c_int, *const T, *mut T, c_int,
) -> Status;
#[rustfmt::skip]
pub(crate) type TrsmFn<T> = unsafe fn(
    Handle, SideMode, Fill, Op, Diag, c_int, c_int, *const T, *const T, c_int, *mut T, c_int,
) -> Status;

/// With a workspace of its own, cuBLAS allocates nothing inside a captured graph.
const WORKSPACE_BYTES: usize = 16 << 20;

struct Blas(Handle);

// SAFETY: a handle may move between threads, and only one stream has it at a time.
unsafe impl Send for Blas {}

pub(super) fn require_cublas() -> NativeResult {
    require("cuBLAS", &["libcublas.so.13", "libcublas.so.12"])
}

fn check(call: &str, status: Status) -> NativeResult {
    Ok(status.result().map_err(|_| format!("cuBLAS failed in {call}: {status:?}"))?)
}

fn handle(stream: &NativeStream) -> NativeResult<Handle> {
    static POOL: Pool<Blas> = Pool::new();
    let blas = stream.state(|| {
        require_cublas()?;
        let blas = POOL.lend(stream, || Ok(Blas(create_handle()?)))?;
        let workspace = stream.allocate(WORKSPACE_BYTES)?.cast();
        // SAFETY: the stream and the workspace outlive the loan. Setting the stream resets the
        // workspace, so it comes first.
        unsafe {
            check("SetStream", sys::cublasSetStream_v2(blas.0, stream.raw().cast()))?;
            check("SetWorkspace", sys::cublasSetWorkspace_v2(blas.0, workspace, WORKSPACE_BYTES))?;
        }
        Ok(blas)
    })?;
    Ok(blas.0)
}

fn op(transpose: Transpose) -> Op {
    match transpose {
        Transpose::No => Op::CUBLAS_OP_N,
        Transpose::Yes => Op::CUBLAS_OP_T,
    }
}

fn swapped(triangle: Triangle) -> Fill {
    match triangle {
        Triangle::Lower => Fill::CUBLAS_FILL_MODE_UPPER,
        Triangle::Upper => Fill::CUBLAS_FILL_MODE_LOWER,
    }
}

fn leading<T, const MUTABLE: bool>(matrix: &RawView<T, 2, MUTABLE>) -> NativeResult<c_int> {
    int(matrix.strides()[0])
}

/// # Safety
/// The matrices must be those of the stream's command, with extents that fit and are not empty.
pub(crate) unsafe fn gemm<T: Scalar>(
    stream: &NativeStream,
    Gemm { transpose_a, transpose_b, alpha, beta }: Gemm<T>,
    a: RawView<T, 2, false>,
    b: RawView<T, 2, false>,
    c: RawView<T, 2, true>,
) -> NativeResult {
    let ([m, n], [_, k]) = (c.extent(), transpose_a.extent(a.extent()));
    // SAFETY: the caller vouches for the matrices, and the call reads the scalars before it returns.
    #[rustfmt::skip]
    let status = unsafe {
        T::GEMM(
            handle(stream)?, op(transpose_b), op(transpose_a), int(n)?, int(m)?, int(k)?,
            &alpha, b.as_ptr(), leading(&b)?, a.as_ptr(), leading(&a)?,
            &beta, c.as_mut_ptr(), leading(&c)?,
        )
    };
    check("gemm", status)
}

/// # Safety
/// As for [`gemm`].
pub(crate) unsafe fn syrk<T: Scalar>(
    stream: &NativeStream,
    Syrk { triangle, transpose, alpha, beta }: Syrk<T>,
    a: RawView<T, 2, false>,
    c: RawView<T, 2, true>,
) -> NativeResult {
    let [n, k] = transpose.extent(a.extent());
    let opposite = if transpose == Transpose::No { Transpose::Yes } else { Transpose::No };
    // SAFETY: as in `gemm`.
    #[rustfmt::skip]
    let status = unsafe {
        T::SYRK(
            handle(stream)?, swapped(triangle), op(opposite), int(n)?, int(k)?,
            &alpha, a.as_ptr(), leading(&a)?, &beta, c.as_mut_ptr(), leading(&c)?,
        )
    };
    check("syrk", status)
}

/// # Safety
/// As for [`gemm`].
pub(crate) unsafe fn trsm<T: Scalar>(
    stream: &NativeStream,
    Trsm { side, triangle, transpose, diagonal, alpha }: Trsm<T>,
    a: RawView<T, 2, false>,
    b: RawView<T, 2, true>,
) -> NativeResult {
    let [m, n] = b.extent();
    let side = match side {
        Side::Left => SideMode::CUBLAS_SIDE_RIGHT,
        Side::Right => SideMode::CUBLAS_SIDE_LEFT,
    };
    let diagonal = match diagonal {
        Diagonal::NonUnit => Diag::CUBLAS_DIAG_NON_UNIT,
        Diagonal::Unit => Diag::CUBLAS_DIAG_UNIT,
    };
    // SAFETY: as in `gemm`.
    #[rustfmt::skip]
    let status = unsafe {
        T::TRSM(
            handle(stream)?, side, swapped(triangle), op(transpose), diagonal, int(n)?, int(m)?,
            &alpha, a.as_ptr(), leading(&a)?, b.as_mut_ptr(), leading(&b)?,
        )
    };
    check("trsm", status)
}
