//! One run of the benchmark: each contender in turn goes through its cases, alone on the machine.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use crate::cases::{self, Case};
use crate::contender::{Contender, keyword};
use crate::report::{Machine, Outcome, Report, Row};
use crate::supervisor::run_jobs;
use crate::{Options, by_hand, peers};

pub(crate) fn run(options: &Options) -> Result<Report> {
    let (start, patience) = (Instant::now(), Duration::from_secs(options.timeout));
    let machine = describe_machine(patience)?;
    let cases = cases::select(&options.cases, machine.is_gpu)?;
    eprintln!("{} cases on {}", cases.len(), machine.device);
    // References are computed now, since they would disturb a measurement.
    let rows = cases.iter().map(Row::new).collect::<Result<_>>()?;
    let mut report = Report { machine, rows };

    let is_gpu = report.machine.is_gpu;
    let takes_part = |contender: Contender, case: &Case| {
        let with_peers = !options.no_peers && case.group.suits(is_gpu);
        let wanted = contender == Contender::Anabranch || with_peers;
        wanted && !options.skip.contains(&contender) && case.group.contenders().contains(&contender)
    };
    let exports = tempfile::tempdir()?;
    let contenders = cases.iter().flat_map(|case| case.group.contenders());
    for &contender in contenders.collect::<BTreeSet<_>>() {
        let entered: Vec<_> =
            (0..cases.len()).filter(|&i| takes_part(contender, &cases[i])).collect();
        let mut record = |job: usize, outcome| {
            let row = &mut report.rows[entered[job]];
            row.outcomes.insert(contender, outcome);
            let (time, title) = (start.elapsed().as_secs_f64(), contender.title());
            eprintln!("[{time:5.1} s] {title}, {}: {}", row.case, row.summary(contender));
            // Saved as it grows, so that an interrupted run keeps what it has.
            options.json.as_deref().map_or(Ok(()), |path| report.save(path))
        };
        if entered.is_empty() {
            continue;
        }
        match Entrant::find(contender) {
            Ok(entrant) => {
                let jobs = entered.iter().map(|&i| entrant.job(&cases[i], exports.path()));
                let jobs = jobs.collect::<Result<Vec<_>>>()?;
                run_jobs(
                    || entrant.command(),
                    &jobs,
                    patience,
                    |job, reply| record(job, reply.map_or_else(Outcome::Failed, Outcome::Measured)),
                )?;
            }
            Err(error) => {
                let missing = |job| record(job, Outcome::Missing(format!("{error:#}")));
                (0..entered.len()).try_for_each(missing)?;
            }
        }
    }
    Ok(report)
}

/// Asks a child, so that this process never holds a CUDA context.
fn describe_machine(patience: Duration) -> Result<Machine> {
    let (executable, mut machine) = (std::env::current_exe()?, None);
    run_jobs(
        || Command::new(&executable),
        &["--describe".to_owned()],
        patience,
        |_, reply| {
            machine = Some(reply.map_err(|error| anyhow!(error))?);
            Ok(())
        },
    )?;
    machine.context("the device is unknown")
}

/// The program that measures a contender.
struct Entrant {
    contender: Contender,
    executable: PathBuf,
    arguments: Vec<String>,
    /// It takes exported files, not the names of cases.
    is_foreign: bool,
}

impl Entrant {
    fn find(contender: Contender) -> Result<Self> {
        let (executable, arguments, is_foreign) = match contender {
            Contender::CudastfStream => (peers::cudastf()?, vec!["stream".to_owned()], true),
            Contender::CudastfGraph => (peers::cudastf()?, vec!["graph".to_owned()], true),
            Contender::Cub | Contender::DeviceCopy => (peers::cub()?, Vec::new(), true),
            Contender::Openmp => (peers::openmp()?, Vec::new(), true),
            _ => (std::env::current_exe()?, vec!["--worker".to_owned(), keyword(contender)], false),
        };
        Ok(Self { contender, executable, arguments, is_foreign })
    }

    fn job(&self, case: &Case, exports: &Path) -> Result<String> {
        if self.is_foreign { peers::job(case, exports) } else { Ok(case.name.clone()) }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.executable);
        command.args(&self.arguments);
        if self.contender == Contender::Streams {
            // Streams that share a hardware queue wait for one another.
            command.env("CUDA_DEVICE_MAX_CONNECTIONS", by_hand::MOST_STREAMS.to_string());
        }
        command
    }
}
