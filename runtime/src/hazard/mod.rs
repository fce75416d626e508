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

#[derive(Clone, Debug, Default, PartialEq)]
struct Users {
    writer: Option<NodeId>,
    readers: SmallVec<[NodeId; 4]>,
}

impl Users {
    #[inline]
    fn conflicts(&self, mode: Mode, mut found: impl FnMut(NodeId, Hazard)) {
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
}

struct History {
    users: RegionMap<Users>,
    listed_as_crowded: bool,
}

#[derive(Default)]
pub(crate) struct Tracker {
    buffers: Vec<History>,
    /// Buffers whose history is worth thinning.
    crowded: Vec<BufferId>,
}

impl Tracker {
    pub(crate) fn add_buffer(&mut self, buffer: BufferId, shape: Shape) {
        let history =
            History { users: RegionMap::new(shape, Users::default()), listed_as_crowded: false };
        buffer.store(&mut self.buffers, history);
    }

    /// Enters a task, which must be later than all before it, and reports each edge into it.
    #[inline]
    pub(crate) fn track(&mut self, task: NodeId, accesses: &[Access], mut edge: impl FnMut(Edge)) {
        for access in accesses {
            let Access { buffer, mode, .. } = *access;
            let History { users: map, listed_as_crowded } = &mut self.buffers[buffer.index()];
            let mut report = |region: Region, users: &Users| {
                users.conflicts(mode, |from, hazard| {
                    if from != task {
                        edge(Edge { from, hazard, buffer, region });
                    }
                });
            };
            let whole = Region::whole(map.shape());
            match (map.uniform().filter(|_| access.part.is_none()), mode.writes()) {
                (Some(users), true) => {
                    report(whole, users);
                    users.writer = Some(task);
                    users.readers.clear();
                }
                (Some(users), false) => {
                    report(whole, users);
                    users.readers.push(task);
                    let spilled = users.readers.len() > users.readers.inline_size();
                    map.spend(usize::from(spilled));
                }
                (None, true) => {
                    map.visit(access.part(), report);
                    map.assign(
                        access.part(),
                        Users { writer: Some(task), readers: SmallVec::new() },
                    );
                }
                (None, false) => map.update(access.part(), |region, users| {
                    report(region, users);
                    users.readers.push(task);
                }),
            }
            if map.wants_compaction() && !std::mem::replace(listed_as_crowded, true) {
                self.crowded.push(buffer);
            }
        }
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
