//! Gathers stale boxes into as few copies as pipelining allows.

use smallvec::SmallVec;

use super::{PIECE_BYTES, Replica};
use crate::ir::Deps;
use crate::region::Region;

pub(super) struct StaleBox {
    pub(super) region: Region,
    /// Of the source.
    pub(super) producers: Deps,
    pub(super) pristine: bool,
}

#[derive(Default)]
pub(super) struct StaleBoxes(SmallVec<[StaleBox; 1]>);

impl StaleBoxes {
    /// Boxes must come in memory order.
    pub(super) fn add(&mut self, region: Region, source: Replica, pristine: bool) {
        let mut new = StaleBox { region, producers: Deps::new(), pristine };
        if let Replica::After(producer) = source {
            new.producers.push(producer);
        }
        while let Some(last) = self.0.last_mut()
            && last.pristine == new.pristine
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
