//! Keeps each task's failure and times for as long as an event could ask for them.
//!
//! Consecutive tasks share a page, so an event costs one reference count and no allocation, and a
//! page goes when its last event does.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Shared;
use crate::error::{Error, Result};
use crate::ir::{Action, Label, NodeId};

pub(super) const TASKS_PER_PAGE: u64 = 1024;

/// How far a command has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    /// It waits for other commands, for data or for the runtime.
    Submitted,
    /// It has been handed to the device or a host worker, where it may still have to queue.
    Running,
    /// It has finished, or failed.
    Complete,
}

/// When a command was submitted, started and ended, all on the host's clock.
///
/// Start and end are those of its action, as the device measured them, without the copies that it
/// needed. A command that only moves data has the times of its copies, and one that does nothing
/// has the time at which the runtime saw that its turn had come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the type's documentation covers them")]
pub struct Profile {
    pub submit: Instant,
    pub start: Instant,
    pub end: Instant,
}

impl Profile {
    /// The time from its start to its end.
    pub fn duration(&self) -> Duration {
        self.end - self.start
    }

    /// The profile of both together.
    pub(crate) fn join(self, other: Self) -> Self {
        Self {
            submit: self.submit.min(other.submit),
            start: self.start.min(other.start),
            end: self.end.max(other.end),
        }
    }
}

pub(super) struct Page {
    /// Gone only once every task has retired.
    shared: Weak<Shared>,
    failures: Mutex<BTreeMap<u64, Error>>,
    profiles: Mutex<BTreeMap<u64, Profile>>,
}

impl Page {
    pub(super) fn new(shared: Weak<Shared>) -> Arc<Self> {
        Arc::new(Self { shared, failures: Mutex::default(), profiles: Mutex::default() })
    }

    #[cold]
    pub(super) fn note_submission(&self, task: NodeId) {
        let now = Instant::now();
        self.profiles.lock().insert(task.number(), Profile { submit: now, start: now, end: now });
    }
}

/// Consecutive tasks of one page.
#[derive(Clone)]
pub(crate) struct Ticket {
    pub(super) page: Arc<Page>,
    pub(super) tasks: Range<u64>,
}

impl Ticket {
    pub(super) fn runtime(&self) -> Option<Arc<Shared>> {
        self.page.shared.upgrade()
    }

    pub(crate) fn belongs_to(&self, shared: &Arc<Shared>) -> bool {
        std::ptr::eq(self.page.shared.as_ptr(), Arc::as_ptr(shared))
    }

    pub(crate) fn first(&self) -> NodeId {
        NodeId::task(self.tasks.start)
    }

    pub(crate) fn tasks(&self) -> impl Iterator<Item = NodeId> + use<> {
        self.tasks.clone().map(NodeId::task)
    }

    /// Waits for the tasks and returns the first failure among them.
    pub(crate) fn wait(&self) -> Result<()> {
        if let Some(shared) = self.runtime() {
            shared.wait(self.tasks.clone())?;
        }
        self.failure().inspect(Error::mark_seen).map_or(Ok(()), Err)
    }

    /// Says whether the tasks were done in time.
    pub(crate) fn wait_until(&self, deadline: Instant) -> bool {
        self.runtime().is_none_or(|shared| shared.wait_until(self.tasks.clone(), deadline))
    }

    /// Has a worker run a callback or a notification after the tasks of these tickets, which must
    /// be one runtime's. It comes back if that has ended.
    pub(crate) fn then(tickets: &[Self], label: &Label, action: Action) -> Option<Action> {
        match tickets.first().and_then(Self::runtime) {
            Some(shared) => {
                shared.submit_after(tickets.iter().flat_map(Self::tasks), label, action)
            }
            None => Some(action),
        }
    }

    /// `None` if their queue is not profiled. The times are final once they have retired.
    pub(crate) fn profile(&self) -> Option<Profile> {
        let profiles = self.page.profiles.lock();
        profiles.range(self.tasks.clone()).map(|(_, &profile)| profile).reduce(Profile::join)
    }

    /// The first failure so far.
    pub(crate) fn failure(&self) -> Option<Error> {
        let failures = self.page.failures.lock();
        failures.range(self.tasks.clone()).next().map(|(_, error)| error.clone())
    }

    pub(crate) fn status(&self) -> Status {
        self.runtime().map_or(Status::Complete, |shared| shared.poll(self.tasks.clone()))
    }
}

/// The engine's view of the pages.
#[derive(Default)]
pub(super) struct Outcomes {
    pages: FxHashMap<u64, Weak<Page>>,
    sweep_at: usize,
}

impl Outcomes {
    pub(super) fn add(&mut self, number: u64, page: Weak<Page>) {
        if self.pages.len() >= self.sweep_at {
            self.pages.retain(|_, page| page.strong_count() > 0);
            self.sweep_at = 2 * self.pages.len() + 16;
        }
        self.pages.insert(number, page);
    }

    fn page(&self, task: NodeId) -> Option<Arc<Page>> {
        self.pages.get(&(task.number() / TASKS_PER_PAGE))?.upgrade()
    }

    pub(super) fn fail(&self, task: NodeId, error: &Error) {
        if let Some(page) = self.page(task) {
            page.failures.lock().insert(task.number(), error.clone());
        }
    }

    pub(super) fn note_times(&self, task: NodeId, Range { start, end }: Range<Instant>) {
        if let Some(page) = self.page(task)
            && let Some(profile) = page.profiles.lock().get_mut(&task.number())
        {
            // A device's clock agrees with the host's only to some microseconds.
            let late = profile.submit.saturating_duration_since(start);
            (profile.start, profile.end) = (start + late, end.max(start) + late);
        }
    }
}
