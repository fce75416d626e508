//! Writes a graph in the format that a file's extension asks for.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use super::draw::{Diagram, dot, svg};
use super::{Drawing, Request, TaskGraph, chrome, page};
use crate::error::{Error, ErrorKind, Result};
use crate::settings;

/// Steps that a recording keeps unless told otherwise.
pub(crate) const DEFAULT_LIMIT: usize = 200_000;

/// A file to write a graph to.
#[derive(Clone, Debug)]
pub(crate) struct Dump {
    path: PathBuf,
    render: fn(&TaskGraph) -> String,
    shows_times: bool,
    pub(super) drawing: Drawing,
}

impl Dump {
    pub(crate) fn new(path: &Path, drawing: Drawing) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let (render, shows_times): (fn(&TaskGraph) -> String, _) = match extension.to_str() {
            Some("html") => (TaskGraph::to_html, true),
            Some("json") => (TaskGraph::to_chrome_trace, true),
            Some("dot") => (TaskGraph::to_dot, false),
            Some("svg") => (TaskGraph::to_svg, false),
            _ => {
                let (name, value) = ("the dump's path", path.display().to_string());
                let expected = "a .html, .json, .dot or .svg file";
                return Err(ErrorKind::InvalidSetting { name, value, expected }.into());
            }
        };
        // The program may change its directory before it ends.
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        Ok(Self { path, render, shows_times, drawing })
    }

    pub(super) fn write(&self, tasks: &TaskGraph) -> Result<()> {
        std::fs::write(&self.path, (self.render)(tasks))
            .map_err(|error| Error::io(format!("write {}", self.path.display()), &error))
    }
}

impl Request {
    /// What `ANABRANCH_DUMP` and `ANABRANCH_DUMP_OPTIONS` ask of a new runtime.
    pub(crate) fn from_settings() -> Result<Option<Self>> {
        static DUMPS: AtomicUsize = AtomicUsize::new(0);
        let Some(path) = settings::dump_path() else { return Ok(None) };
        let mut dump = Dump::new(&path, Drawing::default())?;
        let (mut is_timed, mut limit) = (dump.shows_times, DEFAULT_LIMIT);
        for option in settings::dump_options().split(',').map(str::trim) {
            match option {
                "" => {}
                "instructions" => dump.drawing = dump.drawing.instructions(),
                "all-edges" => dump.drawing = dump.drawing.all_edges(),
                "unfolded" => dump.drawing = dump.drawing.unfolded(),
                "untimed" => is_timed = false,
                _ if let Some(Ok(steps)) = option.strip_prefix("limit=").map(str::parse) => {
                    limit = steps
                }
                _ => {
                    let (name, value) = ("ANABRANCH_DUMP_OPTIONS", option.into());
                    let expected =
                        "a list of instructions, all-edges, unfolded, untimed and limit=N";
                    return Err(ErrorKind::InvalidSetting { name, value, expected }.into());
                }
            }
        }
        // Beside `graph.dot`, rank 1 writes `graph.rank1.dot`, and a second runtime `graph.2.dot`.
        let rank = settings::rank().filter(|&rank| rank > 0).map(|rank| format!("rank{rank}."));
        let earlier = DUMPS.fetch_add(1, Ordering::Relaxed);
        let number = (earlier > 0).then(|| format!("{}.", earlier + 1));
        let marks = String::from_iter(rank.into_iter().chain(number));
        dump.path
            .set_extension(format!("{marks}{}", path.extension().unwrap_or_default().display()));
        Ok(Some(Self { is_timed, limit, dump: Some(dump) }))
    }
}

impl TaskGraph {
    /// A page with the graph, a timeline and a summary, which needs no other file and no network.
    pub fn to_html(&self) -> String {
        page::render(self)
    }

    /// The runs in the Chrome trace format, which Perfetto opens.
    pub fn to_chrome_trace(&self) -> String {
        chrome::render(self)
    }

    /// The graph in Graphviz's DOT language.
    pub fn to_dot(&self) -> String {
        dot::render(&Diagram::of(self))
    }

    /// The graph as a picture.
    pub fn to_svg(&self) -> String {
        svg::render(&Diagram::of(self))
    }

    /// Writes a file in the format of its extension: `.html`, `.json`, `.dot` or `.svg`.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Dump::new(path.as_ref(), self.drawing)?.write(self)
    }
}
