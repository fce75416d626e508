//! Decides who makes the MPI calls. One thread lives for that, from initialisation to finalisation.
//! Where it has no core of its own, threads that pass through a runtime stand in for it, which is
//! quicker than switching to it and back.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::JoinHandle;
use std::time::Instant;

use crossbeam::channel::{Sender, bounded, unbounded};
use crossbeam::sync::{Parker, Unparker};
use parking_lot::Mutex;

use super::allowance::Allowance;
use super::library::{self, Comm};
use super::pace::{Pace, Rest};
use super::progress::{Ending, Opened, Progress, Request};
use crate::error::{Error, ErrorKind, Result};
use crate::ir::{Courier, NextHelp};

struct State {
    progress: Progress,
    pace: Pace,
}

struct Driver {
    requests: Sender<Request>,
    /// `None` after the last MPI call.
    state: Mutex<Option<State>>,
    welcomes_help: bool,
    helpers: AtomicUsize,
    unparker: Unparker,
}

static DRIVER: OnceLock<Result<&'static Driver>> = OnceLock::new();
static THREAD: Mutex<Option<JoinHandle<()>>> = Mutex::new(None);
/// A forked child has no thread, and its MPI calls would take its parent's messages.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

pub(super) fn finalised() -> Error {
    ErrorKind::MpiFinalised.into()
}

fn driver() -> Option<&'static Driver> {
    DRIVER.get()?.as_ref().ok().copied()
}

/// Never blocks. Once the thread has ended the request is dropped, which fails its command.
pub(super) fn request(request: Request) {
    if let Some(driver) = driver() {
        _ = driver.requests.send(request);
        // The last helper to leave looks for requests.
        if driver.helpers.load(SeqCst) == 0 {
            driver.unparker.unpark();
        }
    }
}

pub(super) fn courier() -> Option<&'static dyn Courier> {
    driver().filter(|driver| driver.welcomes_help).map(|driver| driver as _)
}

/// Waits for a channel on a duplicate of `parent`.
pub(super) fn open(parent: Comm) -> Result<Opened> {
    DRIVER.get_or_init(start).as_ref().map_err(Error::clone)?;
    let (reply, answer) = bounded(1);
    request(Request::Open(parent, reply));
    answer.recv().unwrap_or_else(|_| Err(finalised()))
}

fn start() -> Result<&'static Driver> {
    let (reply, answer) = bounded(1);
    let run = move || {
        let universe = match library::initialise() {
            Ok(universe) => universe,
            Err(error) => return drop(reply.send(Err(error))),
        };
        library::before_finalising(|| end(Ending::Finalise));
        let (parker, pace, (requests, received)) = (Parker::new(), Pace::new(), unbounded());
        let driver: &Driver = Box::leak(Box::new(Driver {
            requests,
            welcomes_help: pace.is_crowded && library::any_thread_may_call(),
            state: Mutex::new(Some(State { progress: Progress::new(received), pace })),
            helpers: AtomicUsize::new(0),
            unparker: parker.unparker().clone(),
        }));
        _ = reply.send(Ok(driver));
        if !driver.serve(&parker) {
            std::mem::forget(universe);
        }
    };
    let thread = std::thread::Builder::new().name("anabranch-mpi".into()).spawn(|| or_abort(run));
    let thread = thread.map_err(|error| Error::io("start the thread for MPI", &error))?;
    let driver = answer.recv().expect("the thread answers or aborts")?;
    *THREAD.lock() = Some(thread);
    extern "C" fn in_child() {
        IS_FORKED.store(true, Relaxed);
    }
    // SAFETY: the hook is a plain function that lives as long as the process.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    end_at_exit();
    Ok(driver)
}

/// A panic here is a bug that would leave every rank hanging.
fn or_abort<R>(run: impl FnOnce() -> R) -> R {
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| std::process::abort())
}

impl Driver {
    /// Says whether MPI should be finalised, if that is ours to do.
    fn serve(&self, parker: &Parker) -> bool {
        loop {
            // Queuing for the lock would have a helper wake us after each of its turns.
            let unhelped = || (self.helpers.load(SeqCst) == 0).then(|| self.state.lock());
            let Some(mut state) = self.state.try_lock().or_else(unhelped) else {
                Rest::WHILE_HELPED.take(parker);
                continue;
            };
            let State { progress, pace } = state.as_mut().expect("only this thread ends it");
            let progressed = progress.turn(Allowance::UNLIMITED);
            if let Some(finalises) = progress.end() {
                *state = None;
                return finalises;
            }
            if progressed {
                pace.last_news = Instant::now();
                continue;
            }
            let rest = pace.rest(progress, self.helpers.load(SeqCst) > 0);
            drop(state);
            rest.take(parker);
        }
    }
}

impl Courier for Driver {
    fn enlist(&self) {
        self.helpers.fetch_add(1, SeqCst);
    }

    fn help(&self) -> bool {
        let mut state = self.state.try_lock().filter(|_| !IS_FORKED.load(Relaxed));
        let Some(State { progress, pace }) = state.as_deref_mut().and_then(Option::as_mut) else {
            return false;
        };
        if progress.needs_own_thread() {
            drop(state);
            self.unparker.unpark();
            return false;
        }
        let progressed = or_abort(|| progress.turn(Allowance::OF_A_HELPER));
        if progressed {
            pace.last_help = Some(Instant::now());
        }
        progressed
    }

    fn leave(&self, next: NextHelp) {
        if self.helpers.fetch_sub(1, SeqCst) > 1 {
            return;
        }
        let is_needed = self.state.try_lock().is_none_or(|mut state| {
            state.as_mut().is_some_and(|it| it.pace.take_over(&it.progress, next))
        });
        if is_needed {
            self.unparker.unpark();
        }
    }
}

/// Returns once the thread has made its last MPI call.
fn end(ending: Ending) {
    let thread = THREAD.lock().take_if(|_| !IS_FORKED.load(Relaxed));
    if let Some(thread) = thread {
        request(Request::End(ending));
        _ = thread.join();
    }
}

#[cfg(target_env = "gnu")]
fn end_at_exit() {
    use std::ffi::c_void;

    unsafe extern "C" {
        fn on_exit(hook: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn hook(status: c_int, _: *mut c_void) {
        end(Ending::Exit(status));
    }
    // SAFETY: the hook is a plain function that lives as long as the process.
    unsafe { on_exit(hook, std::ptr::null_mut()) };
}

/// Other C libraries do not tell a hook the exit status.
#[cfg(not(target_env = "gnu"))]
fn end_at_exit() {
    extern "C" fn hook() {
        end(Ending::Exit(0));
    }
    // SAFETY: the hook is a plain function that lives as long as the process.
    unsafe { libc::atexit(hook) };
}
