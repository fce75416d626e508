//! Finds the guards and running host tasks that a task is behind, for the wait-for graph.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Engine;
use super::nodes::{Node, Stage, Touched};
use crate::error::Error;
use crate::ir::{Access, Action, BufferId, Hold, NodeId, Owner, QueueId};

impl Engine {
    /// The unretired commands before `task`, of one queue or of all.
    pub(super) fn commands_before(
        &self,
        task: NodeId,
        queue: Option<QueueId>,
    ) -> impl Iterator<Item = NodeId> {
        let wanted = move |owner: Owner| matches!(owner, Owner::Queue(own) if queue.is_none_or(|queue| queue == own));
        self.nodes
            .iter()
            .filter(move |(id, node)| *id < task && wanted(node.header.owner))
            .map(|(id, _)| id)
    }

    pub(in crate::exec) fn holds_before(&self, task: NodeId) -> Vec<(Hold, String)> {
        let (mut holds, mut visited) = (Vec::new(), FxHashSet::default());
        let mut open = Vec::from_iter(self.is_pending(task).then_some(task));
        // A queue's later fence covers all that an earlier one does.
        let (mut latest_fences, mut counted_host_tasks) = (FxHashMap::default(), false);
        while let Some(id) = open.pop() {
            let Some(node) = self.nodes.get(id).filter(|_| visited.insert(id)) else { continue };
            holds.extend(self.describe_hold(node));
            let Some(parked) = &node.parked else { continue };
            open.extend(&parked.work.deps);
            if let Action::Fence(fence) = parked.work.action
                && latest_fences.get(&fence.queue()) < Some(&id)
            {
                latest_fences.insert(fence.queue(), id);
                open.extend(self.commands_before(id, fence.queue()));
            }
            // Any host task may be the one that lets a dropped buffer go.
            if self.awaits_host_for_memory(id) && !std::mem::replace(&mut counted_host_tasks, true)
            {
                open.extend(
                    self.nodes.iter().filter(|(_, node)| node.is_host_task).map(|(id, _)| id),
                );
            }
        }
        holds
    }

    /// Has every task on this buffer refused that has not been planned. Returns those that have,
    /// which no guard holds up.
    pub(in crate::exec) fn seal(&mut self, buffer: BufferId, cause: Error) -> Vec<NodeId> {
        self.poison.seal(buffer, cause);
        let uses = |access: &Access| access.buffer == buffer && !access.is_empty();
        let planned = self.nodes.iter().filter(|(id, node)| {
            !id.is_inserted()
                && node.touched != Touched::Nothing
                && node.header.accesses.iter().any(uses)
        });
        planned.map(|(id, _)| id).collect()
    }

    /// Keeps a sealed buffer from being written back. Returns the copies into it that are under way.
    pub(in crate::exec) fn forsake(&mut self, buffer: BufferId) -> Vec<NodeId> {
        self.planner.forsake(buffer)
    }

    fn describe_hold(&self, node: &Node) -> Option<(Hold, String)> {
        let header = &node.header;
        match node.stage {
            Stage::Running(hold) => Some((hold, format!("host task {}", header.label))),
            Stage::Guarding(hold) => Some((
                hold,
                self.buffers.storage(header.accesses[0].buffer).describe_guard(&header.label),
            )),
            _ => None,
        }
    }
}
