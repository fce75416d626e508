//! What in a recording is worth the programmer's attention, and what to do about it.

use std::hash::Hash;

use petgraph::graph::NodeIndex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::timeline::{Blocker, Timeline};
use super::words::{bytes, several, time, without_folders};
use super::{Accessor, Dependency, Lane, Purpose, Step, StepKind, TaskGraph, Usage};
use crate::hazard::Hazard;

/// Findings of one kind. The weightiest are kept.
const MOST_OF_A_KIND: usize = 3;
/// Fewer trips than this to the device and back are ordinary use.
const MANY_TRIPS: usize = 4;
const MANY_WAITS: usize = 32;
const MANY_LAUNCHES: usize = 64;
/// A delay matters from one part in this many of the device's busy time.
const NOTABLE_SHARE: u64 = 10;
const LONG_NANOS: u64 = 50_000;

/// Something that cost time or failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// What happened, and what would help.
    pub text: String,
    /// The first step that it is about.
    pub step: NodeIndex,
}

/// Cases with the same key: the first one's step, their number, and their total bytes or time.
#[derive(Clone, Copy)]
struct Tally {
    step: NodeIndex,
    cases: usize,
    weight: u64,
}

/// The weightiest groups of cases, each of which is a key, a step and a weight.
fn tally<K: Eq + Hash>(cases: impl IntoIterator<Item = (K, NodeIndex, u64)>) -> Vec<(K, Tally)> {
    let mut tallies = FxHashMap::default();
    for (key, step, weight) in cases {
        let tally = tallies.entry(key).or_insert(Tally { step, cases: 0, weight: 0 });
        (tally.cases, tally.weight) = (tally.cases + 1, tally.weight + weight);
    }
    let mut tallies = Vec::from_iter(tallies);
    tallies.sort_by_key(|(_, tally)| (std::cmp::Reverse(tally.weight), tally.step));
    tallies
}

fn mention(step: &Step) -> String {
    format!("`{}` ({})", step.title(), without_folders(&step.source()))
}

struct Inspector<'a> {
    tasks: &'a TaskGraph,
    timeline: &'a Timeline<'a>,
    found: Vec<Finding>,
}

