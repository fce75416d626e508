//! What a run found, and what follows from it: verified figures, and ratios between them.

mod metg;
mod plot;
mod tables;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub(crate) use plot::plot;
pub(crate) use tables::markdown;

use crate::cases::{Case, Workload};
use crate::checksum::{Checksum, SUM_TOLERANCE};
use crate::contender::{Baseline, Contender, Group, Target};
use crate::method::{Sample, median};
use crate::plain;
use crate::workloads::{cg, cholesky, primitives};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Machine {
    pub(crate) device: String,
    pub(crate) is_gpu: bool,
    pub(crate) host_cores: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) machine: Machine,
    pub(crate) rows: Vec<Row>,
}

impl Report {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
        read().with_context(|| format!("reading {}", path.display()))
    }

    pub(crate) fn save(&self, path: &Path) -> Result<()> {
        let text = serde_json::to_string_pretty(self)? + "\n";
        fs::write(path, text).with_context(|| format!("writing {}", path.display()))
    }

    fn groups(&self) -> impl Iterator<Item = (Group, &[Row])> {
        self.rows.chunk_by(|a, b| a.group == b.group).map(|rows| (rows[0].group, rows))
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Outcome {
    Measured(Sample),
    /// The peer could not be built.
    Missing(String),
    Failed(String),
}

/// What a contender's checksums show.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Verified,
    /// There is nothing independent to compare them with.
    Unverified,
    Wrong {
        found: Checksum,
        expected: Checksum,
    },
}

/// One case's results.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Row {
    pub(crate) case: String,
    group: Group,
    /// Launches in a run, if figures are µs for each. Otherwise they are ms for the whole run.
    tasks: Option<usize>,
    /// Rounds of `mix` in the first launch.
    work: u32,
    targets: Vec<Target>,
    /// From the catalogue or the sequential reference.
    expected: Option<Checksum>,
    /// How far a checksum may lie from that, relatively.
    tolerance: f64,
    pub(crate) outcomes: BTreeMap<Contender, Outcome>,
}

impl Row {
    pub(crate) fn new(case: &Case) -> Result<Self> {
        let mut row = Self {
            case: case.name.clone(),
            group: case.group,
            tasks: None,
            work: 0,
            targets: case.targets.clone(),
            expected: None,
            tolerance: 0.0,
            outcomes: BTreeMap::new(),
        };
        match &case.workload {
            Workload::Program(make) => {
                let program = make();
                row.tasks = Some(program.launches_of(0).count());
                row.work = program.launches_of(0).next().map_or(0, |launch| launch.work);
                row.expected = plain::reference(&program)?;
                row.tolerance = if program.sums_last_buffer { SUM_TOLERANCE } else { 0.0 };
            }
            Workload::Pipeline(_) => row.tolerance = SUM_TOLERANCE,
            Workload::Copies(it) => {
                (row.tasks, row.tolerance) = (Some(it.round_trips), SUM_TOLERANCE)
            }
            Workload::Cholesky(_) => row.tolerance = cholesky::TOLERANCE,
            Workload::Cg(it) => (row.tasks, row.tolerance) = (Some(it.launches()), cg::TOLERANCE),
            Workload::Primitive(_) => row.tasks = Some(primitives::REPEATS),
            Workload::Probe(_) => {}
        }
        if let Some(data) = case.checksum {
            let reads = row.expected.map_or(0, |reference| reference.reads);
            row.expected = Some(Checksum { data, reads });
        }
        Ok(row)
    }

    fn sample(&self, contender: Contender) -> Option<&Sample> {
        match self.outcomes.get(&contender)? {
            Outcome::Measured(sample) => Some(sample),
            Outcome::Missing(_) | Outcome::Failed(_) => None,
        }
    }

    fn verdict(&self, contender: Contender) -> Verdict {
        let checksums = |who| self.sample(who).map_or(&[][..], |sample| &sample.checksums);
        let first = |who: &Contender| checksums(*who).first().copied();
        let stand_in =
            || self.group.contenders().get(1).and_then(first).or_else(|| first(&contender));
        let Some(expected) = self.expected.or_else(stand_in) else { return Verdict::Unverified };
        let differs = |found: &Checksum| !found.matches(expected, self.tolerance);
        if let Some(found) = checksums(contender).iter().copied().find(differs) {
            return Verdict::Wrong { found, expected };
        }
        let witnesses = self.outcomes.keys().filter_map(first).filter(|found| !differs(found));
        if self.expected.is_some() || witnesses.count() > 1 {
            Verdict::Verified
        } else {
            Verdict::Unverified
        }
    }

    fn is_void(&self, contender: Contender) -> bool {
        matches!(self.verdict(contender), Verdict::Wrong { .. })
    }

    /// The contender's time, unless a wrong checksum voids it.
    fn figure(&self, contender: Contender) -> Option<f64> {
        let seconds =
            median(&self.sample(contender).filter(|_| !self.is_void(contender))?.seconds)?;
        Some(self.tasks.map_or(seconds * 1e3, |tasks| seconds * 1e6 / tasks as f64))
    }

    /// How many times faster anabranch is.
    fn speedup(&self, baseline: Baseline) -> Option<f64> {
        let peers = self.outcomes.keys().filter(|peer| peer.baseline() == baseline);
        let best = peers.filter_map(|&peer| self.figure(peer)).reduce(f64::min)?;
        Some(best / self.figure(Contender::Anabranch)?)
    }

    /// Why the contender has no figure, if it was entered.
    fn problem(&self, contender: Contender) -> Option<String> {
        match (self.outcomes.get(&contender)?, self.verdict(contender)) {
            (Outcome::Missing(why), _) => Some(format!("missing: {why}")),
            (Outcome::Failed(why), _) => Some(format!("failed: {why}")),
            (_, Verdict::Wrong { found, expected }) => {
                Some(format!("WRONG CHECKSUM: {found:?}, not {expected:?}"))
            }
            _ => None,
        }
    }

    /// No checksum is wrong, and anabranch did not fail.
    pub(crate) fn is_sound(&self) -> bool {
        let none_void = !self.outcomes.keys().any(|&contender| self.is_void(contender));
        none_void && self.problem(Contender::Anabranch).is_none()
    }

    /// A line of progress.
    pub(crate) fn summary(&self, contender: Contender) -> String {
        let Some(sample) = self.sample(contender).filter(|_| !self.is_void(contender)) else {
            return self.problem(contender).unwrap_or_default();
        };
        let unit = if self.tasks.is_some() { "µs" } else { "ms" };
        let figure = self.figure(contender).map(|time| format!("{} {unit}", rounded(time)));
        let readings =
            sample.readings.iter().map(|it| format!("{} {}", rounded(it.value), it.what));
        let note = Some(sample.note.clone()).filter(|note| !note.is_empty());
        figure.into_iter().chain(readings).chain(note).collect::<Vec<_>>().join("; ")
    }
}

/// Three significant digits, or all that come before the point.
fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().take_while(|&&limit| value.abs() < limit).count();
    format!("{value:.decimals$}")
}
