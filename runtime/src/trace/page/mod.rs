//! Renders the model as one page: markup, style, script and data in a file that needs nothing else.
//!
//! `data.js` gives the types of what is embedded here.

use std::collections::BTreeSet;

use miniserde::{Serialize, json};
use rustc_hash::FxHashMap;

use super::draw::{Diagram, svg};
use super::summary::Figure;
use super::timeline::{Blocker, Slot, Timeline, nanos};
use super::words::Palette;
use super::{Dependency, Lane, Run, Step, TaskGraph};
use crate::hazard::Hazard;
use crate::lower::Nanos;

/// In the order that they run.
const SCRIPTS: [&str; 8] = [
    include_str!("data.js"),
    include_str!("dom.js"),
    include_str!("axis.js"),
    include_str!("timeline.js"),
    include_str!("graph.js"),
    include_str!("details.js"),
    include_str!("compare.js"),
    include_str!("main.js"),
];
/// A browser is slow with more, and the page then shows only a task's neighbours.
const MOST_BOXES: usize = 2000;

/// Texts by number, so that each is in the page once.
#[derive(Default)]
struct Texts {
    numbers: FxHashMap<String, usize>,
    all: Vec<String>,
}

impl Texts {
    fn number(&mut self, text: &str) -> usize {
        self.numbers.get(text).copied().unwrap_or_else(|| {
            self.numbers.insert(text.into(), self.all.len());
            self.all.push(text.into());
            self.all.len() - 1
        })
    }
}

/// Steps, runs and edges are many, so they are rows of numbers. A step's come with those of its accessors.
type StepRow = ([Option<u64>; 10], Vec<[u64; 4]>);

