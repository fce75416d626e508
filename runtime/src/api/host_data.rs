//! How accessors reach a host task: as slices, views and tuples of them.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::{Accessed, Handler, ReadAccessor, WriteAccessor};
use crate::{View, ViewMut};

/// A box of elements in host memory. It borrows nothing, so its user must know that it is valid.
#[derive(Clone, Copy)]
pub struct HostBox<T, const N: usize, const MUTABLE: bool = false> {
    address: u64,
    extent: [usize; N],
    strides: [usize; N],
    element: PhantomData<fn() -> T>,
}

impl<T, const N: usize, const MUTABLE: bool> HostBox<T, N, MUTABLE> {
    pub(super) fn new(address: u64, extent: [usize; N], strides: [usize; N]) -> Self {
        Self { address, extent, strides, element: PhantomData }
    }

    fn of(accessed: Accessed<N>, handler: &Handler<'_>) -> Self {
        Self::new(handler.host_address(accessed.index), accessed.extent, accessed.strides)
    }

    /// # Safety
    /// The elements must be valid, and written by nobody, for `'a`.
    pub(super) unsafe fn view<'a>(&self) -> View<'a, T, N> {
        // SAFETY: the box lies within its buffer, and the caller vouches for the rest.
        unsafe { View::from_raw_parts(self.address as _, self.extent, self.strides) }
    }

    /// # Safety
    /// The elements must be valid, and used by nobody else, for `'a`.
    pub(super) unsafe fn view_mut<'a>(&self) -> ViewMut<'a, T, N> {
        // SAFETY: as for `view`.
        unsafe { ViewMut::from_raw_parts(self.address as _, self.extent, self.strides) }
    }
}

impl<T, const MUTABLE: bool> HostBox<T, 1, MUTABLE> {
    pub(super) fn slice(&self) -> *mut [T] {
        std::ptr::slice_from_raw_parts_mut(self.address as *mut T, self.extent[0])
    }
}

/// Memory that a host task borrows while it runs.
pub trait Loan: Copy + Send + Sync + 'static {
    /// What the task's closure gets.
    type Lent<'a>;

    /// # Safety
    /// The task that declared the accesses must be running for all of `'a`, and lend only once.
    unsafe fn lend<'a>(self) -> Self::Lent<'a>;
}

/// What [`Handler::host_task`] takes: an accessor, or an array or tuple of up to twelve such things.
///
/// | Accessor | One axis | More axes |
/// |---|---|---|
/// | [`ReadAccessor`] | `&[T]` | [`View`] |
/// | [`WriteAccessor`] | `&mut [T]` | [`ViewMut`] |
pub trait HostData<'h> {
    #[doc(hidden)]
    type Loan: Loan;

    #[doc(hidden)]
    fn into_loan(self, handler: &Handler<'h>) -> Self::Loan;
}

macro_rules! accessor_data {
    ($accessor:ident, $mutable:literal) => {
        impl<'h, T: Pod, const N: usize> HostData<'h> for $accessor<'h, T, N>
        where
            HostBox<T, N, $mutable>: Loan,
        {
            type Loan = HostBox<T, N, $mutable>;

            fn into_loan(self, handler: &Handler<'h>) -> Self::Loan {
                HostBox::of(self.accessed, handler)
            }
        }
    };
}

accessor_data!(ReadAccessor, false);
accessor_data!(WriteAccessor, true);

macro_rules! loans {
    ($($rank:literal, $mutable:literal, $lent:ty, |$elements:ident| $lend:expr;)*) => {$(
        impl<T: Pod> Loan for HostBox<T, $rank, $mutable> {
            type Lent<'a> = $lent;

            unsafe fn lend<'a>(self) -> $lent {
                let $elements = self;
                // SAFETY: a running task has the access that it declared, and no two of its
                // accessors overlap where one writes.
                unsafe { $lend }
            }
        }
    )*};
}

loans! {
    1, false, &'a [T], |elements| &*elements.slice();
    1, true, &'a mut [T], |elements| &mut *elements.slice();
    2, false, View<'a, T, 2>, |elements| elements.view();
    2, true, ViewMut<'a, T, 2>, |elements| elements.view_mut();
    3, false, View<'a, T, 3>, |elements| elements.view();
    3, true, ViewMut<'a, T, 3>, |elements| elements.view_mut();
}

impl<L: Loan, const COUNT: usize> Loan for [L; COUNT] {
    type Lent<'a> = [L::Lent<'a>; COUNT];

    unsafe fn lend<'a>(self) -> Self::Lent<'a> {
        // SAFETY: the contract is the same for each element.
        self.map(|loan| unsafe { loan.lend() })
    }
}

impl<'h, D: HostData<'h>, const COUNT: usize> HostData<'h> for [D; COUNT] {
    type Loan = [D::Loan; COUNT];

    fn into_loan(self, handler: &Handler<'h>) -> Self::Loan {
        self.map(|data| data.into_loan(handler))
    }
}

impl Loan for () {
    type Lent<'a> = ();

    unsafe fn lend<'a>(self) -> Self::Lent<'a> {}
}

impl<'h> HostData<'h> for () {
    type Loan = ();

    fn into_loan(self, _: &Handler<'h>) {}
}

macro_rules! tuples {
    () => {};
    ($first_type:ident $first:ident $($type:ident $value:ident)*) => {
        tuples!(@one $first_type $first $($type $value)*);
        tuples!($($type $value)*);
    };
    (@one $($type:ident $value:ident)*) => {
        impl<$($type: Loan),*> Loan for ($($type,)*) {
            type Lent<'a> = ($($type::Lent<'a>,)*);

            unsafe fn lend<'a>(self) -> Self::Lent<'a> {
                let ($($value,)*) = self;
                // SAFETY: the contract is the same for each field.
                unsafe { ($($value.lend(),)*) }
            }
        }

        impl<'h, $($type: HostData<'h>),*> HostData<'h> for ($($type,)*) {
            type Loan = ($($type::Loan,)*);

            fn into_loan(self, handler: &Handler<'h>) -> Self::Loan {
                let ($($value,)*) = self;
                ($($value.into_loan(handler),)*)
            }
        }
    };
}

tuples!(A a B b C c D d E e F f G g H h I i J j K k L l);
