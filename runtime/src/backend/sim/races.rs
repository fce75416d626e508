//! Finds conflicting accesses that no stream order, wait or host query separates.
//!
//! It keeps vector clocks of its own, from the calls alone, so it shares no logic with the
//! scheduler that it checks. Only the host orders the work of different devices.

use std::collections::BTreeMap;
use std::fmt;

use crate::backend::{Footprint, MAX_STREAMS};
use crate::region::Span;

/// For each stream, how many of its operations are known to have finished.
pub(super) type Clock = [u64; MAX_STREAMS];

pub(super) fn join(clock: &mut Clock, other: &Clock) {
    clock.iter_mut().zip(other).for_each(|(mine, theirs)| *mine = (*mine).max(*theirs));
}

/// Where a block of memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Home {
    Pinned,
    Device(usize),
}

impl Home {
    /// Whether the device reaches it without a peer.
    pub(super) fn is_near(self, device: usize) -> bool {
        self == Self::Pinned || self == Self::Device(device)
    }
}

/// An operation's place on its stream, and a task's place within the operation.
#[derive(Clone, Copy)]
pub(super) struct Actor {
    pub(super) name: &'static str,
    pub(super) device: usize,
    pub(super) stream: usize,
    pub(super) operation: u64,
    pub(super) member: usize,
}

impl Actor {
    fn has_finished(&self, host: &[Clock]) -> bool {
        self.operation <= host[self.device][self.stream]
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` on stream {} of device {}", self.name, self.stream, self.device)
    }
}

struct Allocation {
    bytes: usize,
    /// The device that it was allocated through.
    device: usize,
    home: Home,
    /// Those that the host does not know to have finished.
    accesses: Vec<(Actor, Footprint)>,
}

#[derive(Default)]
pub(super) struct Races {
    allocations: BTreeMap<u64, Allocation>,
    /// What the host has seen finish on each device. Whatever it enqueues comes after that.
    pub(super) host: Vec<Clock>,
}

fn overlap(a: &Span, b: &Span) -> bool {
    let rows_overlap = || {
        let mut others = b.runs(b.is_contiguous()).peekable();
        a.runs(a.is_contiguous()).any(|(start, len)| {
            while others.next_if(|&(other, len)| other + len as u64 <= start).is_some() {}
            others.peek().is_some_and(|&(other, _)| other < start + len as u64)
        })
    };
    a.address < b.end() && b.address < a.end() && rows_overlap()
}

fn containing<'a>(
    all: &'a mut BTreeMap<u64, Allocation>,
    span: &Span,
) -> Option<&'a mut Allocation> {
    let (base, allocation) = all.range_mut(..=span.address).next_back()?;
    (span.end() <= base + allocation.bytes as u64).then_some(allocation)
}

impl Races {
    pub(super) fn add_device(&mut self) {
        self.host.push(Clock::default());
    }

    /// What it has not run by now never runs.
    pub(super) fn forget_device(&mut self, device: usize) {
        self.host[device].fill(u64::MAX);
    }

    pub(super) fn allocate(&mut self, address: u64, bytes: usize, device: usize, home: Home) {
        self.allocations.insert(address, Allocation { bytes, device, home, accesses: Vec::new() });
    }

    pub(super) fn free(
        &mut self,
        address: u64,
        bytes: usize,
        device: usize,
        home: Home,
    ) -> Result<(), String> {
        let block = self.allocations.remove(&address).ok_or("memory was freed twice")?;
        if (block.bytes, block.device, block.home) != (bytes, device, home) {
            return Err("memory was not freed as it was allocated".into());
        }
        match block.accesses.iter().find(|(actor, _)| !actor.has_finished(&self.host)) {
            Some((actor, _)) => Err(format!("memory was freed while {actor} could still use it")),
            None => Ok(()),
        }
    }

    pub(super) fn home_of(&mut self, span: &Span) -> Option<Home> {
        containing(&mut self.allocations, span).map(|allocation| allocation.home)
    }

    /// `clock` is what precedes the actor's operation; `follows` says which members of that same
    /// operation precede the actor.
    pub(super) fn access(
        &mut self,
        actor: Actor,
        footprint: Footprint,
        clock: &Clock,
        follows: impl Fn(usize) -> bool,
    ) -> Result<Home, String> {
        let span = &footprint.span;
        let allocation = containing(&mut self.allocations, span).ok_or_else(|| {
            format!("{actor} uses memory that is neither device memory nor pinned")
        })?;
        let mut verdict = Ok(allocation.home);
        allocation.accesses.retain(|(earlier, other)| {
            if earlier.has_finished(&self.host) {
                return false;
            }
            let same_operation =
                (earlier.stream, earlier.operation) == (actor.stream, actor.operation);
            let ordered = earlier.device == actor.device
                && match same_operation {
                    true => earlier.member == actor.member || follows(earlier.member),
                    false => earlier.operation <= clock[earlier.stream],
                };
            if !ordered && (other.writes || footprint.writes) && overlap(&other.span, span) {
                verdict =
                    Err(format!("race: {earlier} and {actor} conflict, and nothing orders them"));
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
        races.add_device();
        races.allocate(1024, 64, 0, Home::Pinned);
        let mut write = |stream, columns, clock: Clock| {
            let span = Span::new(1024, [1, 8, 8], &Region::from_axes([0..1, 0..8, columns]));
            let actor = Actor { name: "write", device: 0, stream, operation: 1, member: 0 };
            races.access(actor, Footprint { span, writes: true }, &clock, |_| false)
        };
        let mut after_first = Clock::default();
        after_first[0] = 1;
        assert_eq!(write(0, 0..4, Clock::default()), Ok(Home::Pinned));
        assert_eq!(write(1, 4..8, Clock::default()), Ok(Home::Pinned));
        assert_eq!(write(2, 0..2, after_first), Ok(Home::Pinned));
        assert!(write(3, 3..5, after_first).unwrap_err().contains("on stream 1"));
        assert!(races.free(1024, 64, 0, Home::Pinned).is_err());
    }
}
