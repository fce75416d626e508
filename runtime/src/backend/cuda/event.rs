//! The driver's events.

use cudarc::driver::sys::{self, CUevent_flags, CUresult};

use super::driver::{check, cu};
use crate::error::Result;

pub(super) struct Event(sys::CUevent);

impl Event {
    pub(super) fn new(timed: bool) -> Result<Self> {
        let flags = match timed {
            true => CUevent_flags::CU_EVENT_DEFAULT,
            false => CUevent_flags::CU_EVENT_DISABLE_TIMING,
        };
        // SAFETY: the call has no preconditions.
        unsafe { cu!(cuEventCreate(=> flags as u32)) }.map(Self)
    }

    /// # Safety
    /// The stream must be alive.
    #[inline]
    pub(super) unsafe fn record(&self, stream: sys::CUstream) -> Result<()> {
        // SAFETY: both objects live.
        unsafe { cu!(cuEventRecord(self.0, stream)) }
    }

    /// # Safety
    /// The stream must be alive.
    #[inline]
    pub(super) unsafe fn hold_up(&self, stream: sys::CUstream) -> Result<()> {
        // SAFETY: both objects live.
        unsafe { cu!(cuStreamWaitEvent(stream, self.0, 0)) }
    }

    #[inline]
    pub(super) fn is_reached(&self) -> Result<bool> {
        // SAFETY: the event lives.
        match unsafe { sys::cuEventQuery(self.0) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => check("cuEventQuery", status).map(|()| true),
        }
    }

    pub(super) fn wait(&self) -> Result<()> {
        // SAFETY: the event lives.
        unsafe { cu!(cuEventSynchronize(self.0)) }
    }

    /// Both must be timed, and have been reached.
    pub(super) fn milliseconds_to(&self, end: &Self) -> Result<f32> {
        // SAFETY: both events live.
        unsafe { cu!(cuEventElapsedTime_v2(=> self.0, end.0)) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours. The driver keeps one that is pending until it is reached.
        let _ = unsafe { cu!(cuEventDestroy_v2(self.0)) };
    }
}
