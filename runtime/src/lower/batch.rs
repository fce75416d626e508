//! Decides which instructions of the window share a driver call.
//!
//! Brief launches are merged where that leaves few calls. The others go as a graph, unless running
//! them in turn would lose much: one of their own if the sequence has been seen before, or else one that takes any kernels.

use std::ops::Range;

use super::graphs::MAX_NODES;
use super::{Batching, Entry, Flush, Form, Lowered, Lowerer, TINY_NANOS};
use crate::ir::Space;

/// Fewer launches than this are as quick without a graph.
const MIN_NODES: usize = 3;
/// Graphs for any kernels come in every length below this, and in powers of two from here on.
const EXACT_LENGTHS: usize = 32;

/// Rough costs on an H200, of which only the ratios matter: a driver call, a step within a merged
/// launch, a node of a graph that was built for it, and a node that changes its kernel.
const CALL_NANOS: usize = 3_600;
pub(super) const STEP_NANOS: usize = 1_400;
pub(super) const OWN_NODE_NANOS: usize = 800;
const ANY_NODE_NANOS: usize = 2_400;

impl Lowerer {
    /// Emits units for a prefix of the window, and returns its length.
    pub(super) fn batch(&mut self, flush: Flush, out: &mut Lowered) -> usize {
        let mut start = 0;
        while let Some(first) = self.window.get(start) {
            if let Some(trip) = self.round_trip(start) {
                start = trip.end;
                self.emit_stretch(trip, Form::RoundTrip, out);
                continue;
            }
            if !first.batchable {
                start = self.emit_unbatchable(start, out);
                continue;
            }
            let (mut len, mut longest) = (0, None);
            for entry in self.window[start..]
                .iter()
                .take_while(|entry| entry.batchable && entry.behind == first.behind)
            {
                (len, longest) = (len + 1, longest.max(entry.nanos));
            }
            let run = start..start + len;
            let flush = if run.end == self.window.len() { flush } else { Flush::Wait };
            if run.len() == 1 || self.batching == Batching::Sequences {
                self.emit_stretch(run.clone(), Form::Sequence, out);
            } else if self.group(run.clone()) <= len * OWN_NODE_NANOS
                || (longest > Some(TINY_NANOS) && self.scratch.is_parallel())
            {
                self.emit_groups(run.start, out);
            } else {
                let lowered_to = self.emit_graphs(run.clone(), flush, out);
                if lowered_to < run.end {
                    return lowered_to;
                }
            }
            start = run.end;
        }
        start
    }

    /// Emits the entry at `start`, and any launches of its class after it. Returns where they end.
    ///
    /// They go one by one, unless more could run at once than there are streams. Being equally
    /// long, they then lose nothing by sharing a launch.
    fn emit_unbatchable(&mut self, start: usize, out: &mut Lowered) -> usize {
        let (first, pool) = (&self.window[start], self.streams.pool());
        let may_merge = self.may_merge(first.class, first.nanos);
        let alike = self.window[start + 1..]
            .iter()
            .take_while(|entry| may_merge && entry.class == first.class && !entry.batchable);
        let run = start..start + 1 + alike.count();
        if run.len() > pool && run.len() > pool * self.merge(run.clone()).1 {
            self.emit_groups(start, out);
        } else {
            run.clone().for_each(|index| self.emit_stretch(index..index + 1, Form::Single, out));
        }
        run.end
    }

    /// The entries from `start` that make a [`Form::RoundTrip`], if they do.
    fn round_trip(&self, start: usize) -> Option<Range<usize>> {
        let follows = |index: usize| {
            let (previous, seq) = (&self.window[index - 1], self.first_seq() + index as u64 - 1);
            let depends = |entry: &&Entry| {
                entry.behind == previous.behind && self.deps[entry.deps.clone()].contains(&seq)
            };
            self.window.get(index).filter(depends)
        };
        let has_upload = self.window[start].rides_into == Some(Space::Device);
        let (at, launch) = if has_upload {
            (start + 1, follows(start + 1)?)
        } else {
            (start, &self.window[start])
        };
        let has_download = follows(at + 1).is_some_and(|next| next.rides_into == Some(Space::Host));
        let is_alone = at + 1 == self.window.len() && self.streams.in_flight() == 0;
        let is_small = launch.batchable && self.timings.class(launch.class?).is_small;
        let applies =
            self.batching == Batching::MergedAndGraphs && is_small && (has_download || is_alone);
        applies.then_some(start..at + 1 + usize::from(has_download))
    }

