//! Gathers stale boxes into as few copies as pipelining allows.

use smallvec::SmallVec;

use super::PIECE_BYTES;
use crate::ir::{Deps, MemoryId, NodeId};
use crate::region::Region;

pub(super) struct StaleBox {
    pub(super) region: Region,
    /// Zeros come from nowhere.
    pub(super) from: Option<MemoryId>,
    /// Of the source.
    pub(super) producers: Deps,
}

#[derive(Default)]
pub(super) struct StaleBoxes(SmallVec<[StaleBox; 1]>);

impl StaleBoxes {
    /// Boxes must come in memory order.
    pub(super) fn add(&mut self, region: Region, from: Option<MemoryId>, producer: Option<NodeId>) {
        let mut new = StaleBox { region, from, producers: producer.into_iter().collect() };
        while let Some(last) = self.0.last_mut()
            && last.from == new.from
            && let Some(joined) = last.region.extended_by(&new.region)
            // A large copy should not wait for the producers of its neighbour.
            && (joined.bytes() <= PIECE_BYTES || last.producers == new.producers)
        {
            last.region = joined;
            if last.producers != new.producers {
                last.producers.append(&mut new.producers);
            }
            new = self.0.pop().expect("the last box was just seen");
        }
        self.0.push(new);
    }

    pub(super) fn into_boxes(self) -> impl Iterator<Item = StaleBox> {
        self.0.into_iter()
    }
}
