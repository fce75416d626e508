//! Each queue's unfinished commands, and the failures that it has yet to report.

use std::cmp::Reverse;
use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::Woken;
use crate::error::Error;
use crate::ir::{Fence, NodeId, QueueId};

/// Distinct failures that one wait lists. The rest are counted.
const LISTED_FAILURES: usize = 16;
/// More are kept, since the listed ones may all have been seen by the time that the others are due.
const KEPT_FAILURES: usize = 1024;

#[derive(Default)]
pub(crate) struct Failures {
    kept: Vec<Error>,
    unkept: u64,
}

impl Failures {
    pub(crate) fn add(&mut self, error: Error) {
        if self.kept.iter().rev().any(|kept| kept.is(&error)) {
            return;
        }
        if self.kept.len() == KEPT_FAILURES {
            // One that has been seen goes first.
            let seen = self.kept[1..].iter().position(Error::was_seen);
            self.kept.remove(seen.map_or(KEPT_FAILURES - 1, |seen| seen + 1));
            self.unkept += 1;
        }
        self.kept.push(error);
    }

    fn absorb_unseen(&mut self, other: Self) {
        if !other.kept.iter().any(Error::was_seen) {
            self.unkept += other.unkept;
        }
        other.kept.into_iter().filter(|error| !error.was_seen()).for_each(|error| self.add(error));
    }

    pub(crate) fn into_error(mut self) -> Option<Error> {
        let unlisted = self.kept.len().saturating_sub(LISTED_FAILURES);
        if unlisted > 0 {
            // After the first, those that are news come first.
            self.kept[1..].sort_by_cached_key(Error::was_seen);
            self.kept.truncate(LISTED_FAILURES);
        }
        Error::collect(self.kept, self.unkept + unlisted as u64)
    }
}

#[derive(Default)]
struct QueueState {
    unfinished: usize,
    /// Each with the number of unfinished commands between it and the one before.
    fences: VecDeque<(NodeId, usize)>,
    /// The sum of those numbers.
    fenced: usize,
    /// The last fence that has had to wait.
    last_held: Option<NodeId>,
    failures: Failures,
}

impl QueueState {
    fn pass_fences(&mut self, retired: NodeId, woken: &mut Woken) {
        let next = self.fences.partition_point(|&(fence, _)| fence < retired);
        if let Some((_, remaining)) = self.fences.get_mut(next) {
            (*remaining, self.fenced) = (*remaining - 1, self.fenced - 1);
        }
        while let Some((fence, _)) = self.fences.pop_front_if(|(_, remaining)| *remaining == 0) {
            woken.push(Reverse(fence));
        }
    }
}

#[derive(Default)]
pub(super) struct Queues {
    states: FxHashMap<QueueId, QueueState>,
    /// Of queues that are gone.
    orphans: Failures,
}

impl Queues {
    #[inline]
    pub(super) fn admit(&mut self, queue: QueueId) {
        match self.states.get_mut(&queue) {
            Some(state) => state.unfinished += 1,
            None => drop(
                self.states.insert(queue, QueueState { unfinished: 1, ..QueueState::default() }),
            ),
        }
    }

    #[inline(always)]
    pub(super) fn retire(
        &mut self,
        queue: QueueId,
        task: NodeId,
        failure: Option<Error>,
        woken: &mut Woken,
    ) {
        let state = self.states.get_mut(&queue).expect("the task was admitted");
        state.unfinished -= 1;
        if let Some(error) = failure {
            state.failures.add(error);
        }
        if !state.fences.is_empty() {
            state.pass_fences(task, woken);
        }
    }

    /// For a task that fails in more than one way.
    pub(super) fn note_failure(&mut self, queue: QueueId, error: Error) {
        self.states.get_mut(&queue).expect("the task was admitted").failures.add(error);
    }

    /// Called when a fence is admitted and again when it is woken. Says whether it must wait.
    pub(super) fn holds_back(&mut self, fence: Fence, id: NodeId) -> bool {
        let state = fence.queue().and_then(|queue| self.states.get_mut(&queue));
        let Some(state) = state.filter(|state| state.unfinished > 0 && state.last_held < Some(id))
        else {
            return false;
        };
        state.fences.push_back((id, state.unfinished - state.fenced));
        (state.fenced, state.last_held) = (state.unfinished, Some(id));
        true
    }

    /// What a fence that has been passed tells its caller.
    pub(super) fn report(&mut self, fence: Fence) -> Option<Error> {
        match fence {
            Fence::Queue(queue) => {
                std::mem::take(&mut self.states.get_mut(&queue)?.failures).into_error()
            }
            Fence::Barrier(_) => None,
            Fence::QueueDropped(queue) => {
                self.orphans.absorb_unseen(self.states.remove(&queue)?.failures);
                None
            }
            Fence::Everything => self.take_unseen(),
        }
    }

    pub(super) fn take_unseen_of(&mut self, queue: QueueId) -> Option<Error> {
        let mut unseen = Failures::default();
        unseen.absorb_unseen(std::mem::take(&mut self.states.get_mut(&queue)?.failures));
        unseen.into_error()
    }

    /// The failures of all queues that nobody has seen, as one error.
    pub(super) fn take_unseen(&mut self) -> Option<Error> {
        let mut all = Failures::default();
        all.absorb_unseen(std::mem::take(&mut self.orphans));
        self.states
            .values_mut()
            .for_each(|state| all.absorb_unseen(std::mem::take(&mut state.failures)));
        all.into_error()
    }
}
