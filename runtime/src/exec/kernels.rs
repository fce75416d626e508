//! Compiles and loads each kernel once for each device that may run it.

use std::any::TypeId;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Shared;
use super::front::FrontGuard;
use crate::backend::Kernel;
use crate::backend::cuda::Compiler;
use crate::error::{Error, Result};
use crate::foreign::{Foreign, Interface};
use crate::ir::{DeviceId, DeviceSet, KernelId};
use crate::kernel::abi::KernelDef;
use crate::sync::MutexGuard;

/// A kernel of the language, and the devices that it has been compiled for.
type Compiled = (KernelId, DeviceSet);

#[derive(Default)]
pub(super) struct Kernels {
    compiled: FxHashMap<TypeId, Compiled>,
    failed: FxHashMap<(TypeId, DeviceSet), Error>,
    last: Option<(&'static KernelDef, Compiled)>,
    count: u32,
}

impl Kernels {
    fn next_id(&mut self) -> KernelId {
        self.count += 1;
        KernelId(self.count - 1)
    }

    /// `None` if some of the devices have yet to get it.
    fn find(&self, def: &KernelDef, devices: DeviceSet) -> Option<Result<Compiled>> {
        let known = self.compiled.get(&def.id).filter(|(_, ready)| ready.covers(devices));
        known.copied().map(Ok).or_else(|| self.failed.get(&(def.id, devices)).cloned().map(Err))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum ForeignKey {
    /// The type of a native command's closure, and whether it has a status.
    Native(TypeId, bool),
    /// All that a kernel is made from.
    Kernel(blake3::Hash),
}

/// A foreign kernel or a kind of native command.
pub(crate) struct Loaded {
    pub(crate) id: KernelId,
    pub(crate) devices: DeviceSet,
    /// What holds on all of those.
    pub(crate) interface: Interface,
}

impl Shared {
    pub(crate) fn id_of(&self, def: &'static KernelDef, devices: DeviceSet) -> Result<KernelId> {
        self.kernel_id(&mut self.lock_front(), def, devices)
    }

    #[inline(always)]
    pub(super) fn kernel_id(
        &self,
        front: &mut FrontGuard<'_>,
        def: &'static KernelDef,
        devices: DeviceSet,
    ) -> Result<KernelId> {
        if let Some((last, (id, ready))) = front.kernels.last
            && std::ptr::eq(last, def)
            && ready.covers(devices)
        {
            return Ok(id);
        }
        let known = front.kernels.find(def, devices);
        let compiled =
            known.unwrap_or_else(|| MutexGuard::unlocked(front, || self.compile(def, devices)))?;
        front.kernels.last = Some((def, compiled));
        Ok(compiled.0)
    }

    #[cold]
    fn compile(&self, def: &'static KernelDef, devices: DeviceSet) -> Result<Compiled> {
        let compilers = self.compilers.lock();
        let front = self.front.lock();
        if let Some(found) = front.kernels.find(def, devices) {
            return found;
        }
        let known = front.kernels.compiled.get(&def.id).copied();
        drop(front);
        let ready = known.map(|(_, ready)| ready).unwrap_or_default();
        let translation = (def.translate)();
        let for_device = |device: DeviceId| {
            let compile = |compiler: &Compiler| compiler.compile(def, &translation);
            let image = compilers[device.index()].as_ref().map_or(Ok(Vec::new()), compile)?;
            Ok((device, Kernel { def, translation: translation.clone(), image }))
        };
        let kernels: Result<Vec<_>> = translation.check_limits().and_then(|()| {
            devices.iter().filter(|&device| !ready.contains(device)).map(for_device).collect()
        });
        let front = &mut *self.front.lock();
        let kernels = kernels.inspect_err(|error| {
            drop(front.kernels.failed.insert((def.id, devices), error.clone()))
        })?;
        let id = known.map_or_else(|| front.kernels.next_id(), |(id, _)| id);
        self.recorder.add_kernel(id, def);
        front.inbox.kernels.extend(kernels.into_iter().map(|(device, it)| (device, id, it)));
        front.kernels.compiled.insert(def.id, (id, ready.with(devices)));
        Ok((id, ready.with(devices)))
    }

    pub(crate) fn load_foreign(
        &self,
        devices: DeviceSet,
        key: ForeignKey,
        build: impl Fn(Option<&Compiler>) -> Result<Foreign>,
    ) -> Result<Arc<Loaded>> {
        let known = || self.foreign.lock().get(&key).cloned();
        if let Some(loaded) = known().filter(|loaded| loaded.devices.covers(devices)) {
            return Ok(loaded);
        }
        let (compilers, mut loaded) = (self.compilers.lock(), known());
        for device in devices.iter() {
            if loaded.as_ref().is_some_and(|loaded| loaded.devices.contains(device)) {
                continue;
            }
            let foreign = build(compilers[device.index()].as_ref())?;
            let id =
                loaded.as_ref().map_or_else(|| self.lock_front().kernels.next_id(), |it| it.id);
            let interface = self.engine.lock().load_foreign(device, id, &foreign)?;
            let (devices, interface) = match &loaded {
                Some(others) => {
                    (others.devices.with(device.into()), interface.and(&others.interface))
                }
                None => (device.into(), interface),
            };
            let widened = loaded.insert(Arc::new(Loaded { id, devices, interface }));
            self.foreign.lock().insert(key, widened.clone());
        }
        Ok(loaded.expect("there is a device"))
    }
}
