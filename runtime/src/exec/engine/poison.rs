//! The ranges that hold no good data because a task failed.
//!
//! Marks change as tasks retire. Conflicting tasks retire in submission order, so once a task's
//! dependencies have retired, the marks on its ranges are those of a sequential run.

use rustc_hash::{FxHashMap, FxHashSet};

use super::buffers::Buffers;
use super::nodes::Touched;
use crate::error::Error;
use crate::exec::Kind;
use crate::ir::{Access, BufferId, Mode};
use crate::plan::{Program, RecordedLaunch};
use crate::region::RegionMap;

#[derive(Clone)]
struct Mark {
    cause: Error,
    /// The data is as it was before the failure.
    intact: bool,
}

impl PartialEq for Mark {
    fn eq(&self, other: &Self) -> bool {
        self.cause.is(&other.cause) && self.intact == other.intact
    }
}

#[derive(Default)]
pub(super) struct Poison {
    marks: FxHashMap<BufferId, RegionMap<Option<Mark>>>,
    /// Buffers whose memory is gone, which nothing heals.
    sealed: FxHashMap<BufferId, Error>,
}

impl Poison {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.marks.is_empty() && self.sealed.is_empty()
    }

    pub(super) fn seal(&mut self, buffer: BufferId, cause: Error) {
        self.sealed.insert(buffer, cause);
    }

    /// Why a task with these accesses must not be planned.
    #[inline]
    pub(super) fn seal_on(&self, accesses: &[Access]) -> Option<&Error> {
        if self.sealed.is_empty() {
            return None;
        }
        let mut used = accesses.iter().filter(|access| !access.is_empty());
        used.find_map(|access| self.sealed.get(&access.buffer))
    }

    /// The first error in what these accesses read.
    #[inline]
    pub(super) fn cause(&self, accesses: &[Access]) -> Option<Error> {
        if self.marks.is_empty() {
            return None;
        }
        accesses.iter().filter(|access| access.mode.reads()).find_map(|access| {
            let mut cause = None;
            self.marks.get(&access.buffer)?.visit(access.part(), |_, mark| {
                cause = cause.take().or_else(|| mark.as_ref().map(|mark| mark.cause.clone()));
            });
            cause
        })
    }

    pub(super) fn mark(
        &mut self,
        accesses: &[Access],
        cause: &Error,
        touched: Touched,
        buffers: &Buffers,
    ) {
        // A recording orders its commands by overwriting tokens, which nobody could heal.
        let is_only_order = |access: &Access| {
            access.mode == Mode::Overwrite
                && matches!(buffers.storage(access.buffer).kind, Kind::Token)
        };
        let written = accesses.iter().filter(|access| access.mode.writes() && !access.is_empty());
        for access in written.filter(|access| !is_only_order(access)) {
            let untouched = touched == Touched::Nothing
                || (touched == Touched::Discards && access.mode.reads());
            let marks = self
                .marks
                .entry(access.buffer)
                .or_insert_with(|| RegionMap::new(buffers.storage(access.buffer).shape, None));
            marks.update(access.part(), |_, mark| {
                let intact = untouched && mark.as_ref().is_none_or(|old| old.intact);
                *mark = Some(Mark { cause: cause.clone(), intact });
            });
            self.tidy(access.buffer);
        }
    }

    /// Removes the marks that a successful task has overwritten in full.
    #[inline]
    pub(super) fn heal(&mut self, accesses: &[Access]) {
        if self.marks.is_empty() {
            return;
        }
        for access in accesses.iter().filter(|access| !access.mode.reads()) {
            if let Some(marks) = self.marks.get_mut(&access.buffer) {
                marks.assign(access.part(), None);
                self.tidy(access.buffer);
            }
        }
    }

    /// The launches that would read an error if the program ran now.
    pub(super) fn doomed_in(&self, program: &Program, buffers: &Buffers) -> FxHashSet<usize> {
        let (mut ahead, mut doomed) = (Self::default(), FxHashSet::default());
        for Access { buffer, .. } in &program.accesses {
            if let Some(marks) = self.marks.get(buffer) {
                ahead.marks.entry(*buffer).or_insert_with(|| marks.clone());
            }
        }
        for (index, RecordedLaunch { accesses, .. }) in program.launches.iter().enumerate() {
            match ahead.cause(accesses) {
                Some(cause) => {
                    ahead.mark(accesses, &cause, Touched::Nothing, buffers);
                    doomed.insert(index);
                }
                None => ahead.heal(accesses),
            }
        }
        doomed
    }

    /// Removes the marks on intact data, and returns the cause of one that remains.
    pub(super) fn clear(&mut self, access: &Access) -> Option<Error> {
        self.marks
            .get_mut(&access.buffer)?
            .update(access.part(), |_, mark| drop(mark.take_if(|mark| mark.intact)));
        self.tidy(access.buffer);
        self.cause(std::slice::from_ref(access))
    }

    pub(super) fn forget(&mut self, buffer: BufferId) {
        self.marks.remove(&buffer);
        self.sealed.remove(&buffer);
    }

    fn tidy(&mut self, buffer: BufferId) {
        let Some(marks) = self.marks.get_mut(&buffer) else { return };
        if marks.wants_compaction() {
            marks.compact(|_| 0);
        }
        if marks.uniform().is_some_and(|mark| mark.is_none()) {
            self.marks.remove(&buffer);
        }
    }
}
