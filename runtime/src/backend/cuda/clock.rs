//! Turns the device's events into times on the host's clock.
//!
//! The driver tells only the time between two events, as milliseconds in an `f32`. So one event,
//! whose time is known, serves as an anchor, and a recent one takes its place before that gets coarse.

use std::time::{Duration, Instant};

use cudarc::driver::sys::{self, CUevent_flags, CUstream_flags};

use super::driver::cu;
use crate::error::Result;

const ANCHOR_AGE_MILLISECONDS: f32 = 1000.0;
/// The clocks drift apart. A smaller error is left, so that events keep their order.
const TOLERANCE: Duration = Duration::from_micros(100);

pub(super) struct Clock {
    anchor: sys::CUevent,
    anchor_time: Instant,
}

impl Clock {
    /// The context must be current.
    pub(super) fn start() -> Result<Self> {
        // SAFETY: both objects are made here, and the stream is not used again.
        unsafe {
            let anchor = cu!(cuEventCreate(=> CUevent_flags::CU_EVENT_DEFAULT as u32))?;
            let mut clock = Self { anchor, anchor_time: Instant::now() };
            let stream = cu!(cuStreamCreate(=> CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?;
            let reached =
                cu!(cuEventRecord(anchor, stream)).and_then(|()| cu!(cuEventSynchronize(anchor)));
            clock.anchor_time = Instant::now();
            reached.and(cu!(cuStreamDestroy_v2(stream))).map(|()| clock)
        }
    }

    /// When a finished, timed event was reached, which was after it was `recorded`. It may be
    /// swapped for another.
    pub(super) fn time_of(
        &mut self,
        event: &mut sys::CUevent,
        recorded: Instant,
    ) -> Result<Instant> {
        // SAFETY: both events live.
        let milliseconds = unsafe { cu!(cuEventElapsedTime_v2(=> self.anchor, *event)) }?;
        let distance = Duration::from_secs_f64(f64::from(milliseconds.abs()) / 1e3);
        let reached = if milliseconds < 0.0 {
            self.anchor_time - distance
        } else {
            self.anchor_time + distance
        };
        let now = Instant::now();
        let has_drifted = reached + TOLERANCE < recorded || reached > now + TOLERANCE;
        if !has_drifted && milliseconds < ANCHOR_AGE_MILLISECONDS {
            return Ok(reached);
        }
        std::mem::swap(&mut self.anchor, event);
        self.anchor_time = if has_drifted { reached.clamp(recorded, now) } else { reached };
        Ok(self.anchor_time)
    }
}

impl Drop for Clock {
    fn drop(&mut self) {
        // SAFETY: the event is ours.
        let _ = unsafe { cu!(cuEventDestroy_v2(self.anchor)) };
    }
}
