//! Runs a suite's seeds on several threads, and turns the first panic or hang into a small case.
//!
//! A panic may come from the runtime's own threads, where unwinding ends the process, or from under
//! its locks. So a thread that panics here is left asleep, and the process exits after the report.

use std::backtrace::Backtrace;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Once, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anabranch::Simulator;

use super::check::{Tally, check};
use super::setup::Case;
use super::shrink::shrink;
use crate::support::say;

const PATIENCE: Duration = Duration::from_secs(60);
const SHRINKING_TIME: Duration = Duration::from_secs(20);
const PROGRESS_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone)]
struct Failure {
    /// What tells it from other failures.
    place: String,
    message: String,
}

/// The first since it was last taken.
static PANIC: Mutex<Option<Failure>> = Mutex::new(None);

/// Its name has its panics caught, like those of the runtime's threads.
pub(super) fn runner_thread() -> thread::Builder {
    thread::Builder::new().name("anabranch-test".into())
}

fn catch_panics() {
    let usual_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !thread::current().name().is_some_and(|name| name.starts_with("anabranch")) {
            return usual_hook(panic);
        }
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        static TRACED: Once = Once::new();
        TRACED.call_once(|| say(&format!("the first panic: {}", Backtrace::capture())));
        let message = panic.to_string();
        PANIC.lock().unwrap().get_or_insert(Failure { place, message });
        loop {
            thread::park();
        }
    }));
}

#[derive(Default)]
struct Doing {
    seed: u64,
    case: Option<Arc<Case>>,
    /// What it means if it stays here, and since when it has been.
    stage: Option<(&'static str, Instant)>,
    tally: Tally,
}

/// Where a runner says what it is doing.
#[derive(Default)]
pub(super) struct Post(Mutex<Doing>);

impl Post {
    pub(super) fn enter(&self, stage: &'static str) {
        self.0.lock().unwrap().stage = Some((stage, Instant::now()));
    }

    /// Returns only if all is well.
    pub(super) fn check(&self, case: Case) -> Simulator {
        let (case, mut tally) = (Arc::new(case), Tally::default());
        self.0.lock().unwrap().case = Some(case.clone());
        self.enter("the runtime never starts");
        let simulator = check(&case, self, &mut tally);
        let doing = &mut *self.0.lock().unwrap();
        tally.0.iter().for_each(|(path, &count)| doing.tally.add(path, count));
        (doing.case, doing.stage) = (None, None);
        simulator
    }

    fn hang(&self, patience: Duration) -> Option<Failure> {
        let (stage, since) = self.0.lock().unwrap().stage?;
        (since.elapsed() > patience).then(|| Failure { place: stage.into(), message: stage.into() })
    }
}

struct Runner {
    post: Arc<Post>,
    thread: JoinHandle<()>,
}

impl Runner {
    fn start(work: impl FnOnce(&Post) + Send + 'static) -> Self {
        let (post, supervisor) = (Arc::new(Post::default()), thread::current());
        let own = post.clone();
        let thread = runner_thread().spawn(move || {
            work(&own);
            supervisor.unpark();
        });
        Self { post, thread: thread.unwrap() }
    }

    fn failure(&self, patience: Duration) -> Option<Failure> {
        PANIC.lock().unwrap().take().or_else(|| self.post.hang(patience))
    }
}

/// Keeps this thread, and those that it starts, to two of the cores that it may use. Runtimes on
/// more than four spin as they wait, and would take the cores from each other.
fn keep_to_two_cores(first: usize) {
    const BYTES: usize = size_of::<libc::cpu_set_t>();
    // SAFETY: zeros are an empty set, the calls get its size, and no core is beyond that.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        assert_eq!(libc::sched_getaffinity(0, BYTES, &mut set), 0);
        let cores = Vec::from_iter((0..8 * BYTES).filter(|&core| libc::CPU_ISSET(core, &set)));
        libc::CPU_ZERO(&mut set);
        cores.iter().cycle().skip(first).take(2).for_each(|&core| libc::CPU_SET(core, &mut set));
        assert_eq!(libc::sched_setaffinity(0, BYTES, &set), 0);
    }
}

