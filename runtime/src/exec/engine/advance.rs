//! Moves a node through planning and onto the device or the host.

use std::cmp::Reverse;

use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use super::memory::Memory;
use super::nodes::{Gathered, Need, Parked, Stage, Step, Touched};
use super::{Completion, Engine};

use crate::error::Error;
use crate::exec::device::{Device, MemoryOp};
use crate::exec::inbox::{Arrival, LaunchParts};
use crate::exec::{Holding, Shared};
use crate::foreign::Closures;
use crate::ir::{
    Access, Action, Fence, Header, Hold, HostJob, Launch, Mode, NodeId, Owner, Space, Work,
};
use crate::kernel::abi::TAG;
use crate::lower::Seq;
use crate::plan::{Inserted, Replay};
use crate::region::Span;
use crate::unwind::{self, drop_quietly};

impl Engine {
    #[inline(always)]
    pub(super) fn admit(&mut self, shared: &Arc<Shared>, arrival: Arrival<'_>) {
        let id = NodeId::task(self.nodes.tasks_admitted());
        if let Owner::Queue(queue) = arrival.owner {
            self.queues.admit(queue);
            self.device.counters.tasks += 1;
            if queue.is_profiled() {
                self.device.profiles.watch(id);
            }
        }
        // The usual task is a launch whose data is in place, after others that are on the device.
        // It passes every gate at once, and is never unpacked.
        if let Some((accesses, launch)) = arrival.launch_on_wholes()
            && let Some(seq) = self.launch_in_place(id, accesses, launch, arrival.deps)
        {
            return self
                .nodes
                .add(id, Stage::Enqueued(seq), Touched::Everything, || arrival.header());
        }
        self.admit_in_steps(shared, id, arrival);
    }

    /// Puts a launch into the window if nothing is in its way.
    #[inline(always)]
    fn launch_in_place(
        &mut self,
        id: NodeId,
        accesses: &[Access],
        launch: LaunchParts<'_>,
        deps: &[NodeId],
    ) -> Option<Seq> {
        let is_free = self.poison.is_empty()
            && self.device.check(Some(launch.kernel)).is_ok()
            && self.nodes.gather(id, deps);
        if !is_free {
            return None;
        }
        let zeroed = self.planner.plan_in_place(id, accesses, launch.bindings)?;
        self.steps += 1;
        let Self { device, memory, nodes, .. } = self;
        Some(push_launch(device, memory, &nodes.gathered, id, accesses, (launch, None), zeroed))
    }

    #[inline(never)]
    fn admit_in_steps(&mut self, shared: &Arc<Shared>, id: NodeId, arrival: Arrival<'_>) {
        let header = arrival.header();
        if let Some(launch) = arrival.launch_on_parts()
            && let Some(seq) = self.launch_in_place(id, &header.accesses, launch, arrival.deps)
        {
            self.nodes.add(id, Stage::Enqueued(seq), Touched::Everything, || header);
            return self.planner.forget(|node| self.nodes.has_retired(node));
        }
        self.nodes.add(id, Stage::Waiting, Touched::Nothing, || header);
        let mut work = arrival.into_work();
        match work.action {
            Action::Fence(Fence::Everything) => work.deps.extend(self.commands_before(id, None)),
            Action::Fence(Fence::Barrier(queue)) if queue.is_profiled() => {
                self.device.profiles.watch(id)
            }
            Action::Release => self.memory.releases += 1,
            Action::Replay(Replay { ref program, .. }) => {
                self.nodes[id].is_replay = true;
                self.device.counters.tasks += program.launches.len() as u64 - 1;
            }
            _ => {}
        }
        self.advance(shared, id, Parked { work, step: Step::Plan, cursor: 0 });
    }

    pub(super) fn resume(&mut self, shared: &Arc<Shared>, id: NodeId) {
        if let Some(parked) = self.nodes.unpark(id) {
            self.advance(shared, id, parked);
        }
    }

    fn advance(&mut self, shared: &Arc<Shared>, id: NodeId, mut state: Parked) {
        self.steps += 1;
        loop {
            let need = self.need(id, &state);
            let rest = &state.work.deps[state.cursor..];
            if let Some(offset) = rest.iter().position(|&dep| !self.nodes.satisfies(dep, need)) {
                self.nodes[rest[offset]].waiters.push(id);
                state.cursor += offset;
                return self.nodes.park(id, state);
            }
            state.step = match state.step {
                Step::Plan if self.poison.cause(&self.nodes[id].header.accesses).is_some() => {
                    Step::PlanOrSkip
                }
                Step::Plan | Step::PlanOrSkip => {
                    match self.plan(shared, id, &mut state.work, state.step) {
                        true => Step::Start,
                        false => return self.nodes.park(id, state),
                    }
                }
                Step::Start => return self.start(shared, id, state),
                Step::Stage => return self.stage(shared, id, state),
                Step::Send => return self.send(id, &state.work),
            };
            state.cursor = 0;
        }
    }

