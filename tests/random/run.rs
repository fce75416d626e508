//! Carries out a program on a runtime, and notes all that can be seen.

use std::collections::BTreeMap;

use anabranch::ForeignKernel;
use anabranch::prelude::*;
use anabranch_kernels::ticks::{tick1, tick3};

use super::judge::{Seen, Work};
use super::program::{
    Action, Command, Memory, Mode, Part, Program, QUEUES, Step, blend, initial_values,
};
use super::ranks::{Actions, HostJob, Rank};
use super::setup::Setup;
use crate::support::Backend;
use crate::support::foreign::SOURCE;
use crate::support::kernels::spin;

/// Everything in the result has finished.
pub(super) fn run<'a>(setup: &'a Setup, runtime: &Runtime, program: &'a Program) -> Vec<Seen<'a>> {
    match program.rank {
        1 => Run::<1>::new(setup, runtime).finish(&program.steps),
        2 => Run::<2>::new(setup, runtime).finish(&program.steps),
        _ => Run::<3>::new(setup, runtime).finish(&program.steps),
    }
}

struct Run<'a, const N: usize> {
    setup: &'a Setup,
    queues: [Queue; QUEUES],
    buffers: Vec<Option<Buffer<u32, N>>>,
    /// With the queue that recorded each.
    graphs: BTreeMap<usize, (Graph, usize, &'a [Command])>,
    /// `None` if it failed to load. A native command then stands in.
    foreign: Option<ForeignKernel>,

    has_replayed: bool,
    last_event: Option<Event>,
    seen: Vec<Seen<'a>>,
}

fn last_axes<T: Clone, const N: usize>(axes: &[T; 3]) -> [T; N] {
    std::array::from_fn(|axis| axes[3 - N + axis].clone())
}

