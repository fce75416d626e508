//! Events: the completion of a command.

use std::fmt;
use std::sync::Arc;

use crate::error::{ErrorKind, Result};
use crate::exec::Ticket;

#[derive(Clone)]
enum Subject {
    Command(Ticket),
    Replay(Arc<[Ticket]>),
    Recorded,
}

/// Stands for a submitted command or replay. Dropping it does not affect the work.
#[derive(Clone)]
pub struct Event(Subject);

impl Event {
    #[inline]
    pub(super) fn command(ticket: Ticket) -> Self {
        Self(Subject::Command(ticket))
    }

    pub(super) fn replay(tickets: Vec<Ticket>) -> Self {
        Self(Subject::Replay(tickets.into()))
    }

    pub(super) fn recorded() -> Self {
        Self(Subject::Recorded)
    }

    fn tickets(&self) -> Result<&[Ticket]> {
        match &self.0 {
            Subject::Command(ticket) => Ok(std::slice::from_ref(ticket)),
            Subject::Replay(tickets) => Ok(tickets),
            Subject::Recorded => Err(ErrorKind::NotRecordable { what: "a wait" }.into()),
        }
    }

    /// Waits for the command. Fails if it failed, if one whose output it needed did, or if the wait
    /// could never end.
    pub fn wait(&self) -> Result<()> {
        // All are waited for, even after a failure.
        self.tickets()?.iter().map(Ticket::wait).reduce(Result::and).unwrap_or(Ok(()))
    }

    /// `None` while it is not complete. This does not count as seeing a failure.
    pub(super) fn has_succeeded(&self) -> Option<bool> {
        let succeeded =
            |tickets: &[Ticket]| tickets.iter().all(|ticket| ticket.failure().is_none());
        self.is_complete().then(|| self.tickets().is_ok_and(succeeded))
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_complete(&self) -> bool {
        self.tickets().map_or(true, |tickets| tickets.iter().all(Ticket::is_complete))
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").finish_non_exhaustive()
    }
}
