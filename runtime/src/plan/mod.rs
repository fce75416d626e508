//! Keeps the copies of each buffer coherent: decides what must move or be zeroed before a task.
//!
//! A task may be planned once the tasks that it depends on have been. Its own edges pass through,
//! and they make an inserted copy's hazards simple: every earlier user of the stale destination
//! precedes the source's producer, and every later writer follows the task. So a copy depends on
//! the producer alone.

#![forbid(unsafe_code)]

mod backings;
mod chunks;
mod copy;
mod evict;
mod placement;
mod program;
mod replicas;
mod stale;
mod wants;

pub(crate) use backings::{Backing, BackingId, BackingIds, Backings, Levels};
pub(crate) use chunks::Target;
pub(crate) use evict::Shortage;
pub(crate) use placement::{Candidate, Placement};
pub(crate) use program::{Program, RecordedLaunch, Replay};
use replicas::Replicas;
use smallvec::smallvec;
use stale::StaleBoxes;
pub(crate) use wants::{Want, Wants, join_overlapping};

use crate::ir::{
    Access, Accesses, Action, BufferId, Deps, DeviceSet, Launch, MemoryId, Mode, NodeId, Route,
    Work,
};
use crate::kernel::Binding;
use crate::kernel::abi::TAG;
use crate::region::{Region, RegionMap, Shape};

/// Ordinary host memory moves in pieces of this size, so that staging overlaps the transfer.
pub(crate) const PIECE_BYTES: usize = 2 << 20;

/// A buffer as it joins a runtime.
pub(crate) struct NewBuffer {
    pub(crate) shape: Shape,
    pub(crate) on_host: u64,
    /// The one memory that holds its content.
    pub(crate) home: MemoryId,
    pub(crate) is_zeroed: bool,
    pub(crate) is_pinned: bool,
}

struct BufferState {
    replicas: RegionMap<Replicas>,
    /// Those under way.
    write_backs: usize,
    is_pinned: bool,
    /// Its host memory is about to go.
    is_forsaken: bool,
    /// Tasks that relied on an upload that failed, and may still be reading its destination.
    misled: Vec<NodeId>,
}

/// An instruction that the planner adds.
pub(crate) struct Inserted {
    pub(crate) id: NodeId,
    pub(crate) accesses: Accesses,
    pub(crate) work: Work,
}

#[derive(Default)]
pub(crate) struct Planner {
    buffers: Vec<BufferState>,
    pub(crate) backings: Backings,
    /// The devices that can no longer be copied from.
    pub(crate) lost: DeviceSet,
    inserted_count: u64,
    /// The output, in an order that respects its edges.
    pub(crate) inserted: Vec<Inserted>,
    crowded: Vec<BufferId>,
}

impl Planner {
    pub(crate) fn add_buffer(&mut self, buffer: BufferId, new: NewBuffer) {
        let state = BufferState {
            replicas: RegionMap::new(new.shape, Replicas::initial(new.home, new.is_zeroed)),
            write_backs: 0,
            is_pinned: new.is_pinned,
            is_forsaken: false,
            misled: Vec::new(),
        };
        buffer.store(&mut self.buffers, state);
        self.backings.add_buffer(buffer, new.shape, new.on_host);
    }

    /// Inserts what the task needs and adds that to its dependencies. Its accesses must have their
    /// backings in `memory`, where its device's kernels find their data.
    pub(crate) fn plan(
        &mut self,
        task: NodeId,
        accesses: &[Access],
        Work { deps, action }: &mut Work,
        memory: MemoryId,
    ) {
        accesses.iter().for_each(|access| self.follow_write_backs(access, deps));
        match action {
            Action::Launch(launch) => {
                self.plan_on_device(task, accesses, Some(launch), deps, memory)
            }
            &mut Action::Copy(route) => {
                *action = self.plan_copy(task, accesses, route, deps, memory)
            }
            // The host worker itself zeroes what a host task discards.
            Action::HostTask(_) | Action::Exchange(_) | Action::Guard(_, MemoryId::HOST) => {
                for access in accesses {
                    if access.mode.reads() {
                        self.fetch(access, MemoryId::HOST, deps);
                    }
                    self.note_write(task, access, MemoryId::HOST);
                }
            }
            Action::Prefetch | Action::Replay(_) | Action::Guard(..) => {
                self.plan_on_device(task, accesses, None, deps, memory)
            }
            _ => {}
        }
    }

