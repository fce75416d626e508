//! A random program as plain data, which both the runtime and the model carry out.

use std::ops::Range;

pub(super) const QUEUES: usize = 3;
/// The buffer that no command writes. Commands that read it pile up while a guard holds it.
pub(super) const GATE: usize = 0;

/// A box of a buffer. Buffers are numbered in the order that they are made.
#[derive(Clone, Debug)]
pub(super) struct Part<const N: usize> {
    pub(super) buffer: usize,
    pub(super) ranges: [Range<usize>; N],
}

impl<const N: usize> Part<N> {
    pub(super) fn whole(buffer: usize, extent: [usize; N]) -> Self {
        Self { buffer, ranges: extent.map(|len| 0..len) }
    }

    pub(super) fn extent(&self) -> [usize; N] {
        self.ranges.each_ref().map(Range::len)
    }

    pub(super) fn len(&self) -> usize {
        self.extent().iter().product()
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let mut axes = self.ranges.iter().zip(&other.ranges);
        self.buffer == other.buffer && axes.all(|(a, b)| a.start.max(b.start) < a.end.min(b.end))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Write,
    ReadWrite,
    Discard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// A kernel on the target's own elements.
    Update,
    /// A kernel on the own elements of the target and two sources.
    Combine,
    /// A kernel that indexes the whole of its source, out of bounds if it is faulty.
    Gather,
    Fill,
    Copy,
    /// Accessors without an action.
    Empty,
    /// It has one source, and panics if it is faulty.
    HostTask,
    /// The same arithmetic as a native command, which reports a status if it is faulty.
    Native,
    /// And as a foreign kernel.
    Foreign,
    /// Two actions, which is always faulty.
    Refused,
}

#[derive(Clone, Debug)]
pub(super) struct Command<const N: usize> {
    pub(super) queue: usize,
    pub(super) action: Action,
    pub(super) scalar: u32,
    pub(super) target: Part<N>,
    pub(super) mode: Mode,
    /// Those beyond the action's needs are only declared.
    pub(super) sources: Vec<Part<N>>,
    pub(super) is_faulty: bool,
    pub(super) is_slow: bool,
}

impl<const N: usize> Command<N> {
    pub(super) fn name(&self) -> String {
        format!("{} {}", if self.is_faulty { "faulty" } else { "sound" }, self.scalar)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Memory {
    Vector,
    Zeroed,
    Pinned,
    Device,
}

#[derive(Clone, Debug)]
pub(super) enum Step<const N: usize> {
    Create([usize; N], Memory),
    Drop(usize),
    Submit(Command<N>),
    /// Holds a guard while other steps, none of which waits, are taken. Only then does it write.
    Guard {
        part: Part<N>,
        writes: Option<u32>,
        meanwhile: Vec<Step<N>>,
    },
    WaitForQueue(usize),
    WaitForLastEvent,
    Record(Vec<Command<N>>),
    Replay {
        graph: usize,
        queue: usize,
    },
    ClearError(Part<N>),
    /// A discarding guard, which adds this to the zeros.
    Replace(Part<N>, u32),
    Prefetch {
        part: Part<N>,
        to_host: bool,
    },
}

/// What a buffer made from a vector starts with.
pub(super) fn initial_values(buffer: usize, len: usize) -> Vec<u32> {
    (0..len).map(|index| (buffer * 1000 + index + 1) as u32).collect()
}

/// The arithmetic of every action that computes. Each input and the order of commands show in it.
pub(super) fn blend(old: u32, a: u32, b: u32, scalar: u32) -> u32 {
    old.wrapping_mul(31).wrapping_add(a.wrapping_mul(7)).wrapping_add(b).wrapping_add(scalar)
}
