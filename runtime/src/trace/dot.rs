//! Renders the graph for Graphviz. Users' text goes only into labels, which petgraph escapes.

use petgraph::dot::{Config, Dot};

use super::{Dependency, Dispatch, Step, StepKind, TaskGraph};
use crate::hazard::Hazard;

/// One for each stream, round and round.
const STREAM_COLOURS: [&str; 10] = [
    "#cfe3f7", "#fde0bf", "#d3edcf", "#f8d0d0", "#e1d7f0", "#ecdcd3", "#f9dcee", "#f0f0bf",
    "#c9eef0", "#e0e0e0",
];

pub(super) fn render(tasks: &TaskGraph) -> String {
    let graph = &tasks.graph;
    let labels =
        graph.map(|_, step| step_label(step), |_, dependency| dependency_label(dependency));
    let edge_style = |_, edge: petgraph::graph::EdgeReference<'_, String>| {
        dependency_style(&graph[petgraph::visit::EdgeRef::id(&edge)]).to_owned()
    };
    let node_style = |_, (index, _)| step_style(&graph[index]);
    let body =
        Dot::with_attr_getters(&labels, &[Config::GraphContentOnly], &edge_style, &node_style);
    let note = match tasks.dropped {
        0 => String::new(),
        dropped => format!("    label = \"{dropped} later steps were not recorded\"\n"),
    };
    let defaults = "    node [ fontname = \"sans-serif\" ]\n    edge [ fontname = \"sans-serif\", fontsize = 10 ]\n";
    format!("digraph {{\n{defaults}{note}{body}}}\n")
}

/// Graphviz reads `&amp;` and its kin in any label, and cannot take control characters.
fn literal(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace(|character: char| character.is_control() && character != '\n', "\u{fffd}")
}

fn step_label(step: &Step) -> String {
    let verb = match step.kind {
        StepKind::Upload => "upload ",
        StepKind::Download => "download ",
        StepKind::Zero => "zero ",
        StepKind::Chunk => "part of ",
        StepKind::Refused => "refused: ",
        _ => "",
    };
    let place = match (step.stream, step.kind) {
        (Some((stream, Dispatch::Merged)), _) => format!("stream {stream}, merged\n"),
        (Some((stream, Dispatch::Graph)), _) => format!("stream {stream}, in a graph\n"),
        (Some((stream, _)), _) => format!("stream {stream}\n"),
        (None, StepKind::HostTask | StepKind::Guard) => "host\n".into(),
        (None, _) => String::new(),
    };
    literal(&format!(
        "{verb}{}\n{}:{}\n{place}",
        step.name,
        step.location.file(),
        step.location.line()
    ))
}

fn step_style(step: &Step) -> String {
    let outline = match step.kind {
        StepKind::Upload | StepKind::Download | StepKind::Zero => "filled,dashed",
        StepKind::HostTask | StepKind::Guard => "filled",
        _ => "filled,rounded",
    };
    let colour =
        step.stream.map_or("white", |(stream, _)| STREAM_COLOURS[stream % STREAM_COLOURS.len()]);
    format!("shape = box, style = \"{outline}\", fillcolor = \"{colour}\"")
}

fn dependency_label(dependency: &Dependency) -> String {
    let Dependency::Hazard { hazard, buffer, range } = dependency else { return String::new() };
    let hazard = match hazard {
        Hazard::ReadAfterWrite => "RAW",
        Hazard::WriteAfterRead => "WAR",
        Hazard::WriteAfterWrite => "WAW",
    };
    literal(&format!("{hazard} {buffer}{range}"))
}

fn dependency_style(dependency: &Dependency) -> &'static str {
    match dependency {
        Dependency::Hazard { hazard: Hazard::ReadAfterWrite, .. } => "",
        Dependency::Hazard { .. } => "color = firebrick, fontcolor = firebrick",
        Dependency::Order => "color = steelblue",
        Dependency::Data => "style = dashed, color = gray50",
    }
}
