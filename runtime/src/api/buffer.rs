//! Buffers: data whose location and ordering the runtime manages.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytemuck::Pod;

use super::buffer_core::Core;
use super::{Extent, Queue, ReadGuard, SliceRange, WriteGuard};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::{Imported, Kind, Storage};
use crate::ir::{Label, Mode};
use crate::region::{Region, three_axes};

/// A handle to a row-major array of `N` axes, or to a box within one.
///
/// Clones and slices share the data. Dropping a handle never blocks and writes nothing back; the
/// memory is freed after the last handle and the last task. A buffer joins the runtime of the first
/// queue that uses it.
pub struct Buffer<T, const N: usize = 1> {
    pub(super) core: Arc<Core>,
    /// In bytes on the last axis, since it need not be a multiple of a reinterpreted element.
    start: [usize; N],
    extent: [usize; N],
    /// Elements between neighbours along each axis.
    pub(super) strides: [usize; N],
    is_whole: bool,
    pub(super) is_read_only: bool,
    element: PhantomData<fn() -> T>,
}

/// The number of elements, if an array of them fits the address space.
pub(super) fn checked_len<T>(extent: &[usize]) -> Result<usize> {
    // Zeros are left out, so that no product of the other axes can overflow later either.
    let bytes =
        extent.iter().try_fold(size_of::<T>(), |bytes, &length| bytes.checked_mul(length.max(1)));
    match bytes.filter(|&bytes| isize::try_from(bytes).is_ok()) {
        Some(_) => Ok(extent.iter().product()),
        None => Err(ErrorKind::SizeOverflow { extent: extent.to_vec() }.into()),
    }
}

pub(super) fn check_fit<T>(container: &str, len: usize, extent: &[usize]) -> Result<()> {
    let expected = checked_len::<T>(extent)?;
    if len == expected {
        return Ok(());
    }
    let what = format!("the {container} for a buffer of extent {extent:?}");
    Err(ErrorKind::LengthMismatch { what, expected: vec![expected], actual: vec![len] }.into())
}

/// Its pages cost nothing until they are touched.
pub(super) fn zeros<T: Pod>(len: usize) -> Result<Vec<T>> {
    let requested = len * size_of::<T>();
    let exhausted = |()| Error::out_of_host_memory(requested);
    bytemuck::try_zeroed_vec(len).map_err(exhausted)
}

#[inline]
#[track_caller]
pub(super) fn or_panic<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

/// Those of an array without gaps.
pub(super) fn packed_strides<const N: usize>(extent: [usize; N]) -> [usize; N] {
    std::array::from_fn(|axis| extent[axis + 1..].iter().product())
}

impl<T: Pod, const N: usize> Buffer<T, N> {
    pub(super) fn new(storage: Storage, extent: [usize; N]) -> Self {
        let (strides, is_whole) = (packed_strides(extent), storage.bytes() > 0);
        let is_read_only = matches!(storage.kind, Kind::Borrowed { is_writable: false, .. });
        Self {
            core: Core::new(storage),
            start: [0; N],
            extent,
            strides,
            is_whole,
            is_read_only,
            element: PhantomData,
        }
    }

    /// Takes a vector, without a copy, as an array of this extent.
    #[track_caller]
    pub fn from_vec(extent: impl Extent<N>, vec: Vec<T>) -> Result<Self> {
        let extent = extent.lengths();
        check_fit::<T>("vector", vec.len(), &extent)?;
        Ok(Self::new(Storage::from_vec(vec, &extent, false), extent))
    }

    /// A buffer of zeros. They are never uploaded.
    ///
    /// # Panics
    /// Where [`try_zeroed`](Self::try_zeroed) returns an error.
    #[track_caller]
    pub fn zeroed(extent: impl Extent<N>) -> Self {
        or_panic(Self::try_zeroed(extent))
    }

    /// A buffer of zeros, or an error if its size overflows or cannot be allocated.
    #[track_caller]
    pub fn try_zeroed(extent: impl Extent<N>) -> Result<Self> {
        let extent = extent.lengths();
        let vec = zeros::<T>(checked_len::<T>(&extent)?)?;
        Ok(Self::new(Storage::from_vec(vec, &extent, true), extent))
    }

