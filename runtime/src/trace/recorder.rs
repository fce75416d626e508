//! The executor's hooks. Each costs a load or two unless somebody records or listens.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crossbeam::utils::CachePadded;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::log::{Entry, Issued, Log};
use super::{Dump, TaskGraph, events, resolve};
use crate::error::{Error, Result};
use crate::exec::{Counters, Storage};
use crate::ir::{Action, BufferId, Header, KernelId, NodeId, Work};
use crate::kernel::abi::KernelDef;

/// Tells the recordings of a runtime apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RecordingId(u64);

/// What is to be recorded, and where it goes.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) is_timed: bool,
    pub(crate) limit: usize,
    pub(crate) dump: Option<Dump>,
}

#[derive(Clone)]
struct Recording {
    id: RecordingId,
    log: Log,
    dump: Option<Dump>,
    counters_before: Counters,
}

/// What outlasts a recording, since one may start at any time.
#[derive(Clone, Default)]
pub(super) struct Catalogue {
    pub(super) devices: Vec<String>,
    pub(super) kernels: FxHashMap<KernelId, &'static KernelDef>,
}

#[derive(Default)]
struct State {
    buffers: Vec<Weak<Storage>>,
    catalogue: Catalogue,
    recordings: Vec<Recording>,
    started: u64,
}

#[derive(Default)]
pub(crate) struct Recorder {
    is_on: AtomicBool,
    /// No other lock of the runtime's is taken under it.
    state: CachePadded<Mutex<State>>,
    /// Held while dumps are written, so that the process does not exit in the middle of one.
    writing: Mutex<()>,
}

impl Recorder {
    #[inline(always)]
    fn is_on(&self) -> bool {
        self.is_on.load(Ordering::Relaxed)
    }

    #[inline(always)]
    fn is_wanted(&self) -> bool {
        self.is_on() | events::are_wanted()
    }

    #[inline(never)]
    fn each_log(&self, mut note: impl FnMut(&mut Log, &[Weak<Storage>])) {
        if self.is_on() {
            let State { recordings, buffers, .. } = &mut *self.state.lock();
            recordings.iter_mut().for_each(|recording| note(&mut recording.log, buffers));
        }
    }

    /// Returns its index.
    pub(crate) fn add_device(&self, name: &str) -> usize {
        let devices = &mut self.state.lock().catalogue.devices;
        devices.push(name.into());
        devices.len() - 1
    }

    pub(crate) fn add_kernel(&self, id: KernelId, def: &'static KernelDef) {
        self.state.lock().catalogue.kernels.insert(id, def);
    }

    pub(crate) fn add_buffer(&self, id: BufferId, storage: &Arc<Storage>) {
        let state = &mut *self.state.lock();
        id.store(&mut state.buffers, Arc::downgrade(storage));
        state.recordings.iter_mut().for_each(|recording| recording.log.forget_buffer(id));
    }