    /// Groups a stretch into merged launches, and returns what they would cost.
    fn group(&mut self, stretch: Range<usize>) -> usize {
        let (calls, steps) = self.merge(stretch);
        (calls * CALL_NANOS).max(steps * STEP_NANOS)
    }

    /// Lowers a run to the graphs that it has earned, and returns where it stopped.
    fn emit_graphs(&mut self, run: Range<usize>, flush: Flush, out: &mut Lowered) -> usize {
        let (mut unlowered, mut start) = (run.start, run.start);
        while run.end - start >= if flush == Flush::No { MAX_NODES } else { MIN_NODES } {
            let (end, graph) = self.next_graph(start..run.end, flush, out);
            if let Some(graph) = graph {
                self.emit_unfamiliar(unlowered..start, out);
                self.emit_stretch(start..end, graph, out);
                unlowered = end;
            }
            start = end;
        }
        let end = if flush == Flush::No { start } else { run.end };
        self.emit_unfamiliar(unlowered..end, out);
        end
    }

    /// Chooses where the stretch that begins `rest` ends, and finds its graph if it has one.
    fn next_graph(
        &mut self,
        rest: Range<usize>,
        flush: Flush,
        out: &mut Lowered,
    ) -> (usize, Option<Form>) {
        if rest.len() <= MAX_NODES && flush != Flush::No {
            return (rest.end, self.look_up(rest, flush == Flush::Wait, out));
        }
        // Cutting at the least hash, as rsync cuts files, puts the cuts at the same points of a
        // loop each time round, whatever its period and wherever a deviation has left it.
        let ends = (rest.start + MAX_NODES / 2..rest.start + MAX_NODES).rev();
        let end = ends
            .min_by_key(|&last| self.window[last].rolling_hash)
            .expect("the range is not empty")
            + 1;
        (end, self.look_up(rest.start..end, true, out))
    }

    fn look_up(&mut self, stretch: Range<usize>, recurs: bool, out: &mut Lowered) -> Option<Form> {
        let first_seq = self.first_seq() + stretch.start as u64;
        self.graphs.shape.restart(self.window[stretch.start].behind.is_some());
        for entry in &self.window[stretch] {
            let inside =
                self.deps[entry.deps.clone()].iter().filter_map(|dep| dep.checked_sub(first_seq));
            self.graphs
                .shape
                .push(self.timings.class(entry.class?).kernel.id, inside.map(|dep| dep as u32));
        }
        self.graphs.look_up(recurs, &mut out.evicted_graphs)
    }

    /// Lowers tiny launches that have no graph of their own.
    fn emit_unfamiliar(&mut self, mut stretch: Range<usize>, out: &mut Lowered) {
        if self.group(stretch.clone()) <= CALL_NANOS.max(stretch.len() * ANY_NODE_NANOS) {
            return self.emit_groups(stretch.start, out);
        }
        while !stretch.is_empty() {
            let len = if stretch.len() < EXACT_LENGTHS {
                stretch.len()
            } else {
                MAX_NODES.min(1 << stretch.len().ilog2())
            };
            let line = stretch.start..stretch.start + len;
            stretch.start = line.end;
            let entries = &self.window[line.clone()];
            let classes = entries.iter().filter_map(|entry| entry.class);
            let kernels = classes.map(|class| self.timings.class(class).kernel);
            self.graphs.shape.set_line(entries[0].behind.is_some(), kernels);
            match (len >= MIN_NODES)
                .then(|| self.graphs.look_up(true, &mut out.evicted_graphs))
                .flatten()
            {
                Some(graph) => self.emit_stretch(line, graph, out),
                None => {
                    self.group(line.clone());
                    self.emit_groups(line.start, out);
                }
            }
        }
    }

    fn emit_groups(&mut self, first: usize, out: &mut Lowered) {
        for (members, steps) in self.scratch.arrange(first, &mut out.members) {
            self.emit(members, Form::Merged { steps }, out);
        }
    }

    fn emit_stretch(&mut self, stretch: Range<usize>, form: Form, out: &mut Lowered) {
        let start = out.members.len();
        out.members.extend(stretch.start as u32..stretch.end as u32);
        self.emit(start..out.members.len(), form, out);
    }
}
