//! What the handles of one buffer share: its memory, its runtime, and the granting of guards.
//!
//! Until a buffer joins a runtime it has no tasks, so it arbitrates its guards itself. Those still
//! held when it joins become that runtime's first tasks on it.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use super::early_guards::{EarlyGuards, Request};
use super::{Runtime, recording};
use crate::error::{ErrorKind, Result};
use crate::exec::{Blocker, Handle, Holding, Storage, Ticket, block};
use crate::ir::{Access, Action, BufferId, Hold, Label, MemoryId, Mode, NodeId};
use crate::region::Region;
use crate::sync::{Condvar, Mutex};

struct Home {
    handle: Arc<Handle>,
    id: BufferId,
}

impl Home {
    fn access(&self, request: &Request) -> [Access; 1] {
        [Access { buffer: self.id, mode: request.mode, part: request.part.map(Box::new) }]
    }

    fn submit_and_wait(&self, request: &Request, action: Action) -> Result<NodeId> {
        self.handle.shared.submit_and_wait(&request.label, &self.access(request), action)
    }
}

pub(super) struct Core {
    pub(super) storage: Arc<Storage>,
    home: OnceLock<Home>,
    early: Mutex<EarlyGuards>,
    early_changed: Condvar,
}

impl Core {
    pub(super) fn new(storage: Storage) -> Arc<Self> {
        Arc::new(Self {
            early: Mutex::new(EarlyGuards::new(storage.shape)),
            storage: Arc::new(storage),
            home: OnceLock::new(),
            early_changed: Condvar::new(),
        })
    }

    /// The buffer's id in this runtime, which it joins if it has none.
    #[inline]
    pub(super) fn id_in(&self, handle: &Arc<Handle>) -> Result<BufferId> {
        let home = self.home.get().unwrap_or_else(|| self.join(handle));
        match Arc::ptr_eq(&home.handle, handle) {
            true => Ok(home.id),
            false => Err(ErrorKind::Foreign { what: self.storage.to_string() }.into()),
        }
    }

    #[cold]
    fn join(&self, handle: &Arc<Handle>) -> &Home {
        let mut early = self.early.lock();
        self.home.get_or_init(|| {
            let home = Home { handle: handle.clone(), id: handle.shared.add_buffer(&self.storage) };
            for guard in early.iter_mut() {
                let (access, action) =
                    (home.access(&guard.request), Action::Guard(guard.hold, MemoryId::HOST));
                guard.adopted = Some(handle.shared.submit_quietly(
                    &guard.request.label,
                    &access,
                    action,
                    false,
                ));
            }
            self.early_changed.notify_all();
            home
        })
    }

    /// Waits until the host may use this part.
    pub(super) fn acquire(
        self: &Arc<Self>,
        part: Option<Region>,
        mode: Mode,
        label: Label,
    ) -> Result<Grant> {
        recording::refuse_while_recording("a host guard")?;
        self.storage.check_loan()?;
        let (request, hold) = (Request { part, mode, label }, Hold::fresh());
        let mut task = None;
        if let Some(home) = self
            .home
            .get()
            .map_or_else(|| self.acquire_early(&request, hold), |home| Ok(Some(home)))?
        {
            task = Some(home.submit_and_wait(&request, Action::Guard(hold, MemoryId::HOST))?);
        }
        Ok(Grant::new(self, task, hold))
    }

    /// Asks for this part without waiting. The right holds once the ticket, if there is one, is done.
    pub(super) fn request(
        self: &Arc<Self>,
        part: Option<Region>,
        mode: Mode,
        label: Label,
    ) -> Result<(Right, Option<Ticket>)> {
        recording::refuse_while_recording("a host guard")?;
        let (request, hold) = (Request { part, mode, label }, Hold::fresh());
        let mut right = Right { core: self.clone(), task: None, hold };
        if self.home.get().is_none() {
            let mut early = self.early.lock();
            if self.home.get().is_none() && early.allow(&request) {
                self.grant_early(&mut early, &request, hold);
                return Ok((right, None));
            }
        }
        // Only a runtime can keep a request waiting without a thread.
        let home = match self.home.get() {
            Some(home) => home,
            None => self.join(&Runtime::shared(None)?.handle),
        };
        let action = Action::Guard(hold, MemoryId::HOST);
        let ticket =
            home.handle.shared.submit_to_wait(&request.label, &home.access(&request), action);
        right.task = Some(ticket.first());
        Ok((right, Some(ticket)))
    }

