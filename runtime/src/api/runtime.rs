//! The runtime: one device, its threads and memory pools, and the tracking that its queues share.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Device, Queue};
use crate::error::Result;
use crate::exec::{Config, Counters, Handle};
use crate::settings;
use crate::trace::{Recorder, TaskGraph};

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
    pub fn device_memory_limit(self, bytes: usize) -> Self {
        Self { device_memory_limit: Some(bytes), ..self }
    }

    /// Keeps the graph of what is submitted, for [`Runtime::task_graph`]. `ANABRANCH_DUMP` implies it.
    pub fn trace(self, trace: bool) -> Self {
        Self { trace, ..self }
    }

    /// Opens the device and starts the runtime.
    pub fn build(self) -> Result<Runtime> {
        let device = self
            .device
            .map_or_else(settings::device, |device| Ok(Some(device)))?
            .unwrap_or_else(Device::best);
        let schedule = self
            .schedule
            .map_or_else(settings::schedule, |schedule| Ok(Some(schedule)))?
            .unwrap_or_default();
        let dump = settings::dump_path();
        let recorder = (self.trace || dump.is_some()).then(|| Recorder::new(dump)).transpose()?;
        let config = Config {
            schedule,
            device_memory_limit: self.device_memory_limit.unwrap_or(usize::MAX),
            recorder,
        };
        Ok(Runtime { handle: Arc::new(Handle::start(config, |notify| device.open(notify))?) })
    }
}

/// One device with its streams, memory pools and threads.
///
/// [`Queue::new`] uses a default runtime; tests and libraries can build their own. Clones are the
/// same runtime. It ends, without blocking anyone, after its last handle, queue, buffer and task.
#[derive(Clone)]
pub struct Runtime {
    pub(super) handle: Arc<Handle>,
}

impl Runtime {
    /// Starts describing a runtime.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    pub(super) fn shared_default() -> Result<Self> {
        static DEFAULT: Mutex<Option<Runtime>> = Mutex::new(None);
        let mut default = DEFAULT.lock();
        match default.as_ref().filter(|runtime| !runtime.handle.shared.is_shut_down()) {
            Some(runtime) => Ok(runtime.clone()),
            None => Ok(default.insert(Self::builder().build()?).clone()),
        }
    }

    /// A new queue. A runtime's queues can share buffers.
    pub fn queue(&self) -> Queue {
        Queue::on(self.clone())
    }

    /// The device's name, for people.
    pub fn device_name(&self) -> &str {
        &self.handle.shared.properties.name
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
        self.handle.shared.recorder.as_ref().map(|recorder| recorder.lock().graph().clone())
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
