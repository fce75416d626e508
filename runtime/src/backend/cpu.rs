//! Runs kernels on the CPU's cores, in the buffers' own memory.
//!
//! A stream is a queue that occupies a pool thread only while it has work that is ready. A long
//! launch is split over the pool. A brief one on an idle stream runs on the calling thread, since
//! handing it over would take longer.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::host_launch::HostLaunch;
use super::{
    Backend, Call, EventId, Expected, Failure, Kernel, MAX_STREAMS, Notify, Properties, Transfer,
    host_memory,
};
use crate::api::DeviceInfo;
use crate::cores;
use crate::error::{Error, Result};
use crate::ir::{KernelId, Space};
use crate::kernel::abi::{Fault, KernelDef};
use crate::lower::{Batching, Nanos};
use crate::region::Span;

/// A part of a split launch should be worth the cost of stealing it.
const PART_NANOS: Nanos = 10_000;
/// Work after which a stream that is not yet empty tells the executor of its progress.
const NOTIFY_NANOS: Nanos = 100_000;
/// More parts than threads even out parts of unequal length.
const PARTS_PER_THREAD: usize = 64;

/// When a timed event was reached, and its stream's busy time then.
type Stamp = Arc<Mutex<(Instant, Nanos)>>;

enum Operation {
    Launch { launch: HostLaunch, parts: usize },
    Zero(Span),
    Wait { stream: usize, operations: u64 },
    Stamp(Stamp),
}

#[derive(Default)]
struct Stream {
    queue: VecDeque<Operation>,
    /// A pool thread has it, or is about to.
    running: bool,
    /// Summed over threads, so that splitting a launch does not make it look shorter.
    busy_nanos: Nanos,
}

impl Stream {
    fn is_idle(&self) -> bool {
        !self.running && self.queue.is_empty()
    }
}

struct Streams {
    states: Mutex<[Stream; MAX_STREAMS]>,
    finished: [AtomicU64; MAX_STREAMS],
    faults: Mutex<FxHashMap<u32, Fault>>,
    has_faulted: AtomicBool,
    notify: Notify,
}

impl Streams {
    fn is_ready(&self, operation: &Operation) -> bool {
        match *operation {
            Operation::Wait { stream, operations } => {
                self.finished[stream].load(Ordering::Acquire) >= operations
            }
            _ => true,
        }
    }

    /// Claims the stream if it has work that is ready and nobody is running it.
    fn claim(&self, stream: &mut Stream) -> bool {
        let claimed = !stream.running
            && stream.queue.front().is_some_and(|operation| self.is_ready(operation));
        stream.running |= claimed;
        claimed
    }

    /// Runs a claimed stream, on a pool thread, until it is empty or must wait.
    fn drain(self: Arc<Self>, index: usize) {
        let mut states = self.states.lock();
        let mut announced = states[index].busy_nanos;
        while let Some(operation) =
            states[index].queue.pop_front_if(|operation| self.is_ready(operation))
        {
            let busy_nanos = states[index].busy_nanos;
            states[index].busy_nanos +=
                MutexGuard::unlocked(&mut states, || self.perform(operation, busy_nanos));
            self.finished[index].fetch_add(1, Ordering::SeqCst);
            for (other, _) in states
                .iter_mut()
                .enumerate()
                .filter_map(|(other, stream)| self.claim(stream).then_some((other, ())))
            {
                let streams = self.clone();
                rayon::spawn(move || streams.drain(other));
            }
            let goes_on = !states[index].queue.is_empty();
            if goes_on && states[index].busy_nanos - announced >= NOTIFY_NANOS {
                announced = states[index].busy_nanos;
                MutexGuard::unlocked(&mut states, || (self.notify)());
            }
        }
        states[index].running = false;
        drop(states);
        (self.notify)();
    }

    /// Returns the time that it kept threads busy.
    fn perform(&self, operation: Operation, busy_nanos: Nanos) -> Nanos {
        match operation {
            Operation::Launch { launch, parts } => {
                let nanos = Cell::new(0);
                let spread = |count: usize, run: &(dyn Fn(usize) + Sync)| {
                    let len = (count / parts).max(1);
                    let part = |first| timed(|| (first..count.min(first + len)).for_each(run));
                    nanos.set((0..count).into_par_iter().step_by(len).map(part).sum());
                };
                // SAFETY: the launch's contract holds until it ends.
                self.note(launch.serial, unsafe { launch.run_split(parts, &spread) });
                return nanos.get();
            }
            // SAFETY: the call's contract holds until the operation ends.
            Operation::Zero(span) => unsafe { span.zero() },
            Operation::Stamp(stamp) => *stamp.lock() = (Instant::now(), busy_nanos),
            Operation::Wait { .. } => {}
        }
        0
    }

    #[inline]
    fn note(&self, serial: u32, outcome: Result<(), Fault>) {
        if let Err(fault) = outcome {
            self.faults.lock().entry(serial).or_insert(fault);
            self.has_faulted.store(true, Ordering::Release);
        }
    }
}

fn timed(work: impl FnOnce()) -> Nanos {
    let start = Instant::now();
    work();
    start.elapsed().as_nanos() as Nanos
}

#[derive(Default)]
struct Event {
    stream: usize,
    operations: u64,
    stamp: Option<Stamp>,
}

pub(crate) struct Cpu {
    pool: rayon::ThreadPool,
    pool_streams: usize,
    streams: Arc<Streams>,
    enqueued: [u64; MAX_STREAMS],
    kernels: Vec<&'static KernelDef>,
    events: Vec<Event>,
}

