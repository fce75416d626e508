//! Strided, row-major windows on memory. The elements of a row are always adjacent.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Index, IndexMut};
use std::slice;

use super::abi::Fault;

/// Elements between the start of a strided box and `index`.
#[inline(always)]
pub(super) fn offset_of<const N: usize>(index: [usize; N], strides: [usize; N]) -> usize {
    let mut offset = index[N - 1];
    for axis in 0..N - 1 {
        offset += index[axis] * strides[axis];
    }
    offset
}

#[inline(always)]
pub(super) fn check_bounds(index: usize, len: usize) -> Result<(), Fault> {
    if index < len {
        Ok(())
    } else {
        Err(Fault::OutOfBounds { index: index as u64, len: len as u64 })
    }
}

/// Shared access to an `N`-dimensional box of elements, indexed as `view[[row, column]]`.
pub struct View<'a, T, const N: usize = 1> {
    start: *const T,
    extent: [usize; N],
    strides: [usize; N],
    marker: PhantomData<&'a [T]>,
}

/// Exclusive access to an `N`-dimensional box of elements, indexed as `view[[row, column]]`.
pub struct ViewMut<'a, T, const N: usize = 1> {
    view: View<'a, T, N>,
    marker: PhantomData<&'a mut [T]>,
}

// SAFETY: a view is a shared borrow of its elements.
unsafe impl<T: Sync, const N: usize> Send for View<'_, T, N> {}
// SAFETY: as above.
unsafe impl<T: Sync, const N: usize> Sync for View<'_, T, N> {}
// SAFETY: a mutable view is an exclusive borrow of its elements.
unsafe impl<T: Send, const N: usize> Send for ViewMut<'_, T, N> {}

impl<T, const N: usize> Copy for View<'_, T, N> {}

impl<T, const N: usize> Clone for View<'_, T, N> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, T, const N: usize> View<'a, T, N> {
    /// # Safety
    /// Every element of the box must be initialised, and not written, for `'a`. Strides count
    /// elements, and the last is 1. If the box is empty, `start` may be anything.
    #[inline(always)]
    pub(crate) unsafe fn from_raw_parts(
        start: *const T,
        extent: [usize; N],
        strides: [usize; N],
    ) -> Self {
        Self { start, extent, strides, marker: PhantomData }
    }

    /// Views a row-major slice, or returns `None` if `extent` does not multiply to its length.
    pub fn from_slice(elements: &'a [T], extent: [usize; N]) -> Option<Self> {
        let mut strides = [0; N];
        let mut len = 1usize;
        for axis in (0..N).rev() {
            strides[axis] = len;
            len = len.checked_mul(extent[axis])?;
        }
        // SAFETY: the box is exactly the borrowed slice.
        (len == elements.len())
            .then(|| unsafe { Self::from_raw_parts(elements.as_ptr(), extent, strides) })
    }

    /// The number of elements along each axis.
    #[inline(always)]
    pub fn extent(&self) -> [usize; N] {
        self.extent
    }

    /// The number of elements between neighbours along each axis. The last is 1.
    pub fn strides(&self) -> [usize; N] {
        self.strides
    }

    /// The address of the first element, from which [`strides`](Self::strides) lead to the others.
    pub fn as_ptr(&self) -> *const T {
        self.start
    }

    /// The element at `index`, or `None` if that is out of bounds on any axis.
    #[inline]
    pub fn get(&self, index: [usize; N]) -> Option<&'a T> {
        self.try_at(index).ok()
    }

    /// The runs of elements along the last axis, in row-major order. An empty view has none.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &'a [T]> + use<'a, T, N> {
        let len = self.extent[N - 1];
        // SAFETY: each row lies in the box, which is borrowed for `'a`.
        self.row_starts().map(move |start| unsafe { slice::from_raw_parts(start, len) })
    }

    /// Copies the elements out in row-major order.
    pub fn to_vec(&self) -> Vec<T>
    where
        T: Clone,
    {
        let mut elements = Vec::with_capacity(self.rows().len() * self.extent[N - 1]);
        self.rows().for_each(|row| elements.extend_from_slice(row));
        elements
    }

    /// Indexes with the view's own lifetime. Panics out of bounds.
    #[inline]
    #[track_caller]
    pub(crate) fn at(self, index: [usize; N]) -> &'a T {
        or_panic(self.try_at(index))
    }

    #[inline(always)]
    pub(super) fn try_at(self, index: [usize; N]) -> Result<&'a T, Fault> {
        // SAFETY: the address is that of an element of the box, which is borrowed for `'a`.
        self.address(index).map(|address| unsafe { &*address })
    }

    #[inline(always)]
    fn address(self, index: [usize; N]) -> Result<*const T, Fault> {
        for (axis, &at) in index.iter().enumerate() {
            check_bounds(at, self.extent[axis])?;
        }
        // SAFETY: the index is within the box on every axis.
        Ok(unsafe { self.start.add(offset_of(index, self.strides)) })
    }

    fn row_starts(self) -> impl ExactSizeIterator<Item = *const T> + use<'a, T, N> {
        let rows = if self.extent.contains(&0) { 0 } else { self.extent[..N - 1].iter().product() };
        (0..rows).map(move |mut row| {
            let mut index = [0; N];
            for axis in (0..N - 1).rev() {
                (row, index[axis]) = (row / self.extent[axis], row % self.extent[axis]);
            }
            or_panic(self.address(index))
        })
    }
}

