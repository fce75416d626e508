//! What a thread does on its way past the engine, when it brings a task or news.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::Shared;
use super::engine::{Completion, Engine};
use crate::ir::NextHelp;
use crate::lower::Flush;
use crate::sync::MutexGuard;

/// Each turn may run brief kernels on the CPU or finish messages, and so release more. The thread has
/// its own work to get back to.
const MOST_TURNS: usize = 8;

impl Shared {
    /// Unlocks the engine, and calls the dispatcher if work is left that nobody is driving. Ending
    /// a runtime that has lost its last handle is such work.
    pub(super) fn leave(&self, engine: MutexGuard<'_, Engine>) {
        let unattended = (engine.needs_attention() || self.signals.closing.load(SeqCst))
            && self.signals.drivers.load(SeqCst) == 0;
        drop(engine);
        if unattended {
            self.signals.wake();
        }
    }

    /// Reports that something on the host is over. This never blocks on the engine.
    pub(super) fn complete(self: &Arc<Self>, completion: Completion) {
        self.completions.push(completion);
        self.attend();
    }

    /// Starts what some news has released, or sees that another thread does.
    pub(super) fn attend(self: &Arc<Self>) {
        let signals = &self.signals;
        if signals.drivers.load(SeqCst) > 0 {
            return;
        }
        let Some(mut engine) = self.engine.try_lock() else { return signals.wake() };
        // What this releases is the same each time round a loop, unless more is still coming.
        let flush = if signals.bursting.load(Relaxed) { Flush::Pause } else { Flush::Wait };
        self.with_messages(false, || {
            if self.has_gpu() {
                engine.launch_now(self, flush);
            } else if (0..MOST_TURNS).any(|_| !engine.pump(self, flush))
                && signals.watching.load(SeqCst)
            {
                // The CPU's threads come here again when their kernels end.
                return drop(engine);
            }
            self.leave(engine);
        });
    }

    /// Does some work that unlocks the engine, and then moves messages along if that falls to us.
    #[inline]
    pub(super) fn with_messages(&self, will_wait: bool, work: impl FnOnce()) {
        let Some(courier) = self.courier.get() else { return work() };
        courier.enlist();
        work();
        _ = (0..MOST_TURNS).all(|_| courier.help());
        let has_kernels = || self.engine.try_lock().is_some_and(|engine| engine.device_is_busy());
        courier.leave(if will_wait {
            NextHelp::AtOnce
        } else if !self.has_gpu() && self.signals.watching.load(SeqCst) && has_kernels() {
            NextHelp::AfterKernels
        } else {
            NextHelp::Unknown
        });
    }
}
