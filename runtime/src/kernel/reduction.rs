//! Reductions. Each GPU thread, and each share of a launch on the CPU, keeps a running total, and
//! those are combined in an order that depends on the launch's extent alone.

use std::cell::Cell;
use std::marker::PhantomData;

use bytemuck::Pod;

use super::abi::Fault;
use super::call::KernelCall;
use super::operator::Operator;
use super::parameter::Parameter;
use super::record::{HostRecord, TracedRecord};
use super::teamwork::{Effect, Total};
use super::tracer::Traced;
use super::types::{DeviceType, Type, Typed};
use crate::api::WriteAccessor;

/// A kernel parameter that gathers one value from all work-items.
///
/// The caller passes a writing accessor of one element. The launch replaces that element by all
/// the values given to `combine`, combined with `O`. It does so in the same order on every run.
///
/// ```
/// # use anabranch::prelude::*;
/// #[kernel]
/// fn measure(x: &f32, squares: Reduction<f32, Sum>, peak: Reduction<f32, Max>) {
///     squares.combine(x * x);
///     peak.combine(x.abs());
/// }
///
/// # let queue = Queue::new()?;
/// let (x, results) = (Buffer::from(vec![3.0, -4.0]), Buffer::zeroed(2));
/// let (squares, peak) = (results.slice(..1), results.slice(1..));
/// queue.submit(|h| h.parallel_for(2, measure(h.read(&x), h.write(&squares), h.write(&peak))));
/// assert_eq!(*results.host_read()?, [25.0, 4.0]);
/// # Ok::<(), Error>(())
/// ```
pub struct Reduction<'a, T, O> {
    total: &'a Cell<T>,
    operator: PhantomData<fn() -> O>,
}

impl<T, O> Copy for Reduction<'_, T, O> {}

impl<T, O> Clone for Reduction<'_, T, O> {
    fn clone(&self) -> Self {
        *self
    }
}

// SAFETY: it is not `Pod`.
unsafe impl<T: Typed, O> Typed for Reduction<'_, T, O> {
    fn describe() -> Type {
        <&T>::describe()
    }
}

/// A [`Reduction`] parameter, with the total of the work-items that have run.
pub struct Reduced<T, O> {
    result: *mut T,
    total: Cell<T>,
    operator: PhantomData<fn() -> O>,
}

// SAFETY: all three take the result's address.
unsafe impl<T: Pod + DeviceType, O: Operator<T>, const N: usize> Parameter<N> for Reduced<T, O> {
    const WORDS: usize = 1;
    type Argument<'h> = WriteAccessor<'h, T>;
    type Item<'a> = Reduction<'a, T, O>;
    type Traced = Traced<Reduction<'static, T, O>>;

    const REDUCES: bool = true;

    #[inline]
    fn push<'h>(call: &mut KernelCall<'h, N>, accessor: Self::Argument<'h>) {
        call.push_result(accessor);
    }

    #[inline(always)]
    fn unpack(record: &mut HostRecord<'_>) -> Self {
        Self { result: record.address(), total: Cell::new(O::identity()), operator: PhantomData }
    }

    fn trace(record: &mut TracedRecord<'_>) -> Self::Traced {
        let (word, tracer) = (record.skip_address::<T>(), record.tracer);
        let (operator, _) = tracer.operator::<T, O>();
        let position = {
            let totals = &mut tracer.builder.borrow_mut().team.totals;
            let identity = O::identity().to_constant();
            totals.push(Total { operator, identity, word, layout: std::alloc::Layout::new::<T>() });
            totals.len() - 1
        };
        tracer.verbatim(format!("$R = &totals.at{position};"), Vec::new())
    }

    #[inline(always)]
    unsafe fn item<'a>(&self, _: [usize; N]) -> Self::Item<'a> {
        // SAFETY: the caller keeps `self` for `'a`.
        Reduction { total: unsafe { &*std::ptr::from_ref(&self.total) }, operator: PhantomData }
    }

    fn absorb(&self, later: Self) -> Result<(), Fault> {
        O::native(self.total.get(), later.total.get()).map(|total| self.total.set(total))
    }

    unsafe fn store_totals(&self) {
        // SAFETY: the caller vouches for the record, and the handler for the one element.
        unsafe { self.result.write(self.total.get()) }
    }
}

pub(super) mod methods {
    use super::{DeviceType, Effect, Operator, Reduction};

    crate::kernel::method::methods! {
        /// `reduction.combine(value)`.
        combine[T: DeviceType, O: Operator<T>](reduction: Reduction<'_, T, O>, value: T) -> () {
            reduction.total.set(O::native(reduction.total.get(), value)?)
        } |tracer| {
            tracer.effect(Effect::Private, || {
                let total = tracer.dereference::<T>(tracer.retype(reduction));
                tracer.assign(O::trace(tracer, tracer.read(total), value), total)
            })
        }
    }
}
