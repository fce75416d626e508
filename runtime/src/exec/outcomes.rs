//! Keeps each task's failure for as long as an event could ask for it.
//!
//! Consecutive tasks share a page, so an event costs one reference count and no allocation, and a
//! page goes when its last event does.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Shared;
use crate::error::{Error, Result};
use crate::ir::NodeId;

pub(super) const TASKS_PER_PAGE: u64 = 1024;

pub(super) struct Page {
    /// Gone only once every task has retired.
    shared: Weak<Shared>,
    failures: Mutex<BTreeMap<u64, Error>>,
}

impl Page {
    pub(super) fn new(shared: Weak<Shared>) -> Arc<Self> {
        Arc::new(Self { shared, failures: Mutex::default() })
    }
}

/// Consecutive tasks of one page.
#[derive(Clone)]
pub(crate) struct Ticket {
    pub(super) page: Arc<Page>,
    pub(super) tasks: Range<u64>,
}

impl Ticket {
    /// Waits for the tasks and returns the first failure among them.
    pub(crate) fn wait(&self) -> Result<()> {
        if let Some(shared) = self.page.shared.upgrade() {
            shared.wait(self.tasks.clone())?;
        }
        self.failure().inspect(Error::mark_seen).map_or(Ok(()), Err)
    }

    /// The first failure so far.
    pub(crate) fn failure(&self) -> Option<Error> {
        let failures = self.page.failures.lock();
        failures.range(self.tasks.clone()).next().map(|(_, error)| error.clone())
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.page.shared.upgrade().is_none_or(|shared| shared.poll(self.tasks.clone()))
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

    pub(super) fn fail(&self, task: NodeId, error: &Error) {
        if let Some(page) =
            self.pages.get(&(task.number() / TASKS_PER_PAGE)).and_then(Weak::upgrade)
        {
            page.failures.lock().insert(task.number(), error.clone());
        }
    }
}
