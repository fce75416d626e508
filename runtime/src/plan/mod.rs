//! Keeps the copies of each buffer coherent: decides what must move or be zeroed before a task.
//!
//! A task may be planned once the tasks that it depends on have been. Its own edges pass through,
//! and they make an inserted copy's hazards simple: every earlier user of the stale destination
//! precedes the source's producer, and every later writer follows the task. So a copy depends on
//! the producer alone.

#![forbid(unsafe_code)]

mod chunks;
mod copy;
mod program;
mod stale;

use smallvec::smallvec;

use crate::ir::{Access, Accesses, Action, BufferId, Deps, Launch, Mode, NodeId, Space, Work};
use crate::kernel::Binding;
use crate::kernel::abi::TAG;
use crate::region::{Region, RegionMap, Shape};
pub(crate) use program::{Program, RecordedLaunch, Replay};
use stale::StaleBoxes;

/// Ordinary host memory moves in pieces of this size, so that staging overlaps the transfer.
pub(crate) const PIECE_BYTES: usize = 2 << 20;

/// The state of one box in one space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Replica {
    Stale,
    Current,
    /// Current once this node has run.
    After(NodeId),
}

impl Replica {
    /// Whether a reader's own edges are all that it needs.
    #[inline]
    fn is_covered_by_hazards(self) -> bool {
        self == Self::Current || matches!(self, Self::After(node) if !node.is_inserted())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Replicas {
    by_space: [Replica; 2],
    /// Never written since `Buffer::zeroed`, so there is nothing to upload.
    pristine: bool,
}

impl Replicas {
    fn written(space: Space, by: NodeId) -> Self {
        let mut by_space = [Replica::Stale; 2];
        by_space[space as usize] = Replica::After(by);
        Self { by_space, pristine: false }
    }

    fn get(&self, space: Space) -> Replica {
        self.by_space[space as usize]
    }

    fn source_for(&self, space: Space) -> Replica {
        self.get(space.other())
    }
}

struct BufferState {
    replicas: RegionMap<Replicas>,
    pinned: bool,
    /// Tasks that relied on an upload that failed, and may still be reading its destination.
    misled: Vec<NodeId>,
}

/// An instruction that the planner adds before a task.
pub(crate) struct Inserted {
    pub(crate) id: NodeId,
    pub(crate) accesses: Accesses,
    pub(crate) work: Work,
}

pub(crate) struct Planner {
    /// Where kernels run: the host itself on the CPU back end.
    compute: Space,
    buffers: Vec<BufferState>,
    inserted_count: u64,
    /// The output, in an order that respects its edges.
    pub(crate) inserted: Vec<Inserted>,
    crowded: Vec<BufferId>,
}

impl Planner {
    pub(crate) fn new(compute: Space) -> Self {
        Self {
            compute,
            buffers: Vec::new(),
            inserted_count: 0,
            inserted: Vec::new(),
            crowded: Vec::new(),
        }
    }

    /// Enters a buffer whose content is in `home` alone.
    pub(crate) fn add_buffer(
        &mut self,
        buffer: BufferId,
        shape: Shape,
        home: Space,
        zeroed: bool,
        pinned: bool,
    ) {
        let mut initial = Replicas { by_space: [Replica::Stale; 2], pristine: zeroed };
        initial.by_space[home as usize] = Replica::Current;
        buffer.store(
            &mut self.buffers,
            BufferState { replicas: RegionMap::new(shape, initial), pinned, misled: Vec::new() },
        );
    }

    /// Inserts what the task needs and adds that to its dependencies. A launch that is cut into
    /// chunks becomes a join of them.
    pub(crate) fn plan(&mut self, task: NodeId, accesses: &[Access], work: &mut Work) {
        let Work { deps, action } = work;
        match action {
            Action::Launch(launch) => match self.chunk_length(launch, accesses) {
                None => self.plan_on_device(task, accesses, Some(launch), deps),
                Some(length) => {
                    *deps = self.plan_chunks(launch, accesses, deps, length);
                    *action = Action::Join;
                }
            },
            &mut Action::Copy(route) => *action = self.plan_copy(task, accesses, route, deps),
            Action::Prefetch | Action::Replay(_) | Action::Guard(_, Space::Device) => {
                self.plan_on_device(task, accesses, None, deps)
            }
            // The host worker itself zeroes what a host task discards.
            Action::HostTask(_) | Action::Exchange(_) | Action::Guard(_, Space::Host) => {
                for access in accesses {
                    if access.mode.reads() {
                        self.fetch(access, Space::Host, deps);
                    }
                    self.note_write(task, access, Space::Host);
                }
            }
            _ => {}
        }
    }

    /// Plans a launch if its data is all where kernels run, so that nothing is
    /// inserted. Returns the bits to set in its record's tag.
    #[inline(always)]
    pub(crate) fn plan_in_place(
        &mut self,
        task: NodeId,
        accesses: &[Access],
        bindings: &[Binding],
    ) -> Option<u64> {
        let (compute, mut zeroed) = (self.compute, 0);
        for (index, access) in accesses.iter().enumerate() {
            let is_in_place = match access.part() {
                None => {
                    let replicas = self.buffers[access.buffer.index()].replicas.uniform()?;
                    replicas.get(compute).is_covered_by_hazards()
                }
                Some(part) => self.part_is_in_place(access.buffer, part),
            };
            if !is_in_place {
                return None;
            }
            if !access.mode.reads() {
                let waived = (access.mode == Mode::Overwrite).then_some(0);
                zeroed |= zeroed_bit(bindings, index).or(waived)?;
            }
        }
        accesses.iter().for_each(|access| self.note_write(task, access, compute));
        Some(zeroed)
    }

    #[inline(never)]
    fn part_is_in_place(&mut self, buffer: BufferId, part: &Region) -> bool {
        // The buffer of an empty part may be gone.
        if part.is_empty() {
            return false;
        }
        let (map, mut all, mut visited) = (&mut self.buffers[buffer.index()].replicas, true, 0);
        map.visit(Some(part), |_, replicas| {
            all &= replicas.get(self.compute).is_covered_by_hazards();
            visited += 1;
        });
        // Only the boxes beyond the first could be saved by joining.
        map.spend(visited - 1);
        if map.wants_compaction() {
            self.crowded.push(buffer);
        }
        all
    }

    fn plan_on_device(
        &mut self,
        task: NodeId,
        accesses: &[Access],
        mut launch: Option<&mut Launch>,
        deps: &mut Deps,
    ) {
        let hazards = deps.len();
        for (index, access) in accesses.iter().enumerate() {
            self.prepare(access, index, launch.as_deref_mut(), deps, hazards);
            self.note_write(task, access, self.compute);
        }
    }

    /// Gives an access its starting content where kernels run. The first `hazards` dependencies are
    /// the task's own.
    fn prepare(
        &mut self,
        access: &Access,
        index: usize,
        launch: Option<&mut Launch>,
        deps: &mut Deps,
        hazards: usize,
    ) {
        let starts_as_zeros = match access.mode {
            Mode::Read => false,
            Mode::Write => self.is_pristine_and_absent(access),
            Mode::Discard | Mode::Overwrite => true,
        };
        if !starts_as_zeros {
            self.fetch(access, self.compute, deps);
        } else if let Some(launch) = launch
            && let Some(bit) = zeroed_bit(&launch.bindings, index)
        {
            launch.record[TAG] |= bit;
        } else if access.mode != Mode::Overwrite
            && !access.is_empty()
            && !self.region(access).is_empty()
        {
            let zero = self.insert(access.clone(), Action::Zero, deps[..hazards].into());
            deps.push(zero);
        }
    }

    fn is_pristine_and_absent(&self, access: &Access) -> bool {
        let mut all = true;
        self.buffers[access.buffer.index()].replicas.visit(access.part(), |_, replicas| {
            all &= replicas.pristine && replicas.get(self.compute) == Replica::Stale;
        });
        all
    }

    /// Inserts the copies for the stale boxes of an access, and depends on those under way.
    fn fetch(&mut self, access: &Access, space: Space, deps: &mut Deps) {
        let buffer = access.buffer;
        let BufferState { replicas: map, pinned, .. } = &mut self.buffers[buffer.index()];
        let piece_bytes = if *pinned { usize::MAX } else { PIECE_BYTES };
        if map.uniform().is_some_and(|replicas| replicas.get(space).is_covered_by_hazards()) {
            return;
        }
        let (mut stale, mut visited) = (StaleBoxes::default(), 0);
        map.visit(access.part(), |region, replicas| {
            visited += 1;
            match replicas.get(space) {
                Replica::Stale => stale.add(region, replicas.source_for(space), replicas.pristine),
                Replica::After(node) if node.is_inserted() => deps.push(node),
                _ => {}
            }
        });
        // A whole copy that has finished is worth forgetting at once, for the quick path.
        map.spend(if access.part.is_none() { 16 * visited } else { visited });
        if map.wants_compaction() {
            self.crowded.push(buffer);
        }
        for stale in stale.into_boxes() {
            let limit = if stale.pristine { usize::MAX } else { piece_bytes };
            stale.region.pieces(limit, &mut |piece| {
                let action = if stale.pristine { Action::Zero } else { Action::CopyTo(space) };
                let access = Access { buffer, mode: Mode::Write, part: Some(Box::new(piece)) };
                let mut after = stale.producers.clone();
                after.extend(self.buffers[buffer.index()].misled.iter().copied());
                let copy = self.insert(access, action, after);
                deps.push(copy);
                self.buffers[buffer.index()].replicas.update(Some(&piece), |_, replicas| {
                    replicas.by_space[space as usize] = Replica::After(copy);
                });
            });
        }
    }

    /// Makes the destination of a failed copy stale again, so that the next task to need it copies
    /// anew. Returns false if a write has been planned over any of it.
    pub(crate) fn take_back(&mut self, copy: NodeId, access: &Access, into: Space) -> bool {
        let mut all = true;
        self.buffers[access.buffer.index()].replicas.update(access.part(), |_, replicas| {
            match &mut replicas.by_space[into as usize] {
                replica if *replica == Replica::After(copy) => *replica = Replica::Stale,
                _ => all = false,
            }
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
    fn note_write(&mut self, writer: NodeId, access: &Access, space: Space) {
        if access.mode.writes() {
            let map = &mut self.buffers[access.buffer.index()].replicas;
            match map.uniform().filter(|_| access.part.is_none()) {
                Some(replicas) => *replicas = Replicas::written(space, writer),
                None => map.assign(access.part(), Replicas::written(space, writer)),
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

    fn region(&self, access: &Access) -> Region {
        Region::of(access.part(), self.buffers[access.buffer.index()].replicas.shape())
    }

    /// Joins boxes that differed only in producers that have finished.
    #[inline]
    pub(crate) fn forget(&mut self, finished: impl Fn(NodeId) -> bool) {
        while let Some(buffer) = self.crowded.pop() {
            let map = &mut self.buffers[buffer.index()].replicas;
            if !map.wants_compaction() {
                continue;
            }
            map.compact(|replicas| {
                for replica in &mut replicas.by_space {
                    if matches!(*replica, Replica::After(node) if finished(node)) {
                        *replica = Replica::Current;
                    }
                }
                0
            });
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
