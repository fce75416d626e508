//! Shows that time and memory per task stay flat, over a very long run (`long_run`) and as a program
//! has more of something at once (`scaling`). It prints Markdown.

mod long_run;
mod scaling;

use std::process::ExitCode;

use anabranch::prelude::*;
use anyhow::Result;
use clap::Parser;

const ENVIRONMENT: &str = "\
ANABRANCH_DEVICE picks the device. The run fails on a wrong result, or if anything is not flat.";

/// Runs many tasks from several threads with buffer churn, then times programs at two sizes.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench soak --", after_help = ENVIRONMENT)]
struct Options {
    /// Tasks of the long run; 0 leaves it out
    #[arg(default_value_t = 100_000_000)]
    tasks: u64,
    /// Threads that submit them
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u64).range(1..=1024))]
    threads: u64,
    /// The device memory that they may use, so that data is evicted
    #[arg(long, value_name = "BYTES")]
    device_memory: Option<usize>,
    /// The smaller size of each program that is timed at two sizes; 0 leaves them out
    #[arg(long, default_value_t = 10_000)]
    size: usize,
    /// Time only those programs whose name has this in it
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,

    /// `cargo bench` passes this, and `cargo test` does not.
    #[arg(long, hide = true)]
    bench: bool,
}

/// Integers wrap in kernels, so any wrong or missing step shows in all that follows from it.
#[kernel]
fn blend(factor: u32, a: &u32, b: &u32, x: &mut u32) {
    *x = factor * *x + *a + *b;
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    if cfg!(debug_assertions) && !options.bench {
        eprintln!("an unoptimised build measures nothing: use `cargo bench`");
        return Ok(ExitCode::SUCCESS);
    }
    let mut is_flat = true;
    if options.tasks > 0 {
        let builder = Runtime::builder();
        let builder = builder.device_memory_limit(options.device_memory.unwrap_or(usize::MAX));
        is_flat &= long_run::run(&builder.build()?, options.tasks, options.threads)?;
    }
    if options.size > 0 {
        is_flat &= scaling::run(options.size, &options.only)?;
    }
    Ok(if is_flat { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn verdict(is_flat: bool) -> &'static str {
    if is_flat { "flat" } else { "NOT FLAT" }
}
