//! Allocations in a chosen memory, and copies and prefetches on request.

use bytemuck::Pod;
use memmap2::MmapOptions;

use super::buffer::{checked_len, zeros};
use super::{Accessed, Buffer, Event, Extent, Handler, Queue, ReadAccessor, WriteAccessor};
use crate::error::{Error, Result};
use crate::exec::{Kind, Storage};
use crate::ir::{Access, Action, Label, MemoryId, Mode, Route};

/// A mapping of its own is not worth a system call and a page for less than this.
const MAPPED_BYTES: usize = 64 << 10;

/// Zeros that are not resident until a guard or host task touches them. The allocator promises no
/// such thing.
#[track_caller]
fn device_storage<T: Pod>(extent: &[usize]) -> Result<Storage> {
    let len = checked_len::<T>(extent)?;
    let requested = len * size_of::<T>();
    if requested < MAPPED_BYTES {
        let mut storage = Storage::from_vec(zeros::<T>(len)?, extent, true);
        storage.kind = Kind::Device { _pages: None };
        return Ok(storage);
    }
    let exhausted = |_| Error::out_of_host_memory(requested);
    let mut pages =
        MmapOptions::new().len(requested).no_reserve_swap().map_anon().map_err(exhausted)?;
    let address = pages.as_mut_ptr() as u64;
    // SAFETY: the pages hold zeros, are aligned for any element, and live as long as the storage.
    Ok(unsafe { Storage::at::<T>(address, extent, Kind::Device { _pages: Some(pages) }) })
}

impl Queue {
    /// Zeros in device memory, or an error if there is too little of it.
    ///
    /// It is a [`Buffer`], so commands declare it as usual, a guard waits for the copies into it,
    /// and dropping it frees the memory after its last command. It takes no host memory to speak of
    /// until a guard or host task uses it, and is never evicted. Of several devices, the first GPU
    /// has it.
    ///
    /// ```
    /// # use anabranch::prelude::*;
    /// #[kernel]
    /// fn double(x: &mut i32) {
    ///     *x *= 2;
    /// }
    ///
    /// let queue = Queue::new()?;
    /// let (host, device) = (queue.malloc_host(3)?, queue.malloc_device(3)?);
    /// host.host_write()?.copy_from_slice(&[1, 2, 3]);
    /// queue.memcpy(&device, &host);
    /// queue.submit(|h| h.parallel_for(3, double(h.read_write(&device))));
    /// queue.memcpy(&host, &device);
    /// drop(device);
    /// assert_eq!(*host.host_read()?, [2, 4, 6]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn malloc_device<T: Pod, const N: usize>(
        &self,
        extent: impl Extent<N>,
    ) -> Result<Buffer<T, N>> {
        let (extent, handle) = (extent.lengths(), &self.runtime().handle);
        let buffer = Buffer::new(device_storage::<T>(&extent)?, extent);
        let part = buffer.part().map(Box::new);
        let access = Access { buffer: buffer.core.id_in(handle)?, mode: Mode::Read, part };
        let reserve = Action::Reserve(self.runtime().lead());
        handle.shared.submit_and_wait(&Label::here("malloc_device"), &[access], reserve)?;
        Ok(buffer)
    }

    /// Zeros in pinned host memory: the same as [`Buffer::pinned`]. It takes device memory only if
    /// a kernel uses it.
    #[track_caller]
    pub fn malloc_host<T: Pod, const N: usize>(
        &self,
        extent: impl Extent<N>,
    ) -> Result<Buffer<T, N>> {
        Buffer::pinned(self, extent)
    }

    /// Zeros that move to wherever they are used: an ordinary buffer of this queue's runtime.
    #[track_caller]
    pub fn malloc_shared<T: Pod, const N: usize>(
        &self,
        extent: impl Extent<N>,
    ) -> Result<Buffer<T, N>> {
        let buffer = Buffer::try_zeroed(extent)?;
        buffer.core.id_in(&self.runtime().handle)?;
        Ok(buffer)
    }

    /// [`copy`](Self::copy) with the destination first, as in C, CUDA and SYCL.
    #[track_caller]
    pub fn memcpy<T: Pod, const N: usize>(
        &self,
        destination: &Buffer<T, N>,
        source: &Buffer<T, N>,
    ) -> Event {
        self.copy(source, destination)
    }

    /// Starts bringing the buffer to the device, so that a later kernel need not wait for it.
    #[track_caller]
    pub fn prefetch<T: Pod, const N: usize>(&self, buffer: &Buffer<T, N>) -> Event {
        self.submit(|h| {
            h.name("prefetch");
            h.read(buffer);
        })
    }

    /// Brings the buffer to the host as soon as its writers have finished, so that a later guard
    /// need not wait for it.
    #[track_caller]
    pub fn prefetch_to_host<T: Pod, const N: usize>(&self, buffer: &Buffer<T, N>) -> Event {
        self.submit(|h| {
            h.name("prefetch_to_host");
            h.read(buffer);
            h.repeatable_host_task((), |()| {});
        })
    }
}

impl<'h> Handler<'h> {
    /// [`copy`](Self::copy) with the destination first, as in C, CUDA and SYCL.
    pub fn memcpy<T: Pod, const N: usize>(
        &self,
        destination: WriteAccessor<'h, T, N>,
        source: ReadAccessor<'h, T, N>,
    ) {
        self.copy(source, destination);
    }

    /// Leaves a copy to the planner, unless it is for a kernel. Those can be batched, and also see
    /// to extents that are empty or unequal.
    pub(super) fn copy_directly<const N: usize>(
        &self,
        source: Accessed<N>,
        destination: Accessed<N>,
    ) -> bool {
        let draft = &mut *self.draft.borrow_mut();
        let is_valid = source.extent == destination.extent && !source.extent.contains(&0);
        let (source, destination) = (usize::from(source.index), usize::from(destination.index));
        let is_placed = |end: usize| draft.used[end].storage.placement().is_some();
        let is_direct = is_valid
            && (is_placed(source) || is_placed(destination))
            && self.runtime.gpus().is_some();
        if is_direct {
            draft.begin_action("copy");
            let route = Route { source, destination, from: MemoryId::HOST, into: MemoryId::HOST };
            draft.action = Some(Box::new(Action::Copy(route)));
        }
        is_direct
    }
}
