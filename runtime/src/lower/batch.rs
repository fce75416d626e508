//! Decides which instructions of the window share a driver call.

use std::ops::Range;

use smallvec::SmallVec;

use super::graphs::{MAX_NODES, MIN_NODES};
use super::{Batching, Flush, Form, Lowered, Lowerer, Nanos, Sample, Unit};

/// With this many tasks to a launch, merging is cheaper than patching a graph's nodes.
const TASKS_PER_MERGE: usize = 5;
/// Batched launches between checks that they are still brief.
const CHECK_EVERY: usize = 8192;
/// What a launch adds to a batch on the device, beyond its own work.
const NODE_NANOS: Nanos = 1_000;
/// What a timed launch of an empty kernel reads on a GPU.
const TIMING_NANOS: Nanos = 5_000;

impl Lowerer {
    /// Emits units for a prefix of the window, and returns its length.
    pub(super) fn batch(&mut self, flush: Flush, out: &mut Lowered) -> usize {
        let mut start = 0;
        while let Some(first) = self.window.get(start) {
            let alike = self.window[start..]
                .iter()
                .take_while(|entry| entry.batchable && entry.behind == first.behind);
            let run = start..start + alike.count().max(1);
            let flush = if run.end == self.window.len() { flush } else { Flush::Wait };
            if run.len() == 1 || self.batching == Batching::Sequences {
                self.emit_stretch(run.clone(), Form::Batch, out);
            } else {
                let lowered_to = self.batch_run(run.clone(), flush, out);
                if lowered_to < run.end {
                    return lowered_to;
                }
            }
            start = run.end;
        }
        start
    }

    /// Lowers a run of brief launches to graphs where it has been seen before, and to merged
    /// launches elsewhere. Returns where it stopped.
    fn batch_run(&mut self, run: Range<usize>, flush: Flush, out: &mut Lowered) -> usize {
        self.group(run.clone());
        if run.len() >= TASKS_PER_MERGE * self.scratch.group_count() {
            self.emit_groups(run.start, out);
            return run.end;
        }
        let (mut unlowered, mut start) = (run.start, run.start);
        while run.end - start >= if flush == Flush::No { MAX_NODES } else { MIN_NODES } {
            let (end, graph) = self.next_graph(start..run.end, flush, out);
            if let Some(graph) = graph {
                self.emit_merged(unlowered..start, out);
                self.emit_stretch(start..end, graph, out);
                unlowered = end;
            }
            start = end;
        }
        let end = if flush == Flush::No { start } else { run.end };
        self.emit_merged(unlowered..end, out);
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
            let graph = self.look_up(rest.clone(), flush == Flush::Wait, out);
            if graph.is_some() || flush == Flush::Wait || rest.len() < 2 * MIN_NODES {
                return (rest.end, graph);
            }
        }
        // Cutting at the least hash, as rsync cuts files, puts the cuts at the same points of a
        // loop each time round, whatever its period and wherever a deviation has left it.
        let longest = MAX_NODES.min(1 << rest.len().ilog2());
        let ends = (rest.start + longest / 2..rest.start + longest).rev();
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
                .push(self.timings.class(entry.class?).kernel, inside.map(|dep| dep as u32));
        }
        self.graphs.look_up(recurs, &mut out.evicted_graphs)
    }

    fn emit_merged(&mut self, stretch: Range<usize>, out: &mut Lowered) {
        self.group(stretch.clone());
        self.emit_groups(stretch.start, out);
    }

    fn emit_groups(&mut self, first: usize, out: &mut Lowered) {
        let mut scratch = std::mem::take(&mut self.scratch);
        let mut members = std::mem::take(&mut out.members);
        let groups: SmallVec<[Range<usize>; 64]> = scratch.arrange(first, &mut members).collect();
        (self.scratch, out.members) = (scratch, members);
        groups.into_iter().for_each(|group| self.emit(group, Form::Batch, out));
    }

    fn emit_stretch(&mut self, stretch: Range<usize>, form: Form, out: &mut Lowered) {
        let start = out.members.len();
        out.members.extend(stretch.start as u32..stretch.end as u32);
        self.emit(start..out.members.len(), form, out);
    }

    fn emit(&mut self, members: Range<usize>, form: Form, out: &mut Lowered) {
        let form = if members.len() == 1 { Form::Single } else { form };
        let indices = &out.members[members.clone()];
        let entries = || indices.iter().map(|&index| &self.window[index as usize]);
        let (mut needs, mut total) = (self.streams.no_needs(), 0);
        for entry in entries() {
            total += entry.nanos.unwrap_or(0);
            // Dependencies within the unit have no place yet.
            for &dep in &self.deps[entry.deps.clone()] {
                if let Some(place) = self.tracked.get(dep).and_then(|tracked| tracked.place) {
                    needs.add(place);
                }
            }
        }

        let first = &self.window[indices[0] as usize];
        let (lane, brief, count) = (first.lane, self.is_brief(first.nanos), members.len() as u64);
        let nanos = match (&form, self.batching) {
            (Form::Single, _) => first.nanos,
            (Form::Batch, Batching::Sequences) => Some(total),
            (Form::Batch, _) => first.nanos,
            (Form::Graph { .. }, _) => {
                Some(total.saturating_sub(count * TIMING_NANOS) + count * NODE_NANOS)
            }
        };
        let sample = if form == Form::Single {
            first.class.filter(|&class| self.timings.wants_sample(class, brief)).map(Sample::Launch)
        } else {
            self.batched_since_sample += members.len();
            (self.batched_since_sample >= CHECK_EVERY).then(|| {
                self.batched_since_sample = 0;
                let mut classes: Vec<_> = entries().filter_map(|entry| entry.class).collect();
                classes.dedup();
                Sample::Batch { classes, expected: total }
            })
        };

        let (waits, marked) = (SmallVec::new(), false);
        let unit = Unit {
            form,
            members: members.clone(),
            stream: 0,
            position: 0,
            waits,
            marked,
            nanos,
            brief,
            sample,
        };
        let place = self.streams.place(unit, lane, &needs, out);
        let first_seq = self.first_seq();
        for &index in &out.members[members] {
            let tracked = self.tracked.get_mut(first_seq + u64::from(index));
            tracked.expect("the window's entries are tracked").place = Some(place);
        }
    }
}
