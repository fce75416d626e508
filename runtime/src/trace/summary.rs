//! A recording in a few figures: device use, overlap, bytes moved and what the critical path is made of.

use std::ops::Range;

use super::timeline::{Blocker, Timeline};
use super::words::{bytes, count, several, time};
use super::{Lane, Run, Step, StepKind, TaskGraph};
use crate::lower::Nanos;

/// A heading, a figure and what it means.
pub(super) type Figure = [String; 3];

/// The time during which any of the spans lasts.
fn covered(spans: impl Iterator<Item = Range<Nanos>>) -> Nanos {
    let mut spans = Vec::from_iter(spans);
    spans.sort_by_key(|span| span.start);
    let add = |(total, end): (Nanos, Nanos), span: Range<Nanos>| {
        (total + span.end.saturating_sub(span.start.max(end)), end.max(span.end))
    };
    spans.into_iter().fold((0, 0), add).0
}

fn percent(part: Nanos, whole: Nanos) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        share if share > 0.0 && share < 1.0 => "<1%".into(),
        share => format!("{share:.0}%"),
    }
}

impl TaskGraph {
    fn computes(&self, run: &Run) -> bool {
        let is_kernel = |step: &Step| matches!(step.kind, StepKind::Kernel | StepKind::Chunk);
        run.steps.iter().any(|&step| is_kernel(&self.graph[step]))
    }

    fn work(&self) -> Figure {
        let is_task = |step: &&Step| !step.is_inserted() && step.kind != StepKind::Wait;
        let tasks = self.graph.node_weights().filter(is_task).count();
        let calls = self.runs.iter().filter(|run| run.lane.device().is_some());
        let batches = calls.clone().filter(|run| run.steps.len() > 1).count();
        let mut how = format!("{} on streams", several(calls.count(), "call"));
        if batches > 0 {
            how += &format!(", {} of them with several steps", count(batches as u64));
        }
        ["Tasks".into(), count(tasks as u64), how]
    }

    fn traffic(&self) -> Figure {
        let mut moved = [(0, "to the device"), (0, "back"), (0, "between devices")];
        for step in self.graph.node_weights().filter(|step| step.run.is_some()) {
            match step.transfer {
                Some([None, Some(_)]) => moved[0].0 += step.bytes(),
                Some([Some(_), None]) => moved[1].0 += step.bytes(),
                Some([from, into]) if from != into => moved[2].0 += step.bytes(),
                _ => {}
            }
        }
        let shown = &moved[..if moved[2].0 > 0 { 3 } else { 2 }];
        let ways =
            Vec::from_iter(shown.iter().map(|(size, way)| format!("{} {way}", bytes(*size))));
        ["Bytes moved".into(), bytes(moved.iter().map(|(size, _)| size).sum()), ways.join(", ")]
    }
}

impl Timeline<'_> {
    /// From the first submission to the end of the last run.
    pub(super) fn extent(&self) -> Range<Nanos> {
        let submitted = self.tasks.graph.node_weights().find_map(|step| step.submitted);
        let start = submitted.map_or(0, super::timeline::nanos);
        start..self.slots.iter().map(|slot| slot.span.end).fold(start, Nanos::max)
    }

    fn spans(&self, wanted: impl Fn(&Run) -> bool) -> impl Iterator<Item = Range<Nanos>> {
        self.runs().filter(move |(run, _)| wanted(run)).map(|(_, slot)| slot.span.clone())
    }

    /// The time during which any device had work.
    pub(super) fn busy(&self) -> Nanos {
        covered(self.spans(|run| run.lane.device().is_some()))
    }

    fn device_use(&self, device: usize) -> Figure {
        let busy = covered(self.spans(|run| run.lane.device() == Some(device)));
        let whole = self.extent().end - self.extent().start;
        let name =
            if self.tasks.devices.len() > 1 { format!("Device {device}") } else { "Device".into() };
        [
            format!("{name} use"),
            percent(busy, whole),
            format!("busy for {} of {}", time(busy), time(whole)),
        ]
    }

    fn overlap(&self) -> Figure {
        let on_streams = |run: &Run| run.lane.device().is_some();
        let total: Nanos = self.spans(on_streams).map(|span| span.end - span.start).sum();
        let [kernels, copies] = [true, false].map(|computes| {
            covered(self.spans(|run| on_streams(run) && self.tasks.computes(run) == computes))
        });
        let busy = self.busy();
        let mut meaning = "calls at once while busy".to_owned();
        let both = kernels + copies - busy;
        // At best, all of the shorter is hidden.
        if kernels >= copies && copies > 0 {
            meaning += &format!("; {} of copying was beside a kernel", percent(both, copies));
        } else if kernels > 0 && copies > 0 {
            meaning += &format!("; {} of kernel time was beside a copy", percent(both, kernels));
        }
        ["Overlap".into(), format!("{:.1}×", total as f64 / busy.max(1) as f64), meaning]
    }

    pub(super) fn figures(&self) -> Vec<Figure> {
        let mut figures = vec![self.tasks.work()];
        if self.tasks.is_timed {
            figures.extend((0..self.tasks.devices.len()).map(|device| self.device_use(device)));
            figures.push(self.overlap());
        }
        figures.push(self.tasks.traffic());
        figures
    }

    /// How the critical path's time divides, without the parts that took none.
    pub(super) fn critical_shares(&self) -> Vec<(&'static str, Nanos)> {
        let [kernels, copies, host, runtime, program] = [0, 1, 2, 3, 4];
        let names =
            ["kernels", "copies", "host tasks and messages", "runtime and driver", "your program"];
        let (mut shares, mut now) = (names.map(|name| (name, 0)), self.extent().start);
        let mut spend = |share: usize, until: Nanos| {
            shares[share].1 += until.saturating_sub(now);
            now = now.max(until);
        };
        for &index in self.critical.iter().filter(|_| self.tasks.is_timed) {
            let (run, slot) = (&self.tasks.runs[index], &self.slots[index]);
            if matches!(slot.blocker, Blocker::Submission) {
                spend(program, slot.ready);
            }
            spend(runtime, slot.span.start);
            let share = match run.lane {
                Lane::Stream { .. } if self.tasks.computes(run) => kernels,
                Lane::Stream { .. } => copies,
                Lane::Guards | Lane::Waits => program,
                Lane::Worker(_) | Lane::Messages => host,
            };
            spend(share, slot.span.end);
        }
        shares.into_iter().filter(|&(_, nanos)| nanos > 0).collect()
    }
}
