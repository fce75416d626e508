//! The user's tasks as the items of a diagram. What was inserted for a task shows in its box.

use std::collections::BTreeSet;

use petgraph::Direction::Incoming;
use petgraph::graph::NodeIndex;
use petgraph::visit::EdgeRef;

use super::{Items, Reason, Tie, fold};
use crate::trace::words::{Palette, bytes, first_few, several, without_digits, without_folders};
use crate::trace::{Dispatch, Step, StepKind, TaskGraph};

pub(super) struct Tasks<'a> {
    tasks: &'a TaskGraph,
    palette: Palette,
    steps: Vec<NodeIndex>,
    /// Each step's item, or that of the task that it was inserted for.
    pub(super) of_step: Vec<Option<usize>>,
    /// For each item, the steps that were inserted for it.
    inserted: Vec<Vec<NodeIndex>>,
}

impl<'a> Tasks<'a> {
    pub(super) fn of(tasks: &'a TaskGraph) -> Self {
        let (mut steps, mut of_step, mut inserted) =
            (Vec::new(), Vec::<Option<usize>>::new(), Vec::<Vec<_>>::new());
        for (index, step) in tasks.graph.node_indices().zip(tasks.graph.node_weights()) {
            if step.is_inserted() || step.kind == StepKind::Wait {
                let item = step.cause.and_then(|task| of_step[task.index()]);
                item.into_iter().for_each(|item| inserted[item].push(index));
                of_step.push(item);
            } else {
                of_step.push(Some(steps.len()));
                steps.push(index);
                inserted.push(Vec::new());
            }
        }
        Self { tasks, palette: Palette::of(tasks), steps, of_step, inserted }
    }

    /// Where and how the steps ran.
    fn places(&self, steps: &[&Step]) -> Option<String> {
        let runs = steps.iter().filter_map(|step| Some(&self.tasks.runs[step.run?]));
        let lanes = BTreeSet::from_iter(runs.clone().map(|run| run.lane));
        let place = match (*lanes.first()?, lanes.len()) {
            (lane, _) if lane.device().is_none() => "on the host".into(),
            (lane, 1) => self.tasks.lane_title(lane),
            (_, lanes) => several(lanes, "stream"),
        };
        let batches = runs.filter_map(|run| match run.dispatch {
            Dispatch::Merged => Some("merged".to_owned()),
            Dispatch::Graph => Some("in a graph".into()),
            Dispatch::Replay => Some("replayed".into()),
            _ => None,
        });
        Some([vec![place], first_few(batches, 3)].concat().join(", "))
    }
}

/// A line for each kind of work that the runtime added.
fn additions(inserted: &[&Step], tasks: usize) -> Vec<String> {
    let in_all = if tasks > 1 { " in all" } else { "" };
    let of_kind = |kind| inserted.iter().filter(move |step| step.kind == kind);
    let copies = [
        (StepKind::Upload, "uploads"),
        (StepKind::Download, "downloads"),
        (StepKind::Copy, "copies"),
    ];
    let mut lines = Vec::from_iter(copies.into_iter().filter_map(|(kind, verb)| {
        let buffers = of_kind(kind)
            .filter_map(|step| Some(without_folders(&step.destination()?.buffer).to_owned()));
        let (buffers, size) = (first_few(buffers, 3), of_kind(kind).map(|step| step.bytes()).sum());
        (!buffers.is_empty())
            .then(|| format!("{verb} {} ({}{in_all})", buffers.join(", "), bytes(size)))
    }));
    if of_kind(StepKind::Chunk).next().is_some() {
        lines.push("cut into parts".into());
    }
    lines
}

impl Items for Tasks<'_> {
    fn tokens(&self, is_loose: bool) -> Vec<usize> {
        let steps = self.steps.iter().map(|&step| &self.tasks.graph[step]);
        let source = |step: &Step| (step.kind, step.location, step.error.is_some());
        if is_loose {
            return fold::tokens(steps.map(|step| (source(step), without_digits(&step.name))));
        }
        fold::tokens(steps.map(|step| {
            let data = step.accessors.iter().map(|it| (&it.buffer, &it.range, it.usage));
            (source(step), &step.name, Vec::from_iter(data))
        }))
    }

    fn ties(&self, item: usize) -> Vec<Tie<'_>> {
        let graph = &self.tasks.graph;
        let edges = graph.edges_directed(self.steps[item], Incoming);
        let from_tasks = edges.filter(|edge| !graph[edge.source()].is_inserted());
        let mut ties = Vec::from_iter(from_tasks.filter_map(|edge| {
            let (from, dependency) = (self.of_step[edge.source().index()]?, edge.weight());
            Some(Tie { from, reason: Reason::of(dependency), dependency: Some(dependency) })
        }));
        ties.reverse();
        ties
    }

    fn describe(&self, items: &[usize]) -> (Vec<String>, &'static str) {
        let graph = &self.tasks.graph;
        let mut steps = Vec::from_iter(items.iter().map(|&item| &graph[self.steps[item]]));
        let inserted = items.iter().flat_map(|&item| &self.inserted[item]);
        let (first, inserted) = (steps[0], Vec::from_iter(inserted.map(|&step| &graph[step])));
        let mut lines = first_few(steps.iter().map(|step| step.title()), 1);
        steps.extend(inserted.iter().filter(|step| step.kind == StepKind::Chunk));
        lines.push(without_folders(&first.source()).into());
        lines.extend(self.places(&steps));
        lines.extend(additions(&inserted, items.len()));
        lines.extend(first.error.as_ref().map(|_| "failed".into()));
        let copied =
            inserted.first().filter(|_| first.kind == StepKind::Copy && first.error.is_none());
        (lines, self.palette.colour(copied.unwrap_or(&first)))
    }
}
