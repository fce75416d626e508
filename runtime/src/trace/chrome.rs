//! Renders the runs in the Chrome trace format, which Perfetto opens.
//!
//! A device is a process and a row of a lane is a thread, since a thread's slices must not overlap.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use miniserde::{Serialize, json};

use super::timeline::{Blocker, Timeline};
use super::{Run, Step, TaskGraph};
use crate::lower::Nanos;

/// An arrow binds to the slice that is open at its time, so a slice needs an inside.
const LEAST_NANOS: Nanos = 4;
/// Of one run, in its slice's arguments.
const MOST_STEPS: usize = 16;
const HOST_PROCESS: usize = 1;

#[derive(Serialize)]
struct Naming<'a> {
    ph: &'a str,
    name: &'a str,
    pid: usize,
    tid: usize,
    args: BTreeMap<&'a str, &'a str>,
}

#[derive(Serialize)]
struct Slice<'a> {
    ph: &'a str,
    name: String,
    cat: &'a str,
    pid: usize,
    tid: usize,
    ts: f64,
    dur: f64,
    args: Arguments<'a>,
}

#[derive(Serialize)]
struct Arguments<'a> {
    step_count: usize,
    steps: Vec<BTreeMap<&'a str, String>>,
    times: &'a str,
    waited_for: String,
    critical: bool,
}

#[derive(Serialize)]
struct ArrowEnd<'a> {
    ph: &'a str,
    bp: &'a str,
    id: usize,
    cat: &'a str,
    name: &'a str,
    pid: usize,
    tid: usize,
    ts: f64,
}

#[derive(Serialize)]
struct Notes {
    timed: bool,
    dropped_steps: u64,
}

fn microseconds(nanos: Nanos) -> f64 {
    nanos as f64 / 1e3
}

/// Where a run is drawn.
#[derive(Clone, Default)]
struct Place {
    pid: usize,
    tid: usize,
    span: Range<Nanos>,
}

impl Place {
    fn middle(&self) -> Nanos {
        self.span.start.midpoint(self.span.end)
    }

    fn arrow_end(&self, ph: &str, id: usize, name: &str) -> String {
        let (pid, tid, ts) = (self.pid, self.tid, microseconds(self.middle()));
        json::to_string(&ArrowEnd { ph, bp: "e", id, cat: "dependency", name, pid, tid, ts })
    }
}

fn naming(what: &str, pid: usize, tid: usize, name: &str) -> String {
    json::to_string(&Naming { ph: "M", name: what, pid, tid, args: [("name", name)].into() })
}

fn describe(tasks: &TaskGraph, step: &Step) -> BTreeMap<&'static str, String> {
    let accessors =
        step.accessors.iter().map(|it| format!("{:?} {}{}", it.usage, it.buffer, it.range));
    let mut fields = BTreeMap::from([
        ("name", step.name.clone()),
        ("source", step.source()),
        ("accessors", Vec::from_iter(accessors).join(", ")),
    ]);
    fields.extend(step.cause.map(|cause| ("for", tasks.graph[cause].title())));
    fields.extend(step.error.clone().map(|error| ("error", error)));
    fields
}

fn slice(timeline: &Timeline, index: usize, place: &Place, critical: bool) -> String {
    let (tasks, run) = (timeline.tasks, &timeline.tasks.runs[index]);
    let steps = run.steps.iter().take(MOST_STEPS).map(|&step| describe(tasks, &tasks.graph[step]));
    let title = |run: usize| tasks.run_title(&tasks.runs[run]);
    let waited_for = match timeline.slots[index].blocker {
        Blocker::Nothing => "nothing".into(),
        Blocker::Submission => "the program to submit it".into(),
        Blocker::Dependency(link) => title(link.run),
        Blocker::StreamOrder(run) => format!("{} (only stream order)", title(run)),
    };
    let times = match run {
        Run { times: None, .. } => "not measured",
        Run { steps, .. } if steps.len() > 1 => "measured as a whole, not for each step",
        _ => "measured",
    };
    let (step_count, Place { pid, tid, span }) = (run.steps.len(), place.clone());
    json::to_string(&Slice {
        ph: "X",
        name: title(index),
        cat: if step_count > 1 {
            run.dispatch.noun()
        } else {
            tasks.graph[run.steps[0]].kind.noun()
        },
        pid,
        tid,
        ts: microseconds(span.start),
        dur: microseconds(span.end - span.start),
        args: Arguments { step_count, steps: steps.collect(), times, waited_for, critical },
    })
}

pub(super) fn render(tasks: &TaskGraph) -> String {
    let timeline = Timeline::of(tasks);
    let mut rows = BTreeMap::<_, Vec<usize>>::new();
    for (index, (run, slot)) in timeline.runs().enumerate() {
        rows.entry((run.lane, slot.row)).or_default().push(index);
    }
    let devices = tasks.devices.iter().enumerate().map(|(index, name)| match tasks.devices.len() {
        1 => name.clone(),
        _ => format!("device {index}: {name}"),
    });
    let processes = (HOST_PROCESS..).zip(std::iter::once("host".into()).chain(devices));
    let mut events =
        Vec::from_iter(processes.map(|(pid, name)| naming("process_name", pid, 0, &name)));
    let mut places = vec![Place::default(); tasks.runs.len()];
    let critical = BTreeSet::from_iter(&timeline.critical);
    // Perfetto takes a thread with the number of its process for the main one.
    for (tid, ((lane, _), mut runs)) in (HOST_PROCESS + events.len()..).zip(rows) {
        let pid = HOST_PROCESS + lane.device().map_or(0, |device| 1 + device);
        events.push(naming("thread_name", pid, tid, &lane.to_string()));
        runs.sort_by_key(|&run| timeline.slots[run].span.start);
        let mut free_from = 0;
        for index in runs {
            let slot = &timeline.slots[index];
            let start = slot.slow_call.unwrap_or(slot.span.start).max(free_from);
            places[index] = Place { pid, tid, span: start..slot.span.end.max(start + LEAST_NANOS) };
            // Readers round times, which must not make neighbours overlap.
            free_from = places[index].span.end + 2;
            events.push(slice(&timeline, index, &places[index], critical.contains(&index)));
        }
    }
    let links = timeline.slots.iter().zip(&places);
    let links = links.flat_map(|(slot, to)| slot.links.iter().map(move |link| (link, to)));
    for (id, (link, to)) in (1..).zip(links) {
        let from = &places[link.run];
        // Two clocks can disagree, and an arrow that goes back in time would be dropped as an error.
        if from.middle() < to.middle() {
            let name = tasks.label(&tasks.graph[link.edge]).unwrap_or_else(|| "follows".into());
            events.extend([from.arrow_end("s", id, &name), to.arrow_end("f", id, &name)]);
        }
    }
    let notes = json::to_string(&Notes { timed: tasks.is_timed, dropped_steps: tasks.dropped });
    // Perfetto takes any quote after a backslash for an escaped one. JSON never holds a plain NUL.
    let events =
        events.join(",\n").replace(r"\\", "\0").replace("\0\"", r#"\u005c""#).replace('\0', r"\\");
    format!("{{\"traceEvents\":[\n{events}\n],\"metadata\":{notes}}}\n")
}
