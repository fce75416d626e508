//! Guards: a range of a buffer, lent to the host.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Index, IndexMut};

use bytemuck::Pod;

use super::buffer_core::{Grant, Right};
use super::{Buffer, RawView};

use crate::{View, ViewMut};

/// Shared access to a range on the host, from [`Buffer::host_read`].
///
/// With one axis it derefs to a slice; with more, index it as `guard[[row, column]]` or take a
/// [`view`](Self::view). It cannot leave its thread.
pub struct ReadGuard<T, const N: usize = 1> {
    elements: RawView<T, N>,
    _grant: Grant,
    _elements: PhantomData<T>,
}

/// Exclusive access to a range on the host, from [`Buffer::host_write`]. It is used like a
/// [`ReadGuard`], and mutably.
pub struct WriteGuard<T, const N: usize = 1> {
    elements: RawView<T, N>,
    _grant: Grant,
    _elements: PhantomData<T>,
}

/// A [`ReadGuard`] from [`Buffer::host_read_async`], which may change threads.
///
/// The runtime does not know who holds it, so waiting for a command that it holds back hangs
/// instead of failing.
pub struct AsyncReadGuard<T, const N: usize = 1> {
    elements: RawView<T, N>,
    _grant: Right,
    /// Elements cross threads with it.
    _elements: PhantomData<T>,
}

/// A [`WriteGuard`] from [`Buffer::host_write_async`]. It is otherwise like an [`AsyncReadGuard`].
pub struct AsyncWriteGuard<T, const N: usize = 1> {
    elements: RawView<T, N>,
    _grant: Right,
    /// Elements cross threads with it.
    _elements: PhantomData<T>,
}

macro_rules! readable {
    ($guard:ident, $grant:ident) => {
        impl<T: Pod, const N: usize> $guard<T, N> {
            pub(super) fn new(grant: $grant, buffer: &Buffer<T, N>) -> Self {
                let address = buffer.core.storage.span(buffer.part().as_ref()).address;
                Self {
                    elements: RawView::new(address, buffer.extent(), buffer.strides),
                    _grant: grant,
                    _elements: PhantomData,
                }
            }

            /// The elements, with their rows.
            pub fn view(&self) -> View<'_, T, N> {
                // SAFETY: the grant keeps the memory alive and current, and every writer away.
                unsafe { self.elements.view() }
            }
        }

        impl<T: Pod> Deref for $guard<T> {
            type Target = [T];

            fn deref(&self) -> &[T] {
                // SAFETY: as for `view`.
                unsafe { &*self.elements.slice() }
            }
        }

        impl<T: Pod + fmt::Debug, const N: usize> fmt::Debug for $guard<T, N> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.view().fmt(f)
            }
        }
    };
}

readable!(ReadGuard, Grant);
readable!(WriteGuard, Grant);
readable!(AsyncReadGuard, Right);
readable!(AsyncWriteGuard, Right);

macro_rules! writable {
    ($($guard:ident),*) => {$(
        impl<T: Pod, const N: usize> $guard<T, N> {
            /// The elements, with their rows, mutably.
            pub fn view_mut(&mut self) -> ViewMut<'_, T, N> {
                // SAFETY: the grant keeps every other user away, and `self` is borrowed mutably.
                unsafe { self.elements.view_mut() }
            }
        }

        impl<T: Pod> DerefMut for $guard<T> {
            fn deref_mut(&mut self) -> &mut [T] {
                // SAFETY: as for `view_mut`.
                unsafe { &mut *self.elements.slice() }
            }
        }
    )*};
}

writable!(WriteGuard, AsyncWriteGuard);

// Not for one axis, where it would hide the slice's own indexing.
macro_rules! indexable {
    ($($rank:literal),*) => {$(
        indexable!(@read ReadGuard $rank);
        indexable!(@read AsyncReadGuard $rank);
        indexable!(@write WriteGuard $rank);
        indexable!(@write AsyncWriteGuard $rank);
    )*};
    (@write $guard:ident $rank:literal) => {
        indexable!(@read $guard $rank);

        impl<T: Pod> IndexMut<[usize; $rank]> for $guard<T, $rank> {
            #[track_caller]
            fn index_mut(&mut self, index: [usize; $rank]) -> &mut T {
                self.view_mut().at(index)
            }
        }
    };
    (@read $guard:ident $rank:literal) => {
        impl<T: Pod> Index<[usize; $rank]> for $guard<T, $rank> {
            type Output = T;

            #[track_caller]
            fn index(&self, index: [usize; $rank]) -> &T {
                self.view().at(index)
            }
        }
    };
}

indexable!(2, 3);
