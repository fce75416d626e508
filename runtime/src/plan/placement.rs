//! Chooses a device for a task: the one where it would end soonest, given what that device has yet
//! to do and what would have to move.

use super::Planner;
use crate::ir::{Access, DeviceId, MemoryId};
use crate::lower::{LINK_BYTES_PER_NANO, MEMORY_BYTES_PER_NANO, Nanos};

/// What a copy costs however small, with the host's part in ordering two devices.
const MOVE_NANOS: Nanos = 20_000;
const LAUNCH_NANOS: Nanos = 2_000;
/// How much slower than a GPU the CPU is taken to be until it has been timed.
const CPU_SLOWDOWN: Nanos = 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub(crate) device: DeviceId,
    pub(crate) memory: MemoryId,
    /// The time that its unfinished work is expected to take.
    pub(crate) load: Nanos,
    /// How long tasks like this one have taken there.
    pub(crate) timed: Option<Nanos>,
}

impl Candidate {
    fn slowdown(&self) -> Nanos {
        if self.memory == MemoryId::HOST { CPU_SLOWDOWN } else { 1 }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Placement {
    pub(crate) device: DeviceId,
    pub(crate) duration: Nanos,
    /// Whether that is only a guess.
    pub(crate) is_untimed: bool,
    /// From now.
    pub(crate) end: Nanos,
}

impl Planner {
    /// `ready` is when the task's dependencies are expected to have ended.
    pub(crate) fn place(
        &self,
        accesses: &[Access],
        ready: Nanos,
        among: &[Candidate],
    ) -> Placement {
        let timed = among.iter().filter_map(|it| Some(it.timed? / it.slowdown())).min();
        let on_gpu = timed.unwrap_or_else(|| {
            let bytes = accesses.iter().map(|access| self.backings.region(access).bytes());
            LAUNCH_NANOS + (bytes.sum::<usize>() / MEMORY_BYTES_PER_NANO) as Nanos
        });
        let scored = among.iter().map(|candidate| {
            let missing =
                accesses.iter().map(|access| self.missing_bytes(access, candidate.memory));
            let moves = missing.filter(|&bytes| bytes > 0);
            let moving: Nanos =
                moves.map(|bytes| MOVE_NANOS + (bytes / LINK_BYTES_PER_NANO) as Nanos).sum();
            let duration = candidate.timed.unwrap_or(on_gpu * candidate.slowdown()).max(1);
            let (device, is_untimed) = (candidate.device, candidate.timed.is_none());
            let end = candidate.load.max(ready) + duration;
            // Moves count even where they could hide behind other work, since they share a link.
            ((end + moving, candidate.load), Placement { device, duration, is_untimed, end })
        });
        scored.min_by_key(|&(score, _)| score).expect("a queue has a device").1
    }
}
