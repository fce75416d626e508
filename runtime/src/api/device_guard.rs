//! Buffers to and from cudarc's slices, without a copy.

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytemuck::Pod;

use super::buffer_core::Grant;
use super::{Buffer, Extent, Queue, RawView, Runtime};
use crate::LentSlice;
use crate::backend::cuda::{CudaSlice, CudaStream, Marker, check_device, import};
use crate::error::Result;
use crate::exec::Imported;
use crate::ir::{DeviceId, Label, MemoryId, Mode};

/// A range of a buffer, lent to a CUDA stream of the user's. It derefs to a cudarc slice, and cannot
/// leave its thread.
///
/// Dropping it does not block. Commands that conflict with it start once the work that was on the
/// stream by then has finished.
pub struct DeviceGuard<T, const MUTABLE: bool> {
    slice: ManuallyDrop<LentSlice<T>>,
    grant: Grant,
}

impl Runtime {
    /// The number by which CUDA knows the device, if it is a real GPU.
    pub fn cuda_ordinal(&self) -> Option<usize> {
        self.properties().gpu
    }

    /// The handle's device that a stream is on.
    fn device_of(&self, stream: &Arc<CudaStream>) -> Result<DeviceId> {
        let gpu = |device| self.handle.shared.properties(device).gpu;
        let device = self.devices.preferring(|device| check_device(stream, gpu(device)).is_ok());
        check_device(stream, gpu(device.first())).map(|()| device.first())
    }
}

impl<T: Pod, const N: usize> Buffer<T, N> {
    /// Takes over device memory from cudarc, without a copy and without blocking. Commands on the
    /// buffer follow the work that is on the slice's stream now. The slice is dropped with the buffer.
    ///
    /// Fails if its length does not fit the extent, or the queue is not on its device.
    #[track_caller]
    pub fn from_cuda_slice(
        queue: &Queue,
        extent: impl Extent<N>,
        mut slice: CudaSlice<T>,
    ) -> Result<Self> {
        let runtime = queue.runtime();
        let device = runtime.device_of(slice.stream())?;
        let ((address, marker), len) = (import(&mut slice)?, slice.len());
        let buffer = Self::imported(
            extent.lengths(),
            len,
            Imported { device, address, _owner: Box::new(slice) },
        )?;
        // The user's queue may be recording.
        runtime.narrowed(device.into()).queue().submit(|h| {
            h.name("from_cuda_slice");
            h.write(&buffer);
            // SAFETY: it only waits, for work that was enqueued already.
            unsafe { h.native((), move |stream, ()| Ok(marker.hold_up(stream)?)) };
        });
        Ok(buffer)
    }

    /// Waits for the commands that write this range, and for nothing else, then lends it to `stream`
    /// for reading. The slice reaches from the first element to the last.
    ///
    /// # Safety
    /// All work on the slice must be put on that stream, or be joined to it, before the guard is
    /// dropped. That work must finish by itself, and not touch what lies between the rows of a tile.
    #[track_caller]
    pub unsafe fn device_read(
        &self,
        queue: &Queue,
        stream: &Arc<CudaStream>,
    ) -> Result<DeviceGuard<T, false>> {
        self.lend_to(queue, stream, Label::here("device_read"))
    }

    /// Like [`device_read`](Self::device_read), but also waits for readers, and lends it mutably.
    ///
    /// # Safety
    /// As for `device_read`. Besides, the slice must not be moved out of the guard.
    #[track_caller]
    pub unsafe fn device_write(
        &self,
        queue: &Queue,
        stream: &Arc<CudaStream>,
    ) -> Result<DeviceGuard<T, true>> {
        self.lend_to(queue, stream, Label::here("device_write"))
    }

    fn lend_to<const MUTABLE: bool>(
        &self,
        queue: &Queue,
        stream: &Arc<CudaStream>,
        label: Label,
    ) -> Result<DeviceGuard<T, MUTABLE>> {
        let (handle, mode) =
            (&queue.runtime().handle, if MUTABLE { Mode::Write } else { Mode::Read });
        if MUTABLE {
            self.check_writable()?;
        }
        let memory = MemoryId::of(queue.runtime().device_of(stream)?);
        let (grant, address) =
            self.core.acquire_on_device((handle, memory), self.part(), mode, label)?;
        let len = RawView::<T, N>::new(address, self.extent(), self.strides).reach();
        // SAFETY: the grant keeps the memory until the stream is done with it.
        let slice = ManuallyDrop::new(unsafe { LentSlice::new(stream, address, len) });
        Ok(DeviceGuard { slice, grant })
    }
}

impl<T, const MUTABLE: bool> Deref for DeviceGuard<T, MUTABLE> {
    type Target = CudaSlice<T>;

    fn deref(&self) -> &CudaSlice<T> {
        &self.slice
    }
}

impl<T> DerefMut for DeviceGuard<T, true> {
    fn deref_mut(&mut self) -> &mut CudaSlice<T> {
        &mut self.slice
    }
}

impl<T, const MUTABLE: bool> Drop for DeviceGuard<T, MUTABLE> {
    fn drop(&mut self) {
        let stream = self.slice.stream().clone();
        // SAFETY: it is not used again.
        unsafe { ManuallyDrop::drop(&mut self.slice) };
        let marker = Marker::at_end_of(&stream);
        // These fail only with the context, which the next command reports.
        self.grant.end_after(move || drop(marker.and_then(|marker| marker.wait())));
    }
}

impl<T, const MUTABLE: bool> fmt::Debug for DeviceGuard<T, MUTABLE> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceGuard").field("len", &self.len()).finish_non_exhaustive()
    }
}
