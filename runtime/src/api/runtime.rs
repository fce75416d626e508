//! The runtime: its devices, threads and memory pools, and the tracking that its queues share.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Device, DeviceInfo, Queue, QueueBuilder};
use crate::backend::Properties;
use crate::error::{ErrorKind, Result};
use crate::exec::{Config, Counters, Handle};
use crate::ir::{DeviceId, DeviceSet, Space};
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
    devices: Option<Vec<Device>>,
    schedule: Option<Schedule>,
    device_memory_limit: Option<usize>,
    streams: Option<usize>,
    trace: bool,
}

impl RuntimeBuilder {
    /// Overrides `ANABRANCH_DEVICE`. The default is [`Device::best`].
    pub fn device(self, device: Device) -> Self {
        self.devices([device])
    }

    /// Several devices, up to 15, which share buffers. A GPU that is named twice is two devices.
    pub fn devices(self, devices: impl IntoIterator<Item = Device>) -> Self {
        Self { devices: Some(Vec::from_iter(devices)), ..self }
    }

    /// Overrides `ANABRANCH_SCHEDULE`.
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule: Some(schedule), ..self }
    }

    /// The most memory that buffers may take on each device, beyond which some are evicted. The
    /// default is what is free, less a reserve for code and libraries.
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

    /// Opens the devices and starts the runtime.
    pub fn build(mut self) -> Result<Runtime> {
        let devices = self.devices.take().map_or_else(default_devices, Ok)?;
        let runtime = self.start()?;
        let opened = devices.iter().map(|device| device.settle(|device| runtime.open(device)));
        runtime.with_devices(opened)
    }

    /// The runtime has no device yet.
    fn start(self) -> Result<Runtime> {
        if let Some(streams) = self.streams.filter(|streams| !(1..=MAX_POOL).contains(streams)) {
            let (name, expected) = ("the number of streams", "from 1 to 12");
            return Err(
                ErrorKind::InvalidSetting { name, value: streams.to_string(), expected }.into()
            );
        }
        let schedule = self
            .schedule
            .map_or_else(settings::schedule, |schedule| Ok(Some(schedule)))?
            .unwrap_or_default();
        let dump = Request::from_settings()?;
        let config = Config {
            schedule,
            device_memory_limit: self.device_memory_limit.unwrap_or(usize::MAX),
            streams: self.streams,
            recorder: Arc::default(),
        };
        let handle = Arc::new(Handle::start(config)?);
        let untimed =
            self.trace.then_some(Request { is_timed: false, limit: DEFAULT_LIMIT, dump: None });
        let start = |request| handle.shared.start_recording(request);
        let [dump, untimed] = [dump, untimed].map(|request| request.map(start).transpose());
        Ok(Runtime { recording: dump.and(untimed)?, handle, devices: DeviceSet::default() })
    }
}

fn default_devices() -> Result<Vec<Device>> {
    Ok(vec![settings::device()?.unwrap_or_else(Device::best)])
}

/// Devices with their streams and memory pools, and the threads that drive them.
///
/// [`Queue::new`] uses a default runtime; tests and libraries can build their own. Clones are the
/// same runtime. It ends, without blocking anyone, after its last handle, queue, buffer and task.
///
/// A handle may stand for [only](Self::only) some of the devices. Where a method describes one
/// device, that is the handle's first GPU, or else the CPU.
#[derive(Clone)]
pub struct Runtime {
    pub(super) handle: Arc<Handle>,
    pub(super) devices: DeviceSet,
    recording: Option<RecordingId>,
}

impl Runtime {
    /// Starts describing a runtime.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// The process's runtime, seen through these devices or the default one.
    pub(super) fn shared(devices: Option<&[Device]>) -> Result<Self> {
        /// Its own devices are the default ones, once those have been asked for.
        static SHARED: Mutex<Option<Runtime>> = Mutex::new(None);
        if let Some(devices) = devices.filter(|devices| !devices.iter().all(Device::is_real)) {
            return Self::builder().devices(devices.to_vec()).build();
        }
        let mut shared = SHARED.lock();
        let runtime = match &mut *shared {
            Some(runtime) if !runtime.handle.shared.is_shut_down() => runtime,
            shared => shared.insert(Self::builder().start()?),
        };
        if devices.is_none() && runtime.devices.len() == 0 {
            *runtime = runtime.find_or_open(&default_devices()?)?;
        }
        devices.map_or_else(|| Ok(runtime.clone()), |devices| runtime.find_or_open(devices))
    }

