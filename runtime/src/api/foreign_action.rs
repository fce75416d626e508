//! What native commands and launches of foreign kernels have in common.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Handler;
use super::host_data::Loan;
use crate::error::ErrorKind;
use crate::foreign::{Closures, NativeResult};
use crate::ir::{Action, DeviceSet, KernelId, Launch, Strides};
use crate::kernel::Binding;
use crate::kernel::abi::{EXTENT, Record};

/// An action that is still being described.
pub(super) struct ForeignAction {
    pub(super) record: Record,
    pub(super) bindings: SmallVec<[Binding; 4]>,
    pub(super) closures: Closures,
}

impl ForeignAction {
    /// `size` tells launches that take long from those that do not.
    pub(super) fn new(size: u64) -> Self {
        let mut record = Record::from_elem(0, EXTENT + 1);
        record[EXTENT] = size;
        Self { record, bindings: SmallVec::new(), closures: Closures::default() }
    }

    /// Appends a word for the address of an access.
    pub(super) fn push_address(&mut self, access: u16, strides: Strides) {
        // A record too long for this cast is refused.
        self.bindings.push(Binding { word: self.record.len() as u16, access, own: false, strides });
        self.record.push(0);
    }

    pub(super) fn set_cpu_form<L: Loan>(
        &mut self,
        loan: L,
        form: impl for<'a> Fn(L::Lent<'a>) -> NativeResult + Send + Sync + 'static,
    ) {
        // SAFETY: the form runs only as its task, with the host's addresses.
        self.closures.on_cpu = Some(Box::new(move |places| form(unsafe { loan.lend(places) })));
    }

    /// Makes this the command's action: a launch on one of its queue's GPUs, or a host task if there is
    /// none.
    pub(super) fn commit(
        mut self,
        handler: &Handler<'_>,
        load: impl FnOnce(DeviceSet) -> crate::Result<KernelId>,
    ) {
        let gpus = handler.runtime.gpus();
        let runs_cpu_form = gpus.is_none() || handler.runtime.properties().checks_races;
        if runs_cpu_form && self.closures.on_cpu.is_none() {
            return handler.refuse(ErrorKind::NoCpuForm);
        }
        self.closures.accessors = handler.draft.borrow().accesses.len();
        let Some(gpus) = gpus else {
            let (closures, places) = (self.closures, handler.host_places());
            return handler.set_repeatable_job(Arc::new(move || {
                closures.run_on_cpu(bytemuck::cast_slice(&places))
            }));
        };
        let needs_closures = runs_cpu_form || self.closures.enqueue.is_some();
        if needs_closures {
            for access in 0..self.closures.accessors {
                self.push_address(access as u16, Strides::Place);
                self.record.extend([0; 2]);
            }
        }
        let Self { record, bindings, closures } = self;
        let closures = needs_closures.then(|| Arc::new(closures));
        match load(gpus) {
            Ok(kernel) => {
                let launch = Launch { kernel, rank: 1, record, bindings, closures };
                handler.draft.borrow_mut().action = Some(Box::new(Action::Launch(launch)));
            }
            Err(error) => handler.refuse(error),
        }
    }
}
