//! Remembers the shapes of recent stretches, and names a graph for those that recur.
//!
//! A shape is the kernels and the edges among them. Arguments, buffers and launch sizes are patched
//! at each replay, so they are no part of it.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use petgraph::adj::UnweightedList;
use petgraph::algo::tred::dag_transitive_reduction_closure;
use petgraph::visit::{EdgeRef, IntoEdgeReferences};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Form, KernelTraits, Origin};
use crate::ir::KernelId;

pub(crate) const MAX_NODES: usize = 256;
const MAX_GRAPHS: usize = 256;
/// A graph is built once going without it has cost about as much: 5 µs a node. A line saves some
/// 2 µs a node each time, and a graph of its own about 1 µs more.
const SIGHTINGS_FOR_LINE: i32 = 3;
const SIGHTINGS_FOR_OWN_GRAPH: i32 = 6;
/// Further sightings before a graph that the device rejected is tried again.
const SIGHTINGS_AFTER_REJECTION: i32 = 16;
const SIGHTING_SLOTS: usize = 1024;
/// A graph used within this many lookups is kept, so a loop too long for the cache does not thrash.
const EVICTION_AGE: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct GraphId(pub(crate) u64);

impl GraphId {
    /// Apart from those that the cache gives.
    pub(crate) fn of_program(program: u64) -> Self {
        Self(program | 1 << 63)
    }
}

const BEHIND_LONG_TASK: u32 = 1;
const LINE: u32 = 2;
const CAN_FAULT: u32 = 4;
/// A foreign kernel does not wait for its predecessors itself, so it needs edges that do.
const HAS_FOREIGN: u32 = 8;

/// Flags, then for each node its kernel, its number of predecessors, and those. A [`LINE`] has only
/// its length.
#[derive(Default)]
pub(super) struct Shape(Vec<u32>);

impl Shape {
    /// Launches of one graph take turns, so work behind a long task gets graphs of its own.
    pub(super) fn restart(&mut self, behind_long_task: bool) {
        self.0.clear();
        self.0.push(u32::from(behind_long_task) * BEHIND_LONG_TASK);
    }

    /// Nodes one after another, which are patched to whatever kernels come.
    pub(super) fn set_line(
        &mut self,
        behind_long_task: bool,
        kernels: impl Iterator<Item = KernelTraits>,
    ) {
        self.restart(behind_long_task);
        self.0.push(0);
        for kernel in kernels {
            self.0[0] |= LINE
                | (u32::from(kernel.can_fault) * CAN_FAULT)
                | (u32::from(kernel.origin == Origin::Foreign) * HAS_FOREIGN);
            self.0[1] += 1;
        }
    }

    #[inline]
    pub(super) fn push(&mut self, kernel: KernelId, predecessors: impl Iterator<Item = u32>) {
        self.0.extend([kernel.0, 0]);
        let start = self.0.len();
        self.0.extend(predecessors);
        self.0[start - 1] = (self.0.len() - start) as u32;
    }

    fn is_line(&self) -> bool {
        self.0[0] & LINE != 0
    }

    /// The edges to build, without the implied ones.
    fn edges(&self) -> Vec<(u32, u32)> {
        let line = |len: usize| (1..len as u32).map(|node| (node - 1, node)).collect();
        if self.is_line() {
            return line(self.0[1] as usize);
        }
        let mut graph = UnweightedList::<u32>::new();
        let (mut rest, mut degrees) = (&self.0[1..], Vec::new());
        while let [_kernel, count, tail @ ..] = rest {
            let (node, predecessors) = (graph.add_node(), &tail[..*count as usize]);
            for &predecessor in BTreeSet::from_iter(predecessors) {
                graph.add_edge(predecessor, node, ());
            }
            degrees.push([0, 0]);
            rest = &tail[predecessors.len()..];
        }
        let (reduced, _) = dag_transitive_reduction_closure(&graph);
        let edges: Vec<_> =
            reduced.edge_references().map(|edge| (edge.source(), edge.target())).collect();
        for &(from, to) in &edges {
            degrees[from as usize][0] += 1;
            degrees[to as usize][1] += 1;
        }
        // The driver runs two branches side by side well, but a tangle slower than a line.
        let roots = degrees.iter().filter(|[_, incoming]| *incoming == 0).count();
        let is_narrow = roots <= 2 && degrees.as_flattened().iter().all(|&degree| degree <= 2);
        if is_narrow { edges } else { line(degrees.len()) }
    }
}

struct Cached {
    id: GraphId,
    last_used: u64,
}

#[derive(Default)]
pub(super) struct GraphCache {
    pub(super) shape: Shape,
    graphs: FxHashMap<Vec<u32>, Cached>,
    /// Hashes of shapes without a graph, and how often each was seen.
    sightings: FxHashMap<u64, i32>,
    lookups: u64,
}

impl GraphCache {
    /// The graph for `self.shape`, if it has or has now earned one. Only shapes that are likely to
    /// `recur` count towards that.
    pub(super) fn look_up(&mut self, recur: bool, evicted: &mut Vec<GraphId>) -> Option<Form> {
        self.lookups += 1;
        if let Some(cached) = self.graphs.get_mut(&self.shape.0) {
            cached.last_used = self.lookups;
            return Some(Form::Graph { id: cached.id, edges: None });
        }
        if !recur {
            return None;
        }
        if self.sightings.len() >= SIGHTING_SLOTS {
            self.sightings.clear();
        }
        let hash = FxBuildHasher.hash_one(&self.shape.0);
        let sightings = self.sightings.entry(hash).or_default();
        *sightings = sightings.saturating_add(1);
        let needed =
            if self.shape.is_line() { SIGHTINGS_FOR_LINE } else { SIGHTINGS_FOR_OWN_GRAPH };
        if *sightings < needed {
            return None;
        }
        if self.graphs.len() == MAX_GRAPHS {
            let oldest = self.graphs.values().map(|cached| cached.last_used).min()?;
            if self.lookups - oldest < EVICTION_AGE {
                return None;
            }
            evicted.extend(
                self.graphs
                    .extract_if(|_, cached| cached.last_used == oldest)
                    .map(|(_, cached)| cached.id),
            );
        }
        self.sightings.remove(&hash);
        let id = GraphId(self.lookups);
        self.graphs.insert(self.shape.0.clone(), Cached { id, last_used: self.lookups });
        Some(Form::Graph { id, edges: Some(self.shape.edges()) })
    }

    /// Forgets a graph, whose shape must then earn one anew.
    pub(super) fn reject(&mut self, id: GraphId) {
        for (shape, _) in self.graphs.extract_if(|_, cached| cached.id == id) {
            self.sightings.insert(FxBuildHasher.hash_one(&shape), -SIGHTINGS_AFTER_REJECTION);
        }
    }
}
