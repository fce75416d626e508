//! Recorded launches, planned once so that each replay is a single task.
//!
//! That task declares everything that the launches use, so its data is in place when it starts and
//! nothing moves within it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Planner, zeroed_bit};
use crate::error::Error;
use crate::hazard::Tracker;
use crate::ir::{Access, Accesses, Action, BufferId, Deps, Label, Launch, Mode, NodeId, Work};
use crate::kernel::abi::TAG;
use crate::region::Shape;

pub(crate) struct RecordedLaunch {
    pub(crate) label: Label,
    pub(crate) accesses: Accesses,
    pub(crate) launch: Launch,
}

/// A launch, or the zeroing of a range that it discards.
pub(crate) struct ProgramStep {
    /// Indexes [`Program::launches`].
    pub(crate) launch: usize,
    pub(crate) zeroes: Option<Access>,
    /// Earlier steps.
    pub(crate) deps: Vec<usize>,
}

pub(crate) struct Program {
    /// Unique in the process.
    pub(crate) id: u64,
    pub(crate) launches: Vec<RecordedLaunch>,
    pub(crate) steps: Vec<ProgramStep>,
    /// Each range that is used, in the order of first use.
    pub(crate) accesses: Vec<Access>,
    /// The device could not make a graph of it, so its launches are better submitted one by one.
    pub(crate) is_rejected: AtomicBool,
}

/// One run of a program.
pub(crate) struct Replay {
    pub(crate) program: Arc<Program>,
    /// The launches whose input was known to carry an error in time.
    pub(crate) skipped: FxHashSet<usize>,
    /// By launch.
    pub(crate) failures: FxHashMap<usize, Error>,
}

impl Replay {
    pub(crate) fn of(program: &Arc<Program>) -> Self {
        Self {
            program: program.clone(),
            skipped: FxHashSet::default(),
            failures: FxHashMap::default(),
        }
    }
}

impl Program {
    pub(crate) fn new(
        mut launches: Vec<RecordedLaunch>,
        shape: impl Fn(BufferId) -> Shape,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (mut tracker, mut local_ids, mut steps) =
            (Tracker::default(), FxHashMap::default(), Vec::new());
        let mut add_step = |launch: usize, accesses: &[Access], zeroes: Option<Access>| {
            let mut deps = Vec::new();
            for access in accesses.iter().filter(|access| !access.is_empty()) {
                let next = BufferId(local_ids.len() as u32);
                let buffer = *local_ids.entry(access.buffer).or_insert_with(|| {
                    tracker.add_buffer(next, shape(access.buffer));
                    next
                });
                let (step, local) =
                    (NodeId::task(steps.len() as u64), Access { buffer, ..access.clone() });
                tracker.track(step, &[local], |dep| deps.push(dep.number() as usize));
            }
            steps.push(ProgramStep { launch, zeroes, deps });
        };
        for (index, RecordedLaunch { accesses, launch, .. }) in launches.iter_mut().enumerate() {
            for (position, access) in accesses.iter().enumerate() {
                match zeroed_bit(&launch.bindings, position) {
                    Some(bit) if !access.mode.reads() => launch.record[TAG] |= bit,
                    None if access.mode == Mode::Discard && !access.is_empty() => {
                        add_step(index, std::slice::from_ref(access), Some(access.clone()));
                    }
                    _ => {}
                }
            }
            add_step(index, accesses, None);
        }
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            accesses: overall_accesses(&launches),
            launches,
            steps,
            is_rejected: AtomicBool::new(false),
        }
    }
}

impl Planner {
    /// Inserts a program's launches, each after the one before and yet to be planned, and returns them.
    pub(crate) fn unroll(&mut self, program: &Program, hazards: &[NodeId]) -> Deps {
        let mut launches = Deps::new();
        for RecordedLaunch { accesses, launch, .. } in &program.launches {
            let deps = launches.last().map_or(hazards, std::slice::from_ref).into();
            let work = Work { deps, action: Action::Launch(launch.clone()) };
            launches.push(self.insert_with(accesses.clone(), work));
        }
        launches
    }
}

/// The planner takes accesses in order, so one that overlaps an earlier overwrite moves only the rest.
fn overall_accesses(launches: &[RecordedLaunch]) -> Vec<Access> {
    let (mut all, mut positions) = (Vec::<Access>::new(), FxHashMap::default());
    let used = launches.iter().flat_map(|launch| &launch.accesses);
    for access in used.filter(|access| !access.is_empty()) {
        let range = (access.buffer, access.part().map(|part| (part.start, part.end)));
        let position = *positions.entry(range).or_insert_with(|| {
            let mode = if access.mode.reads() { Mode::Read } else { Mode::Overwrite };
            all.push(Access { mode, ..access.clone() });
            all.len() - 1
        });
        if all[position].mode == Mode::Read && access.mode.writes() {
            all[position].mode = Mode::Write;
        }
    }
    all
}
