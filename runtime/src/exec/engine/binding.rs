//! Ties a node to its memory when it is planned. Its backings may be evicted before it starts.

use smallvec::SmallVec;

use super::Engine;
use super::nodes::Stage;
use super::spread::Placed;
use crate::backend::Footprint;
use crate::ir::{Access, Action, MemoryId, NodeId};
use crate::plan::{BackingId, BackingIds};
use crate::region::Span;

#[derive(Default)]
pub(super) struct Bound {
    /// Of each access, or of a copy's source and destination.
    pub(super) spans: SmallVec<[Span; 2]>,
    pub(super) leases: BackingIds,
    /// The user has their addresses.
    is_held: bool,
    pub(super) placed: Option<Placed>,
}

pub(in crate::exec) fn footprints(
    accesses: &[Access],
    spans: impl Iterator<Item = Span>,
) -> Vec<Footprint> {
    let all = accesses.iter().zip(spans).filter(|(_, span)| span.bytes() > 0);
    all.map(|(access, span)| Footprint { span, writes: access.mode.writes() }).collect()
}

impl Engine {
    pub(super) fn bind(&mut self, id: NodeId, action: &mut Action) {
        let is_held = matches!(action, Action::Guard(_, memory) if *memory != MemoryId::HOST);
        let route = action.route();
        let runs = matches!(action, Action::Launch(_) | Action::Replay(_) | Action::Zero);
        if !(runs || is_held || route.is_some()) {
            return;
        }
        let (node, backings) = (&mut self.nodes[id], &mut self.planner.backings);
        let (accesses, bound) = (&node.header.accesses, node.bound.get_or_insert_default());
        let mut add = |access: &Access, memory| {
            bound.spans.push(backings.span(access, memory));
            bound.leases.extend(backings.lease(access, memory, self.steps));
        };
        match route {
            Some(route) => {
                add(&accesses[route.source], route.from);
                add(&accesses[route.destination], route.into);
                node.devices = route.device().map_or(node.devices, Into::into);
            }
            None => {
                let memory = self.sites[node.devices.first().index()].memory;
                accesses.iter().for_each(|access| add(access, memory));
            }
        }
        bound.is_held = is_held;
        bound.leases.iter().filter(|_| is_held).for_each(|&id| backings.hold(id, true));
        if let Action::Replay(replay) = action {
            let site = &mut self.sites[node.devices.first().index()];
            let locate = |access: &Access| backings.span(access, site.memory);
            site.device.bind_replay(id, &replay.program, &bound.spans, locate);
        } else if let Action::Launch(launch) = action {
            for binding in &launch.bindings {
                let index = usize::from(binding.access);
                let span = &bound.spans[index];
                launch.record[usize::from(binding.word)] = span.address;
                if span.bytes() > 0 {
                    binding.set_strides(
                        &mut launch.record,
                        backings.shape(accesses[index].buffer),
                        span,
                    );
                }
            }
        }
    }

    /// Where one of a node's accesses is, or one end of its copy.
    pub(super) fn span_of(&self, id: NodeId, index: usize) -> Span {
        self.nodes[id].bound.as_ref().expect("the node has been planned").spans[index]
    }

    /// Launches that passed every gate at once take their leases only when something is evicted.
    pub(super) fn lease_for_running_launches(&mut self) {
        let first = std::mem::replace(&mut self.leased_tasks, self.nodes.tasks_admitted());
        let running = self.nodes.tasks_from(first).filter_map(|(id, node)| match node.stage {
            Stage::Enqueued(device, _) if node.bound.is_none() => Some((id, device)),
            _ => None,
        });
        for (id, device) in Vec::from_iter(running) {
            let (node, memory) = (&mut self.nodes[id], self.sites[device.index()].memory);
            let leases = node.header.accesses.iter();
            let leases = leases.filter_map(|access| self.planner.backings.lease(access, memory, 0));
            node.bound = Some(Box::new(Bound { leases: leases.collect(), ..Bound::default() }));
        }
    }

    pub(super) fn unbind(&mut self, Bound { leases, is_held, placed, .. }: Bound) {
        for id in leases {
            if is_held {
                self.planner.backings.hold(id, false);
            }
            self.let_go(id);
        }
        placed.into_iter().for_each(|placed| self.unload(placed));
    }

    pub(super) fn let_go(&mut self, id: BackingId) {
        if let Some((device, block)) = self.planner.backings.let_go(id) {
            let site = &mut self.sites[device.index()];
            site.pool.give_back(block);
            site.line.wake_first(&mut self.woken);
        }
    }
}
