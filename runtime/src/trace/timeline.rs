//! Puts the runs on one clock, says what held each up, and finds the critical path.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;
use std::time::Duration;

use petgraph::Direction::Incoming;
use petgraph::graph::{EdgeIndex, NodeIndex};
use petgraph::visit::EdgeRef;

use super::{Dependency, Lane, Purpose, Run, TaskGraph};
use crate::hazard::Hazard;
use crate::lower::Nanos;

/// How long each run is drawn in a recording without times.
const UNTIMED_NANOS: Nanos = 1000;
/// A call that keeps the host this long is loading or waiting for something.
const SLOW_CALL: Duration = Duration::from_millis(2);

pub(super) fn nanos(time: Duration) -> Nanos {
    time.as_nanos() as Nanos
}

/// An earlier run that a run depends on, and the most telling edge that says so.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub(super) run: usize,
    pub(super) edge: EdgeIndex,
}

/// The last thing that had to happen before a run could start.
#[derive(Clone, Copy)]
pub(super) enum Blocker {
    Nothing,
    /// The program had not submitted it.
    Submission,
    Dependency(Link),
    /// A run that it does not depend on, which was before it on its stream or on one that it waited for.
    StreamOrder(usize),
}

impl Blocker {
    fn run(self) -> Option<usize> {
        match self {
            Self::Dependency(Link { run, .. }) | Self::StreamOrder(run) => Some(run),
            Self::Nothing | Self::Submission => None,
        }
    }
}

pub(super) struct Slot {
    /// Made up if the run has no times. A slow call's time on the host is left out.
    pub(super) span: Range<Nanos>,
    /// Where its measured times start, if that was within a slow call.
    pub(super) slow_call: Option<Nanos>,
    pub(super) links: Vec<Link>,
    pub(super) blocker: Blocker,
    /// When its blocker was over.
    pub(super) ready: Nanos,
    /// How long nothing but its blocker's running held it up.
    pub(super) delay: Nanos,
    /// Runs that overlap on one lane are on different rows.
    pub(super) row: usize,
}

impl Slot {
    pub(super) fn duration(&self) -> Nanos {
        self.span.end - self.span.start
    }
}

pub(super) struct Timeline<'a> {
    pub(super) tasks: &'a TaskGraph,
    /// One for each run.
    pub(super) slots: Vec<Slot>,
    /// The runs that the last one to end waited for, each for the one before, and itself.
    pub(super) critical: Vec<usize>,
    /// For each step without a run of its own, the last run before it, once that is known.
    last_runs: Vec<Option<Option<usize>>>,
}

impl<'a> Timeline<'a> {
    pub(super) fn of(tasks: &'a TaskGraph) -> Self {
        let last_runs = vec![None; tasks.graph.node_count()];
        let mut timeline = Self { tasks, slots: Vec::new(), critical: Vec::new(), last_runs };
        for run in &tasks.runs {
            let slot = timeline.slot(run);
            timeline.slots.push(slot);
        }
        timeline.assign_rows();
        timeline.critical = timeline.critical_runs();
        timeline
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = (&Run, &Slot)> + Clone {
        self.tasks.runs.iter().zip(&self.slots)
    }

    fn end(&self, run: usize) -> Nanos {
        self.slots[run].span.end
    }

    /// The run that finishes a step, among those that have a slot so far.
    fn last_run(&mut self, step: NodeIndex) -> Option<usize> {
        let graph = &self.tasks.graph;
        let known = |timeline: &Self, step: NodeIndex| match graph[step].run {
            Some(run) => Some((run < timeline.slots.len()).then_some(run)),
            None => timeline.last_runs[step.index()],
        };
        // Chains of steps without runs can be too long for recursion.
        let mut open = vec![(step, false)];
        while let Some((next, is_expanded)) = open.pop() {
            let before = graph.neighbors_directed(next, Incoming);
            if is_expanded {
                let runs = before.filter_map(|step| known(self, step).flatten());
                self.last_runs[next.index()] = Some(runs.max_by_key(|&run| self.end(run)));
            } else if known(self, next).is_none() {
                self.last_runs[next.index()] = Some(None);
                open.push((next, true));
                open.extend(before.map(|step| (step, false)));
            }
        }
        known(self, step).flatten()
    }

    fn links(&mut self, run: &Run) -> Vec<Link> {
        let graph = &self.tasks.graph;
        let edges = run.steps.iter().flat_map(|&step| graph.edges_directed(step, Incoming));
        let link = |edge: petgraph::graph::EdgeReference<'_, Dependency>| {
            Some(Link { run: self.last_run(edge.source())?, edge: edge.id() })
        };
        let mut links = Vec::from_iter(edges.filter_map(link));
        links.sort_by_key(|link| (link.run, avoidability(&graph[link.edge]), link.edge));
        links.dedup_by_key(|link| link.run);
        links
    }

