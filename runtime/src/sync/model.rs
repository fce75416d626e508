//! Locks, sleep and time for shuttle, which picks the thread that takes each next step.
//!
//! A run fails if all its threads sleep, or if they never end. Time is made up: it jumps by random
//! amounts, so that each spin may end early or late. Atomics are all sequentially consistent.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::{Deref, DerefMut, Sub};
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, MaxSteps, Runner};

/// For each of the two schedulers.
const RUNS: usize = 1000;
const MOST_STEPS: usize = 200_000;
/// The most switches of thread, at just the wrong moment, that the second scheduler aims at.
const DEPTH: usize = 3;

// A run's threads take turns on one real thread, so they all see these.
std::thread_local! {
    static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static LONGEST_TICK_NANOS: Cell<u64> = const { Cell::new(0) };
}

/// Runs a program under many seeded schedules.
pub(super) fn check(program: fn()) {
    // Shuttle's locks cannot be shared by real threads, and the wait-for graph is a static.
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let scale = std::env::var("ANABRANCH_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap());
    let mut config = Config::new();
    (config.max_steps, config.silence_warnings) = (MaxSteps::FailAfter(MOST_STEPS), true);
    let run = move || {
        NOW.set(Duration::ZERO);
        LONGEST_TICK_NANOS.set(1 << thread_rng().gen_range(10..24));
        program();
    };
    Runner::new(RandomScheduler::new_from_seed(1, scale * RUNS), config.clone()).run(run);
    Runner::new(PctScheduler::new_from_seed(1, DEPTH, scale * RUNS), config).run(run);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Instant(Duration);

impl Instant {
    pub(crate) fn now() -> Self {
        let longest = LONGEST_TICK_NANOS.get() >> thread_rng().gen_range(0..8);
        pass(Duration::from_nanos(thread_rng().gen_range(0..=longest)));
        Self(NOW.get())
    }

    pub(crate) fn elapsed(&self) -> Duration {
        Self::now() - *self
    }
}

impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

fn pass(time: Duration) {
    NOW.set(NOW.get() + time);
}

/// Lets the thread run that this one spins for.
pub(crate) fn spin_loop() {
    pass(Duration::from_micros(5));
    shuttle::thread::yield_now();
}

pub(crate) mod thread {
    use std::num::NonZero;

    use shuttle::rand::{Rng, thread_rng};
    pub(crate) use shuttle::thread::{Builder, yield_now};

    /// The runtime spins for longer where cores are many.
    pub(crate) fn available_parallelism() -> Option<NonZero<usize>> {
        NonZero::new(if thread_rng().r#gen() { 2 } else { 16 })
    }
}

#[derive(Default)]
pub(crate) struct Mutex<T>(shuttle::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(shuttle::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        let held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        MutexGuard { mutex: self, held: Some(held) }
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        Some(MutexGuard { mutex: self, held: Some(self.0.try_lock().ok()?) })
    }

    /// Only the hook at exit calls this, after all runs.
    pub(crate) fn try_lock_for(&self, _: Duration) -> Option<MutexGuard<'_, T>> {
        None
    }
}

pub(crate) struct MutexGuard<'a, T> {
    mutex: &'a Mutex<T>,
    held: Option<shuttle::sync::MutexGuard<'a, T>>,
}

impl<T> MutexGuard<'_, T> {
    pub(crate) fn unlocked<R>(guard: &mut Self, run: impl FnOnce() -> R) -> R {
        guard.held = None;
        let result = run();
        *guard = guard.mutex.lock();
        result
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.held.as_ref().unwrap()
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.held.as_mut().unwrap()
    }
}

#[derive(Default)]
pub(crate) struct Condvar(shuttle::sync::Condvar);

pub(crate) struct Woken {
    timed_out: bool,
}

impl Woken {
    pub(crate) fn timed_out(&self) -> bool {
        self.timed_out
    }
}

impl Condvar {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        guard.held = Some(self.0.wait(guard.held.take().unwrap()).unwrap());
    }

    /// It times out at once or never, so that no timeout makes up for a lost wake-up.
    pub(crate) fn wait_for<T>(&self, guard: &mut MutexGuard<'_, T>, timeout: Duration) -> Woken {
        let timed_out = thread_rng().gen_ratio(1, 4);
        if timed_out {
            pass(timeout);
            MutexGuard::unlocked(guard, shuttle::thread::yield_now);
        } else {
            self.wait(guard);
        }
        Woken { timed_out }
    }

    pub(crate) fn notify_one(&self) {
        self.0.notify_one();
    }

    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }
}

#[derive(Clone, Default)]
pub(crate) struct Unparker(Arc<(Mutex<bool>, Condvar)>);

impl Unparker {
    pub(crate) fn unpark(&self) {
        let (token, given) = &*self.0;
        *token.lock() = true;
        given.notify_one();
    }
}

pub(crate) struct Parker(Unparker);

impl Parker {
    pub(crate) fn new() -> Self {
        Self(Unparker::default())
    }

    pub(crate) fn unparker(&self) -> &Unparker {
        &self.0
    }

    pub(crate) fn park(&self) {
        let (token, given) = &*self.0.0;
        let mut token = token.lock();
        while !std::mem::take(&mut *token) {
            given.wait(&mut token);
        }
    }

    /// This one always ends: it is the pause between polls of a busy device, which wakes nobody.
    pub(crate) fn park_timeout(&self, timeout: Duration) {
        shuttle::thread::yield_now();
        if !std::mem::take(&mut *self.0.0.0.lock()) {
            pass(timeout);
        }
    }
}

pub(crate) struct SegQueue<T>(Mutex<VecDeque<T>>);

impl<T> SegQueue<T> {
    pub(crate) fn new() -> Self {
        Self(Mutex::default())
    }

    pub(crate) fn push(&self, value: T) {
        self.0.lock().push_back(value);
    }

    pub(crate) fn pop(&self) -> Option<T> {
        self.0.lock().pop_front()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}
