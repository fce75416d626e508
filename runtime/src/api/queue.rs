//! Queues: where commands are submitted.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::recording::{self, Recording};
use super::{Event, Graph, Handler, Runtime};
use crate::error::{ErrorKind, Result};
use crate::ir::{Action, Fence, Label, QueueId};

struct Identity {
    runtime: Runtime,
    id: QueueId,
}

impl Drop for Identity {
    fn drop(&mut self) {
        let fence = Action::Fence(Fence::QueueDropped(self.id));
        self.runtime.handle.shared.submit_quietly(&Label::here("queue drop"), &[], fence, false);
    }
}

/// Takes commands for one device.
///
/// Commands run in any order that gives the result of running them one by one, across all queues of
/// a runtime and all threads. Clones are the same queue. Dropping it does not wait.
#[derive(Clone)]
pub struct Queue {
    identity: Arc<Identity>,
    recording: Option<Arc<Recording>>,
}

impl Queue {
    /// A queue on the process's default runtime, whose device is the one that `ANABRANCH_DEVICE`
    /// names, or else the first CUDA device, or else the CPU.
    pub fn new() -> Result<Self> {
        Ok(Runtime::shared_default()?.queue())
    }

    pub(super) fn on(runtime: Runtime) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = QueueId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        Self { identity: Arc::new(Identity { runtime, id }), recording: None }
    }

    /// The runtime that this queue belongs to.
    pub fn runtime(&self) -> &Runtime {
        &self.identity.runtime
    }

    /// Submits the command that `describe` builds, and returns without waiting for it.
    ///
    /// A command that is not valid is refused: its event, the next [`wait`](Self::wait) and reads
    /// of what it should have written return the reason. If `describe` panics, nothing is submitted.
    /// This holds back only while thousands of commands are waiting for the device, and to compile
    /// a kernel on its first use.
    #[track_caller]
    #[inline]
    pub fn submit(&self, describe: impl for<'h> FnOnce(&Handler<'h>)) -> Event {
        let mut handler = Handler::new(&self.runtime().handle, Location::caller());
        describe(&handler);
        self.commit(&mut handler)
    }

    fn commit(&self, handler: &mut Handler<'_>) -> Event {
        let draft = handler.finish();
        if self.recording.as_ref().is_some_and(|recording| recording.add(draft)) {
            return Event::recorded();
        }
        Event::command(self.runtime().handle.shared.submit(draft.command(self.identity.id)))
    }

    /// Waits for every command submitted to this queue so far.
    ///
    /// Returns the failures of its commands since the last such wait, the first leading and the
    /// rest in [`Error::others`](crate::Error::others), or an error if the wait could never end.
    #[track_caller]
    pub fn wait(&self) -> Result<()> {
        recording::refuse_while_recording("a wait")?;
        let fence = Action::Fence(Fence::Queue(self.identity.id));
        self.runtime().handle.shared.submit_and_wait(&Label::here("wait"), &[], fence).map(drop)
    }

    /// Records the commands that `describe` submits to the queue that it is given, without running
    /// them. Fails if one is refused or has a host task that can run only once.
    ///
    /// Loops of kernels need no recording to be fast. A graph keeps a sequence, with its buffers, as
    /// a value, and saves the host's time for each command, which for library calls is most of it.
    ///
    /// ```
    /// # use anabranch::prelude::*;
    /// #[kernel]
    /// fn step(x: &mut i32) {
    ///     *x = 2 * *x + 1;
    /// }
    ///
    /// let (queue, x) = (Queue::new()?, Buffer::<i32>::zeroed(1));
    /// let graph = queue.record(|q| {
    ///     q.submit(|h| h.parallel_for(1, step(h.read_write(&x))));
    /// })?;
    /// for _ in 0..3 {
    ///     queue.replay(&graph);
    /// }
    /// assert_eq!(x.host_read()?[0], 7);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn record(&self, describe: impl FnOnce(&Queue)) -> Result<Graph> {
        Recording::collect(self.runtime(), |recording| {
            describe(&Self { identity: self.identity.clone(), recording: Some(recording) });
        })
    }

    /// Submits a graph's commands again, with the result of running them one by one. The event
    /// stands for all of them. They may be ordered as one command: all after whatever any of them
    /// must follow, and all before whatever must follow any.
    #[track_caller]
    pub fn replay(&self, graph: &Graph) -> Event {
        if !graph.belongs_to(self.runtime()) {
            return self.submit(|h| {
                h.name("replay");
                h.refuse(ErrorKind::Foreign { what: "the graph".into() });
            });
        }
        if self.recording.as_ref().is_some_and(|recording| recording.add_graph(graph)) {
            return Event::recorded();
        }
        graph.replay(self.identity.id, &Label::here("replay"))
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue")
            .field("device", &self.runtime().device_name())
            .finish_non_exhaustive()
    }
}
