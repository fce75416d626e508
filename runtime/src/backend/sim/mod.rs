//! Simulated GPUs, on which a machine without any tests the very code that drives them.
//!
//! Each has streams, events, graphs and memory of its own, and runs the kernels' native form. Work
//! advances only when it is polled, in an order drawn from a seed or given by a [`CostModel`].
//! Whatever the order, [`races`] reports conflicting accesses that nothing separates.

mod controls;
mod costs;
mod gpu;
mod graph;
mod job;
mod machine;
mod races;
#[cfg(test)]
mod tests;
mod timeline;
mod world;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::Backend;
use super::cuda::Compiler;
use crate::error::Result;
use controls::{Controls, Injection};
pub use controls::{SimulatedCall, Stall};
pub use costs::{CostModel, SimulatedLaunch};
use machine::Machine;
use timeline::Timeline;
use world::World;

/// Controls the simulated GPUs made from it by [`Device::simulated`](crate::Device::simulated).
///
/// All that are made from it or its clones are in one machine: they share pinned memory, and can
/// copy from each other. A misuse of a device, such as a race between streams, loses its context,
/// so every later wait fails with the description.
#[derive(Clone)]
pub struct Simulator {
    seed: u64,
    streams: usize,
    memory: Option<usize>,
    compile: bool,
    is_uneven: bool,
    /// Apart from the world, which stays locked while a kernel runs.
    controls: Arc<Mutex<Controls>>,
    world: Arc<Mutex<World>>,
}

impl Simulator {
    /// The seed picks how the streams' work interleaves.
    pub fn new(seed: u64) -> Self {
        let controls = Arc::default();
        let world = Arc::new(Mutex::new(World::new(Arc::clone(&controls))));
        Self { seed, streams: 8, memory: None, compile: false, is_uneven: false, controls, world }
    }

    /// Sets the size of the stream pool, from 1 to 12. The default is 8, as on a GPU.
    #[must_use]
    pub fn streams(self, streams: usize) -> Self {
        Self { streams: streams.clamp(1, crate::lower::MAX_POOL), ..self }
    }

    /// Sets how much memory each device has. By default only the host's memory limits it.
    #[must_use]
    pub fn memory(self, bytes: usize) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// Also compiles each kernel with NVRTC, which needs no GPU. Building the runtime then fails
    /// if NVRTC is missing.
    #[must_use]
    pub fn compile_kernels(self, compile: bool) -> Self {
        Self { compile, ..self }
    }

    /// Has some streams, which the seed picks, lag far behind the others and the host. That shows
    /// work on the host that does not wait for them. It has no effect on a timed simulator.
    #[must_use]
    pub fn uneven(self, is_uneven: bool) -> Self {
        Self { is_uneven, ..self }
    }

    /// Runs all devices, those of clones too, on one virtual clock, which
    /// [`elapsed`](Self::elapsed) reads.
    ///
    /// # Panics
    /// If a device has already been opened.
    #[must_use]
    pub fn timed(self, model: CostModel) -> Self {
        let mut world = self.world.lock();
        assert!(world.gpus.is_empty(), "a simulator must be timed before its first use");
        world.timeline = Some(Timeline::new(model));
        drop(world);
        self
    }

    /// The time on the virtual clock, which is zero unless it is [`timed`](Self::timed).
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.world.lock().now())
    }

    /// Keeps kernels of this name from finishing until the result is dropped. They count as long.
    /// All native commands are called `native`, and all foreign kernels `foreign`.
    pub fn stall(&self, kernel: &'static str) -> Stall {
        Stall::new(kernel, self.controls.clone())
    }

    /// Makes one call of this kind fail, after `successes` more have succeeded on any device.
    ///
    /// The order of work rests on events. So a device that fails to create, record, wait for or
    /// poll one stops its work and is lost, as on a GPU.
    pub fn fail(&self, call: SimulatedCall, successes: usize) {
        use SimulatedCall::{CreateEvent, Query, Record, Wait};
        let loses_context = matches!(call, CreateEvent | Record | Wait | Query);
        self.controls.lock().injections.push(Injection { call, successes, loses_context });
    }

    /// Like [`fail`](Self::fail), but the device that gets the call is lost with it.
    pub fn lose_context(&self, call: SimulatedCall, successes: usize) {
        self.controls.lock().injections.push(Injection { call, successes, loses_context: true });
    }

    /// How many calls of this kind devices have had, failed or not, before they were lost.
    pub fn calls(&self, call: SimulatedCall) -> usize {
        self.controls.lock().calls[call as usize]
    }

    /// The misuses of the devices so far.
    pub fn violations(&self) -> Vec<String> {
        self.controls.lock().violations.clone()
    }

    /// Device and pinned memory that is allocated now.
    pub fn live_bytes(&self) -> usize {
        self.controls.lock().live_bytes
    }

    pub(crate) fn open(&self) -> Result<(Box<dyn Backend>, Option<Compiler>)> {
        let compiler = self.compile.then(|| Compiler::new(90)).transpose()?;
        Ok((Box::new(Machine::new(self.clone())), compiler))
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulator")
            .field("seed", &self.seed)
            .field("streams", &self.streams)
            .field("memory", &self.memory)
            .finish_non_exhaustive()
    }
}
