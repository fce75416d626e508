//! Decides who takes a submitted task to the engine: its submitter, if it is alone, or else the
//! dispatcher or the next thread that waits.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Shared;
use super::front::{Front, FrontGuard};
use crate::lower::Flush;
use crate::sync::Instant;

/// Submissions that follow each other within this time are a burst.
const BURST_GAP: Duration = Duration::from_micros(10);
/// A program that comes back this soon is worth waking the dispatcher for, which then stays awake.
const TIGHT_LOOP: Duration = Duration::from_micros(100);
/// Submissions that launch from the caller before a burst goes to the dispatcher.
const DIRECT_SUBMITS: u32 = 3;

/// How the program has been submitting.
pub(super) struct Pace {
    /// Submissions since the last wait or pause.
    submits: u32,
    /// Those among them that launched from the caller.
    direct_submits: u32,
    last_direct_submit: Instant,
    /// More followed a task closely last time, so the next one is not launched alone.
    expects_more: bool,
    /// A wait followed the last direct submission closely. Kept only for a courier.
    expects_wait: bool,
}

impl Pace {
    pub(super) fn new() -> Self {
        Self {
            submits: 0,
            direct_submits: 0,
            last_direct_submit: Instant::now(),
            expects_more: false,
            expects_wait: false,
        }
    }
}

impl Shared {
    #[inline(always)]
    pub(super) fn hand_on(self: &Arc<Self>, mut front: FrontGuard<'_>, flush: Flush) {
        front.pace.submits = front.pace.submits.saturating_add(1);
        if !self.signals.bursting.load(Ordering::Relaxed) {
            self.launch_or_start_burst(front, flush);
        }
    }

    fn launch_or_start_burst(self: &Arc<Self>, mut front: FrontGuard<'_>, flush: Flush) {
        let pace = &mut front.pace;
        if pace.direct_submits > 0 && pace.last_direct_submit.elapsed() > BURST_GAP {
            (pace.direct_submits, pace.submits, pace.expects_wait) = (0, 1, false);
        }
        let dispatcher_is_near = || {
            self.signals.awake.load(Ordering::Relaxed)
                || pace.last_direct_submit.elapsed() < TIGHT_LOOP
        };
        if pace.expects_more && flush == Flush::Pause && self.is_patient() && dispatcher_is_near() {
            return self.start_burst(front);
        }
        pace.direct_submits += 1;
        // `try_lock` cannot deadlock, so it may go against the lock order.
        match (pace.direct_submits <= DIRECT_SUBMITS).then(|| self.engine.try_lock()).flatten() {
            Some(mut engine) => {
                let will_wait = front.pace.expects_wait;
                drop(front);
                self.with_messages(will_wait, || {
                    engine.launch_now(self, flush);
                    self.leave(engine);
                });
                self.lock_front().pace.last_direct_submit = Instant::now();
            }
            None => self.start_burst(front),
        }
    }

    pub(super) fn start_burst(&self, front: FrontGuard<'_>) {
        if !self.signals.bursting.swap(true, Ordering::SeqCst) {
            drop(front);
            self.signals.wake();
        }
    }

    /// The caller must see to it that the engine takes what is in the inbox. A burst that ends in a
    /// host read counts as one whatever its length: the kernel goes best with its download.
    pub(super) fn end_burst(&self, Front { pace, .. }: &mut Front, with_read: bool) {
        if pace.submits > 0 {
            pace.expects_more = with_read || pace.submits >= DIRECT_SUBMITS;
            pace.expects_wait =
                self.courier.get().is_some() && pace.last_direct_submit.elapsed() < BURST_GAP;
        }
        (pace.direct_submits, pace.submits) = (0, 0);
        if self.signals.bursting.load(Ordering::Relaxed) {
            self.signals.bursting.store(false, Ordering::SeqCst);
        }
    }
}
