//! Takes submissions: numbers them, resolves their kernels and finds their hazards.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::burst::Pace;
use super::dispatcher::pause;
use super::inbox::{Inbox, LaunchParts};
use super::kernels::Kernels;
use super::outcomes::{Page, TASKS_PER_PAGE, Ticket};
use super::{QueueOrder, Shared, Storage};
use crate::error::{Error, ErrorKind, Result};
use crate::hazard::Tracker;
use crate::ir::{
    Access, Action, BufferId, Deps, Fence, Label, Launch, MemoryId, Mode, NodeId, Owner, QueueId,
};
use crate::kernel::abi::KernelDef;
use crate::lower::Flush;
use crate::sync::{Instant, MutexGuard, spin_loop};
use crate::trace::Entry;

/// Tasks that may wait for the engine before `submit` holds back.
const INBOX_TASKS: usize = if cfg!(test) { 4 } else { 1024 };
/// How long a submitter spins for room before it sleeps.
const PATIENT_SPIN: Duration = Duration::from_millis(1);
/// Releases that may wait for the runtime's next use, unless one frees a lot of memory.
const IDLE_RELEASES: usize = 256;
const PROMPT_RELEASE_BYTES: usize = 64 << 10;
/// Commands of a replay that go in under one lock.
const REPLAY_STEP: usize = 256;

pub(crate) enum Job<'a> {
    /// The launch's kernel id is ignored.
    Launch(&'static KernelDef, &'a Launch),
    Other(Box<Action>),
}

/// A task before it has a number and edges.
pub(crate) struct Command<'a> {
    pub(crate) queue: &'a QueueOrder,
    /// What it follows besides its hazards and its queue's order.
    pub(crate) after: &'a [NodeId],
    pub(crate) label: &'a Label,
    pub(crate) accesses: &'a [Access],
    pub(crate) job: Job<'a>,
}

pub(super) struct Front {
    pub(super) tracker: Tracker,
    pub(super) inbox: Inbox,
    pub(super) free_buffer_ids: Vec<BufferId>,
    buffer_ids: u32,
    pub(super) kernels: Kernels,
    next_task: u64,
    page: Arc<Page>,
    pub(super) pace: Pace,
    pub(super) shut_down: bool,
}

impl Front {
    pub(super) fn new() -> Self {
        Self {
            tracker: Tracker::default(),
            inbox: Inbox::default(),
            free_buffer_ids: Vec::new(),
            buffer_ids: 0,
            kernels: Kernels::default(),
            next_task: 0,
            page: Page::new(Weak::new()),
            pace: Pace::new(),
            shut_down: false,
        }
    }

    /// For the task that was just pushed.
    #[inline(always)]
    fn ticket(&self, task: NodeId) -> Ticket {
        Ticket { page: self.page.clone(), tasks: task.number()..task.number() + 1 }
    }
}

pub(super) type FrontGuard<'a> = MutexGuard<'a, Front>;

impl Shared {
    pub(crate) fn add_buffer(&self, storage: &Arc<Storage>) -> BufferId {
        let front = &mut *self.lock_front();
        let id = front.free_buffer_ids.pop().unwrap_or_else(|| {
            front.buffer_ids += 1;
            BufferId(front.buffer_ids - 1)
        });
        front.tracker.add_buffer(id, storage.shape);
        front.inbox.buffers.push((id, storage.clone()));
        self.recorder.add_buffer(id, storage);
        id
    }

    /// Submits a user's command and sees that it makes progress.
    #[inline(always)]
    pub(crate) fn submit(self: &Arc<Self>, command: Command<'_>) -> Ticket {
        let mut front = self.front_with_room();
        let (task, refused) = self.push_vetted(&mut front, command);
        let ticket = front.ticket(task);
        self.hand_on(front, Flush::Pause);
        drop(refused);
        ticket
    }

