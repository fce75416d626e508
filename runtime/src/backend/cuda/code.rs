//! What a kernel id stands for, and how each kind of it is launched.

use std::ffi::c_void;

use cudarc::driver::sys;

use super::control::LaunchParameter;
use super::foreign::{ForeignModule, StatusModule};
use super::module::{Geometry, Module};
use crate::backend::Call;

pub(super) enum Code {
    Translated(Module),
    Foreign(ForeignModule),
    Native(Option<StatusModule>),
    /// It failed to load, and is never launched.
    Missing,
}

impl Code {
    /// The function that sets a graph's first serial, if this code reports faults.
    pub(super) fn begin(&self) -> Option<sys::CUfunction> {
        match self {
            Self::Translated(module) => module.can_fault.then_some(module.begin),
            Self::Native(status) => status.as_ref().map(|status| status.begin),
            Self::Foreign(_) | Self::Missing => None,
        }
    }

    /// Whether it waits for its predecessors on the device, and so may start before they end.
    pub(super) fn can_start_early(&self) -> bool {
        matches!(self, Self::Translated(_))
    }

    /// Whether this launch has several blocks that reduce.
    #[inline]
    pub(super) fn needs_workspace(&self, calls: &[Call<'_>]) -> bool {
        matches!(self, Self::Translated(module) if module.needs_workspace(calls))
    }

    /// Hands a kernel's geometry and parameter list to `launch`. `table` is scratch space.
    #[inline]
    pub(super) fn with_parameters<R>(
        &self,
        shared: &LaunchParameter,
        calls: &[Call<'_>],
        table: &mut Vec<u64>,
        launch: impl FnOnce(Geometry, &mut [*mut c_void]) -> R,
    ) -> R {
        match self {
            Self::Translated(module) => {
                launch(module.geometry(calls), &mut module.parameters(shared, calls, table))
            }
            Self::Foreign(module) => {
                launch(module.geometry(calls[0].record), &mut module.parameters(calls[0].record))
            }
            Self::Native(_) | Self::Missing => unreachable!("only loaded kernels have parameters"),
        }
    }
}
