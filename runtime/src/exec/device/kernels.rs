//! The kernels that a device has, and what is known of their launches.

use super::Device;
use crate::backend::Kernel;
use crate::error::{Error, Result};
use crate::exec::inbox::LaunchParts;
use crate::foreign::{Foreign, Interface};
use crate::ir::{KernelId, Launch};
use crate::kernel::abi::EXTENT;
use crate::lower::{ClassId, Item, KernelTraits, Lane, Nanos, Origin};

pub(super) struct Loaded {
    status: Result<()>,
    pub(super) traits: KernelTraits,
    loop_words: Vec<usize>,
    /// Kept if it failed to load, with the number of tasks that have asked for it.
    spare: Option<Box<(Kernel, u64)>>,
}

impl Device {
    /// Gives a kernel that is about to be loaded the back end's next number.
    fn number(&mut self, kernel: KernelId) -> KernelId {
        self.own_ids.resize(self.own_ids.len().max(kernel.index() + 1), None);
        *self.own_ids[kernel.index()].insert(KernelId(self.kernels.len() as u32))
    }

    #[inline(always)]
    pub(super) fn loaded(&self, kernel: KernelId) -> &Loaded {
        &self.kernels
            [self.own_ids[kernel.index()].expect("a task goes where its kernel is").index()]
    }

    pub(in crate::exec) fn load(&mut self, id: KernelId, kernel: Kernel) {
        self.counters.kernels_loaded += 1;
        self.load_after(id, kernel, 0);
    }

    /// A kernel may have failed to load only because the device was full. It is tried again for its
    /// second task, its fourth and so on, so that one that can never load costs little.
    pub(in crate::exec) fn load_if_failed(&mut self, id: KernelId) {
        let own = self.loaded(id).traits.id;
        let spare = &mut self.kernels[own.index()].spare;
        let due = spare.take_if(|spare| {
            spare.1 += 1;
            spare.1 > 1 && spare.1.is_power_of_two() && self.lost.is_none()
        });
        due.into_iter().for_each(|spare| self.load_after(id, spare.0, spare.1));
    }

    fn load_after(&mut self, id: KernelId, kernel: Kernel, requests: u64) {
        let id = self.number(id);
        let status = self.backend.load(id, &kernel);
        let merge_limit = kernel.translation.table_records() as u16;
        let (can_fault, loop_words) =
            (kernel.translation.can_fault, kernel.translation.loop_words.clone());
        let traits = KernelTraits { id, origin: Origin::Language, merge_limit, can_fault };
        let spare = status.is_err().then(|| Box::new((kernel, requests)));
        self.kernels.push(Loaded { status, traits, loop_words, spare });
    }

    pub(in crate::exec) fn load_foreign(
        &mut self,
        id: KernelId,
        foreign: &Foreign,
    ) -> Result<Interface> {
        let id = self.number(id);
        let interface = self.backend.load_foreign(id, foreign);
        let can_fault = interface.as_ref().is_ok_and(|interface| interface.can_fault);
        let traits = KernelTraits { id, origin: foreign.origin(), merge_limit: 1, can_fault };
        let status = interface.as_ref().map(drop).map_err(Clone::clone);
        self.kernels.push(Loaded { status, traits, loop_words: Vec::new(), spare: None });
        self.counters.kernels_loaded += u64::from(traits.origin == Origin::Foreign);
        interface
    }

    /// Whether work, with this kernel if any, can run at all.
    #[inline]
    pub(in crate::exec) fn check(&self, kernel: Option<KernelId>) -> Result<(), &Error> {
        let unloaded = kernel.and_then(|kernel| self.loaded(kernel).status.as_ref().err());
        self.lost.as_ref().or(unloaded).map_or(Ok(()), Err)
    }

    /// Whether it has been given this kernel, if any. No other may be named to it.
    pub(in crate::exec) fn knows(&self, kernel: Option<KernelId>) -> bool {
        kernel.is_none_or(|kernel| self.own_ids.get(kernel.index()).is_some_and(Option::is_some))
    }

    /// The launch as the back end knows it.
    #[inline(always)]
    pub(super) fn own<'a>(&self, launch: LaunchParts<'a>) -> LaunchParts<'a> {
        LaunchParts { kernel: self.loaded(launch.kernel).traits.id, ..launch }
    }

    /// How long launches like this one have taken.
    pub(in crate::exec) fn estimate(&mut self, launch: &Launch) -> Option<Nanos> {
        let class = self.class_of(self.own(launch.into()));
        self.lowerer.estimate(class)
    }

    #[inline(always)]
    fn class_of(&mut self, own: LaunchParts<'_>) -> ClassId {
        let (kernel, record) = (&self.kernels[own.kernel.index()], own.record);
        let loop_sizes = kernel.loop_words.iter().map(|&word| record[word]);
        self.lowerer.classify(kernel.traits, &record[EXTENT..][..own.rank.into()], loop_sizes)
    }

    #[inline(always)]
    pub(super) fn launch_item(&mut self, launch: LaunchParts<'_>, fingerprint: u64) -> Item {
        let class = self.class_of(launch);
        let lane = if launch.priority() > 0 { Lane::Urgent } else { Lane::Pool };
        Item::Launch { class, lane, fingerprint }
    }
}
