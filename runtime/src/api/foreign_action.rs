//! What native commands and launches of foreign kernels have in common.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Handler;
use super::host_data::Loan;
use crate::error::ErrorKind;
use crate::foreign::{Closures, NativeResult};
use crate::ir::{Action, KernelId, Launch, Space};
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
    pub(super) fn push_address(&mut self, access: u16) {
        // A record too long for this cast is refused.
        self.bindings.push(Binding { word: self.record.len() as u16, access, own: false });
        self.record.push(0);
    }

    pub(super) fn set_cpu_form<L: Loan>(
        &mut self,
        loan: L,
        form: impl for<'a> Fn(L::Lent<'a>) -> NativeResult + Send + Sync + 'static,
    ) {
        // SAFETY: the form runs only as its task, with the host's addresses.
        self.closures.on_cpu =
            Some(Box::new(move |addresses| form(unsafe { loan.lend(addresses) })));
    }

    /// Makes this the command's action: a launch, or a host task if the device is the CPU.
    pub(super) fn commit(
        mut self,
        handler: &Handler<'_>,
        load: impl FnOnce() -> crate::Result<KernelId>,
    ) {
        let properties = &handler.handle.shared.properties;
        let runs_cpu_form = properties.compute == Space::Host || properties.checks_races;
        if runs_cpu_form && self.closures.on_cpu.is_none() {
            return handler.refuse(ErrorKind::NoCpuForm);
        }
        self.closures.accessors = handler.draft.borrow().accesses.len();
        if properties.compute == Space::Host {
            let (closures, addresses) = (self.closures, handler.host_addresses());
            return handler.set_repeatable_job(Arc::new(move || closures.run_on_cpu(&addresses)));
        }
        let needs_closures = runs_cpu_form || self.closures.enqueue.is_some();
        if needs_closures {
            (0..self.closures.accessors).for_each(|access| self.push_address(access as u16));
        }
        let Self { record, bindings, closures } = self;
        let closures = needs_closures.then(|| Arc::new(closures));
        match load() {
            Ok(kernel) => {
                let launch = Launch { kernel, rank: 1, record, bindings, closures };
                handler.draft.borrow_mut().action = Some(Box::new(Action::Launch(launch)));
            }
            Err(error) => handler.refuse(error),
        }
    }
}
