//! Atomic operations on a range that all work-items share.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use super::abi::Fault;
use super::call::KernelCall;
use super::index::Measured;
use super::number::{Integer, Number};
use super::operations;
use super::parameter::{Parameter, Whole};
use super::record::{HostRecord, TracedRecord};
use super::scatter::{Cells, Target, shared_range};
use super::teamwork::Effect;
use super::tracer::{Traced, Tracer, ValueId};
use super::types::{Type, Typed};
use crate::api::WriteAccessor;

/// A kernel parameter whose elements any work-item can read and update atomically.
///
/// The caller passes a writing accessor. An index is a `usize`, or an array of `N` of them. All
/// that change an element, but for the stores, return what it held before.
///
/// | In a kernel | Notes |
/// |---|---|
/// | `load(index)`, `store(index, value)`, `swap(index, value)` | Relaxed, as are the updates below |
/// | `load_acquire(index)`, `store_release(index, value)` | They order other atomic operations |
/// | `fetch_add`, `fetch_sub`, `fetch_min`, `fetch_max` | Each takes an index and a value |
/// | `fetch_and`, `fetch_or`, `fetch_xor` | For integers |
/// | `compare_and_swap(index, expected, value)` | Compares bits |
/// | `len()`, or `extent()` for `N > 1` | The size |
///
/// ```
/// # use anabranch::prelude::*;
/// #[kernel]
/// fn keep_odd(x: &u32, count: Atomic<u32>, kept: Scatter<u32>) {
///     if x % 2 == 1 {
///         kept.store(count.fetch_add(0, 1) as usize, *x);
///     }
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Atomic<'a, T, const N: usize = 1>(Cells<'a, T, N>);

shared_range!(Atomic as AtomicRange where T: [AtomicNumber], is_atomic: true);

/// A number of 32 or 64 bits: the element of an [`Atomic`].
#[diagnostic::on_unimplemented(
    message = "there are no atomic operations on `{Self}`",
    note = "use an integer or a float of 32 or 64 bits"
)]
pub trait AtomicNumber: Number {
    /// # Safety
    /// The address must be valid, and every access that could meet this one atomic.
    #[doc(hidden)]
    unsafe fn atomic_load(address: *mut Self, order: Ordering) -> Self;

    /// Returns the old value.
    ///
    /// # Safety
    /// As for `atomic_load`.
    #[doc(hidden)]
    unsafe fn atomic_update(address: *mut Self, change: impl Fn(Self) -> Self) -> Self;
}

macro_rules! atomic_numbers {
    ($($atomic:ty: $($ty:ty),*;)*) => {$($(
        impl AtomicNumber for $ty {
            #[inline(always)]
            unsafe fn atomic_load(address: *mut Self, order: Ordering) -> Self {
                // SAFETY: the caller vouches for the address.
                bytemuck::cast(unsafe { <$atomic>::from_ptr(address.cast()) }.load(order))
            }

            #[inline(always)]
            unsafe fn atomic_update(address: *mut Self, change: impl Fn(Self) -> Self) -> Self {
                // SAFETY: the caller vouches for the address.
                let word = unsafe { <$atomic>::from_ptr(address.cast()) };
                let change = |bits| bytemuck::cast(change(bytemuck::cast(bits)));
                bytemuck::cast(word.update(Ordering::Relaxed, Ordering::Relaxed, change))
            }
        }
    )*)*};
}

atomic_numbers! {
    AtomicU32: u32, i32, f32;
    AtomicU64: u64, i64, usize, isize, f64;
}

/// A [`Target`] that can be read too.
#[diagnostic::on_unimplemented(
    message = "a `{Self}` has no atomic operations",
    note = "take an `Atomic<T>` parameter, or call `group.local_atomics`"
)]
pub trait Atomics: Target<Element: AtomicNumber> {}

impl<T: AtomicNumber, const N: usize> Atomics for Atomic<'_, T, N> where Self: Target<Element = T> {}

#[inline(always)]
fn load<A: Atomics>(cells: A, index: A::Index, order: Ordering) -> Result<A::Element, Fault> {
    cells.check(index)?;
    // SAFETY: the index is in bounds, and safe code reaches the element only atomically.
    Ok(unsafe { A::Element::atomic_load(cells.address(index), order) })
}

