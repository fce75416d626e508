//! Takes submissions: numbers them, finds their hazards, and decides who hands them to the engine.

use std::any::TypeId;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use rustc_hash::FxHashMap;

use super::dispatcher::pause;
use super::outcomes::{Page, TASKS_PER_PAGE, Ticket};
use super::{Shared, Storage};
use crate::backend::Kernel;
use crate::error::{ErrorKind, Result};
use crate::hazard::Tracker;
use crate::ir::{
    Access, Action, BufferId, Fence, Header, KernelId, Label, Mode, NodeId, Owner, Task, Work,
};
use crate::kernel::abi::KernelDef;
use crate::lower::Flush;
use crate::prefetch;

/// Tasks that may wait for the engine before `submit` holds back.
const INBOX_TASKS: usize = 1024;
/// How far ahead of use the inbox is fetched from the other core.
pub(super) const PREFETCH_TASKS: usize = 4;
/// How long a submitter spins for the lock, or for room, before it sleeps.
const PATIENT_SPIN: Duration = Duration::from_millis(1);
/// Submissions that follow each other within this time are a burst.
const BURST_GAP: Duration = Duration::from_micros(10);
/// A program that comes back this soon is worth waking the dispatcher for, which then stays awake.
const TIGHT_LOOP: Duration = Duration::from_micros(100);
/// Submissions that launch from the caller before a burst goes to the dispatcher.
const DIRECT_SUBMITS: u32 = 3;
/// Releases that may wait for the runtime's next use, unless one frees a lot of memory.
const IDLE_RELEASES: usize = 256;
const PROMPT_RELEASE_BYTES: usize = 64 << 10;
/// Commands of a replay that go in under one lock.
const REPLAY_STEP: usize = 256;

/// A task before it has a number and edges.
pub(crate) struct Command {
    pub(crate) header: Header,
    pub(crate) action: Action,
    /// For a launch. Its id is filled in on submission.
    pub(crate) kernel: Option<&'static KernelDef>,
}

impl Command {
    pub(crate) fn internal(label: Label, access: Option<Access>, action: Action) -> Self {
        let header =
            Header { owner: Owner::Runtime, label, accesses: access.into_iter().collect() };
        Self { header, action, kernel: None }
    }
}

/// What the engine has yet to hear of.
#[derive(Default)]
pub(super) struct Inbox {
    pub(super) tasks: Vec<Task>,
    pub(super) buffers: Vec<(BufferId, Arc<Storage>)>,
    pub(super) kernels: Vec<Kernel>,
    pub(super) pages: Vec<(u64, Weak<Page>)>,
}

pub(super) struct Front {
    pub(super) tracker: Tracker,
    pub(super) inbox: Inbox,
    pub(super) free_buffer_ids: Vec<BufferId>,
    buffer_ids: u32,
    kernels: FxHashMap<TypeId, Result<KernelId>>,
    kernel_ids: u32,
    next_task: u64,
    page: Arc<Page>,
    /// Submissions since the last wait or pause.
    burst_len: u32,
    /// More followed a task closely last time, so the next one is not launched alone.
    expects_burst: bool,
    direct_submits: u32,
    last_direct_submit: Instant,
    pub(super) shut_down: bool,
}

impl Front {
    pub(super) fn new(shared: Weak<Shared>) -> Self {
        let page = Page::new(0, shared);
        Self {
            tracker: Tracker::default(),
            inbox: Inbox { pages: vec![(0, Arc::downgrade(&page))], ..Inbox::default() },
            free_buffer_ids: Vec::new(),
            buffer_ids: 0,
            kernels: FxHashMap::default(),
            kernel_ids: 0,
            next_task: 0,
            page,
            burst_len: 0,
            expects_burst: false,
            direct_submits: 0,
            last_direct_submit: Instant::now(),
            shut_down: false,
        }
    }
}

type FrontGuard<'a> = MutexGuard<'a, Front>;

impl Shared {
    pub(crate) fn add_buffer(&self, storage: &Arc<Storage>) -> BufferId {
        let front = &mut *self.lock_front();
        let id = front.free_buffer_ids.pop().unwrap_or_else(|| {
            front.buffer_ids += 1;
            BufferId(front.buffer_ids - 1)
        });
        front.tracker.add_buffer(id, storage.shape);
        front.inbox.buffers.push((id, storage.clone()));
        if let Some(recorder) = &self.recorder {
            recorder.lock().add_buffer(id, storage);
        }
        id
    }

    /// Submits a user's command and sees that it makes progress.
    #[inline]
    pub(crate) fn submit(self: &Arc<Self>, command: &mut Command) -> Ticket {
        let mut front = self.front_with_room();
        let refused = self.vet(&mut front, command);
        let ticket = self.push_all(&mut front, [command]);
        self.hand_on(front, Flush::Pause);
        drop(refused);
        ticket
    }

