//! The recorded graph of a run, and its renderings.

mod dot;
mod recorder;

use std::panic::Location;
use std::path::Path;

use petgraph::graph::DiGraph;
pub(crate) use recorder::Recorder;

use crate::error::{Error, ErrorKind, Result};
use crate::hazard::Hazard;

/// What a [`Step`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StepKind {
    /// A `parallel_for`, `fill` or `copy`.
    Kernel,
    /// A host task.
    HostTask,
    /// A command without an action.
    Empty,
    /// A command that was refused.
    Refused,
    /// A queue's barrier.
    Barrier,
    /// A `host_read` or `host_write`.
    Guard,
    /// An inserted copy to the device.
    Upload,
    /// An inserted copy from the device.
    Download,
    /// An inserted zeroing of device memory.
    Zero,
    /// A part of a kernel that was cut to overlap with its transfers.
    Chunk,
}

/// How a [`Step`] reached its stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dispatch {
    /// By a call of its own.
    Alone,
    /// Within a merged launch.
    Merged,
    /// Within a cached graph.
    Graph,
}

/// A task, or work that the runtime inserted for one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// The task's name, or the buffer and range of an inserted copy.
    pub name: String,
    /// What it does.
    pub kind: StepKind,
    /// Where the task was submitted.
    pub location: &'static Location<'static>,
    /// Its stream and how it got there, if it has been handed to the device.
    pub stream: Option<(usize, Dispatch)>,
}

/// Why one [`Step`] follows another.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dependency {
    /// Their accesses conflict.
    Hazard {
        /// How they conflict.
        hazard: Hazard,
        /// The buffer's name, or where it was made.
        buffer: String,
        /// In elements, such as `[0..4, 2..3]`.
        range: String,
    },
    /// The program asked for it: with `depends_on`, a barrier or an in-order queue.
    Order,
    /// One of them was inserted to bring the other its data, or to do part of its work.
    Data,
}

/// What a runtime was asked to do, and what it did about it.
///
/// The tasks and the hazards among them depend only on the order of submission, not on timing.
#[derive(Clone, Debug, Default)]
pub struct TaskGraph {
    graph: DiGraph<Step, Dependency>,
    dropped: u64,
}

impl TaskGraph {
    /// The steps and their dependencies. Tasks are in submission order.
    pub fn graph(&self) -> &DiGraph<Step, Dependency> {
        &self.graph
    }

    /// Steps that came after the limit of 200,000 and were left out.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// The graph in Graphviz's DOT language.
    pub fn to_dot(&self) -> String {
        dot::render(self)
    }

    /// Writes the graph to a file, whose extension must be `.dot`.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        if path.extension().is_none_or(|extension| extension != "dot") {
            let value = path.display().to_string();
            return Err(ErrorKind::InvalidSetting {
                name: "the dump's path",
                value,
                expected: "a .dot file",
            }
            .into());
        }
        std::fs::write(path, self.to_dot())
            .map_err(|error| Error::io(format!("write {}", path.display()), &error))
    }
}
