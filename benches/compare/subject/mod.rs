//! anabranch's side of the benchmark, written as a user would: default settings and plain submit loops.

mod cholesky;
mod copies;
mod interfaces;
mod interpreter;
mod kernels;
mod library;
mod paired;
mod pipeline;
mod probes;
mod tiles;

use anabranch::Counters;
use anabranch::prelude::*;
use anyhow::Result;

pub(crate) use cholesky::measure_cholesky;
pub(crate) use copies::measure_copies;
pub(crate) use interfaces::Interface;
pub(crate) use interpreter::measure_program;
pub(crate) use library::{measure_cg, measure_primitive};
pub(crate) use pipeline::measure_pipeline;
pub(crate) use probes::{Probe, time_first_result};

use crate::method::{self, Lap};

/// A queue on a runtime of its own, so that no case inherits another's caches.
fn fresh_queue() -> Result<Queue> {
    Ok(Runtime::builder().build()?.queue())
}

/// Notes on a lap how its work went out.
fn counted(queue: &Queue, run: impl FnOnce() -> Result<Lap>) -> Result<Lap> {
    let before = queue.runtime().counters();
    let lap = run()?;
    Ok(Lap { note: describe(&queue.runtime().counters().since(&before)), ..lap })
}

/// Times what `submit` submits, from an idle device until all of it has finished.
fn timed(queue: &Queue, submit: impl FnOnce()) -> Result<Lap> {
    queue.wait()?;
    counted(queue, || {
        method::time(|| {
            submit();
            queue.wait()?;
            Ok(0)
        })
    })
}

fn describe(counters: &Counters) -> String {
    let parts = [
        (counters.launches, "launches", 0),
        (counters.merged_launches, "merged", counters.merged_tasks),
        (counters.graph_launches, "graphs", counters.graph_tasks),
        (counters.graphs_built, "built", 0),
        (counters.waits, "waits", 0),
        (counters.uploads, "up", 0),
        (counters.downloads, "down", 0),
    ];
    let used = parts.into_iter().filter(|&(count, ..)| count > 0);
    let phrases = used.map(|(count, what, tasks)| match tasks {
        0 => format!("{count} {what}"),
        _ => format!("{count} {what} ({tasks} tasks)"),
    });
    phrases.collect::<Vec<_>>().join(", ")
}
