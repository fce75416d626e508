//! Chooses the backings that make way for others, and saves what only they hold.
//!
//! Those that the visible tasks need last go first; among those that none needs, clean ones and then
//! the longest unused. Eviction runs ahead of need, so that write-backs, uploads and kernels overlap.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Planner;
use super::backings::BackingId;
use super::stale::StaleBoxes;
use crate::ir::{Access, BufferId, Deps, DeviceId, MemoryId, NodeId};

/// The state of a device on which a task has found no memory. All are in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shortage {
    pub(crate) device: DeviceId,
    pub(crate) budget: usize,
    /// What is free or about to be.
    pub(crate) room: usize,
    /// What the task lacks.
    pub(crate) need: usize,
}

impl Shortage {
    /// Whether it is time to evict. Each round then goes well beyond this, and so pays for its search.
    pub(crate) fn is_pressing(&self) -> bool {
        self.room < self.need.saturating_add(self.budget / 8)
    }
}

#[derive(Default)]
pub(crate) struct Victims {
    pub(crate) evicted: Vec<BackingId>,
    /// The visible tasks will push these out later, so their write-backs can start.
    pub(crate) saved: Vec<BackingId>,
}

/// When a backing is next used.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct NextUse {
    /// Counts tasks.
    position: usize,
    /// The bytes that must come to the device before then.
    demand: usize,
}

impl Planner {
    /// `upcoming` has the accesses of the task that lacks memory, then those of later ones. That
    /// task's own backings are never chosen.
    pub(crate) fn victims<'a>(
        &self,
        Shortage { device, budget, mut room, need }: Shortage,
        upcoming: impl Iterator<Item = &'a [Access]>,
    ) -> Victims {
        let (next_uses, unseen) = self.next_uses(device, upcoming);
        let mut ranked: Vec<_> = self
            .backings
            .evictable(device)
            .map(|(id, last_use)| (next_uses.get(&id).copied().unwrap_or(unseen), id, last_use))
            .filter(|(next_use, ..)| next_use.position > 0)
            .map(|(next_use, id, last_use)| (Reverse(next_use), self.is_dirty(id), last_use, id))
            .collect();
        ranked.sort_unstable();

        let (mut victims, ahead) = (Victims::default(), need.saturating_add(budget / 4));
        for (Reverse(next_use), is_dirty, _, id) in ranked {
            let least = if next_use == unseen { need.saturating_add(budget / 32) } else { need };
            if room >= next_use.demand.max(least) {
                break;
            } else if room < ahead {
                victims.evicted.push(id);
            } else if is_dirty {
                victims.saved.push(id);
            }
            room += self.backings[id].bytes();
        }
        victims
    }

    /// That of each backing that is used, and one that comes after all.
    fn next_uses<'a>(
        &self,
        device: DeviceId,
        upcoming: impl Iterator<Item = &'a [Access]>,
    ) -> (FxHashMap<BackingId, NextUse>, NextUse) {
        let (mut next_uses, mut seen, mut demand) = (FxHashMap::default(), FxHashSet::default(), 0);
        for (position, accesses) in upcoming.enumerate() {
            let next_use = NextUse { position, demand };
            for access in accesses.iter().filter(|access| !access.is_empty()) {
                let region = self.backings.region(access);
                if !seen.insert((access.buffer, region)) {
                    continue;
                }
                let mut missing = region.bytes();
                for id in self.backings.within(access.buffer, device, Some(&region)) {
                    next_uses.entry(id).or_insert(next_use);
                    let shared = self.backings[id].region.intersection(&region);
                    missing -= shared.map_or(0, |shared| shared.bytes());
                }
                demand = usize::saturating_add(demand, missing);
            }
        }
        (next_uses, NextUse { position: usize::MAX, demand })
    }

    /// What the backing holds and the host does not.
    fn unsaved(&self, id: BackingId) -> StaleBoxes {
        let (backing, mut boxes) = (&self.backings[id], StaleBoxes::default());
        let memory = MemoryId::of(backing.device);
        let state = &self.buffers[backing.buffer.index()];
        state.replicas.visit(Some(&backing.region), |region, replicas| {
            if replicas.is_in(memory) && !replicas.is_in(MemoryId::HOST) && !state.is_forsaken {
                boxes.add(region, Some(memory), replicas.producer(memory));
            }
        });
        boxes
    }

    fn is_dirty(&self, id: BackingId) -> bool {
        self.unsaved(id).into_boxes().next().is_some()
    }

    /// Inserts the write-backs that make a backing clean. Each must be [reported](Self::note_saved)
    /// when it retires.
    pub(crate) fn save(&mut self, id: BackingId) {
        let (buffer, mut copies) = (self.backings[id].buffer, Deps::new());
        self.insert_copies(buffer, self.unsaved(id), MemoryId::HOST, &mut copies);
        self.buffers[buffer.index()].write_backs += copies.len();
    }

    pub(crate) fn note_saved(&mut self, buffer: BufferId) {
        self.buffers[buffer.index()].write_backs -= 1;
    }

    /// Takes a clean backing off the list. The caller becomes a user of it.
    pub(crate) fn evict(&mut self, id: BackingId) {
        let backing = &self.backings[id];
        let (buffer, memory) = (backing.buffer, MemoryId::of(backing.device));
        let map = &mut self.buffers[buffer.index()].replicas;
        map.update(Some(&backing.region), |_, replicas| _ = replicas.remove(memory));
        if map.wants_compaction() {
            self.crowded.push(buffer);
        }
        self.backings.unlist(id);
    }

    /// No task stands for a write-back, so a writer of its range must follow it directly.
    pub(super) fn follow_write_backs(&self, access: &Access, deps: &mut Deps) {
        let buffer = &self.buffers[access.buffer.index()];
        if buffer.write_backs > 0 && access.mode.writes() {
            buffer.replicas.visit(access.part(), |_, replicas| {
                deps.extend(replicas.inserted_producer(MemoryId::HOST));
            });
        }
    }

    /// Gives up a buffer's data, so that it is never written back. Returns the copies into the
    /// host's memory that may be under way.
    pub(crate) fn forsake(&mut self, buffer: BufferId) -> Vec<NodeId> {
        let mut copies = Vec::new();
        // One that the planner has not heard of has no data on a device.
        let Some(state) = self.buffers.get_mut(buffer.index()) else { return copies };
        state.is_forsaken = true;
        state.replicas.visit(None, |_, replicas| {
            copies.extend(replicas.inserted_producer(MemoryId::HOST));
        });
        copies
    }
}
