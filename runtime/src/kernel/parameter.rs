//! The kinds of kernel parameter. Each knows its words in the record: how to pack them, how the CPU
//! unpacks them, and how the GPU does.

use std::mem::MaybeUninit;
use std::{array, hint, slice};

use bytemuck::Pod;

use super::abi::Fault;
use super::call::KernelCall;
use super::record::{HostRecord, TracedRecord};
use super::tracer::Traced;
use super::types::Typed;
use super::view::{View, offset_of};
use crate::api::{ReadAccessor, WriteAccessor};

/// One parameter of a kernel of rank `N`, or a pair of such, as unpacked on the host.
///
/// # Safety
/// `push`, `unpack` and `trace` must agree on the words of the record.
pub unsafe trait Parameter<const N: usize>: Sized {
    /// How many words of the record it takes.
    const WORDS: usize;
    /// What the caller passes.
    type Argument<'h>;
    /// What a work-item gets in the native form.
    type Item<'a>;
    /// What it gets in the trace form.
    type Traced;

    /// Whether this is or holds a view with the launch's rank, as a stencil would read.
    const HAS_NEIGHBOURS: bool = false;
    /// The size of a work-group, if this is or holds one.
    const GROUP: Option<[usize; 3]> = None;
    /// Whether this is or holds a reduction.
    const REDUCES: bool = false;

    /// Appends the argument to the call's record.
    fn push<'h>(call: &mut KernelCall<'h, N>, argument: Self::Argument<'h>);

    /// Takes the parameter's words for the native form.
    fn unpack(record: &mut HostRecord<'_>) -> Self;

    /// Takes the parameter's words for the trace form.
    fn trace(record: &mut TracedRecord<'_>) -> Self::Traced;

    /// # Safety
    /// `self` must last for `'a`, as must the record that `RunOnHost` demands. `position` must lie
    /// in the part being run. It must have no other item.
    unsafe fn item<'a>(&self, position: [usize; N]) -> Self::Item<'a>;

    /// The length of the shortest row among the views with the launch's rank.
    #[inline(always)]
    fn shortest_row(&self) -> usize {
        usize::MAX
    }

    /// Lets the optimiser drop the bounds checks of columns up to this one.
    ///
    /// # Safety
    /// `column` must be less than [`shortest_row`](Self::shortest_row).
    #[inline(always)]
    unsafe fn assume_in_rows(&self, _column: usize) {}

    /// Combines the totals of reductions with those of a later share.
    fn absorb(&self, _later: Self) -> Result<(), Fault> {
        Ok(())
    }

    /// Writes the totals of reductions to their results.
    ///
    /// # Safety
    /// The record must be valid as `RunOnHost` demands.
    unsafe fn store_totals(&self) {}
}

/// A value that every work-item gets a copy of.
#[derive(Clone, Copy, Debug)]
pub struct Value<T>(T);

/// `&T`.
#[derive(Clone, Copy, Debug)]
pub struct Own<T, const N: usize> {
    pub(super) start: *mut T,
    pub(super) strides: [usize; N],
}

/// `&mut T`.
#[derive(Clone, Copy, Debug)]
pub struct OwnMut<T, const N: usize> {
    pub(super) own: Own<T, N>,
    zeroed: bool,
}

/// An own element that the kernel sets without ever reading it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Overwritten<T, const N: usize>(Own<T, N>);

/// `View<T, M>`.
#[derive(Clone, Copy, Debug)]
pub struct Whole<T, const M: usize> {
    pub(super) start: *const T,
    pub(super) extent: [usize; M],
    pub(super) strides: [usize; M],
}

/// `&[T]`.
#[derive(Clone, Copy, Debug)]
pub struct Slice<T, const M: usize>(Whole<T, M>);

// SAFETY: all three take the value's bytes in whole words.
unsafe impl<T: Pod + Typed, const N: usize> Parameter<N> for Value<T> {
    const WORDS: usize = size_of::<T>().div_ceil(8);
    type Argument<'h> = T;
    type Item<'a> = T;
    type Traced = Traced<T>;

    #[inline]
    fn push(call: &mut KernelCall<'_, N>, value: T) {
        call.push_value(value);
    }

    #[inline(always)]
    fn unpack(record: &mut HostRecord<'_>) -> Self {
        Self(record.value())
    }

    fn trace(record: &mut TracedRecord<'_>) -> Traced<T> {
        record.value()
    }

    #[inline(always)]
    unsafe fn item<'a>(&self, _: [usize; N]) -> Self::Item<'a> {
        self.0
    }
}

impl<T, const N: usize> Own<T, N> {
    #[inline(always)]
    fn address(&self, position: [usize; N]) -> *mut T {
        self.start.wrapping_add(offset_of(position, self.strides))
    }
}

// SAFETY: all three take an address and the strides.
unsafe impl<T: Pod + Typed, const N: usize> Parameter<N> for Own<T, N> {
    const WORDS: usize = N;
    type Argument<'h> = ReadAccessor<'h, T, N>;
    type Item<'a> = &'a T;
    type Traced = Traced<&'static T>;

    #[inline]
    fn push<'h>(call: &mut KernelCall<'h, N>, accessor: Self::Argument<'h>) {
        call.push_own(accessor);
    }

    #[inline(always)]
    fn unpack(record: &mut HostRecord<'_>) -> Self {
        Self { start: record.address(), strides: record.strides() }
    }

    fn trace(record: &mut TracedRecord<'_>) -> Self::Traced {
        record.own()
    }

    #[inline(always)]
    unsafe fn item<'a>(&self, position: [usize; N]) -> &'a T {
        // SAFETY: the caller vouches for the record and the position.
        unsafe { &*self.address(position) }
    }
}

// SAFETY: as for `Own`.
unsafe impl<T: Pod + Typed, const N: usize> Parameter<N> for OwnMut<T, N> {
    const WORDS: usize = N;
    type Argument<'h> = WriteAccessor<'h, T, N>;
    type Item<'a> = &'a mut T;
    type Traced = Traced<&'static T>;

