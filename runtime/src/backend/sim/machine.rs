//! A simulated device's answers to the back-end calls.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::MutexGuard;
use rustc_hash::FxHashMap;

use super::gpu::{Operation, Record};
use super::graph::Graph;
use super::job::{Code, Job, Order};
use super::races::Home;
use super::timeline::Booking;
use super::world::{Lane, World};
use super::{SimulatedCall, Simulator};
use crate::api::DeviceInfo;
use crate::backend::{
    Backend, Call, EventId, Expected, Failure, GraphNode, Kernel, Properties, Transfer,
};
use crate::error::{ErrorKind, Result};
use crate::foreign::{Foreign, Interface};
use crate::ir::{KernelId, Space};
use crate::lower::{Batching, GraphId, Nanos, Origin};
use crate::region::Span;

/// Which of a world's devices this is.
struct Handle {
    simulator: Simulator,
    device: usize,
}

impl Handle {
    fn begin(&self, call: SimulatedCall) -> Result<MutexGuard<'_, World>> {
        let mut world = self.simulator.world.lock();
        world.begin(self.device, call).map(|()| world)
    }

    fn lane(&self, stream: usize) -> Lane {
        Lane { device: self.device, stream }
    }

    fn home(&self, space: Space) -> Home {
        if space == Space::Host { Home::Pinned } else { Home::Device(self.device) }
    }
}

pub(super) struct Machine {
    handle: Handle,
    rng: fastrand::Rng,
    kernels: Vec<Code>,
    /// An event's id has its device above its index here.
    events: Vec<Option<Record>>,
    /// With the last launch of each, since launches of one graph take turns.
    graphs: FxHashMap<GraphId, (Graph, Option<Record>)>,
    last_native_graph: Option<Record>,
    /// Of its own memory.
    allocated: usize,
}

impl Machine {
    pub(super) fn new(simulator: Simulator) -> Self {
        let mut world = simulator.world.lock();
        let device = world.add_device();
        let mut rng = fastrand::Rng::with_seed(simulator.seed ^ ((device as u64) << 48));
        if simulator.is_uneven {
            world.gpus[device].streams.iter_mut().for_each(|stream| stream.lags = rng.bool());
        }
        drop(world);
        Self {
            rng,
            handle: Handle { simulator, device },
            kernels: Vec::new(),
            events: Vec::new(),
            graphs: FxHashMap::default(),
            last_native_graph: None,
            allocated: 0,
        }
    }

    fn available(&self) -> Option<usize> {
        self.handle.simulator.memory.map(|capacity| capacity - self.allocated)
    }

    fn index_of(&self, world: &mut World, EventId(id): EventId) -> Result<usize> {
        let device = self.handle.device;
        world.require(device, id >> 32 == device as u64, "an event of another device was used")?;
        Ok(id as u32 as usize)
    }

    fn recorded(&self, world: &mut World, event: EventId) -> Result<Record> {
        let record = self.events[self.index_of(world, event)?];
        let misuse = || "an event was used before it was recorded".into();
        world.check(self.handle.device, record.ok_or_else(misuse))
    }

    /// When a timed event was reached, and its place in a stream.
    fn stamp(&self, world: &mut World, event: EventId) -> Result<(Instant, Record)> {
        let (index, record) = (self.index_of(world, event)?, self.recorded(world, event)?);
        let stamp = world.gpus[self.handle.device].stamps.get(&index).copied();
        let misuse = || "an event without a time was asked for one".into();
        Ok((world.check(self.handle.device, stamp.ok_or_else(misuse))?, record))
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.handle.simulator.world.lock().lose(self.handle.device, "it was closed".into());
    }
}

impl Backend for Machine {
    fn properties(&self) -> Properties {
        let (simulator, mut info) = (&self.handle.simulator, DeviceInfo::simulated());
        info.memory_bytes = simulator.memory.unwrap_or(info.memory_bytes);
        Properties {
            info,
            max_priority: 5,
            compute: Space::Device,
            batching: Batching::MergedAndGraphs,
            streams: simulator.streams,
            gpu: None,
            family: Arc::as_ptr(&simulator.world).addr(),
            checks_races: true,
        }
    }

    fn load(&mut self, _: KernelId, kernel: &Kernel) -> Result<()> {
        let can_fault = kernel.translation.can_fault;
        self.kernels.push(Code { def: Some(kernel.def), origin: Origin::Language, can_fault });
        self.handle.begin(SimulatedCall::Load).map(drop)
    }

    /// A CPU form can fail whether or not it has a status.
    fn load_foreign(&mut self, _: KernelId, foreign: &Foreign) -> Result<Interface> {
        self.kernels.push(Code { def: None, origin: foreign.origin(), can_fault: true });
        self.handle.begin(SimulatedCall::Load).map(drop)?;
        Ok(Interface { can_fault: true, ..Interface::declared(foreign) })
    }

    fn free_memory(&mut self) -> usize {
        self.available().unwrap_or(usize::MAX)
    }

    fn allocate(&mut self, space: Space, bytes: usize) -> Result<u64> {
        let mut world = self.handle.begin(SimulatedCall::Allocate)?;
        let own = if space == Space::Host { 0 } else { bytes };
        if let Some(available) = self.available().filter(|&available| available < own) {
            return Err(
                ErrorKind::OutOfMemory { memory: "device", requested: own, available }.into()
            );
        }
        let address = world.allocate(self.handle.device, self.handle.home(space), bytes)?;
        self.allocated += own;
        Ok(address)
    }

