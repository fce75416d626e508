//! The runtime: one device, its threads and memory pools, and the tracking that its queues share.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Device, DeviceInfo, DeviceKind, Queue, QueueBuilder};
use crate::error::{ErrorKind, Result};
use crate::exec::{Config, Counters, Handle};
use crate::lower::MAX_POOL;
use crate::settings;
use crate::trace::{DEFAULT_LIMIT, RecordingId, Request, TaskGraph};

/// How much freedom the runtime takes with device work. Results are the same under each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Schedule {
    /// A pool of streams, with merged launches and cached graphs in bursts.
    #[default]
    Auto,
    /// The pool of streams and one launch for each command, as a profiler shows best.
    Streams,
    /// One kernel or copy at a time, on a single stream.
    Serial,
}

/// Builds a [`Runtime`]. What is not set here comes from the environment variables.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RuntimeBuilder {
    device: Option<Device>,
    schedule: Option<Schedule>,
    device_memory_limit: Option<usize>,
    streams: Option<usize>,
    trace: bool,
}

impl RuntimeBuilder {
    /// Overrides `ANABRANCH_DEVICE`. The default is [`Device::best`].
    pub fn device(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// Overrides `ANABRANCH_SCHEDULE`.
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule: Some(schedule), ..self }
    }

    /// The most device memory that buffers may take. The default is all that the device has.
    /// The CPU has no device memory to limit.
    pub fn device_memory_limit(self, bytes: usize) -> Self {
        Self { device_memory_limit: Some(bytes), ..self }
    }

    /// The size of the stream pool, from 1 to 12. A GPU has 8 by default, as many as its hardware
    /// queues.
    pub fn streams(self, streams: usize) -> Self {
        Self { streams: Some(streams), ..self }
    }

    /// Keeps the graph of all that is submitted, without times, for [`Runtime::task_graph`].
    /// [`Runtime::trace`] records a chosen region.
    pub fn trace(self, trace: bool) -> Self {
        Self { trace, ..self }
    }

    /// Opens the device and starts the runtime.
    pub fn build(self) -> Result<Runtime> {
        if let Some(streams) = self.streams.filter(|streams| !(1..=MAX_POOL).contains(streams)) {
            let (name, expected) = ("the number of streams", "from 1 to 12");
            return Err(
                ErrorKind::InvalidSetting { name, value: streams.to_string(), expected }.into()
            );
        }
        let device = self
            .device
            .map_or_else(settings::device, |device| Ok(Some(device)))?
            .unwrap_or_else(Device::best);
        let schedule = self
            .schedule
            .map_or_else(settings::schedule, |schedule| Ok(Some(schedule)))?
            .unwrap_or_default();
        let dump = Request::from_settings()?;
        let config = Config {
            schedule,
            device_memory_limit: self.device_memory_limit.unwrap_or(usize::MAX),
            recorder: Arc::default(),
        };
        let handle = Arc::new(Handle::start(config, |notify| device.open(notify, self.streams))?);
        let untimed =
            self.trace.then_some(Request { is_timed: false, limit: DEFAULT_LIMIT, dump: None });
        let start = |request| handle.shared.start_recording(request);
        let [dump, untimed] = [dump, untimed].map(|request| request.map(start).transpose());
        Ok(Runtime { recording: dump.and(untimed)?, handle })
    }
}

/// One device with its streams, memory pools and threads.
///
/// [`Queue::new`] uses a default runtime; tests and libraries can build their own. Clones are the
/// same runtime. It ends, without blocking anyone, after its last handle, queue, buffer and task.
#[derive(Clone)]
pub struct Runtime {
    pub(super) handle: Arc<Handle>,
    recording: Option<RecordingId>,
}

impl Runtime {
    /// Starts describing a runtime.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// The process's runtime for this device, or for the default one.
    pub(super) fn shared(device: Option<&Device>) -> Result<Self> {
        /// With whether each is the default.
        static SHARED: Mutex<Vec<(Runtime, bool)>> = Mutex::new(Vec::new());
        let mut all = SHARED.lock();
        all.retain(|(runtime, _)| !runtime.handle.shared.is_shut_down());
        if let Some((runtime, _)) =
            all.iter().find(|&&(_, is_default)| is_default && device.is_none())
        {
            return Ok(runtime.clone());
        }
        let wanted = device
            .cloned()
            .map_or_else(settings::device, |device| Ok(Some(device)))?
            .unwrap_or_else(Device::best);
        let find = |all: &[(Self, bool)], device: &Device| {
            all.iter().position(|(runtime, _)| device.is(&runtime.handle.shared.properties))
        };
        let position = match find(&all, &wanted) {
            Some(position) => position,
            None => {
                let runtime = Self::builder().device(wanted).build()?;
                match runtime.device_info().kind {
                    DeviceKind::Simulated if device.is_some() => return Ok(runtime),
                    // The best device may turn out to be the CPU.
                    DeviceKind::Cpu if let Some(position) = find(&all, &Device::cpu()) => position,
                    _ => {
                        all.push((runtime, false));
                        all.len() - 1
                    }
                }
            }
        };
        all[position].1 |= device.is_none();
        Ok(all[position].0.clone())
    }

    /// A new queue with default properties. A runtime's queues can share buffers.
    pub fn queue(&self) -> Queue {
        QueueBuilder::default().on(self.clone())
    }

    /// The device's name, for people.
    pub fn device_name(&self) -> &str {
        &self.device_info().name
    }

    /// The device's properties.
    pub fn device_info(&self) -> &DeviceInfo {
        &self.handle.shared.properties.info
    }

    /// The priorities that the device tells apart. Zero is the default, and higher is more urgent.
    pub fn priorities(&self) -> RangeInclusive<i32> {
        0..=self.handle.shared.properties.max_priority.into()
    }

    /// Whether the device is a real GPU.
    pub fn is_gpu(&self) -> bool {
        self.handle.shared.properties.gpu.is_some()
    }

    /// What the runtime has done so far.
    pub fn counters(&self) -> Counters {
        self.handle.shared.counters()
    }

    /// The graph of what has been submitted, if the runtime was built with
    /// [`trace`](RuntimeBuilder::trace). Copies and streams appear as work reaches the device, so
    /// call this after a wait.
    pub fn task_graph(&self) -> Option<TaskGraph> {
        self.recording.map(|id| self.handle.shared.recorder.task_graph(id, &self.counters()))
    }

    /// Refuses further commands, waits for all earlier ones, writes the dump if there is one, and
    /// returns the failures that nobody has seen. Buffers can still be read.
    #[track_caller]
    pub fn shutdown(&self) -> Result<()> {
        self.handle.shared.shut_down()
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("device", &self.device_name()).finish_non_exhaustive()
    }
}
