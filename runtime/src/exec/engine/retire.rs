//! Ends a node: passes on its failure, and wakes what waited for it.

use std::cmp::Reverse;
use std::sync::Arc;

use super::advance::wake;
use super::nodes::{Node, Stage, Touched};
use super::{Completion, Engine};
use crate::error::{Error, ErrorKind};
use crate::exec::Shared;

use crate::ir::{Action, Mode, NodeId, Owner};
use crate::plan::{RecordedLaunch, Replay};

impl Engine {
    pub(super) fn complete(&mut self, shared: &Shared, completion: Completion) {
        match completion {
            Completion::Ran(id, times) => self.profiles.note(id, times),
            Completion::Staged(id) => self.woken.push(Reverse(id)),
            Completion::Finished(id, failure) => {
                if !self.nodes.has_retired(id) && self.nodes.get(id).is_none() {
                    return self.withdraw_unadmitted(shared, id);
                }
                let Some(node) = self.nodes.get_mut(id) else { return };
                match &mut node.parked {
                    // What was given up on while it waited still keeps its place.
                    Some(parked) => {
                        let action = std::mem::replace(&mut parked.work.action, Action::Join);
                        // Nothing else would wake one that waits for its queue or for memory.
                        if self.leave_lines(id) || matches!(action, Action::Fence(_)) {
                            self.woken.push(Reverse(id));
                        }
                    }
                    None => {
                        let failure = failure.map(|error| error.in_task(&node.header.label));
                        self.retire(id, failure);
                    }
                }
            }
        }
    }

    fn withdraw_unadmitted(&mut self, shared: &Shared, task: NodeId) {
        let (mut front, taken) = (shared.front.lock(), self.inbox.tasks.len());
        let action = match (task.number() - self.nodes.tasks_admitted()) as usize {
            position if position < taken => self.inbox.tasks.action(position),
            position => front.inbox.tasks.action(position - taken),
        };
        action.into_iter().for_each(|action| *action = Action::Join);
    }

    #[inline(always)]
    pub(super) fn finish_on_device(
        &mut self,
        shared: &Arc<Shared>,
        site: usize,
        id: NodeId,
        failure: Option<Error>,
    ) {
        // The usual task went well, has no error to inherit or heal, and nothing is parked on it.
        let node = &self.nodes[id];
        if let (Owner::Queue(queue), None, None) = (node.header.owner, &failure, &node.failure)
            && node.waiters.is_empty()
            && node.bound.is_none()
            && self.poison.is_empty()
        {
            self.steps += 1;
            self.queues.retire(queue, id, None, &mut self.woken);
            return self.nodes.remove(id);
        }
        let failure = failure.map(|error| error.in_task(&self.nodes[id].header.label));
        let device = &mut self.sites[site].device;
        device.profiles.take(id).into_iter().for_each(|times| self.profiles.note(id, times));
        if let Some(replay) = device.take_replay(id) {
            self.retire_replay(id, &replay, failure);
            return self.sites[site].device.spend(replay.program);
        }
        if !(id.is_inserted() && failure.is_none() && self.unstage_in_background(shared, id)) {
            self.retire(id, failure);
        }
    }

    /// Passes errors through a replay's launches as if they had been tasks. `failure` is one of the
    /// replay as a whole.
    fn retire_replay(&mut self, id: NodeId, replay: &Replay, failure: Option<Error>) {
        let node = &mut self.nodes[id];
        let (Owner::Queue(queue), None, None) = (node.header.owner, &failure, &node.failure) else {
            return self.retire(id, failure);
        };
        // What it wrote is accounted for here.
        node.header.accesses.clear();
        let mut first = None;
        let is_clean = replay.failures.is_empty() && self.poison.is_empty();
        let launches = if is_clean { &[][..] } else { &replay.program.launches };
        for (index, RecordedLaunch { label, accesses, .. }) in launches.iter().enumerate() {
            let own = || Some(replay.failures.get(&index)?.in_task(label));
            match self.poison.cause(accesses).or_else(own) {
                Some(error) => {
                    let is_skipped = replay.skipped.contains(&index);
                    let touched = if is_skipped { Touched::Discards } else { Touched::Everything };
                    self.poison.mark(accesses, &error, touched, &self.buffers);
                    self.queues.note_failure(queue, error.clone());
                    first.get_or_insert(error);
                }
                None => self.poison.heal(accesses),
            }
        }
        self.retire(id, first);
    }

