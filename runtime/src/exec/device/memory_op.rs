//! Copies and zeroings, and how lowering should see each.

use crate::backend::Transfer;
use crate::ir::Space;
use crate::lower::{Item, LINK_BYTES_PER_NANO, Lane, MEMORY_BYTES_PER_NANO, Nanos};
use crate::region::Span;

/// Copies up to this size stay on the stream of their kernel, which saves a wait.
pub(in crate::exec) const SMALL_COPY_BYTES: usize = 256 << 10;
/// One block of a kernel copies this much across the bus sooner than a copy engine would start.
const RIDER_BYTES: usize = 8 << 10;
const CALL_NANOS: Nanos = 3_000;

/// An operation on memory alone.
pub(in crate::exec) enum MemoryOp {
    Copy(Transfer),
    FromPeer(Transfer),
    Zero(Span),
}

impl MemoryOp {
    pub(super) fn item(&self) -> Item {
        let (lane, nanos, rides_into) = match self {
            Self::Zero(span) => (Lane::Pool, span.bytes() / MEMORY_BYTES_PER_NANO, None),
            Self::Copy(Transfer { from, into, source, .. }) if from == into => {
                (Lane::Pool, 2 * source.bytes() / MEMORY_BYTES_PER_NANO, None)
            }
            Self::Copy(Transfer { into, destination, source, .. })
            | Self::FromPeer(Transfer { into, destination, source, .. }) => {
                let bytes = source.bytes();
                let own_lane = if *into == Space::Device { Lane::Upload } else { Lane::Download };
                let lane = if bytes <= SMALL_COPY_BYTES { Lane::Pool } else { own_lane };
                let rides = matches!(self, Self::Copy(_))
                    && bytes <= RIDER_BYTES
                    && source.is_contiguous()
                    && destination.is_contiguous();
                (lane, bytes / LINK_BYTES_PER_NANO, rides.then_some(*into))
            }
        };
        Item::Other { lane, nanos: Some(CALL_NANOS + nanos as Nanos), rides_into }
    }
}