/// A run's numbers come with the kind of its blocker, and that one's run and edge if it has them.
type RunRow = ([Option<u64>; 11], (&'static str, Vec<usize>));

#[derive(Serialize)]
struct LaneRow {
    title: String,
    #[serde(rename = "isProgram")]
    is_program: bool,
    device: Option<usize>,
}

#[derive(Serialize)]
struct Data {
    program: Option<String>,
    devices: Vec<String>,
    timed: bool,
    dropped: Option<String>,
    figures: Vec<Figure>,
    shares: Vec<(&'static str, Nanos)>,
    findings: Vec<(String, usize)>,
    lanes: Vec<LaneRow>,
    #[serde(rename = "criticalRuns")]
    critical_runs: Vec<usize>,
    #[serde(rename = "criticalSteps")]
    critical_steps: Vec<usize>,
    steps: Vec<StepRow>,
    edges: Vec<[usize; 5]>,
    runs: Vec<RunRow>,
    texts: Vec<String>,
    picture: Option<String>,
}

fn steps(tasks: &TaskGraph, boxes: &[Option<usize>], texts: &mut Texts) -> Vec<StepRow> {
    let palette = Palette::of(tasks);
    let row = |(step, &place): (&Step, &Option<usize>)| {
        let mut number = |text: &str| texts.number(text) as u64;
        let accessors = step
            .accessors
            .iter()
            .map(|it| [number(&it.buffer), number(&it.range), it.usage as u64, it.bytes]);
        let accessors = accessors.collect();
        let words = [&step.title(), step.kind.noun(), &step.source(), palette.colour(step)];
        let [title, kind, source, colour] = words.map(|text| Some(number(text)));
        let indices = [step.run, step.cause.map(|cause| cause.index()), place];
        let [run, cause, place] = indices.map(|index| index.map(|index| index as u64));
        let (submitted, bytes) = (step.submitted.map(nanos), Some(step.bytes()));
        let error = step.error.as_deref().map(number);
        ([title, kind, source, colour, run, cause, place, submitted, bytes, error], accessors)
    };
    tasks.graph.node_weights().zip(boxes).map(row).collect()
}

fn edges(tasks: &TaskGraph, texts: &mut Texts) -> Vec<[usize; 5]> {
    let row = |edge: &petgraph::graph::Edge<Dependency>| {
        let kind = match edge.weight {
            Dependency::Hazard { hazard: Hazard::ReadAfterWrite, .. } => 0,
            Dependency::Hazard { hazard: Hazard::WriteAfterRead, .. } => 1,
            Dependency::Hazard { hazard: Hazard::WriteAfterWrite, .. } => 2,
            Dependency::Order => 3,
            Dependency::Data => 4,
        };
        let [buffer, range] = match &edge.weight {
            Dependency::Hazard { buffer, range, .. } => [buffer, range].map(|it| texts.number(it)),
            _ => [texts.number(""); 2],
        };
        [edge.source().index(), edge.target().index(), kind, buffer, range]
    };
    tasks.graph.raw_edges().iter().map(row).collect()
}

fn runs(timeline: &Timeline, lanes: &[Lane], texts: &mut Texts) -> Vec<RunRow> {
    let row = |(run, slot): (&Run, &Slot)| {
        let words = [&timeline.tasks.run_title(run), run.dispatch.noun()];
        let [title, batch] = words.map(|text| texts.number(text));
        let lane = lanes.partition_point(|&lane| lane < run.lane);
        let [title, batch, lane, row, measured] =
            [title, batch, lane, slot.row, run.times.is_some().into()].map(|it| Some(it as u64));
        let [start, end, ready] = [slot.span.start, slot.span.end, slot.ready].map(Some);
        let issued = run.issued.as_ref().map(|issued| nanos(issued.start));
        let previous = run.previous.map(|run| run as u64);
        let blocker = match slot.blocker {
            Blocker::Nothing => ("nothing", vec![]),
            Blocker::Submission => ("submission", vec![]),
            Blocker::Dependency(link) => ("dependency", vec![link.run, link.edge.index()]),
            Blocker::StreamOrder(run) => ("stream", vec![run]),
        };
        (
            [
                title,
                batch,
                lane,
                row,
                measured,
                start,
                end,
                ready,
                issued,
                slot.slow_call,
                previous,
            ],
            blocker,
        )
    };
    timeline.runs().map(row).collect()
}

fn data(tasks: &TaskGraph) -> Data {
    let (timeline, mut texts) = (Timeline::of(tasks), Texts::default());
    let (diagram, boxes) = Diagram::with_places(tasks);
    let lanes = Vec::from_iter(BTreeSet::from_iter(tasks.runs.iter().map(|run| run.lane)));
    let lane = |&lane: &Lane| LaneRow {
        title: tasks.lane_title(lane),
        is_program: matches!(lane, Lane::Waits | Lane::Guards),
        device: lane.device(),
    };
    let program = std::env::current_exe().ok();
    Data {
        program: program.and_then(|path| Some(path.file_stem()?.display().to_string())),
        devices: tasks.devices.clone(),
        timed: tasks.is_timed,
        dropped: tasks.dropped_note(),
        figures: timeline.figures(),
        shares: timeline.critical_shares(),
        findings: timeline.findings().into_iter().map(|it| (it.text, it.step.index())).collect(),
        lanes: lanes.iter().map(lane).collect(),
        critical_runs: timeline.critical.clone(),
        critical_steps: timeline.critical_steps().into_iter().map(|step| step.index()).collect(),
        steps: steps(tasks, &boxes, &mut texts),
        edges: edges(tasks, &mut texts),
        runs: runs(&timeline, &lanes, &mut texts),
        texts: texts.all,
        picture: (diagram.boxes.len() <= MOST_BOXES).then(|| svg::render(&diagram)),
    }
}

pub(super) fn render(tasks: &TaskGraph) -> String {
    // Only a `<` can end a script early, and in JSON it occurs only within strings.
    let data = json::to_string(&data(tasks)).replace('<', "\\u003c");
    format!(
        "{markup}<style>\n{style}</style>\n<script id=\"data\" type=\"application/json\">{data}</script>\n<script>\n{script}</script>\n",
        markup = include_str!("page.html"),
        style = include_str!("page.css"),
        script = SCRIPTS.concat(),
    )
}
