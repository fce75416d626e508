//! Plans a copy that moves each box of its source straight from a memory where it is current.

use smallvec::{SmallVec, smallvec};

use super::Planner;
use super::stale::StaleBoxes;
use crate::ir::{Access, Action, Deps, MemoryId, Mode, NodeId, Route, Work};
use crate::region::Region;

/// A box of the source, and where it comes from. Zeros come from nowhere.
type Piece = (Region, Option<MemoryId>);

impl Planner {
    /// Returns the task's action: the copy itself if a device can do it in one go, and otherwise a
    /// join of its pieces.
    pub(super) fn plan_copy(
        &mut self,
        task: NodeId,
        accesses: &[Access],
        route: Route,
        deps: &mut Deps,
        memory: MemoryId,
    ) -> Action {
        let hazards = deps.len();
        for (index, access) in accesses.iter().enumerate() {
            if index != route.source && index != route.destination {
                self.prepare(access, index, None, (deps, hazards), memory);
                self.note_write(task, access, memory);
            }
        }
        let pieces = self.source_pieces(accesses, route, deps);
        let (source, destination) = (&accesses[route.source], &accesses[route.destination]);
        self.note_write(task, destination, route.into);
        if let [(_, Some(from))] = pieces[..]
            && self.is_direct(accesses, Route { from, ..route })
        {
            return Action::Copy(Route { from, ..route });
        }

        let (read, written) = (self.backings.region(source), self.backings.region(destination));
        let part = |access: &Access, mode, region| Access {
            buffer: access.buffer,
            mode,
            part: Some(Box::new(region)),
        };
        let before = std::mem::take(deps);
        for (piece, from) in pieces {
            let mut ends: SmallVec<_> =
                smallvec![part(destination, Mode::Overwrite, piece.moved(&read, &written))];
            ends.extend(from.map(|_| part(source, Mode::Read, piece)));
            let copy = |from| Action::Copy(Route { destination: 0, source: 1, from, ..route });
            let work = Work { deps: before.clone(), action: from.map_or(Action::Zero, copy) };
            deps.push(self.insert_with(ends, work));
        }
        Action::Join
    }

    /// Cuts the source up, and depends on the copies into it that are under way.
    fn source_pieces(
        &self,
        accesses: &[Access],
        route: Route,
        deps: &mut Deps,
    ) -> SmallVec<[Piece; 1]> {
        let (source, into, mut boxes) =
            (&accesses[route.source], route.into, StaleBoxes::default());
        self.buffers[source.buffer.index()].replicas.visit(source.part(), |region, replicas| {
            let from = if replicas.is_in(into) { into } else { replicas.source(self.lost) };
            deps.extend(replicas.inserted_producer(from).filter(|node| deps.last() != Some(node)));
            let is_zeroed = replicas.pristine && into != MemoryId::HOST;
            boxes.add(region, (!is_zeroed).then_some(from), None);
        });
        let mut pieces = SmallVec::new();
        for found in boxes.into_boxes() {
            let is_staged =
                found.from.is_some_and(|from| !self.is_direct(accesses, Route { from, ..route }));
            let cut = self.pieces(source.buffer, found.region, found.from, is_staged);
            pieces.extend(cut.into_iter().map(|piece| (piece, found.from)));
        }
        pieces
    }

    /// Whether a device does all of the work.
    fn is_direct(&self, accesses: &[Access], route: Route) -> bool {
        match route.host_end() {
            Some(end) => self.buffers[accesses[end].buffer.index()].is_pinned,
            None => route.into != MemoryId::HOST,
        }
    }
}
