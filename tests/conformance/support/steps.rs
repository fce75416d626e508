//! Questions about a recorded graph.

use anabranch::petgraph::algo::has_path_connecting;
use anabranch::petgraph::graph::NodeIndex;
use anabranch::{Dependency, Hazard, Step, StepKind, TaskGraph};

pub(crate) struct Steps(pub(crate) TaskGraph);

impl Steps {
    #[track_caller]
    fn index(&self, name: &str) -> NodeIndex {
        let graph = self.0.graph();
        let found = graph.node_indices().find(|&index| graph[index].name == name);
        found.unwrap_or_else(|| panic!("no step is named {name}"))
    }

    pub(crate) fn named(&self, name: &str) -> &Step {
        &self.0.graph()[self.index(name)]
    }

    pub(crate) fn count(&self, kind: StepKind) -> usize {
        self.0.graph().node_weights().filter(|step| step.kind == kind).count()
    }

    pub(crate) fn precedes(&self, earlier: &str, later: &str) -> bool {
        has_path_connecting(self.0.graph(), self.index(earlier), self.index(later), None)
    }

    /// Each with its buffer and range, as in `x[0..4]`.
    pub(crate) fn hazards(&self, earlier: &str, later: &str) -> Vec<(Hazard, String)> {
        let edges = self.0.graph().edges_connecting(self.index(earlier), self.index(later));
        let hazards = edges.filter_map(|edge| match edge.weight() {
            Dependency::Hazard { hazard, buffer, range } => {
                Some((*hazard, format!("{buffer}{range}")))
            }
            _ => None,
        });
        hazards.collect()
    }
}
