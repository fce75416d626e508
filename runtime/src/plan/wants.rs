//! Decides what backings a task needs on a device.

use smallvec::SmallVec;

use super::backings::{BackingIds, Backings};
use crate::ir::{BufferId, DeviceId};
use crate::region::{Region, Shape, Span};

/// Blocks are aligned to this, and so are buffers.
const ALIGNMENT: u64 = 256;

/// A region that must lie in one backing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Want {
    pub(crate) buffer: BufferId,
    pub(crate) shape: Shape,
    pub(crate) region: Region,
    /// Its rows must lie as in the buffer, since the task cannot be told otherwise.
    pub(crate) keeps_pitch: bool,
}

pub(crate) type Wants = SmallVec<[Want; 4]>;

impl Want {
    /// Where it would be in a block at `address`.
    pub(crate) fn span_at(&self, address: u64) -> Span {
        let natural = Span::new(0, self.shape, &self.region);
        match self.keeps_pitch || natural.is_contiguous() {
            // The buffer may be seen as elements of any alignment.
            true => Span { address: address + natural.address % ALIGNMENT, ..natural },
            false => natural.packed_at(address),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        if self.is_whole() { self.region.bytes() } else { self.span_at(0).end() as usize }
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.region == Region::whole(self.shape)
    }

    pub(crate) fn whole(self) -> Self {
        Self { region: Region::whole(self.shape), ..self }
    }
}

/// Joins wants that overlap, since backings cannot.
pub(crate) fn join_overlapping(wants: impl Iterator<Item = Want>) -> Wants {
    let mut joined = Wants::new();
    for mut want in wants {
        let overlaps =
            |a: &Want, b: &Want| a.buffer == b.buffer && a.region.intersection(&b.region).is_some();
        while let Some(position) = joined.iter().position(|other| overlaps(&want, other)) {
            let other = joined.swap_remove(position);
            want.region = want.region.hull(&other.region);
            want.keeps_pitch |= other.keeps_pitch;
        }
        joined.push(want);
    }
    joined
}

impl Backings {
    /// The wants that no backing serves, and the backings that are in their way. Evicting those may
    /// leave further wants unserved.
    pub(crate) fn unserved(&self, device: DeviceId, wants: &[Want]) -> (Wants, BackingIds) {
        let (mut unserved, mut in_the_way) = (Wants::new(), BackingIds::new());
        for want in wants {
            let found = self.within(want.buffer, device, Some(&want.region));
            let serves = matches!(found[..], [id]
                if self[id].region.hull(&want.region) == self[id].region
                    && !(want.keeps_pitch && self[id].is_packed));
            if !serves {
                unserved.push(*want);
                in_the_way.extend(found);
            }
        }
        in_the_way.sort_unstable();
        in_the_way.dedup();
        (unserved, in_the_way)
    }

    /// Widens wants to their whole buffers, which later tasks then find in place, as far as that
    /// pushes out nothing much. `room` is what is free or about to be.
    pub(crate) fn widen(&self, device: DeviceId, wants: &mut Wants, room: usize, budget: usize) {
        if wants.iter().all(Want::is_whole) {
            return;
        }
        let is_fresh = |want: &Want| !self.has_any(want.buffer, device);
        let total = |wants: &Wants| wants.iter().map(Want::bytes).fold(0, usize::saturating_add);
        let widened = |wants: &Wants, is_chosen: &dyn Fn(&Want) -> bool| {
            let widen = |want: &Want| if is_chosen(want) { want.whole() } else { *want };
            join_overlapping(wants.iter().map(widen))
        };
        let all = widened(wants, &is_fresh);
        let modest = widened(wants, &|want| is_fresh(want) && want.whole().bytes() <= budget / 16);
        if total(&all) <= room {
            *wants = all;
        } else if total(&modest) <= budget / 2 {
            *wants = modest;
        }
    }
}
