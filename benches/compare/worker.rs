//! The child processes that measure: each runs one contender's cases and prints a line of JSON for each.

use anabranch::prelude::Queue;
use anyhow::{Context, Result, bail};
use serde::Serialize;

use crate::by_hand::{self, Gpu};
use crate::cases::{self, Case, Workload};
use crate::contender::{Contender, Group};
use crate::method::Sample;
use crate::report::Machine;
use crate::{plain, subject};

const STREAMS: usize = 8;

/// Prints a job's outcome, and says whether it succeeded.
fn reply<T: Serialize>(outcome: Result<T>) -> Result<bool> {
    let outcome = outcome.map_err(|error| format!("{error:#}"));
    println!("{}", serde_json::to_string(&outcome)?);
    Ok(outcome.is_ok())
}

pub(crate) fn describe_machine() -> Result<bool> {
    let describe = || {
        let queue = Queue::new()?;
        let (device, is_gpu) = (queue.runtime().device_name().to_owned(), queue.runtime().is_gpu());
        Ok(Machine { device, is_gpu, host_cores: std::thread::available_parallelism()?.get() })
    };
    reply(describe())
}

/// Stops at the first failure, which may have cost the process its CUDA context.
pub(crate) fn serve(contender: Contender, names: &[String]) -> Result<bool> {
    let catalogue = cases::all();
    let mut worker = Worker::default();
    for name in names {
        let case = catalogue.iter().find(|case| case.name == *name).context("no such case")?;
        if !reply(worker.measure(contender, case))? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// What outlives a case, made on first use.
#[derive(Default)]
struct Worker {
    gpu: Option<Gpu>,
    /// Keeps the CUDA context alive between the runtimes of two cases.
    idle_queue: Option<Queue>,
}

impl Worker {
    fn gpu(&mut self) -> Result<&Gpu> {
        let gpu = self.gpu.take().map_or_else(Gpu::new, Ok)?;
        Ok(self.gpu.insert(gpu))
    }

    fn measure(&mut self, contender: Contender, case: &Case) -> Result<Sample> {
        use Contender::*;
        if contender == Anabranch && self.idle_queue.is_none() {
            self.idle_queue = Some(Queue::new()?);
        }
        match (contender, &case.workload) {
            (Anabranch, Workload::Program(make)) => subject::measure_program(&make()),
            (Anabranch, Workload::Pipeline(memory)) => subject::measure_pipeline(*memory),
            (Anabranch, &Workload::Copies(it)) => subject::measure_copies(it),
            (Anabranch, &Workload::Cholesky(it)) => subject::measure_cholesky(it),
            (Anabranch, &Workload::Cg(it)) => subject::measure_cg(it),
            (Anabranch, &Workload::Primitive(it)) => subject::measure_primitive(it),
            (Anabranch, Workload::Probe(probe)) => probe.measure(),
            (Streams, Workload::Program(make)) => {
                // On fewer streams than the stencil has columns, efficiency could never pass a half.
                let streams =
                    if case.group == Group::Metg { by_hand::MOST_STREAMS } else { STREAMS };
                by_hand::measure_streams(self.gpu()?, &make(), streams)
            }
            (Streams, Workload::Pipeline(memory)) => {
                by_hand::measure_pipeline(self.gpu()?, *memory)
            }
            (Streams, &Workload::Copies(it)) => by_hand::measure_copies(self.gpu()?, it),
            (Streams, &Workload::Cg(it)) => by_hand::measure_cg(self.gpu()?, it),
            (Graph, Workload::Program(make)) => by_hand::measure_graph(self.gpu()?, &make()),
            (Streams, &Workload::Cholesky(it)) => {
                by_hand::measure_cholesky_streams(self.gpu()?, it)
            }
            (Graph, &Workload::Cholesky(it)) => by_hand::measure_cholesky_graph(self.gpu()?, it),
            (Cusolver, &Workload::Cholesky(it)) => by_hand::measure_cusolver(self.gpu()?, it),
            (Link, Workload::Pipeline(_)) => by_hand::measure_link(self.gpu()?),
            (Rayon, Workload::Program(make)) => plain::measure_rayon(&make()),
            _ => bail!("{} does not run {}", contender.title(), case.name),
        }
    }
}
