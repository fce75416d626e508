//! Cuts large launches, and gives each task of a queue over several devices to one of them.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Engine;
use super::advance::dispose;
use crate::exec::Shared;
use crate::ir::{Action, Deps, DeviceId, MemoryId, NodeId, Space, Work};
use crate::lower::Nanos;
use crate::plan::{Candidate, Placement, Replay, Target};
use crate::trace::events;

/// A device gets no more tasks of unknown length than this at once, since a guess can be wrong by
/// orders of magnitude.
const MAX_UNTIMED: usize = 8;

/// Counting a task towards its device's load takes planning it in full. That ends after this many
/// tasks in a row that leave no choice of device, which is more than a device holds.
const BALANCED_TASKS: u64 = 8192;

#[derive(Clone, Copy)]
pub(super) struct Placed {
    placement: Placement,
    /// Along the longest chain of tasks that leads to it.
    earliest_end: Nanos,
}

impl Engine {
    /// A task that may run on several devices has come.
    pub(super) fn keep_balancing(&mut self) {
        self.balanced_until = self.nodes.tasks_admitted() + BALANCED_TASKS;
    }

    #[inline(always)]
    pub(super) fn is_balancing(&self) -> bool {
        self.nodes.tasks_admitted() < self.balanced_until
    }

    /// The most that a task's data may take on a device.
    pub(super) fn room_on(&mut self, device: DeviceId) -> usize {
        let site = &mut self.sites[device.index()];
        if site.memory == MemoryId::HOST {
            return usize::MAX;
        }
        let (pool, backend) = site.pool_of(Space::Device);
        pool.recount(backend, 0);
        pool.budget().saturating_sub(self.planner.backings.levels(device).held)
    }

    /// Makes a launch a join of its chunks, if it must be cut or that pays.
    pub(super) fn cut(&mut self, shared: &Arc<Shared>, id: NodeId, work: &mut Work) -> bool {
        let (Action::Launch(launch), false) = (&work.action, id.is_inserted()) else {
            return false;
        };
        if !launch.bindings.iter().any(|binding| binding.own) {
            return false;
        }
        let devices = self.nodes[id].devices;
        let room = devices.iter().map(|device| self.room_on(device)).min().unwrap_or(0);
        let site = &mut self.sites[devices.first().index()];
        let target = Target { devices: devices.len(), memory: site.memory, room };
        let accesses = &self.nodes[id].header.accesses;
        let Some(length) = self.planner.chunk_length(launch, accesses, target) else {
            return false;
        };
        site.device.counters.chunked_launches += 1;
        let deps = self.planner.cut(launch, accesses, &work.deps, length);
        self.join_parts(shared, id, work, deps);
        true
    }

    /// Makes a replay whose buffers no longer fit at once a join of its launches.
    pub(super) fn unroll(&mut self, shared: &Arc<Shared>, id: NodeId, work: &mut Work) -> bool {
        let Action::Replay(Replay { program, skipped, .. }) = &work.action else { return false };
        if !skipped.is_empty() {
            return false;
        }
        let deps = self.planner.unroll(program, &work.deps);
        self.join_parts(shared, id, work, deps);
        true
    }

    fn join_parts(&mut self, shared: &Arc<Shared>, id: NodeId, work: &mut Work, parts: Deps) {
        let whole = std::mem::replace(work, Work { deps: parts, action: Action::Join });
        dispose(shared, whole.action);
        self.nodes[id].is_cut = true;
        self.leave_lines(id);
        self.admit_inserted(shared, Some(id));
        shared.recorder.planned(id, work);
    }

    /// Settles a task's device. Returns false if it must wait for the devices to be timed.
    pub(super) fn place(&mut self, id: NodeId, Work { deps, action }: &Work) -> bool {
        let node = &self.nodes[id];
        let (offered, turn) = (node.devices, node.turn(id));
        let is_placed = node.bound.as_ref().is_some_and(|bound| bound.placed.is_some());
        if is_placed || (offered.is_single() && !self.is_balancing()) {
            return true;
        }
        if !offered.is_single() && self.unplaced.is_ahead_of(turn) {
            self.unplaced.join(turn);
            return false;
        }
        let regions = node.header.accesses.iter().map(|it| self.planner.backings.region(it));
        let bytes = regions.map(|region| region.bytes()).fold(0, usize::saturating_add);
        let devices = offered
            .preferring(|device| self.sites[device.index()].device.knows(action.kernel()))
            .preferring(|device| {
                action.route().is_none() || self.sites[device.index()].memory != MemoryId::HOST
            })
            .preferring(|device| self.sites[device.index()].device.check(action.kernel()).is_ok())
            .preferring(|device| bytes <= self.room_on(device));
        let candidates = devices.iter().map(|device| {
            let site = &mut self.sites[device.index()];
            let timed = match action {
                Action::Launch(launch) => site.device.estimate(launch),
                _ => Some(0),
            };
            Candidate { device, memory: site.memory, model: site.model, load: site.load, timed }
        });
        let candidates: SmallVec<[_; 9]> = candidates.collect();
        let ends = deps.iter().filter_map(|&dep| self.nodes.get(dep)?.bound.as_ref()?.placed);
        let start = ends.map(|placed| placed.earliest_end).fold(self.progress, Nanos::max);
        let accesses = &self.nodes[id].header.accesses;
        let placement = self.planner.place(accesses, start - self.progress, &candidates);

        let site = &mut self.sites[placement.device.index()];
        if !offered.is_single() && placement.is_untimed && site.untimed >= MAX_UNTIMED {
            self.unplaced.join(turn);
            return false;
        }
        self.unplaced.leave(turn, &mut self.woken);
        site.load += placement.duration;
        site.untimed += usize::from(placement.is_untimed);
        if !id.is_inserted() && !offered.is_single() {
            site.device.counters.tasks += 1;
            self.sites[offered.first().index()].device.counters.tasks -= 1;
        }
        if !offered.is_single() {
            events::placed(id, &placement, &candidates);
        }
        let node = &mut self.nodes[id];
        node.devices = placement.device.into();
        let placed = Placed { placement, earliest_end: start + placement.duration };
        node.bound.get_or_insert_default().placed = Some(placed);
        true
    }

    /// Whether a copy to another device waits for this task.
    pub(super) fn holds_up_another_device(&self, id: NodeId) -> bool {
        let node = &self.nodes[id];
        let mut waiters = node.waiters.iter().filter(|waiter| waiter.is_inserted());
        waiters.any(|&waiter| self.nodes.get(waiter).is_some_and(|it| it.devices != node.devices))
    }

    /// Takes a task that has retired off its device's load.
    pub(super) fn unload(&mut self, Placed { placement, earliest_end }: Placed) {
        let Placement { device, duration, is_untimed } = placement;
        self.progress = self.progress.max(earliest_end);
        let site = &mut self.sites[device.index()];
        site.load -= duration;
        site.untimed -= usize::from(is_untimed);
        self.unplaced.wake_first(&mut self.woken);
    }
}