    #[inline]
    fn need(&self, id: NodeId, state: &Parked) -> Need {
        match (state.step, &state.work.action) {
            (_, Action::Notify(_)) => Need::Over,
            (Step::Plan, _) => Need::Planned,
            (Step::PlanOrSkip, _) => Need::Retired,
            (_, Action::Launch(_) | Action::Replay(_) | Action::Zero) => Need::Enqueued,
            (_, action) => action.route().map_or(Need::Retired, |route| self.copy_needs(id, route)),
        }
    }

    /// Returns false if the task must wait for memory.
    fn plan(&mut self, shared: &Arc<Shared>, id: NodeId, work: &mut Work, step: Step) -> bool {
        let on_device = match &work.action {
            Action::Launch(_) | Action::Replay(_) | Action::Prefetch => true,
            Action::Reserve => true,
            &Action::Copy(route) => {
                work.action = Action::Copy(self.aim(id, route));
                true
            }
            Action::HostTask(_) | Action::Exchange(_) | Action::Guard(..) => false,
            Action::Release => {
                self.memory.begin_release(self.nodes[id].header.accesses[0].buffer);
                return true;
            }
            _ => return true,
        };
        let inherited = (step == Step::PlanOrSkip).then(|| match &mut work.action {
            // Only some of its launches may depend on the error.
            Action::Replay(Replay { program, skipped, .. }) => {
                *skipped = self.poison.doomed_in(program, &self.memory);
                None
            }
            _ => self.poison.cause(&self.nodes[id].header.accesses),
        });
        let header = &self.nodes[id].header;
        let sealed =
            self.poison.seal_on(&header.accesses).map(|cause| cause.in_task(&header.label));
        let ready = match sealed.or(inherited.flatten()) {
            Some(cause) => Err(cause),
            None if on_device || matches!(work.action, Action::Guard(_, Space::Device)) => self
                .reserve(id, &work.action)
                .map_err(|error| error.in_task(&self.nodes[id].header.label)),
            None => Ok(true),
        };
        match ready {
            Ok(true) => {}
            Ok(false) => return false,
            Err(error) => {
                self.memory.stop_waiting(id, &mut self.woken);
                let refusal = Action::Refuse(error.clone());
                discard(shared, std::mem::replace(&mut work.action, refusal), &error);
                return true;
            }
        }

        let (node, was_launch) = (&mut self.nodes[id], matches!(work.action, Action::Launch(_)));
        self.planner.plan(id, &node.header.accesses, work);
        if on_device {
            (node.stage, node.touched) = (Stage::Planned, Touched::Everything);
            wake(&mut node.waiters, &mut self.woken);
        } else {
            node.touched = Touched::Discards;
            node.is_host_task = matches!(work.action, Action::HostTask(_));
            self.host_tasks += usize::from(node.is_host_task);
        }
        self.fills.rely(id, &work.deps);
        if !self.planner.inserted.is_empty() {
            self.device.counters.chunked_launches +=
                u64::from(was_launch && matches!(work.action, Action::Join));
            self.admit_inserted(shared, id);
        }
        shared.recorder.planned(id, work);
        self.planner.forget(|node| self.nodes.has_retired(node));
        true
    }

    #[inline(never)]
    fn admit_inserted(&mut self, shared: &Arc<Shared>, task: NodeId) {
        let mut inserted = std::mem::take(&mut self.planner.inserted);
        for Inserted { id, accesses, work } in inserted.drain(..) {
            let header = Header {
                owner: Owner::Task(task),
                label: self.nodes[task].header.label.clone(),
                accesses,
            };
            shared.recorder.inserted(id, &header, &work);
            if self.device.profiles.is_watched(task) {
                self.device.profiles.watch(id);
            }
            self.fills.rely(task, &work.deps);
            self.fills.add(id, task, &work.action);
            self.nodes.add(id, Stage::Planned, Touched::Nothing, || header);
            // Through the queue, so that they too stop when the device is full.
            self.nodes.park(id, Parked { work, step: Step::Start, cursor: 0 });
            self.woken.push(Reverse(id));
        }
        self.planner.inserted = inserted;
    }

    #[inline]
    fn start(&mut self, shared: &Arc<Shared>, id: NodeId, mut state: Parked) {
        let Work { deps, action } = &mut state.work;
        let failure = match action {
            Action::Launch(launch) => {
                self.nodes.gather(id, deps);
                let (accesses, closures) =
                    (&self.nodes[id].header.accesses, launch.closures.take());
                let seq = push_launch(
                    &mut self.device,
                    &self.memory,
                    &self.nodes.gathered,
                    id,
                    accesses,
                    (LaunchParts::from(&*launch), closures),
                    0,
                );
                return self.set_enqueued(id, seq);
            }
            Action::Replay(_) => {
                self.nodes.gather(id, deps);
                let Action::Replay(replay) = state.work.action else {
                    unreachable!("it was matched")
                };
                let seq =
                    self.device.push_replay(id, replay, &self.memory, &self.nodes.gathered.seqs);
                return self.set_enqueued(id, seq);
            }
            Action::Zero => {
                return self.enqueue_memory(
                    id,
                    MemoryOp::Zero(self.span_of(id, 0, Space::Device)),
                    deps,
                );
            }
            Action::CopyTo(_) | Action::Copy(_) => return self.start_copy(shared, id, state),
            Action::HostTask(_) | Action::Exchange(_) | Action::Guard(..) => {
                return self.start_on_host(shared, id, state.work.action);
            }
            Action::Fence(fence) if self.queues.holds_back(*fence, id) => {
                return self.nodes.park(id, state);
            }
            Action::Fence(fence) => self.queues.report(*fence),
            Action::Refuse(error) => Some(error.clone()),
            Action::ClearError => self.poison.clear(&self.nodes[id].header.accesses[0]),
            Action::Release => {
                self.release(shared, self.nodes[id].header.accesses[0].buffer);
                None
            }
            Action::Notify(notify) => {
                let notify = std::mem::replace(notify, Box::new(|| ()));
                shared.workers.run(move || unwind::run_quietly(notify));
                None
            }
            Action::Prefetch | Action::Reserve | Action::Join => None,
        };
        self.retire(id, failure);
    }

