//! One simulated device's streams, and the work that waits in them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::controls::Controls;
use super::job::Job;
use super::races::Clock;
use super::timeline::Booking;
use crate::backend::{Failure, MAX_STREAMS};
use crate::error::Error;
use crate::lower::Nanos;
use crate::region::Span;

pub(super) enum Operation {
    /// In the order drawn for them, and with what to add to their serials.
    Jobs(Vec<Arc<Job>>, u32),
    Copy {
        destination: Span,
        source: Span,
    },
    /// Notes the time for the event with this index.
    Stamp(usize),
    Wait {
        stream: usize,
        operations: u64,
    },
}

#[derive(Default)]
pub(super) struct Stream {
    pub(super) queue: VecDeque<(Operation, Booking)>,
    pub(super) clock: Clock,
    pub(super) finished: u64,
    /// It runs only when the host and the other streams have nothing to do.
    pub(super) lags: bool,
    /// Without a cost model, a rough duration of all that was enqueued.
    pub(super) nanos: Nanos,
}

/// A place in a stream.
#[derive(Clone, Copy)]
pub(super) struct Record {
    pub(super) stream: usize,
    pub(super) clock: Clock,
    pub(super) nanos: Nanos,
}

impl Record {
    pub(super) fn operations(&self) -> u64 {
        self.clock[self.stream]
    }
}

#[derive(Default)]
pub(super) struct Gpu {
    /// None once it is lost.
    pub(super) streams: Vec<Stream>,
    /// When each timed event was last reached.
    pub(super) stamps: FxHashMap<usize, Instant>,
    pub(super) faults: FxHashMap<u32, Failure>,
    /// Since it last had work or good news for the host.
    pub(super) vain_polls: u32,
    pub(super) lost: Option<Error>,
}

impl Gpu {
    pub(super) fn new() -> Self {
        Self { streams: (0..MAX_STREAMS).map(|_| Stream::default()).collect(), ..Self::default() }
    }

    pub(super) fn tail(&self, stream: usize) -> Record {
        Record { stream, clock: self.streams[stream].clock, nanos: self.streams[stream].nanos }
    }

    /// Whether the stream has an operation that nothing holds back.
    pub(super) fn is_ready(&self, stream: usize, controls: &Mutex<Controls>) -> bool {
        match self.streams[stream].queue.front() {
            Some(&(Operation::Wait { stream, operations }, _)) => {
                self.streams[stream].finished >= operations
            }
            Some((Operation::Jobs(jobs, _), _)) => {
                let stalled = &controls.lock().stalled;
                !jobs.iter().any(|job| stalled.contains(&job.name))
            }
            operation => operation.is_some(),
        }
    }

    /// Completes the stream's next operation, at the time that `now` gives.
    pub(super) fn finish(&mut self, stream: usize, runs_work: bool, now: impl Fn() -> Instant) {
        let (operation, _) = self.streams[stream].queue.pop_front().expect("it was ready");
        match operation {
            Operation::Jobs(jobs, first_serial) if runs_work => {
                for job in jobs {
                    // SAFETY: the enqueuing call's contract holds until the operation has finished.
                    let fault = unsafe { job.run() };
                    self.faults.extend(fault.map(|fault| (first_serial + job.serial, fault)));
                }
            }
            Operation::Copy { destination, source } if runs_work => {
                // SAFETY: as above.
                unsafe { destination.copy_from(&source) }
            }
            Operation::Stamp(event) => drop(self.stamps.insert(event, now())),
            _ => {}
        }
        self.streams[stream].finished += 1;
    }
}
