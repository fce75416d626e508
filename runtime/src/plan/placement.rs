//! Chooses a device for a task: the one where it would end soonest, given what that device has yet
//! to do and what would have to move.

use super::Planner;
use crate::ir::{Access, DeviceId, MemoryId};
use crate::lower::{LINK_BYTES_PER_NANO, MEMORY_BYTES_PER_NANO, Nanos};

/// What a copy costs however small, with the host's part in ordering two devices.
const MOVE_NANOS: Nanos = 20_000;
/// Taking data from a GPU counts this many times. Devices share their links, and what a task writes
/// takes its later tasks with it, so moving that only pays for a lasting difference in load.
const READ_WEIGHT: Nanos = 2;
const WRITE_WEIGHT: Nanos = 12;
const LAUNCH_NANOS: Nanos = 2_000;
/// How much slower than a GPU the CPU is taken to be until it has been timed.
const CPU_SLOWDOWN: Nanos = 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub(crate) device: DeviceId,
    pub(crate) memory: MemoryId,
    /// Equal for devices of one make.
    pub(crate) model: usize,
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
}

impl Planner {
    /// `ready` is how soon the task's dependencies could end, however many devices there were.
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
            let moving: Nanos =
                accesses.iter().map(|it| self.move_cost(it, candidate.memory)).sum();
            // Other work on a device only ever adds time, so the least is the truest.
            let alike = among.iter().filter(|other| other.model == candidate.model);
            let timed = alike.filter_map(|other| other.timed).min();
            let duration = timed.unwrap_or(on_gpu * candidate.slowdown()).max(1);
            let (device, is_untimed) = (candidate.device, timed.is_none());
            let end = candidate.load.max(ready) + moving + duration;
            ((end, candidate.load), Placement { device, duration, is_untimed })
        });
        scored.min_by_key(|&(score, _)| score).expect("a queue has a device").1
    }

    fn move_cost(&self, access: &Access, into: MemoryId) -> Nanos {
        let bytes = self.missing_bytes(access, into);
        let weight = match access.mode.writes() {
            _ if bytes == 0 => return 0,
            _ if self.missing_bytes(access, MemoryId::HOST) == 0 => 1,
            true => WRITE_WEIGHT,
            false => READ_WEIGHT,
        };
        weight * (MOVE_NANOS + (bytes / LINK_BYTES_PER_NANO) as Nanos)
    }
}
