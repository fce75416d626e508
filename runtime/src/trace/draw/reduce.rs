//! Transitive reduction in linear memory, and in about linear time where most edges are short.
//!
//! petgraph's builds the whole closure, which a chain of 100,000 tasks cannot afford.

/// Removes from each node's predecessors those that it reaches through another. Predecessors must
/// be earlier nodes.
pub(super) fn reduce(before: &mut [Vec<usize>]) {
    const BLOCK: usize = u128::BITS as usize;
    let mut last_target = vec![0; before.len().div_ceil(BLOCK)];
    for (node, earlier) in before.iter().enumerate() {
        earlier.iter().for_each(|&from| last_target[from / BLOCK] = node);
    }
    // Each sweep settles the edges from one block: a node's bits are its ancestors in that block.
    let mut ancestors = vec![0u128; before.len()];
    for (first, last) in (0..).step_by(BLOCK).zip(last_target) {
        let bit = |node: usize| {
            if (first..first + BLOCK).contains(&node) { 1 << (node - first) } else { 0 }
        };
        for node in first..=last {
            let swept = before[node].iter().filter(|&&from| from >= first);
            let (implied, direct) = swept.fold((0, 0), |(implied, direct), &from| {
                (implied | ancestors[from], direct | bit(from))
            });
            if implied & direct != 0 {
                before[node].retain(|&from| implied & bit(from) == 0);
            }
            ancestors[node] = implied | direct;
        }
    }
}

#[cfg(test)]
mod tests {
    use petgraph::adj::UnweightedList;
    use petgraph::algo::tred::dag_transitive_reduction_closure;
    use petgraph::visit::{EdgeRef, IntoEdgeReferences};

    #[test]
    fn agrees_with_petgraph() {
        let mut rng = fastrand::Rng::with_seed(7);
        for reach in [3, 50, 600] {
            let (mut before, mut graph) = (Vec::new(), UnweightedList::<u32>::new());
            for node in 0..600usize {
                let picks = (0..node.min(3)).map(|_| rng.usize(node.saturating_sub(reach)..node));
                let earlier = Vec::from_iter(std::collections::BTreeSet::from_iter(picks));
                graph.add_node();
                earlier.iter().for_each(|&from| _ = graph.add_edge(from as u32, node as u32, ()));
                before.push(earlier);
            }
            super::reduce(&mut before);
            let mut expected = vec![Vec::new(); before.len()];
            for edge in dag_transitive_reduction_closure(&graph).0.edge_references() {
                expected[edge.target() as usize].push(edge.source() as usize);
            }
            assert_eq!(before, expected);
        }
    }
}
