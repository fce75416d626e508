//! Native commands: closures that put library calls on a task's stream.

use std::any::{Any, TypeId};
use std::fmt;

use super::foreign_action::ForeignAction;
use super::host_data::{Loan, Seal};
use super::{Handler, HostData};
use crate::NativeStream;
use crate::exec::ForeignKey;
use crate::foreign::{Foreign, NativeResult};

/// The options of a command from [`Handler::native`]. It becomes the command's action when dropped.
pub struct NativeCommand<'a, 'h, L> {
    handler: &'a Handler<'h>,
    loan: L,
    /// Commands with one closure type are expected to take alike.
    kind: TypeId,
    /// `None` once it has been committed.
    action: Option<ForeignAction>,
}

impl<'h> Handler<'h> {
    /// Has `enqueue` put work on the command's CUDA stream, such as calls to cuBLAS. It gets the
    /// accessors as [`RawView`](super::RawView)s, and returns without waiting for that work.
    ///
    /// It runs later, on any thread, perhaps while earlier commands are still running; the stream
    /// sees to the order. If it returns an error or panics, the command fails. What it owns is kept
    /// until the work has finished.
    ///
    /// ```
    /// # use anabranch::prelude::*;
    /// use anabranch::cudarc::driver::sys::cuMemsetD32Async;
    ///
    /// let (queue, x) = (Queue::new()?, Buffer::<u32>::zeroed(4));
    /// queue.submit(|h| {
    ///     // SAFETY: the call writes `x` alone, on the stream that it is given.
    ///     unsafe {
    ///         h.native(h.write(&x), |stream, x| {
    ///             Ok(cuMemsetD32Async(x.as_mut_ptr() as _, 7, x.extent()[0], stream.raw()).result()?)
    ///         })
    ///     }
    ///     .on_cpu(|x| Ok(x.fill(7)));
    /// });
    /// assert_eq!(x.into_vec()?, [7; 4]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Safety
    /// - The work may touch the runtime's memory only as the command's accessors allow.
    ///   A tile's rows lie as its view's strides say, which need not be its buffer's.
    /// - All of it must be on the stream, or be joined to it, and finish by itself.
    /// - The stream, and a clone of its cudarc form, must not be used once `enqueue` has returned.
    /// - The runtime is locked while `enqueue` runs. It must not call the runtime, nor wait for
    ///   anything that does.
    pub unsafe fn native<D: HostData<'h>>(
        &self,
        data: D,
        enqueue: impl Fn(&NativeStream, <D::Loan as Loan>::Raw) -> NativeResult + Send + Sync + 'static,
    ) -> NativeCommand<'_, 'h, D::Loan> {
        let draft = &mut *self.draft.borrow_mut();
        draft.begin_action("native");
        let accesses = draft.used.iter().zip(&draft.accesses);
        let bytes =
            accesses.map(|(buffer, access)| buffer.storage.span(access.part()).bytes() as u64);
        let mut action = ForeignAction::new(bytes.fold(0, u64::saturating_add));
        let (loan, kind) = (data.into_loan(Seal), enqueue.type_id());
        set_enqueue(&mut action, loan, enqueue);
        NativeCommand { handler: self, loan, kind, action: Some(action) }
    }
}

// A free function, so that the closure's type does not mention the command's lifetime.
fn set_enqueue<L: Loan>(
    action: &mut ForeignAction,
    loan: L,
    enqueue: impl Fn(&NativeStream, L::Raw) -> NativeResult + Send + Sync + 'static,
) {
    action.closures.enqueue =
        Some(Box::new(move |stream, places| enqueue(stream, loan.raw(places))));
}

impl<L: Loan> NativeCommand<'_, '_, L> {
    fn with(mut self, change: impl FnOnce(&mut ForeignAction)) -> Self {
        change(self.action.as_mut().expect("only dropping takes it"));
        self
    }

    /// Lets a recorded [`Graph`](super::Graph) capture the work once, and replay it without calling
    /// the closure. The work must then be the same each time, and be allowed in a stream capture.
    pub fn capturable(self) -> Self {
        self.with(|action| action.closures.is_capturable = true)
    }

    /// Gives it a [`status`](NativeStream::status), and says what each value but zero means. Like
    /// the command's closure, `explain` must not call the runtime.
    pub fn explain_status(self, explain: impl Fn(i32) -> String + Send + Sync + 'static) -> Self {
        self.with(|action| action.closures.explain_status = Some(Box::new(explain)))
    }

    /// What runs in its place on the CPU and on the simulator, where it is refused without this. It
    /// gets what a [host task](Handler::host_task) would, and must not call the runtime.
    pub fn on_cpu(
        self,
        form: impl for<'a> Fn(L::Lent<'a>) -> NativeResult + Send + Sync + 'static,
    ) -> Self {
        let loan = self.loan;
        self.with(|action| action.set_cpu_form(loan, form))
    }
}

impl<L> Drop for NativeCommand<'_, '_, L> {
    fn drop(&mut self) {
        let Some(action) = self.action.take() else { return };
        let has_status = action.closures.explain_status.is_some();
        action.commit(self.handler, |gpus| {
            let loaded = self.handler.runtime.handle.shared.load_foreign(
                gpus,
                ForeignKey::Native(self.kind, has_status),
                |compiler| {
                    let compile =
                        || compiler.map_or(Ok(Vec::new()), |compiler| compiler.compile_status());
                    Ok(Foreign::Native { status: has_status.then(compile).transpose()? })
                },
            );
            Ok(loaded?.id)
        });
    }
}

impl<L> fmt::Debug for NativeCommand<'_, '_, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NativeCommand").finish_non_exhaustive()
    }
}