    /// A buffer whose `len` elements are in this device memory.
    #[track_caller]
    pub(super) fn imported(extent: [usize; N], len: usize, memory: Imported) -> Result<Self> {
        check_fit::<T>("slice", len, &extent)?;
        let mut storage = Storage::from_vec(zeros::<T>(len)?, &extent, false);
        storage.imported = Some(memory);
        Ok(Self::new(storage, extent))
    }

    /// A buffer of zeros in pinned host memory, which moves to and from the queue's device without
    /// being staged. Pinning is slow, about 0.5 ms a MiB, so the runtime pools such memory.
    #[track_caller]
    pub fn pinned(queue: &Queue, extent: impl Extent<N>) -> Result<Self> {
        let (extent, handle) = (extent.lengths(), &queue.runtime().handle);
        let bytes = checked_len::<T>(&extent)? * size_of::<T>();
        let storage = handle.shared.pinned_storage::<T>(queue.runtime().lead(), &extent, bytes)?;
        let buffer = Self::new(storage, extent);
        buffer.core.id_in(handle)?;
        Ok(buffer)
    }

    /// Names the buffer, and all that shares its data, in errors and dumps.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        self.core.storage.set_name(name.into());
        self
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.extent.iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of elements along each axis.
    #[inline]
    pub fn extent(&self) -> [usize; N] {
        self.extent
    }

    /// A part of this buffer. Commands on disjoint parts do not wait for each other.
    ///
    /// # Panics
    /// If the range is outside the buffer.
    #[track_caller]
    #[must_use]
    pub fn slice(&self, range: impl SliceRange<N>) -> Self {
        or_panic(self.try_slice(range))
    }

    /// A part of this buffer, or an error if the range is outside it.
    #[inline]
    pub fn try_slice(&self, range: impl SliceRange<N>) -> Result<Self> {
        let mut part = self.clone();
        for (axis, range) in range.resolve(self.extent).into_iter().enumerate() {
            let (start, end, len) = (range.start, range.end, self.extent[axis]);
            if start > end || end > len {
                let buffer = self.core.storage.to_string();
                return Err(ErrorKind::OutOfRange { buffer, axis, start, end, len }.into());
            }
            part.narrow(axis, start, end - start);
        }
        Ok(part)
    }

    /// The range must lie within the axis.
    #[inline(always)]
    pub(super) fn narrow(&mut self, axis: usize, start: usize, len: usize) {
        self.is_whole &= len == self.extent[axis];
        self.start[axis] += start * Self::unit(axis);
        self.extent[axis] = len;
    }

