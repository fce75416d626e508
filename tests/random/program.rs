//! A random program as plain data, which both the runtime and the model carry out.

use std::ops::Range;

pub(super) const QUEUES: usize = 3;
/// The buffer that no command writes. Commands that read it pile up while a guard holds it.
pub(super) const GATE: usize = 0;

/// Planes, rows and columns. Those that a program's rank leaves out have length one.
pub(super) type Extent = [usize; 3];

#[derive(Clone, Debug)]
pub(super) struct Program {
    pub(super) rank: usize,
    /// Those that use a buffer or graph that is not there are skipped, so any may be taken out.
    pub(super) steps: Vec<Step>,
}

/// A box of a buffer. Buffers are numbered in the order that they are made.
#[derive(Clone, Debug)]
pub(super) struct Part {
    pub(super) buffer: usize,
    pub(super) ranges: [Range<usize>; 3],
}

impl Part {
    pub(super) fn whole(buffer: usize, extent: Extent) -> Self {
        Self { buffer, ranges: extent.map(|len| 0..len) }
    }

    pub(super) fn extent(&self) -> Extent {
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
pub(super) struct Command {
    pub(super) queue: usize,
    pub(super) action: Action,
    pub(super) scalar: u32,
    pub(super) target: Part,
    pub(super) mode: Mode,
    /// Those beyond the action's needs are only declared.
    pub(super) sources: Vec<Part>,
    pub(super) is_faulty: bool,
    pub(super) is_slow: bool,
    /// Whether it also depends on the last event.
    pub(super) follows: bool,
}

impl Command {
    /// One that overwrites the part whatever its state.
    pub(super) fn fill(target: Part, scalar: u32) -> Self {
        Self {
            queue: 0,
            action: Action::Fill,
            scalar,
            target,
            mode: Mode::Write,
            sources: Vec::new(),
            is_faulty: false,
            is_slow: false,
            follows: false,
        }
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = &Part> {
        self.sources.iter().chain([&self.target])
    }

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
pub(super) enum Step {
    /// Makes the buffer of which this is the whole.
    Create(Part, Memory),
    Drop(usize),
    /// Takes the whole buffer's values as a vector, which drops it.
    Take(Part),
    Submit(Command),
    /// Holds a guard while other steps, none of which waits, are taken. Only then does it write.
    Guard {
        part: Part,
        writes: Option<u32>,
        meanwhile: Vec<Step>,
    },
    WaitForQueue(usize),
    WaitForLastEvent,
    Barrier(usize),
    Record {
        graph: usize,
        queue: usize,
        commands: Vec<Command>,
    },
    /// On the queue that recorded it, if this one has other devices.
    Replay {
        graph: usize,
        queue: usize,
    },
    ClearError(Part),
    /// A discarding guard, which adds this to the zeros.
    Replace(Part, u32),
    Prefetch {
        part: Part,
        queue: usize,
        to_host: bool,
    },
}

/// What a buffer made from a vector starts with.
pub(super) fn initial_values(whole: &Part) -> Vec<u32> {
    (0..whole.len()).map(|index| (whole.buffer * 1000 + index + 1) as u32).collect()
}

/// The arithmetic of every action that computes. Each input and the order of commands show in it.
pub(super) fn blend(old: u32, a: u32, b: u32, scalar: u32) -> u32 {
    old.wrapping_mul(31).wrapping_add(a.wrapping_mul(7)).wrapping_add(b).wrapping_add(scalar)
}
