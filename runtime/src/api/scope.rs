//! Buffers that borrow the user's slices for the length of a closure.
//!
//! Handles, guards and graphs have no lifetime, so any of them may outlive the loan. Tasks are kept
//! away by sealing the buffer when the scope ends. Guards cannot be, so they get a copy.

use std::fmt;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use bytemuck::Pod;
use parking_lot::{Mutex, RwLock};

use super::buffer::{check_fit, or_panic, packed_strides, zeros};
use super::buffer_core::Core;
use super::{Buffer, Extent, RawView};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::{Kind, Storage};
use crate::ir::{Label, Mode};
use crate::region::Span;

/// Runs a closure in which buffers can borrow slices, without a copy.
///
/// When the closure ends, even by a panic, this waits for the commands on those buffers and writes
/// their results back. From then on, a command or guard on a handle or graph that has escaped fails.
///
/// It fails if a command that should have written a slice did, or if the wait could never end
/// because this thread still holds a guard; the commands behind that guard then fail too. After an
/// error, each element of a mutable slice has an unspecified value.
///
/// ```
/// # use anabranch::prelude::*;
/// #[kernel]
/// fn add(x: &i32, sum: &mut i32) {
///     *sum += *x;
/// }
///
/// let (queue, x, mut sum) = (Queue::new()?, [1, 2, 3], [10, 20, 30]);
/// anabranch::scope(|s| {
///     let (x, sum) = (s.buffer(&x), s.buffer_mut(&mut sum));
///     queue.submit(|h| h.parallel_for(3, add(h.read(&x), h.read_write(&sum))));
/// })?;
/// assert_eq!(sum, [11, 22, 33]);
/// # Ok::<(), Error>(())
/// ```
///
/// A slice stays borrowed until the scope has ended:
///
/// ```compile_fail,E0506
/// let mut x = [1, 2, 3];
/// anabranch::scope(|s| {
///     std::mem::forget(s.buffer(&x));
///     x[0] = 0;
/// });
/// ```
#[track_caller]
pub fn scope<'env, R>(body: impl FnOnce(&Scope<'env>) -> R) -> Result<R> {
    let (scope, label) =
        (Scope { loans: Mutex::default(), env: PhantomData }, Label::here("scope"));
    let outcome = catch_unwind(AssertUnwindSafe(|| body(&scope)));
    let mut loans = scope.loans.into_inner();
    // Outputs first, so that their downloads overlap with the commands that still read the inputs.
    loans
        .sort_by_key(|core| matches!(core.storage.kind, Kind::Borrowed { is_writable: false, .. }));
    let errors: Vec<_> = loans.iter().filter_map(|core| end_loan(core, &label).err()).collect();
    let value = outcome.unwrap_or_else(|panic| resume_unwind(panic));
    Error::collect(errors, 0).map_or(Ok(value), Err)
}

/// Lends slices to buffers, inside [`scope`].
pub struct Scope<'env> {
    loans: Mutex<Vec<Arc<Core>>>,
    /// Invariant, so that a shorter borrow does not pass for it.
    env: PhantomData<&'env mut &'env ()>,
}

impl<'env> Scope<'env> {
    /// A buffer that commands can only read.
    #[track_caller]
    pub fn buffer<T: Pod>(&self, elements: &'env [T]) -> Buffer<T> {
        or_panic(self.shaped(elements.len(), elements))
    }

    /// A buffer whose content is in the slice when the scope has ended.
    #[track_caller]
    pub fn buffer_mut<T: Pod>(&self, elements: &'env mut [T]) -> Buffer<T> {
        or_panic(self.shaped_mut(elements.len(), elements))
    }

    /// Like [`buffer`](Self::buffer), as a row-major array. Fails if the length does not fit.
    #[track_caller]
    pub fn shaped<T: Pod, const N: usize>(
        &self,
        extent: impl Extent<N>,
        elements: &'env [T],
    ) -> Result<Buffer<T, N>> {
        // SAFETY: the slice is shared for `'env`.
        unsafe { self.lend(extent.lengths(), elements, false) }
    }

    /// Like [`buffer_mut`](Self::buffer_mut), as a row-major array. Fails if the length does not fit.
    #[track_caller]
    pub fn shaped_mut<T: Pod, const N: usize>(
        &self,
        extent: impl Extent<N>,
        elements: &'env mut [T],
    ) -> Result<Buffer<T, N>> {
        // SAFETY: the slice is exclusive for `'env`.
        unsafe { self.lend(extent.lengths(), &raw mut *elements, true) }
    }

