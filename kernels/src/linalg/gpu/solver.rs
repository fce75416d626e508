//! potrf through cuSOLVER.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;

use anabranch::{NativeResult, NativeStream, RawView};
use cudarc::cusolver::result::dn_create;
use cudarc::cusolver::sys::{self, cublasFillMode_t as Fill};
use cudarc::driver::result::launch_kernel;

use super::blas::require_cublas;
use super::pool::Pool;
use super::require;
use crate::linalg::{Scalar, Triangle};

struct Solver {
    handle: sys::cusolverDnHandle_t,
    params: sys::cusolverDnParams_t,
    host_workspace: Cell<*mut [u8]>,
}

impl Solver {
    /// Work that is enqueued or captured may use it later, so it is never freed.
    fn host_workspace(&self, bytes: usize) -> *mut c_void {
        if self.host_workspace.get().len() < bytes {
            self.host_workspace.set(vec![0; bytes.next_power_of_two()].leak());
        }
        self.host_workspace.get().cast()
    }
}

// SAFETY: a handle may move between threads, and only one stream has it at a time.
unsafe impl Send for Solver {}

fn check(call: &str, status: sys::cusolverStatus_t) -> NativeResult {
    Ok(status.result().map_err(|_| format!("cuSOLVER failed in {call}: {status:?}"))?)
}

fn solver(stream: &NativeStream) -> NativeResult<&Solver> {
    static POOL: Pool<Solver> = Pool::new();
    let solver = stream.state(|| {
        require_cublas()?;
        require("cuSOLVER", &["libcusolver.so.12", "libcusolver.so.11"])?;
        let solver = POOL.lend(stream, || {
            let mut params = null_mut();
            // SAFETY: the pointer is to a live local.
            check("CreateParams", unsafe { sys::cusolverDnCreateParams(&mut params) })?;
            Ok(Solver { handle: dn_create()?, params, host_workspace: Cell::new(&mut []) })
        })?;
        // SAFETY: the stream outlives the loan.
        check("SetStream", unsafe {
            sys::cusolverDnSetStream(solver.handle, stream.raw().cast())
        })?;
        Ok(solver)
    })?;
    Ok(solver)
}

/// # Safety
/// The matrix must be that of the stream's command, square and not empty.
pub(crate) unsafe fn potrf<T: Scalar>(
    stream: &NativeStream,
    triangle: Triangle,
    a: RawView<T, 2, true>,
) -> NativeResult {
    let ([order, _], [stride, _]) = (a.extent(), a.strides());
    let matrix = Square { start: a.as_mut_ptr(), order, stride };
    let status = stream.status()?;
    // cuSOLVER is up to twice as fast on its lower triangle, which is the upper one here. The other
    // triangle is turned there and back, which needs no memory.
    let blocks = u32::try_from(order.div_ceil(16))?;
    // SAFETY: the caller vouches for the matrix, and the kernels take these geometries.
    unsafe {
        let turn = || match triangle {
            Triangle::Lower => matrix.launch(stream, "transpose", blocks, status),
            Triangle::Upper => Ok(()),
        };
        turn()?;
        matrix.factor_upper(stream, status)?;
        turn()?;
        matrix.launch(stream, "check_diagonal", 1, status)
    }
}

#[derive(Clone, Copy)]
struct Square<T> {
    start: *mut T,
    order: usize,
    stride: usize,
}

impl<T: Scalar> Square<T> {
    /// # Safety
    /// The stream's command must be allowed to write the matrix and the status.
    unsafe fn factor_upper(self, stream: &NativeStream, status: *mut i32) -> NativeResult {
        let solver @ &Solver { handle, params, .. } = solver(stream)?;
        let (fill, data, a) = (Fill::CUBLAS_FILL_MODE_LOWER, T::DATA_TYPE, self.start.cast());
        let (n, stride) = (self.order as i64, self.stride as i64);
        let (mut device_bytes, mut host_bytes) = (0, 0);
        // SAFETY: the caller vouches for the matrix, and the workspaces have the sizes asked for.
        #[rustfmt::skip]
        unsafe {
            check("potrf", sys::cusolverDnXpotrf_bufferSize(
                handle, params, fill, n, data, a, stride, data, &mut device_bytes, &mut host_bytes,
            ))?;
            check("potrf", sys::cusolverDnXpotrf(
                handle, params, fill, n, data, a, stride, data,
                stream.scratch(device_bytes)?.cast(), device_bytes,
                solver.host_workspace(host_bytes), host_bytes, status,
            ))?;
        };
        Ok(())
    }

    /// Launches a kernel of `solver.cu` on `blocks` by `blocks` blocks of 16 by 16 threads.
    ///
    /// # Safety
    /// As for [`factor_upper`](Self::factor_upper).
    unsafe fn launch(
        mut self,
        stream: &NativeStream,
        name: &'static str,
        blocks: u32,
        mut status: *mut i32,
    ) -> NativeResult {
        let (function, grid) = (stream.function(T::SOLVER_SOURCE, name)?, (blocks, blocks, 1));
        let mut parameters: [*mut c_void; _] = [
            (&raw mut self.start).cast(),
            (&raw mut self.order).cast(),
            (&raw mut self.stride).cast(),
            (&raw mut status).cast(),
        ];
        // SAFETY: each kernel takes these parameters, or all but the last.
        Ok(unsafe { launch_kernel(function, grid, (16, 16, 1), 0, stream.raw(), &mut parameters) }?)
    }
}