    pub(super) fn enqueue_memory(&mut self, id: NodeId, op: MemoryOp, deps: &[NodeId]) {
        self.nodes.gather(id, deps);
        let seq = self.device.push_memory(id, op, &self.nodes.gathered.seqs);
        self.set_enqueued(id, seq);
    }

    #[inline(always)]
    fn set_enqueued(&mut self, id: NodeId, seq: u64) {
        let node = &mut self.nodes[id];
        node.stage = Stage::Enqueued(seq);
        wake(&mut node.waiters, &mut self.woken);
    }

    fn start_on_host(&mut self, shared: &Arc<Shared>, id: NodeId, action: Action) {
        let node = &mut self.nodes[id];
        // A kernel or copy before it may have failed since it was planned.
        let failure = self.poison.cause(&node.header.accesses).or(node.failure.clone());
        if let Some(cause) = failure {
            discard(shared, action, &cause);
            return self.retire(id, Some(cause));
        }
        match action {
            Action::Guard(hold, _) => {
                node.stage = Stage::Guarding(hold);
                shared.recorder.began(id);
                wake(&mut node.waiters, &mut self.woken);
            }
            Action::HostTask(job) => {
                let hold = Hold::fresh();
                (node.stage, node.touched) = (Stage::Running(hold), Touched::Everything);
                let discarded = node
                    .header
                    .accesses
                    .iter()
                    .filter(|access| access.mode == Mode::Discard && !access.is_empty());
                let discarded =
                    discarded.map(|access| self.memory.span(access, Space::Host)).collect();
                let (runtime, is_profiled) = (shared.clone(), self.device.profiles.is_watched(id));
                shared.workers.run(move || {
                    let start = is_profiled.then(Instant::now);
                    let failure =
                        runtime.recorder.on_host(id, || run_host_task(hold, discarded, job));
                    if let Some(start) = start {
                        runtime.completions.push(Completion::Ran(id, start..Instant::now()));
                    }
                    runtime.complete(Completion::Finished(id, failure));
                });
            }
            Action::Exchange(exchange) => {
                (node.stage, node.touched) = (Stage::Running(Hold::fresh()), Touched::Everything);
                let runtime = shared.clone();
                shared.recorder.began(id);
                exchange.start(Box::new(move |outcome| {
                    runtime.complete(Completion::Finished(id, outcome.err()));
                }));
            }
            _ => unreachable!("nothing else starts on the host"),
        }
    }
}

/// Puts a launch into the window, with its addresses and any further `zeroed` bits.
#[inline(always)]
fn push_launch(
    device: &mut Device,
    memory: &Memory,
    gathered: &Gathered,
    id: NodeId,
    accesses: &[Access],
    (launch, closures): (LaunchParts<'_>, Option<Arc<Closures>>),
    zeroed: u64,
) -> Seq {
    let (seq, record) =
        device.push_launch(id, launch, closures, gathered.fingerprint, &gathered.seqs);
    record[TAG] |= zeroed;
    memory.bind(record, launch.bindings, accesses);
    device.describe_last_launch(|| memory.footprints(accesses));
    seq
}

fn run_host_task(hold: Hold, discarded: SmallVec<[Span; 1]>, job: HostJob) -> Option<Error> {
    let _holding = Holding::new(hold);
    for span in discarded {
        // SAFETY: the task has this range to itself until it completes.
        unsafe { span.zero() };
    }
    unwind::catch(job).err()
}

/// Drops an action that will not run. A closure's destructor is user code, so a worker runs it.
fn discard(shared: &Shared, action: Action, cause: &Error) {
    match action {
        Action::Exchange(exchange) => exchange.abandon(cause),
        Action::HostTask(_)
        | Action::Replay(_)
        | Action::Launch(Launch { closures: Some(_), .. }) => {
            shared.workers.run(move || drop_quietly(action));
        }
        _ => {}
    }
}

#[inline]
pub(super) fn wake(waiters: &mut SmallVec<[NodeId; 2]>, woken: &mut super::Woken) {
    if !waiters.is_empty() {
        woken.extend(waiters.drain(..).map(Reverse));
    }
}
