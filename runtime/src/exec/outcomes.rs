//! Keeps each task's failure for as long as an event could ask for it.
//!
//! Consecutive tasks share a page, so an event costs one reference count and no allocation, and a
//! page goes when its last event does.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Shared;
use crate::error::{Error, Result};
use crate::ir::NodeId;

pub(super) const TASKS_PER_PAGE: u64 = 1024;

pub(super) struct Page {
    pub(super) first: u64,
    /// Gone only once every task has retired.
    shared: Weak<Shared>,
    failures: Mutex<BTreeMap<u64, Error>>,
}

impl Page {
    pub(super) fn new(first: u64, shared: Weak<Shared>) -> Arc<Self> {
        Arc::new(Self { first, shared, failures: Mutex::default() })
    }
}

/// Consecutive tasks of one page.
#[derive(Clone)]
pub(crate) struct Ticket {
    pub(super) page: Arc<Page>,
    pub(super) tasks: Range<u64>,
}

impl Ticket {
    pub(crate) fn first(&self) -> NodeId {
        NodeId::task(self.tasks.start)
    }

    /// Waits for the tasks and returns the first failure among them.
    pub(crate) fn wait(&self) -> Result<()> {
        if let Some(shared) = self.page.shared.upgrade() {
            shared.wait(self.tasks.clone())?;
        }
        let failure = self
            .page
            .failures
            .lock()
            .range(self.tasks.clone())
            .next()
            .map(|(_, error)| error.clone());
        failure.inspect(Error::mark_seen).map_or(Ok(()), Err)
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.page.shared.upgrade().is_none_or(|shared| shared.poll(self.tasks.clone()))
    }
}

/// The engine's view of the pages.
#[derive(Default)]
pub(super) struct Outcomes {
    pages: BTreeMap<u64, Weak<Page>>,
    sweep_at: usize,
}

impl Outcomes {
    pub(super) fn add(&mut self, first: u64, page: Weak<Page>) {
        if self.pages.len() >= self.sweep_at {
            self.pages.retain(|_, page| page.strong_count() > 0);
            self.sweep_at = 2 * self.pages.len() + 16;
        }
        self.pages.insert(first, page);
    }

    pub(super) fn fail(&self, task: NodeId, error: &Error) {
        // If the task's own page is gone this finds an earlier one, where no ticket looks for it.
        let page =
            self.pages.range(..=task.number()).next_back().and_then(|(_, page)| page.upgrade());
        if let Some(page) = page.filter(|page| task.number() - page.first < 2 * TASKS_PER_PAGE) {
            page.failures.lock().insert(task.number(), error.clone());
        }
    }
}
