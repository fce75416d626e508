//! Carries lowered windows out on a back end, and finds out when they have finished.

mod issue;
mod kernels;
mod memory_op;
mod profiles;
mod replay;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use kernels::Loaded;
pub(super) use memory_op::{MemoryOp, SMALL_COPY_BYTES};
pub(super) use profiles::Profiles;
use replay::Replays;
use rustc_hash::FxHashMap;

use super::inbox::LaunchParts;
use super::{Config, Counters};
use crate::api::Schedule;
use crate::backend::null::Null;
use crate::backend::{Backend, EventId, Footprint};
use crate::error::{Error, ErrorKind, Result};
use crate::foreign::Closures;
use crate::ir::{KernelId, NodeId, Space};
use crate::lower::{Batching, Item, Lowered, Lowerer, Sample, Seq};
use crate::sync::Instant;
use crate::trace::Recorder;

/// Instructions on the device or in the window before the engine stops taking more.
const MAX_INSTRUCTIONS: usize = 4096;
/// The same for driver calls. The driver blocks at about a thousand a stream.
const MAX_UNITS: usize = if cfg!(test) { 3 } else { 512 };
enum Payload {
    Launch { kernel: KernelId, priority: u8, words: Range<usize> },
    Memory(Box<MemoryOp>),
    Replay,
}

/// An instruction in the window.
struct Pending {
    node: NodeId,
    seq: Seq,
    payload: Payload,
}

/// An instruction on a stream.
struct Issued {
    node: NodeId,
    seq: Seq,
    /// Where to look for its fault, if it can have one.
    serial: Option<u32>,
}

struct IssuedUnit {
    instructions: usize,
    /// Its first serial, if it is a replay.
    replay: Option<u32>,
    /// Its position on its stream, if a recording wants its times.
    traced: Option<u64>,
    /// The events before and after it, if it is sampled, profiled or traced.
    timing: Option<(Option<Sample>, [EventId; 2])>,
}

#[derive(Default)]
struct StreamLog {
    instructions: VecDeque<Issued>,
    units: VecDeque<IssuedUnit>,
    /// Recorded events by position.
    marks: VecDeque<(u64, EventId)>,
    next_serial: u32,
}

pub(super) struct Device {
    pub(super) backend: Box<dyn Backend>,
    pub(super) counters: Counters,
    pub(super) profiles: Profiles,
    lowerer: Lowerer,
    lowered: Lowered,
    /// By the back end's own numbers.
    kernels: Vec<Loaded>,
    /// That number for each of the runtime's kernels that it has.
    own_ids: Vec<Option<KernelId>>,
    window: Vec<Pending>,
    /// The records of the window's launches.
    words: Vec<u64>,
    /// Of the window's launches, if the back end checks them.
    footprints: Option<FxHashMap<Seq, Vec<Footprint>>>,
    /// Of the launches that have not retired.
    closures: FxHashMap<Seq, Arc<Closures>>,
    replays: Replays,
    /// User code that is no longer needed, to be dropped outside the locks.
    pub(super) spent: Vec<Box<dyn Send>>,
    streams: Vec<StreamLog>,
    /// Untimed, then timed.
    spare_events: [Vec<EventId>; 2],
    refused: FxHashMap<Seq, Error>,
    /// Once set, the back end gets no more work and every instruction fails with this.
    lost: Option<Error>,
    epoch: Instant,
    recorder: Arc<Recorder>,
    /// Among its runtime's devices.
    index: usize,
    /// The streams that come before the special ones.
    pool: usize,
}

impl Device {
    pub(super) fn new(backend: Box<dyn Backend>, config: &Config) -> Self {
        let properties = backend.properties();
        let special_streams = properties.compute == Space::Device;
        let lowerer = match config.schedule {
            Schedule::Auto => {
                Lowerer::new(properties.batching, properties.streams, special_streams)
            }
            Schedule::Streams => Lowerer::new(Batching::None, properties.streams, special_streams),
            Schedule::Serial => Lowerer::new(Batching::None, 1, false),
        };
        Self {
            backend,
            counters: Counters::default(),
            profiles: Profiles::default(),
            streams: (0..lowerer.streams().count()).map(|_| StreamLog::default()).collect(),
            lowerer,
            lowered: Lowered::default(),
            kernels: Vec::new(),
            own_ids: Vec::new(),
            window: Vec::new(),
            words: Vec::new(),
            footprints: properties.checks_races.then(FxHashMap::default),
            closures: FxHashMap::default(),
            replays: Replays::default(),
            spent: Vec::new(),
            spare_events: Default::default(),
            refused: FxHashMap::default(),
            lost: None,
            epoch: Instant::now(),
            pool: properties.streams,
            recorder: config.recorder.clone(),
            index: config.recorder.add_device(&properties.info.name),
        }
    }

    /// Hands an instruction to lowering. One that is profiled must be a unit by itself.
    #[inline(always)]
    fn push_item(&mut self, node: NodeId, item: Item, deps: &[Seq]) -> Seq {
        let item = if self.profiles.is_watched(node) { item.alone() } else { item };
        self.lowerer.push(item, deps)
    }

    /// Returns the window's copy of the record, for the addresses to go into.
    #[inline(always)]
    pub(super) fn push_launch(
        &mut self,
        node: NodeId,
        launch: LaunchParts<'_>,
        closures: Option<Arc<Closures>>,
        fingerprint: u64,
        deps: &[Seq],
    ) -> (Seq, &mut [u64]) {
        let launch = self.own(launch);
        let (item, record) = (self.launch_item(launch, fingerprint), launch.record);
        let seq = self.push_item(node, item, deps);
        if let Some(closures) = closures {
            self.closures.insert(seq, closures);
        }
        let words = self.words.len()..self.words.len() + record.len();
        self.words.extend_from_slice(record);
        self.window.push(Pending {
            node,
            seq,
            payload: Payload::Launch {
                kernel: launch.kernel,
                priority: launch.priority(),
                words: words.clone(),
            },
        });
        (seq, &mut self.words[words])
    }

