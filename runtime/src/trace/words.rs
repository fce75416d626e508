//! How all formats put numbers and steps into words, and which colours they give them.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::{Dependency, Dispatch, Lane, Run, Step, StepKind, TaskGraph, Usage};
use crate::hazard::Hazard;
use crate::lower::Nanos;

/// As in `2,000`.
pub(super) fn count(number: impl Into<u64>) -> String {
    let digits = number.into().to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

/// As in `1 task` and `2,000 tasks`.
pub(super) fn several(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", count(number as u64), if number == 1 { "" } else { "s" })
}

fn scaled(mut value: f64, factor: f64, units: [&str; 4]) -> String {
    let mut unit = 0;
    while value >= factor && unit + 1 < units.len() {
        (value, unit) = (value / factor, unit + 1);
    }
    let decimals = usize::from(value < 100.0 && value.fract() != 0.0);
    format!("{value:.decimals$} {}", units[unit])
}

pub(super) fn bytes(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, ["B", "KiB", "MiB", "GiB"])
}

pub(super) fn time(nanos: Nanos) -> String {
    scaled(nanos as f64, 1000.0, ["ns", "µs", "ms", "s"])
}

/// A source line without its folders. Other text stays as it is.
pub(super) fn without_folders(text: &str) -> &str {
    let is_source_line = text
        .rsplit_once(".rs:")
        .is_some_and(|(_, line)| line.starts_with(|it: char| it.is_ascii_digit()));
    text.rsplit(['/', '\\']).next().filter(|_| is_source_line).unwrap_or(text)
}

/// What `compute 7` and `compute 8` have in common.
pub(super) fn without_digits(name: &str) -> Cow<'_, str> {
    let is_digit = |character: char| character.is_ascii_digit();
    if name.contains(is_digit) { name.replace(is_digit, "").into() } else { name.into() }
}

impl Step {
    pub(super) fn source(&self) -> String {
        format!("{}:{}", self.location.file(), self.location.line())
    }

    /// Its name, with a verb if that alone would not say what it does.
    pub(super) fn title(&self) -> String {
        let verb = match self.kind {
            StepKind::Upload => "upload ",
            StepKind::Download => "download ",
            StepKind::WriteBack => "write back ",
            StepKind::Zero => "zero ",
            StepKind::Copy if self.is_inserted() => "copy ",
            StepKind::Chunk => return format!("part of {}", self.name),
            StepKind::Refused => return format!("refused: {}", self.name),
            StepKind::Guard if let [held] = &self.accessors[..] => {
                return format!("{} {}", self.name, without_folders(&held.buffer));
            }
            StepKind::Empty if self.name == "command" => return "command without an action".into(),
            StepKind::Copy if self.name == "copy" => {
                let source = self.accessors.iter().filter(|it| it.usage == Usage::Read);
                let ends = source
                    .take(1)
                    .chain(self.accessors.iter().filter(|it| it.usage != Usage::Read).take(1));
                return format!(
                    "copy {}",
                    Vec::from_iter(ends.map(|it| without_folders(&it.buffer))).join(" → ")
                );
            }
            _ => return self.name.clone(),
        };
        format!("{verb}{}", without_folders(&self.name))
    }
}

impl StepKind {
    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Copy => "copy",
            Self::HostTask => "host task",
            Self::Message => "message",
            Self::Empty => "command without an action",
            Self::Refused => "refused command",
            Self::Barrier => "barrier",
            Self::Wait => "wait",
            Self::Guard => "guard",
            Self::Upload => "upload",
            Self::Download => "download",
            Self::WriteBack => "write-back",
            Self::Zero => "zeroing",
            Self::Chunk => "part of a kernel",
        }
    }
}

impl Dispatch {
    /// What a run of several steps is.
    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Alone => "call",
            Self::WithCopies => "launch with copies",
            Self::Merged => "merged launch",
            Self::Graph => "cached graph",
            Self::Replay => "graph replay",
            Self::InTurn => "series of launches",
        }
    }
}

/// The first `most` different items, and an ellipsis if there are more.
pub(super) fn first_few(items: impl IntoIterator<Item = String>, most: usize) -> Vec<String> {
    let mut few = Vec::new();
    for item in items {
        if !few.contains(&item) {
            if few.len() == most {
                few[most - 1] += ", …";
                break;
            }
            few.push(item);
        }
    }
    few
}

impl TaskGraph {
    /// As in `RAW x[0..4]`, or `RAW x` for all of a buffer, if it is a hazard.
    pub(super) fn label(&self, dependency: &Dependency) -> Option<String> {
        let Dependency::Hazard { hazard, buffer, range } = dependency else { return None };
        let hazard = match hazard {
            Hazard::ReadAfterWrite => "RAW",
            Hazard::WriteAfterRead => "WAR",
            Hazard::WriteAfterWrite => "WAW",
        };
        let range = if self.wholes.contains(&format!("{buffer}{range}")) { "" } else { range };
        Some(format!("{hazard} {}{range}", without_folders(buffer)))
    }

    pub(super) fn run_title(&self, run: &Run) -> String {
        let titles =
            first_few(run.steps.iter().map(|&step| self.graph[step].title()), 3).join(", ");
        match run.steps.len() {
            1 => titles,
            steps => format!("{} of {}: {titles}", run.dispatch.noun(), count(steps as u64)),
        }
    }

    /// With its device, if there are several.
    pub(super) fn lane_title(&self, lane: Lane) -> String {
        match lane.device().filter(|_| self.devices.len() > 1) {
            Some(device) => format!("device {device}, {lane}"),
            None => lane.to_string(),
        }
    }

    /// Says what was left out, if anything was.
    pub(super) fn dropped_note(&self) -> Option<String> {
        (self.dropped > 0).then(|| {
            let (kept, dropped) = (self.graph.node_count(), count(self.dropped));
            format!(
                "The recording ends after {}; later steps not recorded: {dropped}",
                several(kept, "step")
            )
        })
    }
}

/// Pale enough for black text, and apart from the colours of copies and of the critical path.
pub(super) const COLOURS: [&str; 8] =
    ["#9ec9f2", "#c7b5ef", "#f5b9dc", "#8fdbe0", "#f0e08c", "#b9c4f9", "#dcc3ad", "#d5e69a"];

/// Gives tasks of one name one colour, and copies that of their direction.
#[derive(Default)]
pub(super) struct Palette(FxHashMap<String, usize>);

impl Palette {
    pub(super) fn of(tasks: &TaskGraph) -> Self {
        let mut names = FxHashMap::default();
        for step in tasks.graph.node_weights().filter(|step| Self::by_kind(step).is_none()) {
            let (name, next) = (without_digits(&step.name), names.len());
            if !names.contains_key(&*name) {
                names.insert(name.into_owned(), next);
            }
        }
        Self(names)
    }

    fn by_kind(step: &Step) -> Option<&'static str> {
        match (step.kind, step.transfer) {
            _ if step.error.is_some() => Some("#ff9d94"),
            (StepKind::Upload, _) | (_, Some([None, Some(_)])) => Some("#9fdcab"),
            (StepKind::Download, _) | (_, Some([Some(_), None])) => Some("#fbc78d"),
            (StepKind::Kernel | StepKind::Chunk | StepKind::HostTask | StepKind::Message, _) => {
                None
            }
            _ => Some("#d9dde3"),
        }
    }

    pub(super) fn colour(&self, step: &Step) -> &'static str {
        let by_name = || COLOURS[self.0[&*without_digits(&step.name)] % COLOURS.len()];
        Self::by_kind(step).unwrap_or_else(by_name)
    }
}
