//! Writing to any element of a range that all work-items share.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering};

use bytemuck::Pod;

use super::abi::Fault;
use super::call::KernelCall;
use super::index::Measured;
use super::ir::Operand;
use super::parameter::{Parameter, Whole};
use super::record::{HostRecord, TracedRecord};
use super::teamwork::Effect;
use super::tracer::{Traced, Tracer};
use super::types::{Type, Typed};
use super::view::{check_bounds, offset_of};
use crate::api::WriteAccessor;

/// What a kernel can `store` to.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot store to a `{Self}` this way",
    note = "take a `Scatter<T>` or an `Atomic<T>` parameter, or call `group.local_atomics`"
)]
pub trait Target: Copy {
    /// `usize`, or an array of them.
    type Index: Copy;
    /// What an index leads to.
    type Element: Pod + Typed;
    /// Whether other work-items can read what is stored.
    const IS_ATOMIC: bool;

    /// Faults unless the index is in bounds.
    fn check(self, index: Self::Index) -> Result<(), Fault>;

    /// Valid for writes if the index is in bounds.
    fn address(self, index: Self::Index) -> *mut Self::Element;
}

/// The box behind a [`Scatter`] or an [`Atomic`](super::atomic::Atomic).
#[derive(Clone, Copy, Debug)]
pub(super) struct Cells<'a, T, const N: usize> {
    whole: Whole<T, N>,
    marker: PhantomData<&'a ()>,
}

/// A kernel parameter that lets any work-item write any element, and none read it.
///
/// The caller passes a writing accessor. An index is a `usize`, or an array of `N` of them.
///
/// | In a kernel | Effect |
/// |---|---|
/// | `store(index, value)` | Writes an element. Where work-items meet, each number in the element comes from one of them. |
/// | `unsafe store_unchecked(index, value)` | The index must be in bounds, and no other work-item may write there. |
/// | `len()`, or `extent()` for `N > 1` | The size |
#[derive(Clone, Copy, Debug)]
pub struct Scatter<'a, T, const N: usize = 1>(Cells<'a, T, N>);

/// Makes a wrapper of [`Cells`] a parameter, under a second name, and a [`Target`] at each rank.
macro_rules! shared_range {
    ($name:ident as $parameter:ident where T: [$($bounds:tt)*], is_atomic: $is_atomic:literal) => {
        /// The parameter's words, as unpacked on the host.
        #[derive(Debug)]
        pub struct $parameter<T, const M: usize>(Whole<T, M>);

        // SAFETY: all three take the words of a view.
        unsafe impl<T: $($bounds)*, const M: usize, const N: usize> Parameter<N> for $parameter<T, M> {
            const WORDS: usize = 2 * M;
            type Argument<'h> = WriteAccessor<'h, T, M>;
            type Item<'a> = $name<'a, T, M>;
            type Traced = Traced<$name<'static, T, M>>;

            #[inline]
            fn push<'h>(call: &mut KernelCall<'h, N>, accessor: Self::Argument<'h>) {
                call.push_view_mut(accessor);
            }

            #[inline(always)]
            fn unpack(record: &mut HostRecord<'_>) -> Self {
                Self(Parameter::<N>::unpack(record))
            }

            fn trace(record: &mut TracedRecord<'_>) -> Self::Traced {
                record.view::<T, _>(M)
            }

            #[inline(always)]
            unsafe fn item<'a>(&self, _: [usize; N]) -> Self::Item<'a> {
                $name(Cells::new(self.0))
            }
        }

        // SAFETY: it is not `Pod`.
        unsafe impl<T: Typed, const N: usize> Typed for $name<'_, T, N> {
            fn describe() -> Type {
                Type::View(T::describe().into(), N)
            }
        }

        shared_range!($name [$($bounds)*] $is_atomic, 1, usize, len, |index| [index], |all| all[0]);
        shared_range!($name [$($bounds)*] $is_atomic, 2, [usize; 2], extent, |at| at, |all| all);
        shared_range!($name [$($bounds)*] $is_atomic, 3, [usize; 3], extent, |at| at, |all| all);
    };
    (
        $name:ident [$($bounds:tt)*] $is_atomic:literal, $rank:literal, $index:ty, $size:ident,
        |$one:ident| $axes:expr, |$all:ident| $measure:expr
    ) => {
        #[allow(clippy::len_without_is_empty, reason = "kernels compare `len` with zero")]
        impl<T> $name<'_, T, $rank> {
            /// The number of elements along each axis.
            #[inline(always)]
            pub fn $size(&self) -> $index {
                let $all = self.0.extent();
                $measure
            }
        }

        impl<T> Measured for $name<'_, T, $rank> {
            type Size = $index;
        }

        impl<T: $($bounds)*> Target for $name<'_, T, $rank> {
            type Index = $index;
            type Element = T;
            const IS_ATOMIC: bool = $is_atomic;

            #[inline(always)]
            fn check(self, $one: $index) -> Result<(), Fault> {
                self.0.check($axes)
            }

            #[inline(always)]
            fn address(self, $one: $index) -> *mut T {
                self.0.address($axes)
            }
        }
    };
}

