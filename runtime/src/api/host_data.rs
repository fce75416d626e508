//! How accessors reach a closure: as slices, views, raw views and tuples of them.

use std::marker::PhantomData;

use bytemuck::Pod;

#[cfg(doc)]
use super::Handler;
use super::{Accessed, RawView, ReadAccessor, WriteAccessor};
use crate::foreign::Place;
use crate::{View, ViewMut};

/// An accessor without its lifetime, which becomes a view once its address is known.
#[derive(Clone, Copy)]
pub struct Declared<T, const N: usize, const MUTABLE: bool> {
    pub(super) accessed: Accessed<N>,
    element: PhantomData<fn() -> T>,
}

/// Other crates cannot name this, and so cannot make or duplicate a loan.
pub struct Seal;

/// Memory that a closure borrows while it runs. `places` has one for each accessor of its command.
pub trait Loan: Copy + Send + Sync + 'static {
    /// What a closure on the host gets.
    type Lent<'a>;
    /// What a native command gets.
    type Raw;

    /// # Safety
    /// The places must be the host's. The task that declared the accesses must be running for
    /// all of `'a`, and lend only once.
    unsafe fn lend<'a>(self, places: &[Place]) -> Self::Lent<'a>;

    fn raw(self, places: &[Place]) -> Self::Raw;
}

/// What [`Handler::host_task`] and [`Handler::native`] take: an accessor, or an array or tuple of up
/// to 24 such things.
///
/// | Accessor | One axis | More axes | On a GPU, in a native command |
/// |---|---|---|---|
/// | [`ReadAccessor`] | `&[T]` | [`View`] | [`RawView<T, N>`] |
/// | [`WriteAccessor`] | `&mut [T]` | [`ViewMut`] | [`RawView<T, N, true>`] |
///
/// Other types cannot implement it:
///
/// ```compile_fail,E0050
/// # use anabranch::HostData;
/// struct Twice<D>(D);
/// impl<'h, D: HostData<'h>> HostData<'h> for Twice<D> {
///     type Loan = (D::Loan, D::Loan);
///     fn into_loan(self) -> Self::Loan { unimplemented!() }
/// }
/// ```
pub trait HostData<'h> {
    #[doc(hidden)]
    type Loan: Loan;

    #[doc(hidden)]
    fn into_loan(self, _: Seal) -> Self::Loan;
}

macro_rules! accessor_data {
    ($accessor:ident, $mutable:literal) => {
        impl<'h, T: Pod, const N: usize> HostData<'h> for $accessor<'h, T, N>
        where
            Declared<T, N, $mutable>: Loan,
        {
            type Loan = Declared<T, N, $mutable>;

            fn into_loan(self, _: Seal) -> Self::Loan {
                Declared { accessed: self.accessed, element: PhantomData }
            }
        }
    };
}

accessor_data!(ReadAccessor, false);
accessor_data!(WriteAccessor, true);

macro_rules! loans {
    ($($rank:literal, $mutable:literal, $lent:ty, |$elements:ident| $lend:expr;)*) => {$(
        impl<T: Pod> Loan for Declared<T, $rank, $mutable> {
            type Lent<'a> = $lent;
            type Raw = RawView<T, $rank, $mutable>;

            unsafe fn lend<'a>(self, places: &[Place]) -> $lent {
                let $elements = self.raw(places);
                // SAFETY: a running task has the access that it declared, and no two of its
                // accessors overlap where one writes.
                unsafe { $lend }
            }

            fn raw(self, places: &[Place]) -> Self::Raw {
                let Accessed { index, extent, mut strides } = self.accessed;
                let Place { address, pitches } = places[usize::from(index)];
                let given = pitches.into_iter().rev().filter(|&pitch| pitch > 0);
                for (stride, pitch) in strides.iter_mut().rev().skip(1).zip(given) {
                    *stride = pitch as usize / size_of::<T>();
                }
                RawView::new(address, extent, strides)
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
    type Raw = [L::Raw; COUNT];

    unsafe fn lend<'a>(self, places: &[Place]) -> Self::Lent<'a> {
        // SAFETY: the contract is the same for each element.
        self.map(|loan| unsafe { loan.lend(places) })
    }

    fn raw(self, places: &[Place]) -> Self::Raw {
        self.map(|loan| loan.raw(places))
    }
}

impl<'h, D: HostData<'h>, const COUNT: usize> HostData<'h> for [D; COUNT] {
    type Loan = [D::Loan; COUNT];

    fn into_loan(self, _: Seal) -> Self::Loan {
        self.map(|data| data.into_loan(Seal))
    }
}

impl Loan for () {
    type Lent<'a> = ();
    type Raw = ();

    unsafe fn lend<'a>(self, _: &[Place]) -> Self::Lent<'a> {}

    fn raw(self, _: &[Place]) {}
}

impl<'h> HostData<'h> for () {
    type Loan = ();

    fn into_loan(self, _: Seal) {}
}

/// Calls a macro with the types and variables of each size of tuple.
macro_rules! for_tuples {
    ($each:ident) => {
        for_tuples!($each: A a B b C c D d E e F f G g H h I i J j K k L l
            M m N n O o P p Q q R r S s T t U u V v W w X x);
    };
    ($each:ident:) => {};
    ($each:ident: $first_type:ident $first:ident $($type:ident $value:ident)*) => {
        $each!($first_type $first $($type $value)*);
        for_tuples!($each: $($type $value)*);
    };
}
pub(super) use for_tuples;

macro_rules! tuple {
    ($($type:ident $value:ident)*) => {
        impl<$($type: Loan),*> Loan for ($($type,)*) {
            type Lent<'a> = ($($type::Lent<'a>,)*);
            type Raw = ($($type::Raw,)*);

            unsafe fn lend<'a>(self, places: &[Place]) -> Self::Lent<'a> {
                let ($($value,)*) = self;
                // SAFETY: the contract is the same for each field.
                unsafe { ($($value.lend(places),)*) }
            }

            fn raw(self, places: &[Place]) -> Self::Raw {
                let ($($value,)*) = self;
                ($($value.raw(places),)*)
            }
        }

        impl<'h, $($type: HostData<'h>),*> HostData<'h> for ($($type,)*) {
            type Loan = ($($type::Loan,)*);

            fn into_loan(self, _: Seal) -> Self::Loan {
                let ($($value,)*) = self;
                ($($value.into_loan(Seal),)*)
            }
        }
    };
}

for_tuples!(tuple);
