//! Takes every task and inserted instruction from admission to retirement.
//!
//! A node is planned once its dependencies are; it goes to the device once they are there, or to
//! the host once they have retired; and it retires after them. One that cannot take its next step
//! is parked on the dependency in its way, so each edge is looked at a bounded number of times and
//! a held task delays only its dependants.

mod admit;
mod advance;
mod binding;
mod buffers;
mod copies;
mod fills;
mod holds;
mod nodes;
mod poison;
mod queues;
mod retire;
mod room;
mod site;
mod spread;
mod staging;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::device::{Device, Profiles};
use super::inbox::Inbox;
use super::outcomes::Outcomes;
use super::{Counters, Shared};
use crate::error::{Error, Result};
use crate::foreign::{Foreign, Interface};
use crate::ir::{Action, DeviceId, DeviceSet, KernelId, MemoryId, NodeId, QueueId, Space};
use crate::lower::{Flush, Nanos};
use crate::plan::{Planner, RecordedLaunch};
use crate::trace::Recorder;
use crate::unwind::drop_quietly;
pub(super) use binding::footprints;
use buffers::Buffers;
use fills::Fills;
use nodes::{Nodes, Stage};
use poison::Poison;
pub(crate) use queues::Failures;
use queues::Queues;
use site::{Line, Site};
use staging::Staging;

/// Parked nodes to look at again, oldest first.
type Woken = BinaryHeap<Reverse<NodeId>>;

/// News from the host's side.
pub(super) enum Completion {
    /// A host task, guard or download is over.
    Finished(NodeId, Option<Error>),
    /// When a profiled host task ran.
    Ran(NodeId, Range<Instant>),
    /// An upload's data is in pinned memory.
    Staged(NodeId),
}

#[derive(Default)]
pub(super) struct Engine {
    inbox: Inbox,
    nodes: Nodes,
    woken: Woken,
    planner: Planner,
    sites: Vec<Site>,
    buffers: Buffers,
    /// Tasks that wait for a device to be chosen.
    unplaced: Line,
    /// Until this many tasks have been admitted, each counts towards its device's load.
    balanced_until: u64,
    /// How far along the longest chain of placed tasks the devices have come.
    progress: Nanos,
    /// The tasks before this one have leases on their memory, if they are running.
    leased_tasks: u64,
    profiles: Profiles,
    recorder: Arc<Recorder>,
    staging: Staging,
    fills: Fills,
    poison: Poison,
    queues: Queues,
    outcomes: Outcomes,
    finished: Vec<(NodeId, Option<Error>)>,
    /// Host tasks that are planned and have not retired.
    host_tasks: usize,
    /// Nodes that are granted guards or run on the host.
    holds: usize,
    /// Those among them that are exchanges.
    exchanges: usize,
    /// What sleeping threads wait for.
    pub(super) sleepers: Vec<NodeId>,
    /// Counts steps of any node, to tell progress from polling.
    steps: u64,
    stopped: bool,
}

impl Engine {
    pub(super) fn new(recorder: Arc<Recorder>) -> Self {
        Self { recorder, ..Self::default() }
    }

    pub(super) fn add_device(&mut self, mut device: Device, memory_limit: usize) {
        let new = device.backend.properties();
        for Site { device: other, .. } in &mut self.sites {
            if let Some((first, second)) = other.backend.properties().gpu.zip(new.gpu) {
                other.backend.meet(second);
                device.backend.meet(first);
            }
        }
        let memory = match new.compute {
            Space::Host => MemoryId::HOST,
            Space::Device => MemoryId::of(DeviceId(self.sites.len() as u8)),
        };
        self.planner.backings.add_device();
        let is_unlike = |site: &&Site| site.device.backend.properties().info.name != new.info.name;
        let model = self.sites.iter().take_while(is_unlike).count();
        self.sites.push(Site::new(device, memory, model, memory_limit));
    }

    #[inline(always)]
    fn any_device(&self, is_so: impl Fn(&Device) -> bool) -> bool {
        self.sites.iter().any(|site| is_so(&site.device))
    }

    /// Starts what can start and retires what has finished. Returns whether anything happened.
    pub(super) fn pump(&mut self, shared: &Arc<Shared>, flush: Flush) -> bool {
        self.turn(shared, flush, true)
    }

    /// Like `pump`, but does not poll the device unless it must: that would put an event between
    /// this launch and the download that often follows it.
    pub(super) fn launch_now(&mut self, shared: &Arc<Shared>, flush: Flush) {
        self.turn(shared, flush, self.any_device(|device| device.units_in_flight() >= 8));
    }

