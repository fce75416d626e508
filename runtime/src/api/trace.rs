//! Recording a chosen region of a program.

use std::fmt;
use std::path::PathBuf;

use super::Runtime;
use crate::error::Result;
use crate::trace::{DEFAULT_LIMIT, Drawing, Dump, RecordingId, Request, TaskGraph};

/// Describes a [`Trace`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TraceBuilder {
    runtime: Runtime,
    is_timed: bool,
    limit: usize,
    path: Option<PathBuf>,
    drawing: Drawing,
}

impl Runtime {
    /// Starts describing a recording of what is submitted from now on, by any thread.
    ///
    /// ```
    /// # use anabranch::prelude::*;
    /// # let (queue, x) = (Queue::new()?, Buffer::<f32>::zeroed(8));
    /// let trace = queue.runtime().trace().start()?;
    /// queue.fill(&x, 1.0);
    /// queue.wait()?;
    /// let tasks = trace.finish()?;
    /// assert!(tasks.graph().node_weights().any(|step| step.name == "fill"));
    /// # Ok::<(), anabranch::Error>(())
    /// ```
    pub fn trace(&self) -> TraceBuilder {
        TraceBuilder {
            runtime: self.clone(),
            is_timed: true,
            limit: DEFAULT_LIMIT,
            path: None,
            drawing: Drawing::default(),
        }
    }
}

impl TraceBuilder {
    /// Writes this file when the trace is finished or dropped, or the process exits. Its extension
    /// picks the format, as for [`TaskGraph::save`].
    pub fn dump(self, path: impl Into<PathBuf>) -> Self {
        Self { path: Some(path.into()), ..self }
    }

    /// Chooses what a `.dot` or `.svg` dump shows.
    pub fn drawing(self, drawing: Drawing) -> Self {
        Self { drawing, ..self }
    }

    /// Whether to measure times, which puts two events round each call on a stream. It is the default.
    pub fn timed(self, is_timed: bool) -> Self {
        Self { is_timed, ..self }
    }

    /// The most steps to keep, by default 200,000. Later ones are only counted.
    pub fn limit(self, steps: usize) -> Self {
        Self { limit: steps, ..self }
    }

    /// Starts recording. Fails if the dump has an unknown extension or cannot be written.
    pub fn start(self) -> Result<Trace> {
        let Self { runtime, is_timed, limit, path, drawing } = self;
        let dump = path.map(|path| Dump::new(&path, drawing)).transpose()?;
        let id = runtime.handle.shared.start_recording(Request { is_timed, limit, dump })?;
        Ok(Trace { runtime, id })
    }
}

/// A recording under way. Several may overlap.
#[must_use = "recording ends when this is dropped"]
pub struct Trace {
    runtime: Runtime,
    id: RecordingId,
}

impl Trace {
    /// What has been recorded so far.
    pub fn task_graph(&self) -> TaskGraph {
        self.runtime
            .handle
            .shared
            .recorder
            .task_graph(self.id, &self.runtime.handle.shared.counters())
    }

    /// Ends the recording, and writes its dump if it has one. This waits for no task, and work has
    /// its copies, stream and times only once it has run, so call it after a wait.
    pub fn finish(self) -> Result<TaskGraph> {
        self.runtime.handle.shared.recorder.finish(self.id, &self.runtime.handle.shared.counters())
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        self.runtime.handle.shared.abandon_recording(self.id);
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trace").field("runtime", &self.runtime).finish_non_exhaustive()
    }
}