    /// # Safety
    /// The elements must be borrowed for `'env`, exclusively if they are writable.
    #[track_caller]
    unsafe fn lend<T: Pod, const N: usize>(
        &self,
        extent: [usize; N],
        elements: *const [T],
        is_writable: bool,
    ) -> Result<Buffer<T, N>> {
        check_fit::<T>("slice", elements.len(), &extent)?;
        let kind = Kind::Borrowed { has_ended: RwLock::new(false), is_writable };
        // SAFETY: `scope` ends the loan before it returns, and `'env` outlives that call.
        let storage = unsafe { Storage::at::<T>(elements.cast::<T>() as u64, &extent, kind) };
        let buffer = Buffer::new(storage, extent);
        if !buffer.is_empty() {
            self.loans.lock().push(buffer.core.clone());
        }
        Ok(buffer)
    }
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

/// Whatever it returns, nothing touches the slice afterwards.
fn end_loan(core: &Arc<Core>, label: &Label) -> Result<()> {
    let Kind::Borrowed { has_ended, is_writable } = &core.storage.kind else {
        unreachable!("a scope has only loans")
    };
    let acquire = |mode| core.acquire(None, mode, label.clone());
    // Nobody can add a task to a buffer that only the scope knows.
    let has_escaped = Arc::strong_count(core) > 1;
    // A read first, which a reading guard does not hold up.
    let written_back = if *is_writable { acquire(Mode::Read).map(drop) } else { Ok(()) };
    // Then the readers are outwaited. An overwrite does that without minding errors in the data.
    let last =
        acquire(if *is_writable && written_back.is_ok() { Mode::Write } else { Mode::Overwrite });
    *has_ended.write() = true;
    if (has_escaped || last.is_err())
        && let (Some((handle, id)), Err(cause)) = (core.joined(), core.storage.check_loan())
    {
        handle.shared.seal(id, cause);
    }
    written_back.and(last.map(drop))
}

/// A guard's own copy of borrowed elements.
pub(super) struct StandIn {
    storage: Arc<Storage>,
    borrowed: Span,
    copy: Span,
    writes_back: bool,
    _owner: Storage,
}

impl<T: Pod, const N: usize> Buffer<T, N> {
    /// The end of a scope could not tell that its own thread holds an awaited guard, and would hang.
    pub(super) fn refuse_if_borrowed(&self) -> Result<()> {
        let storage = &self.core.storage;
        let Kind::Borrowed { .. } = storage.kind else { return Ok(()) };
        let message = format!("{storage} borrows a slice, so a guard on it cannot be awaited");
        Err(ErrorKind::InvalidArgument { message }.into())
    }

    /// What a guard that has just been granted lends.
    pub(super) fn guarded_elements(&self, writes: bool) -> (RawView<T, N>, Option<Box<StandIn>>) {
        let (storage, extent) = (&self.core.storage, self.extent());
        let borrowed = storage.span(self.part().as_ref());
        let (Kind::Borrowed { has_ended, .. }, false) = (&storage.kind, self.is_empty()) else {
            return (RawView::new(borrowed.address, extent, self.strides), None);
        };
        let owner = Storage::from_vec(or_panic(zeros::<T>(self.len())), &extent, true);
        let copy = owner.span(None);
        let has_ended = has_ended.read();
        // Only a scope that ends in an error does not wait for a guard that has been granted.
        assert!(!*has_ended, "the scope of {storage} ended while a guard on it was being taken");
        // SAFETY: the lock keeps the loan from ending, and the grant keeps writers away.
        unsafe { copy.copy_from(&borrowed) };
        let (storage, writes_back) = (storage.clone(), writes && !self.is_read_only);
        let stand_in = StandIn { storage, borrowed, copy, writes_back, _owner: owner };
        (RawView::new(copy.address, extent, packed_strides(extent)), Some(Box::new(stand_in)))
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        if let (Kind::Borrowed { has_ended, .. }, true) = (&self.storage.kind, self.writes_back)
            && let has_ended = has_ended.read()
            && !*has_ended
        {
            // SAFETY: the lock keeps the loan from ending, and the guard's grant is still held.
            unsafe { self.borrowed.copy_from(&self.copy) };
        }
    }
}
