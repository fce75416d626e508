//! Hides the cost of memory that another core used last.

/// Starts fetching `items[index]` for writing, if it lies within the vector's capacity.
///
/// Tasks pass between cores through a vector, and on a server each of its cache lines takes over
/// 100 ns to change hands.
#[inline]
pub(crate) fn for_write<T>(items: &Vec<T>, index: usize) {
    #[cfg(target_arch = "x86_64")]
    if index < items.capacity() {
        for offset in (0..size_of::<T>()).step_by(64) {
            let line = items.as_ptr().wrapping_add(index).cast::<u8>().wrapping_add(offset);
            // SAFETY: a prefetch has no effect on memory, and cannot fault.
            unsafe {
                std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags))
            };
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (items, index);
}
