//! Cuts a launch along its first axis: so that it fits a device, so that several devices share it,
//! or so that its upload, its kernel and a later download overlap.

use super::{PIECE_BYTES, Planner};
use crate::ir::{Access, Accesses, Action, Deps, Launch, MemoryId, NodeId, Work};
use crate::kernel::Binding;
use crate::kernel::abi::{EXTENT, ORIGIN};

/// Smaller uploads gain less from overlap than the extra launches cost.
const MIN_UPLOAD_BYTES: usize = 2 * PIECE_BYTES;
/// Even with very wide elements, fewer work-items than this are not worth cutting for speed.
const MIN_ITEMS: u64 = 1 << 14;
/// More chunks shorten the pipeline's fill and drain, but delay its later stages on the host.
const TARGET_CHUNKS: usize = 32;
/// A larger chunk only lengthens that fill and drain.
const MAX_CHUNK_BYTES: usize = 256 << 20;
/// Below this, the start of each copy takes a noticeable share of the link's time.
const EFFICIENT_CHUNK_BYTES: usize = 16 << 20;
/// With fewer on the device at once, uploads wait for write-backs to make room.
const MIN_RESIDENT_CHUNKS: usize = 8;
/// Enough to even out devices of unlike speed.
const CHUNKS_PER_DEVICE: usize = 4;
/// A device gets through less than this sooner than another would hear of it.
const MIN_SHARE_BYTES: usize = PIECE_BYTES;

/// For a launch that passes through this much memory.
fn fitting_chunk_bytes(room: usize) -> usize {
    let wanted = (room / TARGET_CHUNKS).clamp(EFFICIENT_CHUNK_BYTES, MAX_CHUNK_BYTES);
    wanted.min(room / MIN_RESIDENT_CHUNKS)
}

/// Where a launch may run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    pub(crate) devices: usize,
    /// That of the first of them.
    pub(crate) memory: MemoryId,
    /// The least that any of them has for its data.
    pub(crate) room: usize,
}

impl Planner {
    /// The length of a chunk along the launch's first axis, if it must be cut or cutting pays.
    pub(crate) fn chunk_length(
        &self,
        launch: &Launch,
        accesses: &[Access],
        Target { devices, memory, room }: Target,
    ) -> Option<usize> {
        let (mut own_bytes, mut shared_bytes, mut widest) = (0, 0, 0);
        for (index, access) in accesses.iter().enumerate() {
            let bytes = self.backings.region(access).bytes();
            // Every write must belong to exactly one chunk, and no access may be both cut and whole.
            match is_own(launch, index) {
                true if uses(launch, index).all(|binding| binding.own) => {
                    (own_bytes, widest) = (own_bytes + bytes, widest.max(bytes))
                }
                // A token has no bytes to write.
                false if !access.mode.writes() || bytes == 0 => shared_bytes += bytes,
                _ => return None,
            }
        }
        let is_large = launch.extent().iter().product::<u64>() >= MIN_ITEMS;
        let length = launch.extent()[0] as usize;
        let row_bytes = own_bytes.checked_div(length).filter(|&bytes| bytes > 0)?;

        let is_whole = |access| devices == 1 && self.backings.is_whole(access, memory);
        let to_fit = (own_bytes + shared_bytes > room / 2 && !accesses.iter().all(is_whole))
            .then(|| room.checked_sub(shared_bytes).filter(|&left| left >= row_bytes))
            .flatten()
            .map(|left| fitting_chunk_bytes(left) / row_bytes)
            // So that the chunks of launches with unlike elements lie within each other.
            .map(|rows| 1 << rows.max(1).ilog2());
        let to_gain = if !is_large {
            None
        } else if devices > 1 {
            let chunks = (devices * CHUNKS_PER_DEVICE).min(own_bytes / MIN_SHARE_BYTES);
            Some(length.div_ceil(chunks.max(1)))
        } else {
            let own = accesses.iter().enumerate().filter(|(index, _)| is_own(launch, *index));
            let upload_bytes = || own.map(|(_, it)| self.missing_bytes(it, memory)).sum::<usize>();
            let chunk_bytes = (widest / TARGET_CHUNKS).max(1).next_multiple_of(PIECE_BYTES);
            let overlaps = to_fit.is_none() && memory != MemoryId::HOST && widest >= PIECE_BYTES;
            (overlaps && upload_bytes() >= MIN_UPLOAD_BYTES)
                .then(|| (chunk_bytes / (widest / length)).max(1))
        };
        to_fit.into_iter().chain(to_gain).min().filter(|&chunk| chunk < length)
    }

    /// Inserts the chunks, which have yet to be planned, and returns them.
    pub(crate) fn cut(
        &mut self,
        launch: &Launch,
        accesses: &[Access],
        hazards: &[NodeId],
        chunk_length: usize,
    ) -> Deps {
        let (length, axis) = (launch.extent()[0] as usize, 3 - usize::from(launch.rank));
        let mut chunks = Deps::new();
        for start in (0..length).step_by(chunk_length) {
            let end = length.min(start + chunk_length);
            let mut parts = Accesses::from(accesses);
            for (_, part) in
                parts.iter_mut().enumerate().filter(|(index, _)| is_own(launch, *index))
            {
                let region = self.backings.region(part);
                let (first, step) = (region.start[axis], region.extent()[axis] / length);
                part.part = Some(Box::new(
                    region.with_axis(axis, first + start * step..first + end * step),
                ));
            }
            let mut chunk = launch.clone();
            (chunk.record[ORIGIN], chunk.record[EXTENT]) = (start as u64, (end - start) as u64);
            let work = Work { deps: hazards.into(), action: Action::Launch(chunk) };
            chunks.push(self.insert_with(parts, work));
        }
        chunks
    }
}

fn uses(launch: &Launch, access: usize) -> impl Iterator<Item = &Binding> {
    launch.bindings.iter().filter(move |binding| usize::from(binding.access) == access)
}

fn is_own(launch: &Launch, access: usize) -> bool {
    uses(launch, access).any(|binding| binding.own)
}
