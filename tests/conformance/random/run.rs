//! Carries out a program on a runtime and on the model, and compares all that can be seen.

use anabranch::ForeignKernel;
use anabranch::prelude::*;
use anabranch_kernels::ticks::{tick1, tick3};

use super::model::{Health, Model, Outcome};
use super::program::{Action, Command, Memory, Mode, Part, QUEUES, Step, blend, initial_values};
use super::ranks::{Actions, HostJob, Rank};
use crate::support::Rig;
use crate::support::foreign::blend_kernel;

pub(super) fn check<const N: usize>(rig: &Rig, program: &[Step<N>])
where
    Rank<N>: Actions<N>,
{
    let mut run = Run {
        rig,
        queues: std::array::from_fn(|_| rig.runtime().queue()),
        queue_has_failed: [false; QUEUES],
        buffers: Vec::new(),
        graphs: Vec::new(),
        events: Vec::new(),
        foreign: blend_kernel(&rig.queue),
        model: Model::default(),
    };
    program.iter().for_each(|step| run.take(step));
    run.events.iter().for_each(check_event);
    (0..QUEUES).for_each(|queue| run.wait_for_queue(queue));
}

struct Run<'a, const N: usize> {
    rig: &'a Rig,
    queues: [Queue; QUEUES],
    /// Since the last wait for it.
    queue_has_failed: [bool; QUEUES],
    buffers: Vec<Option<Buffer<u32, N>>>,
    graphs: Vec<(Graph, &'a [Command<N>])>,
    events: Vec<(Event, Outcome)>,
    foreign: ForeignKernel,
    model: Model<N>,
}

/// Returns the value if there should be one, and otherwise checks that a faulty task is blamed.
#[track_caller]
fn expect<T>(result: Result<T, Error>, fails: bool) -> Option<T> {
    match &result {
        Ok(_) => assert!(!fails, "an error was lost"),
        Err(error) => {
            let blames_a_faulty_task =
                error.task_name().is_some_and(|name| name.starts_with("faulty"));
            assert!(fails && blames_a_faulty_task, "unexpected error: {error}");
        }
    }
    result.ok()
}

fn check_event((event, outcome): &(Event, Outcome)) {
    expect(event.wait(), *outcome != Outcome::Succeeds);
    if let Outcome::FailsAs(name) = outcome {
        assert_eq!(event.wait().unwrap_err().task_name(), Some(name.as_str()));
    }
}

#[track_caller]
fn compare<const N: usize>(part: &Part<N>, actual: View<'_, u32, N>, expected: &[u32]) {
    let actual = actual.to_vec();
    assert_eq!(actual.len(), expected.len());
    if let Some(at) = actual.iter().zip(expected).position(|(actual, expected)| actual != expected)
    {
        panic!("element {at} of {part:?} is {}, not {}", actual[at], expected[at]);
    }
}

