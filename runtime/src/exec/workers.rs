//! The threads that run host tasks.
//!
//! About one job runs per core. Host tasks may block, on each other too, so the pool grows rather
//! than starve: at once for a worker that waits in the runtime, and slowly when no job has started
//! for a while.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::shared::BRIEF_SPIN;
use crate::error::{ErrorKind, Result};
use crate::sync::{
    AtomicBool, Condvar, Instant, Mutex, MutexGuard, spin_loop, thread, thread_local,
};

const MIN_RUNNING: usize = 4;
const MAX_THREADS: usize = 1024;
const STUCK_AFTER: Duration = Duration::from_millis(50);
const RETIRE_AFTER: Duration = Duration::from_secs(10);

struct State {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
    /// Asleep, or still starting.
    idle: usize,
    running: usize,
    /// Waiting in the runtime. They do not count as running.
    aside: usize,
    spinning: bool,
    last_start: Instant,
    closed: bool,
}

struct Pool {
    state: Mutex<State>,
    has_jobs: AtomicBool,
    roused: Condvar,
    running_limit: usize,
}

thread_local! {
    static POOL: OnceCell<Arc<Pool>> = const { OnceCell::new() };
}

pub(super) struct Workers(Arc<Pool>);

impl Workers {
    pub(super) fn new(cores: usize) -> Self {
        let state = State {
            jobs: VecDeque::new(),
            threads: 0,
            idle: 0,
            running: 0,
            aside: 0,
            spinning: false,
            last_start: Instant::now(),
            closed: false,
        };
        let running_limit = cores.max(MIN_RUNNING);
        Self(Arc::new(Pool {
            state: Mutex::new(state),
            has_jobs: false.into(),
            roused: Condvar::new(),
            running_limit,
        }))
    }

    /// The job must not panic.
    pub(super) fn run(&self, job: impl FnOnce() + Send + 'static) {
        let mut state = self.0.state.lock();
        state.jobs.push_back(Box::new(job));
        self.0.rouse(&mut state);
        drop(state);
        self.0.has_jobs.store(true, Ordering::Relaxed);
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.0.state.lock().closed = true;
        self.0.roused.notify_all();
    }
}

impl Pool {
    /// Makes sure that a thread will look at the queue.
    fn rouse(self: &Arc<Self>, state: &mut State) {
        if state.jobs.is_empty() || state.spinning {
            return;
        }
        if state.idle > 0 {
            self.roused.notify_one();
        } else if state.threads < MAX_THREADS {
            let pool = self.clone();
            // If the system has no thread to spare, the job waits for one that exists.
            if thread::Builder::new()
                .name("anabranch-host".into())
                .spawn(move || pool.work())
                .is_ok()
            {
                state.threads += 1;
                state.idle += 1;
            }
        }
    }

    fn work(self: Arc<Self>) {
        POOL.with(|pool| drop(pool.set(self.clone())));
        let mut state = self.state.lock();
        state.idle -= 1;
        let mut just_worked = false;
        loop {
            let may_start =
                state.running < self.running_limit || state.last_start.elapsed() >= STUCK_AFTER;
            if may_start && let Some(job) = state.jobs.pop_front() {
                (state.running, state.last_start, just_worked) =
                    (state.running + 1, Instant::now(), true);
                self.rouse(&mut state);
                MutexGuard::unlocked(&mut state, job);
                state.running -= 1;
            } else if state.jobs.is_empty() && std::mem::take(&mut just_worked) && !state.spinning {
                self.spin(&mut state);
            } else if state.jobs.is_empty() && state.closed {
                break;
            } else {
                let timeout = if state.jobs.is_empty() { RETIRE_AFTER } else { STUCK_AFTER };
                state.idle += 1;
                let timed_out = self.roused.wait_for(&mut state, timeout).timed_out();
                state.idle -= 1;
                if timed_out && state.jobs.is_empty() && state.threads > 1 {
                    break;
                }
            }
        }
        state.threads -= 1;
    }

    /// In a chain of host tasks and kernels the next job comes sooner than a sleeper could wake.
    fn spin(&self, state: &mut MutexGuard<'_, State>) {
        state.spinning = true;
        self.has_jobs.store(false, Ordering::Relaxed);
        MutexGuard::unlocked(state, || {
            let start = Instant::now();
            while !self.has_jobs.load(Ordering::Relaxed) && start.elapsed() < BRIEF_SPIN {
                spin_loop();
            }
        });
        state.spinning = false;
    }
}

/// While this lives, another worker may take this one's place.
pub(super) struct Aside(Arc<Pool>);

/// Called before sleeping in the runtime. Does nothing on a thread that is not a worker.
pub(super) fn stand_aside() -> Result<Option<Aside>> {
    let Ok(Some(pool)) = POOL.try_with(|pool| pool.get().cloned()) else {
        return Ok(None);
    };
    let mut state = pool.state.lock();
    if state.aside + 1 == MAX_THREADS {
        let held = format!("a host worker, and all {MAX_THREADS} are host tasks that wait");
        return Err(ErrorKind::Deadlock { held }.into());
    }
    (state.running, state.aside) = (state.running - 1, state.aside + 1);
    pool.rouse(&mut state);
    drop(state);
    Ok(Some(Aside(pool)))
}

impl Drop for Aside {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        (state.running, state.aside) = (state.running + 1, state.aside - 1);
    }
}
