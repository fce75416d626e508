//! The memory through which kernels report faults. `header.cu` is the other side.

use cudarc::driver::sys;

use super::driver::cu;
use crate::error::Result;
use crate::kernel::abi::Fault;

/// Words for graphs' first serials. Word 0 stays zero, for launches outside graphs.
pub(super) const BASE_WORDS: usize = 4096;

/// `AbFaultLog`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(super) struct LogParameter {
    claims: u64,
    faults: u64,
    pub(super) base: u64,
    brief: u64,
}

/// `AbFault`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Entry {
    code: u32,
    details: [u64; 2],
}

/// Without memory until a kernel that can fault is loaded.
#[derive(Default)]
pub(super) struct FaultLog(LogParameter);

impl FaultLog {
    pub(super) fn allocate(&mut self, serials: usize) -> Result<()> {
        if self.0.faults != 0 {
            return Ok(());
        }
        let words = serials + BASE_WORDS;
        // SAFETY: each call stays within the memory allocated before it. With unified addressing,
        // which every 64-bit system has, the device uses the host's pointer.
        unsafe {
            if self.0.claims == 0 {
                self.0.claims = cu!(cuMemAlloc_v2(=> 4 * words))?;
            }
            // Our streams do not block on the null stream, nor it on them.
            cu!(cuMemsetD32Async(self.0.claims, 0, words, std::ptr::null_mut()))?;
            cu!(cuStreamSynchronize(std::ptr::null_mut()))?;
            let faults = cu!(cuMemHostAlloc(=> serials * size_of::<Entry>(), sys::CU_MEMHOSTALLOC_DEVICEMAP))?;
            faults.cast::<Entry>().write_bytes(0, serials);
            (self.0.faults, self.0.base) = (faults as u64, self.0.claims + 4 * serials as u64);
        }
        Ok(())
    }

    pub(super) fn parameter(&self, base_word: usize, brief: bool) -> LogParameter {
        LogParameter { base: self.0.base + 4 * base_word as u64, brief: brief.into(), ..self.0 }
    }

    /// # Safety
    /// The launch with this serial must be one that can fault, and have finished on `stream`.
    #[inline]
    pub(super) unsafe fn take(&self, serial: u32, stream: sys::CUstream) -> Option<Fault> {
        // SAFETY: the serial is within the log, and no kernel has it until its stream reuses it,
        // which is after the claim's reset.
        unsafe {
            let entry = (self.0.faults as *mut Entry).add(serial as usize);
            let Entry { code, details } =
                Some(entry.read_volatile()).filter(|entry| entry.code != 0)?;
            entry.write_volatile(Entry::default());
            // This fails only with the context, which the next poll reports.
            let _ = cu!(cuMemsetD32Async(self.0.claims + 4 * u64::from(serial), 0, 1, stream));
            Some(Fault::from_device(code, details))
        }
    }
}

impl Drop for FaultLog {
    fn drop(&mut self) {
        // SAFETY: the log goes with its back end, when nothing is running.
        unsafe {
            if self.0.claims != 0 {
                let _ = cu!(cuMemFree_v2(self.0.claims));
            }
            if self.0.faults != 0 {
                let _ = cu!(cuMemFreeHost(self.0.faults as *mut _));
            }
        }
    }
}
