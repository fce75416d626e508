//! How eagerly the MPI thread polls. MPI cannot wake a thread, so it spins while news is likely
//! and then naps, for longer as the silence grows.

use std::time::{Duration, Instant};

use crossbeam::sync::Parker;

use super::progress::Progress;
use crate::cores;
use crate::ir::NextHelp;

const SPIN: Duration = Duration::from_micros(500);
const CROWDED_SPIN: Duration = Duration::from_micros(50);
const SHORTEST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(1);
/// While no command waits, only long messages that come early and goodbyes need an answer.
const LONGEST_IDLE_NAP: Duration = Duration::from_millis(20);

pub(super) enum Rest {
    Spin,
    Yield,
    Nap(Duration),
}

impl Rest {
    pub(super) const WHILE_HELPED: Self = Self::Nap(LONGEST_NAP);

    pub(super) fn take(self, parker: &Parker) {
        match self {
            Self::Spin => std::hint::spin_loop(),
            Self::Yield => std::thread::yield_now(),
            Self::Nap(nap) => parker.park_timeout(nap),
        }
    }
}

pub(super) struct Pace {
    pub(super) is_crowded: bool,
    pub(super) last_news: Instant,
    /// When a helper last had news.
    pub(super) last_help: Option<Instant>,
    /// Kernels have the cores, and their threads poll between them.
    is_relieved: bool,
    /// The thread's nap is too long for a command to wait.
    is_dozing: bool,
}

impl Pace {
    pub(super) fn new() -> Self {
        let is_crowded = !cores::has_one_for_mpi();
        Self {
            is_crowded,
            last_news: Instant::now(),
            last_help: None,
            is_relieved: false,
            is_dozing: false,
        }
    }

    /// For after a turn in which nothing happened.
    pub(super) fn rest(&mut self, progress: &Progress, is_helped: bool) -> Rest {
        let silence = self.last_news.elapsed();
        // MPI may move a body only while both ends poll. This allows for 1 GB/s.
        let moving = Duration::from_nanos(progress.moving_bytes() as u64);
        let longest = if self.expects_news(progress) { LONGEST_NAP } else { LONGEST_IDLE_NAP };
        let rest = match () {
            () if is_helped && !progress.needs_own_thread() => Rest::WHILE_HELPED,
            () if !self.is_crowded && silence < SPIN => Rest::Spin,
            () if silence < CROWDED_SPIN + moving => Rest::Yield,
            () if self.is_relieved => Rest::Nap(silence.min(longest)),
            () => Rest::Nap((silence / 32).clamp(SHORTEST_NAP, longest)),
        };
        self.is_dozing = matches!(rest, Rest::Nap(nap) if nap > LONGEST_NAP);
        rest
    }

    /// The last helper has left. Says whether the thread must wake.
    pub(super) fn take_over(&mut self, progress: &Progress, next: NextHelp) -> bool {
        self.is_relieved = next == NextHelp::AfterKernels;
        let is_urgent = progress.has_requests()
            || progress.needs_own_thread()
            || match next {
                NextHelp::AtOnce => false,
                NextHelp::AfterKernels => progress.moving_bytes() > 0,
                NextHelp::Unknown => progress.is_awaited(),
            };
        if is_urgent {
            self.last_news = self.last_help.map_or(self.last_news, |it| it.max(self.last_news));
        }
        is_urgent || (self.is_dozing && self.expects_news(progress))
    }

    fn expects_news(&self, progress: &Progress) -> bool {
        progress.is_awaited() || self.last_help.is_some_and(|it| it.elapsed() < LONGEST_IDLE_NAP)
    }
}
