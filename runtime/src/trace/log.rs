//! What one recording keeps while the program runs: flat, append-only and bounded.
//!
//! Hazards, names and ranges are worked out only when somebody asks, in [`resolve`](super::resolve).

use std::ops::Range;
use std::sync::Weak;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::{Dispatch, Lane, Outline, StepKind};
use crate::exec::Storage;
use crate::ir::{Access, Action, BufferId, Fence, KernelId, Label, Mode, NodeId, Owner, QueueId};
use crate::kernel::Binding;
use crate::plan::{Program, RecordedLaunch};
use crate::region::Region;

/// A step is planned, begins and ends, which leaves room for the runtime's own tasks among them.
const EVENTS_PER_STEP: usize = 8;

/// The live buffers, by id.
pub(super) type Buffers = [Weak<Storage>];

/// The kernel of a launch, and which accessor each of its parameters takes.
pub(crate) type Bound<'a> = Option<(KernelId, &'a [Binding])>;

/// A task or an inserted instruction, as the executor sees it.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub(crate) id: NodeId,
    pub(crate) owner: Owner,
    pub(crate) label: &'a Label,
    pub(crate) accesses: &'a [Access],
    /// A launch of the kernel language, or else any other action.
    pub(crate) what: Result<(KernelId, &'a [Binding]), &'a Action>,
}

