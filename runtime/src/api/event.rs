//! Events: the completion of a command.

use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use crate::error::{Error, ErrorKind, Result};
use crate::exec::{Failures, Profile, Status, Ticket, Watch};
use crate::ir::{Action, Label};

#[derive(Clone)]
pub(super) struct RecordedCommands {
    pub(super) recording: u64,
    pub(super) commands: Range<usize>,
}

#[derive(Clone)]
enum Subject {
    Command(Ticket),
    Replay(Arc<[Ticket]>),
    Recorded(Box<RecordedCommands>),
}

/// Stands for a submitted command, barrier or replay. Dropping it does not affect the work.
///
/// It can be awaited on any executor, with the result of [`wait`](Self::wait):
///
/// ```
/// # use anabranch::prelude::*;
/// let (queue, x) = (Queue::new()?, Buffer::zeroed(4));
/// pollster::block_on(async { queue.fill(&x, 1).await })?;
/// # Ok::<(), Error>(())
/// ```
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

    pub(super) fn recorded(commands: RecordedCommands) -> Self {
        Self(Subject::Recorded(Box::new(commands)))
    }

    pub(super) fn as_recorded(&self) -> Option<RecordedCommands> {
        let Subject::Recorded(commands) = &self.0 else { return None };
        Some(RecordedCommands::clone(commands))
    }

    pub(super) fn tickets(&self) -> Result<&[Ticket]> {
        match &self.0 {
            Subject::Command(ticket) => Ok(std::slice::from_ref(ticket)),
            Subject::Replay(tickets) => Ok(tickets),
            Subject::Recorded(_) => Err(ErrorKind::NotRecordable { what: "a wait" }.into()),
        }
    }

    /// Waits for the command. Fails if it failed, if one whose output it needed did, or if the wait
    /// could never end.
    pub fn wait(&self) -> Result<()> {
        all_of(self.tickets()?.iter().map(Ticket::wait))
    }

    /// Waits for all of them, even after a failure, and whatever their runtimes. The first failure
    /// leads, and independent ones are in [`Error::others`].
    pub fn wait_all<'a>(events: impl IntoIterator<Item = &'a Self>) -> Result<()> {
        all_of(events.into_iter().map(Self::wait))
    }

    /// Waits for at most this long, and says whether the command has ended. Fails if it has failed.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<bool> {
        let in_time = |deadline| {
            self.tickets().unwrap_or_default().iter().all(|ticket| ticket.wait_until(deadline))
        };
        match Instant::now().checked_add(timeout).is_none_or(in_time) {
            true => self.wait().map(|()| true),
            false => Ok(false),
        }
    }

    /// How far the command has come. This does not wait for it.
    pub fn status(&self) -> Status {
        let mut statuses = self.tickets().unwrap_or_default().iter().map(Ticket::status);
        match statuses.next().unwrap_or(Status::Complete) {
            Status::Complete if statuses.any(|status| status != Status::Complete) => {
                Status::Running
            }
            first => first,
        }
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_complete(&self) -> bool {
        self.status() == Status::Complete
    }

    /// `None` while it is not complete. This does not count as seeing a failure.
    pub(super) fn has_succeeded(&self) -> Option<bool> {
        let succeeded =
            |tickets: &[Ticket]| tickets.iter().all(|ticket| ticket.failure().is_none());
        self.is_complete().then(|| self.tickets().is_ok_and(succeeded))
    }

    /// Calls `callback` with the result of [`wait`](Self::wait) once the command has ended.
    ///
    /// It runs on a worker thread as a host task does, so it may block, submit and wait, and it holds
    /// up no command. [`Runtime::shutdown`](super::Runtime::shutdown) waits for it, but
    /// [`Queue::wait`](super::Queue::wait) does not. If the runtime has ended, it runs at once.
    #[track_caller]
    pub fn on_complete(&self, callback: impl FnOnce(Result<()>) + Send + 'static) {
        let event = self.clone();
        let action = Action::HostTask(Box::new(move || {
            callback(event.wait());
            Ok(())
        }));
        let (tickets, label) = (self.tickets().unwrap_or_default(), Label::here("callback"));
        if let Some(Action::HostTask(job)) = Ticket::then(tickets, &label, action) {
            job().expect("the callback returns no error");
        }
    }

    /// Waits for the command, and tells its times. Its queue must have been built with
    /// [`enable_profiling`](super::QueueBuilder::enable_profiling). Fails as `wait` does.
    ///
    /// ```
    /// # use anabranch::prelude::*;
    /// let (queue, x) = (Queue::builder().enable_profiling(true).build()?, Buffer::zeroed(1 << 20));
    /// let profile = queue.fill(&x, 1.0f32).profile()?;
    /// println!("it queued for {:?} and ran for {:?}", profile.start - profile.submit, profile.duration());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn profile(&self) -> Result<Profile> {
        let profile = || {
            let profile = self.tickets()?.iter().filter_map(Ticket::profile).reduce(Profile::join);
            profile.ok_or_else(|| Error::from(ErrorKind::NotProfiled))
        };
        // Without profiling there is no point in waiting.
        profile().and_then(|_| self.wait()).and_then(|()| profile())
    }

    /// The time from the end of `earlier` to the end of this command, or zero if that came first.
    /// It waits for both, whose queues must be [profiled](Self::profile).
    pub fn elapsed_since(&self, earlier: &Self) -> Result<Duration> {
        Ok(self.profile()?.end.saturating_duration_since(earlier.profile()?.end))
    }
}

/// Takes every result, even after a failure.
fn all_of(results: impl Iterator<Item = Result<()>>) -> Result<()> {
    let mut failures = Failures::default();
    results.filter_map(Result::err).for_each(|error| failures.add(error));
    failures.into_error().map_or(Ok(()), Err)
}

impl Default for Event {
    /// An event that is complete already.
    fn default() -> Self {
        Self::replay(Vec::new())
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").finish_non_exhaustive()
    }
}

/// What awaiting an [`Event`] polls.
///
/// Unlike a blocking wait, it cannot tell that it would never end.
#[must_use = "a future does nothing unless it is awaited"]
pub struct EventFuture {
    event: Event,
    tickets_done: usize,
    watch: Watch,
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        EventFuture { event: self, tickets_done: 0, watch: Watch::default() }
    }
}

impl IntoFuture for &Event {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        self.clone().into_future()
    }
}

impl Future for EventFuture {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { event, tickets_done, watch } = self.get_mut();
        let tickets = event.tickets()?;
        for ticket in &tickets[*tickets_done..] {
            ready!(watch.poll(ticket, context));
            (*tickets_done, *watch) = (*tickets_done + 1, Watch::default());
        }
        Poll::Ready(event.wait())
    }
}

impl fmt::Debug for EventFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventFuture").finish_non_exhaustive()
    }
}
