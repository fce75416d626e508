//! Turns a hang, or a crash of the runtime's own thread, into a failure that names the test.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};
use std::{panic, process, thread};

use super::say;

const PATIENCE: Duration = Duration::from_secs(60);

struct Progress {
    target: String,
    since: Instant,
}

/// By the name of the test.
fn running() -> MutexGuard<'static, BTreeMap<String, Progress>> {
    static RUNNING: Mutex<BTreeMap<String, Progress>> = Mutex::new(BTreeMap::new());
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn thread_name() -> String {
    thread::current().name().unwrap_or_default().to_owned()
}

/// Ends the process if this thread's test does not finish in time.
pub(super) struct Watchdog(());

impl Watchdog {
    pub(super) fn start(target: String) -> Self {
        static STARTED: Once = Once::new();
        STARTED.call_once(|| {
            report_crashes();
            thread::spawn(watch);
        });
        running().insert(thread_name(), Progress { target, since: Instant::now() });
        Self(())
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        running().remove(&thread_name());
    }
}

fn watch() {
    loop {
        thread::sleep(Duration::from_secs(1));
        for (test, Progress { target, since }) in running().iter() {
            if since.elapsed() > PATIENCE {
                say(&format!("FAILED: {test} hangs on {target}"));
                process::abort();
            }
        }
    }
}

/// A panic of the dispatcher aborts the process, and output that the test runner holds is lost.
fn report_crashes() {
    let usual_hook = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if thread_name() == "anabranch-dispatch" {
            say(&format!("FAILED: the dispatcher {panic}"));
            for (test, Progress { target, .. }) in running().iter() {
                say(&format!("  while {test} ran on {target}"));
            }
        }
        usual_hook(panic);
    }));
}

/// Waits for something that happens in the background.
#[track_caller]
pub(crate) fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE / 2, "the condition never came true");
        thread::sleep(Duration::from_micros(200));
    }
}
