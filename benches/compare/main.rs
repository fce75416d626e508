//! Compares anabranch with hand-written CUDA streams, CUDASTF, NVIDIA's libraries, OpenMP and rayon,
//! and prints Markdown.
//!
//! A workload is data (`program`, `workloads`) that each contender interprets (`subject`, `by_hand`,
//! `plain`, and the C++ programs in `../peers`). Contenders run in child processes (`session`,
//! `supervisor`, `worker`), and `report` verifies their checksums and judges the targets in `cases`.

mod by_hand;
mod cases;
mod checksum;
mod contender;
mod method;
mod peers;
mod plain;
mod program;
mod report;
mod session;
mod subject;
mod supervisor;
mod worker;
mod workloads;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::contender::{Contender, keyword};
use crate::report::Report;

const ENVIRONMENT: &str = "\
Environment:
  ANABRANCH_DEVICE       cpu or cuda. Peers use the first GPU that CUDA_VISIBLE_DEVICES shows.
  CCCL_INCLUDE_DIR       CCCL's headers, to build the CUDASTF peer with the nvcc on PATH.
  ANABRANCH_BENCH_PEERS  A folder of peers that are built already: cub, cudastf, openmp.

The run fails on a wrong checksum, or if anabranch fails a case. A missed target does not fail it.";

/// Compares anabranch with its peers, and prints a Markdown table for each group of cases.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench compare --", after_help = ENVIRONMENT)]
struct Options {
    /// Cases or groups to run [default: all that suit the device]
    cases: Vec<String>,
    /// List the groups and their cases
    #[arg(long)]
    list: bool,
    /// Measure only anabranch
    #[arg(long)]
    no_peers: bool,
    /// Leave out these contenders
    #[arg(long, value_name = "CONTENDER", value_delimiter = ',')]
    skip: Vec<Contender>,
    /// Write the figures as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write a plot as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Measure nothing, and take the figures from a file that --json wrote
    #[arg(long, value_name = "FILE", conflicts_with_all = ["cases", "json"])]
    from: Option<PathBuf>,
    /// Give up on a contender's case after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    timeout: u64,

    /// `cargo bench` passes this, and `cargo test` does not.
    #[arg(long, hide = true)]
    bench: bool,
    #[command(flatten)]
    role: ChildRole,
}

/// What the benchmark asks of its own child processes.
#[derive(clap::Args)]
struct ChildRole {
    #[arg(long, hide = true)]
    worker: Option<Contender>,
    #[arg(long, hide = true)]
    describe: bool,
    #[arg(long, hide = true)]
    first_result: bool,
    #[arg(long, hide = true)]
    after_context: bool,
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let role = &options.role;
    let succeeded = if let Some(contender) = role.worker {
        worker::serve(contender, &options.cases)?
    } else if role.describe {
        worker::describe_machine()?
    } else if role.first_result {
        println!("{}", subject::time_first_result(role.after_context)?);
        true
    } else if options.list {
        list();
        true
    } else if cfg!(debug_assertions) && !options.bench {
        eprintln!("an unoptimised build measures nothing: use `cargo bench`");
        true
    } else {
        compare(&options)?
    };
    Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn list() {
    for group in cases::all().chunk_by(|a, b| a.group == b.group) {
        let names: Vec<_> = group.iter().map(|case| case.name.as_str()).collect();
        println!("{}: {}", keyword(group[0].group), names.join(" "));
    }
}

fn compare(options: &Options) -> Result<bool> {
    let report = match &options.from {
        Some(path) => Report::load(path)?,
        None => session::run(options)?,
    };
    print!("{}", report::markdown(&report));
    if let Some(path) = &options.plot {
        report::plot(&report, path)?;
    }
    Ok(report.rows.iter().all(report::Row::is_sound))
}
