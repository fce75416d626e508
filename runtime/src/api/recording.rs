//! Collects the commands of a graph while it is being recorded.

use std::cell::Cell;
use std::sync::Arc;

use parking_lot::Mutex;

use super::graph::{Recorded, Repeatable};
use super::handler::Draft;
use super::{Graph, Runtime};
use crate::error::{Error, ErrorKind, Result};
use crate::ir::Action;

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
        failure.map_or_else(|| Ok(Graph::new(runtime, commands)), Err)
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
            (Some(&Action::Copy(route)), _) => Ok(Repeatable::Copy(route)),
            (Some(Action::Refuse(error)), _) => Err(error.clone()),
            (Some(Action::Launch(launch)), _) => Ok(Repeatable::Launch(None, launch.clone())),
            _ => Ok(draft.launch.clone().map_or(Repeatable::Prefetch, |(def, launch)| {
                Repeatable::Launch(Some(def), launch)
            })),
        };
        match action {
            Ok(action) => {
                let buffers = draft.used.to_vec();
                content.commands.push(Recorded {
                    label: label.clone(),
                    accesses: accesses[..].into(),
                    action,
                    buffers,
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
            .map(|content| content.commands.extend_from_slice(graph.recorded()))
            .is_some()
    }
}
