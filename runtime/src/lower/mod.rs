//! Turns a window of device instructions into work for streams.
//!
//! [`batch`] groups the window into units of one driver call each: a single instruction, a merged
//! launch or a graph. [`streams`] then gives each unit a stream and the waits that it needs. The
//! stage is pure: time, completion and measured durations come in as arguments.

#![forbid(unsafe_code)]

mod batch;
mod emit;
mod graphs;
mod merge;
mod program;
mod streams;
mod timings;

use std::ops::Range;

use smallvec::SmallVec;

use crate::id_map::IdMap;
use crate::ir::Space;
use graphs::GraphCache;
pub(crate) use graphs::{GraphId, MAX_NODES as MAX_GRAPH_NODES};
pub(crate) use streams::{MAX_POOL, MAX_STREAMS, SPECIAL_STREAMS, is_urgent_stream};
use streams::{Place, Streams};
use timings::Timings;
pub(crate) use timings::{ClassId, KernelTraits, Nanos, Origin};

/// Numbers instructions in the order that they enter the window.
pub(crate) type Seq = u64;

/// Instructions that are lowered together.
pub(crate) const WINDOW: usize = 512;
/// Instructions that go out one by one gain little from waiting for more than this many.
const UNBATCHED_WINDOW: usize = 32;
/// A launch that is timed below this ends before the host could issue another, so streams gain it
/// nothing. An empty kernel is timed at 5 to 7 µs.
const TINY_NANOS: Nanos = 10_000;
/// Assumed of a launch that has not been timed yet, so that it counts as long.
const UNKNOWN_NANOS: Nanos = 1_000_000;

/// How a back end can run several launches for the price of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Batching {
    None,
    /// Launches of one kernel in one grid, and cached graphs.
    MergedAndGraphs,
    /// Any launches, one after another.
    Sequences,
}

impl Batching {
    /// The longest launch that is worth batching. Whoever waits for part of a batch waits for all.
    fn brief_nanos(self) -> Nanos {
        match self {
            Self::Sequences => 2_000,
            Self::None | Self::MergedAndGraphs => 50_000,
        }
    }
}

/// Which streams an instruction may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Pool,
    /// Streams of high priority.
    Urgent,
    Upload,
    Download,
}

/// What lowering needs to know of an instruction.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Item {
    Launch {
        class: ClassId,
        lane: Lane,
        /// Equal for tasks at the same point of a repeating sequence.
        fingerprint: u64,
    },
    /// A copy, a zeroing, a replay, or a launch that must not be batched.
    Other {
        lane: Lane,
        nanos: Option<Nanos>,
        /// For a copy so small that a kernel could do it on the side, where it goes.
        rides_into: Option<Space>,
    },
}

impl Item {
    /// The same, to be lowered to a unit by itself.
    pub(crate) fn alone(self) -> Self {
        match self {
            Self::Launch { lane, .. } => Self::Other { lane, nanos: None, rides_into: None },
            Self::Other { lane, nanos, .. } => Self::Other { lane, nanos, rides_into: None },
        }
    }
}

/// Whether more instructions are expected soon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flush {
    /// They are: the end of the window may stay behind to complete a graph.
    No,
    /// They have paused, at a point that depends on timing.
    Pause,
    /// The program waits here, and will do so again if it repeats.
    Wait,
}

/// How many members each step of a merged launch has. Those of one step are independent.
pub(crate) type Steps = SmallVec<[u16; 8]>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Single,
    /// Launches of one kernel in one grid.
    Merged {
        steps: Steps,
    },
    /// Any launches, one after another.
    Sequence,
    /// A lone launch that the host is likely to wait for, with at most one small upload before it
    /// and one small download after it.
    RoundTrip,
    Graph {
        id: GraphId,
        /// Between nodes, without the implied ones. Present when the graph is yet to be built.
        edges: Option<Vec<(u32, u32)>>,
    },
}

/// One driver call, with the waits before it.
#[derive(Clone, Debug)]
pub(crate) struct Unit {
    pub(crate) form: Form,
    /// Indexes [`Lowered::members`].
    pub(crate) members: Range<usize>,
    pub(crate) stream: usize,
    /// Counts the stream's units from 1.
    pub(crate) position: u64,
    /// Streams and positions, each of which has been marked.
    pub(crate) waits: SmallVec<[(usize, u64); 2]>,
    /// An event must be recorded after it.
    pub(crate) marked: bool,
    /// Its expected duration, if known.
    pub(crate) nanos: Option<Nanos>,
    pub(crate) brief: bool,
    /// To be timed, and reported to [`Lowerer::observe`].
    pub(crate) sample: Option<Sample>,
}

