//! A device's primary context, and its turns as a thread's current one.

use cudarc::driver::sys::{self, CUstreamCaptureMode};

use super::driver::cu;
use crate::error::Result;

/// A reference to the primary context.
pub(super) struct Context {
    pub(super) ordinal: usize,
    pub(super) device: sys::CUdevice,
    pub(super) handle: sys::CUcontext,
}

impl Context {
    pub(super) fn retain(ordinal: usize) -> Result<Self> {
        // SAFETY: the calls only write their results.
        unsafe {
            let device = cu!(cuDeviceGet(=> ordinal as i32))?;
            Ok(Self { ordinal, device, handle: cu!(cuDevicePrimaryCtxRetain(=> device))? })
        }
    }

    /// Prepares the thread for any call to the driver.
    #[inline]
    pub(super) fn enter(&self) -> (Entered, Relaxed) {
        (self.enter_to_enqueue(), Relaxed::new())
    }

    /// Makes it current for a while. The calling thread may be the user's, whose own CUDA calls
    /// must not end up on our device. A thread that had no context keeps this one, which spares it
    /// two switches in each later call.
    #[inline]
    pub(super) fn enter_to_enqueue(&self) -> Entered {
        // SAFETY: the context is retained. If these fail, so does the next call, with the reason.
        unsafe {
            let before = cu!(cuCtxGetCurrent(=>)).unwrap_or_default();
            if before == self.handle {
                return Entered { displaced: std::ptr::null_mut() };
            }
            let _ = cu!(cuCtxSetCurrent(self.handle));
            Entered { displaced: before }
        }
    }

    /// Lets this context's copies read the other's memory directly. Where the driver refuses, they
    /// go through the host.
    pub(super) fn reach(&self, peer: &Self) {
        let _entered = self.enter();
        // SAFETY: both contexts are retained.
        unsafe {
            if cu!(cuDeviceCanAccessPeer(=> self.device, peer.device)).is_ok_and(|can| can != 0) {
                let _ = cu!(cuCtxEnablePeerAccess(peer.handle, 0));
            }
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this undoes our one retain, after all that used the context is gone.
        let _ = unsafe { cu!(cuDevicePrimaryCtxRelease_v2(self.device)) };
    }
}

/// Gives the thread its own context back.
#[must_use]
pub(super) struct Entered {
    displaced: sys::CUcontext,
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        if !self.displaced.is_null() {
            // SAFETY: it was current on this thread a moment ago.
            let _ = unsafe { cu!(cuCtxSetCurrent(self.displaced)) };
        }
    }
}

/// Frees the thread from other code's stream captures. In the default mode, one anywhere in the
/// process would make each poll, wait or allocation of ours fail, and be spoilt by it.
#[must_use]
pub(super) struct Relaxed(CUstreamCaptureMode);

impl Relaxed {
    #[inline]
    pub(super) fn new() -> Self {
        let mut relaxed = Self(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED);
        relaxed.swap();
        relaxed
    }

    #[inline]
    fn swap(&mut self) {
        // SAFETY: the call only swaps the thread's mode with its argument.
        let _ = unsafe { cu!(cuThreadExchangeStreamCaptureMode(&mut self.0)) };
    }
}

impl Drop for Relaxed {
    #[inline]
    fn drop(&mut self) {
        self.swap();
    }
}
