//! A device's graphs, and the device memory that each has to itself until its last launch has ended.

use rustc_hash::FxHashMap;

use super::code::Code;
use super::control::{BASE_WORDS, Control};
use super::event::Event;
use super::graph::{Graph, Resources};
use super::stream::Stream;
use super::workspaces::Workspaces;
use crate::backend::{Call, GraphNode, no_graph};
use crate::error::{ErrorKind, Result};
use crate::lower::GraphId;

struct Built {
    graph: Graph,
    /// Holds its first serial.
    base_word: usize,
    /// Of its latest launch, which the driver puts after all earlier ones.
    stream: Option<usize>,
}

/// What a destroyed graph may still be using.
struct Leftover {
    end: Option<Event>,
    base_word: usize,
    workspaces: Vec<u64>,
}

pub(super) struct Graphs {
    built: FxHashMap<GraphId, Built>,
    leftovers: Vec<Leftover>,
    free_base_words: Vec<usize>,
    /// The streams that graphs are captured on.
    lanes: Vec<Stream>,
    can_overlap: bool,
}

impl Graphs {
    pub(super) fn new(lanes: Vec<Stream>, can_overlap: bool) -> Self {
        let (built, leftovers) = Default::default();
        Self { built, leftovers, free_base_words: (1..BASE_WORDS).collect(), lanes, can_overlap }
    }

    pub(super) fn build(
        &mut self,
        id: GraphId,
        shape: (&[GraphNode<'_>], &[(u32, u32)]),
        codes: &[Code],
        control: &mut Control,
    ) -> Result<()> {
        self.reclaim(&mut control.workspaces);
        let limit = ErrorKind::Limit { what: "graphs", limit: BASE_WORDS - 1, actual: BASE_WORDS };
        let &base_word = self.free_base_words.last().ok_or(limit)?;
        let mut graph = Graph::new(control.parameter(base_word, true))?;
        let resources = Resources { codes, workspaces: &mut control.workspaces };
        if let Err(error) = graph.build(resources, &mut self.lanes, shape, self.can_overlap) {
            control.workspaces.free.extend(graph.into_workspaces());
            return Err(error);
        }
        self.free_base_words.pop();
        self.built.insert(id, Built { graph, base_word, stream: None });
        Ok(())
    }

    /// # Safety
    /// As for [`Graph::launch`].
    pub(super) unsafe fn launch(
        &mut self,
        id: GraphId,
        resources: Resources<'_>,
        (patches, first_serial): (&[Call<'_>], u32),
        (streams, stream): (&mut [Stream], usize),
    ) -> Result<()> {
        let built = self.built.get_mut(&id).ok_or_else(no_graph)?;
        // SAFETY: the contracts are the same.
        unsafe { built.graph.launch(resources, patches, first_serial, streams[stream].extend()?) }?;
        built.stream = Some(stream);
        Ok(())
    }

    pub(super) fn destroy(&mut self, id: GraphId, streams: &mut [Stream]) {
        let Some(Built { graph, base_word, stream }) = self.built.remove(&id) else { return };
        let mark_end = |stream: usize| -> Result<Event> {
            let end = Event::new(false)?;
            // SAFETY: the stream lives.
            unsafe { end.record(streams[stream].extend()?) }.map(|()| end)
        };
        // Memory whose end of use cannot be told is not used again.
        if let Ok(end) = stream.map(mark_end).transpose() {
            self.leftovers.push(Leftover { end, base_word, workspaces: graph.into_workspaces() });
        }
    }

    fn reclaim(&mut self, workspaces: &mut Workspaces) {
        let has_ended = |leftover: &mut Leftover| {
            leftover.end.as_ref().is_none_or(|end| end.is_reached().unwrap_or(false))
        };
        for leftover in self.leftovers.extract_if(.., has_ended) {
            self.free_base_words.push(leftover.base_word);
            workspaces.free.extend(leftover.workspaces);
        }
    }
}
