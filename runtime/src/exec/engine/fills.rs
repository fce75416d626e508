//! Copies and zeroings under way, and the nodes that were planned as if they had succeeded.
//!
//! One that fails takes those nodes with it. The range stays usable if its source is still there.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Engine;
use super::nodes::Touched;
use crate::error::Error;
use crate::ir::{Access, Action, MemoryId, NodeId};

pub(super) struct Fill {
    /// `None` for a zeroing, which is in the memory of its node's device.
    into: Option<MemoryId>,
    /// Each retires after the fill.
    tasks: SmallVec<[NodeId; 2]>,
}

#[derive(Default)]
pub(super) struct Fills(FxHashMap<NodeId, Fill>);

impl Fills {
    /// Enters an inserted instruction, if it is a fill.
    pub(super) fn add(&mut self, id: NodeId, task: Option<NodeId>, action: &Action) {
        if let Action::CopyTo(_) | Action::Zero = action {
            let into = action.route().map(|route| route.into);
            self.0.insert(id, Fill { into, tasks: task.into_iter().collect() });
        }
    }

    pub(super) fn has(&self, id: NodeId) -> bool {
        self.0.contains_key(&id)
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
        let node = &self.nodes[id];
        let (access, site) = (node.header.accesses[0].clone(), node.devices.first().index());
        let into = into.unwrap_or(self.sites[site].memory);
        if into != MemoryId::HOST {
            self.planner.note_misled(access.buffer, tasks, |task| self.nodes.has_retired(task));
        }
        if self.planner.take_back(id, &access, into) {
            return;
        }
        // A launch whose chunk wrote the lost data must not heal it when its other chunks end.
        let joins = self.nodes.iter().filter(|(_, node)| {
            let writes_it = |it: &Access| it.buffer == access.buffer && it.mode.writes();
            node.is_cut && node.header.accesses.iter().any(writes_it)
        });
        for join in Vec::from_iter(joins.map(|(join, _)| join)) {
            self.nodes[join].failure.get_or_insert_with(|| error.clone());
        }
        self.poison.mark(&[access], error, Touched::Everything, &self.buffers);
    }
}
