//! Lowers a whole recorded program to the nodes and edges of one graph.
//!
//! Brief launches of one level are merged. The nodes are then spread over *lanes*, as if those were
//! streams, which keeps the graph narrow and lets the native commands of a lane share its state.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::batch::OWN_NODE_NANOS;
use super::streams::{MAX_POOL, Needs, Place, Streams};
use super::{Form, Item, Lane, Lowered, Lowerer, Nanos, TINY_NANOS, UNKNOWN_NANOS, Unit};

/// The driver runs two branches of tiny kernels side by side well, but a tangle slower than a line.
const TINY_LANES: usize = 2;

pub(crate) struct ProgramNode {
    /// Independent launches of one kernel, or any one step.
    pub(crate) steps: Vec<usize>,
    pub(crate) is_brief: bool,
    pub(crate) lane: usize,
}

pub(crate) struct ProgramGraph {
    pub(crate) nodes: Vec<ProgramNode>,
    /// From earlier nodes to later ones, without the implied ones.
    pub(crate) edges: Vec<(u32, u32)>,
    /// How long it should take.
    pub(crate) nanos: Nanos,
}

struct Group {
    steps: Vec<usize>,
    level: usize,
    /// The latest long step among itself and its ancestors.
    long: Option<usize>,
    lane: Lane,
    nanos: Nanos,
    is_brief: bool,
    before: Vec<usize>,
    after: Vec<usize>,
}

impl Lowerer {
    /// Each step comes with the earlier ones that it depends on.
    pub(crate) fn lower_program(&self, steps: &[(Item, &[usize])]) -> ProgramGraph {
        let mut groups = self.group_steps(steps);
        let are_tiny = groups.iter().all(|group| group.is_brief && group.nanos <= TINY_NANOS);
        if are_tiny {
            groups.iter_mut().for_each(|group| group.nanos = OWN_NODE_NANOS as Nanos);
        }
        let lanes = if are_tiny { TINY_LANES } else { MAX_POOL };
        let (order, nanos) = order_by_start(&groups, lanes);

        let (mut streams, mut out) = (Streams::new(lanes, true), Lowered::default());
        let mut places = vec![Place::default(); groups.len()];
        let mut on_lane = vec![Vec::new(); streams.count()];
        let mut graph = ProgramGraph { nodes: Vec::new(), edges: Vec::new(), nanos };
        for (node, index) in (0u32..).zip(order) {
            let group = &mut groups[index];
            let mut needs = Needs::default();
            group.before.iter().for_each(|&before| needs.add(places[before]));
            let unit = Unit::unplaced(Form::Single, 0..0, Some(group.nanos), group.is_brief, None);
            places[index] = streams.place(unit, group.lane, false, &needs, &mut out);
            let unit = out.units.last().expect("it was just placed");
            let before = streams.direct_predecessors(unit);
            graph.edges.extend(before.map(|(lane, at)| (on_lane[lane][at as usize - 1], node)));
            on_lane[unit.stream].push(node);
            let steps = std::mem::take(&mut group.steps);
            graph.nodes.push(ProgramNode { steps, is_brief: group.is_brief, lane: unit.stream });
        }
        graph
    }

    fn group_steps(&self, steps: &[(Item, &[usize])]) -> Vec<Group> {
        let (mut groups, mut group_of) = (Vec::<Group>::new(), Vec::<usize>::new());
        let mut open = FxHashMap::default();
        for (step, &(item, deps)) in steps.iter().enumerate() {
            let before: Vec<_> = deps.iter().map(|&dep| group_of[dep]).collect();
            let level = before.iter().map(|&group| groups[group].level + 1).max().unwrap_or(0);
            let behind = before.iter().filter_map(|&group| groups[group].long).max();
            let (class, lane, nanos) = self.describe(item);
            let class = class.filter(|_| self.is_brief(nanos)).map(|id| self.timings.class(id));
            let key = class.map(|class| (level, behind, class.family));
            let limit = class.map_or(1, |class| usize::from(class.kernel.merge_limit));
            let joined =
                open.get(&key).copied().filter(|&group: &usize| groups[group].steps.len() < limit);
            let index = joined.unwrap_or(groups.len());
            if joined.is_none() {
                open.insert(key, index);
                groups.push(Group {
                    steps: Vec::new(),
                    level,
                    long: if self.is_brief(nanos) { behind } else { Some(step) },
                    lane,
                    nanos: 1,
                    is_brief: class.is_some_and(|class| class.kernel.origin.is_kernel()),
                    before: Vec::new(),
                    after: Vec::new(),
                });
            }
            before.iter().for_each(|&group| groups[group].after.push(index));
            let group = &mut groups[index];
            group.steps.push(step);
            group.nanos = group.nanos.max(nanos.unwrap_or(UNKNOWN_NANOS));
            group.before.extend(before);
            group_of.push(index);
        }
        groups
    }
}

/// Plays the groups through on this many lanes, always starting the ready one with the longest way
/// left to the end. Returns their order and the total time.
///
/// In submission order, the critical path would queue behind work that could have waited.
fn order_by_start(groups: &[Group], lanes: usize) -> (Vec<usize>, Nanos) {
    let mut deepest_first: Vec<_> = (0..groups.len()).collect();
    deepest_first.sort_by_key(|&group| Reverse(groups[group].level));
    let mut way_left = vec![0; groups.len()];
    for group in deepest_first {
        let longest = groups[group].after.iter().map(|&next| way_left[next]).max();
        way_left[group] = groups[group].nanos + longest.unwrap_or(0);
    }

    let ranked = |group: usize| (way_left[group], Reverse(group));
    let mut unfinished: Vec<_> = groups.iter().map(|group| group.before.len()).collect();
    let mut ready: BinaryHeap<_> =
        (0..groups.len()).filter(|&group| unfinished[group] == 0).map(ranked).collect();
    let (mut order, mut running, mut now) = (Vec::new(), BinaryHeap::new(), 0);
    loop {
        while running.len() < lanes
            && let Some((_, Reverse(group))) = ready.pop()
        {
            order.push(group);
            running.push(Reverse((now + groups[group].nanos, group)));
        }
        let Some(Reverse((end, group))) = running.pop() else { return (order, now) };
        now = end;
        for &next in &groups[group].after {
            unfinished[next] -= 1;
            ready.extend((unfinished[next] == 0).then(|| ranked(next)));
        }
    }
}