    /// A guard that discards heals its range. If it was given up after it was planned, the planner
    /// has let the old data go, and nothing has replaced it.
    fn settle_discarding_guard(&mut self, id: NodeId) {
        let Node { header, stage, .. } = &self.nodes[id];
        if header.accesses[0].mode != Mode::Discard {
            return;
        }
        if matches!(stage, Stage::Guarding(_)) {
            return self.poison.heal(&header.accesses);
        }
        let message = "the range was discarded for a guard that was never granted".into();
        let error = Error::from(ErrorKind::InvalidArgument { message }).in_task(&header.label);
        self.poison.mark(&header.accesses, &error, Touched::Everything, &self.buffers);
    }

    /// Every dependency must have retired.
    pub(super) fn retire(&mut self, id: NodeId, failure: Option<Error>) {
        self.steps += 1;
        let node = &mut self.nodes[id];
        debug_assert!(node.parked.is_none());
        wake(&mut node.waiters, &mut self.woken);
        let (owner, accesses) = (node.header.owner, &node.header.accesses);
        let mut failure = failure.or(node.failure.take());
        if !matches!(owner, Owner::Queue(_)) {
            self.recorder.ended(id, failure.as_ref());
        }
        self.holds -= usize::from(matches!(node.stage, Stage::Running(_) | Stage::Guarding(_)));
        let is_host_task = node.is_host_task;
        self.exchanges -= usize::from(!is_host_task && matches!(node.stage, Stage::Running(_)));
        match owner {
            Owner::Queue(queue) => {
                // Device work runs before its inputs are known to be good. If they were not, that
                // is the cause of whatever followed.
                if node.touched == Touched::Everything && !matches!(node.stage, Stage::Running(_)) {
                    failure = self.poison.cause(accesses).or(failure);
                }
                match &failure {
                    Some(error) => {
                        self.poison.mark(accesses, error, node.touched, &self.buffers);
                        self.outcomes.fail(id, error);
                    }
                    None => self.poison.heal(accesses),
                }
                self.recorder.ended(id, failure.as_ref());
                self.queues.retire(queue, id, failure, &mut self.woken);
            }
            Owner::Runtime => {
                failure.iter().for_each(|error| self.outcomes.fail(id, error));
                if node.touched == Touched::Discards {
                    self.settle_discarding_guard(id);
                }
            }
            Owner::Eviction => {
                self.planner.note_saved(accesses[0].buffer);
                self.retire_inserted(id, failure);
            }
            Owner::Task(task) => {
                self.profiles.pass_on(id, task, self.fills.has(id));
                if let Some(error) = &failure {
                    self.nodes[task].failure.get_or_insert_with(|| error.clone());
                }
                self.retire_inserted(id, failure);
            }
        }
        if is_host_task {
            self.host_tasks -= 1;
            self.wake_lines();
        }
        if let Some(times) = self.profiles.take(id) {
            self.outcomes.note_times(id, times);
        }
        self.nodes[id].bound.take().into_iter().for_each(|bound| self.unbind(*bound));
        self.nodes.remove(id);
    }

    fn retire_inserted(&mut self, id: NodeId, failure: Option<Error>) {
        if let (Some(fill), Some(error)) = (self.fills.remove(id), failure) {
            self.fail_fill(id, &fill, &error);
        }
        self.free_staging(id);
    }
}