impl Entry<'_> {
    /// `None` for the runtime's housekeeping.
    #[inline]
    pub(super) fn kind(&self) -> Option<StepKind> {
        let Err(action) = self.what else { return Some(StepKind::Kernel) };
        Some(match (action, action.transfer()) {
            (_, Some(_)) if self.owner == Owner::Eviction => StepKind::WriteBack,
            (_, Some([None, Some(_)])) if self.id.is_inserted() => StepKind::Upload,
            (_, Some([Some(_), None])) if self.id.is_inserted() => StepKind::Download,
            (_, Some(_)) => StepKind::Copy,
            (Action::Launch(..), _) if self.id.is_inserted() => StepKind::Chunk,
            (Action::Launch(..) | Action::Replay(..), _) => StepKind::Kernel,
            (Action::Zero, _) => StepKind::Zero,
            (Action::Prefetch, _) => StepKind::Empty,
            (Action::HostTask(..), _) => StepKind::HostTask,
            (Action::Exchange(..), _) => StepKind::Message,
            (Action::Guard(..), _) => StepKind::Guard,
            (Action::Refuse(..), _) => StepKind::Refused,
            (Action::Fence(Fence::Barrier(_)), _) => StepKind::Barrier,
            (Action::Fence(Fence::Queue(_) | Fence::Everything), _) => StepKind::Wait,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Use {
    /// Indexes [`Log::buffers`].
    pub(super) buffer: u32,
    /// Indexes [`Log::parts`].
    pub(super) part: Option<u32>,
    pub(super) mode: Mode,
    /// The kernel's accessor parameter that takes it element by element, if no other takes it.
    pub(super) parameter: Option<u8>,
}

/// What the program wrote: all that two runs of a recorded launch have in common.
#[derive(Clone)]
pub(super) struct Command {
    pub(super) label: Label,
    pub(super) kernel: Option<KernelId>,
    /// Indexes [`Log::uses`].
    pub(super) uses: Range<u32>,
}

#[derive(Clone)]
pub(super) struct Node {
    pub(super) id: NodeId,
    pub(super) kind: StepKind,
    /// A barrier's is its queue.
    pub(super) owner: Owner,
    /// Indexes [`Log::commands`]. Only a replay has several.
    pub(super) commands: Range<u32>,
    /// Indexes [`Log::ids`]: what a task follows besides its hazards, or all that an instruction does.
    pub(super) after: Range<u32>,
    pub(super) at: Option<Duration>,
}

/// One call that put work on a stream.
#[derive(Clone)]
pub(super) struct Call {
    pub(super) lane: Lane,
    /// Counts the stream's calls.
    pub(super) position: u64,
    pub(super) dispatch: Dispatch,
    /// Indexes [`Log::ids`].
    pub(super) members: Range<u32>,
    /// Indexes [`Log::waits`].
    pub(super) waits: Range<u32>,
    pub(super) issued: Option<Range<Duration>>,
    pub(super) times: Option<Range<Duration>>,
}

#[derive(Clone)]
pub(super) enum Event {
    /// `needs` indexes [`Log::ids`].
    Planned {
        id: NodeId,
        needs: Range<u32>,
        transfer: Option<[Option<usize>; 2]>,
    },
    Issued(Call),
    Began {
        id: NodeId,
        thread: ThreadId,
        at: Option<Duration>,
    },
    Ended {
        id: NodeId,
        error: Option<String>,
        at: Option<Duration>,
    },
}

#[derive(Clone)]
pub(super) struct Log {
    /// Where its times count from, if it has any.
    epoch: Option<Instant>,
    pub(super) limit: usize,
    steps: usize,
    pub(super) dropped: u64,
    pub(super) nodes: Vec<Node>,
    pub(super) commands: Vec<Command>,
    pub(super) uses: Vec<Use>,
    pub(super) parts: Vec<Region>,
    pub(super) ids: Vec<NodeId>,
    pub(super) events: Vec<Event>,
    /// Streams and positions.
    pub(super) waits: Vec<(usize, u64)>,
    pub(super) buffers: Vec<Outline>,
    /// Where each live buffer is among those, by id.
    slots: Vec<Option<u32>>,
    /// The commands of each recorded program that has been replayed.
    programs: FxHashMap<u64, Range<u32>>,
    /// The numbers that its tasks span, and those of its inserted instructions.
    numbers: [Range<u64>; 2],
    /// The calls whose times are still to come, by device, stream and position.
    running: FxHashMap<(usize, usize, u64), usize>,
}

fn append<T>(all: &mut Vec<T>, more: impl IntoIterator<Item = T>) -> Range<u32> {
    let start = all.len() as u32;
    all.extend(more);
    start..all.len() as u32
}

/// The items that a range of a [`Log`] stands for.
pub(super) fn slice<'a, T>(all: &'a [T], range: &Range<u32>) -> &'a [T] {
    &all[range.start as usize..range.end as usize]
}

impl Log {
    pub(super) fn new(is_timed: bool, limit: usize) -> Self {
        Self {
            epoch: is_timed.then(Instant::now),
            limit,
            steps: 0,
            dropped: 0,
            nodes: Vec::new(),
            commands: Vec::new(),
            uses: Vec::new(),
            parts: Vec::new(),
            ids: Vec::new(),
            events: Vec::new(),
            waits: Vec::new(),
            buffers: Vec::new(),
            slots: Vec::new(),
            programs: FxHashMap::default(),
            numbers: [0..0, 0..0],
            running: FxHashMap::default(),
        }
    }

    pub(super) fn is_timed(&self) -> bool {
        self.epoch.is_some()
    }

    fn now(&self) -> Option<Duration> {
        self.epoch.map(|epoch| epoch.elapsed())
    }

    /// It may also say so of housekeeping that came between its steps.
    pub(super) fn has(&self, id: NodeId) -> bool {
        self.numbers[usize::from(id.is_inserted())].contains(&id.number())
    }

    /// Its id may have been another buffer's.
    pub(super) fn forget_buffer(&mut self, id: BufferId) {
        self.slots.get_mut(id.index()).into_iter().for_each(|slot| *slot = None);
    }

    /// Takes a buffer's name again, which it may have been given since its first use.
    pub(super) fn refresh(&mut self, id: usize, live: &Buffers) {
        if let Some(&Some(slot)) = self.slots.get(id)
            && let Some(storage) = live[id].upgrade()
        {
            self.buffers[slot as usize] = storage.outline();
        }
    }

    #[cold]
    fn add_buffer(&mut self, id: BufferId, live: &Buffers) -> Option<u32> {
        self.buffers.push(live[id.index()].upgrade()?.outline());
        self.slots.resize(live.len(), None);
        Some(*self.slots[id.index()].insert(self.buffers.len() as u32 - 1))
    }

    #[inline]
    fn add_command(&mut self, label: &Label, accesses: &[Access], bound: Bound, live: &Buffers) {
        let (first, bindings) = (self.uses.len(), bound.map_or(&[][..], |(_, bindings)| bindings));
        for (index, access) in accesses.iter().enumerate().filter(|(_, it)| !it.is_empty()) {
            let known = self.slots.get(access.buffer.index()).copied().flatten();
            let Some(buffer) = known.or_else(|| self.add_buffer(access.buffer, live)) else {
                continue;
            };
            let part = access.part().map(|&part| append(&mut self.parts, [part]).start);
            let parameter = (access.mode == Mode::Write).then(|| own_parameter(bindings, index));
            self.uses.push(Use { buffer, part, mode: access.mode, parameter: parameter.flatten() });
        }
        let (kernel, uses) =
            (bound.map(|(kernel, _)| kernel), first as u32..self.uses.len() as u32);
        self.commands.push(Command { label: label.clone(), kernel, uses });
    }

    fn add_program(&mut self, program: &Program, live: &Buffers) -> Range<u32> {
        if !self.programs.contains_key(&program.id) {
            let first = self.commands.len() as u32;
            for RecordedLaunch { label, accesses, launch } in &program.launches {
                self.add_command(label, accesses, Some((launch.kernel, &launch.bindings)), live);
            }
            self.programs.insert(program.id, first..self.commands.len() as u32);
        }
        self.programs[&program.id].clone()
    }

    pub(super) fn add(&mut self, entry: &Entry, kind: StepKind, after: &[NodeId], live: &Buffers) {
        let Entry { id, mut owner, label, accesses, what } = *entry;
        let program = match what {
            Err(Action::Replay(replay)) => Some(&*replay.program),
            Err(&Action::Fence(Fence::Barrier(queue))) => {
                owner = Owner::Queue(queue);
                None
            }
            _ => None,
        };
        let steps = program.map_or(1, |program| program.launches.len());
        let is_earlier = matches!(owner, Owner::Task(task) if !self.has(task));
        if is_earlier || self.dropped > 0 || self.steps + steps > self.limit {
            // What is inserted for a task from before the recording is no part of it.
            self.dropped += if is_earlier && self.dropped == 0 { 0 } else { steps as u64 };
            return;
        }
        self.steps += steps;
        let commands = match program {
            Some(program) => self.add_program(program, live),
            None => {
                self.add_command(label, accesses, what.ok(), live);
                self.commands.len() as u32 - 1..self.commands.len() as u32
            }
        };
        let numbers = &mut self.numbers[usize::from(id.is_inserted())];
        let first = if numbers.is_empty() { id.number() } else { numbers.start };
        *numbers = first.min(id.number())..numbers.end.max(id.number() + 1);
        let after = append(&mut self.ids, after.iter().copied());
        self.nodes.push(Node { id, kind, owner, commands, after, at: self.now() });
    }

    fn has_room_for(&self, id: NodeId) -> bool {
        self.has(id) && self.events.len() < self.limit.saturating_mul(EVENTS_PER_STEP)
    }

    pub(super) fn planned(&mut self, id: NodeId, deps: &[NodeId], action: &Action) {
        let (needs, transfer) = (deps.iter().filter(|dep| dep.is_inserted()), action.transfer());
        if self.has_room_for(id) && (transfer.is_some() || needs.clone().next().is_some()) {
            let needs = append(&mut self.ids, needs.copied());
            self.events.push(Event::Planned { id, needs, transfer });
        }
    }

    pub(super) fn issued(&mut self, call: &Issued, members: impl Iterator<Item = NodeId>) {
        let numbers = self.numbers.clone();
        let has = |id: &NodeId| numbers[usize::from(id.is_inserted())].contains(&id.number());
        let members = append(&mut self.ids, members.filter(has));
        if members.is_empty() {
            return;
        }
        let Issued { device, stream, position, dispatch, .. } = *call;
        let issued = self.epoch.zip(call.timed_from).map(|(epoch, at)| at - epoch..epoch.elapsed());
        if issued.is_some() {
            self.running.insert((device, stream, position), self.events.len());
        }
        let (lane, waits) = (call.lane(), append(&mut self.waits, call.waits.iter().copied()));
        let call = Call { lane, position, dispatch, members, waits, issued, times: None };
        self.events.push(Event::Issued(call));
    }

    pub(super) fn timed(&mut self, call: (usize, usize, u64), times: &Range<Instant>) {
        if let Some((epoch, event)) = self.epoch.zip(self.running.remove(&call))
            && let Event::Issued(call) = &mut self.events[event]
        {
            call.times = Some(times.start - epoch..times.end.max(times.start) - epoch);
        }
    }

    pub(super) fn began(&mut self, id: NodeId) {
        if self.has_room_for(id) {
            let thread = std::thread::current().id();
            self.events.push(Event::Began { id, thread, at: self.now() });
        }
    }

    pub(super) fn ended(&mut self, id: NodeId, error: Option<&str>) {
        if self.has_room_for(id) && (self.is_timed() || error.is_some()) {
            self.events.push(Event::Ended { id, error: error.map(Into::into), at: self.now() });
        }
    }
}

fn own_parameter(bindings: &[Binding], access: usize) -> Option<u8> {
    let mut takers = bindings.iter().enumerate().filter(|(_, it)| usize::from(it.access) == access);
    let (position, binding) = takers.next()?;
    u8::try_from(position).ok().filter(|_| binding.own && takers.next().is_none())
}

/// A call as the executor has just made it.
pub(crate) struct Issued<'a> {
    pub(crate) device: usize,
    pub(crate) stream: usize,
    /// The size of the device's pool, which its other streams follow.
    pub(crate) pool: usize,
    pub(crate) position: u64,
    pub(crate) dispatch: Dispatch,
    pub(crate) waits: &'a [(usize, u64)],
    /// When the host set about it, if its own times are to follow.
    pub(crate) timed_from: Option<Instant>,
}

impl Issued<'_> {
    fn lane(&self) -> Lane {
        let (device, stream) = (self.device, self.stream);
        Lane::Stream { device, stream, purpose: super::Purpose::of(stream, self.pool) }
    }
}

impl Node {
    pub(super) fn queue(&self) -> Option<QueueId> {
        if let Owner::Queue(queue) = self.owner { Some(queue) } else { None }
    }
}
