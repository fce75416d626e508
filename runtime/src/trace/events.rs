//! Reports each scheduling decision to `tracing`, under the target `anabranch::schedule`.
//!
//! A subscriber runs under the runtime's locks, so its panic is caught here.

use std::fmt;
use std::sync::Arc;

use tracing::level_filters::LevelFilter;

use super::StepKind;
use super::log::{Entry, Issued};
use crate::exec::Storage;
use crate::ir::{NodeId, Owner};
use crate::plan::{Backing, Candidate, Placement};
use crate::region::Region;
use crate::unwind::run_quietly;

const TARGET: &str = "anabranch::schedule";

#[inline(always)]
pub(super) fn are_wanted() -> bool {
    LevelFilter::current() >= LevelFilter::DEBUG
}

macro_rules! report {
    ($($fields:tt)*) => {
        if are_wanted() {
            run_quietly(|| tracing::debug!(target: TARGET, $($fields)*));
        }
    };
}

/// `t7` is a task, and `i7` an inserted instruction.
struct Name(NodeId);

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.0.is_inserted() { 'i' } else { 't' }, self.0.number())
    }
}

fn names(ids: impl Iterator<Item = NodeId>) -> Vec<Name> {
    ids.map(Name).collect()
}

/// `storage` gives the buffer of the first access.
pub(super) fn added(
    entry: &Entry,
    kind: StepKind,
    after: &[NodeId],
    storage: impl FnOnce() -> Option<Arc<Storage>>,
) {
    let Entry { id, label, .. } = *entry;
    let (step, after) = (Name(id), after.iter().copied());
    if !id.is_inserted() {
        let (name, at) = (&*label.name, label.location);
        report!(?step, ?kind, name, %at, after = ?names(after), "submitted");
        return;
    }
    let task = if let Owner::Task(task) = entry.owner { Some(Name(task)) } else { None };
    let describe = |storage: Arc<Storage>| {
        range_of(&storage, &Region::of(entry.accesses[0].part(), storage.shape))
    };
    report!(
        ?step,
        ?kind,
        task = task.as_ref().map(tracing::field::debug),
        range = storage().map(describe),
        after = ?names(after),
        "inserted"
    );
}

/// A queue over several devices has given a task to one.
pub(crate) fn placed(id: NodeId, placement: &Placement, among: &[Candidate]) {
    let loads = among.iter().map(|candidate| (candidate.device.index(), candidate.load));
    let (step, device, nanos) = (Name(id), placement.device.index(), placement.duration);
    report!(?step, device, nanos, loads = ?Vec::from_iter(loads.clone()), "placed");
}

pub(crate) fn evicted(storage: &Storage, backing: &Backing) {
    let device = backing.device.index();
    report!(range = range_of(storage, &backing.region), device, "evicted");
}

fn range_of(storage: &Storage, region: &Region) -> String {
    storage.name() + &storage.describe(region)
}

pub(super) fn issued(call: &Issued, nodes: impl Iterator<Item = NodeId>) {
    let Issued { device, stream, position, dispatch, waits, .. } = *call;
    report!(steps = ?names(nodes), device, stream, position, ?dispatch, ?waits, "issued");
}

pub(super) fn began(id: NodeId) {
    report!(step = ?Name(id), "began on the host");
}

pub(super) fn failed(id: NodeId, error: &str) {
    report!(step = ?Name(id), error, "failed");
}
