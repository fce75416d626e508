//! Device memory and pinned memory from the driver.

use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUresult};

use super::driver::{check, cu};
use super::stream::on_own_stream;
use crate::error::{ErrorKind, Result};
use crate::ir::Space;

/// Kernels and copies of any device may use it.
const PINNED_FLAGS: u32 = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;

pub(super) fn available() -> Result<usize> {
    // SAFETY: the call only writes its results.
    unsafe { cu!(cuMemGetInfo_v2(=> &mut 0)) }
}

/// With unified addressing, which every 64-bit system has, devices use the host's pointer to pinned
/// memory.
pub(super) fn allocate(space: Space, bytes: usize) -> Result<u64> {
    let (mut device, mut host) = (0, null_mut());
    // SAFETY: each call only writes its result.
    let (call, status, memory) = unsafe {
        match space {
            Space::Device => ("cuMemAlloc", sys::cuMemAlloc_v2(&mut device, bytes), "device"),
            Space::Host => {
                ("cuMemHostAlloc", sys::cuMemHostAlloc(&mut host, bytes, PINNED_FLAGS), "pinned")
            }
        }
    };
    if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
        let available = if space == Space::Device { available()? } else { 0 };
        return Err(ErrorKind::OutOfMemory { memory, requested: bytes, available }.into());
    }
    check(call, status).map(|()| device | host as u64)
}

/// # Safety
/// The block must come from [`allocate`] and be unused.
pub(super) unsafe fn free(space: Space, address: u64) {
    // SAFETY: the caller vouches for it. Freeing fails only with the context.
    let _ = unsafe {
        match space {
            Space::Device => cu!(cuMemFree_v2(address)),
            Space::Host => cu!(cuMemFreeHost(address as *mut _)),
        }
    };
}

/// Memory of the back end's own. It goes with the back end, when nothing is running.
pub(super) struct Allocation {
    space: Space,
    pub(super) address: u64,
}

impl Allocation {
    pub(super) fn new(space: Space, bytes: usize) -> Result<Self> {
        allocate(space, bytes).map(|address| Self { space, address })
    }

    pub(super) fn zeroed(space: Space, bytes: usize) -> Result<Self> {
        let allocation = Self::new(space, bytes)?;
        let start = allocation.address;
        // SAFETY: these bytes were just allocated.
        unsafe {
            match space {
                Space::Device => on_own_stream(|on| cu!(cuMemsetD8Async(start, 0, bytes, on)))?,
                Space::Host => (start as *mut u8).write_bytes(0, bytes),
            }
        }
        Ok(allocation)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the block is ours, and nothing is running.
        unsafe { free(self.space, self.address) }
    }
}
