//! Sends each copy its way: straight to the device, through staging, or to the copying threads.

use std::sync::Arc;

use super::nodes::{Need, Parked};
use super::{Completion, Engine};
use crate::exec::Shared;
use crate::exec::device::SMALL_COPY_BYTES;
use crate::ir::{MemoryId, NodeId, Owner, Route, Space};
use crate::region::Span;

impl Engine {
    /// The source and the destination.
    pub(super) fn ends(&self, id: NodeId) -> [Span; 2] {
        [0, 1].map(|end| self.span_of(id, end))
    }

    /// Chooses the memory that a user's copy writes. An ordinary buffer is taken to be wanted on the
    /// host if the device has never seen it and it is filled from a device allocation, or if it
    /// would crowd the device.
    pub(super) fn aim(&mut self, id: NodeId, route: Route) -> MemoryId {
        let device = self.nodes[id].devices.first();
        let (room, memory) = (self.room_on(device), self.sites[device.index()].memory);
        let (accesses, backings) = (&self.nodes[id].header.accesses, &self.planner.backings);
        let destination = &accesses[route.destination];
        let placement = |end: usize| self.buffers.storage(accesses[end].buffer).placement();
        let is_download = placement(route.source) == Some(Space::Device)
            && !backings.has_any(destination.buffer, device);
        let crowds = !backings.is_whole(destination, memory)
            && backings.region(destination).bytes() > room / 2;
        let otherwise = if is_download || crowds { Space::Host } else { Space::Device };
        match placement(route.destination).unwrap_or(otherwise) {
            Space::Host => MemoryId::HOST,
            Space::Device => memory,
        }
    }

    pub(super) fn copy_needs(&self, id: NodeId, route: Route) -> Need {
        let is_small = || self.span_of(id, 0).bytes() <= SMALL_COPY_BYTES;
        // A large download waits in the engine, where it cannot hold up others on its stream.
        match route.from.device() {
            Some(device) if route.into == route.from => Need::Enqueued(device),
            Some(device) if route.into == MemoryId::HOST && is_small() => Need::Enqueued(device),
            _ => Need::Retired,
        }
    }

    pub(super) fn start_copy(&mut self, shared: &Arc<Shared>, id: NodeId, state: Parked) {
        let route = state.work.action.route().expect("it is a copy");
        let node = &self.nodes[id];
        // If the download of its source failed, a second one may be writing there now.
        let is_doomed = node.failure.is_some()
            || (route.source != route.destination
                && matches!(node.header.owner, Owner::Task(task) if self.nodes[task].failure.is_some()));
        if route.from == MemoryId::HOST && is_doomed {
            return self.retire(id, None);
        }
        match route.host_end() {
            Some(end)
                if !self.buffers.storage(node.header.accesses[end].buffer).is_page_locked() =>
            {
                let host = self.span_of(id, usize::from(route.into == MemoryId::HOST));
                self.start_staging(shared, id, state, (host, route.into.space()));
            }
            None if route.into == MemoryId::HOST => self.copy_on_host(shared, id),
            _ => self.send(id, &state.work),
        }
    }

    fn copy_on_host(&mut self, shared: &Arc<Shared>, id: NodeId) {
        let [source, destination] = self.ends(id);
        // SAFETY: all that conflicts with the copy has retired or waits for its task, whose
        // accessors do not overlap.
        let copy = move || unsafe { destination.stream_from(&source) };
        if source.bytes() <= SMALL_COPY_BYTES {
            shared.recorder.on_host(id, copy);
            return self.retire(id, None);
        }
        let runtime = shared.clone();
        shared.copy_in_background(move || {
            runtime.recorder.on_host(id, copy);
            runtime.complete(Completion::Finished(id, None));
        });
    }
}
