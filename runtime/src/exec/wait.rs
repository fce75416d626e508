//! Waiting for tasks. The waiter first drives the engine itself, which is quickest, and then sleeps
//! and leaves that to the dispatcher.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::engine::Engine;
use super::shared::BRIEF_SPIN;
use super::{Blocker, Shared, Status, block};
use crate::error::{ErrorKind, Result};
use crate::ir::{Hold, NextHelp, NodeId};
use crate::lower::Flush;
use crate::sync::{Instant, MutexGuard, spin_loop, thread};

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
        while let Some(task) = self.drive(&mut tasks, LONGEST_DRIVE) {
            self.sleep(task)?;
        }
        Ok(())
    }

    /// Says whether they were done in time. This wait ends by itself, so it closes no cycle.
    pub(super) fn wait_until(
        self: &Arc<Self>,
        mut tasks: Range<u64>,
        deadline: std::time::Instant,
    ) -> bool {
        let left = || deadline.saturating_duration_since(std::time::Instant::now());
        while let Some(task) = self.drive(&mut tasks, left().min(LONGEST_DRIVE)) {
            while self.nap(task, Some(left())).is_none() {
                if left().is_zero() {
                    return false;
                }
            }
            if self.engine.lock().is_stopped() {
                break;
            }
        }
        true
    }

    /// How long a waiter goes on without progress before it sleeps.
    pub(super) fn patience(&self) -> Duration {
        if self.is_patient() { PATIENT_SPIN } else { BRIEF_SPIN }
    }

    /// Drives the engine once, and says how far the tasks have come.
    pub(super) fn poll(self: &Arc<Self>, mut tasks: Range<u64>) -> Status {
        let (mut engine, first) = (self.engine.lock(), tasks.start);
        engine.pump(self, Flush::Pause);
        let status = match engine.next_pending(&mut tasks).filter(|_| !engine.is_stopped()) {
            None => Status::Complete,
            Some(task) if task.number() > first || engine.has_started(task) => Status::Running,
            Some(_) => Status::Submitted,
        };
        self.leave(engine);
        status
    }

    /// Drives the engine while that is worthwhile, once at least. Returns a task that is still pending.
    pub(super) fn drive(
        self: &Arc<Self>,
        tasks: &mut Range<u64>,
        longest: Duration,
    ) -> Option<NodeId> {
        let signals = &self.signals;
        signals.drivers.fetch_add(1, SeqCst);
        let mut engine = self.engine.lock();
        let mut pending = engine.next_pending(tasks);
        if pending.is_some() {
            self.end_burst(&mut self.lock_front(), false);
        }
        let (mut idle, mut last_look) = (Duration::ZERO, Instant::now());
        let (start, mut spin) = (last_look, self.patience());
        let courier = self.courier.get().filter(|_| pending.is_some());
        courier.inspect(|courier| courier.enlist());
        while pending.is_some() && idle < spin && last_look - start <= longest {
            let mut progressed = engine.pump(self, Flush::Wait);
            pending = engine.next_pending(tasks);
            if pending.is_none() {
                break;
            }
            // Like a blocking MPI call, we spin for a message, unless our kernels need the core.
            let is_exchanging = engine.is_exchanging();
            let has_kernels = !self.has_gpu() && engine.device_is_busy();
            spin = if is_exchanging && !has_kernels { PATIENT_SPIN } else { self.patience() };
            drop(engine);
            progressed |= courier.is_some_and(|courier| courier.help());
            // The thread that runs the kernel, or that sends the message, may be waiting for this core.
            if !progressed && (has_kernels || is_exchanging) {
                thread::yield_now();
            }
            engine = self.lock_engine_again();
            let now = Instant::now();
            idle = match progressed {
                true if self.is_patient() => Duration::ZERO,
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
        courier.inspect(|courier| courier.leave(NextHelp::Unknown));
        pending
    }

    /// Gives other threads a chance at the lock first.
    fn lock_engine_again(&self) -> MutexGuard<'_, Engine> {
        let attempt = |_| {
            (0..4).for_each(|_| spin_loop());
            self.engine.try_lock()
        };
        (0..200).find_map(attempt).unwrap_or_else(|| self.engine.lock())
    }

    pub(super) fn sleep(self: &Arc<Self>, task: NodeId) -> Result<()> {
        let mut outcome = None;
        block(Arc::new(TaskBlocker { shared: self.clone(), task }), |timeout| {
            outcome = self.nap(task, timeout);
            outcome.is_some()
        })?;
        outcome.expect("blocking ends only with one")
    }

    /// Sleeps until something has happened. Returns `None` if the task is still to be waited for.
    fn nap(&self, task: NodeId, timeout: Option<Duration>) -> Option<Result<()>> {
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
        match engine.is_pending(task) {
            true => engine.is_stopped().then(|| Err(ErrorKind::ShutDown.into())),
            false => Some(Ok(())),
        }
    }
}
