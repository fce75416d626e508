//! The process's one thread that calls MPI, from initialisation to finalisation.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender, bounded, unbounded};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::channel::{BATCH, Channel};
use super::library::{self, Comm, Duplicate};
use super::operation::Job;
use super::pace::Pace;
use crate::error::{Error, ErrorKind, Result};

/// How long a process that exits with an error lets the other ranks report theirs and end. Then it
/// goes without finalising MPI, which has the launcher end the job.
const GRACE: Duration = Duration::from_secs(5);

/// A channel, as its communicator knows it.
pub(super) struct Opened {
    pub(super) channel: u64,
    pub(super) rank: usize,
    pub(super) size: usize,
}

pub(super) enum Ending {
    /// The program is finalising MPI.
    Finalise,
    Exit(c_int),
}

pub(super) enum Request {
    Open(Comm, Sender<Result<Opened>>),
    Start(u64, Job),
    Close(u64),
    End(Ending),
}

static REQUESTS: OnceLock<Result<Sender<Request>>> = OnceLock::new();
/// With the process that has it, which a forked child is not.
static THREAD: Mutex<Option<(JoinHandle<()>, u32)>> = Mutex::new(None);

pub(super) fn finalised() -> Error {
    ErrorKind::MpiFinalised.into()
}

/// Never blocks. Once the thread has ended the request is dropped, which fails its command.
pub(super) fn request(request: Request) {
    if let Some(Ok(requests)) = REQUESTS.get() {
        _ = requests.send(request);
    }
}

/// Waits for a channel on a duplicate of `parent`.
pub(super) fn open(parent: Comm) -> Result<Opened> {
    REQUESTS.get_or_init(start).as_ref().map_err(Error::clone)?;
    let (reply, answer) = bounded(1);
    request(Request::Open(parent, reply));
    answer.recv().unwrap_or_else(|_| Err(finalised()))
}

fn start() -> Result<Sender<Request>> {
    let ((sender, requests), (reply, answer)) = (unbounded(), bounded(1));
    let run = move || {
        let universe = match library::initialise() {
            Ok(universe) => universe,
            Err(error) => return drop(reply.send(Err(error))),
        };
        library::before_finalising(|| end(Ending::Finalise));
        _ = reply.send(Ok(()));
        if !Progress::default().serve(requests) {
            std::mem::forget(universe);
        }
    };
    // A panic here is a bug that would leave every rank hanging.
    let run = || catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| std::process::abort());
    let thread = std::thread::Builder::new().name("anabranch-mpi".into()).spawn(run);
    let thread = thread.map_err(|error| Error::io("start the thread for MPI", &error))?;
    answer.recv().expect("the thread answers or aborts")?;
    *THREAD.lock() = Some((thread, std::process::id()));
    end_at_exit();
    Ok(sender)
}

/// Returns once the thread has made its last MPI call.
fn end(ending: Ending) {
    let thread = THREAD.lock().take_if(|(_, process)| *process == std::process::id());
    if let Some((thread, _)) = thread {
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

#[derive(Default)]
struct Progress {
    channels: FxHashMap<u64, Channel>,
    channels_opened: u64,
    opening: Vec<(Duplicate, Sender<Result<Opened>>)>,
    /// Why, and since when.
    ending: Option<(Ending, Instant)>,
}

impl Progress {
    /// Says whether MPI should be finalised, if that is ours to do.
    fn serve(mut self, requests: Receiver<Request>) -> bool {
        let (pace, mut last_news, mut woken_by) = (Pace::new(), Instant::now(), None);
        loop {
            let batch = woken_by.take().into_iter().chain(requests.try_iter().take(BATCH));
            let progressed = (batch.map(|request| self.take(request)).count() > 0) | self.poll();
            match &self.ending {
                Some((ending, _)) if self.channels.is_empty() && self.opening.is_empty() => {
                    return matches!(ending, Ending::Exit(_));
                }
                Some((Ending::Exit(status), since)) if *status != 0 && since.elapsed() > GRACE => {
                    // MPI still points into them.
                    std::mem::forget(self.channels);
                    return false;
                }
                _ => {}
            }
            if progressed {
                last_news = Instant::now();
                continue;
            }
            let is_awaited =
                !self.opening.is_empty() || self.channels.values().any(Channel::is_awaited);
            let moving_bytes = self.channels.values().map(Channel::moving_bytes).sum();
            if let Some(nap) = pace.rest(last_news.elapsed(), is_awaited, moving_bytes) {
                woken_by = requests.recv_timeout(nap).ok();
            }
        }
    }

    fn take(&mut self, request: Request) {
        const KNOWN: &str = "a channel stays until it is closed";
        match request {
            _ if self.ending.is_some() => {}
            Request::Open(parent, reply) if parent.is_inter() => {
                let message = "an intercommunicator cannot be used; merge it first".into();
                _ = reply.send(Err(ErrorKind::InvalidArgument { message }.into()));
            }
            Request::Open(parent, reply) => self.opening.push((Duplicate::start(parent), reply)),
            Request::Start(channel, job) => {
                self.channels.get_mut(&channel).expect(KNOWN).start(job)
            }
            Request::Close(channel) => self.channels.get_mut(&channel).expect(KNOWN).close(),
            Request::End(ending) => {
                self.ending = Some((ending, Instant::now()));
                self.leave_if_ending();
            }
        }
    }

    fn leave_if_ending(&mut self) {
        let cause = match self.ending {
            None => return,
            Some((Ending::Finalise, _)) => "it has finalised MPI".into(),
            Some((Ending::Exit(status), _)) => format!("it has exited with status {status}"),
        };
        self.channels.values_mut().for_each(|channel| channel.leave(&cause));
    }

    /// Says whether anything happened.
    fn poll(&mut self) -> bool {
        let mut progressed = false;
        for (duplicate, reply) in std::mem::take(&mut self.opening) {
            match duplicate.finish() {
                Ok(comm) => {
                    let channel = self.channels_opened;
                    self.channels_opened += 1;
                    self.channels.insert(channel, Channel::new(comm));
                    self.leave_if_ending();
                    _ = reply.send(Ok(Opened { channel, rank: comm.rank(), size: comm.size() }));
                    progressed = true;
                }
                Err(duplicate) => self.opening.push((duplicate, reply)),
            }
        }
        self.channels.values_mut().for_each(|channel| progressed |= channel.poll());
        let deserted = self.channels.extract_if(|_, channel| channel.is_deserted());
        deserted.for_each(|(_, channel)| channel.free());
        progressed
    }
}