impl<'a, T, const N: usize> ViewMut<'a, T, N> {
    /// # Safety
    /// As for [`View::from_raw_parts`]; besides, rows must not overlap, and nothing else may read
    /// them for `'a`.
    #[inline]
    pub(crate) unsafe fn from_raw_parts(
        start: *mut T,
        extent: [usize; N],
        strides: [usize; N],
    ) -> Self {
        // SAFETY: the caller's promise includes that of a shared view.
        Self { view: unsafe { View::from_raw_parts(start, extent, strides) }, marker: PhantomData }
    }

    /// Reborrows the elements for reading.
    #[inline]
    pub fn as_view(&self) -> View<'_, T, N> {
        self.view
    }

    /// The number of elements along each axis.
    #[inline]
    pub fn extent(&self) -> [usize; N] {
        self.view.extent
    }

    /// The element at `index`, or `None` if that is out of bounds on any axis.
    #[inline]
    pub fn get(&self, index: [usize; N]) -> Option<&T> {
        self.view.get(index)
    }

    /// Like [`View::as_ptr`], for writing.
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.view.start.cast_mut()
    }

    /// Like [`get`](Self::get), for writing.
    #[inline]
    pub fn get_mut(&mut self, index: [usize; N]) -> Option<&mut T> {
        self.reborrow().try_at(index).ok()
    }

    /// The runs of elements along the last axis, in row-major order. An empty view has none.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[T]> {
        self.as_view().rows()
    }

    /// Like [`rows`](Self::rows), for writing.
    pub fn rows_mut(&mut self) -> impl ExactSizeIterator<Item = &mut [T]> {
        self.reborrow().into_rows()
    }

    /// Like [`rows_mut`](Self::rows_mut), with the view's own lifetime.
    pub fn into_rows(self) -> impl ExactSizeIterator<Item = &'a mut [T]> {
        let len = self.view.extent[N - 1];
        let starts = self.view.row_starts();
        // SAFETY: the rows are disjoint, each is yielded once, and the view is consumed.
        starts.map(move |start| unsafe { slice::from_raw_parts_mut(start.cast_mut(), len) })
    }

    /// Copies the elements out in row-major order.
    pub fn to_vec(&self) -> Vec<T>
    where
        T: Clone,
    {
        self.view.to_vec()
    }

    /// Indexes with the view's own lifetime. Panics out of bounds.
    #[inline]
    #[track_caller]
    pub(crate) fn at(self, index: [usize; N]) -> &'a mut T {
        or_panic(self.try_at(index))
    }

    #[inline]
    fn try_at(self, index: [usize; N]) -> Result<&'a mut T, Fault> {
        // SAFETY: the address is that of an element of the box, and the view is consumed.
        self.view.address(index).map(|address| unsafe { &mut *address.cast_mut() })
    }

    #[inline]
    fn reborrow(&mut self) -> ViewMut<'_, T, N> {
        ViewMut { view: self.view, marker: PhantomData }
    }
}

/// Outside a kernel, a fault is an ordinary panic.
#[inline]
#[track_caller]
pub fn or_panic<T>(result: Result<T, Fault>) -> T {
    match result {
        Ok(value) => value,
        Err(fault) => panic!("{fault}"),
    }
}

impl<T, const N: usize> Index<[usize; N]> for View<'_, T, N> {
    type Output = T;

    #[inline]
    fn index(&self, index: [usize; N]) -> &T {
        self.at(index)
    }
}

impl<T, const N: usize> Index<[usize; N]> for ViewMut<'_, T, N> {
    type Output = T;

    #[inline]
    fn index(&self, index: [usize; N]) -> &T {
        self.view.at(index)
    }
}

impl<T, const N: usize> IndexMut<[usize; N]> for ViewMut<'_, T, N> {
    #[inline]
    fn index_mut(&mut self, index: [usize; N]) -> &mut T {
        self.reborrow().at(index)
    }
}

impl<T: fmt::Debug, const N: usize> fmt::Debug for View<'_, T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match N {
            1 => f.debug_list().entries(self.rows().flatten()).finish(),
            _ => f.debug_list().entries(self.rows()).finish(),
        }
    }
}

impl<T: fmt::Debug, const N: usize> fmt::Debug for ViewMut<'_, T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view.fmt(f)
    }
}
