//! The properties of a queue.

use std::fmt;
use std::sync::Arc;

use super::{Device, Queue, Runtime};
use crate::error::{Error, Result};

pub(super) type ErrorHandler = Arc<dyn Fn(Error) + Send + Sync>;

#[derive(Clone, Debug, Default)]
enum Home {
    #[default]
    DefaultDevice,
    Devices(Vec<Device>),
    Runtime(Runtime),
}

/// Builds a [`Queue`].
///
/// ```
/// # use anabranch::prelude::*;
/// let queue = Queue::builder()
///     .device(Device::cpu())
///     .in_order(true)
///     .on_error(|error| eprintln!("{error}"))
///     .build()?;
/// assert!(queue.is_in_order());
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct QueueBuilder {
    home: Home,
    pub(super) is_in_order: bool,
    pub(super) priority: i32,
    pub(super) is_profiled: bool,
    pub(super) on_error: Option<ErrorHandler>,
}

impl QueueBuilder {
    /// Puts it on this device of the process's runtime, whose queues all share buffers. This
    /// overrides `ANABRANCH_DEVICE`. A simulated device gets a runtime of its own.
    pub fn device(self, device: Device) -> Self {
        self.devices([device])
    }

    /// The same for several devices. Each command runs on the one that has its data and the least to
    /// do, and a large launch on its own elements is split among them.
    pub fn devices(self, devices: impl IntoIterator<Item = Device>) -> Self {
        Self { home: Home::Devices(Vec::from_iter(devices)), ..self }
    }

    /// Puts it on this runtime's devices. Of this, `device` and `devices`, the last call counts.
    pub fn runtime(self, runtime: &Runtime) -> Self {
        Self { home: Home::Runtime(runtime.clone()), ..self }
    }

    /// Has each command start only after the one before it has ended, as on a CUDA stream.
    pub fn in_order(self, is_in_order: bool) -> Self {
        Self { is_in_order, ..self }
    }

    /// The [priority](super::Handler::priority) of its commands, unless they have their own.
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// Lets its events tell [their times](super::Event::profile). Its commands are then launched one
    /// by one, which costs several microseconds each.
    pub fn enable_profiling(self, is_profiled: bool) -> Self {
        Self { is_profiled, ..self }
    }

    /// Takes the failures of its commands that nobody has seen: in [`Queue::report_errors`], when its
    /// last handle is dropped, and on a worker thread for commands that fail after that.
    pub fn on_error(self, handler: impl Fn(Error) + Send + Sync + 'static) -> Self {
        Self { on_error: Some(Arc::new(handler)), ..self }
    }

    /// Fails if the device cannot be used.
    pub fn build(self) -> Result<Queue> {
        let runtime = match &self.home {
            Home::DefaultDevice => Runtime::shared(None)?,
            Home::Devices(devices) => Runtime::shared(Some(devices))?,
            Home::Runtime(runtime) => runtime.clone(),
        };
        Ok(self.on(runtime))
    }
}

impl fmt::Debug for QueueBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueueBuilder").field("home", &self.home).finish_non_exhaustive()
    }
}
