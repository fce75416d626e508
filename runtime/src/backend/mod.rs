//! What the executor asks of a device: allocate, copy, launch, record, wait and query.
//!
//! The executor calls a back end from one thread at a time. Streams are numbered from zero and
//! come into being when first used.

pub(crate) mod cpu;
pub(crate) mod cuda;
mod host_launch;
mod host_memory;
pub(crate) mod null;
pub(crate) mod sim;

use std::sync::Arc;
use std::time::Instant;

use crate::api::DeviceInfo;
use crate::error::{Error, ErrorKind, Result};
use crate::foreign::{Closures, Foreign, Interface};
use crate::ir::{KernelId, Space};
use crate::kernel::abi::{Fault, KernelDef, Translation};
pub(crate) use crate::lower::MAX_STREAMS;
use crate::lower::{Batching, GraphId, Nanos};
use crate::region::Span;

/// The serial numbers that each stream's launches go round. It exceeds the launches in flight.
pub(crate) const SERIALS_PER_STREAM: u32 = 8192;

#[derive(Clone, Debug)]
pub(crate) struct Properties {
    pub(crate) info: DeviceInfo,
    /// The priority of the most urgent work. That of ordinary work is zero.
    pub(crate) max_priority: u8,
    /// Where kernels find their data.
    pub(crate) compute: Space,
    pub(crate) batching: Batching,
    /// The size of the stream pool.
    pub(crate) streams: usize,
    /// The ordinal of a real GPU.
    pub(crate) gpu: Option<usize>,
    /// Equal for devices that can use each other's pinned memory and copy from each other.
    pub(crate) family: usize,
    /// Whether launches must come with their [`Footprint`]s.
    pub(crate) checks_races: bool,
}

/// A kernel that is ready to be loaded.
pub(crate) struct Kernel {
    pub(crate) def: &'static KernelDef,
    pub(crate) translation: Translation,
    /// Device code, if the back end came with a compiler.
    pub(crate) image: Vec<u8>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Footprint {
    pub(crate) span: Span,
    pub(crate) writes: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub(crate) kernel: KernelId,
    pub(crate) record: &'a [u64],
    pub(crate) footprints: &'a [Footprint],
    /// In a merged launch, how many of the calls before it must have finished first.
    pub(crate) after: u16,
    pub(crate) closures: Option<&'a Arc<Closures>>,
}

#[derive(Clone, Copy)]
pub(crate) enum NodeWork<'a> {
    /// One launch, or independent ones to be merged.
    Launches(&'a [Call<'a>]),
    Zero(Span),
}

#[derive(Clone, Copy)]
pub(crate) struct GraphNode<'a> {
    pub(crate) work: NodeWork<'a>,
    pub(crate) is_brief: bool,
    /// The nodes of one lane are ordered by the edges, so native commands can share its state.
    pub(crate) lane: usize,
}

/// How a launch failed after it was enqueued.
pub(crate) enum Failure {
    Error(Error),
    /// What a native command left in its status word.
    Status(i32),
}

impl Failure {
    pub(crate) fn explained_by(self, closures: Option<&Closures>) -> Error {
        match self {
            Self::Error(error) => error,
            Self::Status(status) => closures
                .and_then(|closures| closures.explain(status))
                .expect("only a command that can explain its status has one"),
        }
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Error(ErrorKind::Fault(fault).into())
    }
}

/// A copy between device memory and pinned memory, or into device memory from that of any device of
/// its family.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    pub(crate) from: Space,
    pub(crate) into: Space,
    pub(crate) destination: Span,
    pub(crate) source: Span,
}

/// How long a launch or batch is expected to take, and how urgent it is.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Expected {
    pub(crate) nanos: Option<Nanos>,
    pub(crate) brief: bool,
    pub(crate) priority: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EventId(pub(crate) u64);

/// Tells the executor that polling is worthwhile. Any thread may call it, but with none of the back
/// end's locks held, since that thread may then drive the engine.
pub(crate) type Notify = Arc<dyn Fn() + Send + Sync>;

/// The `unsafe` methods share one contract: every address stays valid until the operation has
/// finished, and stream order and waits separate it from every conflicting access.
///
/// Once `create_event`, `record`, `wait` or `query` has failed, nothing is running on the device.
pub(crate) trait Backend: Send {
    fn properties(&self) -> Properties;