    #[inline]
    fn push<'h>(call: &mut KernelCall<'h, N>, accessor: Self::Argument<'h>) {
        call.push_own_mut(accessor);
    }

    #[inline(always)]
    fn unpack(record: &mut HostRecord<'_>) -> Self {
        Self { zeroed: record.next_is_zeroed(), own: Own::unpack(record) }
    }

    fn trace(record: &mut TracedRecord<'_>) -> Self::Traced {
        record.own_mut(true)
    }

    #[inline(always)]
    unsafe fn item<'a>(&self, position: [usize; N]) -> &'a mut T {
        // SAFETY: the caller vouches that the element is this item's alone, and initialised unless
        // it is to be zeroed. Where the kernel overwrites it, the optimiser drops the zero.
        unsafe {
            let element = self.own.address(position);
            if self.zeroed {
                element.write(T::zeroed());
            }
            &mut *element
        }
    }
}

// SAFETY: as for `Own`.
unsafe impl<T: Pod + Typed, const N: usize> Parameter<N> for Overwritten<T, N> {
    const WORDS: usize = N;
    type Argument<'h> = WriteAccessor<'h, T, N>;
    type Item<'a> = &'a mut MaybeUninit<T>;
    type Traced = Traced<&'static T>;

    #[inline]
    fn push<'h>(call: &mut KernelCall<'h, N>, accessor: Self::Argument<'h>) {
        call.push_own_mut(accessor);
    }

    #[inline(always)]
    fn unpack(record: &mut HostRecord<'_>) -> Self {
        Self(Own::unpack(record))
    }

    fn trace(record: &mut TracedRecord<'_>) -> Self::Traced {
        record.own_mut(false)
    }

    #[inline(always)]
    unsafe fn item<'a>(&self, position: [usize; N]) -> Self::Item<'a> {
        // SAFETY: the caller vouches that the element is this item's alone.
        unsafe { &mut *self.0.address(position).cast() }
    }
}

// SAFETY: all three take an address, the extent and the strides.
unsafe impl<T: Pod + Typed, const M: usize, const N: usize> Parameter<N> for Whole<T, M> {
    const WORDS: usize = 2 * M;
    type Argument<'h> = ReadAccessor<'h, T, M>;
    type Item<'a> = View<'a, T, M>;
    type Traced = Traced<View<'static, T, M>>;

    const HAS_NEIGHBOURS: bool = M == N;

    #[inline]
    fn push<'h>(call: &mut KernelCall<'h, N>, accessor: Self::Argument<'h>) {
        call.push_view(accessor);
    }

    #[inline(always)]
    fn unpack(record: &mut HostRecord<'_>) -> Self {
        let start = record.address();
        Self { start, extent: array::from_fn(|_| record.value()), strides: record.strides() }
    }

    fn trace(record: &mut TracedRecord<'_>) -> Self::Traced {
        record.view::<T, _>(M)
    }

    #[inline(always)]
    unsafe fn item<'a>(&self, _: [usize; N]) -> Self::Item<'a> {
        // SAFETY: the caller vouches for the record.
        unsafe { View::from_raw_parts(self.start, self.extent, self.strides) }
    }

    #[inline(always)]
    fn shortest_row(&self) -> usize {
        if M == N { self.extent[M - 1] } else { usize::MAX }
    }

    #[inline(always)]
    unsafe fn assume_in_rows(&self, column: usize) {
        // SAFETY: this is the caller's promise.
        unsafe { hint::assert_unchecked(M != N || column < self.extent[M - 1]) }
    }
}