    fn slot(&mut self, run: &Run) -> Slot {
        let (links, graph) = (self.links(run), &self.tasks.graph);
        let tasks = run.steps.iter().map(|&step| &graph[graph[step].cause.unwrap_or(step)]);
        let submitted =
            tasks.filter(|task| !task.is_inserted()).filter_map(|task| task.submitted).max();
        let issued = run.issued.as_ref().map_or(0, |issued| nanos(issued.start));
        // What had left the stream by the time that this run reached it was never in its way.
        // Large copies take turns before they reach theirs.
        let takes_turns =
            matches!(run.lane, Lane::Stream { purpose: Purpose::Uploads | Purpose::Downloads, .. });
        let in_the_way = run.previous.iter().chain(&run.waits).filter(|&&earlier| {
            (takes_turns || self.end(earlier) > issued)
                && links.binary_search_by_key(&earlier, |link| link.run).is_err()
        });
        let mut blockers = vec![(0, Blocker::Nothing); 2];
        blockers.extend(submitted.map(|at| (nanos(at), Blocker::Submission)));
        blockers.extend(in_the_way.map(|&run| (self.end(run), Blocker::StreamOrder(run))));
        blockers.extend(links.iter().map(|&link| (self.end(link.run), Blocker::Dependency(link))));
        blockers.sort_by_key(|&(over, _)| over);
        let [.., (otherwise, _), (ready, blocker)] = blockers[..] else {
            unreachable!("it has two")
        };

        let (mut span, mut slow_call) = match &run.times {
            Some(times) => (nanos(times.start)..nanos(times.end), None),
            None if self.tasks.is_timed => (ready.max(issued)..ready.max(issued), None),
            None => (ready..ready + UNTIMED_NANOS, None),
        };
        if let Some(call) = run.issued.as_ref().filter(|call| call.end - call.start > SLOW_CALL)
            && nanos(call.end) > span.start + nanos(SLOW_CALL)
            && span.end > span.start + nanos(SLOW_CALL)
        {
            slow_call = Some(span.start);
            span.start = nanos(call.end).min(span.end);
        }
        // Setting the device's clock against the host's can shift a run a little.
        span.start = span.start.max(run.previous.map_or(0, |previous| self.end(previous)));
        span.end = span.end.max(span.start);
        // On a path, each run is blamed only for its own time.
        let blamed = blocker.run().map_or(0, |run| self.slots[run].span.start);
        let delay = ready.saturating_sub(otherwise.max(issued).max(blamed));
        Slot { span, slow_call, links, blocker, ready, delay, row: 0 }
    }

    fn assign_rows(&mut self) {
        let mut by_start = Vec::from_iter(0..self.slots.len());
        by_start.sort_by_key(|&run| self.slots[run].span.start);
        let mut lanes = BTreeMap::<Lane, BinaryHeap<Reverse<(Nanos, usize)>>>::new();
        for run in by_start {
            let (slot, rows) =
                (&mut self.slots[run], lanes.entry(self.tasks.runs[run].lane).or_default());
            let free = rows.peek().filter(|Reverse((end, _))| *end <= slot.span.start).copied();
            slot.row = free.map_or(rows.len(), |Reverse((_, row))| row);
            if free.is_some() {
                rows.pop();
            }
            rows.push(Reverse((slot.span.end, slot.row)));
        }
    }

    fn critical_runs(&self) -> Vec<usize> {
        let is_work = |&run: &usize| self.tasks.runs[run].lane != Lane::Waits;
        let mut by_end = Vec::from_iter((0..self.slots.len()).filter(is_work));
        by_end.sort_by_key(|&run| self.end(run));
        let before = |&run: &usize| match self.slots[run].blocker {
            // The program is taken to have gone on from what ended last.
            Blocker::Submission => {
                let ended =
                    by_end.partition_point(|&other| self.end(other) <= self.slots[run].ready);
                by_end[..ended].iter().copied().rfind(|&other| other < run)
            }
            blocker => blocker.run(),
        };
        let mut path = Vec::from_iter(std::iter::successors(by_end.last().copied(), before));
        path.reverse();
        path
    }

    /// The steps on the critical path, in order. Within a batch, it follows their dependencies.
    pub(super) fn critical_steps(&self) -> Vec<NodeIndex> {
        let (graph, mut steps, mut exit) = (&self.tasks.graph, Vec::new(), None::<NodeIndex>);
        for &run in self.critical.iter().rev() {
            let is_inside = |step: &NodeIndex| graph[*step].run == Some(run);
            steps.extend(exit.filter(|&step| graph[step].run.is_none()));
            let members = &self.tasks.runs[run].steps;
            let last = exit.filter(is_inside).or(members.last().copied());
            let before = |&step: &NodeIndex| {
                graph.neighbors_directed(step, Incoming).filter(is_inside).max()
            };
            steps.extend(std::iter::successors(last, before).take(members.len()));
            exit = match self.slots[run].blocker {
                Blocker::Dependency(link) => graph.edge_endpoints(link.edge).map(|(from, _)| from),
                _ => None,
            };
        }
        steps.reverse();
        steps
    }
}

/// Low for a dependency that no change to the program could remove.
pub(super) fn avoidability(dependency: &Dependency) -> u8 {
    match dependency {
        Dependency::Hazard { hazard: Hazard::ReadAfterWrite, .. } => 0,
        Dependency::Data => 1,
        Dependency::Hazard { .. } => 2,
        Dependency::Order => 3,
    }
}

impl TaskGraph {
    /// The steps that decided when the recording's last work ended, in order: each is what the next
    /// waited for last. Without times, it is the longest chain of runs.
    pub fn critical_path(&self) -> Vec<NodeIndex> {
        Timeline::of(self).critical_steps()
    }
}