    unsafe fn free(&mut self, space: Space, address: u64, bytes: usize) {
        let Handle { simulator, device } = &self.handle;
        // SAFETY: the caller promises that the block is unused.
        unsafe { simulator.world.lock().free(*device, self.handle.home(space), address, bytes) };
        if space != Space::Host {
            self.allocated = self.allocated.saturating_sub(bytes);
        }
    }

    unsafe fn launch(
        &mut self,
        stream: usize,
        calls: &[Call<'_>],
        expected: Expected,
    ) -> Result<()> {
        let kind =
            if calls.len() == 1 { SimulatedCall::Launch } else { SimulatedCall::MergedLaunch };
        let (mut world, lane) = (self.handle.begin(kind)?, self.handle.lane(stream));
        let (code, mut order) = (self.kernels[calls[0].kernel.index()], Order::default());
        world.require(
            lane.device,
            calls[1..].iter().all(|call| code.def.is_some() && call.kernel == calls[0].kernel),
            "a merged launch mixes kernels",
        )?;
        calls.iter().for_each(|call| order.push(0..call.after.into()));
        let jobs: Vec<_> = calls.iter().map(|call| Job::launch(code, call)).collect();
        world.enqueue_jobs(lane, (&jobs, &order), 0, expected.priority, &mut self.rng)
    }

    unsafe fn copy(&mut self, stream: usize, transfer: Transfer) -> Result<()> {
        self.handle.begin(SimulatedCall::Copy)?.enqueue_copy(self.handle.lane(stream), transfer)
    }

    unsafe fn zero(&mut self, stream: usize, span: Span) -> Result<()> {
        let (mut world, mut order) = (self.handle.begin(SimulatedCall::Copy)?, Order::default());
        order.push([]);
        let lane = self.handle.lane(stream);
        world.enqueue_jobs(lane, (&[Job::zero(span)], &order), 0, 0, &mut self.rng)
    }

    fn create_event(&mut self, timed: bool) -> Result<EventId> {
        let mut world = self.handle.begin(SimulatedCall::CreateEvent)?;
        let (device, index) = (self.handle.device, self.events.len());
        world.gpus[device].stamps.extend(timed.then(|| (index, Instant::now())));
        self.events.push(None);
        Ok(EventId((device as u64) << 32 | index as u64))
    }

    fn record(&mut self, stream: usize, event: EventId) -> Result<()> {
        let (mut world, lane) =
            (self.handle.begin(SimulatedCall::Record)?, self.handle.lane(stream));
        let index = self.index_of(&mut world, event)?;
        if world.gpus[lane.device].stamps.contains_key(&index) {
            world.enqueue(lane, Operation::Stamp(index), Booking::default());
        }
        self.events[index] = Some(world.gpus[lane.device].tail(stream));
        Ok(())
    }

    fn wait(&mut self, stream: usize, event: EventId) -> Result<()> {
        let mut world = self.handle.begin(SimulatedCall::Wait)?;
        self.recorded(&mut world, event).map(|record| world.wait(self.handle.lane(stream), record))
    }

    fn query(&mut self, event: EventId) -> Result<bool> {
        let mut world = self.handle.begin(SimulatedCall::Query)?;
        let record = self.recorded(&mut world, event)?;
        Ok(world.poll(self.handle.device, record, &mut self.rng))
    }

    fn elapsed(&mut self, start: EventId, end: EventId) -> Result<Nanos> {
        let mut world = self.handle.begin(SimulatedCall::Timing)?;
        let (start, end) = (self.stamp(&mut world, start)?, self.stamp(&mut world, end)?);
        Ok(match world.timeline {
            Some(_) => (end.0 - start.0).as_nanos() as Nanos,
            None => end.1.nanos - start.1.nanos,
        })
    }

    fn reached_at(&mut self, event: EventId) -> Result<Instant> {
        Ok(self.stamp(&mut *self.handle.begin(SimulatedCall::Timing)?, event)?.0)
    }

    fn take_fault(&mut self, _: usize, serial: u32) -> Option<Failure> {
        self.handle.simulator.world.lock().gpus[self.handle.device].faults.remove(&serial)
    }

    fn build_graph(
        &mut self,
        id: GraphId,
        nodes: &[GraphNode<'_>],
        edges: &[(u32, u32)],
    ) -> Result<()> {
        let mut world = self.handle.begin(SimulatedCall::BuildGraph)?;
        let graph = world.check(self.handle.device, Graph::build(&self.kernels, nodes, edges))?;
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
        let mut world = self.handle.begin(SimulatedCall::LaunchGraph)?;
        let lane @ Lane { device, .. } = self.handle.lane(stream);
        let (graph, last_launch) = self.graphs.get_mut(&id).ok_or_else(crate::backend::no_graph)?;
        if !patches.is_empty() {
            world.check(device, graph.patch(&self.kernels, patches))?;
        }
        if let Some(other) = self.last_native_graph.filter(|_| graph.has_native) {
            let clocks = [&world.gpus[device].streams[stream].clock, &world.races.host[device]];
            let follows = clocks.iter().any(|clock| clock[other.stream] >= other.operations());
            world.require(device, follows, "two graphs may use the lanes' state at once")?;
        }
        last_launch.iter().for_each(|&last| world.delay(lane, last));
        world.enqueue_jobs(lane, (&graph.jobs, &graph.order), first_serial, 0, &mut self.rng)?;
        *last_launch = Some(world.gpus[device].tail(stream));
        if graph.has_native {
            self.last_native_graph = *last_launch;
        }
        Ok(())
    }

    fn destroy_graph(&mut self, id: GraphId) {
        self.graphs.remove(&id);
    }
}
