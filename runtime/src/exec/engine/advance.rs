//! Moves a node through planning and onto the device or the host.

use std::cmp::Reverse;

use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use super::binding::footprints;
use super::nodes::{Gathered, Need, Node, Parked, Stage, Step, Touched};
use super::{Completion, Engine};
use crate::error::{Error, ErrorKind};
use crate::exec::device::{Device, MemoryOp};
use crate::exec::{Holding, Shared};
use crate::ir::{
    Action, Header, Hold, HostJob, Label, Launch, MemoryId, Mode, NodeId, Owner, Work,
};
use crate::lower::Seq;
use crate::plan::{Inserted, Replay};
use crate::region::Span;
use crate::unwind::{self, drop_quietly};

impl Engine {
    pub(super) fn resume(&mut self, shared: &Arc<Shared>, id: NodeId) {
        if let Some(parked) = self.nodes.unpark(id) {
            self.advance(shared, id, parked);
        }
    }

    pub(super) fn advance(&mut self, shared: &Arc<Shared>, id: NodeId, mut state: Parked) {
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
                        Some(next) => next,
                        None => return self.nodes.park(id, state),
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
            (_, Action::Launch(_) | Action::Replay(_) | Action::Zero) => {
                Need::Enqueued(self.nodes[id].devices.first())
            }
            (_, action) => action.route().map_or(Need::Retired, |route| self.copy_needs(id, route)),
        }
    }

    /// Returns the next step, unless the task must wait for a device or for memory.
    fn plan(
        &mut self,
        shared: &Arc<Shared>,
        id: NodeId,
        work: &mut Work,
        step: Step,
    ) -> Option<Step> {
        let is_lent =
            matches!(work.action, Action::HostTask(_) | Action::Exchange(_) | Action::Guard(..));
        match work.action {
            Action::Release => {
                self.planner.plan(id, &self.nodes[id].header.accesses, work, MemoryId::HOST);
                self.begin_release(id);
                return Some(Step::Start);
            }
            // Its chunks have all been planned.
            Action::Join if self.nodes[id].is_cut => {
                self.set_stage(id, Stage::Planned);
                return Some(Step::Start);
            }
            _ if is_lent || work.action.uses_device() => {}
            _ => return Some(Step::Start),
        }
        let ready = match self.reason_to_skip(id, &mut work.action, step) {
            Some(cause) => Err(cause),
            None if !work.action.uses_device() => Ok(true),
            None if self.cut(shared, id, work) => return Some(Step::Plan),
            None => self
                .reserve(shared, id, work)
                .map_err(|error| error.in_task(&self.nodes[id].header.label)),
        };
        match ready {
            Ok(true) => {}
            Ok(false) => return None,
            Err(error)
                if matches!(error.kind(), ErrorKind::OutOfMemory { .. })
                    && self.unroll(shared, id, work) =>
            {
                return Some(Step::Plan);
            }
            Err(error) => {
                self.leave_lines(id);
                let refusal = Action::Refuse(error.clone());
                discard(shared, std::mem::replace(&mut work.action, refusal), &error);
                return Some(Step::Start);
            }
        }

        let node = &mut self.nodes[id];
        let memory = self.sites[node.devices.first().index()].memory;
        self.planner.plan(id, &node.header.accesses, work, memory);
        node.touched = if is_lent { Touched::Discards } else { Touched::Everything };
        node.is_host_task = matches!(work.action, Action::HostTask(_));
        self.host_tasks += usize::from(node.is_host_task);
        if let Owner::Task(whole) = node.header.owner {
            self.nodes[whole].touched = Touched::Everything;
        }
        if !is_lent {
            self.set_stage(id, Stage::Planned);
        }
        self.fills.rely(id, &work.deps);
        self.admit_inserted(shared, Some(id));
        self.bind(id, &mut work.action);
        shared.recorder.planned(id, work);
        self.planner.forget(|node| self.nodes.has_retired(node));
        Some(Step::Start)
    }

    fn reason_to_skip(&self, id: NodeId, action: &mut Action, step: Step) -> Option<Error> {
        let Header { accesses, label, .. } = &self.nodes[id].header;
        let inherited = (step == Step::PlanOrSkip).then(|| match action {
            // Only some of its launches may depend on the error.
            Action::Replay(Replay { program, skipped, .. }) => {
                *skipped = self.poison.doomed_in(program, &self.buffers);
                None
            }
            _ => self.poison.cause(accesses),
        });
        self.poison.seal_on(accesses).map(|cause| cause.in_task(label)).or(inherited.flatten())
    }

    /// Takes in what the planner has inserted: for a task, or else to save evicted data.
    pub(super) fn admit_inserted(&mut self, shared: &Arc<Shared>, task: Option<NodeId>) {
        let mut inserted = std::mem::take(&mut self.planner.inserted);
        for Inserted { id, accesses, mut work } in inserted.drain(..) {
            let (owner, label, devices) = match task.map(|task| (task, &self.nodes[task])) {
                Some((task, node)) => (Owner::Task(task), node.header.label.clone(), node.devices),
                None => (Owner::Eviction, Label::here("write-back"), Default::default()),
            };
            let header = Header { owner, label, accesses };
            shared.recorder.inserted(id, &header, &work);
            if task.is_some_and(|task| self.profiles.is_watched(task)) {
                self.profiles.watch(id);
            }
            let is_chunk = matches!(work.action, Action::Launch(_));
            let (stage, step) =
                if is_chunk { (Stage::Waiting, Step::Plan) } else { (Stage::Planned, Step::Start) };
            self.nodes.add(id, (stage, Touched::Nothing), devices, || header);
            if !is_chunk {
                self.fills.rely(id, &work.deps);
                self.fills.add(id, task, &work.action);
                self.bind(id, &mut work.action);
            }
            // Through the queue, so that they too stop when the device is full.
            self.nodes.park(id, Parked { work, step, cursor: 0 });
            self.woken.push(Reverse(id));
        }
        self.planner.inserted = inserted;
    }

    #[inline]
    fn start(&mut self, shared: &Arc<Shared>, id: NodeId, mut state: Parked) {
        let Work { deps, action } = &mut state.work;
        let failure = match action {
            Action::Launch(launch) => return self.enqueue_launch(id, launch, deps),
            Action::Replay(_) => {
                let Work { deps, action: Action::Replay(replay) } = state.work else {
                    unreachable!("it was matched")
                };
                return self.enqueue(id, &deps, |device, _, after| {
                    device.push_replay(id, replay, &after.seqs)
                });
            }
            Action::Zero => {
                return self.enqueue_memory(id, MemoryOp::Zero(self.span_of(id, 0)), deps);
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
            Action::Prefetch | Action::Reserve(_) | Action::Join => None,
        };
        self.retire(id, failure);
    }

    /// Puts a node into its device's window.
    fn enqueue(
        &mut self,
        id: NodeId,
        deps: &[NodeId],
        push: impl FnOnce(&mut Device, &Node, &Gathered) -> Seq,
    ) {
        let on = self.nodes[id].devices.first();
        self.nodes.gather(id, on, deps);
        let (device, node) = (&mut self.sites[on.index()].device, &self.nodes[id]);
        if self.profiles.is_watched(id) {
            device.profiles.watch(id);
        }
        let seq = push(device, node, &self.nodes.gathered);
        if node.header.owner != Owner::Eviction {
            self.set_stage(id, Stage::Enqueued(on, seq));
        }
    }

    fn enqueue_launch(&mut self, id: NodeId, launch: &mut Launch, deps: &[NodeId]) {
        let closures = launch.closures.take();
        if self.is_balancing() && self.holds_up_another_device(id) {
            launch.hurry();
        }
        self.enqueue(id, deps, |device, node, Gathered { seqs, fingerprint }| {
            let (seq, _) = device.push_launch(id, (&*launch).into(), closures, *fingerprint, seqs);
            let spans = node.bound.iter().flat_map(|bound| bound.spans.iter().copied());
            device.describe_last_launch(|| footprints(&node.header.accesses, spans));
            seq
        });
    }

    pub(super) fn enqueue_memory(&mut self, id: NodeId, op: MemoryOp, deps: &[NodeId]) {
        self.enqueue(id, deps, |device, _, after| device.push_memory(id, op, &after.seqs));
    }

    fn set_stage(&mut self, id: NodeId, stage: Stage) {
        let node = &mut self.nodes[id];
        node.stage = stage;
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
        let discarded = node.header.accesses.iter().filter(|access| access.mode == Mode::Discard);
        let discarded = discarded.map(|access| self.planner.backings.span(access, MemoryId::HOST));
        let discarded: SmallVec<[Span; 1]> = discarded.collect();
        self.holds += 1;
        match action {
            Action::Guard(hold, _) => {
                node.stage = Stage::Guarding(hold);
                shared.recorder.began(id);
                wake(&mut node.waiters, &mut self.woken);
            }
            Action::HostTask(job) => {
                let hold = Hold::fresh();
                (node.stage, node.touched) = (Stage::Running(hold), Touched::Everything);
                let (runtime, is_profiled) = (shared.clone(), self.profiles.is_watched(id));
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
                exchange.courier().into_iter().for_each(|it| _ = shared.courier.set(it));
                self.exchanges += 1;
                zero(discarded);
                exchange.start(Box::new(move |outcome| {
                    runtime.complete(Completion::Finished(id, outcome.err()));
                }));
            }
            _ => unreachable!("nothing else starts on the host"),
        }
    }
}

/// They must be ranges that a task on the host discards, and it must be starting.
fn zero(discarded: SmallVec<[Span; 1]>) {
    for span in discarded {
        // SAFETY: the task has this range to itself until it completes.
        unsafe { span.zero() };
    }
}

fn run_host_task(hold: Hold, discarded: SmallVec<[Span; 1]>, job: HostJob) -> Option<Error> {
    let _holding = Holding::new(hold);
    zero(discarded);
    unwind::catch(job).err()
}

/// Drops an action that fails before it has run.
fn discard(shared: &Shared, action: Action, cause: &Error) {
    match action {
        Action::Exchange(exchange) => exchange.abandon(cause),
        action => dispose(shared, action),
    }
}

/// A closure's destructor is user code, so a worker runs it.
pub(super) fn dispose(shared: &Shared, action: Action) {
    if let Action::HostTask(_)
    | Action::Replay(_)
    | Action::Launch(Launch { closures: Some(_), .. }) = action
    {
        shared.workers.run(move || drop_quietly(action));
    }
}

#[inline]
pub(super) fn wake(waiters: &mut SmallVec<[NodeId; 2]>, woken: &mut super::Woken) {
    if !waiters.is_empty() {
        woken.extend(waiters.drain(..).map(Reverse));
    }
}