    /// Submits commands that are known to be coming, so that they need not prove to be a burst.
    pub(crate) fn submit_many(
        self: &Arc<Self>,
        mut commands: impl ExactSizeIterator<Item = Command>,
    ) -> Vec<Ticket> {
        let (mut tickets, mut step, mut refused) = (Vec::new(), Vec::new(), Vec::new());
        while commands.len() > 0 {
            step.extend(commands.by_ref().take(REPLAY_STEP));
            let mut front = self.front_with_room();
            refused.extend(step.iter_mut().filter_map(|command| self.vet(&mut front, command)));
            tickets.push(self.push_all(&mut front, &mut step));
            step.clear();
            if commands.len() > 0 {
                self.start_burst(front);
            } else {
                self.hand_on(front, Flush::Wait);
            }
        }
        tickets
    }

    /// Submits a command that the caller is about to wait for, which will drive the engine.
    pub(crate) fn submit_to_wait(self: &Arc<Self>, mut command: Command) -> Ticket {
        let mut front = self.lock_front();
        front.shut_down |= matches!(command.action, Action::Fence(Fence::Everything));
        // The kernel before a host read goes best together with its download.
        let reads_back = front.burst_len > 0 && matches!(command.action, Action::Guard(_));
        self.end_burst(&mut front);
        front.expects_burst |= reads_back;
        self.push_all(&mut front, [&mut command])
    }

    /// Frees a buffer after its last task. This never blocks.
    pub(crate) fn release(self: &Arc<Self>, buffer: BufferId, bytes: usize) {
        let access = Access { buffer, mode: Mode::Discard, part: None };
        self.submit_quietly(
            Command::internal(Label::here("release"), Some(access), Action::Release),
            bytes >= PROMPT_RELEASE_BYTES,
        );
    }

    /// Submits housekeeping, which need not wake the dispatcher unless it is `urgent` or piles up.
    pub(crate) fn submit_quietly(self: &Arc<Self>, mut command: Command, urgent: bool) -> NodeId {
        let mut front = self.lock_front();
        let id = NodeId::task(front.next_task);
        self.push(&mut front, &mut command);
        let piling_up = front.inbox.tasks.len() >= IDLE_RELEASES;
        drop(front);
        if (urgent || piling_up) && !self.signals.bursting.load(Ordering::SeqCst) {
            self.signals.wake();
        }
        id
    }

