//! The plain data that the stages hand to each other.

mod places;

use std::borrow::Cow;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) use places::{Block, DeviceId, DeviceSet, MAX_DEVICES, MemoryId, Space};
use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::foreign::Closures;
use crate::kernel::Binding;
use crate::kernel::abi::{EXTENT, PRIORITY_SHIFT, Record, TAG};
use crate::plan::Replay;
use crate::region::Region;

/// A submitted task, numbered in submission order, or an instruction that the planner inserted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeId(u64);

impl NodeId {
    const INSERTED: u64 = 1 << 63;

    pub(crate) fn task(number: u64) -> Self {
        Self(number)
    }

    pub(crate) fn inserted(number: u64) -> Self {
        Self(number | Self::INSERTED)
    }

    #[inline]
    pub(crate) fn is_inserted(self) -> bool {
        self.0 & Self::INSERTED != 0
    }

    /// Huge between a task and an inserted instruction.
    #[inline]
    pub(crate) fn distance_from(self, earlier: Self) -> u64 {
        self.0.wrapping_sub(earlier.0)
    }

    #[inline]
    pub(crate) fn number(self) -> u64 {
        self.0 & !Self::INSERTED
    }
}

/// A buffer within its runtime. The number is reused once the buffer is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BufferId(pub(crate) u32);

impl BufferId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }

    /// Stores `value` in a table indexed by buffer. Ids are dense, so it grows by one at most.
    pub(crate) fn store<T>(self, table: &mut Vec<T>, value: T) {
        match table.get_mut(self.index()) {
            Some(slot) => *slot = value,
            None => table.push(value),
        }
    }
}

/// A compiled kernel within its runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KernelId(pub(crate) u32);

impl KernelId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// It carries what the engine must know of each of the queue's commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct QueueId(u64);

impl QueueId {
    /// Stands in as the queue of every event's callbacks.
    pub(crate) const CALLBACKS: Self = Self(1 << 1);

    pub(crate) fn fresh(devices: DeviceSet, is_profiled: bool) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        Self(number << 17 | u64::from(devices.0) << 1 | u64::from(is_profiled))
    }

    /// Those that its commands may run on.
    #[inline(always)]
    pub(crate) fn devices(self) -> DeviceSet {
        DeviceSet((self.0 >> 1) as u16)
    }

    #[inline]
    pub(crate) fn is_profiled(self) -> bool {
        self.0 & 1 != 0
    }
}

/// The ends of a copy: two of a node's accesses, by position, and the memory of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    pub(crate) source: usize,
    pub(crate) destination: usize,
    pub(crate) from: MemoryId,
    pub(crate) into: MemoryId,
}

impl Route {
    /// The access that is in host memory, if the copy crosses the bus.
    pub(crate) fn host_end(&self) -> Option<usize> {
        let end = if self.from == MemoryId::HOST { self.source } else { self.destination };
        (self.from.space() != self.into.space()).then_some(end)
    }

    /// The device that makes the copy, unless the host does.
    pub(crate) fn device(&self) -> Option<DeviceId> {
        self.into.device().or(self.from.device())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Read,
    /// Reads and writes, keeping what it does not write.
    Write,
    /// Replaces the whole range, which starts as zeros.
    Discard,
    /// Replaces the whole range, whatever it starts as.
    Overwrite,
}

impl Mode {
    pub(crate) fn reads(self) -> bool {
        matches!(self, Self::Read | Self::Write)
    }

