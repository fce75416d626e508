//! How long things take on a timed simulator.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// A launch whose duration a [`CostModel`] is asked for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SimulatedLaunch<'a> {
    /// The kernel's name. All native commands are called `native`, and all foreign kernels
    /// `foreign`.
    pub name: &'static str,
    /// Its work-items.
    pub items: usize,
    /// The size in bytes of each range that it uses.
    pub footprints: &'a [usize],
}

type KernelCost = dyn Fn(SimulatedLaunch<'_>) -> Duration + Send + Sync;

/// The durations on a [timed](super::Simulator::timed) simulator.
///
/// Each device has three engines that do one thing at a time: one computes, one copies in and one
/// copies out. A copy between devices takes an engine of each. The clock moves on by the cost of
/// each driver call, and jumps to the next completion when the runtime polls with nothing to
/// enqueue. All else on the host takes no time. So a program whose commands are submitted behind a
/// guard is timed almost alike on any machine.
#[derive(Clone)]
pub struct CostModel {
    pub(super) kernel: Arc<KernelCost>,
    /// Bytes a second each way between host and device. The default is 50e9, as PCIe 5 gives.
    pub link_rate: f64,
    /// The same between devices, with the same default.
    pub peer_rate: f64,
    /// Bytes a second that a device zeroes or copies within its memory. The default is 2e12.
    pub memory_rate: f64,
    /// What each copy or zeroing takes beside its bytes. The default is 2 µs.
    pub latency: Duration,
    /// What a call other than a poll costs the host. The default is 4 µs.
    pub call: Duration,
    /// Whether kernels and copies also do their work, as by default. If not, results mean nothing,
    /// and device memory takes none of the host's, so that large problems can be modelled.
    pub runs_work: bool,
}

impl CostModel {
    /// With this duration for each launch.
    pub fn new(kernel: impl Fn(SimulatedLaunch<'_>) -> Duration + Send + Sync + 'static) -> Self {
        Self {
            kernel: Arc::new(kernel),
            link_rate: 50e9,
            peer_rate: 50e9,
            memory_rate: 2e12,
            latency: Duration::from_micros(2),
            call: Duration::from_micros(4),
            runs_work: true,
        }
    }

    pub(super) fn moving(&self, bytes: usize, rate: f64) -> Duration {
        self.latency + Duration::from_nanos((bytes as f64 * 1e9 / rate) as u64)
    }
}

impl fmt::Debug for CostModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CostModel").finish_non_exhaustive()
    }
}
