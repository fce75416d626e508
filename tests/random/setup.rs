//! The runtime that programs run on, and the failures that it meets, as plain data.

use std::time::Duration;

use anabranch::prelude::*;
use anabranch::{CostModel, SimulatedCall, SimulatedLaunch, Simulator};
use fastrand::Rng;

use super::program::{Program, QUEUES};
use crate::support::Backend;

/// Programs that run in turn on one runtime, so that later ones meet its caches and pools in use.
#[derive(Clone, Debug)]
pub(super) struct Case {
    pub(super) setup: Setup,
    pub(super) programs: Vec<Program>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum QueueKind {
    #[default]
    Plain,
    InOrder,
    Urgent,
    Profiled,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct QueueSetup {
    pub(super) kind: QueueKind,
    /// All of them if there are none.
    pub(super) devices: Vec<usize>,
}

/// The bytes that buffers may take on each device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Room {
    Ample,
    /// The runtime is told.
    Limit(usize),
    /// The simulated devices have no more.
    Capacity(usize),
}

/// Calls of one kind that fail on the simulator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fault {
    pub(super) call: SimulatedCall,
    /// How many succeed first.
    pub(super) after: usize,
    pub(super) times: usize,
    /// From one that fails to the next.
    pub(super) every: usize,
    pub(super) loses_context: bool,
}

impl Fault {
    /// Whether the runtime must do without the call, so that nothing fails.
    pub(super) fn is_harmless(&self) -> bool {
        use SimulatedCall::{BuildGraph, LaunchGraph, MergedLaunch, Timing};
        !self.loses_context && matches!(self.call, MergedLaunch | BuildGraph | LaunchGraph | Timing)
    }

    /// Whether programs that start after it must be as if it had never been.
    pub(super) fn passes(&self) -> bool {
        use SimulatedCall::{Allocate, Copy, Launch};
        !self.loses_context && matches!(self.call, Allocate | Copy | Launch)
    }

    /// How many calls it has failed so far.
    pub(super) fn strikes(&self, simulator: &Simulator) -> usize {
        simulator.calls(self.call).saturating_sub(self.after).div_ceil(self.every).min(self.times)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Setup {
    pub(super) devices: Vec<Backend>,
    pub(super) room: Room,
    pub(super) schedule: Schedule,
    pub(super) streams: usize,
    /// How many programs run at once.
    pub(super) threads: usize,
    pub(super) queues: [QueueSetup; QUEUES],
    /// The simulator's seed.
    pub(super) interleaving: u64,
    /// Whether a cost model orders the simulator's work, so that some kernels are long.
    pub(super) is_timed: bool,
    /// Whether the simulator compiles its kernels.
    pub(super) compiles: bool,
    pub(super) fault: Option<Fault>,
}

impl Setup {
    pub(super) fn draw(rng: &mut Rng, devices: Vec<Backend>) -> Self {
        use QueueKind::{InOrder, Plain, Profiled, Urgent};
        // A runtime that never has to choose a device takes shorter paths.
        let has_sets = rng.usize(..3) > 0;
        let mut queues = [(); QUEUES].map(|()| {
            let kind = [InOrder, Urgent, Profiled].get(rng.usize(..12)).copied().unwrap_or(Plain);
            let count = if has_sets { rng.usize(..=devices.len().min(3)) } else { 1 };
            let mut chosen = rng.choose_multiple(0..devices.len(), count);
            chosen.sort_unstable();
            QueueSetup { kind, devices: if devices.len() > 1 { chosen } else { Vec::new() } }
        });
        // Buffers are made through the first queue, which must not wait for a guard then.
        queues[0].kind = Plain;
        Self {
            devices,
            room: Room::Ample,
            queues,
            schedule: *[Schedule::Streams, Schedule::Serial]
                .get(rng.usize(..8))
                .unwrap_or(&Schedule::Auto),
            streams: if rng.bool() { 8 } else { rng.usize(1..=12) },
            interleaving: rng.u64(..1_000_000),
            is_timed: rng.usize(..5) < 2,
            threads: if rng.usize(..5) == 0 { 2 } else { 1 },
            compiles: false,
            fault: None,
        }
    }

    /// It has no effect on the other back ends.
    pub(super) fn simulator(&self) -> Simulator {
        let mut simulator = Simulator::new(self.interleaving)
            .uneven(!self.interleaving.is_multiple_of(4))
            .compile_kernels(self.compiles);
        if let Room::Capacity(bytes) = self.room {
            simulator = simulator.memory(bytes);
        }
        if let Some(Fault { call, after, times, every, loses_context }) = self.fault {
            let inject = if loses_context { Simulator::lose_context } else { Simulator::fail };
            (0..times).for_each(|time| inject(&simulator, call, after + time * every));
        }
        if self.is_timed { simulator.timed(self.costs()) } else { simulator }
    }

    /// Long kernels spread over the streams, and slow copies are under way when later work comes.
    fn costs(&self) -> CostModel {
        let mut rng = Rng::with_seed(self.interleaving);
        let (offset, odds) = (rng.usize(..7), rng.usize(1..=7));
        let mut model = CostModel::new(move |SimulatedLaunch { name, items, .. }| {
            let is_long = name == "spin" || (offset + items).is_multiple_of(odds);
            Duration::from_micros(if is_long { 300 } else { 2 })
        });
        model.latency = Duration::from_micros([2, 100, 5_000][rng.usize(..3)]);
        model
    }

    pub(super) fn runtime(&self, simulator: &Simulator) -> Runtime {
        let devices = self.devices.iter().map(|backend| match *backend {
            Backend::Cpu => Device::cpu(),
            Backend::Simulator => Device::simulated(simulator),
            Backend::Cuda(ordinal) => Device::cuda(ordinal),
        });
        let mut builder = Runtime::builder().schedule(self.schedule).streams(self.streams);
        if let Room::Limit(bytes) = self.room {
            builder = builder.device_memory_limit(bytes);
        }
        builder.devices(devices).build().unwrap()
    }

    pub(super) fn queues(&self, runtime: &Runtime) -> [Queue; QUEUES] {
        self.queues.clone().map(|QueueSetup { kind, devices }| {
            let runtime =
                if devices.is_empty() { runtime } else { &runtime.only(devices).unwrap() };
            Queue::builder()
                .runtime(runtime)
                .in_order(kind == QueueKind::InOrder)
                .priority((kind == QueueKind::Urgent).into())
                .enable_profiling(kind == QueueKind::Profiled)
                .build()
                .unwrap()
        })
    }
}