    fn turn(&mut self, shared: &Arc<Shared>, flush: Flush, poll: bool) -> bool {
        if self.stopped {
            return false;
        }
        let steps = self.steps;
        if self.inbox.tasks.is_empty()
            && shared.signals.submitted.load(Ordering::Acquire) > self.tasks_taken()
        {
            self.take_inbox(shared);
        }
        self.start_ready(shared, flush);
        if poll {
            self.poll(shared);
            if !self.woken.is_empty() {
                self.start_ready(shared, flush);
            }
        }
        if shared.signals.poisoned.load(Ordering::Relaxed) == self.poison.is_empty() {
            shared.signals.poisoned.store(!self.poison.is_empty(), Ordering::Relaxed);
        }
        shared.review_backlog(self.nodes.parked, self.holds);
        let progressed = self.steps != steps;
        if progressed && self.sleepers.iter().any(|&task| !self.is_pending(task)) {
            shared.progressed.notify_all();
        }
        progressed
    }

    fn take_inbox(&mut self, shared: &Shared) {
        self.inbox.tasks.clear();
        let mut front = shared.lock_front();
        front.tracker.forget(|task| self.nodes.has_retired(task));
        std::mem::swap(&mut front.inbox, &mut self.inbox);
        front.free_buffer_ids.append(&mut self.buffers.freed_ids);
        shared.signals.taken.store(self.tasks_taken(), Ordering::Relaxed);
        drop(front);
        shared.inbox_taken.notify_all();
        self.inbox.pages.drain(..).for_each(|(number, page)| self.outcomes.add(number, page));
        for (device, id, kernel) in self.inbox.kernels.drain(..) {
            self.sites[device.index()].device.load(id, kernel);
        }
        let mut buffers = std::mem::take(&mut self.inbox.buffers);
        buffers.drain(..).for_each(|(id, storage)| self.add_buffer(id, storage));
        self.inbox.buffers = buffers;
    }

    fn start_ready(&mut self, shared: &Arc<Shared>, flush: Flush) {
        loop {
            while let Some(completion) = shared.completions.pop() {
                self.complete(shared, completion);
            }
            self.fill_windows(shared);
            if let Some(site) = self.sites.iter().position(|site| site.device.window_is_full()) {
                self.issue(shared, site, Flush::No);
                self.poll(shared);
                continue;
            }
            for site in (0..self.sites.len()).filter(|_| flush != Flush::No) {
                let device = &self.sites[site].device;
                // A waiter's own task may be among those that are still to come.
                let more_is_coming = device.is_full()
                    || (flush == Flush::Wait
                        && shared.signals.submitted.load(Ordering::Acquire) > self.tasks_taken()
                        && !device.is_starving());
                if !more_is_coming && !device.window_is_empty() {
                    self.issue(shared, site, flush);
                }
            }
            if self.woken.is_empty() || self.device_is_full() {
                return;
            }
        }
    }

    fn fill_windows(&mut self, shared: &Arc<Shared>) {
        let has_room = |engine: &Self| !engine.any_device(|it| it.is_full() || it.window_is_full());
        loop {
            while has_room(self)
                && let Some(Reverse(id)) = self.woken.pop()
            {
                self.resume(shared, id);
            }
            if !has_room(self) || self.inbox.tasks.is_empty() {
                return;
            }
            let mut tasks = std::mem::take(&mut self.inbox.tasks);
            while self.woken.is_empty()
                && has_room(self)
                && let Some(arrival) = tasks.pop()
            {
                self.admit(shared, arrival);
            }
            std::mem::swap(&mut self.inbox.tasks, &mut tasks);
        }
    }

    fn issue(&mut self, shared: &Arc<Shared>, site: usize, flush: Flush) {
        if self.sites[site].device.pool_is_busy() {
            self.poll(shared);
        }
        self.sites[site].device.issue(flush);
        self.steps += 1;
    }

    fn poll(&mut self, shared: &Arc<Shared>) {
        let mut finished = std::mem::take(&mut self.finished);
        for site in 0..self.sites.len() {
            self.sites[site].device.poll(&mut finished);
            if self.sites[site].device.check(None).is_err() {
                self.planner.lost = self.planner.lost.with(DeviceId(site as u8).into());
            }
            for (id, failure) in finished.drain(..) {
                self.finish_on_device(shared, site, id, failure);
            }
            if !self.sites[site].device.spent.is_empty() {
                let spent = std::mem::take(&mut self.sites[site].device.spent);
                shared.workers.run(move || spent.into_iter().for_each(drop_quietly));
            }
        }
        self.finished = finished;
    }

    pub(super) fn load_foreign(
        &mut self,
        device: DeviceId,
        id: KernelId,
        foreign: &Foreign,
    ) -> Result<Interface> {
        let device = &mut self.sites[device.index()].device;
        device.check(None).map_err(Clone::clone)?;
        device.load_foreign(id, foreign)
    }

