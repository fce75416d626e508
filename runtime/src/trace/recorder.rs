//! Builds the [`TaskGraph`] as tasks are submitted, planned and placed.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use petgraph::graph::NodeIndex;
use rustc_hash::FxHashMap;

use super::{Dependency, Dispatch, Step, StepKind, TaskGraph};
use crate::error::Result;
use crate::exec::Storage;
use crate::hazard::Edge;
use crate::ir::{Access, Action, BufferId, Fence, Label, NodeId, Owner, QueueId, Route, Space};
use crate::lower::Form;
use crate::region::Region;

const MAX_STEPS: usize = 200_000;

pub(crate) struct Recorder {
    graph: TaskGraph,
    steps: FxHashMap<NodeId, NodeIndex>,
    buffers: Vec<Weak<Storage>>,
    /// Each queue's steps from its last barrier on.
    queues: FxHashMap<QueueId, Vec<NodeIndex>>,
    dump: Option<PathBuf>,
}

impl Recorder {
    /// Writes an empty dump at once, so that a bad path fails at the start and not at the end.
    pub(crate) fn new(dump: Option<PathBuf>) -> Result<Self> {
        // A process's second runtime writes `graph.2.dot` beside the first's `graph.dot`.
        static DUMPS: AtomicUsize = AtomicUsize::new(0);
        let dump = dump.map(|path| {
            let path = std::path::absolute(&path).unwrap_or(path);
            match (DUMPS.fetch_add(1, Ordering::Relaxed) + 1, path.extension()) {
                (1, _) | (_, None) => path,
                (number, Some(extension)) => {
                    path.with_extension(format!("{number}.{}", extension.display()))
                }
            }
        });
        let recorder = Self {
            graph: TaskGraph::default(),
            steps: FxHashMap::default(),
            buffers: Vec::new(),
            queues: FxHashMap::default(),
            dump,
        };
        recorder.write_dump()?;
        Ok(recorder)
    }

    pub(crate) fn graph(&self) -> &TaskGraph {
        &self.graph
    }

    pub(crate) fn is_full(&self) -> bool {
        self.steps.len() == MAX_STEPS
    }

    pub(crate) fn write_dump(&self) -> Result<()> {
        self.dump.as_ref().map_or(Ok(()), |path| self.graph.save(path))
    }

    pub(crate) fn add_buffer(&mut self, id: BufferId, storage: &Arc<Storage>) {
        id.store(&mut self.buffers, Arc::downgrade(storage));
    }

    /// A buffer's name and a range of it.
    fn describe(&self, buffer: BufferId, part: Option<&Region>) -> (String, String) {
        let storage = self.buffers[buffer.index()].upgrade().expect("a buffer outlives its tasks");
        (storage.name(), storage.describe(&Region::of(part, storage.shape)))
    }

    /// `action` is `None` for a launch of the kernel language.
    pub(crate) fn add_task(
        &mut self,
        id: NodeId,
        label: &Label,
        accesses: &[Access],
        action: Option<&Action>,
    ) {
        let kind = match action {
            None => StepKind::Kernel,
            Some(action) => match action {
                Action::Launch(_) if id.is_inserted() => StepKind::Chunk,
                Action::Launch(_) | Action::Replay(_) => StepKind::Kernel,
                Action::Prefetch => StepKind::Empty,
                Action::HostTask(_) | Action::Exchange(_) => StepKind::HostTask,
                Action::Guard(..) => StepKind::Guard,
                Action::Refuse(_) => StepKind::Refused,
                Action::Copy(route) if !id.is_inserted() || route.from == route.into => {
                    StepKind::Copy
                }
                Action::CopyTo(into) | Action::Copy(Route { into, .. }) => match into {
                    Space::Device => StepKind::Upload,
                    Space::Host => StepKind::Download,
                },
                Action::Reserve => return,
                Action::Zero => StepKind::Zero,
                Action::Fence(Fence::Barrier(_)) => StepKind::Barrier,
                Action::ClearError
                | Action::Notify(_)
                | Action::Join
                | Action::Fence(_)
                | Action::Release => return,
            },
        };
        if self.is_full() {
            self.graph.dropped += 1;
            return;
        }
        let name = match kind {
            StepKind::Upload | StepKind::Download | StepKind::Zero => {
                let (buffer, range) = self.describe(accesses[0].buffer, accesses[0].part());
                buffer + &range
            }
            _ => label.name.to_string(),
        };
        let step = Step { name, kind, location: label.location, stream: None };
        self.steps.insert(id, self.graph.graph.add_node(step));
    }

    pub(crate) fn add_hazard(&mut self, task: NodeId, edge: &Edge) {
        if let Some((&from, &to)) = self.steps.get(&edge.from).zip(self.steps.get(&task)) {
            let (buffer, range) = self.describe(edge.buffer, Some(&edge.region));
            self.graph.graph.add_edge(
                from,
                to,
                Dependency::Hazard { hazard: edge.hazard, buffer, range },
            );
        }
    }

    pub(crate) fn add_order(&mut self, from: NodeId, to: NodeId) {
        if let Some((&from, &to)) = self.steps.get(&from).zip(self.steps.get(&to)) {
            self.graph.graph.add_edge(from, to, Dependency::Order);
        }
    }

    /// Notes a command, or puts a barrier after its queue's commands.
    pub(crate) fn add_to_queue(&mut self, id: NodeId, owner: Owner, action: Option<&Action>) {
        let Some(&step) = self.steps.get(&id) else { return };
        match (owner, action) {
            (Owner::Queue(queue), _) => self.queues.entry(queue).or_default().push(step),
            (_, Some(&Action::Fence(Fence::Barrier(queue)))) => {
                for earlier in self.queues.insert(queue, vec![step]).into_iter().flatten() {
                    self.graph.graph.add_edge(earlier, step, Dependency::Order);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn add_needs(&mut self, node: NodeId, needs: impl Iterator<Item = NodeId>) {
        let Some(&to) = self.steps.get(&node) else { return };
        for from in needs.filter_map(|need| self.steps.get(&need)) {
            self.graph.graph.update_edge(*from, to, Dependency::Data);
        }
    }

    pub(crate) fn place(
        &mut self,
        nodes: impl Iterator<Item = NodeId>,
        stream: usize,
        form: &Form,
    ) {
        let dispatch = match form {
            Form::Single | Form::RoundTrip => Dispatch::Alone,
            Form::Merged { .. } | Form::Sequence => Dispatch::Merged,
            Form::Graph { .. } => Dispatch::Graph,
        };
        for &step in nodes.filter_map(|node| self.steps.get(&node)) {
            self.graph.graph[step].stream = Some((stream, dispatch));
        }
    }
}
