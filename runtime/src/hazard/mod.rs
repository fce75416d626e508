//! Infers the edges between tasks from the ranges and modes that they declare.
//!
//! For each box of each buffer the tracker knows the last writer and the readers since. It is pure:
//! which tasks have finished reaches it only through [`Tracker::forget`].

#![forbid(unsafe_code)]

use smallvec::SmallVec;

use crate::ir::{Access, BufferId, Mode, NodeId};
use crate::region::{Region, RegionMap, Shape};

/// Why one task must follow another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hazard {
    /// It reads what the other wrote.
    ReadAfterWrite,
    /// It overwrites what the other reads.
    WriteAfterRead,
    /// It overwrites what the other wrote.
    WriteAfterWrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Edge {
    pub(crate) from: NodeId,
    pub(crate) hazard: Hazard,
    pub(crate) buffer: BufferId,
    pub(crate) region: Region,
}

/// Up to this many readers are not worth thinning.
const FEW_READERS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq)]
struct Users {
    writer: Option<NodeId>,
    readers: SmallVec<[NodeId; 6]>,
}

impl Users {
    #[inline(always)]
    fn conflicts(&self, task: NodeId, mode: Mode, mut found: impl FnMut(NodeId, Hazard)) {
        // Only a refused task can meet itself here.
        let mut found = |other, hazard| {
            if other != task {
                found(other, hazard)
            }
        };
        match self.writer {
            Some(writer) if mode.reads() => found(writer, Hazard::ReadAfterWrite),
            // Any reader already follows the writer.
            Some(writer) if self.readers.is_empty() => found(writer, Hazard::WriteAfterWrite),
            _ => {}
        }
        if mode.writes() {
            self.readers.iter().for_each(|&reader| found(reader, Hazard::WriteAfterRead));
        }
    }

    #[inline(always)]
    fn add(&mut self, task: NodeId, mode: Mode) {
        if mode.writes() {
            self.writer = Some(task);
            self.readers.clear();
        } else {
            self.readers.push(task);
        }
    }
}

struct History {
    users: RegionMap<Users>,
    listed_as_crowded: bool,
}

impl History {
    fn list_if_crowded(&mut self, buffer: BufferId, crowded: &mut Vec<BufferId>) {
        if self.users.wants_compaction() && !std::mem::replace(&mut self.listed_as_crowded, true) {
            crowded.push(buffer);
        }
    }
}

#[derive(Default)]
pub(crate) struct Tracker {
    buffers: Vec<History>,
    /// Buffers whose history is worth thinning.
    crowded: Vec<BufferId>,
    found: Vec<NodeId>,
}

impl Tracker {
    pub(crate) fn add_buffer(&mut self, buffer: BufferId, shape: Shape) {
        let history =
            History { users: RegionMap::new(shape, Users::default()), listed_as_crowded: false };
        buffer.store(&mut self.buffers, history);
    }

    /// Enters a task, which must be later than all before it, and reports each task that it must
    /// follow, perhaps more than once.
    #[inline(always)]
    pub(crate) fn track(
        &mut self,
        task: NodeId,
        accesses: &[Access],
        mut follows: impl FnMut(NodeId),
    ) {
        for access in accesses {
            let history = &mut self.buffers[access.buffer.index()];
            // The usual access: all of a buffer that is in one piece.
            match history.users.uniform().filter(|_| access.part.is_none()) {
                Some(users) => {
                    users.conflicts(task, access.mode, |from, _| follows(from));
                    users.add(task, access.mode);
                    if users.readers.len() > FEW_READERS {
                        history.users.spend(1);
                        history.list_if_crowded(access.buffer, &mut self.crowded);
                    }
                }
                None => {
                    let mut found = std::mem::take(&mut self.found);
                    self.explain(task, access, &mut |edge| found.push(edge.from));
                    found.drain(..).for_each(&mut follows);
                    self.found = found;
                }
            }
        }
    }

    /// Like `track` for one of a task's accesses, but reports each edge with its reason.
    pub(crate) fn explain(&mut self, task: NodeId, access: &Access, edge: &mut impl FnMut(Edge)) {
        let Access { buffer, mode, .. } = *access;
        let history = &mut self.buffers[buffer.index()];
        let map = &mut history.users;
        let mut report = |region: Region, users: &Users| {
            users.conflicts(task, mode, |from, hazard| edge(Edge { from, hazard, buffer, region }));
        };
        let mut boxes = 0;
        map.update(access.part(), |region, users| {
            report(region, users);
            users.add(task, mode);
            boxes += 1;
        });
        // They are equal now, so the next task need not look at each.
        if mode.writes() && boxes > 1 {
            map.assign(access.part(), Users { writer: Some(task), readers: SmallVec::new() });
        }
        history.list_if_crowded(buffer, &mut self.crowded);
    }

    /// Thins the histories that have grown, in time proportional to that growth.
    pub(crate) fn forget(&mut self, finished: impl Fn(NodeId) -> bool) {
        for buffer in self.crowded.drain(..) {
            let history = &mut self.buffers[buffer.index()];
            history.listed_as_crowded = false;
            history.users.compact(|users| {
                users.writer.take_if(|writer| finished(*writer));
                users.readers.retain(|reader| !finished(*reader));
                users.readers.len()
            });
        }
    }
}

#[cfg(test)]
mod tests;
