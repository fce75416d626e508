//! The simulated device's streams, and its answers to the back-end calls.

use std::collections::VecDeque;

use petgraph::graph::DiGraph;
use petgraph::visit::{Dfs, Reversed, Walker};
use rustc_hash::{FxHashMap, FxHashSet};

use super::races::{Actor, Clock, Races, join};
use super::{SimulatedCall, Simulator};
use crate::backend::host_launch::HostLaunch;
use crate::backend::{
    Backend, Call, EventId, Expected, Footprint, Kernel, MAX_STREAMS, Properties, Transfer,
    host_memory,
};
use crate::error::{Error, ErrorKind, Result};
use crate::ir::{KernelId, Space};
use crate::kernel::abi::{Fault, KernelDef};
use crate::lower::{Batching, GraphId, Nanos};
use crate::region::Span;

/// What fresh memory holds, so that reading it too early shows.
const GARBAGE: u8 = 0xA5;

enum Operation {
    /// In the order drawn for them.
    Launches(Vec<HostLaunch>),
    Copy {
        destination: Span,
        source: Span,
    },
    Zero(Span),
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

struct Graph {
    /// Whether it was built to report faults.
    can_fault: bool,
    /// Of each node.
    ancestors: Vec<FxHashSet<usize>>,
    /// Launches of one graph take turns.
    last_launch: Option<Record>,
}

pub(super) struct Machine {
    simulator: Simulator,
    rng: fastrand::Rng,
    /// With whether each can fault.
    kernels: Vec<(&'static KernelDef, bool)>,
    streams: [Stream; MAX_STREAMS],
    events: Vec<Option<Record>>,
    graphs: FxHashMap<GraphId, Graph>,
    faults: FxHashMap<u32, Fault>,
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
            graphs: FxHashMap::default(),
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

    fn check(&mut self, verdict: Result<(), String>) -> Result<()> {
        verdict.map_err(|cause| {
            self.simulator.controls.lock().violations.push(cause.clone());
            self.lost.insert(ErrorKind::DeviceLost { cause }.into()).clone()
        })
    }

    fn is_stalled(&self, launch: &HostLaunch) -> bool {
        self.simulator.controls.lock().stalled.contains(&launch.def.name)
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

    /// `ancestors` holds, for each call, those that it is ordered after.
    fn enqueue_launches(
        &mut self,
        stream: usize,
        calls: &[Call<'_>],
        ancestors: &[FxHashSet<usize>],
        first_serial: u32,
    ) -> Result<()> {
        let mut launches: Vec<(u64, HostLaunch)> = Vec::new();
        for (call, before) in calls.iter().zip(ancestors) {
            let mut launch = HostLaunch::new(self.kernels[call.kernel.index()].0, call.record);
            launch.serial += first_serial;
            for &footprint in call.footprints {
                self.access(stream, launch.def.name, launches.len(), footprint, |other| {
                    before.contains(&other)
                })?;
            }
            let nanos = if self.is_stalled(&launch) {
                1_000_000_000
            } else {
                4_000 + launch.items() as Nanos / 100
            };
            self.streams[stream].nanos += nanos;
            // A random time after each ancestor's gives a random order that respects the edges.
            let ready = before.iter().map(|&other| launches[other].0).max().unwrap_or(0);
            launches.push((ready + self.rng.u64(1..1000), launch));
        }
        launches.sort_by_key(|&(time, _)| time);
        self.enqueue(
            stream,
            Operation::Launches(launches.into_iter().map(|(_, launch)| launch).collect()),
        );
        Ok(())
    }

    fn can_fault(&self, calls: &[Call<'_>]) -> bool {
        calls.iter().any(|call| self.kernels[call.kernel.index()].1)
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
            Some(Operation::Launches(launches)) => {
                !launches.iter().any(|launch| self.is_stalled(launch))
            }
            operation => operation.is_some(),
        };
        let ready: Vec<usize> = (0..MAX_STREAMS).filter(is_ready).collect();
        let Some(stream) = self.rng.choice(ready) else { return };
        // SAFETY: the enqueuing call's contract holds until the operation has finished.
        unsafe {
            match self.streams[stream].queue.pop_front() {
                Some(Operation::Launches(launches)) => {
                    for launch in launches {
                        self.faults.extend(
                            launch.run(launch.whole()).err().map(|fault| (launch.serial, fault)),
                        );
                    }
                }
                Some(Operation::Copy { destination, source }) => destination.copy_from(&source),
                Some(Operation::Zero(span)) => span.zero(),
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
            name: "simulated GPU".into(),
            compute: Space::Device,
            batching: Batching::MergedAndGraphs,
            streams: self.simulator.streams,
            is_gpu: false,
            checks_races: true,
        }
    }

    fn load(&mut self, _: KernelId, kernel: &Kernel) -> Result<()> {
        self.kernels.push((kernel.def, kernel.translation.can_fault));
        self.begin(SimulatedCall::Load)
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
        self.require(
            calls.iter().all(|call| call.kernel == calls[0].kernel),
            "a merged launch mixes kernels",
        )?;
        let ancestors: Vec<_> = calls.iter().map(|call| (0..call.after.into()).collect()).collect();
        self.enqueue_launches(stream, calls, &ancestors, 0)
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
        self.access(stream, "a zeroing", 0, Footprint { span, writes: true }, |_| false)?;
        self.enqueue(stream, Operation::Zero(span));
        Ok(())
    }

    fn create_event(&mut self, _: bool) -> Result<EventId> {
        self.events.push(None);
        Ok(EventId(self.events.len() as u64 - 1))
    }

    fn record(&mut self, stream: usize, event: EventId) -> Result<()> {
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

    fn take_fault(&mut self, _: usize, serial: u32) -> Option<Fault> {
        self.faults.remove(&serial)
    }

    fn build_graph(&mut self, id: GraphId, calls: &[Call<'_>], edges: &[(u32, u32)]) -> Result<()> {
        self.begin(SimulatedCall::BuildGraph)?;
        let mut graph = DiGraph::<(), ()>::from_edges(edges);
        (graph.node_count()..calls.len()).for_each(|_| _ = graph.add_node(()));
        let reversed = Reversed(&graph);
        let ancestors_of = |node| {
            Dfs::new(reversed, node)
                .iter(reversed)
                .skip(1)
                .map(|node: petgraph::graph::NodeIndex| node.index())
                .collect()
        };
        let ancestors = graph.node_indices().map(ancestors_of).collect();
        let can_fault = self.can_fault(calls);
        self.graphs.insert(id, Graph { can_fault, ancestors, last_launch: None });
        Ok(())
    }

    unsafe fn launch_graph(
        &mut self,
        stream: usize,
        id: GraphId,
        calls: &[Call<'_>],
        first_serial: u32,
    ) -> Result<()> {
        self.begin(SimulatedCall::LaunchGraph)?;
        let mut graph = self.graphs.remove(&id).ok_or_else(crate::backend::no_graph)?;
        let fits =
            calls.len() == graph.ancestors.len() && (graph.can_fault || !self.can_fault(calls));
        self.require(fits, "a graph was patched with nodes that do not fit it")?;
        if let Some(previous) = graph.last_launch {
            // Only the execution waits: the scheduler must not rely on it for its order.
            self.enqueue(
                stream,
                Operation::Wait {
                    stream: previous.stream,
                    operations: previous.clock[previous.stream],
                },
            );
        }
        self.enqueue_launches(stream, calls, &graph.ancestors, first_serial)?;
        graph.last_launch = Some(self.now(stream));
        self.graphs.insert(id, graph);
        Ok(())
    }

    fn destroy_graph(&mut self, id: GraphId) {
        self.graphs.remove(&id);
    }
}
