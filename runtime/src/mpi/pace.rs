//! How eagerly the progress thread polls. MPI cannot wake a thread, so it spins while news is likely
//! and then naps, for longer as the silence grows.

use std::time::Duration;

/// The cores that a rank needs before one of them can be spared for spinning.
const AMPLE_CORES: usize = 4;
const SPIN: Duration = Duration::from_micros(500);
const CROWDED_SPIN: Duration = Duration::from_micros(50);
const SHORTEST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(1);
/// While no command waits, only long messages that come early and goodbyes need an answer.
const LONGEST_IDLE_NAP: Duration = Duration::from_millis(20);

pub(super) struct Pace {
    is_crowded: bool,
}

impl Pace {
    pub(super) fn new() -> Self {
        // The launchers of Open MPI and MPICH say how many ranks share the machine.
        let count = |name| std::env::var(name).ok()?.parse::<usize>().ok();
        let ranks = ["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"].into_iter().find_map(count);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { is_crowded: cores / AMPLE_CORES < ranks.unwrap_or(1) }
    }

    /// Lets a moment pass, or else returns how long to nap.
    pub(super) fn rest(
        &self,
        silence: Duration,
        is_awaited: bool,
        moving_bytes: usize,
    ) -> Option<Duration> {
        if !self.is_crowded && silence < SPIN {
            std::hint::spin_loop();
            return None;
        }
        // MPI may move a body only while both ends poll. This allows for 1 GB/s.
        if silence < CROWDED_SPIN + Duration::from_nanos(moving_bytes as u64) {
            std::thread::yield_now();
            return None;
        }
        let longest = if is_awaited { LONGEST_NAP } else { LONGEST_IDLE_NAP };
        Some((silence / 32).clamp(SHORTEST_NAP, longest))
    }
}
