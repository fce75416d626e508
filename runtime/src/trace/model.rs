//! The recorded model, from which every format is made.

use std::fmt;
use std::ops::Range;
use std::panic::Location;
use std::time::Duration;

use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashSet;

use super::Drawing;
use crate::exec::Counters;
use crate::hazard::Hazard;
use crate::kernel::abi::KernelDef;
use crate::lower::{Form, is_urgent_stream};
use crate::region::Region;

/// What a [`Step`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StepKind {
    /// A `parallel_for`, a `fill`, a native command, or a `copy` that runs as a kernel.
    Kernel,
    /// A `copy` to or from a device or pinned allocation, or an inserted copy that does not pass
    /// between the host and a device.
    Copy,
    /// A host task.
    HostTask,
    /// A message to or from another process.
    Message,
    /// A command without an action.
    Empty,
    /// A command that was refused.
    Refused,
    /// A queue's barrier.
    Barrier,
    /// A `Queue::wait`. It has no edges.
    Wait,
    /// A `host_read` or `host_write`.
    Guard,
    /// An inserted copy to a device.
    Upload,
    /// An inserted copy from a device.
    Download,
    /// A download that made room on a device, and belongs to no task.
    WriteBack,
    /// An inserted zeroing of device memory.
    Zero,
    /// A part of a kernel that was cut to overlap with its transfers.
    Chunk,
}

/// How a [`Run`] reached its lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dispatch {
    /// One step by itself.
    Alone,
    /// A small kernel, with the copies before and after it.
    WithCopies,
    /// A merged launch.
    Merged,
    /// A cached graph.
    Graph,
    /// A recorded graph, or a part of one.
    Replay,
    /// One after another: brief launches on the CPU, or a batch that the device rejected.
    InTurn,
}

impl Dispatch {
    /// `launches` counts the plain launches that the call took.
    pub(crate) fn of(form: &Form, members: usize, is_replay: bool, launches: u64) -> Self {
        match form {
            Form::RoundTrip if members > 1 => Self::WithCopies,
            _ if launches > 1 => Self::InTurn,
            _ if is_replay => Self::Replay,
            Form::Single | Form::RoundTrip => Self::Alone,
            Form::Merged { .. } => Self::Merged,
            Form::Graph { .. } => Self::Graph,
            Form::Sequence => Self::InTurn,
        }
    }
}

/// What a stream is kept for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Purpose {
    /// Large copies to the device.
    Uploads,
    /// Kernels and small copies.
    Pool,
    /// Commands with a priority.
    Urgent,
    /// Large copies from the device.
    Downloads,
}

impl Purpose {
    pub(super) fn of(stream: usize, pool: usize) -> Self {
        match stream.checked_sub(pool) {
            None => Self::Pool,
            Some(_) if is_urgent_stream(stream, pool) => Self::Urgent,
            Some(0) => Self::Uploads,
            Some(_) => Self::Downloads,
        }
    }
}

/// Where a [`Run`] took place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Lane {
    /// The program's own threads, in `Queue::wait`.
    Waits,
    /// The program's own threads, while they held a guard.
    Guards,
    /// A thread that runs host tasks or copies, numbered in the order of first use.
    Worker(usize),
    /// Messages under way.
    Messages,
    /// A stream of a device.
    Stream {
        /// Indexes [`TaskGraph::devices`].
        device: usize,
        /// What it is kept for.
        purpose: Purpose,
        /// Its number on its device.
        stream: usize,
    },
}

impl Lane {
    pub(super) fn device(self) -> Option<usize> {
        if let Self::Stream { device, .. } = self { Some(device) } else { None }
    }
}

impl fmt::Display for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Waits => f.write_str("program waits"),
            Self::Guards => f.write_str("host guards"),
            Self::Worker(worker) => write!(f, "host worker {worker}"),
            Self::Messages => f.write_str("messages"),
            Self::Stream { purpose: Purpose::Uploads, .. } => f.write_str("uploads"),
            Self::Stream { purpose: Purpose::Downloads, .. } => f.write_str("downloads"),
            Self::Stream { purpose: Purpose::Pool, stream, .. } => write!(f, "stream {stream}"),
            Self::Stream { stream, .. } => write!(f, "stream {stream} (urgent)"),
        }
    }
}

/// How a step uses a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Usage {
    /// `read`.
    Read,
    /// `write` or `read_write`, which keep what is not written.
    Write,
    /// `discard_write` or `overwrite`, or the destination of a copy.
    Replace,
}

