//! The simulated device's streams, and its answers to the back-end calls.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::graph::Graph;
use super::job::{Code, Job, Order};
use super::races::{Actor, Clock, Races, join};
use super::{SimulatedCall, Simulator};
use crate::api::DeviceInfo;
use crate::backend::{
    Backend, Call, EventId, Expected, Failure, Footprint, GraphNode, Kernel, MAX_STREAMS,
    Properties, Transfer, host_memory,
};
use crate::error::{Error, ErrorKind, Result};
use crate::foreign::{Foreign, Interface};
use crate::ir::{KernelId, Space};
use crate::lower::{Batching, GraphId, Nanos, Origin};
use crate::region::Span;

/// What fresh memory holds, so that reading it too early shows.
const GARBAGE: u8 = 0xA5;

enum Operation {
    /// In the order drawn for them, and with what to add to their serials.
    Jobs(Vec<Arc<Job>>, u32),
    Copy {
        destination: Span,
        source: Span,
    },
    Stamp(EventId),
    Wait {
        stream: usize,
        operations: u64,
    },
}

#[derive(Default)]
struct Stream {
    queue: VecDeque<Operation>,
    clock: Clock,
    finished: u64,
    /// The modelled duration of all that was enqueued.
    nanos: Nanos,
}

#[derive(Clone, Copy)]
struct Record {
    stream: usize,
    clock: Clock,
    nanos: Nanos,
}

pub(super) struct Machine {
    simulator: Simulator,
    rng: fastrand::Rng,
    kernels: Vec<Code>,
    streams: [Stream; MAX_STREAMS],
    events: Vec<Option<Record>>,
    /// When each timed event was last reached.
    stamps: FxHashMap<u64, Instant>,
    /// With the last launch of each, since launches of one graph take turns.
    graphs: FxHashMap<GraphId, (Graph, Option<Record>)>,
    last_native_graph: Option<Record>,
    faults: FxHashMap<u32, Failure>,
    races: Races,
    lost: Option<Error>,
}

impl Machine {
    pub(super) fn new(simulator: Simulator) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(simulator.seed),
            simulator,
            kernels: Vec::new(),
            streams: Default::default(),
            events: Vec::new(),
            stamps: FxHashMap::default(),
            graphs: FxHashMap::default(),
            last_native_graph: None,
            faults: FxHashMap::default(),
            races: Races::default(),
            lost: None,
        }
    }

    /// Fails if the context is lost or a failure was ordered for this call.
    fn begin(&mut self, call: SimulatedCall) -> Result<()> {
        self.lost.clone().map_or(Ok(()), Err)?;
        let mut controls = self.simulator.controls.lock();
        let due = controls.failures.extract_if(.., |(kind, successes)| {
            *kind == call && successes.checked_sub(1).map(|left| *successes = left).is_none()
        });
        match due.count() {
            0 => Ok(()),
            _ => Err(ErrorKind::Device {
                call: "a simulated call",
                message: format!("injected failure of {call:?}"),
            }
            .into()),
        }
    }

    fn check<T>(&mut self, verdict: Result<T, String>) -> Result<T> {
        verdict.map_err(|cause| {
            self.simulator.controls.lock().violations.push(cause.clone());
            self.lost.insert(ErrorKind::DeviceLost { cause }.into()).clone()
        })
    }

    fn is_stalled(&self, job: &Job) -> bool {
        self.simulator.controls.lock().stalled.contains(&job.name)
    }

    fn now(&self, stream: usize) -> Record {
        Record { stream, clock: self.streams[stream].clock, nanos: self.streams[stream].nanos }
    }

    fn enqueue(&mut self, stream: usize, operation: Operation) {
        let state = &mut self.streams[stream];
        state.clock[stream] += 1;
        state.queue.push_back(operation);
    }

    fn wait_for(&mut self, stream: usize, record: Record) {
        self.enqueue(
            stream,
            Operation::Wait { stream: record.stream, operations: record.clock[record.stream] },
        );
        join(&mut self.streams[stream].clock, &record.clock);
    }

    /// Checks an access by the operation that is about to be enqueued.
    fn access(
        &mut self,
        stream: usize,
        name: &'static str,
        member: usize,
        footprint: Footprint,
        follows: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let clock = &self.streams[stream].clock;
        let verdict = self.races.access(
            Actor { name, stream, operation: clock[stream] + 1, member },
            footprint,
            clock,
            follows,
        );
        self.check(verdict)
    }

    fn enqueue_jobs(
        &mut self,
        stream: usize,
        jobs: &[Arc<Job>],
        order: &Order,
        first_serial: u32,
    ) -> Result<()> {
        let mut timed: Vec<(u64, Arc<Job>)> = Vec::new();
        for (member, job) in jobs.iter().enumerate() {
            let follows = |other: usize| order.ancestors[member].contains(other);
            for &footprint in &job.footprints {
                self.access(stream, job.name, member, footprint, follows)?;
            }
            self.streams[stream].nanos +=
                if self.is_stalled(job) { 1_000_000_000 } else { 4_000 + job.items as Nanos / 100 };
            // A random time after each predecessor's gives a random order that respects the edges.
            let ready = order.direct[member].iter().map(|&other| timed[other].0).max().unwrap_or(0);
            timed.push((ready + self.rng.u64(1..1000), job.clone()));
        }
        timed.sort_by_key(|&(time, _)| time);
        let jobs = timed.into_iter().map(|(_, job)| job).collect();
        self.enqueue(stream, Operation::Jobs(jobs, first_serial));
        Ok(())
    }

    fn require(&mut self, holds: bool, violation: &str) -> Result<()> {
        self.check(if holds { Ok(()) } else { Err(violation.into()) })
    }

    /// Runs the next operation of a random stream that has one ready.
    fn step(&mut self) {
        let is_ready = |stream: &usize| match self.streams[*stream].queue.front() {
            Some(Operation::Wait { stream, operations }) => {
                self.streams[*stream].finished >= *operations
            }
            Some(Operation::Jobs(jobs, _)) => !jobs.iter().any(|job| self.is_stalled(job)),
            operation => operation.is_some(),
        };
        let ready: Vec<usize> = (0..MAX_STREAMS).filter(is_ready).collect();
        let Some(stream) = self.rng.choice(ready) else { return };
        // SAFETY: the enqueuing call's contract holds until the operation has finished.
        unsafe {
            match self.streams[stream].queue.pop_front() {
                Some(Operation::Jobs(jobs, first_serial)) => {
                    for job in jobs {
                        self.faults
                            .extend(job.run().map(|fault| (first_serial + job.serial, fault)));
                    }
                }
                Some(Operation::Stamp(event)) => drop(self.stamps.insert(event.0, Instant::now())),
                Some(Operation::Copy { destination, source }) => destination.copy_from(&source),

                _ => {}
            }
        }
        self.streams[stream].finished += 1;
    }

    fn recorded(&mut self, event: EventId) -> Result<Record> {
        let record = self.events[event.0 as usize];
        self.require(record.is_some(), "an event was used before it was recorded")?;
        Ok(record.expect("it was just checked"))
    }
}

