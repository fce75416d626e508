//! Local memory, which the items of one group share.
//!
//! On the GPU each place in the source that asks for some has one fixed array. So the macro hands
//! out only a borrow of a temporary, which has ended by the time that place is reached again.

use std::cell::UnsafeCell;

use bytemuck::Pod;

use super::{Members, Values};
use crate::kernel::abi::Fault;
use crate::kernel::atomic::{AtomicNumber, Atomics};
use crate::kernel::builder::{bits_of, constant};
use crate::kernel::index::Indexable;
use crate::kernel::ir::Operand;
use crate::kernel::scatter::Target;
use crate::kernel::teamwork::Effect;
use crate::kernel::tracer::{Traced, Tracer};
use crate::kernel::types::{DeviceType, Type, Typed};
use crate::kernel::view::check_bounds;

/// Local memory of a [`Group`](super::Group), which a kernel holds as `&Local<T>` until the end of
/// the block that asked for it.
///
/// Read it as `local[index]`. `unsafe { local.write(index, value) }` checks the index too, and
/// demands that no other item reads or writes that element in the same phase, and that no
/// reference to it is alive. `read_unchecked` and `write_unchecked` leave the check out.
#[derive(Debug)]
pub struct Local<T>(Vec<UnsafeCell<T>>);

/// Local memory of a [`Group`](super::Group) with the operations of an [`Atomic`](crate::Atomic).
/// A kernel holds it as `&LocalAtomics<T>` until the end of the block that asked for it.
#[derive(Debug)]
pub struct LocalAtomics<T>(Local<T>);

#[allow(clippy::len_without_is_empty, reason = "kernels compare `len` with zero")]
impl<T> Local<T> {
    #[inline(always)]
    fn zeroed(len: usize) -> Self
    where
        T: Pod,
    {
        Self((0..len).map(|_| UnsafeCell::new(T::zeroed())).collect())
    }

    /// The number of elements.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.0.len()
    }
}

// SAFETY: it is not `Pod`.
unsafe impl<T: Typed> Typed for Local<T> {
    fn describe() -> Type {
        <&[T]>::describe()
    }
}

// SAFETY: it is not `Pod`.
unsafe impl<T: Typed> Typed for LocalAtomics<T> {
    fn describe() -> Type {
        <&[T]>::describe()
    }
}

impl<T> Indexable for Local<T> {
    type Index = usize;
    type Element = T;

    #[inline(always)]
    fn checked_element(&self, index: usize) -> Result<&T, Fault> {
        // SAFETY: whoever writes an element vouches that no reference to it is alive.
        Ok(unsafe { &*self.0[..].checked_element(index)?.get() })
    }
}

impl<T: AtomicNumber> Target for &LocalAtomics<T> {
    type Index = usize;
    type Element = T;
    const IS_ATOMIC: bool = true;

    #[inline(always)]
    fn check(self, index: usize) -> Result<(), Fault> {
        check_bounds(index, self.0.len())
    }

    #[inline(always)]
    fn address(self, index: usize) -> *mut T {
        UnsafeCell::raw_get(self.0.0.as_ptr().wrapping_add(index))
    }
}

impl<T: AtomicNumber> Atomics for &LocalAtomics<T> {}

impl Tracer {
    /// An array of `len` elements `T` as the view `V`. Once its last users have left it, `start`
    /// gives it its content; there `$R` is its address, `$0` its length and `$1` on are `values`.
    fn local<T: Typed, V: Typed>(
        &self,
        len: Operand,
        start: &str,
        values: &[Operand],
    ) -> Traced<V> {
        let bytes =
            size_of::<T>().saturating_mul(bits_of(&len).expect("it is a constant") as usize);
        {
            let total = &mut self.builder.borrow_mut().team.local_bytes;
            *total = total.saturating_add(bytes);
        }
        let text = format!(
            "{{ __shared__ AbLocal<decltype($R), $0> memory; $R = memory.start(); \
             __syncthreads(); {start} }}"
        );
        let address = self.verbatim::<&T>(text, [std::slice::from_ref(&len), values].concat());
        let [extent, strides] =
            [len, constant(1usize)].map(|axis| self.assemble::<[usize; 1]>(vec![axis]).id());
        self.assemble(self.operands(&[address.id(), extent, strides]))
    }

    fn write<T>(&self, address: Operand, value: Traced<T>) -> Traced<()> {
        let operands = vec![address, self.operand(value.id())];
        self.effect(Effect::Overwrites, || self.verbatim("ab_write($0, $1);", operands))
    }

    fn zeroed_local<T: Typed, V: Typed>(&self, len: Traced<usize>) -> Traced<V> {
        self.local::<T, V>(self.operand(len.id()), "ab_zero<$0>($R); __syncthreads();", &[])
    }
}

/// The macro makes sure that each `len` is a constant.
pub(super) mod methods {
    use super::*;

    crate::kernel::method::methods! {
        /// `group.share(values)`.
        share[V: Values](_members: Members, values: &V) -> Local<V::Value> {
            Local(values.all().iter().copied().map(UnsafeCell::new).collect())
        } |tracer| {
            let (size, _) = tracer.builder.borrow().team.group.clone().expect("there is a group");
            let own = tracer.operand(tracer.own_value(values).id());
            let len = constant(size.iter().product::<usize>());
            tracer.local::<V::Value, _>(len, "$R[ab_thread()] = $1; __syncthreads();", &[own])
        }

        /// `group.local::<T>(len)`.
        local[T: Pod + DeviceType](_members: Members, len: usize) -> Local<T> {
            Local::zeroed(len)
        } |tracer| {
            tracer.zeroed_local::<T, _>(len)
        }

        /// `group.local_uninit::<T>(len)`, whose elements must be written before they are read.
        [unsafe] local_uninit[T: Pod + DeviceType](_members: Members, len: usize) -> Local<T> {
            Local::zeroed(len)
        } |tracer| {
            tracer.local::<T, _>(tracer.operand(len.id()), "", &[])
        }

        /// `group.local_atomics::<T>(len)`.
        local_atomics[T: AtomicNumber](_members: Members, len: usize) -> LocalAtomics<T> {
            LocalAtomics(Local::zeroed(len))
        } |tracer| {
            tracer.zeroed_local::<T, _>(len)
        }

        /// `local.write(index, value)`.
        [unsafe] write[T](local: &Local<T>, index: usize, value: T) -> () {
            let element = local.0[..].checked_element(index)?;
            // SAFETY: the kernel's author vouches that no reference to the element is alive.
            unsafe { element.get().write(value) }
        } |tracer| {
            tracer.write(tracer.address(local, index, true), value)
        }

        /// `local.write_unchecked(index, value)`.
        [unsafe] write_unchecked[T](local: &Local<T>, index: usize, value: T) -> () {
            // SAFETY: the kernel's author vouches for the index too.
            unsafe { local.0.get_unchecked(index).get().write(value) }
        } |tracer| {
            tracer.write(tracer.address(local, index, false), value)
        }
    }
}
