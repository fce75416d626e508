//! Turns a log into the model: finds the hazards again, and gives everything its name.
//!
//! The runtime's own tracker forgets finished tasks. This one does not, so edges do not depend on timing.

use std::ops::Range;
use std::thread::ThreadId;
use std::time::Duration;

use petgraph::graph::NodeIndex;
use rustc_hash::FxHashMap;

use super::log::{Call, Command, Event, Log, Node, Use, slice};
use super::recorder::Catalogue;
use super::{Accessor, Dependency, Dispatch, Lane, Run, Step, StepKind, TaskGraph, Usage};
use crate::exec::Counters;
use crate::hazard::{Edge, Tracker};
use crate::ir::{Access, BufferId, KernelId, Mode, NodeId, Owner, QueueId};
use crate::region::Region;

/// Hazards can grow with the square of the steps, so a recording also ends at this many for each
/// step of its limit.
const EDGES_PER_STEP: usize = 16;

struct Resolver<'a> {
    log: &'a Log,
    catalogue: &'a Catalogue,
    tasks: TaskGraph,
    names: Vec<String>,
    tracker: Tracker,
    /// The steps of each node. Only a replay has several.
    steps: FxHashMap<NodeId, Range<usize>>,
    /// Each queue's steps from its last barrier on.
    queues: FxHashMap<QueueId, Vec<NodeIndex>>,
    /// The positions and runs of each device's streams.
    streams: FxHashMap<(usize, usize), Vec<(u64, usize)>>,
    workers: FxHashMap<ThreadId, usize>,
    /// When each run on the host began that has not ended.
    open: FxHashMap<NodeId, Duration>,
}

pub(super) fn task_graph(log: &Log, catalogue: &Catalogue, counters: Counters) -> TaskGraph {
    let (devices, is_timed) = (catalogue.devices.clone(), log.is_timed());
    let mut resolver = Resolver {
        log,
        catalogue,
        tasks: TaskGraph { devices, counters, is_timed, ..TaskGraph::default() },
        names: log.buffers.iter().map(|buffer| buffer.name()).collect(),
        tracker: Tracker::default(),
        steps: FxHashMap::default(),
        queues: FxHashMap::default(),
        streams: FxHashMap::default(),
        workers: FxHashMap::default(),
        open: FxHashMap::default(),
    };
    for (id, buffer) in (0..).zip(&log.buffers) {
        resolver.tracker.add_buffer(BufferId(id), buffer.shape);
        resolver
            .tasks
            .wholes
            .insert(buffer.name() + &buffer.describe(&Region::whole(buffer.shape)));
    }
    resolver.tasks.dropped = log.dropped;
    log.nodes.iter().for_each(|node| resolver.add_node(node));
    log.events.iter().for_each(|event| resolver.add_event(event));
    resolver.tasks
}