impl Backend for Machine {
    fn properties(&self) -> Properties {
        Properties {
            info: DeviceInfo::simulated(),
            max_priority: 5,
            compute: Space::Device,
            batching: Batching::MergedAndGraphs,
            streams: self.simulator.streams,
            gpu: None,
            family: Arc::as_ptr(&self.simulator.controls).addr(),
            checks_races: true,
        }
    }

    fn load(&mut self, _: KernelId, kernel: &Kernel) -> Result<()> {
        let can_fault = kernel.translation.can_fault;
        self.kernels.push(Code { def: Some(kernel.def), origin: Origin::Language, can_fault });
        self.begin(SimulatedCall::Load)
    }

    /// A CPU form can fail whether or not it has a status.
    fn load_foreign(&mut self, _: KernelId, foreign: &Foreign) -> Result<Interface> {
        self.kernels.push(Code { def: None, origin: foreign.origin(), can_fault: true });
        self.begin(SimulatedCall::Load)?;
        Ok(Interface { can_fault: true, ..Interface::declared(foreign) })
    }

    fn allocate(&mut self, _: Space, bytes: usize) -> Result<u64> {
        self.begin(SimulatedCall::Allocate)?;
        let address = host_memory::allocate(bytes)?;
        // SAFETY: the block was just allocated with this size.
        unsafe { std::ptr::write_bytes(address as *mut u8, GARBAGE, bytes) };
        self.races.allocate(address, bytes);
        self.simulator.controls.lock().live_bytes += bytes;
        Ok(address)
    }

    unsafe fn free(&mut self, _: Space, address: u64, bytes: usize) {
        let verdict = self.races.free(address);
        // Work on a lost device never runs, so it cannot touch the block.
        if self.lost.is_none() {
            let _ = self.check(verdict);
        }
        self.simulator.controls.lock().live_bytes -= bytes;
        // SAFETY: the contracts are the same.
        unsafe { host_memory::free(address, bytes) }
    }

