//! Finds device memory for a task, and evicts to make room.
//!
//! A task has all of its backings before it is planned, so one that cannot have them loses nothing.
//! Tasks are planned as far ahead as memory allows, which is what prefetches their data.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use smallvec::SmallVec;

use super::Engine;
use super::nodes::{Stage, Turn};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::Shared;
use crate::exec::pool::rounded;
use crate::ir::{Access, Action, Block, DeviceId, MemoryId, NodeId, Space, Work};
use crate::plan::{BackingId, Levels, Shortage, Want, Wants, join_overlapping};
use crate::trace::events;

/// With this much about to come back, a task waits for it rather than grow the pool.
const RUN_AHEAD_BYTES: usize = 256 << 20;
/// A task that lacks less than this, and very little of the budget, need not wait its turn.
const SMALL_BYTES: usize = 1 << 20;
/// The tasks that eviction looks at.
const LOOKAHEAD: usize = 1024;

fn total_bytes(wants: &[Want]) -> usize {
    wants.iter().map(|want| rounded(want.bytes())).fold(0, usize::saturating_add)
}

impl Engine {
    /// Gets a task a device, and what it needs to run there. Returns false if it must wait.
    pub(super) fn reserve(
        &mut self,
        shared: &Arc<Shared>,
        id: NodeId,
        work: &mut Work,
    ) -> Result<bool> {
        if !self.place(id, work) {
            return Ok(false);
        }
        if let Action::Copy(route) = &mut work.action {
            route.into = self.aim(id, *route);
        }
        let action = &work.action;
        let (device, turn) = (self.nodes[id].devices.first(), self.nodes[id].turn(id));
        let site = &mut self.sites[device.index()];
        action.kernel().into_iter().for_each(|kernel| site.device.load_if_failed(kernel));
        site.device.check(action.kernel()).map_err(Clone::clone)?;
        let is_ready = self.find_room(shared, (device, turn), action)?;
        let line = &mut self.sites[device.index()].line;
        match is_ready {
            true => _ = line.leave(turn, &mut self.woken),
            false => line.join(turn),
        }
        if is_ready && let Action::Reserve(_) = action {
            self.settle(self.nodes[id].header.accesses[0].clone(), device);
        }
        Ok(is_ready)
    }

    /// Those of a task's ranges whose buffers are not whole on its device.
    fn wants(&self, id: NodeId, action: &Action) -> Wants {
        let (node, backings) = (&self.nodes[id], &self.planner.backings);
        let memory = self.sites[node.devices.first().index()].memory;
        // A copy reads its source wherever that is.
        let is_spared = |index| {
            action.route().is_some_and(|route| {
                index == route.source
                    || (index == route.destination && route.into == MemoryId::HOST)
            })
        };
        let accesses = node.header.accesses.iter().enumerate();
        let absent = accesses
            .filter(|&(index, access)| !backings.is_whole(access, memory) && !is_spared(index));
        join_overlapping(absent.map(|(index, access)| {
            let buffer = access.buffer;
            let keeps_pitch = self.buffers.storage(buffer).is_reinterpreted.load(Ordering::Relaxed)
                || matches!(action, Action::Launch(launch) if launch.assumes_strides(index));
            let (shape, region) = (backings.shape(buffer), backings.region(access));
            let want = Want { buffer, shape, region, keeps_pitch };
            // Their addresses last longer than one launch.
            let is_lasting =
                matches!(action, Action::Replay(_) | Action::Guard(..) | Action::Reserve(_));
            if is_lasting { want.whole() } else { want }
        }))
    }