impl Resolver<'_> {
    fn add_node(&mut self, node: &Node) {
        let (log, first) = (self.log, self.tasks.graph.node_count());
        let commands = slice(&log.commands, &node.commands);
        if self.tasks.graph.edge_count() > log.limit.saturating_mul(EDGES_PER_STEP) {
            self.tasks.dropped += commands.len() as u64;
            return;
        }
        for command in commands {
            let step = self.step(node, command);
            let step = self.tasks.graph.add_node(step);
            if !node.id.is_inserted() {
                slice(&log.uses, &command.uses).iter().for_each(|it| self.add_hazards(step, it));
                self.add_to_queue(node, step);
            }
        }
        self.steps.insert(node.id, first..self.tasks.graph.node_count());
        let dependency = if node.id.is_inserted() { Dependency::Data } else { Dependency::Order };
        self.follow(node.id, slice(&log.ids, &node.after), &dependency);
        if let (StepKind::Wait, Some(at)) = (node.kind, node.at) {
            self.open.insert(node.id, at);
        }
    }

    fn step(&self, node: &Node, command: &Command) -> Step {
        let uses = slice(&self.log.uses, &command.uses);
        let accessors = Vec::from_iter(uses.iter().map(|it| self.accessor(it, command.kernel)));
        let cause = match node.owner {
            Owner::Task(task) => self.step_of(task, &accessors, false),
            _ => None,
        };
        // A copy for one part of a kernel is one for that kernel's task.
        let cause = cause.map(|owner| self.tasks.graph[owner].cause.unwrap_or(owner));
        let name = match accessors.first() {
            Some(first) if node.id.is_inserted() && node.kind != StepKind::Chunk => {
                format!("{}{}", first.buffer, first.range)
            }
            _ => command.label.name.to_string(),
        };
        Step {
            name,
            kind: node.kind,
            location: cause.map_or(command.label.location, |task| self.tasks.graph[task].location),
            accessors,
            cause,
            transfer: None,
            stream: None,
            run: None,
            submitted: node.at,
            error: None,
        }
    }

    fn accessor(&self, used: &Use, kernel: Option<KernelId>) -> Accessor {
        let buffer = &self.log.buffers[used.buffer as usize];
        let part = used.part.map(|part| &self.log.parts[part as usize]);
        let region = Region::of(part, buffer.shape);
        Accessor {
            buffer: self.names[used.buffer as usize].clone(),
            range: buffer.describe(&region),
            usage: match used.mode {
                Mode::Read => Usage::Read,
                Mode::Write => Usage::Write,
                Mode::Discard | Mode::Overwrite => Usage::Replace,
            },
            bytes: region.bytes() as u64,
            identity: used.buffer,
            region,
            parameter: kernel
                .and_then(|it| self.catalogue.kernels.get(&it).copied())
                .zip(used.parameter),
        }
    }

    fn add_hazards(&mut self, step: NodeIndex, used: &Use) {
        let Self { log, tasks, names, tracker, .. } = self;
        let part = used.part.map(|part| Box::new(log.parts[part as usize]));
        let access = Access { buffer: BufferId(used.buffer), mode: used.mode, part };
        let mut add = |Edge { from, hazard, buffer, region }| {
            let range = log.buffers[buffer.index()].describe(&region);
            let hazard =
                Dependency::Hazard { hazard, buffer: names[buffer.index()].clone(), range };
            tasks.graph.add_edge(NodeIndex::new(from.number() as usize), step, hazard);
        };
        tracker.explain(NodeId::task(step.index() as u64), &access, &mut add);
    }

    /// Notes a command, or puts a barrier after its queue's commands.
    fn add_to_queue(&mut self, node: &Node, step: NodeIndex) {
        let Some(earlier) = node.queue().map(|queue| self.queues.entry(queue).or_default()) else {
            return;
        };
        if node.kind == StepKind::Barrier {
            for command in earlier.drain(..) {
                self.tasks.graph.add_edge(command, step, Dependency::Order);
            }
        }
        earlier.push(step);
    }

    /// A node's step. Of a replay's, it is the first or the `last` that touches these ranges.
    fn step_of(&self, id: NodeId, ranges: &[Accessor], last: bool) -> Option<NodeIndex> {
        let mut steps = self.steps.get(&id)?.clone().map(NodeIndex::new);
        let meets = |own: &Accessor, other: &Accessor| {
            own.identity == other.identity && own.region.intersection(&other.region).is_some()
        };
        let touches = |step: &NodeIndex| {
            let mut own = self.tasks.graph[*step].accessors.iter();
            own.any(|own| ranges.iter().any(|other| meets(own, other)))
        };
        match last {
            true => steps.clone().rfind(touches).or(steps.next_back()),
            false => steps.clone().find(touches).or(steps.next()),
        }
    }

    fn follow(&mut self, id: NodeId, earlier: &[NodeId], dependency: &Dependency) {
        let mut earlier = earlier.to_vec();
        earlier.sort_unstable();
        earlier.dedup();
        let ranges = |id: NodeId| match self.steps.get(&id) {
            Some(steps) if id.is_inserted() => {
                &self.tasks.graph[NodeIndex::new(steps.start)].accessors[..]
            }
            _ => &[],
        };
        let ends = |&from: &NodeId| {
            self.step_of(from, ranges(id), true).zip(self.step_of(id, ranges(from), false))
        };
        for (from, to) in Vec::from_iter(earlier.iter().filter_map(ends)) {
            self.tasks.graph.add_edge(from, to, dependency.clone());
        }
    }

    fn add_event(&mut self, event: &Event) {
        match *event {
            Event::Issued(ref call) => self.add_call(call),
            Event::Planned { id, ref needs, transfer } => {
                let Some(step) = self.step_of(id, &[], false) else { return };
                self.tasks.graph[step].transfer = transfer;
                // Any other instruction came with all its edges.
                if !id.is_inserted() || self.tasks.graph[step].kind == StepKind::Chunk {
                    self.follow(id, slice(&self.log.ids, needs), &Dependency::Data);
                }
            }
            Event::Began { id, thread, at } => {
                let Some(step) = self.step_of(id, &[], false) else { return };
                let next = self.workers.len();
                let lane = match self.tasks.graph[step].kind {
                    StepKind::Guard => Lane::Guards,
                    StepKind::Message => Lane::Messages,
                    _ => Lane::Worker(*self.workers.entry(thread).or_insert(next)),
                };
                self.add_run(lane, Dispatch::Alone, vec![step]);
                self.open.extend(at.map(|at| (id, at)));
            }
            Event::Ended { id, ref error, at } => {
                let Some(step) = self.step_of(id, &[], false) else { return };
                self.tasks.graph[step].error.clone_from(error);
                let Some((start, end)) = self.open.remove(&id).zip(at) else { return };
                let run = self.tasks.graph[step].run;
                let run =
                    run.unwrap_or_else(|| self.add_run(Lane::Waits, Dispatch::Alone, vec![step]));
                self.tasks.runs[run].times = Some(start..end);
            }
        }
    }

    fn add_run(&mut self, lane: Lane, dispatch: Dispatch, steps: Vec<NodeIndex>) -> usize {
        let TaskGraph { graph, runs, .. } = &mut self.tasks;
        for &step in &steps {
            graph[step].run = Some(runs.len());
            if let Lane::Stream { stream, .. } = lane {
                graph[step].stream = Some((stream, dispatch));
            }
        }
        let waits = Vec::new();
        runs.push(Run { lane, dispatch, steps, previous: None, waits, issued: None, times: None });
        runs.len() - 1
    }

    fn add_call(&mut self, call: &Call) {
        let Lane::Stream { device, stream, .. } = call.lane else { return };
        let members = slice(&self.log.ids, &call.members).iter();
        let steps = members.filter_map(|id| self.steps.get(id).cloned()).flatten();
        let steps = Vec::from_iter(steps.map(NodeIndex::new));
        if steps.is_empty() {
            return;
        }
        let index = self.add_run(call.lane, call.dispatch, steps);
        let latest = |&(stream, position): &(usize, u64)| {
            let calls = self.streams.get(&(device, stream))?;
            Some(calls[..calls.partition_point(|&(at, _)| at <= position)].last()?.1)
        };
        let run = &mut self.tasks.runs[index];
        run.previous = latest(&(stream, call.position));
        run.waits = slice(&self.log.waits, &call.waits).iter().filter_map(latest).collect();
        (run.issued, run.times) = (call.issued.clone(), call.times.clone());
        self.streams.entry((device, stream)).or_default().push((call.position, index));
    }
}
