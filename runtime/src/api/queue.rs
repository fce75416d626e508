//! Queues: where commands are submitted.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use super::queue_builder::ErrorHandler;
use super::recording::{self, Recording};
use super::{Event, Graph, Handler, QueueBuilder, Runtime};
use crate::error::{ErrorKind, Result};
use crate::exec::{QueueOrder, Ticket};
use crate::ir::{Action, Fence, Label, QueueId};
use crate::unwind::run_quietly;

struct Identity {
    runtime: Runtime,
    order: QueueOrder,
    priority: i32,
    on_error: Option<ErrorHandler>,
}

impl Drop for Identity {
    fn drop(&mut self) {
        let (id, label) = (self.order.id, Label::here("queue drop"));
        let forget = Action::Fence(Fence::QueueDropped(id));
        let Some(handler) = self.on_error.take() else {
            self.runtime.handle.shared.submit_quietly(&label, &[], forget, false);
            return;
        };
        let runtime = self.runtime.clone();
        let report = move || {
            let unseen = runtime.handle.shared.take_unseen(id);
            run_quietly(|| unseen.into_iter().for_each(&*handler));
        };
        // At once, since the process may be about to end.
        report();
        let last = self.runtime.handle.shared.submit_barrier(&self.order, &label);
        let runtime = self.runtime.clone();
        let finish = move || {
            report();
            runtime.handle.shared.submit_quietly(&Label::here("queue drop"), &[], forget, false);
        };
        Ticket::then(&[last], &label, Action::Notify(Box::new(finish)));
    }
}

impl QueueBuilder {
    pub(super) fn on(self, runtime: Runtime) -> Queue {
        let id = QueueId::fresh(runtime.devices, self.is_profiled);
        let order = QueueOrder::new(id, self.is_in_order);
        let priority = self.priority.clamp(0, *runtime.priorities().end());
        let identity = Identity { runtime, order, priority, on_error: self.on_error };
        Queue { identity: Arc::new(identity), recording: None }
    }
}

/// Takes commands for one device, or for several, among which it spreads them.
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
        Self::builder().build()
    }

    /// Starts describing a queue with another device or other properties.
    pub fn builder() -> QueueBuilder {
        QueueBuilder::default()
    }

    /// Whether each command follows the one before it.
    pub fn is_in_order(&self) -> bool {
        self.identity.order.is_in_order
    }

    /// Its commands' priority, clamped to the [device's range](Runtime::priorities).
    pub fn priority(&self) -> i32 {
        self.identity.priority
    }

    /// The runtime that this queue belongs to, seen through the queue's devices.
    pub fn runtime(&self) -> &Runtime {
        &self.identity.runtime
    }

    /// Submits the command that `describe` builds, and returns without waiting for it.
    ///
    /// A command that is not valid is refused: its event, the next [`wait`](Self::wait) and reads
    /// of what it should have written return the reason. If `describe` panics, nothing is submitted.
    /// This holds back only while thousands of commands or a gibibyte of dropped buffers are waiting
    /// for a device, and to compile a kernel on its first use.
    #[track_caller]
    #[inline]
    pub fn submit(&self, describe: impl for<'h> FnOnce(&Handler<'h>)) -> Event {
        let mut handler = Handler::new(self.runtime(), Location::caller(), self.priority());
        describe(&handler);
        self.commit(&mut handler)
    }

    fn commit(&self, handler: &mut Handler<'_>) -> Event {
        let draft = handler.finish();
        if let Some(event) = self.open_recording().and_then(|recording| recording.add(draft)) {
            return event;
        }
        Event::command(self.runtime().handle.shared.submit(draft.command(&self.identity.order)))
    }

    /// The recording that takes this handle's commands: its own, or else this thread's of the queue.
    #[inline]
    fn open_recording(&self) -> Option<Arc<Recording>> {
        if self.recording.is_none() && !recording::is_recording() {
            return None;
        }
        let own = self.recording.clone().filter(|recording| recording.is_open());
        own.or_else(|| recording::of_queue(self.identity.order.id))
    }

    /// Has this queue's later commands start only after all its earlier ones have ended. The event
    /// completes then, and never fails. This does not block.
    ///
    /// To hold the queue back for other queues' events too, first submit a command that only
    /// [depends on](Handler::depends_on) them.
    #[track_caller]
    pub fn barrier(&self) -> Event {
        if self.open_recording().is_some() {
            return self.submit(|h| {
                h.name("barrier");
                h.refuse(ErrorKind::NotRecordable { what: "a barrier" });
            });
        }
        let (shared, order) = (&self.runtime().handle.shared, &self.identity.order);
        Event::command(shared.submit_barrier(order, &Label::here("barrier")))
    }

    /// Takes the failures of its commands so far that nobody has seen, without waiting. They go to
    /// its [handler](QueueBuilder::on_error) if it has one, and are returned otherwise.
    pub fn report_errors(&self) -> Result<()> {
        let Identity { runtime, order, on_error, .. } = &*self.identity;
        match (runtime.handle.shared.take_unseen(order.id), on_error) {
            (Some(error), None) => return Err(error),
            (Some(error), Some(handler)) => handler(error),
            (None, _) => {}
        }
        Ok(())
    }

    /// Waits for every command submitted to this queue so far.
    ///
    /// Returns the failures of its commands since the last such wait, the first leading and the
    /// rest in [`Error::others`](crate::Error::others), or an error if the wait could never end.
    #[track_caller]
    pub fn wait(&self) -> Result<()> {
        recording::refuse_while_recording("a wait")?;
        let fence = Action::Fence(Fence::Queue(self.identity.order.id));
        self.runtime().handle.shared.submit_and_wait(&Label::here("wait"), &[], fence).map(drop)
    }

    /// Records the commands that `describe` submits to this queue, without running them. Fails if
    /// one is refused or has a host task that can run only once. Other threads' commands are
    /// recorded only through the handle that `describe` is given, and other queues' run as usual.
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
        Recording::collect(self.runtime(), &self.identity.order, |recording| {
            describe(&Self { identity: self.identity.clone(), recording: Some(recording) });
        })
    }

    /// Submits a graph's commands again, with the result of running them one by one. The event
    /// stands for all of them. They may be ordered as one command: all after whatever any of them
    /// must follow, and all before whatever must follow any. The queue must have the devices of the
    /// one that recorded them.
    #[track_caller]
    pub fn replay(&self, graph: &Graph) -> Event {
        if let Err(reason) = graph.check_runtime(self.runtime()) {
            return self.submit(|h| {
                h.name("replay");
                h.refuse(reason);
            });
        }
        if let Some(event) = self.open_recording().and_then(|recording| recording.add_graph(graph))
        {
            return event;
        }
        graph.replay(&self.identity.order, &Label::here("replay"))
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue")
            .field("device", &self.runtime().device_name())
            .finish_non_exhaustive()
    }
}
