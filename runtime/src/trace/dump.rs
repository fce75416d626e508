//! Writes a graph in the format that a file's extension asks for.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Request, TaskGraph, dot};
use crate::error::{Error, ErrorKind, Result};
use crate::settings;

/// Steps that a recording keeps unless told otherwise.
pub(crate) const DEFAULT_LIMIT: usize = 200_000;

/// A file to write a graph to.
#[derive(Clone, Debug)]
pub(crate) struct Dump {
    path: PathBuf,
}

impl Dump {
    pub(crate) fn new(path: &Path) -> Result<Self> {
        if path.extension().is_none_or(|extension| extension != "dot") {
            let (name, value) = ("the dump's path", path.display().to_string());
            return Err(ErrorKind::InvalidSetting { name, value, expected: "a .dot file" }.into());
        }
        // The program may change its directory before it ends.
        Ok(Self { path: std::path::absolute(path).unwrap_or_else(|_| path.into()) })
    }

    pub(super) fn write(&self, tasks: &TaskGraph) -> Result<()> {
        std::fs::write(&self.path, tasks.to_dot())
            .map_err(|error| Error::io(format!("write {}", self.path.display()), &error))
    }
}

impl Request {
    /// What `ANABRANCH_DUMP` asks of a new runtime.
    pub(crate) fn from_settings() -> Result<Option<Self>> {
        static DUMPS: AtomicUsize = AtomicUsize::new(0);
        let Some(path) = settings::dump_path() else { return Ok(None) };
        let mut dump = Dump::new(&path)?;
        // A process's second runtime writes `graph.2.dot` beside the first's `graph.dot`.
        if let number @ 2.. = DUMPS.fetch_add(1, Ordering::Relaxed) + 1 {
            let extension = path.extension().unwrap_or_default().display();
            dump.path.set_extension(format!("{number}.{extension}"));
        }
        Ok(Some(Self { is_timed: false, limit: DEFAULT_LIMIT, dump: Some(dump) }))
    }
}

impl TaskGraph {
    /// The graph in Graphviz's DOT language.
    pub fn to_dot(&self) -> String {
        dot::render(self)
    }

    /// Writes the graph to a file, whose extension must be `.dot`.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Dump::new(path.as_ref())?.write(self)
    }
}
