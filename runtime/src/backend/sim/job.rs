//! The simulated device's own copy of a launch or a zeroing.

use std::sync::{Arc, Weak};

use fixedbitset::FixedBitSet;

use crate::backend::host_launch::HostLaunch;
use crate::backend::{Call, Failure, Footprint};
use crate::foreign::Closures;
use crate::kernel::abi::{EXTENT, KernelDef, Record, TAG};
use crate::lower::Origin;
use crate::region::Span;

#[derive(Clone, Copy)]
pub(super) struct Code {
    /// `None` unless it is written in the kernel language.
    pub(super) def: Option<&'static KernelDef>,
    pub(super) origin: Origin,
    pub(super) can_fault: bool,
}

enum Work {
    Kernel(HostLaunch),
    /// The executor keeps them while they can run, and sees to dropping them.
    Closures(Weak<Closures>, Record),
    Zero(Span),
}

pub(super) struct Job {
    pub(super) name: &'static str,
    pub(super) serial: u32,
    pub(super) items: usize,
    pub(super) footprints: Vec<Footprint>,
    work: Work,
}

impl Job {
    pub(super) fn launch(code: Code, call: &Call<'_>) -> Arc<Self> {
        let (name, items, work) = match code.def {
            Some(def) => {
                let launch = HostLaunch::new(def, call.record);
                (def.name, launch.items(), Work::Kernel(launch))
            }
            None => {
                let closures =
                    Arc::downgrade(call.closures.expect("the simulator runs the CPU form"));
                let name = if code.origin == Origin::Native { "native" } else { "foreign" };
                (name, call.record[EXTENT] as usize, Work::Closures(closures, call.record.into()))
            }
        };
        let (serial, footprints) = (call.record[TAG] as u32, call.footprints.to_vec());
        Arc::new(Self { name, serial, items, footprints, work })
    }

    pub(super) fn zero(span: Span) -> Arc<Self> {
        let footprints = vec![Footprint { span, writes: true }];
        Arc::new(Self {
            name: "a zeroing",
            serial: 0,
            items: 0,
            footprints,
            work: Work::Zero(span),
        })
    }

    pub(super) fn is_zeroing(&self) -> bool {
        matches!(self.work, Work::Zero(_))
    }

    /// # Safety
    /// The contract of the call that enqueued it must hold.
    pub(super) unsafe fn run(&self) -> Option<Failure> {
        // SAFETY: that contract covers the memory.
        unsafe {
            match &self.work {
                Work::Kernel(launch) => launch.run(launch.whole()).err().map(Failure::from),
                Work::Closures(closures, record) => closures
                    .upgrade()
                    .expect("the launch has not retired")
                    .run_on_cpu(record)
                    .err()
                    .map(Failure::Error),
                Work::Zero(span) => {
                    span.zero();
                    None
                }
            }
        }
    }
}

/// The order among the jobs of one operation.
#[derive(Default)]
pub(super) struct Order {
    pub(super) direct: Vec<Vec<usize>>,
    pub(super) ancestors: Vec<FixedBitSet>,
}

impl Order {
    /// Adds a job after these earlier ones.
    pub(super) fn push(&mut self, before: impl IntoIterator<Item = usize>) {
        let before = Vec::from_iter(before);
        let mut ancestors = FixedBitSet::with_capacity(self.direct.len());
        for &job in &before {
            ancestors.insert(job);
            ancestors.union_with(&self.ancestors[job]);
        }
        self.direct.push(before);
        self.ancestors.push(ancestors);
    }
}
