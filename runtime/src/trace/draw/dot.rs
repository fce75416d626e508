//! Renders a diagram for Graphviz. Users' text goes only into labels, which petgraph escapes.

use petgraph::dot::{Config, Dot};
use petgraph::graph::{DiGraph, EdgeReference, NodeIndex};
use petgraph::visit::EdgeRef;

use super::{Arrow, Diagram};

/// Graphviz reads `&amp;` and its kin in any label.
fn label(lines: &[String]) -> String {
    lines.iter().map(|line| line.replace('&', "&amp;") + "\n").collect()
}

/// The boxes and frames within a frame.
fn cluster(diagram: &Diagram, frame: usize) -> String {
    let boxes = (0..diagram.boxes.len()).filter(|&it| diagram.boxes[it].frame == Some(frame));
    let inner = (0..diagram.frames.len()).filter(|&it| diagram.frames[it].parent == Some(frame));
    let content = boxes.map(|it| it.to_string()).chain(inner.map(|it| cluster(diagram, it)));
    format!(
        "subgraph cluster_{frame} {{ label = \"{}\"; labeljust = l; style = \"rounded,dashed\"; {} }}",
        diagram.frames[frame].label,
        Vec::from_iter(content).join("; ")
    )
}

pub(in crate::trace) fn render(diagram: &Diagram) -> String {
    let mut graph = DiGraph::new();
    diagram.boxes.iter().for_each(|shape| _ = graph.add_node(label(&shape.lines)));
    for Arrow { from, to, lines, .. } in &diagram.arrows {
        graph.add_edge(NodeIndex::new(*from), NodeIndex::new(*to), label(lines));
    }
    let edge_style = |_, edge: EdgeReference<'_, String>| {
        let Arrow { from, to, reason, .. } = diagram.arrows[edge.id().index()];
        let next_round = if to < from { ", style = dashed, constraint = false" } else { "" };
        format!("color = {0}, fontcolor = {0}{next_round}", reason.colour())
    };
    let node_style = |_, (node, _): (NodeIndex, _)| {
        format!("fillcolor = \"{}\"", diagram.boxes[node.index()].colour)
    };
    let body =
        Dot::with_attr_getters(&graph, &[Config::GraphContentOnly], &edge_style, &node_style);
    let outermost = (0..diagram.frames.len()).filter(|&it| diagram.frames[it].parent.is_none());
    let clusters = String::from_iter(outermost.map(|it| format!("    {}\n", cluster(diagram, it))));
    let notes = diagram.notes.join("\\n");
    format!(
        "digraph {{\n    graph [ fontname = \"sans-serif\", label = \"{notes}\" ]\n    \
         node [ fontname = \"sans-serif\", shape = box, style = \"filled,rounded\" ]\n    \
         edge [ fontname = \"sans-serif\", fontsize = 10 ]\n{body}{clusters}}}\n"
    )
}
