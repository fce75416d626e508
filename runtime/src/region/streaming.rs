//! Copies that write past the caches.
//!
//! An ordinary store first reads its cache line, so a copy moves three bytes over the memory bus for
//! every two that these move. The C library does the same only for copies that outgrow the cache,
//! and cannot know that many of ours run at once.

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[cfg(target_arch = "x86_64")]
pub(super) unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};

    type Line = [__m128i; 4];
    let head = to.align_offset(size_of::<Line>()).min(bytes);
    let lines = (bytes - head) / size_of::<Line>();
    let tail = head + lines * size_of::<Line>();
    // SAFETY: the head, the aligned lines and the tail make up the range. The fence orders the
    // streamed stores before whatever announces the copy.
    unsafe {
        std::ptr::copy_nonoverlapping(from, to, head);
        for line in 0..lines {
            let parts = from.add(head).cast::<Line>().add(line).read_unaligned();
            let line = to.add(head).cast::<Line>().add(line).cast::<__m128i>();
            (0..4).for_each(|part| _mm_stream_si128(line.add(part), parts[part]));
        }
        _mm_sfence();
        std::ptr::copy_nonoverlapping(from.add(tail), to.add(tail), bytes - tail);
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) use std::ptr::copy_nonoverlapping as copy;

#[cfg(test)]
mod tests {
    #[test]
    fn every_length_is_copied_at_every_alignment() {
        let source = Vec::from_iter(1..=255u8);
        for (start, len) in (0..64).flat_map(|start| (0..200).map(move |len| (start, len))) {
            let (mut actual, mut expected) = ([0; 300], [0; 300]);
            expected[start..start + len].copy_from_slice(&source[3..3 + len]);
            // SAFETY: both ranges lie within their arrays.
            unsafe { super::copy(source[3..].as_ptr(), actual[start..].as_mut_ptr(), len) };
            assert_eq!(actual, expected);
        }
    }
}
