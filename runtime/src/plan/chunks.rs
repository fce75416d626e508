//! Cuts a launch that waits for a large upload along its first axis, so that the upload, the kernel
//! and a later download overlap.

use super::{PIECE_BYTES, Planner, Replica};
use crate::ir::{Access, Accesses, Action, Deps, Launch, NodeId, Space, Work};
use crate::kernel::Binding;
use crate::kernel::abi::{EXTENT, ORIGIN};

/// Smaller uploads gain less from overlap than the extra launches cost.
const MIN_UPLOAD_BYTES: usize = 2 * PIECE_BYTES;
/// More chunks shorten the pipeline's fill and drain, but delay its later stages on the host.
const TARGET_CHUNKS: usize = 32;

impl Planner {
    /// The length of a chunk along the launch's first axis, if cutting pays.
    pub(super) fn chunk_length(&self, launch: &Launch, accesses: &[Access]) -> Option<usize> {
        // Even with very wide elements, fewer work-items than this are not worth cutting.
        if self.compute == Space::Host || launch.extent().iter().product::<u64>() < 1 << 14 {
            return None;
        }
        let (mut upload_bytes, mut widest) = (0, 0);
        for binding in launch.bindings.iter().filter(|binding| binding.own) {
            let access = &accesses[usize::from(binding.access)];
            widest = widest.max(self.region(access).bytes());
            if access.mode.reads() && widest >= PIECE_BYTES {
                self.buffers[access.buffer.index()].replicas.visit(
                    access.part(),
                    |region, replicas| {
                        if replicas.get(Space::Device) == Replica::Stale && !replicas.pristine {
                            upload_bytes += region.bytes();
                        }
                    },
                );
            }
        }
        // Every write must belong to exactly one chunk, and no access may be both cut and whole.
        let cuttable = |(index, access): (usize, &Access)| match is_own(launch, index) {
            true => uses(launch, index).all(|binding| binding.own),
            false => !access.mode.writes(),
        };
        if upload_bytes < MIN_UPLOAD_BYTES || !accesses.iter().enumerate().all(cuttable) {
            return None;
        }
        let length = launch.extent()[0] as usize;
        let chunk_bytes = (widest / TARGET_CHUNKS).max(1).next_multiple_of(PIECE_BYTES);
        Some((chunk_bytes / (widest / length)).max(1)).filter(|&chunk| chunk < length)
    }

    /// Inserts the chunks and their copies, and returns the chunks.
    pub(super) fn plan_chunks(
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
                let region = self.region(part);
                let (first, step) = (region.start[axis], region.extent()[axis] / length);
                part.part = Some(Box::new(
                    region.with_axis(axis, first + start * step..first + end * step),
                ));
            }
            let (mut chunk, mut deps) = (launch.clone(), Deps::from(hazards));
            (chunk.record[ORIGIN], chunk.record[EXTENT]) = (start as u64, (end - start) as u64);
            for (index, part) in parts.iter().enumerate() {
                self.prepare(part, index, Some(&mut chunk), &mut deps, hazards.len());
            }
            let id = self.insert_with(parts.clone(), Work { deps, action: Action::Launch(chunk) });
            parts.iter().for_each(|part| self.note_write(id, part, Space::Device));
            chunks.push(id);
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