    /// The same bytes as elements of another type. The last axis is rescaled, and both handles are
    /// tracked as one buffer.
    ///
    /// Fails if the size of `U` does not divide a row, or a row is not aligned for `U`.
    ///
    /// ```
    /// # use anabranch::prelude::*;
    /// let floats = Buffer::from(vec![1.0f32, -2.0, 0.0, 0.5]);
    /// assert_eq!(floats.reinterpret::<u32>()?.host_read()?[0], 1.0f32.to_bits());
    /// assert_eq!(floats.reinterpret::<[f32; 2]>()?.host_read()?[1], [0.0, 0.5]);
    /// assert!(floats.reinterpret::<[f32; 3]>().is_err());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn reinterpret<U: Pod>(&self) -> Result<Buffer<U, N>> {
        const { Storage::check_element::<U>() };
        let (storage, size, align) = (&self.core.storage, size_of::<U>(), align_of::<U>());
        let refuse = |reason: String| {
            let message = format!("cannot reinterpret {storage} as {}: {reason}", type_name::<U>());
            Err(ErrorKind::InvalidArgument { message }.into())
        };
        let (mut extent, mut strides) = (self.extent, self.strides);
        for count in strides[..N - 1].iter_mut().chain([&mut extent[N - 1]]) {
            let bytes = *count * size_of::<T>();
            if !bytes.is_multiple_of(size) {
                return refuse(format!("its size of {size} does not divide {bytes} bytes"));
            }
            *count = bytes / size;
        }
        let device = storage.imported.as_ref().map_or(0, |imported| imported.address);
        if !(storage.address | device | self.start[N - 1] as u64).is_multiple_of(align as u64) {
            return refuse(format!("the first element is not aligned to {align} bytes"));
        }
        storage.is_reinterpreted.store(true, Ordering::Relaxed);
        let &Self { start, is_whole, is_read_only, .. } = self;
        let core = self.core.clone();
        Ok(Buffer { core, start, extent, strides, is_whole, is_read_only, element: PhantomData })
    }

    /// Waits for the commands that write this range, and for nothing else, then lends it to the
    /// host. Later commands that write it wait until the guard is dropped.
    ///
    /// Fails if a command that should have written the range failed, or if the wait could never end.
    #[track_caller]
    pub fn host_read(&self) -> Result<ReadGuard<T, N>> {
        let grant = self.core.acquire(self.part(), Mode::Read, Label::here("host_read"))?;
        Ok(ReadGuard::new(grant, self))
    }

    /// Like [`host_read`](Self::host_read), but also waits for readers, and lends the range mutably.
    #[track_caller]
    pub fn host_write(&self) -> Result<WriteGuard<T, N>> {
        self.check_writable()?;
        let grant = self.core.acquire(self.part(), Mode::Write, Label::here("host_write"))?;
        Ok(WriteGuard::new(grant, self))
    }

    /// Like [`host_write`](Self::host_write), but the range starts as zeros. Its old data is not
    /// downloaded, and an error in it is healed.
    #[track_caller]
    pub fn host_discard_write(&self) -> Result<WriteGuard<T, N>> {
        self.check_writable()?;
        let grant =
            self.core.acquire(self.part(), Mode::Discard, Label::here("host_discard_write"))?;
        let mut guard = WriteGuard::new(grant, self);
        guard.view_mut().into_rows().for_each(bytemuck::fill_zeroes);
        Ok(guard)
    }

    pub(super) fn check_writable(&self) -> Result<()> {
        if self.is_read_only { Err(self.read_only_error()) } else { Ok(()) }
    }

    #[cold]
    pub(super) fn read_only_error(&self) -> Error {
        ErrorKind::ReadOnly { buffer: self.core.storage.to_string() }.into()
    }

    /// The elements in row-major order, after all commands that write them. The last handle to a
    /// whole buffer gives back its vector without a copy.
    #[track_caller]
    pub fn into_vec(self) -> Result<Vec<T>> {
        if !self.is_whole || self.is_read_only || Arc::strong_count(&self.core) > 1 {
            return Ok(self.host_read()?.view().to_vec());
        }
        let guard = self.host_write()?;
        // SAFETY: the guard has outwaited every task, and no other handle exists to add one.
        Ok(unsafe { self.core.storage.take_vec() }.unwrap_or_else(|| guard.view().to_vec()))
    }

    /// Makes this range usable again after commands that were refused, or skipped because of an
    /// earlier failure. It then holds what it held before them.
    ///
    /// Where a failed command has run, the data is lost: the error stays until the range is
    /// overwritten in full, and is returned here.
    #[track_caller]
    pub fn clear_error(&self) -> Result<()> {
        self.core.clear_error(self.part(), Label::here("clear_error"))
    }

    /// What one step along an axis adds to `start`.
    #[inline]
    fn unit(axis: usize) -> usize {
        if axis == N - 1 { size_of::<T>() } else { 1 }
    }

    /// `None` for the whole of a buffer that is not empty.
    #[inline]
    pub(super) fn part(&self) -> Option<Region> {
        (!self.is_whole).then(|| {
            let end: [usize; N] =
                std::array::from_fn(|axis| self.start[axis] + self.extent[axis] * Self::unit(axis));
            Region { start: three_axes(&self.start, 0), end: three_axes(&end, 1) }
        })
    }
}

impl<T: Pod> From<Vec<T>> for Buffer<T> {
    /// Takes the vector without a copy.
    #[track_caller]
    fn from(vec: Vec<T>) -> Self {
        let extent = [vec.len()];
        Self::new(Storage::from_vec(vec, &extent, false), extent)
    }
}

impl<T, const N: usize> Clone for Buffer<T, N> {
    fn clone(&self) -> Self {
        Self { core: self.core.clone(), ..*self }
    }
}

impl<T, const N: usize> fmt::Debug for Buffer<T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, mut start) = (self.core.storage.name(), self.start);
        start[N - 1] /= size_of::<T>();
        f.debug_struct("Buffer")
            .field("name", &name)
            .field("start", &start)
            .field("extent", &self.extent)
            .finish()
    }
}