impl Cpu {
    pub(crate) fn new(notify: Notify, pool_streams: Option<usize>) -> Result<Self> {
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(cores::for_kernels())
            .thread_name(|_| "anabranch-cpu".into())
            .build()
            .map_err(|error| Error::io("start the CPU's threads", &std::io::Error::other(error)))?;
        let streams = Streams {
            states: Mutex::default(),
            finished: Default::default(),
            faults: Mutex::default(),
            has_faulted: AtomicBool::new(false),
            notify,
        };
        Ok(Self {
            pool_streams: pool_streams
                .unwrap_or((2 * pool.current_num_threads()).clamp(8, MAX_STREAMS)),
            pool,
            streams: Arc::new(streams),
            enqueued: [0; MAX_STREAMS],
            kernels: Vec::new(),
            events: Vec::new(),
        })
    }

    fn stamp(&self, event: EventId) -> (Instant, Nanos) {
        *self.events[event.0 as usize].stamp.as_ref().expect("the event is timed").lock()
    }

    fn enqueue(&mut self, index: usize, operations: impl IntoIterator<Item = Operation>) {
        let stream = &mut self.streams.states.lock()[index];
        for operation in operations {
            match &operation {
                Operation::Stamp(stamp) if stream.is_idle() => {
                    *stamp.lock() = (Instant::now(), stream.busy_nanos)
                }
                Operation::Wait { .. } if self.streams.is_ready(&operation) => {}
                _ => {
                    stream.queue.push_back(operation);
                    self.enqueued[index] += 1;
                }
            }
        }
        if self.streams.claim(stream) {
            let streams = self.streams.clone();
            self.pool.spawn(move || streams.drain(index));
        }
    }
}

impl Backend for Cpu {
    fn properties(&self) -> Properties {
        let threads = self.pool.current_num_threads();
        Properties {
            info: DeviceInfo::cpu(threads),
            max_priority: 0,
            compute: Space::Host,
            batching: Batching::Sequences,
            streams: self.pool_streams,
            gpu: None,
            family: 0,
            checks_races: false,
        }
    }

    fn load(&mut self, _: KernelId, kernel: &Kernel) -> Result<()> {
        self.kernels.push(kernel.def);
        Ok(())
    }

    fn allocate(&mut self, _: Space, bytes: usize) -> Result<u64> {
        host_memory::allocate(bytes)
    }

    unsafe fn free(&mut self, _: Space, address: u64, bytes: usize) {
        // SAFETY: the contracts are the same.
        unsafe { host_memory::free(address, bytes) }
    }

    unsafe fn launch(
        &mut self,
        stream: usize,
        calls: &[Call<'_>],
        expected: Expected,
    ) -> Result<()> {
        if expected.brief
            && self.streams.finished[stream].load(Ordering::Acquire) == self.enqueued[stream]
        {
            let nanos = timed(|| {
                for call in calls {
                    let launch =
                        HostLaunch::borrowed(self.kernels[call.kernel.index()], call.record);
                    // SAFETY: all that the stream was to wait for has finished.
                    self.streams.note(launch.serial, unsafe { launch.run(launch.whole()) });
                }
            });
            self.streams.states.lock()[stream].busy_nanos += nanos;
            return Ok(());
        }
        let most_parts = PARTS_PER_THREAD * self.pool.current_num_threads();
        let parts = match expected.nanos {
            _ if expected.brief => 1,
            Some(nanos) => ((nanos / PART_NANOS) as usize).clamp(1, most_parts),
            // Few enough that timing them does not make a brief launch look long.
            None => most_parts / 8,
        };
        let launches = calls
            .iter()
            .map(|call| HostLaunch::new(self.kernels[call.kernel.index()], call.record));
        let operations: Vec<_> =
            launches.map(|launch| Operation::Launch { launch, parts }).collect();
        self.enqueue(stream, operations);
        Ok(())
    }

    unsafe fn copy(&mut self, _: usize, _: Transfer) -> Result<()> {
        unreachable!("with one memory space, nothing is ever stale")
    }

    unsafe fn zero(&mut self, stream: usize, span: Span) -> Result<()> {
        self.enqueue(stream, [Operation::Zero(span)]);
        Ok(())
    }

    fn create_event(&mut self, timed: bool) -> Result<EventId> {
        let stamp = timed.then(|| Arc::new(Mutex::new((Instant::now(), 0))));
        self.events.push(Event { stamp, ..Event::default() });
        Ok(EventId(self.events.len() as u64 - 1))
    }

    fn record(&mut self, stream: usize, event: EventId) -> Result<()> {
        if let Some(stamp) = self.events[event.0 as usize].stamp.clone() {
            self.enqueue(stream, [Operation::Stamp(stamp)]);
        }
        let event = &mut self.events[event.0 as usize];
        (event.stream, event.operations) = (stream, self.enqueued[stream]);
        Ok(())
    }

    fn wait(&mut self, stream: usize, event: EventId) -> Result<()> {
        let Event { stream: other, operations, .. } = self.events[event.0 as usize];
        self.enqueue(stream, [Operation::Wait { stream: other, operations }]);
        Ok(())
    }

    fn query(&mut self, event: EventId) -> Result<bool> {
        let Event { stream, operations, .. } = self.events[event.0 as usize];
        Ok(self.streams.finished[stream].load(Ordering::SeqCst) >= operations)
    }

    fn elapsed(&mut self, start: EventId, end: EventId) -> Result<Nanos> {
        Ok(self.stamp(end).1.saturating_sub(self.stamp(start).1))
    }

    fn reached_at(&mut self, event: EventId) -> Result<Instant> {
        Ok(self.stamp(event).0)
    }

    #[inline]
    fn take_fault(&mut self, _: usize, serial: u32) -> Option<Failure> {
        self.streams
            .has_faulted
            .load(Ordering::Acquire)
            .then(|| self.streams.faults.lock().remove(&serial).map(Failure::from))?
    }
}
