//! Costs that have a limit and no peer: submitting, growth over time, starting up and idling.

use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anabranch::prelude::*;
use anabranch_kernels::saxpy;
use anyhow::{Context, Result, ensure};
use cpu_time::ProcessTime;

use super::interpreter::Submitter;
use super::{Interface, fresh_queue, tiles};
use crate::method::{RUNS, Reading, Sample, median};
use crate::program::{Program, Step};
use crate::workloads::classic::{self, TASKS};
use crate::{by_hand, plain};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Probe {
    Submit,
    Recording,
    FlatOnNull,
    Flat,
    WarmStart,
    Idle,
    TiledWavefront,
    Interface(Interface),
}

impl Probe {
    pub(crate) fn measure(self) -> Result<Sample> {
        let readings = match self {
            Self::Submit => submit()?,
            Self::Recording => recording()?,
            Self::FlatOnNull => flat(&null_queue()?, &classic::random(0))?.0,
            Self::Flat => flat_and_verified()?,
            Self::WarmStart => warm_start()?,
            Self::Idle => idle()?,
            Self::TiledWavefront => tiles::wavefront()?,
            Self::Interface(interface) => interface.measure()?,
        };
        Ok(Sample { readings, ..Sample::default() })
    }
}

pub(super) fn reading(what: impl Into<String>, value: f64, at_most: f64) -> Reading {
    Reading { what: what.into(), value, at_most: Some(at_most) }
}

/// A queue whose device accepts work and does nothing, which leaves the runtime's own cost.
pub(super) fn null_queue() -> Result<Queue> {
    Ok(Runtime::builder().device(Device::null()).build()?.queue())
}

fn without_last_wait(program: &Program) -> &[Step] {
    let script = &program.scripts[0];
    &script[..script.len() - 1]
}

fn submit() -> Result<Vec<Reading>> {
    let (queue, program) = (null_queue()?, classic::random(0));
    let mut submitter = Submitter::load(&queue, &program)?;
    let (mut submitted, mut finished) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        let start = Instant::now();
        submitter.run(&queue, without_last_wait(&program))?;
        submitted.push(start.elapsed().as_secs_f64());
        queue.wait()?;
        finished.push(start.elapsed().as_secs_f64());
    }
    let per_task = |runs| median(runs).context("no runs").map(|run| run * 1e6 / TASKS as f64);
    Ok(vec![
        reading("µs a task of `random` on the submitting thread", per_task(&submitted)?, 0.3),
        reading("µs a task through the whole runtime, null device", per_task(&finished)?, 0.3),
    ])
}

/// What recording adds to a task. The three ways take turns, so that drift falls on all alike.
fn recording() -> Result<Vec<Reading>> {
    let (queue, program) = (null_queue()?, classic::random(0));
    let mut submitter = Submitter::load(&queue, &program)?;
    let mut runs = [const { Vec::new() }; 3];
    for _ in 0..RUNS {
        for (runs, is_timed) in runs.iter_mut().zip([None, Some(false), Some(true)]) {
            let trace = is_timed.map(|it| queue.runtime().trace().timed(it).start()).transpose()?;
            let start = Instant::now();
            submitter.run(&queue, &program.scripts[0])?;
            runs.push(start.elapsed().as_secs_f64() * 1e6 / TASKS as f64);
            if let Some(trace) = trace {
                ensure!(trace.finish()?.graph().node_count() >= TASKS, "tasks were not recorded");
            }
        }
    }
    let [off, untimed, timed] = runs.map(|runs| median(&runs).context("no runs"));
    let off = off?;
    let what =
        |how| format!("µs that recording {how} times adds to a task's {off:.2}, null device");
    let with_times = Reading { what: what("with"), value: timed? - off, at_most: None };
    Ok(vec![reading(what("without"), untimed? - off, 0.3), with_times])
}

/// Passes over a program of [`TASKS`] tasks in each fifth of ten million.
const PASSES_PER_FIFTH: usize = 2_000_000 / TASKS;

