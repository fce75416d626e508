//! Recorded graphs: commands kept for replay.
//!
//! A replay goes through hazard tracking like any submission, so it mixes freely with other work,
//! and lowering turns it into merged launches or cached CUDA graphs as it does a loop.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Runtime;
use super::buffer_core::Core;
use super::handler::{Draft, RepeatableJob};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::{Command, Job};
use crate::ir::{Accesses, Action, Label, Launch, Owner, QueueId};
use crate::kernel::abi::KernelDef;

#[derive(Clone)]
enum Repeatable {
    Launch(&'static KernelDef, Launch),
    Prefetch,
    HostTask(RepeatableJob),
}

#[derive(Clone)]
struct Recorded {
    label: Label,
    accesses: Accesses,
    action: Repeatable,
    _buffers: Vec<Arc<Core>>,
}

/// Commands recorded by [`Queue::record`](super::Queue::record). It keeps their buffers alive.
#[derive(Clone)]
pub struct Graph {
    runtime: Runtime,
    commands: Arc<[Recorded]>,
}

impl Graph {
    /// The number of commands.
    pub fn len(&self) -> usize {
        self.commands.len()
    }

    /// Whether there are no commands.
    pub fn is_empty(&self) -> bool {
        self.commands.is_empty()
    }

    pub(super) fn belongs_to(&self, runtime: &Runtime) -> bool {
        Arc::ptr_eq(&self.runtime.handle, &runtime.handle)
    }

    pub(super) fn commands(&self, queue: QueueId) -> impl ExactSizeIterator<Item = Command<'_>> {
        self.commands.iter().map(move |Recorded { label, accesses, action, .. }| {
            let job = match action {
                Repeatable::Launch(def, launch) => Job::Launch(def, launch),
                Repeatable::Prefetch => Job::Other(Box::new(Action::Prefetch)),
                Repeatable::HostTask(job) => {
                    let job = job.clone();
                    Job::Other(Box::new(Action::HostTask(Box::new(move || job()))))
                }
            };
            Command { owner: Owner::Queue(queue), label, accesses, job }
        })
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("commands", &self.len()).finish_non_exhaustive()
    }
}

thread_local! {
    static RECORDINGS: Cell<usize> = const { Cell::new(0) };
}

/// Recorded commands have not run, so waiting for them or reading their output would mislead.
#[inline]
pub(super) fn refuse_while_recording(what: &'static str) -> Result<()> {
    if RECORDINGS.get() == 0 { Ok(()) } else { Err(ErrorKind::NotRecordable { what }.into()) }
}

#[derive(Default)]
struct Content {
    commands: Vec<Recorded>,
    failure: Option<Error>,
}

/// `None` once the recording has ended; its queue is then an ordinary one.
pub(super) struct Recording(Mutex<Option<Content>>);

/// Ends a recording, even by a panic.
struct Open(Arc<Recording>);

impl Drop for Open {
    fn drop(&mut self) {
        RECORDINGS.set(RECORDINGS.get() - 1);
        let abandoned = self.0.0.lock().take();
        drop(abandoned);
    }
}

impl Recording {
    pub(super) fn collect(runtime: &Runtime, describe: impl FnOnce(Arc<Self>)) -> Result<Graph> {
        RECORDINGS.set(RECORDINGS.get() + 1);
        let open = Open(Arc::new(Self(Mutex::new(Some(Content::default())))));
        describe(open.0.clone());
        let Content { commands, failure } = open.0.0.lock().take().unwrap_or_default();
        failure
            .map_or_else(|| Ok(Graph { runtime: runtime.clone(), commands: commands.into() }), Err)
    }

    /// Returns false if the recording has ended.
    pub(super) fn add(&self, draft: &Draft) -> bool {
        let mut content = self.0.lock();
        let Some(content) = content.as_mut() else { return false };
        let Draft { label, accesses, .. } = draft;
        let action = match (draft.action.as_deref(), &draft.repeatable) {
            (Some(Action::HostTask(_)), Some(job)) => Ok(Repeatable::HostTask(job.clone())),
            (Some(Action::HostTask(_)), None) => {
                let what = "a host task that runs once (use `repeatable_host_task`)";
                Err(Error::from(ErrorKind::NotRecordable { what }).in_task(label))
            }
            (Some(Action::Refuse(error)), _) => Err(error.clone()),
            _ => Ok(draft
                .launch
                .clone()
                .map_or(Repeatable::Prefetch, |(def, launch)| Repeatable::Launch(def, launch))),
        };
        match action {
            Ok(action) => {
                let _buffers = draft.used.to_vec();
                content.commands.push(Recorded {
                    label: label.clone(),
                    accesses: accesses[..].into(),
                    action,
                    _buffers,
                });
            }
            Err(error) => drop(content.failure.get_or_insert(error)),
        }
        true
    }

    /// Returns false if the recording has ended.
    pub(super) fn add_graph(&self, graph: &Graph) -> bool {
        self.0
            .lock()
            .as_mut()
            .map(|content| content.commands.extend_from_slice(&graph.commands))
            .is_some()
    }
}
