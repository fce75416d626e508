//! Heap memory that stands in for device and pinned memory.

use std::alloc::Layout;

use crate::error::{Error, Result};

fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.max(1), 256).ok()
}

pub(super) fn allocate(bytes: usize) -> Result<u64> {
    // SAFETY: the layout's size is not zero.
    let block = layout(bytes).map(|layout| unsafe { std::alloc::alloc(layout) });
    let exhausted = || Error::out_of_host_memory(bytes);
    block.filter(|block| !block.is_null()).map(|block| block as u64).ok_or_else(exhausted)
}

/// # Safety
/// The block must come from `allocate(bytes)` and be unused.
pub(super) unsafe fn free(address: u64, bytes: usize) {
    // SAFETY: by the caller's promise, this is the block's layout.
    unsafe { std::alloc::dealloc(address as *mut u8, layout(bytes).expect("it was allocated")) }
}