/// A range that a [`Step`] declared.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Accessor {
    /// The buffer's name, or where it was made.
    pub buffer: String,
    /// In elements, such as `[0..4, 2..3]`.
    pub range: String,
    /// How it is used.
    pub usage: Usage,
    /// The size of the range.
    pub bytes: u64,
    /// Tells buffers of one name apart.
    pub(super) identity: u32,
    pub(super) region: Region,
    /// The kernel that writes it element by element, and through which accessor parameter.
    pub(super) parameter: Option<(&'static KernelDef, u8)>,
}

/// A task, or work that the runtime inserted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// The task's name, or the buffer and range of an inserted copy.
    pub name: String,
    /// What it does.
    pub kind: StepKind,
    /// Where the task was submitted.
    pub location: &'static Location<'static>,
    /// The ranges that it uses.
    pub accessors: Vec<Accessor>,
    /// The task that it was inserted for.
    pub cause: Option<NodeIndex>,
    /// The device that a copy reads and the one that it writes. `None` is the host.
    pub transfer: Option<[Option<usize>; 2]>,
    /// Its stream and how it got there, if it has been handed to a device.
    pub stream: Option<(usize, Dispatch)>,
    /// Indexes [`TaskGraph::runs`]. A task that was cut into pieces has none of its own.
    pub run: Option<usize>,
    /// When it was submitted or inserted, from the start of a timed recording.
    pub submitted: Option<Duration>,
    /// Why it failed or was skipped.
    pub error: Option<String>,
}

impl Step {
    /// Whether the runtime added it.
    pub fn is_inserted(&self) -> bool {
        self.cause.is_some() || self.kind == StepKind::WriteBack
    }

    /// What a copy or a zeroing writes.
    pub(super) fn destination(&self) -> Option<&Accessor> {
        let moves = self.transfer.is_some() || self.kind == StepKind::Zero;
        self.accessors.iter().find(|accessor| moves && accessor.usage != Usage::Read)
    }

    /// The bytes that it copies or zeroes.
    pub fn bytes(&self) -> u64 {
        self.destination().map_or(0, |accessor| accessor.bytes)
    }
}

/// Why one [`Step`] follows another.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dependency {
    /// Their accesses conflict.
    Hazard {
        /// How they conflict.
        hazard: Hazard,
        /// The buffer's name, or where it was made.
        buffer: String,
        /// In elements, such as `[0..4, 2..3]`.
        range: String,
    },
    /// The program asked for it: with `depends_on`, a barrier or an in-order queue.
    Order,
    /// One of them was inserted to bring the other its data, or to do part of its work.
    Data,
}

/// One instruction as it was executed: a call on a stream, or a stretch of work on the host.
///
/// It is the least thing that has times. Steps that share a run were not timed one by one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Run {
    /// Where it took place.
    pub lane: Lane,
    /// How its steps were put together.
    pub dispatch: Dispatch,
    /// What it did.
    pub steps: Vec<NodeIndex>,
    /// The run before it on its stream.
    pub previous: Option<usize>,
    /// The runs on other streams that its stream was told to wait for.
    pub waits: Vec<usize>,
    /// When the host was in the calls that put it on its stream.
    pub issued: Option<Range<Duration>>,
    /// When it ran, from the start of a timed recording. `None` if it had not finished.
    pub times: Option<Range<Duration>>,
}

/// What a runtime was asked to do, and what it did about it.
///
/// The tasks and the hazards among them depend only on the order of submission, not on timing.
#[derive(Clone, Debug, Default)]
pub struct TaskGraph {
    pub(super) graph: DiGraph<Step, Dependency>,
    pub(super) runs: Vec<Run>,
    pub(super) devices: Vec<String>,
    pub(super) counters: Counters,
    /// Each buffer's name with the range that is all of it.
    pub(super) wholes: FxHashSet<String>,
    pub(super) is_timed: bool,
    pub(super) dropped: u64,
    pub(super) drawing: Drawing,
}

impl TaskGraph {
    /// The steps and their dependencies. Tasks are in submission order.
    pub fn graph(&self) -> &DiGraph<Step, Dependency> {
        &self.graph
    }

    /// The executed instructions, in the order that they were issued.
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// The names of the runtime's devices.
    pub fn devices(&self) -> &[String] {
        &self.devices
    }

    /// What the runtime's counters gained during the recording.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// Steps that came after the recording's limit and were left out.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }
}
