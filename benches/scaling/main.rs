//! Data larger than a GPU, measured on one, and several GPUs, on the simulator's cost model.
//!
//! The arguments, if any, choose among `stream`, `gemm` and `cholesky`.

mod cholesky;
mod gemm;
mod stream;

use std::time::Instant;

use anabranch::prelude::*;
use anyhow::Result;

/// One warm-up and three that count.
const RUNS: usize = 4;

fn main() -> Result<()> {
    let chosen = Vec::from_iter(std::env::args().skip(1).filter(|it| !it.starts_with("--")));
    let is_chosen = |name: &str| chosen.is_empty() || chosen.iter().any(|it| it == name);
    let on_gpu = [("stream", stream::run as fn() -> _), ("gemm", gemm::run)];
    for (name, run) in on_gpu.into_iter().filter(|(name, _)| is_chosen(name)) {
        match Device::gpu().info() {
            Ok(info) => {
                println!("\n## {name}, on {}\n", info.name);
                run()?;
            }
            Err(error) => println!("SKIPPED: {name} needs a GPU: {error}"),
        }
    }
    if is_chosen("cholesky") {
        println!("\n## cholesky, simulated\n");
        cholesky::run()?;
    }
    Ok(())
}

fn gpu_queue(memory_limit: usize) -> Result<Queue> {
    Ok(Runtime::builder().device(Device::gpu()).device_memory_limit(memory_limit).build()?.queue())
}

/// The median time in seconds of `work`, each time after `prepare`.
fn median_seconds(
    mut prepare: impl FnMut() -> Result<()>,
    mut work: impl FnMut() -> Result<()>,
) -> Result<f64> {
    let mut seconds = Vec::new();
    for _ in 0..RUNS {
        prepare()?;
        let start = Instant::now();
        work()?;
        seconds.push(start.elapsed().as_secs_f64());
    }
    seconds[1..].sort_by(f64::total_cmp);
    Ok(seconds[RUNS / 2])
}
