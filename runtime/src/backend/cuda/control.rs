//! The memory through which kernels report faults, order their own blocks and signal the host.
//! `header.cu` and `entry.cu` are the other side.

use std::sync::atomic::{AtomicU64, Ordering};

use cudarc::driver::sys;

use super::driver::cu;
use super::memory::Allocation;
use super::workspaces::Workspaces;
use crate::backend::{Failure, MAX_STREAMS, SERIALS_PER_STREAM, Transfer};
use crate::error::Result;
use crate::ir::Space;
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
    /// Or the workspace of a reduction.
    counters: u64,
    counted: u32,
    brief: u32,
}

impl LaunchParameter {
    pub(super) fn with_brief(self, brief: bool) -> Self {
        Self { brief: brief.into(), ..self }
    }

    pub(super) fn with_workspace(self, workspace: u64) -> Self {
        Self { counters: workspace, ..self }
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
    /// The memory at those three addresses.
    allocations: Vec<Allocation>,
    pub(super) workspaces: Workspaces,
    signals: u64,
    /// Where each stream's counters will stand after the launches so far.
    counted: [u32; MAX_STREAMS],
}

impl Control {
    pub(super) fn prepare(&mut self, can_fault: bool) -> Result<()> {
        let fault_bytes = if can_fault { SERIALS * size_of::<Entry>() } else { 0 };
        for (address, space, bytes) in [
            (&mut self.words, Space::Device, 4 * (CLAIMS_AT + SERIALS)),
            (&mut self.flags, Space::Host, MAX_STREAMS * CACHE_LINE),
            (&mut self.faults, Space::Host, fault_bytes),
        ] {
            if *address == 0 && bytes > 0 {
                let allocation = Allocation::zeroed(space, bytes)?;
                *address = allocation.address;
                self.allocations.push(allocation);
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

    /// If there is one, call [`Self::reset_claim`].
    ///
    /// # Safety
    /// The launch with this serial must be one that can fault, and have finished.
    #[inline]
    pub(super) unsafe fn take_fault(&self, serial: u32) -> Option<Failure> {
        // SAFETY: the serial is within the log, and no kernel has it until its stream reuses it,
        // which is after the claim's reset.
        unsafe {
            let entry = (self.faults as *mut Entry).add(serial as usize);
            let Entry { code, details } =
                Some(entry.read_volatile()).filter(|entry| entry.code != 0)?;
            entry.write_volatile(Entry::default());
            Some(match code {
                STATUS_CODE => Failure::Status(details[0] as i32),
                _ => Fault::from_device(code, details).into(),
            })
        }
    }

    /// # Safety
    /// The stream must be the one that has this serial.
    pub(super) unsafe fn reset_claim(&self, serial: u32, stream: sys::CUstream) -> Result<()> {
        // SAFETY: the word is ours, and the next launch with this serial follows on the stream.
        unsafe { cu!(cuMemsetD32Async(self.word(CLAIMS_AT + serial as usize), 0, 1, stream)) }
    }
}
