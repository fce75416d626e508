//! A loaded kernel, and the geometry and parameters of its launches.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys;

use super::control::LaunchParameter;
use super::driver::cu;
use crate::backend::{Call, Kernel};
use crate::error::Result;
use crate::kernel::abi::{Blocks, EXTENT, TAG};

/// As `entry.cu` promises in its launch bounds.
pub(super) const BLOCK_THREADS: u64 = 256;
/// Several times what any GPU runs at once.
const AMPLE_BLOCKS: u64 = 8192;
const ITEMS_PER_THREAD: u64 = 16;
const MAX_GRID: [u64; 3] = [i32::MAX as u64, 65_535, 65_535];

pub(super) struct Module {
    handle: sys::CUmodule,
    single: sys::CUfunction,
    /// Null if its launches are never merged.
    merged: sys::CUfunction,
    /// Null if a record leaves no room for its further parameter, or the blocks are not ours to shape.
    pub(super) round_trip: sys::CUfunction,
    /// Sets a graph's first serial.
    pub(super) begin: sys::CUfunction,
    rank: usize,
    blocks: Blocks,
    table_words: usize,
    pub(super) can_fault: bool,
}

/// Everything about a launch but its stream.
pub(super) struct Geometry {
    pub(super) function: sys::CUfunction,
    pub(super) grid: [u32; 3],
    pub(super) block: [u32; 3],
    pub(super) shared_bytes: u32,
}

impl Module {
    pub(super) fn load(kernel: &Kernel) -> Result<Self> {
        // SAFETY: the image is a whole cubin, and the names are those of `entry.cu`.
        unsafe {
            let handle = cu!(cuModuleLoadData(=> kernel.image.as_ptr().cast()))?;
            let (blocks, records) = (kernel.translation.blocks, kernel.translation.table_records());
            let mut module = Self {
                handle,
                single: null_mut(),
                merged: null_mut(),
                round_trip: null_mut(),
                begin: null_mut(),
                rank: kernel.def.rank,
                blocks,
                table_words: kernel.translation.record_words * records,
                can_fault: kernel.translation.can_fault,
            };
            // Left to its first launch, loading a function could wait for kernels that are running.
            let function = |name: &CStr| -> Result<sys::CUfunction> {
                let function = cu!(cuModuleGetFunction(=> handle, name.as_ptr()))?;
                cu!(cuFuncLoad(function)).map(|()| function)
            };
            (module.single, module.begin) = (function(c"ab_single")?, function(c"ab_begin")?);
            if records > 1 {
                module.merged = function(c"ab_merged")?;
            }
            if records > 1 && blocks.group.is_none() {
                module.round_trip = function(c"ab_round_trip")?;
            }
            Ok(module)
        }
    }

    pub(super) fn geometry(&self, calls: &[Call<'_>]) -> Geometry {
        let mut extent = [1; 3];
        for call in calls {
            let lengths = call.record[EXTENT..EXTENT + self.rank].iter().rev();
            extent.iter_mut().zip(lengths).for_each(|(most, &length)| *most = length.max(*most));
        }
        let (mut grid, block) = cover(extent, self.rank, self.blocks);
        let mut function = self.single;
        if calls.len() > 1 {
            (function, grid[2]) = (self.merged, calls.len() as u32);
        }
        Geometry { function, grid, block, shared_bytes: 0 }
    }

    #[inline]
    pub(super) fn needs_workspace(&self, calls: &[Call<'_>]) -> bool {
        self.blocks.most.is_some() && self.geometry(calls).grid != [1; 3]
    }

    /// The parameter list, which points into `shared`, and into `calls` or, for a merged launch,
    /// `table`.
    pub(super) fn parameters(
        &self,
        shared: &LaunchParameter,
        calls: &[Call<'_>],
        table: &mut Vec<u64>,
    ) -> [*mut c_void; 2] {
        let mut words = calls[0].record;
        if calls.len() > 1 {
            table.clear();
            for call in calls {
                let tag = table.len() + TAG;
                table.extend_from_slice(call.record);
                table[tag] |= u64::from(call.after) << 24;
            }
            // The driver reads the whole of the declared parameter.
            table.resize(self.table_words, 0);
            words = table;
        }
        [std::ptr::from_ref(shared).cast_mut().cast(), words.as_ptr().cast_mut().cast()]
    }
}

/// The grid and the block for an extent whose last axis comes first.
fn cover(extent: [u64; 3], rank: usize, demands: Blocks) -> ([u32; 3], [u32; 3]) {
    let (tile, block) = match demands.group {
        Some(size) => {
            let along = |axis: usize| rank.checked_sub(axis + 1).map_or(1, |at| size[at] as u64);
            (std::array::from_fn(along), [size.iter().product::<usize>() as u64, 1, 1])
        }
        None => {
            let width = extent[0].next_power_of_two().min(BLOCK_THREADS);
            let rows = if demands.most.is_some() { BLOCK_THREADS } else { extent[1] };
            let height = rows.next_power_of_two().min(BLOCK_THREADS / width);
            // At rank 1 a block's rows would all run the same work-items.
            let is_flat = demands.most.is_some() && rank == 1;
            let block = if is_flat { [BLOCK_THREADS, 1, 1] } else { [width, height, 1] };
            (block, block)
        }
    };
    let mut grid: [u64; 3] =
        std::array::from_fn(|axis| extent[axis].div_ceil(tile[axis]).min(MAX_GRID[axis]));
    if let Some(mut room) = demands.most {
        // Threads stride along rows where they can, which is the cheapest way on.
        for blocks in grid.iter_mut().rev() {
            // Equal shares, and one block to store the identity if there is nothing to reduce.
            *blocks = blocks.div_ceil(blocks.div_ceil(room).max(1)).max(1);
            room /= *blocks;
        }
    } else if demands.group.is_none() {
        // Once the device is full several times over, each thread takes a few work-items, which
        // spreads the cost of starting it.
        let mut spare = (grid.iter().product::<u64>() / AMPLE_BLOCKS).clamp(1, ITEMS_PER_THREAD);
        for blocks in &mut grid {
            let step = spare.min(*blocks);
            (*blocks, spare) = (blocks.div_ceil(step), spare / step);
        }
    }
    (grid.map(|blocks| blocks as u32), block.map(|threads| threads as u32))
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: modules go with their back end, when nothing is running.
        let _ = unsafe { cu!(cuModuleUnload(self.handle)) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reduction_has_full_blocks_and_fits_its_workspace() {
        let lengths = [0, 1, 3, 256, 257, 4096, 100_003, 1 << 34];
        for most in [1, 7, 4096] {
            for (columns, rows) in lengths.into_iter().flat_map(|a| lengths.map(|b| (a, b))) {
                for (extent, rank) in
                    [([columns, 1, 1], 1), ([columns, rows, 1], 2), ([columns, 5, rows], 3)]
                {
                    let (grid, block) =
                        cover(extent, rank, Blocks { most: Some(most), ..Blocks::default() });
                    assert!((1..=most).contains(&grid.map(u64::from).iter().product()), "{grid:?}");
                    assert_eq!(block.iter().product::<u32>(), 256);
                    assert!(rank > 1 || block[1] == 1);
                }
            }
        }
    }

    #[test]
    fn a_work_group_is_one_flat_block() {
        let demands = Blocks { group: Some([4, 64, 1]), ..Blocks::default() };
        assert_eq!(cover([130, 9, 1], 2, demands), ([3, 3, 1], [256, 1, 1]));
    }
}
