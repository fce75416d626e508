//! Passes memory and the order of work between the runtime and cudarc's safe layer.

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use cudarc::driver::sys::CUevent_flags;
use cudarc::driver::{CudaEvent, DevicePtrMut};
pub(crate) use cudarc::driver::{CudaSlice, CudaStream};

use super::NativeStream;
use super::driver::from_cudarc;
use crate::error::{ErrorKind, Result};

/// A buffer's device memory as a cudarc slice, which does not free it.
pub struct LentSlice<T>(ManuallyDrop<CudaSlice<T>>);

impl<T> LentSlice<T> {
    /// # Safety
    /// The memory must be the stream's device's, and stay valid while the slice is used.
    pub(crate) unsafe fn new(stream: &Arc<CudaStream>, address: u64, len: usize) -> Self {
        // SAFETY: the caller vouches for the memory, and dropping leaks it.
        Self(ManuallyDrop::new(unsafe { stream.upgrade_device_ptr(address, len) }))
    }
}

impl<T> Deref for LentSlice<T> {
    type Target = CudaSlice<T>;

    fn deref(&self) -> &CudaSlice<T> {
        &self.0
    }
}

impl<T> DerefMut for LentSlice<T> {
    fn deref_mut(&mut self) -> &mut CudaSlice<T> {
        &mut self.0
    }
}

impl<T> Drop for LentSlice<T> {
    fn drop(&mut self) {
        // SAFETY: it is not used again. Leaking also makes its stream wait for the uses that cudarc
        // has tracked on others.
        unsafe { ManuallyDrop::take(&mut self.0) }.leak();
    }
}

impl<T> fmt::Debug for LentSlice<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LentSlice").field("len", &self.len()).finish_non_exhaustive()
    }
}

/// The end of what has been put on a user's stream so far.
pub(crate) struct Marker(CudaEvent);

impl Marker {
    pub(crate) fn at_end_of(stream: &CudaStream) -> Result<Self> {
        stream
            .record_event(Some(CUevent_flags::CU_EVENT_BLOCKING_SYNC))
            .map(Self)
            .map_err(from_cudarc)
    }

    pub(crate) fn hold_up(&self, stream: &NativeStream) -> Result<()> {
        stream.cudarc().wait(&self.0).map_err(from_cudarc)
    }

    pub(crate) fn wait(&self) -> Result<()> {
        self.0.synchronize().map_err(from_cudarc)
    }
}

/// Memory is shared only within the primary context of the runtime's GPU.
pub(crate) fn check_device(stream: &CudaStream, gpu: Option<usize>) -> Result<()> {
    let context = stream.context();
    if context.is_primary() && gpu == Some(context.ordinal()) {
        return Ok(());
    }
    let message = format!(
        "the queue must be on cuda:{}, and the stream in that device's primary context",
        context.ordinal()
    );
    Err(ErrorKind::InvalidArgument { message }.into())
}

/// The slice's address, and the end of all work on it that cudarc knows of.
pub(crate) fn import<T>(slice: &mut CudaSlice<T>) -> Result<(u64, Marker)> {
    let stream = slice.stream().clone();
    let address = slice.device_ptr_mut(&stream).0;
    Ok((address, Marker::at_end_of(&stream)?))
}
