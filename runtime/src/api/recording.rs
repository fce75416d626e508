//! Collects the commands of a graph while it is being recorded.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::draft::Draft;
use super::event::RecordedCommands;
use super::graph::{Recorded, Repeatable};
use super::{Event, Graph, Runtime, Token};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::QueueOrder;
use crate::ir::{Access, Action, Mode, QueueId};

thread_local! {
    /// The recordings that this thread has begun, the innermost last.
    static OPEN: RefCell<Vec<Arc<Recording>>> = const { RefCell::new(Vec::new()) };
    /// Whether there are any. Having no destructor, this is quicker, and outlives the list.
    static IS_RECORDING: Cell<bool> = const { Cell::new(false) };
}

#[inline]
pub(super) fn is_recording() -> bool {
    IS_RECORDING.get()
}

/// This thread's innermost recording of the queue.
pub(super) fn of_queue(queue: QueueId) -> Option<Arc<Recording>> {
    let find = |open: &Vec<Arc<Recording>>| open.iter().rfind(|it| it.queue == queue).cloned();
    is_recording().then(|| OPEN.with_borrow(find)).flatten()
}

/// Recorded commands have not run, so waiting for them or reading their output would mislead.
#[inline]
pub(super) fn refuse_while_recording(what: &'static str) -> Result<()> {
    if is_recording() { Err(ErrorKind::NotRecordable { what }.into()) } else { Ok(()) }
}

#[derive(Default)]
struct Content {
    commands: Vec<Recorded>,
    failure: Option<Error>,
}

pub(super) struct Recording {
    id: u64,
    queue: QueueId,
    runtime: Runtime,
    /// What every command overwrites, if the queue is in order.
    order: Option<Token>,
    /// `None` once the recording has ended; its queue is then an ordinary one.
    content: Mutex<Option<Content>>,
}

/// Ends a recording, even by a panic.
struct Open(Arc<Recording>);

impl Drop for Open {
    fn drop(&mut self) {
        OPEN.with_borrow_mut(|open| {
            open.pop();
            IS_RECORDING.set(!open.is_empty());
        });
        let abandoned = self.0.content.lock().take();
        drop(abandoned);
    }
}

impl Recording {
    pub(super) fn collect(
        runtime: &Runtime,
        queue: &QueueOrder,
        describe: impl FnOnce(Arc<Self>),
    ) -> Result<Graph> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let recording = Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            queue: queue.id,
            runtime: runtime.clone(),
            order: queue.is_in_order.then(token),
            content: Mutex::new(Some(Content::default())),
        };
        let open = Open(Arc::new(recording));
        OPEN.with_borrow_mut(|all| all.push(open.0.clone()));
        IS_RECORDING.set(true);
        describe(open.0.clone());
        let Content { commands, failure } = open.0.content.lock().take().unwrap_or_default();
        failure.map_or_else(|| Ok(Graph::new(runtime, commands)), Err)
    }

    pub(super) fn is_open(&self) -> bool {
        self.content.lock().is_some()
    }

    /// Returns `None` if the recording has ended.
    pub(super) fn add(&self, draft: &mut Draft) -> Option<Event> {
        let mut content = self.content.lock();
        let Content { commands, failure } = content.as_mut()?;
        let first = commands.len();
        match self.repeatable(draft) {
            Ok(action) => {
                let (label, accesses) = (draft.label.clone(), draft.accesses[..].into());
                let mut command =
                    Recorded { label, accesses, action, buffers: draft.used.to_vec() };
                for earlier in draft.after_recorded.iter().flat_map(|after| after.commands.clone())
                {
                    let edge = token();
                    self.tie(&mut commands[earlier], &edge);
                    self.tie(&mut command, &edge);
                }
                commands.push(command);
            }
            Err(error) => {
                let is_exchange =
                    |action: &mut Box<Action>| matches!(**action, Action::Exchange(_));
                if let Some(Action::Exchange(it)) = draft.action.take_if(is_exchange).map(|it| *it)
                {
                    it.abandon(&error);
                }
                failure.get_or_insert(error);
            }
        }
        Some(self.finish(commands, first))
    }

    /// Returns `None` if the recording has ended.
    pub(super) fn add_graph(&self, graph: &Graph) -> Option<Event> {
        let mut content = self.content.lock();
        let commands = &mut content.as_mut()?.commands;
        commands.extend_from_slice(graph.recorded());
        let first = commands.len() - graph.len();
        Some(self.finish(commands, first))
    }

    fn repeatable(&self, draft: &Draft) -> Result<Repeatable> {
        let refuse =
            |what| Err(Error::from(ErrorKind::NotRecordable { what }).in_task(&draft.label));
        let is_ours = |after: &RecordedCommands| after.recording == self.id;
        match (draft.action.as_deref(), &draft.repeatable) {
            (Some(Action::Refuse(error)), _) => Err(error.clone()),
            _ if !(draft.after.is_empty() && draft.after_recorded.iter().all(is_ours)) => {
                refuse("a dependency on an event from outside")
            }
            (Some(Action::HostTask(_)), Some(job)) => Ok(Repeatable::HostTask(job.clone())),
            (Some(Action::HostTask(_)), None) => {
                refuse("a host task that runs once (use `repeatable_host_task`)")
            }
            (Some(Action::Exchange(_)), _) => refuse("a message or collective"),
            (Some(&Action::Copy(route)), _) => Ok(Repeatable::Copy(route)),
            (Some(Action::Launch(launch)), _) => Ok(Repeatable::Launch(None, launch.clone())),
            _ => Ok(draft.launch.clone().map_or(Repeatable::Prefetch, |(def, launch)| {
                Repeatable::Launch(Some(def), launch)
            })),
        }
    }

    /// Gives the commands from `first` on their queue's order, and an event.
    fn finish(&self, commands: &mut [Recorded], first: usize) -> Event {
        if let Some(order) = &self.order {
            commands[first..].iter_mut().for_each(|command| self.tie(command, order));
        }
        Event::recorded(RecordedCommands { recording: self.id, commands: first..commands.len() })
    }

    /// Commands that overwrite one token follow each other, and pass on no errors.
    fn tie(&self, command: &mut Recorded, token: &Token) {
        let buffer = token.core.id_in(&self.runtime.handle).expect("no other runtime has seen it");
        command.accesses.push(Access { buffer, mode: Mode::Overwrite, part: None });
        command.buffers.push(token.core.clone());
    }
}

fn token() -> Token {
    Token::new().named("recorded order")
}