    fn find_room(
        &mut self,
        shared: &Arc<Shared>,
        (device, turn): (DeviceId, Turn),
        action: &Action,
    ) -> Result<bool> {
        // When all else has failed, the task takes only what it must, and may take the headroom.
        let mut is_frugal = false;
        loop {
            let wants = &self.wants(turn.1, action);
            let (mut missing, in_the_way) = self.planner.backings.unserved(device, wants);
            if missing.is_empty() {
                return Ok(true);
            }
            let (pool, backend) = self.sites[device.index()].pool_of(Space::Device);
            pool.recount(backend, total_bytes(&missing));
            let (capacity, budget, in_use) = (pool.capacity(), pool.budget(), pool.in_use);
            if total_bytes(wants) > capacity {
                return Err(self.cannot_fit(device, turn.1, wants));
            }
            let is_behind = self.sites[device.index()].line.is_ahead_of(turn);
            self.sites[device.index()].awaits_host &= is_behind;
            let is_small = total_bytes(&missing) < SMALL_BYTES.min(budget / 256);
            if is_behind && !(is_small && in_the_way.is_empty()) {
                return Ok(false);
            }
            if !in_the_way.is_empty() {
                self.evict(shared, &in_the_way);
                continue;
            }

            let Levels { leaving, held } = self.planner.backings.levels(device);
            let room = budget.saturating_sub(in_use - leaving);
            if !is_frugal {
                self.planner.backings.widen(device, &mut missing, room, budget);
            }
            if self.allocate(shared, device, &mut missing, is_frugal)? {
                return Ok(true);
            } else if is_behind {
                return Ok(false);
            }
            let need = total_bytes(&missing);
            // Free memory that did not serve is in pieces of the wrong sizes.
            let room = if leaving == 0 && room >= need { 0 } else { room };
            if self.make_room(shared, turn, Shortage { device, budget, room, need }) {
                continue;
            } else if leaving > 0 {
                return Ok(false);
            } else if !std::mem::replace(&mut is_frugal, true) {
                continue;
            }
            // Only its own backings are left, which may be larger than it needs.
            let own = Vec::from_iter(self.planner.backings.evictable(device).map(|(id, _)| id));
            match own.is_empty() {
                false => self.evict(shared, &own),
                // A dropped allocation, which cannot be evicted, may wait for a host task.
                true if self.buffers.releases > 0 && self.host_tasks > 0 && held > 0 => {
                    self.sites[device.index()].awaits_host = true;
                    return Ok(false);
                }
                true => return Err(self.cannot_fit(device, turn.1, wants)),
            }
        }
    }

    #[cold]
    fn cannot_fit(&self, device: DeviceId, id: NodeId, wants: &[Want]) -> Error {
        let (backings, memory) = (&self.planner.backings, MemoryId::of(device));
        let accesses = self.nodes[id].header.accesses.iter();
        let in_place = accesses.filter(|access| backings.is_whole(access, memory));
        let in_place = in_place.map(|access| backings.region(access).bytes());
        let sizes = Vec::from_iter(wants.iter().map(Want::bytes).chain(in_place));
        let capacity = self.sites[device.index()].pool.capacity();
        let available = capacity.saturating_sub(backings.levels(device).held);
        // If only the rounding to blocks is in the way, the figure must show that.
        let total = |size: fn(usize) -> usize| {
            sizes.iter().copied().map(size).fold(0, usize::saturating_add)
        };
        let requested = Some(total(|bytes| bytes))
            .filter(|&exact| exact > available)
            .unwrap_or_else(|| total(rounded));
        ErrorKind::OutOfMemory { memory: "device", requested, available }.into()
    }

