//! A box of elements at an address, which borrows nothing.

use std::fmt;
use std::marker::PhantomData;

use crate::{LentSlice, NativeStream, View, ViewMut};

/// Where an accessor's elements are, as a [native command](super::Handler::native) gets it.
///
/// The address is the device's. It is valid for the work that the command enqueues, which may write
/// through it only if it is `MUTABLE`.
#[derive(Clone, Copy)]
pub struct RawView<T, const N: usize = 1, const MUTABLE: bool = false> {
    address: u64,
    extent: [usize; N],
    strides: [usize; N],
    element: PhantomData<fn() -> T>,
}

impl<T, const N: usize, const MUTABLE: bool> RawView<T, N, MUTABLE> {
    pub(super) fn new(address: u64, extent: [usize; N], strides: [usize; N]) -> Self {
        Self { address, extent, strides, element: PhantomData }
    }

    /// The address of the first element.
    pub fn as_ptr(&self) -> *const T {
        self.address as _
    }

    /// The number of elements along each axis.
    pub fn extent(&self) -> [usize; N] {
        self.extent
    }

    /// The elements between neighbours along each axis. The last is 1.
    pub fn strides(&self) -> [usize; N] {
        self.strides
    }

    /// The number of elements from the first to the last, with those between the rows of a tile.
    pub(super) fn reach(&self) -> usize {
        let last = self
            .extent
            .iter()
            .zip(self.strides)
            .map(|(len, stride)| len.saturating_sub(1) * stride);
        if self.extent.contains(&0) { 0 } else { last.sum::<usize>() + 1 }
    }

    /// The memory from the first element to the last, for cudarc's safe calls.
    ///
    /// # Safety
    /// The slice may be used only for the work of this view's command, and not be moved out of its
    /// wrapper. It may be written only if the view is `MUTABLE`. What lies between the rows of a
    /// tile must not be touched.
    pub unsafe fn as_cuda_slice(&self, stream: &NativeStream) -> LentSlice<T> {
        // SAFETY: the memory is valid for the command's work.
        unsafe { LentSlice::new(stream.cudarc(), self.address, self.reach()) }
    }

    /// # Safety
    /// The elements must be valid host memory, and written by nobody, for `'a`.
    pub(super) unsafe fn view<'a>(&self) -> View<'a, T, N> {
        // SAFETY: the box lies within its buffer, and the caller vouches for the rest.
        unsafe { View::from_raw_parts(self.address as _, self.extent, self.strides) }
    }

    /// # Safety
    /// The elements must be valid host memory, and used by nobody else, for `'a`.
    pub(super) unsafe fn view_mut<'a>(&self) -> ViewMut<'a, T, N> {
        // SAFETY: as for `view`.
        unsafe { ViewMut::from_raw_parts(self.address as _, self.extent, self.strides) }
    }
}

impl<T, const N: usize> RawView<T, N, true> {
    /// The address of the first element, for writing.
    pub fn as_mut_ptr(&self) -> *mut T {
        self.address as _
    }
}

impl<T, const MUTABLE: bool> RawView<T, 1, MUTABLE> {
    pub(super) fn slice(&self) -> *mut [T] {
        std::ptr::slice_from_raw_parts_mut(self.address as *mut T, self.extent[0])
    }
}

impl<T, const N: usize, const MUTABLE: bool> fmt::Debug for RawView<T, N, MUTABLE> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawView")
            .field("start", &self.as_ptr())
            .field("extent", &self.extent)
            .field("strides", &self.strides)
            .finish()
    }
}