    pub(crate) fn writes(self) -> bool {
        self != Self::Read
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Access {
    pub(crate) buffer: BufferId,
    pub(crate) mode: Mode,
    /// `None` is the whole of a buffer that is not empty.
    pub(crate) part: Option<Box<Region>>,
}

impl Access {
    pub(crate) fn part(&self) -> Option<&Region> {
        self.part.as_deref()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.part().is_some_and(Region::is_empty)
    }
}

pub(crate) type Accesses = SmallVec<[Access; 4]>;
pub(crate) type Deps = SmallVec<[NodeId; 8]>;

/// How errors and dumps refer to a task.
#[derive(Clone, Debug)]
pub(crate) struct Label {
    pub(crate) name: Cow<'static, str>,
    pub(crate) location: &'static Location<'static>,
}

impl Label {
    #[track_caller]
    pub(crate) fn here(name: &'static str) -> Self {
        Self { name: name.into(), location: Location::caller() }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` ({}:{})", self.name, self.location.file(), self.location.line())
    }
}

/// Who hears of a node's failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    /// A user's command: its event, its queue and the ranges it writes.
    Queue(QueueId),
    /// A guard, a wait or a release: only the caller.
    Runtime,
    /// An inserted instruction: the task that it serves.
    Task(NodeId),
    /// A write-back that makes room on a device: the range that it saves.
    Eviction,
}

/// What must be known of a node until it retires.
#[derive(Clone, Debug)]
pub(crate) struct Header {
    pub(crate) owner: Owner,
    pub(crate) label: Label,
    pub(crate) accesses: Accesses,
}

/// How a launch learns how far apart the rows of an accessor lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Strides {
    /// It cannot be told.
    Assumed,
    /// From a [`Place`](crate::foreign::Place).
    Place,
    /// From the words that end the argument of an accessor of this rank.
    OfRank(u8),
}

#[derive(Clone)]
pub(crate) struct Launch {
    pub(crate) kernel: KernelId,
    pub(crate) rank: u8,
    pub(crate) record: Record,
    pub(crate) bindings: SmallVec<[Binding; 4]>,
    pub(crate) closures: Option<Arc<Closures>>,
}

impl Launch {
    /// Its closures, if it is a native command.
    pub(crate) fn native(&self) -> Option<&Closures> {
        self.closures.as_deref().filter(|closures| closures.enqueue.is_some())
    }

    /// Gives it the least priority above the ordinary, unless it has one.
    pub(crate) fn hurry(&mut self) {
        if (self.record[TAG] >> PRIORITY_SHIFT) as u8 == 0 {
            self.record[TAG] |= 1 << PRIORITY_SHIFT;
        }
    }

    /// Whether it takes the rows of an access to lie as they do in the buffer.
    pub(crate) fn assumes_strides(&self, access: usize) -> bool {
        let mut bindings = self.bindings.iter();
        bindings.any(|it| usize::from(it.access) == access && it.strides == Strides::Assumed)
    }

    pub(crate) fn extent(&self) -> &[u64] {
        &self.record[EXTENT..EXTENT + usize::from(self.rank)]
    }
}

/// Identifies a guard or a running host task in the wait-for graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Hold(pub(crate) u64);

pub(crate) type HostJob = Box<dyn FnOnce() -> Result<()> + Send>;

/// Work on host memory that goes on outside the runtime, and takes no worker.
///
/// Its methods are called under the engine's lock, so they only queue a request.
pub(crate) trait Exchange: Send {
    /// Its accesses are in host memory, and its own until it calls `finish`.
    fn start(self: Box<Self>, finish: Box<dyn FnOnce(Result<()>) + Send>);

    /// It fails with `cause` instead, and must not touch its accesses.
    fn abandon(self: Box<Self>, cause: &Error);

    /// What carries it, if that wants the help of the runtime's threads.
    fn courier(&self) -> Option<&'static dyn Courier>;
}

/// Carries exchanges on a thread of its own, which rests while others help.
pub(crate) trait Courier: Sync {
    /// This thread will help until it leaves.
    fn enlist(&self);

    /// Says whether anything happened. It never blocks, and may finish exchanges.
    fn help(&self) -> bool;

    fn leave(&self, next: NextHelp);
}

/// When a courier can expect help again. It is a guess, on which only speed depends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NextHelp {
    /// From a submitter that is about to wait.
    AtOnce,
    /// From the CPU's threads, which have the cores until then.
    AfterKernels,
    Unknown,
}

pub(crate) enum Action {
    Launch(Launch),
    /// Recorded launches that go to the device as one.
    Replay(Replay),
    /// A command with nothing to run. Its data still moves to the device.
    Prefetch,
    HostTask(HostJob),
    #[cfg_attr(not(feature = "mpi"), expect(dead_code, reason = "only messages are exchanged"))]
    Exchange(Box<dyn Exchange>),
    /// Lends its one access to the user, in this memory.
    Guard(Hold, MemoryId),
    Refuse(Error),
    ClearError,
    /// Finishes when its dependencies have.
    Join,
    /// Has a worker run this once its dependencies have retired or, if they are guards, been granted.
    Notify(Box<dyn FnOnce() + Send>),
    Fence(Fence),
    /// Frees the buffer that it accesses.
    Release,
    /// Brings its one access up to date in another memory.
    CopyTo(Route),
    /// Zeroes its one access on the device.
    Zero,
    /// A user's copy. Its memories are settled when it is planned.
    Copy(Route),
    /// Gives the buffer that it accesses memory on this device, for good.
    Reserve(DeviceId),
}

impl Action {
    /// The index of the device that an inserted copy reads, and of the one that it writes. `None`
    /// is the host.
    pub(crate) fn transfer(&self) -> Option<[Option<usize>; 2]> {
        let Route { from, into, .. } = self.route()?;
        Some([from, into].map(|memory| memory.device().map(DeviceId::index)))
    }

    pub(crate) fn kernel(&self) -> Option<KernelId> {
        if let Self::Launch(launch) = self { Some(launch.kernel) } else { None }
    }

    /// Whether its accesses need memory on its device.
    pub(crate) fn uses_device(&self) -> bool {
        match self {
            Self::Launch(_) | Self::Replay(_) | Self::Prefetch | Self::Copy(_) => true,
            Self::Reserve(_) => true,
            Self::Guard(_, memory) => *memory != MemoryId::HOST,
            _ => false,
        }
    }

    /// Where its data goes, if it is a copy.
    pub(crate) fn route(&self) -> Option<Route> {
        match *self {
            Self::Copy(route) | Self::CopyTo(route) => Some(route),
            _ => None,
        }
    }
}

/// Finishes when earlier commands have, and reports their failures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fence {
    Queue(QueueId),
    /// Reports nothing.
    Barrier(QueueId),
    /// The queue's last handle is gone, so nobody will ask for its failures.
    QueueDropped(QueueId),
    Everything,
}

impl Fence {
    /// `None` stands for every queue.
    pub(crate) fn queue(self) -> Option<QueueId> {
        match self {
            Self::Queue(queue) | Self::Barrier(queue) | Self::QueueDropped(queue) => Some(queue),
            Self::Everything => None,
        }
    }
}

/// What a node does, and after what. It is consumed when the node starts.
pub(crate) struct Work {
    pub(crate) deps: Deps,
    pub(crate) action: Action,
}
