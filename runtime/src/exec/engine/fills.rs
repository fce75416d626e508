//! Copies and zeroings under way, and the tasks that were planned as if they had succeeded.
//!
//! One that fails takes those tasks with it. Its source is still whole, so the range stays usable.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::Engine;
use super::nodes::Touched;
use crate::error::Error;
use crate::ir::{Action, NodeId, Space};

pub(super) struct Fill {
    into: Space,
    /// Each retires after the fill.
    tasks: SmallVec<[NodeId; 2]>,
}

#[derive(Default)]
pub(super) struct Fills(FxHashMap<NodeId, Fill>);

impl Fills {
    /// Enters an instruction that was inserted for `task`, unless it is a chunk of that task.
    pub(super) fn add(&mut self, id: NodeId, task: NodeId, action: &Action) {
        let into = match *action {
            Action::CopyTo(into) => into,
            Action::Zero => Space::Device,
            _ => return,
        };
        self.0.insert(id, Fill { into, tasks: smallvec![task] });
    }

    /// Notes that `task` needs the fills among these dependencies.
    pub(super) fn rely(&mut self, task: NodeId, deps: &[NodeId]) {
        for dep in deps.iter().filter(|dep| dep.is_inserted()) {
            if let Some(fill) = self.0.get_mut(dep).filter(|fill| fill.tasks.last() != Some(&task))
            {
                fill.tasks.push(task);
            }
        }
    }

    pub(super) fn remove(&mut self, id: NodeId) -> Option<Fill> {
        self.0.remove(&id)
    }
}

impl Engine {
    #[cold]
    pub(super) fn fail_fill(&mut self, id: NodeId, Fill { into, tasks }: &Fill, error: &Error) {
        for &task in tasks {
            self.nodes[task].failure.get_or_insert_with(|| error.clone());
        }
        let accesses = &self.nodes[id].header.accesses;
        let is_stale_again = self.planner.take_back(id, &accesses[0], *into);
        if *into == Space::Device {
            self.planner
                .note_misled(accesses[0].buffer, tasks, |task| self.nodes.has_retired(task));
        } else if !is_stale_again {
            // A writer on the host has made the source stale, and will not run to replace it.
            self.poison.mark(accesses, error, Touched::Everything, &self.memory);
        }
    }
}
