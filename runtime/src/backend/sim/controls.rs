//! What a test orders of the simulated devices, and what it learns of them.

use std::sync::Arc;

use parking_lot::Mutex;

/// A kind of call to a simulated device, for [`Simulator::fail`](super::Simulator::fail).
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
    /// Copying or zeroing.
    Copy,
    /// Instantiating a graph.
    BuildGraph,
    /// Patching and launching a graph.
    LaunchGraph,
    /// Creating an event.
    CreateEvent,
    /// Recording an event.
    Record,
    /// Making a stream wait for an event.
    Wait,
    /// Reading the time of an event.
    Timing,
    /// Polling an event.
    Query,
}

#[derive(Debug)]
pub(super) struct Injection {
    pub(super) call: SimulatedCall,
    /// How many more calls succeed first.
    pub(super) successes: usize,
    pub(super) loses_context: bool,
}

#[derive(Debug, Default)]
pub(super) struct Controls {
    pub(super) stalled: Vec<&'static str>,
    pub(super) injections: Vec<Injection>,
    pub(super) calls: [usize; SimulatedCall::Query as usize + 1],
    pub(super) violations: Vec<String>,
    pub(super) live_bytes: usize,
}

impl Controls {
    /// Counts a call, and returns the gravest failure that was ordered for it.
    pub(super) fn count(&mut self, kind: SimulatedCall) -> Option<Injection> {
        self.calls[kind as usize] += 1;
        let due = self.injections.extract_if(.., |Injection { call, successes, .. }| {
            *call == kind && successes.checked_sub(1).map(|left| *successes = left).is_none()
        });
        due.max_by_key(|injection| injection.loses_context)
    }
}

/// Holds back a kernel on the simulator while it lives.
#[derive(Debug)]
#[must_use = "the kernel is stalled only while this lives"]
pub struct Stall {
    kernel: &'static str,
    controls: Arc<Mutex<Controls>>,
}

impl Stall {
    pub(super) fn new(kernel: &'static str, controls: Arc<Mutex<Controls>>) -> Self {
        controls.lock().stalled.push(kernel);
        Self { kernel, controls }
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        let stalled = &mut self.controls.lock().stalled;
        if let Some(mine) = stalled.iter().position(|&kernel| kernel == self.kernel) {
            stalled.swap_remove(mine);
        }
    }
}
