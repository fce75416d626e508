//! Waiting for tasks. The waiter first drives the engine itself, which is quickest, and then sleeps
//! and leaves that to the dispatcher.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::shared::BRIEF_SPIN;
use super::{Blocker, Shared, block};
use crate::error::{ErrorKind, Result};
use crate::ir::{Hold, NodeId};
use crate::lower::Flush;

/// Sleeping adds about 100 µs, which is then a small share of the wait.
const PATIENT_SPIN: Duration = Duration::from_millis(5);
/// Unrelated work can make progress for ever, and only a waiter that sleeps looks for a cycle.
const LONGEST_DRIVE: Duration = Duration::from_millis(100);

struct TaskBlocker {
    shared: Arc<Shared>,
    task: NodeId,
}

impl Blocker for TaskBlocker {
    fn holds(&self) -> Vec<(Hold, String)> {
        self.shared.engine.lock().holds_before(self.task)
    }
}

impl Shared {
    /// Returns once each task has retired or, if it is a guard, been granted.
    pub(super) fn wait(self: &Arc<Self>, mut tasks: Range<u64>) -> Result<()> {
        while let Some(task) = self.drive(&mut tasks) {
            self.sleep(task)?;
        }
        Ok(())
    }

    /// Drives the engine once, and says whether the tasks are done.
    pub(super) fn poll(self: &Arc<Self>, mut tasks: Range<u64>) -> bool {
        let mut engine = self.engine.lock();
        engine.pump(self, Flush::Pause);
        let done = engine.next_pending(&mut tasks).is_none();
        self.leave(engine);
        done
    }

    /// Drives the engine while that is worthwhile. Returns a task that is still pending.
    fn drive(self: &Arc<Self>, tasks: &mut Range<u64>) -> Option<NodeId> {
        let signals = &self.signals;
        signals.drivers.fetch_add(1, SeqCst);
        let mut engine = self.engine.lock();
        let mut pending = engine.next_pending(tasks);
        if pending.is_some() {
            self.end_burst(&mut self.lock_front(), false);
        }
        let (mut idle, mut last_look) = (Duration::ZERO, Instant::now());
        let (start, spin) = (last_look, if self.patient { PATIENT_SPIN } else { BRIEF_SPIN });
        while pending.is_some() && idle < spin && last_look - start < LONGEST_DRIVE {
            let progressed = engine.pump(self, Flush::Wait);
            pending = engine.next_pending(tasks);
            if pending.is_none() {
                break;
            }
            drop(engine);
            let mut attempts = 0;
            engine = loop {
                (0..4).for_each(|_| std::hint::spin_loop());
                attempts += 1;
                match self.engine.try_lock() {
                    Some(engine) => break engine,
                    None if attempts > 200 => break self.engine.lock(),
                    None => {}
                }
            };
            let now = Instant::now();
            idle = match progressed {
                true if self.patient => Duration::ZERO,
                true => idle,
                false => idle + (now - last_look),
            };
            last_look = now;
        }
        // Others left their work to us, so whatever remains of it goes to the dispatcher.
        let was_last = signals.drivers.fetch_sub(1, SeqCst) == 1;
        let left_over = !self.completions.is_empty()
            || signals.bursting.load(SeqCst)
            || signals.submitted.load(SeqCst) > engine.tasks_taken();
        self.leave(engine);
        if was_last && left_over {
            signals.wake();
        }
        pending
    }

    fn sleep(self: &Arc<Self>, task: NodeId) -> Result<()> {
        let mut abandoned = false;
        block(Arc::new(TaskBlocker { shared: self.clone(), task }), |timeout| {
            let mut engine = self.engine.lock();
            if !engine.is_stopped() && engine.is_pending(task) {
                engine.sleepers.push(task);
                if engine.needs_attention() {
                    self.signals.wake();
                }
                match timeout {
                    Some(timeout) => drop(self.progressed.wait_for(&mut engine, timeout)),
                    None => self.progressed.wait(&mut engine),
                }
                let mine = engine.sleepers.iter().position(|&sleeper| sleeper == task);
                engine.sleepers.swap_remove(mine.expect("only a sleeper removes its entry"));
            }
            // A runtime without handles stops as soon as its last task has retired.
            abandoned = engine.is_stopped() && engine.is_pending(task);
            abandoned || !engine.is_pending(task)
        })?;
        if abandoned { Err(ErrorKind::ShutDown.into()) } else { Ok(()) }
    }
}
