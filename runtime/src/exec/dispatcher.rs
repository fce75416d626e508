//! The thread that drives the engine in bursts, and whenever no other thread does.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::time::Duration;

use super::shared::BRIEF_SPIN;
use super::{Shared, exit};
use crate::lower::{Flush, MAX_GRAPH_NODES};
use crate::sync::{Instant, Parker, spin_loop};

/// Between looks at the submitters' counter. Each look costs them a cache miss.
const GLANCE: Duration = Duration::from_micros(4);
/// How long a part of a window may wait for the rest while the device has little to do.
const LINGER: Duration = Duration::from_micros(40);
/// The silence that ends a burst.
const QUIET: Duration = Duration::from_micros(20);
/// Between polls of a busy device, once spinning has not paid.
const SHORTEST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(1);
const PATIENT_SPIN: Duration = Duration::from_micros(300);

pub(super) fn run(shared: &Arc<Shared>, parker: &Parker) {
    let signals = &shared.signals;
    let serve_until_closed = || loop {
        let spin = if shared.is_patient() { PATIENT_SPIN } else { BRIEF_SPIN };
        let idle_since = Instant::now();
        while !signals.wanted.load(SeqCst) {
            if idle_since.elapsed() < spin && shared.is_patient() {
                pause(GLANCE / 4)
            } else {
                signals.awake.store(false, Relaxed);
                parker.park();
            }
        }
        signals.wanted.store(false, SeqCst);
        if shared.is_patient() && !signals.awake.load(Relaxed) {
            signals.awake.store(true, Relaxed);
        }
        serve(shared, parker, spin);
        // A thread that saw us watching may have left work to us.
        while signals.watching.swap(false, SeqCst) {
            serve(shared, parker, spin);
        }
        if signals.closing.load(SeqCst) {
            let mut engine = shared.engine.lock();
            if engine.is_drained(shared) {
                return exit::finish(shared, &mut engine);
            }
        }
    };
    // No user code runs here, so a panic is a bug that would leave every waiter hanging.
    if catch_unwind(AssertUnwindSafe(serve_until_closed)).is_err() {
        std::process::abort();
    }
}

pub(super) fn pause(duration: Duration) {
    let start = Instant::now();
    while start.elapsed() < duration {
        spin_loop();
    }
}

/// Drives the engine until it needs no more attention, or a waiting thread takes over.
fn serve(shared: &Arc<Shared>, parker: &Parker, spin: Duration) {
    let signals = &shared.signals;
    // Kernels on the CPU need the core, and say when they are done.
    let (spin, shortest_nap) = match shared.has_gpu() {
        false => (Duration::ZERO, LONGEST_NAP),
        true => (spin, SHORTEST_NAP),
    };
    let mut seen = signals.submitted.load(Acquire);
    let mut taken = seen;
    let start = Instant::now();
    let (mut last_submit, mut last_flush, mut last_progress) = (start, start, start);
    loop {
        if signals.submitted.load(Acquire) < taken + MAX_GRAPH_NODES as u64 {
            pause(GLANCE);
        }
        // The last of them wakes us again if need be.
        if signals.drivers.load(SeqCst) > 0 {
            return;
        }
        let (now, submitted) = (Instant::now(), signals.submitted.load(Acquire));
        let paused = std::mem::replace(&mut seen, submitted) == submitted;
        let overdue = now - last_flush > LINGER;
        if !paused {
            last_submit = now;
            if !overdue && submitted < taken + MAX_GRAPH_NODES as u64 {
                continue;
            }
        }

        let mut engine = shared.engine.lock();
        let flush = if paused || (overdue && engine.device_is_starving()) {
            Flush::Pause
        } else {
            Flush::No
        };
        if paused || overdue {
            last_flush = now;
        }
        if engine.pump(shared, flush) {
            last_progress = Instant::now();
        }
        taken = engine.tasks_taken();
        let mut bursting = signals.bursting.load(SeqCst);
        if bursting && now - last_submit > QUIET {
            let mut front = shared.front.lock();
            if front.inbox.tasks.is_empty() {
                shared.end_burst(&mut front, false);
                bursting = false;
            }
        }
        let attention =
            engine.needs_attention() || (signals.closing.load(SeqCst) && engine.device_is_busy());
        let (device_is_full, stopped) = (engine.device_is_full(), engine.is_stopped());
        drop(engine);
        if stopped || !(attention || bursting || taken < signals.submitted.load(Acquire)) {
            return;
        }

        let idle = last_progress.elapsed();
        if idle > spin + GLANCE && (device_is_full || (paused && !bursting)) {
            // One more look after announcing ourselves, or a notification could slip by.
            if signals.watching.swap(true, SeqCst) {
                parker.park_timeout((idle / 32).clamp(shortest_nap, LONGEST_NAP));
            }
        }
    }
}