#[inline(always)]
fn update<A: Atomics>(
    cells: A,
    index: A::Index,
    change: impl Fn(A::Element) -> A::Element,
) -> Result<A::Element, Fault> {
    cells.check(index)?;
    // SAFETY: as in `load`.
    Ok(unsafe { A::Element::atomic_update(cells.address(index), change) })
}

impl Tracer {
    /// `$0` is the element's address, and the values follow.
    fn atomic<A: Atomics, R: Typed>(
        &self,
        (cells, index): (Traced<A>, Traced<A::Index>),
        text: &str,
        values: &[ValueId],
    ) -> Traced<R> {
        let operands = [vec![self.address(cells, index, true)], self.operands(values)].concat();
        self.effect(Effect::Shared, || self.verbatim(text, operands))
    }
}

pub(super) mod methods {
    use std::sync::atomic::{self, Ordering};

    use bytemuck::bytes_of;

    use super::{Atomics, Integer, load as load_in_order, operations, update};
    use crate::kernel::method::methods;
    use crate::kernel::scatter::methods::store;

    macro_rules! updates {
        ($($name:ident [$($bounds:tt)*] $change:expr, $cuda:literal;)*) => {
            methods! {$(
                /// Updates an element, and returns its old value.
                $name[A: $($bounds)*](cells: A, index: A::Index, value: A::Element) -> A::Element {
                    update(cells, index, |old| $change(old, value))?
                } |tracer| {
                    tracer.atomic((cells, index), concat!("$R = ", $cuda, ";"), &[value.id()])
                }
            )*}
        };
    }

    #[inline(always)]
    fn replace<T>(_old: T, new: T) -> T {
        new
    }

    updates! {
        swap[Atomics] replace, "ab_atomic_swap($0, $1)";
        fetch_add[Atomics] operations::add, "ab_atomic_add($0, $1)";
        fetch_sub[Atomics] operations::sub, "ab_atomic_add($0, ab_negate($1))";
        fetch_min[Atomics] operations::min, "ab_atomic_min($0, $1)";
        fetch_max[Atomics] operations::max, "ab_atomic_max($0, $1)";
        fetch_and[Atomics<Element: Integer>] operations::and, "atomicAnd(ab_word_at($0), ab_word_of($1))";
        fetch_or[Atomics<Element: Integer>] operations::or, "atomicOr(ab_word_at($0), ab_word_of($1))";
        fetch_xor[Atomics<Element: Integer>] operations::xor, "atomicXor(ab_word_at($0), ab_word_of($1))";
    }

    methods! {
        /// `cells.load(index)`.
        load[A: Atomics](cells: A, index: A::Index) -> A::Element {
            load_in_order(cells, index, Ordering::Relaxed)?
        } |tracer| {
            tracer.atomic((cells, index), "$R = ab_atomic_load($0);", &[])
        }

        /// `cells.load_acquire(index)`.
        load_acquire[A: Atomics](cells: A, index: A::Index) -> A::Element {
            load_in_order(cells, index, Ordering::Acquire)?
        } |tracer| {
            tracer.atomic((cells, index), "$R = ab_atomic_load($0); __threadfence();", &[])
        }

        /// `cells.store_release(index, value)`.
        store_release[A: Atomics](cells: A, index: A::Index, value: A::Element) -> () {
            atomic::fence(Ordering::Release);
            store::native(cells, index, value)?
        } |tracer| {
            tracer.atomic((cells, index), "__threadfence(); ab_atomic_store($0, $1);", &[value.id()])
        }

        /// `cells.compare_and_swap(index, expected, value)`.
        compare_and_swap[A: Atomics](
            cells: A, index: A::Index, expected: A::Element, value: A::Element
        ) -> A::Element {
            update(cells, index, |old| if bytes_of(&old) == bytes_of(&expected) { value } else { old })?
        } |tracer| {
            let values = [expected.id(), value.id()];
            tracer.atomic((cells, index), "$R = ab_compare_and_swap($0, $1, $2);", &values)
        }
    }
}
