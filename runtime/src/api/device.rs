//! The choice of a device.

use std::cmp::Reverse;
use std::io::Write;
use std::sync::Once;

use super::DeviceInfo;
use crate::backend::cpu::Cpu;
use crate::backend::cuda::{Compiler, Cuda, discovery};
use crate::backend::null::Null;
use crate::backend::sim::Simulator;
use crate::backend::{Backend, Notify, Properties};
use crate::cores;
use crate::error::{ErrorKind, Result};
use crate::ir::Space;

#[derive(Clone, Debug)]
enum Kind {
    Best,
    Cpu,
    Cuda(usize),
    Simulated(Simulator),
    Null,
}

/// Where a [`Runtime`](super::Runtime) runs kernels. Whether it exists is found out when the
/// runtime is built.
#[derive(Clone, Debug)]
pub struct Device(Kind);

impl Device {
    /// The first CUDA device if it can be used, and the CPU otherwise. If a GPU is there but
    /// software is missing, one line on standard error says what to install.
    pub fn best() -> Self {
        Self(Kind::Best)
    }

    /// All cores of the CPU.
    pub fn cpu() -> Self {
        Self(Kind::Cpu)
    }

    /// The first GPU. If there is none that can be used, that is an error.
    pub fn gpu() -> Self {
        Self::cuda(0)
    }

    /// Every GPU that the driver shows, then the CPU.
    pub fn all() -> Vec<Self> {
        (0..discovery::count()).map(Self::cuda).chain([Self::cpu()]).collect()
    }

    /// The first of [`all`](Self::all) devices with the highest score. `None` rules a device out.
    ///
    /// ```
    /// # use anabranch::prelude::*;
    /// let largest = Device::select(|info| Some(info.compute_units))?;
    /// println!("{}", largest.info()?.name);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn select<S: Ord>(mut score: impl FnMut(&DeviceInfo) -> Option<S>) -> Result<Self> {
        let described = |device: Self| device.info().map(|info| (device, info));
        let devices: Vec<_> = Self::all().into_iter().map(described).collect::<Result<_>>()?;
        let scored =
            devices.iter().filter_map(|(device, info)| Some((device, Reverse(score(info)?))));
        let best = scored.min_by(|(_, a), (_, b)| a.cmp(b)).map(|(device, _)| device.clone());
        best.ok_or_else(|| {
            let names: Vec<_> = devices.iter().map(|(_, info)| info.name.as_str()).collect();
            ErrorKind::NoSuitableDevice { devices: names.join("; ") }.into()
        })
    }

    /// Its properties. This starts no runtime, and creates no CUDA context.
    pub fn info(&self) -> Result<DeviceInfo> {
        match self.0 {
            Kind::Best => Self::gpu()
                .info()
                .ok()
                .filter(|_| Compiler::is_installed())
                .map_or_else(|| Self::cpu().info(), Ok),
            Kind::Cpu => Ok(DeviceInfo::cpu(cores::for_kernels())),
            Kind::Cuda(ordinal) => discovery::describe(ordinal),
            Kind::Simulated(_) => Ok(DeviceInfo::simulated()),
            Kind::Null => Ok(DeviceInfo::null()),
        }
    }

    /// Whether it is one that the machine has.
    pub(super) fn is_real(&self) -> bool {
        !matches!(self.0, Kind::Simulated(_) | Kind::Null)
    }

    /// Whether this names the real device that has these properties.
    pub(super) fn is(&self, properties: &Properties) -> bool {
        match self.0 {
            Kind::Cuda(ordinal) => properties.gpu == Some(ordinal),
            Kind::Cpu => properties.compute == Space::Host,
            Kind::Best | Kind::Simulated(_) | Kind::Null => false,
        }
    }

    /// The CUDA device with this ordinal. If it cannot be used, that is an error.
    pub fn cuda(ordinal: usize) -> Self {
        Self(Kind::Cuda(ordinal))
    }

    /// A simulated GPU, for tests.
    pub fn simulated(simulator: &Simulator) -> Self {
        Self(Kind::Simulated(simulator.clone()))
    }

    /// A device that runs nothing and whose data reads as zeros, for measuring the runtime's own
    /// cost.
    pub fn null() -> Self {
        Self(Kind::Null)
    }

    pub(super) fn open(
        &self,
        notify: Notify,
        streams: Option<usize>,
    ) -> Result<(Box<dyn Backend>, Option<Compiler>)> {
        match &self.0 {
            Kind::Cpu => Ok((Box::new(Cpu::new(notify, streams)?), None)),
            Kind::Cuda(ordinal) => Cuda::open(*ordinal, streams)
                .map(|(cuda, compiler)| (Box::new(cuda) as _, Some(compiler))),
            Kind::Simulated(simulator) => {
                streams.into_iter().fold(simulator.clone(), Simulator::streams).open()
            }
            Kind::Null => Ok((Box::new(Null), None)),
            Kind::Best => unreachable!("`settle` has chosen"),
        }
    }

    /// Calls `open` for this device. For the best one, that is a GPU and failing that the CPU.
    pub(super) fn settle<T>(&self, open: impl Fn(&Self) -> Result<T>) -> Result<T> {
        let Kind::Best = self.0 else { return open(self) };
        let error = match open(&Self::gpu()) {
            Err(error) => error,
            opened => return opened,
        };
        match error.kind() {
            ErrorKind::NoDriver { .. } | ErrorKind::NoDevice { .. } => {}
            ErrorKind::NoCompiler | ErrorKind::DriverTooOld { .. } => {
                static SAID: Once = Once::new();
                let line = format!("anabranch: using the CPU, not the GPU: {error}");
                SAID.call_once(|| drop(writeln!(std::io::stderr(), "{line}")));
            }
            _ => return Err(error),
        }
        open(&Self::cpu())
    }
}
