//! Turns a hang into a failure that names the test.

use std::cell::RefCell;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use super::say;

const PATIENCE: Duration = Duration::from_secs(60);

thread_local! {
    static PROGRESS: RefCell<Option<Sender<String>>> = const { RefCell::new(None) };
}

/// Ends the process if this thread's test neither finishes nor reports progress in time.
pub(super) struct Watchdog(());

impl Watchdog {
    pub(super) fn start(target: String) -> Self {
        let test = thread::current().name().unwrap_or("a test").to_owned();
        let (sender, receiver) = mpsc::channel();
        PROGRESS.set(Some(sender));
        thread::spawn(move || {
            let mut stage = String::new();
            loop {
                stage = match receiver.recv_timeout(PATIENCE) {
                    Ok(stage) => stage,
                    Err(RecvTimeoutError::Disconnected) => return,
                    Err(RecvTimeoutError::Timeout) => {
                        say(&format!("FAILED: {test} hangs on {target} {stage}"));
                        std::process::abort();
                    }
                };
            }
        });
        Self(())
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        PROGRESS.set(None);
    }
}

/// Names what the test does next, and gives it fresh time for that.
pub(super) fn report_progress(stage: String) {
    PROGRESS.with_borrow(|sender| _ = sender.as_ref().map(|sender| sender.send(stage)));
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
