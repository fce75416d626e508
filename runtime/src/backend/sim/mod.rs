//! A simulated GPU, on which a machine without one tests the very code that drives one.
//!
//! It has streams, events, graphs and memory of its own, and runs the kernels' native form. Work
//! advances only when it is polled, in an order drawn from a seed. Whatever the order, [`races`]
//! reports conflicting accesses that no wait separates.

mod graph;
mod job;
mod machine;
mod races;

use std::sync::Arc;

use parking_lot::Mutex;

use super::Backend;
use super::cuda::Compiler;
use crate::error::Result;
use machine::Machine;

/// A kind of call to the simulated device, for [`Simulator::fail`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SimulatedCall {
    /// Allocating device or pinned memory.
    Allocate,
    /// Loading a kernel.
    Load,
    /// Launching one kernel.
    Launch,
    /// Launching several tasks at once.
    MergedLaunch,
    /// Uploading, downloading or zeroing.
    Copy,
    /// Instantiating a graph.
    BuildGraph,
    /// Patching and launching a graph.
    LaunchGraph,
    /// Polling an event. A failure here loses the context.
    Query,
}

#[derive(Debug, Default)]
struct Controls {
    stalled: Vec<&'static str>,
    /// With the number of calls that succeed first.
    failures: Vec<(SimulatedCall, usize)>,
    violations: Vec<String>,
    live_bytes: usize,
}

/// Controls the simulated GPUs made from it by [`Device::simulated`](crate::Device::simulated).
///
/// A misuse of the device, such as a race between streams, loses its context, so every later wait
/// fails with the description.
#[derive(Clone, Debug)]
pub struct Simulator {
    seed: u64,
    streams: usize,
    compile: bool,
    controls: Arc<Mutex<Controls>>,
}

impl Simulator {
    /// The seed picks how the streams' work interleaves.
    pub fn new(seed: u64) -> Self {
        Self { seed, streams: 8, compile: false, controls: Arc::default() }
    }

    /// Sets the size of the stream pool, from 1 to 12. The default is 8, as on a GPU.
    #[must_use]
    pub fn streams(self, streams: usize) -> Self {
        Self { streams: streams.clamp(1, crate::lower::MAX_POOL), ..self }
    }

    /// Also compiles each kernel with NVRTC, which needs no GPU. Building the runtime then fails
    /// if NVRTC is missing.
    #[must_use]
    pub fn compile_kernels(self, compile: bool) -> Self {
        Self { compile, ..self }
    }

    /// Keeps kernels of this name from finishing until the result is dropped. They count as long.
    /// All native commands are called `native`, and all foreign kernels `foreign`.
    pub fn stall(&self, kernel: &'static str) -> Stall {
        self.controls.lock().stalled.push(kernel);
        Stall { kernel, controls: self.controls.clone() }
    }

    /// Makes one call of this kind fail, after `successes` more have succeeded.
    pub fn fail(&self, call: SimulatedCall, successes: usize) {
        self.controls.lock().failures.push((call, successes));
    }

    /// The misuses of the device so far.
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

/// Holds back a kernel on the simulator while it lives.
#[derive(Debug)]
#[must_use = "the kernel is stalled only while this lives"]
pub struct Stall {
    kernel: &'static str,
    controls: Arc<Mutex<Controls>>,
}

impl Drop for Stall {
    fn drop(&mut self) {
        let stalled = &mut self.controls.lock().stalled;
        if let Some(mine) = stalled.iter().position(|&kernel| kernel == self.kernel) {
            stalled.swap_remove(mine);
        }
    }
}