// SAFETY: as for `Whole`.
unsafe impl<T: Pod + Typed, const N: usize> Parameter<N> for Slice<T, 1> {
    const WORDS: usize = 2;
    type Argument<'h> = ReadAccessor<'h, T>;
    type Item<'a> = &'a [T];
    type Traced = Traced<&'static [T]>;

    const HAS_NEIGHBOURS: bool = N == 1;

    #[inline]
    fn push<'h>(call: &mut KernelCall<'h, N>, accessor: Self::Argument<'h>) {
        call.push_view(accessor);
    }

    #[inline(always)]
    fn unpack(record: &mut HostRecord<'_>) -> Self {
        let whole = <Whole<T, 1> as Parameter<N>>::unpack(record);
        // An empty range may have no address, but a slice needs one.
        Self(if whole.extent == [0] { Whole { start: [].as_ptr(), ..whole } } else { whole })
    }

    fn trace(record: &mut TracedRecord<'_>) -> Self::Traced {
        record.view::<T, _>(1)
    }

    #[inline(always)]
    unsafe fn item<'a>(&self, _: [usize; N]) -> &'a [T] {
        // SAFETY: the caller vouches for the record.
        unsafe { slice::from_raw_parts(self.0.start, self.0.extent[0]) }
    }

    #[inline(always)]
    fn shortest_row(&self) -> usize {
        Parameter::<N>::shortest_row(&self.0)
    }

    #[inline(always)]
    unsafe fn assume_in_rows(&self, column: usize) {
        // SAFETY: the caller's promise is the same.
        unsafe { Parameter::<N>::assume_in_rows(&self.0, column) }
    }
}

// SAFETY: it has no words.
unsafe impl<const N: usize> Parameter<N> for () {
    const WORDS: usize = 0;
    type Argument<'h> = ();
    type Item<'a> = ();
    type Traced = ();

    fn push(_: &mut KernelCall<'_, N>, (): ()) {}

    fn unpack(_: &mut HostRecord<'_>) {}

    fn trace(_: &mut TracedRecord<'_>) {}

    unsafe fn item<'a>(&self, _: [usize; N]) -> Self::Item<'a> {}
}

// SAFETY: all three take the words of `A`, then those of `B`.
unsafe impl<A: Parameter<N>, B: Parameter<N>, const N: usize> Parameter<N> for (A, B) {
    const WORDS: usize = A::WORDS + B::WORDS;
    type Argument<'h> = (A::Argument<'h>, B::Argument<'h>);
    type Item<'a> = (A::Item<'a>, B::Item<'a>);
    type Traced = (A::Traced, B::Traced);

    const HAS_NEIGHBOURS: bool = A::HAS_NEIGHBOURS || B::HAS_NEIGHBOURS;
    const GROUP: Option<[usize; 3]> = if A::GROUP.is_some() { A::GROUP } else { B::GROUP };
    const REDUCES: bool = A::REDUCES || B::REDUCES;

    #[inline]
    fn push<'h>(call: &mut KernelCall<'h, N>, (a, b): Self::Argument<'h>) {
        A::push(call, a);
        B::push(call, b);
    }

    #[inline(always)]
    fn unpack(record: &mut HostRecord<'_>) -> Self {
        (A::unpack(record), B::unpack(record))
    }

    fn trace(record: &mut TracedRecord<'_>) -> Self::Traced {
        (A::trace(record), B::trace(record))
    }

    #[inline(always)]
    unsafe fn item<'a>(&self, position: [usize; N]) -> Self::Item<'a> {
        // SAFETY: the caller's promise covers both.
        unsafe { (self.0.item(position), self.1.item(position)) }
    }

    #[inline(always)]
    fn shortest_row(&self) -> usize {
        self.0.shortest_row().min(self.1.shortest_row())
    }

    #[inline(always)]
    unsafe fn assume_in_rows(&self, column: usize) {
        // SAFETY: a column below the shorter row is below both.
        unsafe {
            self.0.assume_in_rows(column);
            self.1.assume_in_rows(column);
        }
    }

    fn absorb(&self, later: Self) -> Result<(), Fault> {
        self.0.absorb(later.0).and_then(|()| self.1.absorb(later.1))
    }

    unsafe fn store_totals(&self) {
        // SAFETY: the caller's promise covers both.
        unsafe {
            self.0.store_totals();
            self.1.store_totals();
        }
    }
}
