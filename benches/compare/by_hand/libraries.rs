//! cuBLAS and cuSOLVER on one stream, for the steps of a Cholesky factorisation.

use std::ptr::null_mut;

use anyhow::{Result, ensure};
use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
use cudarc::cublas::sys::{self as blas, cublasFillMode_t::CUBLAS_FILL_MODE_LOWER as LOWER};
use cudarc::cusolver::sys::{self as solver, cudaDataType::CUDA_R_64F};

use super::driver::{Address, DeviceMemory, Stream};

/// What NVIDIA recommends for its recent GPUs.
const BLAS_WORKSPACE_BYTES: usize = 32 << 20;

/// Its calls take column-major tiles of one size, of which they write the first.
pub(super) struct Blas {
    handle: blas::cublasHandle_t,
    side: i32,
    _workspace: DeviceMemory,
}

impl Blas {
    pub(super) fn new(stream: Stream, side: usize) -> Result<Self> {
        let workspace = DeviceMemory::of_bytes(BLAS_WORKSPACE_BYTES)?;
        let mut handle = null_mut();
        // SAFETY: the library is cuBLAS, and the stream and the workspace outlive the handle.
        unsafe {
            ensure!(blas::is_culib_present(), "cuBLAS is not on the library path");
            blas::cublasCreate_v2(&mut handle).result()?;
            blas::cublasSetStream_v2(handle, stream.0.cast()).result()?;
            blas::cublasSetWorkspace_v2(handle, workspace.at(0) as _, BLAS_WORKSPACE_BYTES)
                .result()?;
        }
        Ok(Self { handle, side: side.try_into()?, _workspace: workspace })
    }

    /// `b = b l⁻ᵀ`.
    ///
    /// # Safety
    /// The tiles must stay live until the stream has done the call.
    pub(super) unsafe fn trsm(&self, b: Address, l: Address) -> Result<()> {
        let (n, right) = (self.side, blas::cublasSideMode_t::CUBLAS_SIDE_RIGHT);
        let stored = blas::cublasDiagType_t::CUBLAS_DIAG_NON_UNIT;
        // SAFETY: the caller vouches for the tiles.
        #[rustfmt::skip]
        let status = unsafe {
            blas::cublasDtrsm_v2(
                self.handle, right, LOWER, CUBLAS_OP_T, stored, n, n, &1.0, l as _, n, b as _, n,
            )
        };
        Ok(status.result()?)
    }

    /// `c -= a aᵀ`.
    ///
    /// # Safety
    /// As for [`trsm`](Self::trsm).
    pub(super) unsafe fn syrk(&self, c: Address, a: Address) -> Result<()> {
        let (handle, n) = (self.handle, self.side);
        // SAFETY: the caller vouches for the tiles.
        let status = unsafe {
            blas::cublasDsyrk_v2(
                handle,
                LOWER,
                CUBLAS_OP_N,
                n,
                n,
                &-1.0,
                a as _,
                n,
                &1.0,
                c as _,
                n,
            )
        };
        Ok(status.result()?)
    }

    /// `c -= a bᵀ`.
    ///
    /// # Safety
    /// As for [`trsm`](Self::trsm).
    pub(super) unsafe fn gemm(&self, c: Address, a: Address, b: Address) -> Result<()> {
        let n = self.side;
        // SAFETY: the caller vouches for the tiles.
        #[rustfmt::skip]
        let status = unsafe {
            blas::cublasDgemm_v2(
                self.handle, CUBLAS_OP_N, CUBLAS_OP_T, n, n, n,
                &-1.0, a as _, n, b as _, n, &1.0, c as _, n,
            )
        };
        Ok(status.result()?)
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner.
        unsafe { blas::cublasDestroy_v2(self.handle) };
    }
}

const SOLVER_LOWER: solver::cublasFillMode_t = solver::cublasFillMode_t::CUBLAS_FILL_MODE_LOWER;

pub(super) struct Solver {
    handle: solver::cusolverDnHandle_t,
    params: solver::cusolverDnParams_t,
    side: i64,
    workspace: DeviceMemory,
    workspace_bytes: usize,
    host_workspace: Vec<u8>,
    /// Nobody reads it, since a failure shows in the checksum.
    info: DeviceMemory,
}

impl Solver {
    /// For tiles like `tile`.
    pub(super) fn new(stream: Stream, side: usize, tile: Address) -> Result<Self> {
        let (mut handle, mut params, side) = (null_mut(), null_mut(), side.try_into()?);
        let (mut workspace_bytes, mut host_bytes) = (0, 0);
        // SAFETY: the library is cuSOLVER, the stream outlives the handle, and the tile is not read.
        #[rustfmt::skip]
        unsafe {
            ensure!(solver::is_culib_present(), "cuSOLVER is not on the library path");
            solver::cusolverDnCreate(&mut handle).result()?;
            solver::cusolverDnCreateParams(&mut params).result()?;
            solver::cusolverDnSetStream(handle, stream.0.cast()).result()?;
            solver::cusolverDnXpotrf_bufferSize(
                handle, params, SOLVER_LOWER, side, CUDA_R_64F, tile as _, side, CUDA_R_64F,
                &mut workspace_bytes, &mut host_bytes,
            ).result()?;
        };
        let workspace = DeviceMemory::of_bytes(workspace_bytes.max(1))?;
        let (host_workspace, info) = (vec![0; host_bytes], DeviceMemory::new(1)?);
        Ok(Self { handle, params, side, workspace, workspace_bytes, host_workspace, info })
    }

    /// # Safety
    /// The tile must stay live until the stream has done the call.
    pub(super) unsafe fn potrf(&mut self, a: Address) -> Result<()> {
        let (n, host) = (self.side, &mut self.host_workspace);
        // SAFETY: the caller vouches for the tile, and the workspaces have the sizes asked for.
        #[rustfmt::skip]
        let status = unsafe {
            solver::cusolverDnXpotrf(
                self.handle, self.params, SOLVER_LOWER, n, CUDA_R_64F, a as _, n, CUDA_R_64F,
                self.workspace.at(0) as _, self.workspace_bytes,
                host.as_mut_ptr().cast(), host.len(), self.info.at(0) as _,
            )
        };
        Ok(status.result()?)
    }
}

impl Drop for Solver {
    fn drop(&mut self) {
        // SAFETY: this is the only owner of both.
        unsafe {
            solver::cusolverDnDestroyParams(self.params);
            solver::cusolverDnDestroy(self.handle);
        }
    }
}