    /// Submits commands that are known to be coming, so that they need not prove to be a burst.
    pub(crate) fn submit_many<'a>(
        self: &Arc<Self>,
        commands: impl Iterator<Item = Command<'a>>,
    ) -> Vec<Ticket> {
        let mut commands = commands.peekable();
        let (mut tickets, mut refused) = (Vec::<Ticket>::new(), Vec::new());

        while commands.peek().is_some() {
            let mut front = self.front_with_room();
            for command in commands.by_ref().take(REPLAY_STEP) {
                let (task, job) = self.push_vetted(&mut front, command);
                refused.extend(job);
                match tickets.last_mut() {
                    Some(last)
                        if last.tasks.end == task.number()
                            && Arc::ptr_eq(&last.page, &front.page) =>
                    {
                        last.tasks.end += 1
                    }
                    _ => tickets.push(front.ticket(task)),
                }
            }
            if commands.peek().is_some() {
                self.start_burst(front);
            } else {
                self.hand_on(front, Flush::Wait);
            }
        }
        tickets
    }

    /// Submits an action and waits for it. If the wait is refused, the action is withdrawn, so that
    /// it takes no effect and no failure with it later.
    pub(crate) fn submit_and_wait(
        self: &Arc<Self>,
        label: &Label,
        accesses: &[Access],
        action: Action,
    ) -> Result<NodeId> {
        let ticket = self.submit_to_wait(label, accesses, action);
        let task = ticket.first();
        ticket.wait().map(|()| task).inspect_err(|_| self.withdraw(task))
    }

    /// Submits an action that the caller will wait for, or else hand to the dispatcher.
    pub(crate) fn submit_to_wait(
        self: &Arc<Self>,
        label: &Label,
        accesses: &[Access],
        action: Action,
    ) -> Ticket {
        let action = Box::new(action);
        let mut front = self.lock_front();
        front.shut_down |= matches!(*action, Action::Fence(Fence::Everything));
        self.end_burst(&mut front, matches!(*action, Action::Guard(_, MemoryId::HOST)));
        let task = self.push(&mut front, Owner::Runtime, label, (accesses, []), Err(action));
        front.ticket(task)
    }

    /// Has the queue's later commands follow all its earlier ones.
    pub(crate) fn submit_barrier(self: &Arc<Self>, queue: &QueueOrder, label: &Label) -> Ticket {
        let mut front = self.front_with_room();
        let action = Box::new(Action::Fence(Fence::Barrier(queue.id)));
        let task = self.push(&mut front, Owner::Runtime, label, (&[], []), Err(action));
        queue.follow(task);
        let ticket = front.ticket(task);
        if queue.id.is_profiled() {
            front.page.note_submission(task);
        }
        self.hand_on(front, Flush::Pause);
        ticket
    }

    /// Submits a callback or a notification after these tasks. It comes back if the runtime has
    /// ended, and so have they.
    pub(super) fn submit_after(
        self: &Arc<Self>,
        tasks: impl Iterator<Item = NodeId>,
        label: &Label,
        action: Action,
    ) -> Option<Action> {
        let tasks = Deps::from_iter(tasks);
        // Holding the engine keeps it from ending before it has heard of the task.
        let engine = self.engine.lock();
        if engine.is_stopped() {
            return Some(action);
        }
        let is_callback = matches!(action, Action::HostTask(_));
        let owner = if is_callback { Owner::Queue(QueueId::CALLBACKS) } else { Owner::Runtime };
        self.push(&mut self.lock_front(), owner, label, (&[], tasks), Err(Box::new(action)));
        drop(engine);
        self.signals.wake();
        None
    }

    /// Frees a buffer after its last task. This never blocks.
    pub(crate) fn release(self: &Arc<Self>, buffer: BufferId, bytes: usize) {
        let access = Access { buffer, mode: Mode::Discard, part: None };
        let is_urgent = self.note_dropped(bytes) || bytes >= PROMPT_RELEASE_BYTES;
        self.submit_quietly(&Label::here("release"), &[access], Action::Release, is_urgent);
    }

    /// Submits housekeeping, which need not wake the dispatcher unless it is `urgent` or piles up.
    pub(crate) fn submit_quietly(
        self: &Arc<Self>,
        label: &Label,
        accesses: &[Access],
        action: Action,
        urgent: bool,
    ) -> NodeId {
        let action = Box::new(action);
        let mut front = self.lock_front();
        let task = self.push(&mut front, Owner::Runtime, label, (accesses, []), Err(action));
        let piling_up = front.inbox.tasks.len() >= IDLE_RELEASES;
        drop(front);
        if (urgent || piling_up) && !self.signals.bursting.load(Ordering::SeqCst) {
            self.signals.wake();
        }
        task
    }

    /// Others hold this lock for far less time than it takes to sleep and wake.
    #[inline]
    pub(super) fn lock_front(&self) -> FrontGuard<'_> {
        self.front.try_lock().unwrap_or_else(|| {
            // Long pauses let the holder do several tasks while the state is in its cache.
            let pauses = (0..if self.is_patient() { 64 } else { 2 })
                .map(|round| Duration::from_nanos(250 << round.min(5)));
            pauses
                .map(pause)
                .find_map(|()| self.front.try_lock())
                .unwrap_or_else(|| self.front.lock())
        })
    }

    #[inline(always)]
    fn is_full(&self, front: &Front) -> bool {
        front.inbox.tasks.len() >= INBOX_TASKS || self.backlog.holds_back()
    }

    /// The engine stops taking tasks only while the device is full, and a backlog counts only behind
    /// device work, so this wait ends by itself.
    #[inline]
    fn front_with_room(&self) -> FrontGuard<'_> {
        let mut front = self.lock_front();
        if self.is_full(&front) {
            self.wait_for_room(&mut front);
        }
        front
    }

    #[cold]
    fn wait_for_room(&self, front: &mut FrontGuard<'_>) {
        let start = Instant::now();
        while self.is_full(front) && !front.shut_down {
            self.signals.wake();
            if !self.is_patient() || start.elapsed() >= PATIENT_SPIN {
                self.inbox_taken.wait(front);
                continue;
            }
            let taken = self.signals.taken.load(Ordering::Relaxed);
            MutexGuard::unlocked(front, || {
                while self.signals.taken.load(Ordering::Relaxed) == taken
                    && start.elapsed() < PATIENT_SPIN
                {
                    spin_loop();
                }
            });
        }
    }

    /// Pushes a command, or its refusal. An action that will not run is returned, to be dropped
    /// outside the lock.
    #[inline(always)]
    fn push_vetted(
        self: &Arc<Self>,
        front: &mut FrontGuard<'_>,
        command: Command<'_>,
    ) -> (NodeId, Option<Box<Action>>) {
        let Command { queue, after, label, accesses, job } = command;
        let refusal = |error: Error| Err(Box::new(Action::Refuse(error.in_task(label))));
        let mut what = match job {
            Job::Launch(def, launch) => match self.kernel_id(front, def, queue.id.devices()) {
                Ok(kernel) => Ok(LaunchParts { kernel, ..launch.into() }),
                Err(error) => refusal(error),
            },
            Job::Other(action) => Err(action),
        };
        let mut refused = None;
        if front.shut_down {
            refused = std::mem::replace(&mut what, refusal(ErrorKind::ShutDown.into())).err();
        }
        let after = queue.predecessor().into_iter().chain(after.iter().copied());
        let task = self.push(front, Owner::Queue(queue.id), label, (accesses, after), what);
        if queue.is_in_order {
            queue.follow(task);
        }
        if queue.id.is_profiled() {
            front.page.note_submission(task);
        }
        (task, refused)
    }

    /// The task follows its hazards and the tasks in `after`. `what` is a launch, or else any other
    /// action.
    #[inline(always)]
    fn push(
        self: &Arc<Self>,
        front: &mut Front,
        owner: Owner,
        label: &Label,
        (accesses, after): (&[Access], impl IntoIterator<Item = NodeId, IntoIter: Clone>),
        what: Result<LaunchParts<'_>, Box<Action>>,
    ) -> NodeId {
        let id = NodeId::task(front.next_task);
        if front.next_task.is_multiple_of(TASKS_PER_PAGE) {
            self.turn_page(front);
        }
        front.next_task += 1;
        let (deps, after) = (&mut front.inbox.tasks.deps, after.into_iter());
        let entry = || {
            let what = what.as_ref().map(|it| (it.kernel, it.bindings)).map_err(|action| &**action);
            Entry { id, owner, label, accesses, what }
        };
        self.recorder.submitted(entry, after.clone());
        // Two tasks often conflict in several ways. Repeats are harmless, so only near ones are sifted.
        let mut near = 0u64;
        let mut follow = |from| {
            let bit = 1u64.unbounded_shl(id.distance_from(from).min(64) as u32);
            if near & bit == 0 {
                near |= bit;
                deps.push(from);
            }
        };
        front.tracker.track(id, accesses, &mut follow);
        after.for_each(follow);
        front.inbox.tasks.push(owner, label, accesses, what);
        self.signals.submitted.store(front.next_task, Ordering::Release);
        id
    }

    #[cold]
    fn turn_page(self: &Arc<Self>, front: &mut Front) {
        front.page = Page::new(Arc::downgrade(self));
        front.inbox.pages.push((front.next_task / TASKS_PER_PAGE, Arc::downgrade(&front.page)));
    }
}