pub(super) use shared_range;

shared_range!(Scatter as Scattered where T: [Pod + Typed], is_atomic: false);

impl<T, const N: usize> Cells<'_, T, N> {
    #[inline(always)]
    pub(super) fn new(whole: Whole<T, N>) -> Self {
        Self { whole, marker: PhantomData }
    }

    #[inline(always)]
    pub(super) fn extent(&self) -> [usize; N] {
        self.whole.extent
    }

    #[inline(always)]
    pub(super) fn check(&self, index: [usize; N]) -> Result<(), Fault> {
        (0..N).try_for_each(|axis| check_bounds(index[axis], self.whole.extent[axis]))
    }

    #[inline(always)]
    pub(super) fn address(&self, index: [usize; N]) -> *mut T {
        self.whole.start.cast_mut().wrapping_add(offset_of(index, self.whole.strides))
    }
}

/// Stores in the widest atomic words that the alignment allows, so that no number is torn.
///
/// # Safety
/// `address` must be valid for writes, and every access that could meet this one must be atomic
/// in the same words.
#[inline(always)]
unsafe fn store_words<T: Pod>(address: *mut T, value: T) {
    macro_rules! store_as {
        ($atomic:ty) => {
            for (position, &word) in bytemuck::cast_slice(&[value]).iter().enumerate() {
                // SAFETY: the word is aligned and lies in the element, for which the caller vouches.
                unsafe { &*address.cast::<$atomic>().add(position) }.store(word, Ordering::Relaxed);
            }
        };
    }
    match align_of::<T>() {
        1 => store_as!(AtomicU8),
        2 => store_as!(AtomicU16),
        4 => store_as!(AtomicU32),
        _ => store_as!(AtomicU64),
    }
}

impl Tracer {
    /// The address of an element of a view.
    pub(super) fn address<B, I>(&self, base: Traced<B>, at: Traced<I>, checked: bool) -> Operand {
        let (base, at) = (self.value(base.id()), self.operand(at.id()));
        Operand::Address(self.builder.borrow_mut().view_element(base, at, checked).into())
    }

    fn store<B: Target>(
        &self,
        target: Traced<B>,
        (index, checked): (Traced<B::Index>, bool),
        value: Traced<B::Element>,
    ) -> Traced<()> {
        let operands = vec![self.address(target, index, checked), self.operand(value.id())];
        let text = if B::IS_ATOMIC { "ab_atomic_store($0, $1);" } else { "ab_store($0, $1);" };
        self.effect(Effect::Shared, || self.verbatim(text, operands))
    }
}

pub(super) mod methods {
    use super::{Target, store_words};

    crate::kernel::method::methods! {
        /// `target.store(index, value)`.
        store[B: Target](target: B, index: B::Index, value: B::Element) -> () {
            target.check(index)?;
            // SAFETY: the index is in bounds, and safe code reaches the element only atomically.
            unsafe { store_words(target.address(index), value) }
        } |tracer| {
            tracer.store(target, (index, true), value)
        }

        /// `target.store_unchecked(index, value)`.
        [unsafe] store_unchecked[B: Target](target: B, index: B::Index, value: B::Element) -> () {
            // SAFETY: the kernel's author vouches for the index, and that it is this item's alone.
            unsafe { target.address(index).write(value) }
        } |tracer| {
            tracer.store(target, (index, false), value)
        }
    }
}