    unsafe fn launch(&mut self, stream: usize, calls: &[Call<'_>], _: Expected) -> Result<()> {
        self.begin(if calls.len() == 1 {
            SimulatedCall::Launch
        } else {
            SimulatedCall::MergedLaunch
        })?;
        let (code, mut order) = (self.kernels[calls[0].kernel.index()], Order::default());
        self.require(
            calls[1..].iter().all(|call| code.def.is_some() && call.kernel == calls[0].kernel),
            "a merged launch mixes kernels",
        )?;
        calls.iter().for_each(|call| order.push(0..call.after.into()));
        let jobs: Vec<_> = calls.iter().map(|call| Job::launch(code, call)).collect();
        self.enqueue_jobs(stream, &jobs, &order, 0)
    }

    unsafe fn copy(
        &mut self,
        stream: usize,
        Transfer { destination, source, .. }: Transfer,
    ) -> Result<()> {
        self.begin(SimulatedCall::Copy)?;
        for (span, writes) in [(source, false), (destination, true)] {
            self.access(stream, "a transfer", 0, Footprint { span, writes }, |_| false)?;
        }
        self.enqueue(stream, Operation::Copy { destination, source });
        Ok(())
    }

    unsafe fn zero(&mut self, stream: usize, span: Span) -> Result<()> {
        self.begin(SimulatedCall::Copy)?;
        let mut order = Order::default();
        order.push([]);
        self.enqueue_jobs(stream, &[Job::zero(span)], &order, 0)
    }

    fn create_event(&mut self, timed: bool) -> Result<EventId> {
        self.stamps.extend(timed.then(|| (self.events.len() as u64, Instant::now())));
        self.events.push(None);
        Ok(EventId(self.events.len() as u64 - 1))
    }

    fn record(&mut self, stream: usize, event: EventId) -> Result<()> {
        if self.stamps.contains_key(&event.0) {
            self.enqueue(stream, Operation::Stamp(event));
        }
        self.events[event.0 as usize] = Some(self.now(stream));
        Ok(())
    }

    fn wait(&mut self, stream: usize, event: EventId) -> Result<()> {
        self.recorded(event).map(|record| self.wait_for(stream, record))
    }

    fn query(&mut self, event: EventId) -> Result<bool> {
        self.begin(SimulatedCall::Query)?;
        let record = self.recorded(event)?;
        for _ in 0..self.rng.u32(0..4) {
            self.step();
        }
        let finished = self.streams[record.stream].finished >= record.clock[record.stream];
        if finished {
            join(&mut self.races.host, &record.clock);
        }
        Ok(finished)
    }

    fn elapsed(&mut self, start: EventId, end: EventId) -> Result<Nanos> {
        Ok(self.recorded(end)?.nanos - self.recorded(start)?.nanos)
    }

    fn reached_at(&mut self, event: EventId) -> Result<Instant> {
        Ok(self.stamps[&event.0])
    }

    fn take_fault(&mut self, _: usize, serial: u32) -> Option<Failure> {
        self.faults.remove(&serial)
    }

    fn build_graph(
        &mut self,
        id: GraphId,
        nodes: &[GraphNode<'_>],
        edges: &[(u32, u32)],
    ) -> Result<()> {
        self.begin(SimulatedCall::BuildGraph)?;
        let graph = self.check(Graph::build(&self.kernels, nodes, edges))?;
        self.graphs.insert(id, (graph, None));
        Ok(())
    }

    unsafe fn launch_graph(
        &mut self,
        stream: usize,
        id: GraphId,
        patches: &[Call<'_>],
        first_serial: u32,
    ) -> Result<()> {
        self.begin(SimulatedCall::LaunchGraph)?;
        let (mut graph, last_launch) =
            self.graphs.remove(&id).ok_or_else(crate::backend::no_graph)?;
        if !patches.is_empty() {
            self.check(graph.patch(&self.kernels, patches))?;
        }
        if let Some(Record { stream: other, clock, .. }) =
            self.last_native_graph.filter(|_| graph.has_native)
        {
            let known = self.streams[stream].clock[other].max(self.races.host[other]);
            self.require(known >= clock[other], "two graphs may use the lanes' state at once")?;
        }
        if let Some(Record { stream: other, clock, .. }) = last_launch {
            // Only the execution waits: the scheduler must not rely on it for its order.
            self.enqueue(stream, Operation::Wait { stream: other, operations: clock[other] });
        }
        self.enqueue_jobs(stream, &graph.jobs, &graph.order, first_serial)?;
        if graph.has_native {
            self.last_native_graph = Some(self.now(stream));
        }
        self.graphs.insert(id, (graph, Some(self.now(stream))));
        Ok(())
    }

    fn destroy_graph(&mut self, id: GraphId) {
        self.graphs.remove(&id);
    }
}