    /// Plans a launch if its buffers are whole in `memory` and its data is there, so that nothing
    /// is inserted. Returns the bits to set in its record's tag.
    #[inline(always)]
    pub(crate) fn plan_in_place(
        &mut self,
        task: NodeId,
        accesses: &[Access],
        bindings: &[Binding],
        memory: MemoryId,
    ) -> Option<u64> {
        let mut zeroed = 0;
        for (index, access) in accesses.iter().enumerate() {
            let state = &mut self.buffers[access.buffer.index()];
            let is_in_place = state.write_backs == 0
                && match access.part() {
                    None => state.replicas.uniform()?.is_ready_in(memory),
                    Some(part) => self.part_is_in_place(access.buffer, part, memory),
                };
            if !(is_in_place && self.backings.is_whole(access, memory)) {
                return None;
            }
            if !access.mode.reads() {
                let waived = (access.mode == Mode::Overwrite).then_some(0);
                zeroed |= zeroed_bit(bindings, index).or(waived)?;
            }
        }
        accesses.iter().for_each(|access| self.note_write(task, access, memory));
        Some(zeroed)
    }

    #[inline(never)]
    fn part_is_in_place(&mut self, buffer: BufferId, part: &Region, memory: MemoryId) -> bool {
        // The buffer of an empty part may be gone.
        if part.is_empty() {
            return false;
        }
        let (map, mut all, mut visited) = (&mut self.buffers[buffer.index()].replicas, true, 0);
        map.visit(Some(part), |_, replicas| {
            all &= replicas.is_ready_in(memory);
            visited += 1;
        });
        // Only the boxes beyond the first could be saved by joining.
        map.spend(visited - 1);
        if map.wants_compaction() {
            self.crowded.push(buffer);
        }
        all
    }

    /// The bytes that would have to be copied for an access in `memory`.
    pub(crate) fn missing_bytes(&self, access: &Access, memory: MemoryId) -> usize {
        let mut bytes = 0;
        if access.mode.reads() {
            self.buffers[access.buffer.index()].replicas.visit(
                access.part(),
                |region, replicas| {
                    if !replicas.is_in(memory) && !replicas.pristine {
                        bytes += region.bytes();
                    }
                },
            );
        }
        bytes
    }

    fn plan_on_device(
        &mut self,
        task: NodeId,
        accesses: &[Access],
        mut launch: Option<&mut Launch>,
        deps: &mut Deps,
        memory: MemoryId,
    ) {
        let hazards = deps.len();
        for (index, access) in accesses.iter().enumerate() {
            self.prepare(access, index, launch.as_deref_mut(), (deps, hazards), memory);
            self.note_write(task, access, memory);
        }
    }

    /// Gives an access its starting content in `memory`. The first `hazards` dependencies are the
    /// task's own.
    fn prepare(
        &mut self,
        access: &Access,
        index: usize,
        launch: Option<&mut Launch>,
        (deps, hazards): (&mut Deps, usize),
        memory: MemoryId,
    ) {
        let starts_as_zeros = match access.mode {
            Mode::Read => false,
            Mode::Write => self.is_pristine_and_absent(access, memory),
            Mode::Discard | Mode::Overwrite => true,
        };
        if !starts_as_zeros {
            self.fetch(access, memory, deps);
        } else if let Some(launch) = launch
            && let Some(bit) = zeroed_bit(&launch.bindings, index)
        {
            launch.record[TAG] |= bit;
        } else if access.mode != Mode::Overwrite && !self.backings.region(access).is_empty() {
            let zero = self.insert(access.clone(), Action::Zero, deps[..hazards].into());
            deps.push(zero);
        }
    }

    fn is_pristine_and_absent(&self, access: &Access, memory: MemoryId) -> bool {
        let mut all = true;
        self.buffers[access.buffer.index()].replicas.visit(access.part(), |_, replicas| {
            all &= replicas.pristine && !replicas.is_in(memory);
        });
        all
    }

    /// Inserts the copies for the stale boxes of an access, and depends on those under way.
    fn fetch(&mut self, access: &Access, into: MemoryId, deps: &mut Deps) {
        let map = &mut self.buffers[access.buffer.index()].replicas;
        if map.uniform().is_some_and(|replicas| replicas.is_ready_in(into)) {
            return;
        }
        let (mut stale, mut visited) = (StaleBoxes::default(), 0);
        map.visit(access.part(), |region, replicas| {
            visited += 1;
            if replicas.is_in(into) {
                return deps.extend(replicas.inserted_producer(into));
            }
            let from = (!replicas.pristine).then(|| replicas.source(self.lost));
            stale.add(region, from, from.and_then(|from| replicas.producer(from)));
        });
        // A whole copy that has finished is worth forgetting at once, for the quick path.
        map.spend(if access.part.is_none() { 16 * visited } else { visited });
        if map.wants_compaction() {
            self.crowded.push(access.buffer);
        }
        self.insert_copies(access.buffer, stale, into, deps);
    }