impl Unit {
    fn unplaced(
        form: Form,
        members: Range<usize>,
        nanos: Option<Nanos>,
        brief: bool,
        sample: Option<Sample>,
    ) -> Self {
        let (waits, marked) = (SmallVec::new(), false);
        Self { form, members, stream: 0, position: 0, waits, marked, nanos, brief, sample }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Sample {
    Launch(ClassId),
    Batch { classes: Vec<ClassId>, expected: Nanos },
}

/// The output of lowering, to be carried out in the order of its fields and then cleared.
#[derive(Default)]
pub(crate) struct Lowered {
    /// Streams whose last unit so far, at this position, needs an event after all.
    pub(crate) late_marks: Vec<(usize, u64)>,
    pub(crate) units: Vec<Unit>,
    pub(crate) evicted_graphs: Vec<GraphId>,
    /// Indices into the window as it was.
    pub(crate) members: Vec<u32>,
}

impl Lowered {
    pub(crate) fn clear(&mut self) {
        self.late_marks.clear();
        self.units.clear();
        self.evicted_graphs.clear();
        self.members.clear();
    }
}

struct Entry {
    class: Option<ClassId>,
    lane: Lane,
    nanos: Option<Nanos>,
    batchable: bool,
    rides_into: Option<Space>,
    /// Entries are batched only with those behind the same long instruction.
    behind: Option<Seq>,
    /// Of this entry's fingerprint and those just before it.
    rolling_hash: u64,
    deps: Range<usize>,
}

/// Kept from entering the window until retirement.
struct Tracked {
    /// The latest long instruction among itself and its ancestors.
    long: Option<Seq>,
    place: Place,
}

/// Rough rates, which only guide the choice of a stream or a device.
pub(crate) const LINK_BYTES_PER_NANO: usize = 40;
pub(crate) const MEMORY_BYTES_PER_NANO: usize = 1000;

pub(crate) struct Lowerer {
    batching: Batching,
    window: Vec<Entry>,
    deps: Vec<Seq>,
    unbatchable: usize,
    recent_fingerprints: u64,
    tracked: IdMap<Tracked>,
    /// How many of them are long.
    long_count: usize,
    timings: Timings,
    graphs: GraphCache,
    streams: Streams,
    scratch: merge::Scratch,
    batched_since_sample: usize,
}

impl Lowerer {
    /// With `special_streams`, uploads, downloads and urgent work get the streams after the pool's.
    pub(crate) fn new(batching: Batching, pool: usize, special_streams: bool) -> Self {
        Self {
            batching,
            window: Vec::new(),
            deps: Vec::new(),
            unbatchable: 0,
            recent_fingerprints: 0,
            tracked: IdMap::default(),
            long_count: 0,
            timings: Timings::default(),
            graphs: GraphCache::default(),
            streams: Streams::new(pool, special_streams),
            scratch: merge::Scratch::default(),
            batched_since_sample: 0,
        }
    }

    /// The class of launches that are expected to last as long as one with this extent, and these
    /// values for whatever else its loops depend on.
    #[inline]
    pub(crate) fn classify(
        &mut self,
        kernel: KernelTraits,
        extent: &[u64],
        loop_sizes: impl Iterator<Item = u64>,
    ) -> ClassId {
        self.timings.classify(kernel, extent, loop_sizes)
    }

    /// How long a launch of this class takes, if one has been timed.
    pub(crate) fn estimate(&self, class: ClassId) -> Option<Nanos> {
        self.timings.estimate(class)
    }

    /// Adds an instruction after those that it depends on. Retired ones among them are ignored.
    #[inline(always)]
    pub(crate) fn push(&mut self, item: Item, deps: &[Seq]) -> Seq {
        let (first_dep, mut behind) = (self.deps.len(), None);
        self.deps.extend(deps.iter().copied());
        if self.long_count > 0 {
            let latest = deps.iter().filter_map(|&dep| self.tracked.get(dep)?.long).max();
            behind = latest.filter(|&long| self.tracked.get(long).is_some());
        }
        let (class, lane, nanos) = self.describe(item);
        let (fingerprint, rides_into) = match item {
            Item::Launch { class, fingerprint, .. } => (fingerprint ^ u64::from(class.0), None),
            Item::Other { rides_into, .. } => (0, rides_into),
        };
        let brief = lane == Lane::Pool && self.is_brief(nanos);
        let is_kernel = class.is_some_and(|id| self.timings.class(id).kernel.origin.is_kernel());
        let batchable = brief && is_kernel && self.batching != Batching::None;
        let may_merge_with_last = || {
            self.may_merge(class, nanos)
                && self.window.last().is_some_and(|last| last.class == class)
        };
        self.unbatchable += usize::from(!batchable && !may_merge_with_last());
        self.recent_fingerprints =
            (self.recent_fingerprints << 8).wrapping_add(scramble(fingerprint));
        let (rolling_hash, deps) = (scramble(self.recent_fingerprints), first_dep..self.deps.len());
        self.window.push(Entry {
            class,
            lane,
            nanos,
            batchable,

            rides_into,
            behind,
            rolling_hash,
            deps,
        });
        let long = if brief { behind } else { Some(self.tracked.next_id()) };
        self.long_count += usize::from(!brief);
        self.tracked.push(|| Tracked { long, place: Place::default() })
    }

    #[inline(always)]
    fn describe(&self, item: Item) -> (Option<ClassId>, Lane, Option<Nanos>) {
        match item {
            Item::Launch { class, lane, .. } => (Some(class), lane, self.timings.estimate(class)),
            Item::Other { lane, nanos, .. } => (None, lane, nanos),
        }
    }

    /// Whether long launches of this class could share a grid.
    fn may_merge(&self, class: Option<ClassId>, nanos: Option<Nanos>) -> bool {
        self.batching == Batching::MergedAndGraphs
            && nanos.is_some()
            && class.is_some_and(|id| self.timings.class(id).kernel.merge_limit > 1)
    }

    fn is_brief(&self, nanos: Option<Nanos>) -> bool {
        nanos.is_some_and(|nanos| nanos <= self.batching.brief_nanos())
    }

    /// Has the window count as full until it is lowered.
    pub(crate) fn close_window(&mut self) {
        self.unbatchable = UNBATCHED_WINDOW;
    }

    pub(crate) fn window_len(&self) -> usize {
        self.window.len()
    }

    #[inline]
    pub(crate) fn window_is_full(&self) -> bool {
        self.window.len() >= WINDOW || self.unbatchable >= UNBATCHED_WINDOW
    }

    /// Instructions in the window or on the device.
    #[inline]
    pub(crate) fn unretired(&self) -> usize {
        self.tracked.len()
    }

    /// Lowers a prefix of the window, all of it when flushing, and returns that prefix's length.
    pub(crate) fn lower(&mut self, flush: Flush, now: Nanos, out: &mut Lowered) -> usize {
        self.streams.begin(now);
        let consumed = self.batch(flush, out);
        let first_dep = self.window.get(consumed).map_or(self.deps.len(), |entry| entry.deps.start);
        self.deps.drain(..first_dep);
        self.window.drain(..consumed);
        for entry in &mut self.window {
            entry.deps = entry.deps.start - first_dep..entry.deps.end - first_dep;
        }
        self.unbatchable = 0;
        consumed
    }

    fn first_seq(&self) -> Seq {
        self.tracked.next_id() - self.window.len() as u64
    }

    pub(crate) fn observe(&mut self, sample: &Sample, nanos: Nanos) {
        self.timings.observe(sample, nanos);
    }

    /// Notes that the device could not build or launch this graph.
    pub(crate) fn reject_graph(&mut self, id: GraphId) {
        self.graphs.reject(id);
    }

    #[inline]
    pub(crate) fn retire(&mut self, seq: Seq) {
        if self.long_count > 0
            && self.tracked.get(seq).is_some_and(|tracked| tracked.long == Some(seq))
        {
            self.long_count -= 1;
        }
        self.tracked.remove(seq);
    }

    pub(crate) fn streams(&self) -> &Streams {
        &self.streams
    }

    pub(crate) fn streams_mut(&mut self) -> &mut Streams {
        &mut self.streams
    }
}

fn scramble(value: u64) -> u64 {
    let product = (value ^ 0x9e37_79b9).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 29)
}

#[cfg(test)]
mod tests;