/// Submits ten million tasks with no wait. The first fifth fills the pools and caches, so the last is
/// compared with the second.
fn flat<'p>(queue: &Queue, program: &'p Program) -> Result<(Vec<Reading>, Submitter<'p>)> {
    let mut submitter = Submitter::load(queue, program)?;
    let (mut microseconds, mut mebibytes) = ([0.0; 5], [0.0; 5]);
    for fifth in 0..5 {
        let start = Instant::now();
        for _ in 0..PASSES_PER_FIFTH {
            submitter.run(queue, without_last_wait(program))?;
        }
        microseconds[fifth] =
            start.elapsed().as_secs_f64() * 1e6 / (PASSES_PER_FIFTH * TASKS) as f64;
        let memory =
            memory_stats::memory_stats().context("resident memory is not reported here")?;
        mebibytes[fifth] = memory.physical_mem as f64 / f64::from(1 << 20);
    }
    queue.wait()?;
    let growth = format!("MiB gained from 2 to 10 million tasks, on {:.0} resident", mebibytes[0]);
    let slowing =
        format!("time a task in the last fifth over the second's {:.2} µs", microseconds[1]);
    let readings = vec![
        reading(growth, mebibytes[4] - mebibytes[0], 4.0),
        reading(slowing, microseconds[4] / microseconds[1], 1.25),
    ];
    Ok((readings, submitter))
}

/// Independent ticks, on buffers so short that the reference can follow ten million of them.
fn flat_and_verified() -> Result<Vec<Reading>> {
    let program = classic::round_robin(64, 4, TASKS, 0);
    let (readings, submitter) = flat(&fresh_queue()?, &program)?;
    let (found, expected) =
        (submitter.checksum()?, plain::after_runs(&program, 5 * PASSES_PER_FIFTH)?);
    ensure!(found == expected, "wrong checksum: {found}, not {expected}");
    Ok(readings)
}

fn warm_start() -> Result<Vec<Reading>> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("--first-result").stderr(Stdio::inherit());
    if fresh_queue()?.runtime().is_gpu() {
        command.arg("--after-context");
    }
    // The first child, whose time does not count, fills the cache of compiled kernels.
    let runs = (0..RUNS).map(|_| {
        let output = command.output()?;
        ensure!(output.status.success(), "the child ended with {}", output.status);
        Ok(String::from_utf8(output.stdout)?.trim().parse()?)
    });
    let seconds = median(&runs.collect::<Result<Vec<f64>>>()?).context("no runs")?;
    Ok(vec![reading(
        "ms to a new process's first result, beyond the CUDA context",
        seconds * 1e3,
        30.0,
    )])
}

/// The seconds that this process takes to its first result. Creating a context varies by more than the
/// limit from one process to the next, so it is done first and left out, rather than subtracted.
pub(crate) fn time_first_result(after_context: bool) -> Result<f64> {
    if after_context {
        by_hand::Context::new()?;
    }
    let start = Instant::now();
    let queue = Queue::new()?;
    let (x, y) = (Buffer::from(vec![1.0_f32; 1024]), Buffer::<f32>::zeroed(1024));
    queue.submit(|h| h.parallel_for(x.len(), saxpy(2.0, h.read(&x), h.read_write(&y))));
    let result = y.host_read()?[0];
    let seconds = start.elapsed().as_secs_f64();
    ensure!(result == 2.0, "the first result is {result}, not 2");
    Ok(seconds)
}

fn idle() -> Result<Vec<Reading>> {
    let (queue, program) = (fresh_queue()?, classic::interrupted_chain(100, Step::HostTask(0)));
    let mut submitter = Submitter::load(&queue, &program)?;
    submitter.run(&queue, &program.scripts[0])?;
    // Threads may spin briefly after their last task.
    sleep(Duration::from_millis(50));
    let (start, busy) = (Instant::now(), ProcessTime::try_now()?);
    sleep(Duration::from_millis(500));
    let share = busy.try_elapsed()?.as_secs_f64() / start.elapsed().as_secs_f64();
    // The CUDA driver's own threads wake now and then.
    Ok(vec![reading("% of a core that an idle process uses", 100.0 * share, 0.5)])
}