    fn insert_copies(
        &mut self,
        buffer: BufferId,
        stale: StaleBoxes,
        into: MemoryId,
        copies: &mut Deps,
    ) {
        let is_pinned = self.buffers[buffer.index()].is_pinned;
        for stale in stale.into_boxes() {
            let route = stale.from.map(|from| Route { source: 0, destination: 0, from, into });
            let is_staged = !is_pinned && route.is_some_and(|route| route.host_end().is_some());
            for piece in self.pieces(buffer, stale.region, stale.from, is_staged) {
                let access = Access { buffer, mode: Mode::Write, part: Some(Box::new(piece)) };
                let mut after = stale.producers.clone();
                after.extend(self.buffers[buffer.index()].misled.iter().copied());
                let copy = self.insert(access, route.map_or(Action::Zero, Action::CopyTo), after);
                copies.push(copy);
                let map = &mut self.buffers[buffer.index()].replicas;
                map.update(Some(&piece), |_, replicas| replicas.add(into, copy));
            }
        }
    }

    /// Cuts a box into those that one copy each can move.
    fn pieces(
        &self,
        buffer: BufferId,
        region: Region,
        from: Option<MemoryId>,
        is_staged: bool,
    ) -> smallvec::SmallVec<[Region; 1]> {
        let (mut pieces, limit) = (smallvec![], if is_staged { PIECE_BYTES } else { usize::MAX });
        for part in self.backings.cut(buffer, from.unwrap_or(MemoryId::HOST), region) {
            part.pieces(limit, &mut |piece| pieces.push(piece));
        }
        pieces
    }

    /// Makes the destination of a failed copy stale again, so that the next task to need it copies
    /// anew. Returns false if there is nothing left to copy some of it from.
    pub(crate) fn take_back(&mut self, copy: NodeId, access: &Access, into: MemoryId) -> bool {
        let mut all = true;
        self.buffers[access.buffer.index()].replicas.update(access.part(), |_, replicas| {
            all &= match replicas.producer(into) == Some(copy) {
                true => replicas.remove(into),
                // A writer on the host has made the source stale, and will not run to replace it.
                false => into != MemoryId::HOST,
            };
        });
        all
    }

    /// Has the buffer's later copies follow these tasks, which relied on an upload that failed.
    pub(crate) fn note_misled(
        &mut self,
        buffer: BufferId,
        tasks: &[NodeId],
        finished: impl Fn(NodeId) -> bool,
    ) {
        let misled = &mut self.buffers[buffer.index()].misled;
        misled.retain(|&task| !finished(task));
        misled.extend(tasks);
    }

    #[inline(always)]
    fn note_write(&mut self, writer: NodeId, access: &Access, memory: MemoryId) {
        if access.mode.writes() {
            let map = &mut self.buffers[access.buffer.index()].replicas;
            match map.uniform().filter(|_| access.part.is_none()) {
                Some(replicas) => *replicas = Replicas::written(memory, writer),
                None => map.assign(access.part(), Replicas::written(memory, writer)),
            }
        }
    }

    fn insert(&mut self, access: Access, action: Action, deps: Deps) -> NodeId {
        self.insert_with(smallvec![access], Work { deps, action })
    }

    fn insert_with(&mut self, accesses: Accesses, work: Work) -> NodeId {
        let id = NodeId::inserted(self.inserted_count);
        self.inserted_count += 1;
        self.inserted.push(Inserted { id, accesses, work });
        id
    }

    /// Joins boxes that differed only in producers that have finished.
    #[inline]
    pub(crate) fn forget(&mut self, finished: impl Fn(NodeId) -> bool) {
        while let Some(buffer) = self.crowded.pop() {
            let map = &mut self.buffers[buffer.index()].replicas;
            if map.wants_compaction() {
                map.compact(|replicas| {
                    replicas.forget(&finished);
                    0
                });
            }
        }
    }
}

/// The tag bit that has the kernel take an access as zeros, for free, if it is an own element.
#[inline]
fn zeroed_bit(bindings: &[Binding], access: usize) -> Option<u64> {
    let position = bindings
        .iter()
        .take(32)
        .position(|binding| binding.own && usize::from(binding.access) == access);
    position.map(|position| 1 << (32 + position))
}
