//! What a device is and what it offers.

use crate::SUB_GROUP_ITEMS;
use crate::kernel::MAX_GROUP_ITEMS;
use crate::kernel::program::MAX_LOCAL_BYTES;

/// The sort of a [`Device`](super::Device).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The host's own cores.
    Cpu,
    /// A CUDA device.
    Gpu,
    /// The simulator, or the null device.
    Simulated,
}

/// The properties of a [`Device`](super::Device).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// For people.
    pub name: String,
    /// Whether it is a CPU or a GPU.
    pub kind: DeviceKind,
    /// A GPU's multiprocessors, or the CPU's threads.
    pub compute_units: usize,
    /// All the memory that kernels could use, free or not.
    pub memory_bytes: usize,
    /// The most work-items in a work-group.
    pub max_work_group_size: usize,
    /// The most local memory of a work-group.
    pub local_memory_bytes: usize,
    /// The work-items in a sub-group.
    pub sub_group_size: usize,
    /// Major and minor, for a GPU.
    pub compute_capability: Option<(u32, u32)>,
}

impl DeviceInfo {
    /// With the host's memory. The kernel language's limits are the same on every device.
    pub(crate) fn new(name: String, kind: DeviceKind, compute_units: usize) -> Self {
        // SAFETY: the calls have no preconditions.
        let pages =
            [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
        Self {
            name,
            kind,
            compute_units,
            memory_bytes: pages.iter().map(|&factor| factor.max(0) as usize).product(),
            max_work_group_size: MAX_GROUP_ITEMS,
            local_memory_bytes: MAX_LOCAL_BYTES,
            sub_group_size: SUB_GROUP_ITEMS,
            compute_capability: None,
        }
    }

    pub(crate) fn cpu(threads: usize) -> Self {
        Self::new(format!("CPU, {threads} threads"), DeviceKind::Cpu, threads)
    }

    pub(crate) fn simulated() -> Self {
        Self::new("simulated GPU".into(), DeviceKind::Simulated, 1)
    }

    pub(crate) fn null() -> Self {
        Self::new("null device".into(), DeviceKind::Simulated, 1)
    }
}