    #[inline(always)]
    pub(super) fn describe_last_launch(&mut self, footprints: impl FnOnce() -> Vec<Footprint>) {
        if let Some((all, last)) = self.footprints.as_mut().zip(self.window.last()) {
            all.insert(last.seq, footprints());
        }
    }

    pub(super) fn push_memory(&mut self, node: NodeId, op: MemoryOp, deps: &[Seq]) -> Seq {
        let seq = self.push_item(node, op.item(), deps);
        self.window.push(Pending { node, seq, payload: Payload::Memory(Box::new(op)) });
        seq
    }

    pub(super) fn holds_closures(&self) -> bool {
        !self.closures.is_empty()
    }

    /// Lets go of a share of user code.
    pub(super) fn spend<T: Send + 'static>(&mut self, share: Arc<T>) {
        self.spent.extend(Arc::into_inner(share).map(|last| Box::new(last) as _));
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.lowerer.unretired() + self.replays.serials >= MAX_INSTRUCTIONS
            || self.units_in_flight() >= MAX_UNITS
    }

    #[inline]
    pub(super) fn units_in_flight(&self) -> usize {
        self.lowerer.streams().in_flight()
    }

    pub(super) fn is_starving(&self) -> bool {
        self.units_in_flight() < 2
    }

    #[inline]
    pub(super) fn window_is_full(&self) -> bool {
        self.lowerer.window_is_full()
    }

    pub(super) fn window_is_empty(&self) -> bool {
        self.lowerer.window_len() == 0
    }

    /// Whether the choice of a stream would gain from polling first.
    pub(super) fn pool_is_busy(&self) -> bool {
        self.lowerer.streams().pool_is_busy()
    }

    pub(super) fn streams_used(&self) -> usize {
        self.lowerer.streams().used()
    }

    /// Appends the instructions that have finished, each after those that it depends on.
    pub(super) fn poll(&mut self, finished: &mut Vec<(NodeId, Option<Error>)>) {
        if self.units_in_flight() == 0 {
            return;
        }
        if self.lost.is_none()
            && let Err(error) = self.query_streams()
        {
            self.lose(&error);
        }
        if self.lost.is_some() {
            self.lowerer.streams_mut().finish_all();
        }
        while let Some(stream) = self.lowerer.streams_mut().retire_next() {
            self.retire_unit(stream, finished);
        }
    }

    fn query_streams(&mut self) -> Result<()> {
        self.lowerer.streams_mut().mark_tails(&mut self.lowered);
        self.record_late_marks()?;
        for (stream, log) in self.streams.iter_mut().enumerate() {
            while let Some(&(position, event)) = log.marks.front() {
                if position > self.lowerer.streams().finished(stream) {
                    if !self.backend.query(event)? {
                        break;
                    }
                    self.lowerer.streams_mut().finish(stream, position);
                }
                log.marks.pop_front();
                self.spare_events[0].push(event);
            }
        }
        Ok(())
    }

    fn retire_unit(&mut self, stream: usize, finished: &mut Vec<(NodeId, Option<Error>)>) {
        let log = &mut self.streams[stream];
        let unit = log.units.pop_front().expect("each placed unit was logged");
        if let Some((sample, [start, end])) = unit.timing.filter(|_| self.lost.is_none()) {
            // A missing sample only delays the estimate.
            if let Some(sample) = sample
                && let Ok(nanos) = self.backend.elapsed(start, end)
            {
                self.lowerer.observe(&sample, nanos);
            }
            let node = log.instructions[0].node;
            if (self.profiles.is_watched(node) || unit.traced.is_some())
                && let [Ok(start), Ok(end)] =
                    [start, end].map(|event| self.backend.reached_at(event))
            {
                self.profiles.note(node, start..end);
                self.recorder.timed(self.index, stream, unit.traced, start..end);
            }
            self.spare_events[1].extend([start, end]);
        }
        if let Some(first_serial) = unit.replay {
            let node = log.instructions[0].node;
            self.finish_replay(stream, node, first_serial);
        }
        let mut spent = Vec::new();
        for Issued { node, seq, serial } in
            self.streams[stream].instructions.drain(..unit.instructions)
        {
            self.lowerer.retire(seq);
            let mut failure = self.lost.clone();
            if !self.refused.is_empty() {
                failure = self.refused.remove(&seq).or(failure);
            }
            let closures = if self.closures.is_empty() { None } else { self.closures.remove(&seq) };
            // A refused round trip may still have run its kernel, and the serial will be used again.
            if let (None, Some(serial)) = (&self.lost, serial)
                && let Some(fault) = self.backend.take_fault(stream, serial)
            {
                failure.get_or_insert_with(|| fault.explained_by(closures.as_deref()));
            }
            if let Some(closures) = closures {
                spent.push(closures);
            }
            finished.push((node, failure));
        }
        spent.into_iter().for_each(|closures| self.spend(closures));
    }

    /// After a failed record, wait or query, nothing is known about what ran in which order.
    fn lose(&mut self, error: &Error) {
        self.lost.get_or_insert_with(|| match error.kind() {
            ErrorKind::DeviceLost { .. } => error.clone(),
            _ => ErrorKind::DeviceLost { cause: error.to_string() }.into(),
        });
    }

    /// Takes the back end away, so that it is never called again.
    pub(super) fn detach(&mut self) -> Box<dyn Backend> {
        self.lost = Some(ErrorKind::ShutDown.into());
        std::mem::replace(&mut self.backend, Box::new(Null))
    }
}
