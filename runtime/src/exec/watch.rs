//! Waiting for tasks as a future, on any executor.
//!
//! Like a blocking wait, it first drives the engine itself, but in slices, between which it yields
//! to the executor. Then it leaves the engine to the dispatcher, and has a worker wake it.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::shared::BRIEF_SPIN;
use super::{Status, Ticket};
use crate::ir::{Action, Label};
use crate::sync::{Instant, Mutex};

/// Watches one ticket.
#[derive(Default)]
pub(crate) struct Watch {
    first_poll: Option<Instant>,
    /// Once a notification is on its way.
    waker: Option<Arc<Mutex<Option<Waker>>>>,
}

impl Watch {
    /// Ready once [`Ticket::wait`] would not block.
    pub(crate) fn poll(&mut self, ticket: &Ticket, context: &Context<'_>) -> Poll<()> {
        let Some(shared) = ticket.runtime() else { return Poll::Ready(()) };
        if self.waker.is_none() {
            if shared.drive(&mut ticket.tasks.clone(), BRIEF_SPIN).is_none() {
                return Poll::Ready(());
            }
            if self.first_poll.get_or_insert_with(Instant::now).elapsed() + BRIEF_SPIN
                < shared.patience()
            {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        let is_new = self.waker.is_none();
        let slot = self.waker.get_or_insert_default();
        let replaced = slot.lock().replace(context.waker().clone());
        drop(replaced);
        if is_new {
            let slot = slot.clone();
            let wake = move || {
                let waker = slot.lock().take();
                waker.into_iter().for_each(Waker::wake);
            };
            let notify = Action::Notify(Box::new(wake));
            Ticket::then(std::slice::from_ref(ticket), &Label::here("await"), notify);
        }
        // After storing the waker, so that no notification slips by.
        if ticket.status() == Status::Complete { Poll::Ready(()) } else { Poll::Pending }
    }
}