    /// Kernels are loaded in the order of their ids. One that fails to load is never launched.
    fn load(&mut self, id: KernelId, kernel: &Kernel) -> Result<()>;

    /// The same for a foreign kernel or a kind of native command. The CPU gets none.
    fn load_foreign(&mut self, _id: KernelId, foreign: &Foreign) -> Result<Interface> {
        Ok(Interface::declared(foreign))
    }

    /// Tells a GPU of another that it may copy from, by its ordinal.
    fn meet(&mut self, _peer: usize) {}

    /// The device memory that could be allocated now.
    fn free_memory(&mut self) -> usize {
        usize::MAX
    }

    /// Device memory, or pinned host memory, aligned to 256 bytes.
    fn allocate(&mut self, space: Space, bytes: usize) -> Result<u64>;

    /// # Safety
    /// The block must come from `allocate` and be unused.
    unsafe fn free(&mut self, space: Space, address: u64, bytes: usize);

    /// Enqueues one launch, or a batch as [`Properties::batching`] describes.
    unsafe fn launch(
        &mut self,
        stream: usize,
        calls: &[Call<'_>],
        expected: Expected,
    ) -> Result<()>;

    unsafe fn copy(&mut self, stream: usize, transfer: Transfer) -> Result<()>;

    /// Enqueues an upload, a small launch and a download, in the way that lets the host see them
    /// finish soonest. The copies are small and contiguous.
    unsafe fn round_trip(
        &mut self,
        stream: usize,
        transfers: [Option<Transfer>; 2],
        call: Call<'_>,
        expected: Expected,
    ) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { round_trip_in_turn(self, stream, transfers, call, expected) }
    }

    unsafe fn zero(&mut self, stream: usize, span: Span) -> Result<()>;

    fn create_event(&mut self, timed: bool) -> Result<EventId>;

    fn record(&mut self, stream: usize, event: EventId) -> Result<()>;

    /// Makes the stream wait for the event's latest record.
    fn wait(&mut self, stream: usize, event: EventId) -> Result<()>;

    fn query(&mut self, event: EventId) -> Result<bool>;

    /// The time between two finished, timed events of one stream.
    fn elapsed(&mut self, start: EventId, end: EventId) -> Result<Nanos>;

    /// When a finished, timed event was reached. It must be recorded anew before any other use.
    fn reached_at(&mut self, event: EventId) -> Result<Instant>;

    /// Removes the fault that the finished launch with this serial reported, if any.
    fn take_fault(&mut self, stream: usize, serial: u32) -> Option<Failure>;

    /// The records' serials count from zero, and edges lead to later nodes. Graphs with native
    /// commands share their lanes' state, so they must not run at once.
    fn build_graph(
        &mut self,
        _id: GraphId,
        _nodes: &[GraphNode<'_>],
        _edges: &[(u32, u32)],
    ) -> Result<()> {
        Err(no_graph())
    }

    /// Enqueues a graph, whose serials then count from `first_serial`.
    ///
    /// If each node is one kernel, `patches` may hold a new call for each. The kernels may be new
    /// too, but can fault or be foreign only if one of the first ones could or was.
    unsafe fn launch_graph(
        &mut self,
        _stream: usize,
        _id: GraphId,
        _patches: &[Call<'_>],
        _first_serial: u32,
    ) -> Result<()> {
        Err(no_graph())
    }

    /// Launches that are under way still finish.
    fn destroy_graph(&mut self, _id: GraphId) {}
}

fn no_graph() -> Error {
    ErrorKind::Device { call: "graph launch", message: "there is no such graph".into() }.into()
}

/// # Safety
/// As for [`Backend::round_trip`].
unsafe fn round_trip_in_turn(
    backend: &mut (impl Backend + ?Sized),
    stream: usize,
    [upload, download]: [Option<Transfer>; 2],
    call: Call<'_>,
    expected: Expected,
) -> Result<()> {
    // SAFETY: the contracts are the same.
    unsafe {
        upload.into_iter().try_for_each(|upload| backend.copy(stream, upload))?;
        backend.launch(stream, &[call], expected)?;
        download.into_iter().try_for_each(|download| backend.copy(stream, download))
    }
}