/// Has `suite` check the cases of each seed. Returns only if all is well.
pub(super) fn supervise(
    seeds: Range<u64>,
    threads: usize,
    deadline: Option<Duration>,
    suite: impl Fn(u64, &Post) + Send + Sync + 'static,
) -> Tally {
    // One suite at a time, so that a panic is this one's.
    static TURN: Mutex<()> = Mutex::new(());
    static HOOKED: Once = Once::new();
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    HOOKED.call_once(catch_panics);

    let (next, suite) = (Arc::new(AtomicU64::new(seeds.start)), Arc::new(suite));
    let runners = Vec::from_iter((0..threads).map(|index| {
        let (next, suite, end) = (next.clone(), suite.clone(), seeds.end);
        Runner::start(move |post| {
            if index > 0 {
                keep_to_two_cores(index);
            }
            for seed in
                std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&seed| seed < end)
            {
                post.0.lock().unwrap().seed = seed;
                suite(seed, post);
            }
        })
    }));
    let (start, mut reports) = (Instant::now(), 1);
    while !runners.iter().all(|runner| runner.thread.is_finished()) {
        thread::park_timeout(Duration::from_millis(20));
        let failure = runners.iter().find_map(|runner| runner.failure(PATIENCE));
        if failure.is_some() || deadline.is_some_and(|deadline| start.elapsed() > deadline) {
            next.store(seeds.end, Relaxed);
        }
        if let Some(failure) = failure {
            report(&runners, failure);
        }
        if start.elapsed() > reports * PROGRESS_EVERY {
            say(&format!(
                "{} programs in {:.0?}",
                total(&runners).get("programs"),
                start.elapsed()
            ));
            reports += 1;
        }
    }
    total(&runners)
}

fn total(runners: &[Runner]) -> Tally {
    let mut total = Tally::default();
    for Runner { post, .. } in runners {
        post.0.lock().unwrap().tally.0.iter().for_each(|(path, &count)| total.add(path, count));
    }
    total
}

/// Runs a case on a thread of its own.
fn attempt(case: &Case, patience: Duration) -> Option<Failure> {
    let case = case.clone();
    let runner = Runner::start(move |post| drop(post.check(case)));
    loop {
        thread::park_timeout(Duration::from_micros(200));
        let (has_finished, failure) = (runner.thread.is_finished(), runner.failure(patience));
        if has_finished || failure.is_some() {
            return failure;
        }
    }
}

/// The case as it is, and then with other interleavings and with its fault sooner.
fn variants(case: Case) -> impl Iterator<Item = Case> {
    (0..if case.setup.fault.is_some() { 12 } else { 4 }).map(move |turn: usize| {
        let mut variant = case.clone();
        variant.setup.interleaving += turn as u64 % 4;
        if let Some(fault) = variant.setup.fault.as_mut().filter(|_| turn > 1) {
            let sooner = if turn < 6 { turn - 1 } else { fastrand::usize(..=fault.after) };
            fault.after = fault.after.saturating_sub(sooner);
        }
        variant
    })
}

fn report(runners: &[Runner], mut failure: Failure) -> ! {
    let test = thread::current().name().unwrap_or_default().to_owned();
    say(&format!("FAILED: {test}: {}", failure.message));
    say(&format!("after {} programs that passed", total(runners).get("programs")));
    // The others go on to finish their seeds, so the culprit has been stuck for longest.
    thread::sleep(Duration::from_secs(1));
    PANIC.lock().unwrap().take();
    let stuck = runners.iter().filter_map(|runner| {
        let doing = runner.post.0.lock().unwrap();
        Some((doing.stage?.1, doing.seed, doing.case.clone()?))
    });
    if let Some((_, seed, case)) = stuck.min_by_key(|&(since, ..)| since) {
        say(&format!(
            "rerun: ANABRANCH_TEST_SEED={seed} cargo test --test random -- --include-ignored --exact {test}"
        ));
        let (start, mut has_recurred) = (Instant::now(), false);
        let patience =
            Duration::from_millis(if failure.place == failure.message { 300 } else { 5_000 });
        let small = shrink(Case::clone(&case), |candidate| {
            let variants = variants(candidate).take_while(|_| start.elapsed() < SHRINKING_TIME);
            let mut failures =
                variants.filter_map(|variant| Some((attempt(&variant, patience)?, variant)));
            let (found, variant) = failures.find(|(found, _)| found.place == failure.place)?;
            (failure, has_recurred) = (found, true);
            Some(variant)
        });
        let state =
            if has_recurred { "shrunk" } else { "which did not fail again when made smaller" };
        say(&format!("the case, {state}:\n{small}{}", failure.message));
    }
    // SAFETY: it has no preconditions. The hooks that `exit` runs would wait for the stuck threads.
    unsafe { libc::_exit(1) }
}