impl<'a, const N: usize> Run<'a, N>
where
    Rank<N>: Actions<N>,
{
    fn take(&mut self, step: &'a Step<N>) {
        match step {
            &Step::Create(extent, memory) => self.create(extent, memory),
            &Step::Drop(buffer) => self.buffers[buffer] = None,
            Step::Submit(command) => self.submit(command),
            Step::Guard { part, writes, meanwhile } => self.guard(part, *writes, meanwhile),
            &Step::WaitForQueue(queue) => self.wait_for_queue(queue),
            Step::WaitForLastEvent => self.events.last().into_iter().for_each(check_event),
            Step::Record(commands) => {
                let graph = self.queues[0].record(|queue| {
                    commands
                        .iter()
                        .for_each(|command| _ = queue.submit(|h| self.describe(h, command)));
                });
                self.graphs.push((graph.unwrap(), commands));
            }
            &Step::Replay { graph, queue } => {
                let (graph, commands) = &self.graphs[graph];
                let outcomes = commands.iter().map(|command| self.model.run(command));
                let failures: Vec<_> =
                    outcomes.filter(|outcome| *outcome != Outcome::Succeeds).collect();
                let outcome = failures.into_iter().next().unwrap_or(Outcome::Succeeds);
                self.note(queue, self.queues[queue].replay(graph), outcome);
            }
            Step::ClearError(part) => self.clear_error(part),
            Step::Replace(part, value) => {
                let mut guard = self.slice(part).host_discard_write().unwrap();
                guard.view_mut().into_rows().flatten().for_each(|element| *element += value);
                self.model.set_values(part, &vec![*value; part.len()]);
            }
            Step::Prefetch { part, to_host } => {
                let prefetch = if *to_host { Queue::prefetch_to_host } else { Queue::prefetch };
                let is_good = self.model.health(part) == Health::Good;
                let outcome = if is_good { Outcome::Succeeds } else { Outcome::Fails };
                self.note(0, prefetch(&self.queues[0], &self.slice(part)), outcome);
            }
        }
    }

    fn wait_for_queue(&mut self, queue: usize) {
        expect(self.queues[queue].wait(), std::mem::take(&mut self.queue_has_failed[queue]));
    }

    fn create(&mut self, extent: [usize; N], memory: Memory) {
        let number = self.buffers.len();
        let buffer = match memory {
            Memory::Vector => {
                Buffer::from_vec(extent, initial_values(number, extent.iter().product()))
            }
            Memory::Zeroed => Buffer::try_zeroed(extent),
            Memory::Pinned => Buffer::pinned(&self.queues[0], extent),
            Memory::Device => self.queues[0].malloc_device(extent),
        };
        self.buffers.push(Some(buffer.unwrap().named(number.to_string())));
        self.model.create(extent, memory);
    }

    fn slice(&self, part: &Part<N>) -> Buffer<u32, N> {
        self.buffers[part.buffer].as_ref().expect("the buffer lives").slice(part.ranges.clone())
    }

    fn submit(&mut self, command: &Command<N>) {
        let delay = command.is_slow.then(|| self.rig.delay());
        let event = self.queues[command.queue].submit(|h| {
            delay.iter().for_each(|delay| _ = h.read(delay));
            self.describe(h, command);
        });
        let outcome = self.model.run(command);
        self.note(command.queue, event, outcome);
    }

    fn note(&mut self, queue: usize, event: Event, outcome: Outcome) {
        self.queue_has_failed[queue] |= outcome != Outcome::Succeeds;
        self.events.push((event, outcome));
    }

    fn describe(&self, h: &Handler<'_>, command: &Command<N>) {
        let &Command { scalar, is_faulty, .. } = command;
        let (buffer, extent) = (self.slice(&command.target), command.target.extent());
        let sources: Vec<_> =
            command.sources.iter().map(|part| h.read(&self.slice(part))).collect();
        let target = match command.mode {
            Mode::Write => h.write(&buffer),
            Mode::ReadWrite => h.read_write(&buffer),
            Mode::Discard => h.discard_write(&buffer),
        };
        h.name(command.name());
        let job = HostJob { scalar, panics: is_faulty };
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
            Action::Native => Rank::native(h, job, (sources[0], target)),
            Action::Foreign => Rank::foreign(h, &self.foreign, job, (sources[0], target)),
            Action::Refused => {
                h.fill(target, scalar);
                h.host_task((), |()| unreachable!("a refused command ran"));
            }
        }
    }

    fn guard(&mut self, part: &Part<N>, writes: Option<u32>, meanwhile: &'a [Step<N>]) {
        let (buffer, old) = (self.slice(part), self.model.values(part));
        let fails = self.model.health(part) != Health::Good;
        let Some(scalar) = writes else {
            let guard = expect(buffer.host_read(), fails);
            guard.iter().for_each(|guard| compare(part, guard.view(), &old));
            meanwhile.iter().for_each(|step| self.take(step));
            return guard.iter().for_each(|guard| compare(part, guard.view(), &old));
        };
        let new: Vec<u32> = old.iter().map(|&old| blend(old, 0, 0, scalar)).collect();
        let guard = expect(buffer.host_write(), fails);
        if guard.is_some() {
            self.model.set_values(part, &new);
        }
        meanwhile.iter().for_each(|step| self.take(step));
        if let Some(mut guard) = guard {
            compare(part, guard.view(), &old);
            guard
                .view_mut()
                .into_rows()
                .flatten()
                .zip(new)
                .for_each(|(element, new)| *element = new);
        }
    }

    fn clear_error(&mut self, part: &Part<N>) {
        let (result, health) = (self.slice(part).clear_error(), self.model.health(part));
        let fails =
            if health == Health::PerhapsTouched { result.is_err() } else { health == Health::Lost };
        if expect(result, fails).is_some() {
            return self.model.heal(part);
        }
        // Which elements were cleared depends on timing, so all are overwritten.
        self.queues[0].submit(|h| h.fill(h.write(&self.slice(part)), 1));
        self.model.set_values(part, &vec![1; part.len()]);
    }
}
