//! Adds devices to a runtime, which may be running.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::device::Device;
use super::{Shared, exit};
use crate::backend::cuda::Compiler;
use crate::backend::{Backend, Notify, Properties};
use crate::error::{ErrorKind, Result};
use crate::ir::{DeviceId, MAX_DEVICES, Space};

impl Shared {
    pub(crate) fn properties(&self, device: DeviceId) -> &Properties {
        self.devices[device.index()].get().expect("an id comes from opening a device")
    }

    pub(crate) fn devices(&self) -> impl Iterator<Item = DeviceId> {
        (0..).zip(&self.devices).map_while(|(index, it)| it.get().map(|_| DeviceId(index)))
    }

    /// `open` gets the size of the stream pool, if the user has chosen one.
    pub(crate) fn open(
        self: &Arc<Self>,
        open: impl FnOnce(Notify, Option<usize>) -> Result<(Box<dyn Backend>, Option<Compiler>)>,
    ) -> Result<DeviceId> {
        let mut compilers = self.compilers.lock();
        if compilers.len() == MAX_DEVICES {
            let (what, limit) = ("devices", MAX_DEVICES);
            return Err(ErrorKind::Limit { what, limit, actual: limit + 1 }.into());
        }
        let (signals, runtime) = (self.signals.clone(), Arc::downgrade(self));
        let notify = move || {
            if signals.watching.load(Ordering::SeqCst)
                && let Some(runtime) = runtime.upgrade()
            {
                runtime.attend();
            }
        };
        let (backend, compiler) = open(Arc::new(notify), self.config.streams)?;
        let (id, new) = (DeviceId(compilers.len() as u8), backend.properties());
        let mut all = self.devices().map(|device| self.properties(device));
        let is_gpu = |properties: &Properties| properties.compute == Space::Device;
        if is_gpu(&new) && all.any(|other| is_gpu(other) && other.family != new.family) {
            let message = "a runtime's GPUs must be all real, or all of one simulator".into();
            return Err(ErrorKind::InvalidArgument { message }.into());
        }
        self.signals.has_gpu.fetch_or(is_gpu(&new), Ordering::Relaxed);
        exit::register(self, new.gpu.is_some());
        let device = Device::new(backend, &self.config);
        self.engine.lock().add_device(device, self.config.device_memory_limit);
        self.devices[id.index()].get_or_init(|| new);
        compilers.push(compiler);
        Ok(id)
    }
}
