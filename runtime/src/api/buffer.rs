//! Buffers: data whose location and ordering the runtime manages.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;

use super::buffer_core::Core;
use super::{Extent, Queue, ReadGuard, SliceRange, WriteGuard};
use crate::error::{ErrorKind, Result};
use crate::exec::{Imported, Storage};
use crate::ir::{Label, Mode};
use crate::region::{Region, three_axes};

/// A handle to a row-major array of `N` axes, or to a box within one.
///
/// Clones and slices share the data. Dropping a handle never blocks and writes nothing back; the
/// memory is freed after the last handle and the last task. A buffer joins the runtime of the first
/// queue that uses it.
pub struct Buffer<T, const N: usize = 1> {
    pub(super) core: Arc<Core>,
    start: [usize; N],
    extent: [usize; N],
    /// Elements between neighbours along each axis.
    pub(super) strides: [usize; N],
    is_whole: bool,
    element: PhantomData<fn() -> T>,
}

/// The number of elements, if an array of them fits the address space.
fn checked_len<T>(extent: &[usize]) -> Result<usize> {
    // Zeros are left out, so that no product of the other axes can overflow later either.
    let bytes =
        extent.iter().try_fold(size_of::<T>(), |bytes, &length| bytes.checked_mul(length.max(1)));
    match bytes.filter(|&bytes| isize::try_from(bytes).is_ok()) {
        Some(_) => Ok(extent.iter().product()),
        None => Err(ErrorKind::SizeOverflow { extent: extent.to_vec() }.into()),
    }
}

fn check_fit<T>(container: &str, len: usize, extent: &[usize]) -> Result<()> {
    let expected = checked_len::<T>(extent)?;
    if len == expected {
        return Ok(());
    }
    let what = format!("the {container} for a buffer of extent {extent:?}");
    Err(ErrorKind::LengthMismatch { what, expected: vec![expected], actual: vec![len] }.into())
}

/// Its pages cost nothing until they are touched.
fn zeros<T: Pod>(len: usize) -> Result<Vec<T>> {
    let requested = len * size_of::<T>();
    let exhausted = |()| ErrorKind::OutOfMemory { memory: "host", requested, available: 0 }.into();
    bytemuck::try_zeroed_vec(len).map_err(exhausted)
}

impl<T: Pod, const N: usize> Buffer<T, N> {
    fn new(storage: Storage, extent: [usize; N]) -> Self {
        let strides = std::array::from_fn(|axis| extent[axis + 1..].iter().product());
        let is_whole = !extent.contains(&0);
        Self {
            core: Core::new(storage),
            start: [0; N],
            extent,
            strides,
            is_whole,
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
        match Self::try_zeroed(extent) {
            Ok(buffer) => buffer,
            Err(error) => panic!("{error}"),
        }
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
        let buffer = Self::new(handle.shared.pinned_storage::<T>(&extent, bytes)?, extent);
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
        match self.try_slice(range) {
            Ok(part) => part,
            Err(error) => panic!("{error}"),
        }
    }

    /// A part of this buffer, or an error if the range is outside it.
    pub fn try_slice(&self, range: impl SliceRange<N>) -> Result<Self> {
        let mut part = self.clone();
        for (axis, range) in range.resolve(self.extent).into_iter().enumerate() {
            let (start, end, len) = (range.start, range.end, self.extent[axis]);
            if start > end || end > len {
                return Err(ErrorKind::OutOfRange {
                    buffer: self.core.storage.to_string(),
                    axis,
                    start,
                    end,
                    len,
                }
                .into());
            }
            (part.start[axis], part.extent[axis]) = (self.start[axis] + start, end - start);
        }
        part.is_whole &= part.extent == self.extent;
        Ok(part)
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
        let grant = self.core.acquire(self.part(), Mode::Write, Label::here("host_write"))?;
        Ok(WriteGuard::new(grant, self))
    }

    /// The elements in row-major order, after all commands that write them. The last handle to a
    /// whole buffer gives back its vector without a copy.
    #[track_caller]
    pub fn into_vec(self) -> Result<Vec<T>> {
        if !self.is_whole || Arc::strong_count(&self.core) > 1 {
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

    /// `None` for the whole of a buffer that is not empty.
    #[inline]
    pub(super) fn part(&self) -> Option<Region> {
        (!self.is_whole).then(|| {
            let end: [usize; N] = std::array::from_fn(|axis| self.start[axis] + self.extent[axis]);
            let mut region = Region { start: three_axes(&self.start, 0), end: three_axes(&end, 1) };
            (region.start[2], region.end[2]) =
                (region.start[2] * size_of::<T>(), region.end[2] * size_of::<T>());
            region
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
        let name = self.core.storage.name();
        f.debug_struct("Buffer")
            .field("name", &name)
            .field("start", &self.start)
            .field("extent", &self.extent)
            .finish()
    }
}
