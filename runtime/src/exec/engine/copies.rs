//! Sends each copy its way: straight to the device, through staging, or to the copying threads.

use std::sync::Arc;

use super::nodes::{Need, Parked};
use super::{Completion, Engine};
use crate::exec::Shared;
use crate::exec::device::SMALL_COPY_BYTES;
use crate::ir::{NodeId, Owner, Route, Space};
use crate::region::Span;

impl Engine {
    /// The memory, in one space, of one of a node's accesses.
    pub(super) fn span_of(&self, id: NodeId, access: usize, space: Space) -> Span {
        self.memory.span(&self.nodes[id].header.accesses[access], space)
    }

    /// The source and the destination.
    pub(super) fn ends(&self, id: NodeId, route: Route) -> [Span; 2] {
        [
            self.span_of(id, route.source, route.from),
            self.span_of(id, route.destination, route.into),
        ]
    }

    /// Chooses the memory that a user's copy writes. An ordinary buffer that the device has never
    /// seen, and that is filled from a device allocation, is taken to be wanted on the host.
    pub(super) fn aim(&self, id: NodeId, route: Route) -> Route {
        let accesses = &self.nodes[id].header.accesses;
        let placement = |end: usize| self.memory.storage(accesses[end].buffer).placement();
        let is_download = placement(route.source) == Some(Space::Device)
            && !self.memory.is_placed(&accesses[route.destination]);
        let otherwise = if is_download { Space::Host } else { Space::Device };
        Route { into: placement(route.destination).unwrap_or(otherwise), ..route }
    }

    pub(super) fn copy_needs(&self, id: NodeId, route: Route) -> Need {
        let is_small = || self.span_of(id, route.source, route.from).bytes() <= SMALL_COPY_BYTES;
        // A large download waits in the engine, where it cannot hold up others on its stream.
        match route.from == Space::Device && (route.into == Space::Device || is_small()) {
            true => Need::Enqueued,
            false => Need::Retired,
        }
    }

    pub(super) fn start_copy(&mut self, shared: &Arc<Shared>, id: NodeId, state: Parked) {
        let route = state.work.action.route().expect("it is a copy");
        let header = &self.nodes[id].header;
        // If the download of its source failed, a second one may be writing there now.
        if route.from == Space::Host
            && route.source != route.destination
            && matches!(header.owner, Owner::Task(task) if self.nodes[task].failure.is_some())
        {
            return self.retire(id, None);
        }
        match route.host_end() {
            Some(end) if self.memory.storage(header.accesses[end].buffer).pinned.is_none() => {
                let host = self.span_of(id, end, Space::Host);
                self.start_staging(shared, id, state, (host, route.into));
            }
            None if route.into == Space::Host => self.copy_on_host(shared, id, route),
            _ => self.send(id, &state.work),
        }
    }

    fn copy_on_host(&mut self, shared: &Arc<Shared>, id: NodeId, route: Route) {
        let [source, destination] = self.ends(id, route);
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
