//! The process's channels, which take requests and are polled by one thread at a time.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender};
use rustc_hash::FxHashMap;

use super::allowance::Allowance;
use super::channel::{BATCH, Channel};
use super::library::{Comm, Duplicate};
use super::operation::Job;
use crate::error::{ErrorKind, Result};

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

impl Request {
    /// What taking it may copy.
    fn bytes(&self) -> usize {
        match self {
            Self::Start(_, job) => job.elements.bytes(),
            Self::Open(..) | Self::Close(_) => 0,
            Self::End(_) => usize::MAX,
        }
    }
}

pub(super) struct Progress {
    requests: Receiver<Request>,
    /// The next request, if a helper found it too long.
    deferred: Option<Request>,
    channels: FxHashMap<u64, Channel>,
    channels_opened: u64,
    opening: Vec<(Duplicate, Sender<Result<Opened>>)>,
    /// Why, and since when.
    ending: Option<(Ending, Instant)>,
}

// SAFETY: no `Rc` in it has a clone outside it, and MPI's handles belong to the process.
unsafe impl Send for Progress {}

impl Progress {
    pub(super) fn new(requests: Receiver<Request>) -> Self {
        let (channels, opening) = (FxHashMap::default(), Vec::new());
        Self { requests, deferred: None, channels, channels_opened: 0, opening, ending: None }
    }

    /// Says whether anything happened.
    pub(super) fn turn(&mut self, mut allowance: Allowance) -> bool {
        let mut progressed = false;
        for _ in 0..BATCH {
            match self.deferred.take().or_else(|| self.requests.try_recv().ok()) {
                None => break,
                Some(request) if allowance.spend(request.bytes()) => self.take(request),
                long => {
                    self.deferred = long;
                    break;
                }
            }
            progressed = true;
        }
        progressed | self.poll(&mut allowance)
    }

    /// Once there is no more to do, says whether MPI should be finalised, if that is ours to do.
    pub(super) fn end(&mut self) -> Option<bool> {
        match self.ending.as_ref()? {
            (ending, _) if self.channels.is_empty() && self.opening.is_empty() => {
                Some(matches!(ending, Ending::Exit(_)))
            }
            (Ending::Exit(status), since) if *status != 0 && since.elapsed() > GRACE => {
                // MPI still points into them.
                std::mem::forget(std::mem::take(&mut self.channels));
                Some(false)
            }
            _ => None,
        }
    }

    pub(super) fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    /// Whether a turn could take longer than a helper has.
    pub(super) fn needs_own_thread(&self) -> bool {
        self.deferred.is_some()
            || self.ending.is_some()
            || self.channels.values().any(Channel::needs_own_thread)
    }

    pub(super) fn is_awaited(&self) -> bool {
        !self.opening.is_empty() || self.channels.values().any(Channel::is_awaited)
    }

    pub(super) fn moving_bytes(&self) -> usize {
        self.channels.values().map(Channel::moving_bytes).sum()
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

    fn poll(&mut self, allowance: &mut Allowance) -> bool {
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
        self.channels.values_mut().for_each(|channel| progressed |= channel.poll(allowance));
        let deserted = self.channels.extract_if(|_, channel| channel.is_deserted());
        deserted.for_each(|(_, channel)| channel.free());
        progressed
    }
}
