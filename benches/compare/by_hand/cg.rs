//! Conjugate gradients by hand: three launches an iteration on one stream, and one wait at the end.

use anyhow::Result;

use super::driver::{DeviceMemory, Gpu};
use crate::method::{self, Sample};
use crate::workloads::cg::Cg;

/// As in `peers/cg.cuh`.
const BLOCK: [u32; 2] = [256, 1];
const MOST_BLOCKS: u32 = 4096;
/// Up to this many blocks, dot products are left in parts, as the library leaves them.
const MOST_PARTS: usize = 512;

pub(crate) fn measure_cg(gpu: &Gpu, Cg { side, iterations }: Cg) -> Result<Sample> {
    let lengths = [side * side; 4].into_iter().chain([MOST_PARTS, MOST_PARTS, 1, 1]);
    let memory = lengths.map(|length| DeviceMemory::of_bytes(length * size_of::<f64>()));
    let memory = memory.collect::<Result<Vec<_>>>()?;
    let [x, r, p, q, pq, parts, rr, rr_next] = std::array::from_fn(|index| memory[index].at(0));
    let is_in_parts = side * side.div_ceil(BLOCK[0] as usize) <= MOST_PARTS;
    let [apply, advance, redirect] = match is_in_parts {
        true => ["cg_apply_in_parts", "cg_advance_in_parts", "cg_redirect_in_parts"],
        false => ["cg_apply", "cg_advance", "cg_redirect"],
    }
    .map(|name| gpu.function(name));
    let (start, apply, advance, redirect) =
        (gpu.function("cg_start")?, apply?, advance?, redirect?);

    let (stream, n, across) = (gpu.streams[0], side as u64, (side as u32).div_ceil(BLOCK[0]));
    let whole = [across, side as u32];
    let summing = [across, whole[1].min(MOST_BLOCKS / across)];
    let mut solution = vec![0.0_f64; side * side];
    method::repeat(|| {
        // SAFETY: these are the kernel's arguments, and the memory outlives the wait.
        unsafe { stream.launch_with(start, whole, BLOCK, &mut [n, x, r, p, rr]) }?;
        stream.synchronize()?;
        let lap = method::time(|| {
            for [rr, next] in [[rr, rr_next], [rr_next, rr]].into_iter().cycle().take(iterations) {
                let squares = if is_in_parts { parts } else { next };
                // SAFETY: as above. A kernel without a sixth parameter ignores that argument.
                unsafe {
                    stream.launch_with(apply, summing, BLOCK, &mut [n, p, q, pq])?;
                    stream.launch_with(
                        advance,
                        summing,
                        BLOCK,
                        &mut [n, rr, pq, p, q, x, r, squares],
                    )?;
                    stream.launch_with(redirect, whole, BLOCK, &mut [n, rr, next, r, p, parts])?;
                }
            }
            stream.synchronize().map(|()| 0)
        })?;
        // SAFETY: the vector has the size of `x`, and the copy is awaited at once.
        unsafe { stream.download(solution.as_mut_slice(), x) }?;
        stream.synchronize()?;
        Ok((lap, solution.iter().sum()))
    })
}