    fn find_or_open(&self, devices: &[Device]) -> Result<Self> {
        let shared = &self.handle.shared;
        let find = |device: &Device| shared.devices().find(|&id| device.is(shared.properties(id)));
        let find_or_open = |device: &Device| find(device).map_or_else(|| self.open(device), Ok);
        self.with_devices(devices.iter().map(|device| device.settle(find_or_open)))
    }

    fn open(&self, device: &Device) -> Result<DeviceId> {
        self.handle.shared.open(|notify, streams| device.open(notify, streams))
    }

    fn with_devices(&self, devices: impl Iterator<Item = Result<DeviceId>>) -> Result<Self> {
        match devices.collect::<Result<DeviceSet>>()? {
            devices if devices.len() > 0 => Ok(self.narrowed(devices)),
            _ => {
                let (name, expected) = ("the number of devices", "at least 1");
                Err(ErrorKind::InvalidSetting { name, value: "0".into(), expected }.into())
            }
        }
    }

    pub(super) fn narrowed(&self, devices: DeviceSet) -> Self {
        Self { devices, ..self.clone() }
    }

    /// The number of this handle's devices.
    pub fn device_count(&self) -> usize {
        self.devices.len()
    }

    /// The same runtime, seen through some of this handle's devices. They count from zero, in the
    /// order in which the runtime opened them.
    ///
    /// ```
    /// # use anabranch::prelude::*;
    /// let runtime = Runtime::builder().devices([Device::best(), Device::cpu()]).build()?;
    /// let (on_both, on_cpu) = (runtime.queue(), runtime.only([1])?.queue());
    /// let x = Buffer::<i32>::zeroed(4);
    /// on_both.fill(&x.slice(0..2), 1);
    /// on_cpu.copy(&x.slice(0..2), &x.slice(2..4));
    /// assert_eq!(x.into_vec()?, [1; 4]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn only(&self, devices: impl IntoIterator<Item = usize>) -> Result<Self> {
        self.with_devices(devices.into_iter().map(|index| {
            self.devices.iter().nth(index).ok_or_else(|| {
                let message = format!("there is no device {index} among {}", self.device_count());
                ErrorKind::InvalidArgument { message }.into()
            })
        }))
    }

    /// Its devices that have a memory of their own.
    pub(super) fn gpus(&self) -> Option<DeviceSet> {
        self.devices.filter(|id| self.handle.shared.properties(id).compute == Space::Device)
    }

    /// The device that stands for all.
    pub(super) fn lead(&self) -> DeviceId {
        self.gpus().unwrap_or(self.devices).first()
    }

    pub(super) fn properties(&self) -> &Properties {
        self.handle.shared.properties(self.lead())
    }

    /// A new queue over this handle's devices. A runtime's queues can share buffers.
    pub fn queue(&self) -> Queue {
        QueueBuilder::default().on(self.clone())
    }

    /// The device's name, for people.
    pub fn device_name(&self) -> &str {
        &self.device_info().name
    }

    /// The device's properties.
    pub fn device_info(&self) -> &DeviceInfo {
        &self.properties().info
    }

    /// The priorities that the device tells apart. Zero is the default, and higher is more urgent.
    pub fn priorities(&self) -> RangeInclusive<i32> {
        0..=self.properties().max_priority.into()
    }

    /// Whether the device is a real GPU.
    pub fn is_gpu(&self) -> bool {
        self.properties().gpu.is_some()
    }

    /// What this handle's devices have done so far.
    pub fn counters(&self) -> Counters {
        self.handle.shared.counters_of(self.devices)
    }

    /// The graph of what has been submitted, if the runtime was built with
    /// [`trace`](RuntimeBuilder::trace). Copies and streams appear as work reaches the device, so
    /// call this after a wait.
    pub fn task_graph(&self) -> Option<TaskGraph> {
        let shared = &self.handle.shared;
        self.recording.map(|id| shared.recorder.task_graph(id, &shared.counters()))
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