    /// Others hold this lock for far less time than it takes to sleep and wake.
    #[inline]
    pub(super) fn lock_front(&self) -> FrontGuard<'_> {
        self.front.try_lock().unwrap_or_else(|| {
            // Long pauses let the holder do several tasks while the state is in its cache.
            let pauses = (0..if self.patient { 64 } else { 2 })
                .map(|round| Duration::from_nanos(250 << round.min(5)));
            pauses
                .map(pause)
                .find_map(|()| self.front.try_lock())
                .unwrap_or_else(|| self.front.lock())
        })
    }

    /// The engine stops taking tasks only while the device is full, so this wait ends by itself.
    #[inline]
    fn front_with_room(&self) -> FrontGuard<'_> {
        let mut front = self.lock_front();
        if front.inbox.tasks.len() >= INBOX_TASKS {
            self.wait_for_room(&mut front);
        }
        front
    }

    #[cold]
    fn wait_for_room(&self, front: &mut FrontGuard<'_>) {
        let start = Instant::now();
        while front.inbox.tasks.len() >= INBOX_TASKS && !front.shut_down {
            self.signals.wake();
            if !self.patient || start.elapsed() >= PATIENT_SPIN {
                self.inbox_taken.wait(front);
                continue;
            }
            let taken = self.signals.taken.load(Ordering::Relaxed);
            MutexGuard::unlocked(front, || {
                while self.signals.taken.load(Ordering::Relaxed) == taken
                    && start.elapsed() < PATIENT_SPIN
                {
                    std::hint::spin_loop();
                }
            });
        }
    }

    /// Resolves a command's kernel, or turns it into a refusal. The action that this replaces is
    /// returned, to be dropped outside the lock.
    #[inline]
    fn vet(&self, front: &mut FrontGuard<'_>, command: &mut Command) -> Option<Box<Action>> {
        let mut verdict = Ok(());
        if let (Some(def), Action::Launch(launch)) = (command.kernel, &mut command.action) {
            let id = front.kernels.get(&def.id).cloned();
            let id = id.unwrap_or_else(|| MutexGuard::unlocked(front, || self.compile(def)));
            verdict = id.map(|id| launch.kernel = id);
        }
        if front.shut_down {
            verdict = Err(ErrorKind::ShutDown.into());
        }
        let refusal = Action::Refuse(verdict.err()?.in_task(&command.header.label));
        Some(Box::new(std::mem::replace(&mut command.action, refusal)))
    }

    #[cold]
    fn compile(&self, def: &'static KernelDef) -> Result<KernelId> {
        let compiler = self.compiler.lock();
        if let Some(known) = self.front.lock().kernels.get(&def.id) {
            return known.clone();
        }
        let translation = (def.translate)();
        let image = compiler
            .as_ref()
            .map_or(Ok(Vec::new()), |compiler| compiler.compile(def, &translation));
        let front = &mut *self.front.lock();
        let id = image.map(|image| {
            front.inbox.kernels.push(Kernel { def, translation, image });
            front.kernel_ids += 1;
            KernelId(front.kernel_ids - 1)
        });
        front.kernels.insert(def.id, id.clone());
        id
    }

    #[inline]
    fn push_all<'a>(
        self: &Arc<Self>,
        front: &mut Front,
        commands: impl IntoIterator<Item = &'a mut Command>,
    ) -> Ticket {
        let first = front.next_task;
        if first - front.page.first >= TASKS_PER_PAGE {
            front.page = Page::new(first, Arc::downgrade(self));
            front.inbox.pages.push((first, Arc::downgrade(&front.page)));
        }
        commands.into_iter().for_each(|command| self.push(front, command));
        Ticket { page: front.page.clone(), tasks: first..front.next_task }
    }

    /// Takes the command's content. The task is built in place, since moving it would cost as much
    /// as finding its hazards.
    #[inline]
    fn push(&self, front: &mut Front, Command { header, action, .. }: &mut Command) {
        let (id, tasks) = (NodeId::task(front.next_task), &mut front.inbox.tasks);
        front.next_task += 1;
        prefetch::for_write(tasks, tasks.len() + PREFETCH_TASKS);
        let task = tasks.push_mut(Task { id, header: header.take(), work: Work::default() });
        std::mem::swap(&mut task.work.action, action);
        let Task { header, work: Work { deps, action }, .. } = task;
        // Two tasks often conflict in several ways. Repeats are harmless, so only near ones are sifted.
        let mut near = 0u64;
        let mut depend_on = |from: NodeId| {
            let bit = 1u64.unbounded_shl(id.distance_from(from).min(64) as u32);
            if near & bit == 0 {
                near |= bit;
                deps.push(from);
            }
        };
        match &self.recorder {
            None => front.tracker.track(id, &header.accesses, |edge| depend_on(edge.from)),
            Some(recorder) => {
                let mut recorder = recorder.lock();
                recorder.add_task(id, header, action);
                front.tracker.track(id, &header.accesses, |edge| {
                    depend_on(edge.from);
                    recorder.add_hazard(id, &edge);
                });
            }
        }
        self.signals.submitted.store(front.next_task, Ordering::Release);
    }

    /// Launches a lone task from this thread, and leaves a burst to the dispatcher.
    #[inline]
    fn hand_on(self: &Arc<Self>, mut front: FrontGuard<'_>, flush: Flush) {
        front.burst_len = front.burst_len.saturating_add(1);
        if self.signals.bursting.load(Ordering::Relaxed) {
            return;
        }
        if front.direct_submits > 0 && front.last_direct_submit.elapsed() > BURST_GAP {
            (front.direct_submits, front.burst_len) = (0, 1);
        }
        let dispatcher_is_near = || {
            self.signals.awake.load(Ordering::Relaxed)
                || front.last_direct_submit.elapsed() < TIGHT_LOOP
        };
        if front.expects_burst && flush == Flush::Pause && self.patient && dispatcher_is_near() {
            return self.start_burst(front);
        }
        front.direct_submits += 1;
        // `try_lock` cannot deadlock, so it may go against the lock order.
        match (front.direct_submits <= DIRECT_SUBMITS).then(|| self.engine.try_lock()).flatten() {
            Some(mut engine) => {
                drop(front);
                engine.launch_now(self, flush);
                self.leave(engine);
                self.front.lock().last_direct_submit = Instant::now();
            }
            None => self.start_burst(front),
        }
    }

    fn start_burst(&self, front: FrontGuard<'_>) {
        if !self.signals.bursting.swap(true, Ordering::SeqCst) {
            drop(front);
            self.signals.wake();
        }
    }

    /// The caller must see to it that the engine takes what is in the inbox.
    pub(super) fn end_burst(&self, front: &mut Front) {
        if front.burst_len > 0 {
            front.expects_burst = front.burst_len >= DIRECT_SUBMITS;
        }
        (front.direct_submits, front.burst_len) = (0, 0);
        if self.signals.bursting.load(Ordering::Relaxed) {
            self.signals.bursting.store(false, Ordering::SeqCst);
        }
    }
}
