//! The element types, and each one's entry points in the libraries.

use anabranch::{Float, NativeResult, Pod, View, ViewMut};
use cudarc::cublas::sys as blas;
use cudarc::cusolver::sys::cudaDataType;

use super::operations::{Gemm, Syrk, Trsm};
use super::{Triangle, cpu, gpu};

/// An element of a matrix: `f32` or `f64`.
pub trait Scalar: Float + Pod + PartialEq + Send + Sync + Routines {}

/// The CPU's routines are not generic, so that faer is compiled here and not in each user's crate.
pub trait Routines: Sized + From<i8> {
    const DATA_TYPE: cudaDataType;
    const SOLVER_SOURCE: &'static str;
    const GEMM: gpu::GemmFn<Self>;
    const SYRK: gpu::SyrkFn<Self>;
    const TRSM: gpu::TrsmFn<Self>;

    fn gemm(it: Gemm<Self>, a: View<Self, 2>, b: View<Self, 2>, c: ViewMut<Self, 2>);
    fn syrk(it: Syrk<Self>, a: View<Self, 2>, c: ViewMut<Self, 2>);
    fn trsm(it: Trsm<Self>, a: View<Self, 2>, b: ViewMut<Self, 2>);
    fn potrf(triangle: Triangle, a: ViewMut<Self, 2>) -> NativeResult;
}

macro_rules! scalar {
    ($type:ty, $in_cuda:literal, $data_type:ident, $gemm:ident, $syrk:ident, $trsm:ident) => {
        impl Scalar for $type {}

        impl Routines for $type {
            const DATA_TYPE: cudaDataType = cudaDataType::$data_type;
            const SOLVER_SOURCE: &'static str =
                concat!("using T = ", $in_cuda, ";\n", include_str!("gpu/solver.cu"));
            const GEMM: gpu::GemmFn<Self> = blas::$gemm;
            const SYRK: gpu::SyrkFn<Self> = blas::$syrk;
            const TRSM: gpu::TrsmFn<Self> = blas::$trsm;

            fn gemm(it: Gemm<Self>, a: View<Self, 2>, b: View<Self, 2>, c: ViewMut<Self, 2>) {
                cpu::gemm(it, a, b, c);
            }

            fn syrk(it: Syrk<Self>, a: View<Self, 2>, c: ViewMut<Self, 2>) {
                cpu::syrk(it, a, c);
            }

            fn trsm(it: Trsm<Self>, a: View<Self, 2>, b: ViewMut<Self, 2>) {
                cpu::trsm(it, a, b);
            }

            fn potrf(triangle: Triangle, a: ViewMut<Self, 2>) -> NativeResult {
                cpu::potrf(triangle, a)
            }
        }
    };
}

scalar!(f32, "float", CUDA_R_32F, cublasSgemm_v2, cublasSsyrk_v2, cublasStrsm_v2);
scalar!(f64, "double", CUDA_R_64F, cublasDgemm_v2, cublasDsyrk_v2, cublasDtrsm_v2);
