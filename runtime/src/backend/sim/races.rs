//! Finds conflicting accesses that no stream order, wait or host query separates.
//!
//! It keeps vector clocks of its own, from the calls alone, so it shares no logic with the
//! scheduler that it checks.

use std::collections::BTreeMap;

use crate::backend::{Footprint, MAX_STREAMS};
use crate::region::Span;

/// For each stream, how many of its operations are known to have finished.
pub(super) type Clock = [u64; MAX_STREAMS];

pub(super) fn join(clock: &mut Clock, other: &Clock) {
    clock.iter_mut().zip(other).for_each(|(mine, theirs)| *mine = (*mine).max(*theirs));
}

/// An operation's place on its stream, and a task's place within the operation.
#[derive(Clone, Copy)]
pub(super) struct Actor {
    pub(super) name: &'static str,
    pub(super) stream: usize,
    pub(super) operation: u64,
    pub(super) member: usize,
}

struct Allocation {
    bytes: usize,
    /// Those that the host does not know to have finished.
    accesses: Vec<(Actor, Footprint)>,
}

#[derive(Default)]
pub(super) struct Races {
    allocations: BTreeMap<u64, Allocation>,
    /// What the host has seen finish. Whatever it enqueues comes after that.
    pub(super) host: Clock,
}

fn end(span: &Span) -> u64 {
    let [planes, rows, width] = span.extent;
    span.address + ((planes - 1) * span.plane_pitch + (rows - 1) * span.row_pitch + width) as u64
}

fn overlap(a: &Span, b: &Span) -> bool {
    let rows_overlap = || {
        let mut others = b.runs(b.is_contiguous()).peekable();
        a.runs(a.is_contiguous()).any(|(start, len)| {
            while others.next_if(|&(other, len)| other + len as u64 <= start).is_some() {}
            others.peek().is_some_and(|&(other, _)| other < start + len as u64)
        })
    };
    a.address < end(b) && b.address < end(a) && rows_overlap()
}

impl Races {
    pub(super) fn allocate(&mut self, address: u64, bytes: usize) {
        self.allocations.insert(address, Allocation { bytes, accesses: Vec::new() });
    }

    pub(super) fn free(&mut self, address: u64) -> Result<(), String> {
        let allocation = self.allocations.remove(&address).ok_or("memory was freed twice")?;
        match allocation
            .accesses
            .iter()
            .find(|(actor, _)| actor.operation > self.host[actor.stream])
        {
            Some((actor, _)) => {
                Err(format!("memory was freed while `{}` could still use it", actor.name))
            }
            None => Ok(()),
        }
    }

    /// `clock` is what precedes the actor's operation; `follows` says which members of that same
    /// operation precede the actor.
    pub(super) fn access(
        &mut self,
        actor: Actor,
        footprint: Footprint,
        clock: &Clock,
        follows: impl Fn(usize) -> bool,
    ) -> Result<(), String> {
        let span = &footprint.span;
        let found = self.allocations.range_mut(..=span.address).next_back();
        let Some((_, allocation)) =
            found.filter(|(base, allocation)| end(span) <= **base + allocation.bytes as u64)
        else {
            return Err(format!(
                "`{}` uses memory that is neither device memory nor pinned",
                actor.name
            ));
        };
        let mut verdict = Ok(());
        allocation.accesses.retain(|(earlier, other)| {
            if earlier.operation <= self.host[earlier.stream] {
                return false;
            }
            let same_operation = (earlier.stream, earlier.operation) == (actor.stream, actor.operation);
            let ordered = match same_operation {
                true => earlier.member == actor.member || follows(earlier.member),
                false => earlier.operation <= clock[earlier.stream],
            };
            if !ordered && (other.writes || footprint.writes) && overlap(&other.span, span) {
                verdict = Err(format!(
                    "race: `{}` on stream {} and `{}` on stream {} conflict, and nothing orders them",
                    earlier.name, earlier.stream, actor.name, actor.stream
                ));
            }
            // What conflicts with an access that this one covers also conflicts with this one.
            !(ordered && other.span == *span && (footprint.writes || !other.writes))
        });
        allocation.accesses.push((actor, footprint));
        verdict
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::region::Region;

    #[test]
    fn only_unordered_overlapping_writes_race() {
        let mut races = Races::default();
        races.allocate(1024, 64);
        let mut write = |stream, columns, clock: Clock| {
            let span = Span::new(1024, [1, 8, 8], &Region::from_axes([0..1, 0..8, columns]));
            let actor = Actor { name: "write", stream, operation: 1, member: 0 };
            races.access(actor, Footprint { span, writes: true }, &clock, |_| false)
        };
        let mut after_first = Clock::default();
        after_first[0] = 1;
        assert_eq!(write(0, 0..4, Clock::default()), Ok(()));
        assert_eq!(write(1, 4..8, Clock::default()), Ok(()));
        assert_eq!(write(2, 0..2, after_first), Ok(()));
        assert!(write(3, 3..5, after_first).unwrap_err().contains("on stream 1"));
        assert!(races.free(1024).is_err());
    }
}