    fn grant_early(&self, early: &mut EarlyGuards, request: &Request, hold: Hold) {
        self.storage.zeroed.fetch_and(!request.mode.writes(), Ordering::Relaxed);
        early.add(request, hold);
    }

    /// Waits until the user's own device work may use this part, and returns its address there.
    pub(super) fn acquire_on_device(
        self: &Arc<Self>,
        (handle, memory): (&Arc<Handle>, MemoryId),
        part: Option<Region>,
        mode: Mode,
        label: Label,
    ) -> Result<(Grant, u64)> {
        recording::refuse_while_recording("a device guard")?;
        let home = Home { handle: handle.clone(), id: self.id_in(handle)? };
        let (request, hold) = (Request { part, mode, label }, Hold::fresh());
        let task = Some(home.submit_and_wait(&request, Action::Guard(hold, memory))?);
        let address = handle.shared.address(&home.access(&request)[0], memory);
        Ok((Grant::new(self, task, hold), address))
    }

    /// Grants the request, or returns the runtime that the buffer has joined meanwhile.
    fn acquire_early(self: &Arc<Self>, request: &Request, hold: Hold) -> Result<Option<&Home>> {
        let is_blocked = |early: &EarlyGuards| self.home.get().is_none() && !early.allow(request);
        loop {
            let mut early = self.early.lock();
            if !is_blocked(&early) {
                if self.home.get().is_none() {
                    self.grant_early(&mut early, request, hold);
                }
                return Ok(self.home.get());
            }
            drop(early);
            block(Arc::new((self.clone(), request.clone())), |timeout| {
                let mut early = self.early.lock();
                match timeout {
                    _ if !is_blocked(&early) => return true,
                    Some(timeout) => drop(self.early_changed.wait_for(&mut early, timeout)),
                    None => self.early_changed.wait(&mut early),
                }
                !is_blocked(&early)
            })?;
        }
    }

    /// The buffer's runtime and its id there. One that joins later sees what was done before this.
    pub(super) fn joined(&self) -> Option<(&Arc<Handle>, BufferId)> {
        let _not_joining = self.early.lock();
        self.home.get().map(|home| (&home.handle, home.id))
    }

    pub(super) fn clear_error(&self, part: Option<Region>, label: Label) -> Result<()> {
        recording::refuse_while_recording("clearing an error")?;
        let Some(home) = self.home.get() else { return Ok(()) };
        home.submit_and_wait(&Request { part, mode: Mode::Write, label }, Action::ClearError)
            .map(drop)
    }
}

impl Blocker for (Arc<Core>, Request) {
    fn holds(&self) -> Vec<(Hold, String)> {
        let (core, request) = self;
        let early = core.early.lock();
        early
            .in_the_way_of(request)
            .map(|guard| (guard.hold, core.storage.describe_guard(&guard.request.label)))
            .collect()
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        if let Some(home) = self.home.get() {
            home.handle.shared.release(home.id, self.storage.bytes());
        }
    }
}

/// The user's right to a part of a buffer, or the request for one. Dropping it gives either up.
pub(super) struct Right {
    core: Arc<Core>,
    /// `None` for an early guard, and after `end_after`.
    task: Option<NodeId>,
    hold: Hold,
}

impl Drop for Right {
    fn drop(&mut self) {
        let task = self.task.or_else(|| {
            let mine = self.core.early.lock().remove(self.hold)?;
            self.core.early_changed.notify_all();
            mine.adopted
        });
        if let Some((task, home)) = task.zip(self.core.home.get()) {
            home.handle.shared.withdraw(task);
        }
    }
}

/// A right that stays on its thread, for the wait-for graph.
pub(super) struct Grant {
    right: Right,
    _holding: Holding,
}

impl Grant {
    fn new(core: &Arc<Core>, task: Option<NodeId>, hold: Hold) -> Self {
        Self { right: Right { core: core.clone(), task, hold }, _holding: Holding::new(hold) }
    }

    /// Lets the right last until `wait` has returned on a worker.
    pub(super) fn end_after(&mut self, wait: impl FnOnce() + Send + 'static) {
        if let Some((task, home)) = self.right.task.take().zip(self.right.core.home.get()) {
            let shared = home.handle.shared.clone();
            home.handle.shared.in_background(move || {
                wait();
                shared.withdraw(task);
            });
        }
    }
}