    pub(super) fn room_for(&self, device: DeviceId, launches: &[RecordedLaunch]) -> usize {
        self.sites[device.index()].device.room_for(launches)
    }

    /// Tasks that have left the front.
    pub(super) fn tasks_taken(&self) -> u64 {
        self.nodes.tasks_admitted() + self.inbox.tasks.len() as u64
    }

    /// Whether a thread that waits for this task must go on waiting.
    pub(super) fn is_pending(&self, task: NodeId) -> bool {
        match self.nodes.get(task) {
            Some(node) => !matches!(node.stage, Stage::Guarding(_)),
            None => !self.nodes.has_retired(task),
        }
    }

    pub(super) fn has_started(&self, task: NodeId) -> bool {
        self.nodes
            .get(task)
            .is_some_and(|node| matches!(node.stage, Stage::Enqueued(..) | Stage::Running(_)))
    }

    /// The failures of a queue's commands so far that nobody has seen.
    pub(super) fn take_unseen(&mut self, queue: QueueId) -> Option<Error> {
        self.queues.take_unseen_of(queue)
    }

    /// Drops the tasks that are done from the start of the range, and returns the next.
    pub(super) fn next_pending(&self, tasks: &mut Range<u64>) -> Option<NodeId> {
        tasks.start =
            tasks.clone().find(|&task| self.is_pending(NodeId::task(task))).unwrap_or(tasks.end);
        tasks.clone().next().map(NodeId::task)
    }

    /// Whether some work will not advance unless the engine is pumped.
    pub(super) fn needs_attention(&self) -> bool {
        // A closure may own the last handle to the runtime, or anything else worth freeing.
        let awaited = self.device_is_busy()
            && (self.nodes.parked > 0
                || !self.sleepers.is_empty()
                || self.any_device(Device::holds_closures));
        let unstarted = !self.inbox.tasks.is_empty()
            || !self.woken.is_empty()
            || self.any_device(|device| !device.window_is_empty());
        !self.stopped && (awaited || unstarted)
    }

    pub(super) fn device_is_busy(&self) -> bool {
        self.any_device(|device| device.units_in_flight() > 0)
    }

    pub(super) fn is_exchanging(&self) -> bool {
        self.exchanges > 0
    }

    pub(super) fn device_is_starving(&self) -> bool {
        self.any_device(|device| device.is_starving() && !device.window_is_empty())
            || !self.any_device(|device| !device.is_starving())
    }

    pub(super) fn device_is_full(&self) -> bool {
        self.any_device(Device::is_full)
    }

    pub(super) fn is_drained(&self, shared: &Shared) -> bool {
        self.stopped
            || (self.nodes.is_empty()
                && shared.signals.submitted.load(Ordering::Acquire) == self.nodes.tasks_admitted())
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stopped
    }

    pub(super) fn counters(&self, devices: DeviceSet) -> Counters {
        let sites = devices.iter().map_while(|device| self.sites.get(device.index()));
        sites.map(Site::counters).fold(Counters::default(), Counters::plus)
    }

    /// Ends all calls to the back ends. Returns the errors that nobody saw, and the number of host
    /// tasks that have not finished.
    pub(super) fn stop(&mut self, shared: &Arc<Shared>) -> (Vec<Error>, usize) {
        self.poll(shared);
        while let Some(completion) = shared.completions.pop() {
            self.complete(shared, completion);
        }
        let closed = shared.signals.closing.load(Ordering::SeqCst) && self.is_drained(shared);
        for site in &mut self.sites {
            let mut backend = site.device.detach();
            if closed {
                site.pool.trim(&mut *backend);
                site.pinned.trim(&mut *backend);
            } else {
                // The process is exiting, and other threads may still be using this memory.
                std::mem::forget(backend);
            }
        }
        self.stopped = true;
        shared.progressed.notify_all();

        let mut errors = Vec::from_iter(self.queues.take_unseen());
        let mut abandoned =
            self.nodes.iter().filter(|(_, node)| matches!(node.stage, Stage::Running(_))).count();
        let mut front = shared.front.lock();
        let unadmitted =
            self.inbox.tasks.actions().chain(front.inbox.tasks.actions()).map(|action| &*action);
        let parked =
            self.nodes.iter().filter_map(|(_, node)| Some(&node.parked.as_ref()?.work.action));
        for action in parked.chain(unadmitted) {
            match action {
                Action::HostTask(_) | Action::Exchange(_) => abandoned += 1,
                Action::Refuse(error)
                    if !error.was_seen() && !errors.iter().any(|listed| listed.is(error)) =>
                {
                    errors.push(error.clone());
                }
                _ => {}
            }
        }
        (errors, abandoned)
    }
}
