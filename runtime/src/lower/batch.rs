//! Decides which instructions of the window share a driver call.

use std::ops::Range;

use super::graphs::MAX_NODES;
use super::{Batching, Flush, Form, Lowered, Lowerer, Nanos, TINY_NANOS};

/// Fewer launches than this are as quick without a graph.
fn min_nodes() -> usize {
    crate::backend::cuda::xn("MIN").unwrap_or(3) as usize
}
/// Graphs for any launches come in every length below this, and in powers of two from here on.
const EXACT_LENGTHS: usize = 32;

impl Lowerer {
    /// Emits units for a prefix of the window, and returns its length.
    pub(super) fn batch(&mut self, flush: Flush, out: &mut Lowered) -> usize {
        let mut start = 0;
        while let Some(first) = self.window.get(start) {
            let alike = self.window[start..]
                .iter()
                .take_while(|entry| entry.batchable && entry.behind == first.behind);
            let (len, nanos) = alike
                .fold((0, 0), |(len, nanos), entry| (len + 1, nanos + entry.nanos.unwrap_or(0)));
            let run = start..start + len.max(1);
            let flush = if run.end == self.window.len() { flush } else { Flush::Wait };
            if run.len() == 1 || self.batching == Batching::Sequences {
                let members = push_members(run.clone(), out);
                self.emit(members, Form::Batch, out);
            } else {
                let lowered_to =
                    self.batch_run(run.clone(), nanos <= len as Nanos * TINY_NANOS, flush, out);
                if lowered_to < run.end {
                    return lowered_to;
                }
            }
            start = run.end;
        }
        start
    }

    /// Lowers a run of brief launches, and returns where it stopped.
    fn batch_run(
        &mut self,
        run: Range<usize>,
        tiny: bool,
        flush: Flush,
        out: &mut Lowered,
    ) -> usize {
        self.group(run.clone());
        // A merged node costs a graph about twice what a plain one does.
        if !tiny || run.len() >= 2 * self.scratch.group_count() {
            let groups = self.scratch.arrange(run.start, &mut out.members);
            match tiny && !crate::backend::cuda::x("NOGG") {
                true => self.emit_in_line(&groups, out),
                false => groups.into_iter().for_each(|group| self.emit(group, Form::Batch, out)),
            }
            return run.end;
        }
        let (mut unlowered, mut start) = (run.start, run.start);
        while run.end - start >= if flush == Flush::No { MAX_NODES } else { min_nodes() }
            && !crate::backend::cuda::x("NOEXACT")
        {
            let (end, graph) = self.next_graph(start..run.end, flush, out);
            if let Some(graph) = graph {
                self.emit_unmerged(unlowered..start, out);
                let members = push_members(start..end, out);
                self.emit(members, graph, out);
                unlowered = end;
            }
            start = end;
        }
        let end =
            if flush == Flush::No && !crate::backend::cuda::x("NOEXACT") { start } else { run.end };
        self.emit_unmerged(unlowered..end, out);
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

    fn emit_unmerged(&mut self, stretch: Range<usize>, out: &mut Lowered) {
        let singles: Vec<_> = push_members(stretch, out).map(|member| member..member + 1).collect();
        self.emit_in_line(&singles, out);
    }

    /// Emits consecutive groups of tiny launches as straight-line graphs, whose nodes take any kernel.
    fn emit_in_line(&mut self, mut groups: &[Range<usize>], out: &mut Lowered) {
        while !groups.is_empty() {
            let len = if groups.len() < EXACT_LENGTHS {
                groups.len()
            } else {
                MAX_NODES.min(1 << groups.len().ilog2())
            };
            let line;
            (line, groups) = groups.split_at(len);
            let members = line[0].start..line[len - 1].end;
            let entry = |group: &Range<usize>| &self.window[out.members[group.start] as usize];
            let kernels = line
                .iter()
                .filter_map(|group| Some(self.timings.class(entry(group).class?).kernel));
            self.graphs.shape.set_line(
                entry(&line[0]).behind.is_some(),
                members.len() > len,
                kernels,
            );
            match (len >= min_nodes())
                .then(|| self.graphs.look_up(true, &mut out.evicted_graphs))
                .flatten()
            {
                Some(mut graph) => {
                    if let Form::Graph { node_lengths, .. } = &mut graph
                        && members.len() > len
                    {
                        node_lengths.extend(line.iter().map(|group| group.len()));
                    }
                    self.emit(members, graph, out);
                }
                None => line.iter().for_each(|group| self.emit(group.clone(), Form::Batch, out)),
            }
        }
    }
}

fn push_members(stretch: Range<usize>, out: &mut Lowered) -> Range<usize> {
    let start = out.members.len();
    out.members.extend(stretch.start as u32..stretch.end as u32);
    start..out.members.len()
}
