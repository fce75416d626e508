//! Plans a copy that moves each box of its source straight from a memory where it is current.

use smallvec::{SmallVec, smallvec};

use super::stale::StaleBoxes;
use super::{PIECE_BYTES, Planner, Replica};
use crate::ir::{Access, Action, Deps, Mode, NodeId, Route, Space, Work};
use crate::region::Region;

/// A box of the source, and where it comes from. Zeros come from nowhere.
type Piece = (Region, Option<Space>);

impl Planner {
    /// Returns the task's action: the copy itself if the device can do it in one go, and otherwise
    /// a join of its pieces.
    pub(super) fn plan_copy(
        &mut self,
        task: NodeId,
        accesses: &[Access],
        route: Route,
        deps: &mut Deps,
    ) -> Action {
        let hazards = deps.len();
        for (index, access) in accesses.iter().enumerate() {
            if index != route.source && index != route.destination {
                self.prepare(access, index, None, deps, hazards);
                self.note_write(task, access, self.compute);
            }
        }
        let pieces = self.pieces(accesses, route, deps);
        let (source, destination) = (&accesses[route.source], &accesses[route.destination]);
        self.note_write(task, destination, route.into);
        if let [(_, Some(from))] = pieces[..]
            && self.is_direct(accesses, Route { from, ..route })
        {
            return Action::Copy(Route { from, ..route });
        }

        let (read, written) = (self.region(source), self.region(destination));
        let part = |access: &Access, mode, region| Access {
            buffer: access.buffer,
            mode,
            part: Some(Box::new(region)),
        };
        let before = std::mem::take(deps);
        for (piece, from) in pieces {
            let ends = smallvec![
                part(destination, Mode::Overwrite, piece.moved(&read, &written)),
                part(source, Mode::Read, piece),
            ];
            let copy = |from| Action::Copy(Route { destination: 0, source: 1, from, ..route });
            let work = Work { deps: before.clone(), action: from.map_or(Action::Zero, copy) };
            deps.push(self.insert_with(ends, work));
        }
        Action::Join
    }

    /// Cuts the source up, and depends on the copies into it that are under way.
    fn pieces(&self, accesses: &[Access], route: Route, deps: &mut Deps) -> SmallVec<[Piece; 1]> {
        let (source, into) = (&accesses[route.source], route.into);
        let mut by_space = [StaleBoxes::default(), StaleBoxes::default()];
        self.buffers[source.buffer.index()].replicas.visit(source.part(), |region, replicas| {
            let from = if replicas.get(into) == Replica::Stale { into.other() } else { into };
            if let Replica::After(node) = replicas.get(from)
                && node.is_inserted()
                && deps.last() != Some(&node)
            {
                deps.push(node);
            }
            let is_zeroed = replicas.pristine && into == Space::Device;
            by_space[from as usize].add(region, Replica::Current, is_zeroed);
        });
        let mut pieces = SmallVec::new();
        for (from, boxes) in [Space::Host, Space::Device].into_iter().zip(by_space) {
            let is_direct = self.is_direct(accesses, Route { from, ..route });
            for found in boxes.into_boxes() {
                let limit = if is_direct || found.pristine { usize::MAX } else { PIECE_BYTES };
                let from = (!found.pristine).then_some(from);
                found.region.pieces(limit, &mut |piece| pieces.push((piece, from)));
            }
        }
        pieces
    }

    /// Whether the device does all of the work.
    fn is_direct(&self, accesses: &[Access], route: Route) -> bool {
        match route.host_end() {
            Some(end) => self.buffers[accesses[end].buffer.index()].pinned,
            None => route.into == Space::Device,
        }
    }
}