impl<'a, const N: usize> Run<'a, N>
where
    Rank<N>: Actions<N>,
{
    fn new(setup: &'a Setup, runtime: &Runtime) -> Self {
        let queues = setup.queues(runtime);
        let foreign = ForeignKernel::from_source(&runtime.queue(), SOURCE, "blend");
        Self {
            seen: vec![Seen::Call(foreign.as_ref().map(drop).map_err(Error::clone))],
            foreign: foreign.ok(),
            queues,
            buffers: Vec::new(),
            graphs: BTreeMap::new(),
            setup,
            has_replayed: false,
            last_event: None,
        }
    }

    fn finish(mut self, steps: &'a [Step]) -> Vec<Seen<'a>> {
        steps.iter().for_each(|step| self.take(step));
        (0..QUEUES).for_each(|queue| self.wait_for_queue(queue));
        self.seen
    }

    fn take(&mut self, step: &'a Step) {
        match step {
            Step::Create(whole, memory) => self.create(whole, *memory),
            &Step::Drop(buffer) => drop(self.buffers.get_mut(buffer).map(Option::take)),
            Step::Take(whole)
                if let Some(buffer) = self.buffers.get_mut(whole.buffer).and_then(Option::take) =>
            {
                self.seen.push(Seen::Guarded(whole, None, buffer.into_vec()))
            }
            Step::Submit(command) if self.can_submit(command) => self.submit(command),
            Step::Guard { part, writes, meanwhile } if self.has(part) => {
                self.guard(part, *writes, meanwhile)
            }
            &Step::WaitForQueue(queue) => self.wait_for_queue(queue),
            Step::WaitForLastEvent => self.last_event.iter().for_each(|event| _ = event.wait()),
            &Step::Barrier(queue) => self.note(queue, Work::Aside, self.queues[queue].barrier()),
            Step::Record { graph, queue, commands }
                if commands.iter().all(|c| self.can_submit(c)) =>
            {
                let recorded = self.queues[*queue].record(|queue| {
                    for command in commands {
                        queue.submit(|h| self.describe(h, command));
                    }
                });
                let outcome =
                    recorded.map(|made| drop(self.graphs.insert(*graph, (made, *queue, commands))));
                self.seen.push(Seen::Call(outcome));
            }
            &Step::Replay { graph, queue }
                if let Some(&(ref graph, recorder, commands)) = self.graphs.get(&graph) =>
            {
                self.has_replayed = true;
                let [own, other] = [queue, recorder].map(|queue| &self.setup.queues[queue].devices);
                let queue = if own == other { queue } else { recorder };
                self.note(queue, Work::Replay(commands), self.queues[queue].replay(graph));
            }
            Step::ClearError(part) if self.has(part) => self.clear_error(part),
            Step::Replace(part, value) if self.has(part) => {
                let outcome = self.slice(part).host_discard_write().map(|mut guard| {
                    guard.view_mut().into_rows().flatten().for_each(|element| *element += value);
                });
                self.seen.push(Seen::Replaced(part, *value, outcome));
            }
            &Step::Prefetch { ref part, queue, to_host } if self.has(part) => {
                let prefetch = if to_host { Queue::prefetch_to_host } else { Queue::prefetch };
                self.note(
                    queue,
                    Work::Prefetch(part),
                    prefetch(&self.queues[queue], &self.slice(part)),
                );
            }
            _ => {}
        }
    }

    fn has(&self, part: &Part) -> bool {
        matches!(self.buffers.get(part.buffer), Some(Some(_)))
    }

    fn can_submit(&self, command: &Command) -> bool {
        command.parts().all(|part| self.has(part))
    }

    fn wait_for_queue(&mut self, queue: usize) {
        self.seen.push(Seen::Waited(queue, self.queues[queue].wait()));
    }

    fn create(&mut self, whole: &'a Part, memory: Memory) {
        let extent: [usize; N] = last_axes(&whole.extent());
        let buffer = match memory {
            Memory::Vector => Buffer::from_vec(extent, initial_values(whole)),
            Memory::Zeroed => Buffer::try_zeroed(extent),
            Memory::Pinned => Buffer::pinned(&self.queues[0], extent),
            Memory::Device => self.queues[0].malloc_device(extent),
        };
        let buffer = buffer.unwrap_or_else(|error| {
            self.seen.push(Seen::Call(Err(error)));
            Buffer::zeroed(extent)
        });
        self.buffers.resize(whole.buffer, None);
        self.buffers.push(Some(buffer.named(format!("b{}", whole.buffer))));
        self.seen.push(Seen::Created(whole, memory));
    }

    fn slice(&self, part: &Part) -> Buffer<u32, N> {
        let buffer = self.buffers[part.buffer].as_ref().expect("the buffer lives");
        buffer.slice(last_axes::<_, N>(&part.ranges))
    }

    /// A buffer that is ready only after a slow kernel. A command that reads it starts late, so a
    /// missing wait for that command shows. The simulator sees a missing wait without a delay.
    fn delay(&mut self) -> Buffer<u32> {
        let rounds = if self.setup.devices.contains(&Backend::Simulator) { 1 } else { 20_000 };
        let state = Buffer::zeroed(1).named("delay");
        let event = self.queues[0].submit(|h| h.parallel_for(1, spin(rounds, h.write(&state))));
        self.note(0, Work::Aside, event);
        state
    }

    fn submit(&mut self, command: &'a Command) {
        let earlier = command.follows.then(|| self.last_event.clone()).flatten();
        let delay = command.is_slow.then(|| self.delay());
        let event = self.queues[command.queue].submit(|h| {
            delay.iter().for_each(|delay| _ = h.read(delay));
            earlier.iter().for_each(|event| h.depends_on(event));
            self.describe(h, command);
        });
        self.note(command.queue, Work::Command(command), event);
    }

    fn note(&mut self, queue: usize, work: Work<'a>, event: Event) {
        self.last_event = Some(event.clone());
        self.seen.push(Seen::Submitted(queue, work, event));
    }

    fn describe(&self, h: &Handler<'_>, command: &Command) {
        let &Command { scalar, is_faulty, .. } = command;
        let buffer = self.slice(&command.target);
        let sources: Vec<_> =
            command.sources.iter().map(|part| h.read(&self.slice(part))).collect();
        let target = match command.mode {
            Mode::Write => h.write(&buffer),
            Mode::ReadWrite => h.read_write(&buffer),
            Mode::Discard => h.discard_write(&buffer),
        };
        if is_faulty {
            h.name(command.name());
        }
        let (job, extent) = (HostJob { scalar, panics: is_faulty }, buffer.extent());
        match command.action {
            Action::Update => h.parallel_for(extent, tick1(scalar, 0, target)),
            Action::Combine => {
                h.parallel_for(extent, tick3(scalar, 0, target, sources[0], sources[1]))
            }
            Action::Gather => {
                h.parallel_for(extent, Rank::gather(scalar, is_faulty, (sources[0], target)))
            }
            Action::Fill => h.fill(target, scalar),
            Action::Copy => h.copy(sources[0], target),
            Action::Empty => {}
            Action::HostTask => Rank::host_task(h, job, (sources[0], target)),
            Action::Foreign if let Some(kernel) = &self.foreign => {
                Rank::foreign(h, kernel, job, (sources[0], target))
            }
            Action::Native | Action::Foreign => Rank::native(h, job, (sources[0], target)),
            Action::Refused => {
                h.fill(target, scalar);
                h.host_task((), |()| unreachable!("a refused command ran"));
            }
        }
    }

    fn guard(&mut self, part: &'a Part, writes: Option<u32>, meanwhile: &'a [Step]) {
        let buffer = self.slice(part);
        let (mut reader, mut writer) = (None, None);
        let values = match writes {
            None => buffer.host_read().map(|guard| reader.insert(guard).view().to_vec()),
            Some(_) => buffer.host_write().map(|guard| writer.insert(guard).view().to_vec()),
        };
        self.seen.push(Seen::Guarded(part, writes, values.clone()));
        meanwhile.iter().for_each(|step| self.take(step));
        let views =
            [reader.as_ref().map(|guard| guard.view()), writer.as_ref().map(|guard| guard.view())];
        if let Some((view, values)) = views.into_iter().flatten().next().zip(values.ok()) {
            assert!(view.to_vec() == values, "{part} changed under a guard");
        }
        if let Some((mut guard, scalar)) = writer.zip(writes) {
            guard.view_mut().into_rows().flatten().for_each(|old| *old = blend(*old, 0, 0, scalar));
        }
    }

    fn clear_error(&mut self, part: &'a Part) {
        let outcome = self.slice(part).clear_error();
        // Nothing tells which of a replay's commands a fault has kept from running.
        let is_known = !(self.setup.fault.is_some() && self.has_replayed);
        if is_known {
            self.seen.push(Seen::Cleared(part, outcome.clone()));
        }
        // After a failure, which elements were cleared depends on timing.
        if !is_known || outcome.is_err() {
            self.note(0, Work::Reset(part), self.queues[0].fill(&self.slice(part), 0));
        }
    }
}