    /// Backs all of the wants or none. Returns false if memory is short.
    fn allocate(
        &mut self,
        shared: &Shared,
        device: DeviceId,
        wants: &mut [Want],
        is_frugal: bool,
    ) -> Result<bool> {
        // Slabs for the small ones make do with what is left.
        wants.sort_by_key(|want| Reverse(want.bytes()));
        let backings = &mut self.planner.backings;
        let (pool, backend) = self.sites[device.index()].pool_of(Space::Device);
        let mut blocks = SmallVec::<[Block; 4]>::new();
        let outcome = wants.iter().map(Want::bytes).try_for_each(|bytes| {
            let is_coming_back = bytes >= SMALL_BYTES
                && backings.levels(device).leaving >= RUN_AHEAD_BYTES.max(3 * bytes);
            blocks.push(match is_frugal {
                true => pool.allocate_anew(backend, bytes, pool.capacity())?,
                false => {
                    pool.allocate(backend, bytes, if is_coming_back { 0 } else { pool.budget() })?
                }
            });
            Ok::<(), Error>(())
        });
        if let Err(error) = outcome {
            blocks.into_iter().for_each(|block| pool.give_back(block));
            return if let ErrorKind::OutOfMemory { .. } = error.kind() {
                Ok(false)
            } else {
                Err(error)
            };
        }
        for (want, block) in wants.iter().zip(blocks) {
            let place = (want.region, want.span_at(block.address));
            backings.add((want.buffer, device), place, Some(block));
            if !want.is_whole() {
                shared.signals.crowded.store(true, Ordering::Relaxed);
            }
        }
        Ok(true)
    }

    /// Returns whether anything was evicted.
    fn make_room(&mut self, shared: &Arc<Shared>, turn: Turn, shortage: Shortage) -> bool {
        if !shortage.is_pressing() {
            return false;
        }
        let victims = self.planner.victims(shortage, self.upcoming(shortage.device, turn));
        self.evict(shared, &victims.evicted);
        victims.saved.iter().for_each(|&id| self.planner.save(id));
        self.admit_inserted(shared, None);
        !victims.evicted.is_empty()
    }

    /// The accesses of a node that waits for a device's memory, then of those that will want it next.
    fn upcoming(&self, device: DeviceId, first: Turn) -> impl Iterator<Item = &[Access]> {
        let later = (first.0.number() + 1..self.nodes.tasks_admitted()).take(LOOKAHEAD);
        let unplanned = later.map(NodeId::task).filter(|&id| {
            self.nodes.get(id).is_some_and(|node| {
                let action = node.parked.as_ref().map(|parked| &parked.work.action);
                node.stage == Stage::Waiting
                    && node.devices.contains(device)
                    && action.is_some_and(Action::uses_device)
            })
        });
        let in_line = self.sites[device.index()].line.iter().take(LOOKAHEAD);
        let mut turns = Vec::from_iter(unplanned.map(|id| (id, id)).chain(in_line).chain([first]));
        turns.sort_unstable();
        turns.dedup();
        turns.into_iter().map(|(_, id)| &self.nodes[id].header.accesses[..])
    }

    fn evict(&mut self, shared: &Arc<Shared>, victims: &[BackingId]) {
        if victims.is_empty() {
            return;
        }
        self.lease_for_running_launches();
        shared.signals.crowded.store(true, Ordering::Relaxed);
        for &id in victims {
            let backing = &self.planner.backings[id];
            events::evicted(self.buffers.storage(backing.buffer), backing);
            self.sites[backing.device.index()].device.counters.evictions += 1;
            self.planner.save(id);
            self.admit_inserted(shared, None);
            self.planner.evict(id);
            self.let_go(id);
        }
    }

    /// Something has happened that may let a waiting task have its memory, or be refused.
    pub(super) fn wake_lines(&mut self) {
        self.sites.iter().for_each(|site| site.line.wake_first(&mut self.woken));
    }

    /// Whether a node waits for memory that only the end of a host task can free.
    pub(super) fn awaits_host_for_memory(&self, id: NodeId) -> bool {
        let turn = self.nodes[id].turn(id);
        let mut stuck = self.sites.iter().filter(|site| site.awaits_host);
        stuck.any(|site| site.line.has(turn) || (self.unplaced.has(turn) && !site.line.is_empty()))
    }

    /// For a node that will not be planned after all. Returns whether it was in a line.
    pub(super) fn leave_lines(&mut self, id: NodeId) -> bool {
        let node = &self.nodes[id];
        let (line, turn) = (&mut self.sites[node.devices.first().index()].line, node.turn(id));
        line.leave(turn, &mut self.woken) | self.unplaced.leave(turn, &mut self.woken)
    }
}
