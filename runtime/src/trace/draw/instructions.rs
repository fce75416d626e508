//! The executed instructions as the items of a diagram, coloured by stream.

use super::{Items, Reason, Tie, fold};
use crate::trace::timeline::Timeline;
use crate::trace::words::{COLOURS, first_few, without_digits, without_folders};
use crate::trace::{Lane, Run, TaskGraph};

pub(super) struct Instructions<'a> {
    timeline: Timeline<'a>,
    /// All runs but the program's waits.
    runs: Vec<usize>,
}

impl<'a> Instructions<'a> {
    pub(super) fn of(tasks: &'a TaskGraph) -> Self {
        let runs = (0..tasks.runs.len()).filter(|&run| tasks.runs[run].lane != Lane::Waits);
        Self { timeline: Timeline::of(tasks), runs: runs.collect() }
    }

    fn run(&self, item: usize) -> &'a Run {
        &self.timeline.tasks.runs[self.runs[item]]
    }
}

impl Items for Instructions<'_> {
    fn tokens(&self, is_loose: bool) -> Vec<usize> {
        let tasks = self.timeline.tasks;
        fold::tokens((0..self.runs.len()).map(|item| {
            let run = self.run(item);
            let (title, first) = (tasks.run_title(run), &tasks.graph[run.steps[0]]);
            let title = if is_loose { without_digits(&title).into_owned() } else { title };
            (run.lane, title, first.location)
        }))
    }

    fn ties(&self, item: usize) -> Vec<Tie<'_>> {
        let (run, links) = (self.run(item), &self.timeline.slots[self.runs[item]].links);
        let on_streams = run.previous.iter().map(|&run| (run, Reason::Stream));
        let on_streams = on_streams.chain(run.waits.iter().map(|&run| (run, Reason::Wait)));
        let on_streams = on_streams.map(|(run, reason)| (run, reason, None));
        let edge = |edge| Some(&self.timeline.tasks.graph[edge]);
        let ties =
            on_streams.chain(links.iter().map(|link| (link.run, Reason::Host, edge(link.edge))));
        let tie = |(run, reason, dependency)| {
            Some(Tie { from: self.runs.binary_search(&run).ok()?, reason, dependency })
        };
        ties.filter_map(tie).collect()
    }

    fn describe(&self, items: &[usize]) -> (Vec<String>, &'static str) {
        let (tasks, first) = (self.timeline.tasks, self.run(items[0]));
        let mut lines = first_few(items.iter().map(|&item| tasks.run_title(self.run(item))), 1);
        lines.push(without_folders(&tasks.graph[first.steps[0]].source()).into());
        lines.push(tasks.lane_title(first.lane));
        let colour = match first.lane {
            Lane::Stream { stream, .. } => COLOURS[stream % COLOURS.len()],
            _ => "white",
        };
        (lines, colour)
    }
}
