//! The choice of a device.

use std::io::Write;
use std::sync::Once;

use crate::backend::cpu::Cpu;
use crate::backend::cuda::{Compiler, Cuda};
use crate::backend::null::Null;
use crate::backend::sim::Simulator;
use crate::backend::{Backend, Notify};
use crate::error::{ErrorKind, Result};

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

    pub(super) fn open(&self, notify: Notify) -> Result<(Box<dyn Backend>, Option<Compiler>)> {
        match &self.0 {
            Kind::Cpu => Ok((Box::new(Cpu::new(notify)?), None)),
            Kind::Cuda(ordinal) => {
                Cuda::open(*ordinal).map(|(cuda, compiler)| (Box::new(cuda) as _, Some(compiler)))
            }
            Kind::Simulated(simulator) => simulator.open(),
            Kind::Null => Ok((Box::new(Null), None)),
            Kind::Best => Self::cuda(0).open(notify.clone()).or_else(|error| {
                match error.kind() {
                    ErrorKind::NoDriver { .. } | ErrorKind::NoDevice { .. } => {}
                    ErrorKind::NoCompiler | ErrorKind::DriverTooOld { .. } => {
                        static SAID: Once = Once::new();
                        SAID.call_once(|| {
                            drop(writeln!(
                                std::io::stderr(),
                                "anabranch: using the CPU, not the GPU: {error}"
                            ))
                        });
                    }
                    _ => return Err(error),
                }
                Self::cpu().open(notify)
            }),
        }
    }
}
