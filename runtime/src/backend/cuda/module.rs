//! A loaded kernel, and the geometry and parameters of its launches.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys;

use super::control::LaunchParameter;
use super::driver::cu;
use crate::backend::{Call, Kernel};
use crate::error::Result;
use crate::kernel::abi::{EXTENT, TAG};
use crate::kernel::program::table_records;

/// As `entry.cu` promises in its launch bounds.
pub(super) const BLOCK_THREADS: u64 = 256;
/// Several times what any GPU runs at once.
const AMPLE_BLOCKS: u64 = 8192;
const ITEMS_PER_THREAD: u64 = 16;
const MAX_GRID: [u64; 3] = [i32::MAX as u64, 65_535, 65_535];

pub(super) struct Module {
    handle: sys::CUmodule,
    single: sys::CUfunction,
    merged: sys::CUfunction,
    /// Null if a record leaves no room for its further parameter.
    pub(super) round_trip: sys::CUfunction,
    /// Sets a graph's first serial.
    pub(super) begin: sys::CUfunction,
    rank: usize,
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
            let words = kernel.translation.record_words;
            let mut module = Self {
                handle,
                single: null_mut(),
                merged: null_mut(),
                round_trip: null_mut(),
                begin: null_mut(),
                rank: kernel.def.rank,
                table_words: words * table_records(words),
                can_fault: kernel.translation.can_fault,
            };
            // Left to its first launch, loading a function could wait for kernels that are running.
            let function = |name: &CStr| -> Result<sys::CUfunction> {
                let function = cu!(cuModuleGetFunction(=> handle, name.as_ptr()))?;
                cu!(cuFuncLoad(function)).map(|()| function)
            };
            (module.single, module.merged, module.begin) =
                (function(c"ab_single")?, function(c"ab_merged")?, function(c"ab_begin")?);
            if table_records(words) > 1 {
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
        let [columns, rows, _] = extent;
        let width = columns.next_power_of_two().min(BLOCK_THREADS);
        let block = [width, rows.next_power_of_two().min(BLOCK_THREADS / width), 1];
        let mut grid: [u32; 3] = std::array::from_fn(|axis| {
            extent[axis].div_ceil(block[axis]).min(MAX_GRID[axis]) as u32
        });
        // Once the device is full several times over, each thread takes a few work-items, which
        // spreads the cost of starting it.
        let blocks = grid.iter().map(|&blocks| u64::from(blocks)).product::<u64>();
        let mut spare = (blocks / AMPLE_BLOCKS).clamp(1, ITEMS_PER_THREAD) as u32;
        for blocks in &mut grid {
            let step = spare.min(*blocks);
            (*blocks, spare) = (blocks.div_ceil(step), spare / step);
        }
        let mut function = self.single;
        if calls.len() > 1 {
            (function, grid[2]) = (self.merged, calls.len() as u32);
        }
        Geometry { function, grid, block: block.map(|threads| threads as u32), shared_bytes: 0 }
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

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: modules go with their back end, when nothing is running.
        let _ = unsafe { cu!(cuModuleUnload(self.handle)) };
    }
}
