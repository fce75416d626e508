//! The memory through which kernels report faults, order their own blocks and signal the host.
//! `header.cu` and `entry.cu` are the other side.

use std::sync::atomic::{AtomicU64, Ordering};

use cudarc::driver::sys;

use super::driver::cu;
use crate::backend::{Failure, MAX_STREAMS, SERIALS_PER_STREAM, Transfer};
use crate::error::Result;
use crate::kernel::abi::Fault;

const SERIALS: usize = MAX_STREAMS * SERIALS_PER_STREAM as usize;
/// Words for graphs' first serials. Word 0 stays zero, for launches outside graphs.
pub(super) const BASE_WORDS: usize = 4096;
/// `AbCounters`, one for each stream.
const COUNTER_WORDS: usize = 64;
/// The device's words: the counters, the bases, then a claim for each serial.
const BASES_AT: usize = MAX_STREAMS * COUNTER_WORDS;
const CLAIMS_AT: usize = BASES_AT + BASE_WORDS;

/// The fault that `status.cu` reports.
const STATUS_CODE: u32 = !0;

/// Between the streams' flags.
const CACHE_LINE: usize = 64;

/// `AbLaunch`, the first parameter of every entry point.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(super) struct LaunchParameter {
    claims: u64,
    faults: u64,
    pub(super) base: u64,
    counters: u64,
    counted: u32,
    brief: u32,
}

impl LaunchParameter {
    pub(super) fn with_brief(self, brief: bool) -> Self {
        Self { brief: brief.into(), ..self }
    }
}

/// `AbRoundTrip`.
#[repr(C)]
pub(super) struct RoundTripParameter {
    /// The destination, source and length of the upload and of the download.
    copies: [[u64; 3]; 2],
    flag: u64,
    value: u64,
}

/// A word of pinned memory, and the value that it reaches when a launch has done all its work.
#[derive(Clone, Copy)]
pub(super) struct Signal {
    flag: u64,
    value: u64,
}

impl Signal {
    pub(super) fn parameter(self, transfers: [Option<Transfer>; 2]) -> RoundTripParameter {
        let describe = |Transfer { destination, source, .. }| {
            [destination.address, source.address, source.bytes() as u64]
        };
        RoundTripParameter {
            copies: transfers.map(|transfer| transfer.map_or([0; 3], describe)),
            flag: self.flag,
            value: self.value,
        }
    }

    /// # Safety
    /// The [`Control`] that it came from must be alive.
    pub(super) unsafe fn is_raised(self) -> bool {
        // SAFETY: the word is aligned, and the device writes it whole.
        unsafe { AtomicU64::from_ptr(self.flag as *mut u64) }.load(Ordering::Acquire) >= self.value
    }
}

/// `AbFault`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Entry {
    code: u32,
    details: [u64; 2],
}

/// Each part is allocated when the first kernel that needs it is loaded.
#[derive(Default)]
pub(super) struct Control {
    words: u64,
    faults: u64,
    flags: u64,
    signals: u64,
    /// Where each stream's counters will stand after the launches so far.
    counted: [u32; MAX_STREAMS],
}

impl Control {
    pub(super) fn prepare(&mut self, can_fault: bool) -> Result<()> {
        // SAFETY: each call stays within the memory allocated before it. With unified addressing,
        // which every 64-bit system has, the device uses the host's pointer.
        unsafe {
            if self.words == 0 {
                let words = cu!(cuMemAlloc_v2(=> 4 * (CLAIMS_AT + SERIALS)))?;
                // Our streams do not block on the null stream, nor it on them.
                cu!(cuMemsetD32Async(words, 0, CLAIMS_AT + SERIALS, std::ptr::null_mut()))?;
                cu!(cuStreamSynchronize(std::ptr::null_mut()))?;
                self.words = words;
            }
            let zeroed_pinned = |bytes: usize| -> Result<u64> {
                let start = cu!(cuMemHostAlloc(=> bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP))?;
                start.cast::<u8>().write_bytes(0, bytes);
                Ok(start as u64)
            };
            if self.flags == 0 {
                self.flags = zeroed_pinned(MAX_STREAMS * CACHE_LINE)?;
            }
            if can_fault && self.faults == 0 {
                self.faults = zeroed_pinned(SERIALS * size_of::<Entry>())?;
            }
        }
        Ok(())
    }

    fn word(&self, index: usize) -> u64 {
        self.words + 4 * index as u64
    }

    pub(super) fn parameter(&self, base_word: usize, brief: bool) -> LaunchParameter {
        let (claims, base) = (self.word(CLAIMS_AT), self.word(BASES_AT + base_word));
        LaunchParameter {
            claims,
            faults: self.faults,
            base,
            counters: 0,
            counted: 0,
            brief: brief.into(),
        }
    }

    /// For a launch whose blocks wait for each other. Once it is enqueued, call [`Self::count`].
    pub(super) fn with_counters(
        &self,
        parameter: LaunchParameter,
        stream: usize,
    ) -> LaunchParameter {
        LaunchParameter {
            counters: self.word(stream * COUNTER_WORDS),
            counted: self.counted[stream],
            ..parameter
        }
    }

    pub(super) fn next_signal(&mut self, stream: usize) -> Signal {
        self.signals += 1;
        Signal { flag: self.flags + (stream * CACHE_LINE) as u64, value: self.signals }
    }

    pub(super) fn count(&mut self, stream: usize, blocks: u32) {
        self.counted[stream] = self.counted[stream].wrapping_add(blocks);
    }

    /// # Safety
    /// The launch with this serial must be one that can fault, and have finished on `stream`.
    #[inline]
    pub(super) unsafe fn take_fault(&self, serial: u32, stream: sys::CUstream) -> Option<Failure> {
        // SAFETY: the serial is within the log, and no kernel has it until its stream reuses it,
        // which is after the claim's reset.
        unsafe {
            let entry = (self.faults as *mut Entry).add(serial as usize);
            let Entry { code, details } =
                Some(entry.read_volatile()).filter(|entry| entry.code != 0)?;
            entry.write_volatile(Entry::default());
            // This fails only with the context, which the next poll reports.
            let _ = cu!(cuMemsetD32Async(self.word(CLAIMS_AT + serial as usize), 0, 1, stream));
            Some(match code {
                STATUS_CODE => Failure::Status(details[0] as i32),
                _ => Fault::from_device(code, details).into(),
            })
        }
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        // SAFETY: this memory goes with its back end, when nothing is running.
        unsafe {
            if self.words != 0 {
                let _ = cu!(cuMemFree_v2(self.words));
            }
            for pinned in [self.faults, self.flags].into_iter().filter(|&pinned| pinned != 0) {
                let _ = cu!(cuMemFreeHost(pinned as *mut _));
            }
        }
    }
}
