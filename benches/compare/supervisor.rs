//! Runs jobs in a child process, so that a crash or a hang costs only the job that it happens in.
//!
//! The child takes the jobs as arguments and prints a `Result` in JSON for each, a line at a time.
//! After a failure, a new child takes the jobs that are left.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

/// How long a child that has given its last reply may take to exit.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

/// Gives `on_reply` each job's index and outcome in turn. `patience` is for one job.
pub(crate) fn run_jobs<T: DeserializeOwned>(
    command: impl Fn() -> Command,
    jobs: &[String],
    patience: Duration,
    mut on_reply: impl FnMut(usize, Result<T, String>) -> Result<()>,
) -> Result<()> {
    let mut child = None;
    for index in 0..jobs.len() {
        let running =
            child.take().map_or_else(|| Running::start(command().args(&jobs[index..])), Ok);
        let outcome = running.map_err(|error| format!("{error:#}")).and_then(|mut running| {
            let reply = running.next_reply(patience)?;
            child = Some(running);
            Ok(reply)
        });
        on_reply(index, outcome)?;
    }
    if let Some(running) = child {
        // Its output closes when it exits.
        let _ = running.lines.recv_timeout(EXIT_PATIENCE);
    }
    Ok(())
}

/// A child that is ended when this is dropped.
struct Running {
    child: Child,
    lines: Receiver<String>,
}

impl Running {
    fn start(command: &mut Command) -> Result<Self> {
        let spawned = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        let mut child = spawned.with_context(|| format!("starting {:?}", command.get_program()))?;
        let output = BufReader::new(child.stdout.take().context("the child has no output")?);
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                // Libraries may print too.
                if !line.starts_with('{') {
                    eprintln!("{line}");
                } else if sender.send(line).is_err() {
                    break;
                }
            }
        });
        Ok(Self { child, lines })
    }

    fn next_reply<T: DeserializeOwned>(&mut self, patience: Duration) -> Result<T, String> {
        match self.lines.recv_timeout(patience) {
            Ok(line) => {
                serde_json::from_str(&line).map_err(|error| format!("bad reply: {error}"))?
            }
            Err(RecvTimeoutError::Timeout) => Err(format!("no result in {patience:?}")),
            Err(RecvTimeoutError::Disconnected) => Err(match self.child.wait() {
                Ok(status) => format!("the process ended with {status}"),
                Err(error) => error.to_string(),
            }),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Either fails only if the child is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
