//! One device as the engine sees it: its streams, its pools, and what waits for them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::Woken;
use super::nodes::Turn;
use crate::backend::Backend;
use crate::exec::Counters;
use crate::exec::device::Device;
use crate::exec::pool::Pool;
use crate::ir::{MemoryId, Space};
use crate::lower::Nanos;

/// Nodes that are served oldest first, so that a later one cannot take what an earlier one needs.
#[derive(Default)]
pub(super) struct Line(BTreeSet<Turn>);

impl Line {
    pub(super) fn join(&mut self, turn: Turn) {
        self.0.insert(turn);
    }

    /// Returns whether it was there.
    #[inline]
    pub(super) fn leave(&mut self, turn: Turn, woken: &mut Woken) -> bool {
        let was_there = !self.0.is_empty() && self.0.remove(&turn);
        if was_there {
            self.wake_first(woken);
        }
        was_there
    }

    pub(super) fn wake_first(&self, woken: &mut Woken) {
        woken.extend(self.0.first().map(|&(_, id)| Reverse(id)));
    }

    pub(super) fn is_ahead_of(&self, turn: Turn) -> bool {
        self.0.first().is_some_and(|&first| first < turn)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn has(&self, turn: Turn) -> bool {
        self.0.contains(&turn)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Turn> {
        self.0.iter().copied()
    }
}

pub(super) struct Site {
    pub(super) device: Device,
    /// Where its kernels find their data.
    pub(super) memory: MemoryId,
    /// The index of the first device that has its name.
    pub(super) model: usize,
    pub(super) pool: Pool,
    pub(super) pinned: Pool,
    /// For its memory.
    pub(super) line: Line,
    /// The first in that line has nothing left to evict or to wait for but host tasks.
    pub(super) awaits_host: bool,
    /// The time that the unfinished tasks placed on it are expected to take.
    pub(super) load: Nanos,
    /// How many of those are guesses.
    pub(super) untimed: usize,
}

impl Site {
    pub(super) fn new(device: Device, memory: MemoryId, model: usize, memory_limit: usize) -> Self {
        Self {
            device,
            memory,
            model,
            pool: Pool::new(Space::Device, memory_limit),
            pinned: Pool::new(Space::Host, usize::MAX),
            line: Line::default(),
            awaits_host: false,
            load: 0,
            untimed: 0,
        }
    }

    /// Its pool of one kind of memory, and the back end that fills it.
    pub(super) fn pool_of(&mut self, space: Space) -> (&mut Pool, &mut dyn Backend) {
        let pool = if space == Space::Host { &mut self.pinned } else { &mut self.pool };
        (pool, &mut *self.device.backend)
    }

    pub(super) fn counters(&self) -> Counters {
        Counters {
            streams_used: self.device.streams_used() as u64,
            device_bytes: self.pool.reserved as u64,
            pinned_bytes: self.pinned.reserved as u64,
            ..self.device.counters
        }
    }
}