impl<'a> Inspector<'a> {
    fn steps(&self, kind: StepKind) -> impl Iterator<Item = (NodeIndex, &'a Step)> + use<'a> {
        let graph = &self.tasks.graph;
        graph.node_indices().zip(graph.node_weights()).filter(move |(_, step)| step.kind == kind)
    }

    fn report<K>(
        &mut self,
        tallies: Vec<(K, Tally)>,
        say: impl Fn(K, &Step, Tally) -> Option<String>,
    ) {
        let finding = |(key, tally): (K, Tally)| {
            Some(Finding {
                text: say(key, &self.tasks.graph[tally.step], tally)?,
                step: tally.step,
            })
        };
        self.found.extend(tallies.into_iter().filter_map(finding).take(MOST_OF_A_KIND));
    }

    fn failures(&mut self) {
        let graph = &self.tasks.graph;
        let failed = graph.node_indices().filter(|&step| graph[step].kind != StepKind::Wait);
        let cases = failed.filter_map(|step| Some((graph[step].error.as_deref()?, step, 0)));
        self.report(tally(cases), |error, _, Tally { cases, .. }| {
            let later = format!(" This stopped {} more.", several(cases - 1, "step"));
            Some(format!("Failed: {error}.{}", if cases > 1 { &later } else { "" }))
        });
    }

    fn wasted_uploads(&mut self) {
        let graph = &self.tasks.graph;
        let mut users = FxHashMap::<u32, Vec<(NodeIndex, &Accessor)>>::default();
        for step in graph.node_indices().filter(|&step| !graph[step].is_inserted()) {
            for accessor in
                graph[step].accessors.iter().filter(|_| graph[step].kind != StepKind::Empty)
            {
                users.entry(accessor.identity).or_default().push((step, accessor));
            }
        }
        let mut masks = FxHashMap::default();
        let mut ignores_content = |accessor: &Accessor| {
            accessor.usage == Usage::Replace
                || accessor.parameter.is_some_and(|(def, parameter)| {
                    let mask = masks.entry(def.id).or_insert_with(|| (def.translate)().overwritten);
                    mask.unbounded_shr(parameter.into()) & 1 != 0
                })
        };
        let wasted = self.steps(StepKind::Upload).filter_map(|(_, upload)| {
            let (moved, cause) = (upload.destination()?, upload.cause?);
            let users = users.get(&moved.identity)?;
            // A `copy` is done by its uploads, so only a later task can make them vain.
            let is_copied_into =
                graph[cause].kind == StepKind::Copy && moved.usage == Usage::Replace;
            let is_done = |step: NodeIndex| step < cause || (step == cause && is_copied_into);
            let later = &users[users.partition_point(|&(step, _)| is_done(step))..];
            // A prefetch is used soon or never, and looking further would take quadratic time.
            let mut later = later.iter().take(1024);
            let &(user, used) =
                later.find(|(_, it)| it.region.intersection(&moved.region).is_some())?;
            let is_covered = used.region.intersection(&moved.region) == Some(moved.region);
            let key = (&*moved.buffer, graph[user].location, user == cause);
            (is_covered && ignores_content(used)).then_some((key, user, moved.bytes))
        });
        self.report(tally(wasted), |(buffer, _, is_own), user, Tally { weight, .. }| {
            let (buffer, size, user) = (without_folders(buffer), bytes(weight), mention(user));
            let advice = if is_own { "use discard_write" } else { "drop the prefetch or copy" };
            Some(format!("{buffer} was uploaded and then wholly overwritten: {advice}. {size} moved in vain for {user}."))
        });
    }

    fn round_trips(&mut self) {
        let moves = |kind| {
            let key = |it: &'a Accessor| (it.identity, it.region.start, it.region.end, &*it.buffer);
            let moves = self.steps(kind).filter_map(move |(index, step)| {
                Some((key(step.destination()?), index, step.bytes()))
            });
            tally(moves).into_iter().filter(|(_, tally)| tally.cases >= MANY_TRIPS)
        };
        let ups = FxHashSet::from_iter(moves(StepKind::Upload).map(|(key, _)| key));
        let both = moves(StepKind::Download).filter(|(key, _)| ups.contains(key));
        let by_buffer = tally(both.map(|((.., buffer), tally)| (buffer, tally.step, tally.weight)));
        self.report(by_buffer, |buffer, first, Tally { weight, .. }| {
            let (buffer, size, source) = (without_folders(buffer), bytes(weight), first.source());
            Some(format!(
                "{buffer} went to the device and back again and again, {size} down in all: \
                 if the host's work at {} can be a kernel, the data can stay.",
                without_folders(&source)
            ))
        });
    }

    fn write_backs(&mut self) {
        let cases = self.steps(StepKind::WriteBack).map(|(index, step)| ((), index, step.bytes()));
        self.report(tally(cases), |(), _, Tally { weight, .. }| {
            Some(format!(
                "Device memory ran out, and {} was written back to make room: \
                 drop buffers sooner, or finish with one part of the data before the next.",
                bytes(weight)
            ))
        });
    }

    fn frequent_waits(&mut self) {
        let kernels = self.steps(StepKind::Kernel).count();
        let cases = self.steps(StepKind::Wait).map(|(index, step)| (step.location, index, 1));
        self.report(tally(cases), |_, wait, Tally { cases, .. }| {
            (cases >= MANY_WAITS && kernels <= 4 * cases).then(|| {
                format!(
                    "The program waited {} at {}, with little work between: \
                 the device idles after each wait, and reading a buffer needs none.",
                    several(cases, "time"),
                    without_folders(&wait.source())
                )
            })
        });
    }

    /// Delays on the critical path that no flow of data explains.
    fn needless_delays(&mut self) {
        let Self { tasks, timeline, .. } = *self;
        let task_of = |step: NodeIndex| tasks.graph[step].cause.unwrap_or(step);
        // Brief launches share a stream on purpose, and so do the parts of one task.
        let is_avoidable = |ahead: usize, step| {
            matches!(tasks.runs[ahead].steps[..], [other] if task_of(other) != task_of(step))
                && timeline.slots[ahead].duration() > LONG_NANOS
        };
        let cases = timeline.critical.iter().filter(|_| tasks.is_timed).filter_map(|&index| {
            let (run, slot) = (&tasks.runs[index], &timeline.slots[index]);
            let is_in_pool = matches!(run.lane, Lane::Stream { purpose: Purpose::Pool, .. });
            let (why, step) = match slot.blocker {
                Blocker::StreamOrder(ahead) if is_in_pool && is_avoidable(ahead, run.steps[0]) => {
                    let why = "only for stream order, behind work that it does not need: \
                               a priority or more streams would start it sooner";
                    (why.into(), run.steps[0])
                }
                Blocker::Dependency(link) => {
                    let (_, step) = tasks.graph.edge_endpoints(link.edge)?;
                    (avoidable(&tasks.graph[link.edge], &tasks.graph[step])?, step)
                }
                _ => return None,
            };
            Some((why, task_of(step), slot.delay))
        });
        let notable = timeline.busy() / NOTABLE_SHARE;
        self.report(tally(cases), |why, step, Tally { cases, weight, .. }| {
            let others = format!(" and {}", several(cases - 1, "other step"));
            let others = if cases > 1 { &others } else { "" };
            (weight > notable).then(|| {
                format!(
                    "{}{others} on the critical path waited {} {why}.",
                    mention(step),
                    time(weight)
                )
            })
        });
    }

    fn brief_launches(&mut self) {
        let kernels = self.steps(StepKind::Kernel).count();
        let cases = self.steps(StepKind::Kernel).filter_map(|(index, step)| {
            let run = &self.tasks.runs[step.run?];
            let [call, ran] =
                [run.issued.as_ref()?, run.times.as_ref()?].map(|it| it.end - it.start);
            (run.steps.len() == 1 && ran <= 2 * call).then_some(((), index, 1))
        });
        self.report(tally(cases), |(), _, Tally { cases, .. }| {
            (cases >= MANY_LAUNCHES && 2 * cases > kernels).then(|| {
                format!(
                    "The device waits for the host: {} ended about as soon as they were launched. \
                     Larger tasks would help, or replaying a recorded graph.",
                    several(cases, "kernel")
                )
            })
        });
    }

    fn slow_calls(&mut self) {
        let cases = self
            .timeline
            .runs()
            .filter_map(|(run, slot)| Some(((), run.steps[0], slot.span.start - slot.slow_call?)));
        self.report(tally(cases), |(), first, Tally { cases, weight, .. }| {
            let others = if cases > 1 {
                format!(" and {}", several(cases - 1, "other"))
            } else {
                String::new()
            };
            Some(format!(
                "The host spent {} in the call for {}{others}: \
                 usually a first use, which loads a library or builds a graph.",
                time(weight),
                mention(first)
            ))
        });
    }
}

/// How to get rid of a dependency, if no data flows along it.
fn avoidable(dependency: &Dependency, later: &Step) -> Option<String> {
    match dependency {
        Dependency::Order => Some(
            "only because of depends_on, a barrier or an in-order queue: accessors alone keep data safe".into(),
        ),
        Dependency::Hazard { hazard, buffer, .. } if *hazard != Hazard::ReadAfterWrite => {
            let replaces = |it: &Accessor| it.buffer == *buffer && it.usage == Usage::Replace;
            later.accessors.iter().any(replaces).then(|| {
                format!("only to reuse {}: with a second buffer it could start sooner", without_folders(buffer))
            })
        }
        _ => None,
    }
}

impl Timeline<'_> {
    pub(super) fn findings(&self) -> Vec<Finding> {
        let mut inspector = Inspector { tasks: self.tasks, timeline: self, found: Vec::new() };
        inspector.failures();
        inspector.wasted_uploads();
        inspector.round_trips();
        inspector.write_backs();
        inspector.frequent_waits();
        inspector.needless_delays();
        inspector.brief_launches();
        inspector.slow_calls();
        inspector.found
    }
}

impl TaskGraph {
    /// What failed, and what cost time that the program could save.
    pub fn findings(&self) -> Vec<Finding> {
        Timeline::of(self).findings()
    }
}
