//! A launch of a kernel's native form.

use std::ops::Range;
use std::sync::OnceLock;

use crate::kernel::abi::{EXTENT, Fault, KernelDef, Record, Spread, TAG};
use crate::region::Region;

pub(super) struct HostLaunch<R = Record> {
    pub(super) def: &'static KernelDef,
    pub(super) serial: u32,
    record: R,
}

impl HostLaunch {
    pub(super) fn new(def: &'static KernelDef, record: &[u64]) -> Self {
        Self { def, serial: record[TAG] as u32, record: Record::from_slice(record) }
    }
}

impl<'a> HostLaunch<&'a [u64]> {
    #[inline]
    pub(super) fn borrowed(def: &'static KernelDef, record: &'a [u64]) -> Self {
        Self { def, serial: record[TAG] as u32, record }
    }
}

impl<R: AsRef<[u64]>> HostLaunch<R> {
    /// All of its work-items.
    #[inline]
    pub(super) fn whole(&self) -> [Range<usize>; 3] {
        let (record, leading) = (self.record.as_ref(), 3 - self.def.rank);
        std::array::from_fn(|axis| {
            0..axis.checked_sub(leading).map_or(1, |axis| record[EXTENT + axis] as usize)
        })
    }

    pub(super) fn items(&self) -> usize {
        self.whole().iter().map(ExactSizeIterator::len).product()
    }

    /// # Safety
    /// The launch's memory must be valid, and parts that run at once must be disjoint.
    #[inline]
    pub(super) unsafe fn run(&self, part: [Range<usize>; 3]) -> Result<(), Fault> {
        // SAFETY: the record was packed for this kernel, and the caller vouches for the memory.
        unsafe { (self.def.run)(self.record.as_ref(), part) }
    }

    /// Runs all of it, in about this many parts unless the kernel insists on shares of its own.
    ///
    /// # Safety
    /// The launch's memory must be valid.
    pub(super) unsafe fn run_split(&self, parts: usize, spread: Spread<'_>) -> Result<(), Fault>
    where
        R: Sync,
    {
        if let Some(run_in_shares) = self.def.run_in_shares {
            // SAFETY: the record was packed for this kernel, and the caller vouches for the memory.
            return unsafe { run_in_shares(self.record.as_ref(), spread) };
        }
        let (mut boxes, fault) = (Vec::new(), OnceLock::new());
        Region::from_axes(self.whole())
            .pieces(self.items().div_ceil(parts), &mut |part| boxes.push(part));
        spread(boxes.len(), &|index| {
            // SAFETY: the boxes are disjoint, and the caller vouches for the memory.
            let outcome = unsafe { self.run([0, 1, 2].map(|axis| boxes[index].axis(axis))) };
            _ = outcome.map_err(|found| fault.set(found));
        });
        fault.into_inner().map_or(Ok(()), Err)
    }
}