    /// A task has its number. `after` is what it follows besides its hazards.
    #[inline(always)]
    pub(crate) fn submitted<'a>(
        &self,
        entry: impl FnOnce() -> Entry<'a>,
        after: impl Iterator<Item = NodeId>,
    ) {
        if self.is_wanted() {
            self.add(&entry(), &SmallVec::<[_; 4]>::from_iter(after));
        }
    }

    /// The planner has added an instruction.
    #[inline]
    pub(crate) fn inserted(&self, id: NodeId, header: &Header, work: &Work) {
        if self.is_wanted() {
            let (owner, label, accesses) = (header.owner, &header.label, &header.accesses[..]);
            self.add(&Entry { id, owner, label, accesses, what: Err(&work.action) }, &work.deps);
            self.planned(id, work);
        }
    }

    #[inline(never)]
    fn add(&self, entry: &Entry, after: &[NodeId]) {
        if let Some(kind) = entry.kind() {
            self.each_log(|log, buffers| log.add(entry, kind, after, buffers));
            events::added(entry, kind, after, || {
                self.state.lock().buffers[entry.accesses.first()?.buffer.index()].upgrade()
            });
        } else if let Err(Action::Release) = entry.what {
            self.each_log(|log, buffers| log.refresh(entry.accesses[0].buffer.index(), buffers));
        }
    }

    /// A node's dependencies and action are settled.
    #[inline]
    pub(crate) fn planned(&self, id: NodeId, work: &Work) {
        if self.is_on() {
            self.each_log(|log, _| log.planned(id, &work.deps, &work.action));
        }
    }

    /// The time, if the call that is about to be made for these nodes must be timed.
    #[inline]
    pub(crate) fn times_call(
        &self,
        nodes: impl Iterator<Item = NodeId> + Clone,
    ) -> Option<Instant> {
        let mut is_timed = false;
        if self.is_on() {
            self.each_log(|log, _| {
                is_timed |= log.is_timed() && nodes.clone().any(|id| log.has(id))
            });
        }
        is_timed.then(Instant::now)
    }

    /// A call has put these nodes on a stream.
    #[inline]
    pub(crate) fn issued<'a>(
        &self,
        nodes: impl Iterator<Item = NodeId> + Clone,
        call: impl FnOnce() -> Issued<'a>,
    ) {
        if self.is_wanted() {
            let call = call();
            self.each_log(|log, _| log.issued(&call, nodes.clone()));
            events::issued(&call, nodes);
        }
    }

    /// A call has finished. It has a `position` if [`times_call`](Self::times_call) asked for it.
    pub(crate) fn timed(
        &self,
        device: usize,
        stream: usize,
        position: Option<u64>,
        times: Range<Instant>,
    ) {
        if let Some(position) = position {
            self.each_log(|log, _| log.timed((device, stream, position), &times));
        }
    }

    /// A node starts on the host: a guard is granted, or a message sent.
    #[inline]
    pub(crate) fn began(&self, id: NodeId) {
        if self.is_wanted() {
            self.each_log(|log, _| log.began(id));
            events::began(id);
        }
    }

    /// Does a node's work on this thread.
    #[inline]
    pub(crate) fn on_host<T>(&self, id: NodeId, work: impl FnOnce() -> T) -> T {
        self.began(id);
        let outcome = work();
        self.ended(id, None);
        outcome
    }

    /// A node's work on the host is over, or it retires. The first time counts.
    #[inline]
    pub(crate) fn ended(&self, id: NodeId, failure: Option<&Error>) {
        if self.is_wanted() {
            let error = failure.map(ToString::to_string);
            self.each_log(|log, _| log.ended(id, error.as_deref()));
            error.into_iter().for_each(|error| events::failed(id, &error));
        }
    }

    /// Fails if the dump cannot be written, so that this shows at the start and not at the end.
    pub(crate) fn start(&self, request: Request, counters_before: Counters) -> Result<RecordingId> {
        let Request { is_timed, limit, dump } = request;
        dump.as_ref().map(|dump| dump.write(&TaskGraph::default())).transpose()?;
        let state = &mut *self.state.lock();
        let id = RecordingId(state.started);
        state.started += 1;
        let log = Log::new(is_timed, limit);
        state.recordings.push(Recording { id, log, dump, counters_before });
        self.is_on.store(true, Ordering::Relaxed);
        Ok(id)
    }

    /// Copies of the chosen recordings as they stand. `ends` takes them away instead.
    fn graphs(
        &self,
        chosen: impl Fn(&Recording) -> bool,
        ends: bool,
        counters: &Counters,
    ) -> Vec<(TaskGraph, Option<Dump>)> {
        let mut state = self.state.lock();
        let taken: Vec<_> = match ends {
            true => state.recordings.extract_if(.., |recording| chosen(recording)).collect(),
            false => state.recordings.iter().filter(|it| chosen(it)).cloned().collect(),
        };
        self.is_on.store(!state.recordings.is_empty(), Ordering::Relaxed);
        let (buffers, catalogue) = (state.buffers.clone(), state.catalogue.clone());
        drop(state);
        let resolve = |Recording { mut log, dump, counters_before, .. }: Recording| {
            (0..buffers.len()).for_each(|id| log.refresh(id, &buffers));
            let graph = resolve::task_graph(&log, &catalogue, counters.since(&counters_before));
            (graph.drawn(dump.as_ref().map(|dump| dump.drawing).unwrap_or_default()), dump)
        };
        taken.into_iter().map(resolve).collect()
    }

    /// What a recording has so far.
    pub(crate) fn task_graph(&self, id: RecordingId, counters: &Counters) -> TaskGraph {
        let found = self.graphs(|recording| recording.id == id, false, counters).pop();
        found.map(|(graph, _)| graph).unwrap_or_default()
    }

    /// Ends a recording, and writes its dump if it has one.
    pub(crate) fn finish(&self, id: RecordingId, counters: &Counters) -> Result<TaskGraph> {
        let _writing = self.writing.lock();
        let found = self.graphs(|recording| recording.id == id, true, counters).pop();
        let (graph, dump) = found.unwrap_or_default();
        dump.map(|dump| dump.write(&graph)).transpose().map(|_| graph)
    }

    /// Ends a recording that nobody will read, unless it has a dump.
    pub(crate) fn abandon(&self, id: RecordingId, counters: &Counters) -> Result<()> {
        self.state.lock().recordings.retain(|it| it.id != id || it.dump.is_some());
        self.finish(id, counters).map(drop)
    }

    /// Writes every dump as it stands. One that fails does not keep the others from being tried.
    pub(crate) fn write_dumps(&self, counters: &Counters) -> Result<()> {
        let _writing = self.writing.lock();
        let graphs = self.graphs(|recording| recording.dump.is_some(), false, counters);
        let written = graphs.iter().filter_map(|(graph, dump)| Some(dump.as_ref()?.write(graph)));
        written.fold(Ok(()), Result::and)
    }

    /// False if a thread, perhaps this one, stays inside the recorder.
    pub(crate) fn is_free(&self) -> bool {
        let patience = Duration::from_secs(1);
        self.writing.try_lock_for(patience).is_some() && self.state.try_lock_for(patience).is_some()
    }

    /// Returns once no dump is half written.
    pub(crate) fn wait_for_dumps(&self) {
        drop(self.writing.lock());
    }
}
