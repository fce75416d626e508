//! Draws a program from a seed: lone commands and guards, among the loops and bursts that the
//! runtime has fast paths for.

use fastrand::Rng;

use super::program::{Action, Command, GATE, Memory, Mode, Part, QUEUES, Step};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    Small,
    /// Small, with commands that fail.
    Failing,
    /// Large enough for staged transfers and chunked launches, and so with few steps.
    Large,
}

const KERNELS: [Action; 8] = [
    Action::Update,
    Action::Combine,
    Action::Combine,
    Action::Gather,
    Action::Fill,
    Action::Copy,
    Action::Native,
    Action::Foreign,
];
const OTHERS: [Action; 3] = [Action::HostTask, Action::HostTask, Action::Empty];

pub(super) fn generate<const N: usize>(family: Family, seed: u64) -> Vec<Step<N>> {
    let mut rng = Rng::with_seed(seed ^ ((family as u64) << 32));
    let (sides, buffers, phrases) = match family {
        Family::Large => ([1_200_000, 1_100, 106][N - 1]..[1_400_000, 1_200, 112][N - 1], 3, 12),
        _ => ([8, 3, 2][N - 1]..[300, 20, 8][N - 1], rng.usize(3..9), 50),
    };
    let usual_extent = std::array::from_fn(|_| rng.usize(sides.clone()));
    let (extents, live, steps) =
        (vec![[1; N]], Vec::new(), vec![Step::Create([1; N], Memory::Zeroed)]);
    let mut generator = Generator { rng, family, usual_extent, extents, live, steps, graphs: 0 };
    (0..buffers).for_each(|_| generator.add_buffer());
    (0..phrases).for_each(|_| generator.phrase());
    generator.read_everything();
    generator.steps
}

struct Generator<const N: usize> {
    rng: Rng,
    family: Family,
    usual_extent: [usize; N],
    /// Of every buffer so far.
    extents: Vec<[usize; N]>,
    /// The buffers that commands may pick.
    live: Vec<usize>,
    steps: Vec<Step<N>>,
    graphs: usize,
}

impl<const N: usize> Generator<N> {
    fn one_in(&mut self, odds: usize) -> bool {
        self.rng.usize(..odds) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn create(&mut self, extent: [usize; N]) -> Part<N> {
        let memory = self.pick(&[
            Memory::Vector,
            Memory::Vector,
            Memory::Zeroed,
            Memory::Pinned,
            Memory::Device,
        ]);
        self.steps.push(Step::Create(extent, memory));
        self.extents.push(extent);
        self.whole(self.extents.len() - 1)
    }

    fn add_buffer(&mut self) {
        let is_odd = self.one_in(5);
        let extent = self.usual_extent.map(|len| if is_odd { self.rng.usize(..=len) } else { len });
        let buffer = self.create(extent).buffer;
        self.live.push(buffer);
    }

    fn whole(&self, buffer: usize) -> Part<N> {
        Part::whole(buffer, self.extents[buffer])
    }

    fn live_buffer(&mut self) -> usize {
        self.live[self.rng.usize(..self.live.len())]
    }

    fn part(&mut self) -> Part<N> {
        let (buffer, is_whole) = (self.live_buffer(), self.one_in(2));
        let ranges = self.extents[buffer].map(|len| {
            let [a, b] = [(); 2].map(|()| self.rng.usize(..=len));
            if is_whole || self.one_in(4) { 0..len } else { a.min(b)..a.max(b) }
        });
        Part { buffer, ranges }
    }

    /// A part with the target's extent, if there is room for one.
    fn part_like(&mut self, target: &Part<N>) -> Option<Part<N>> {
        let mut part = Part::whole(self.live_buffer(), target.extent());
        for (range, len) in part.ranges.iter_mut().zip(self.extents[part.buffer]) {
            let start = self.rng.usize(..=len.checked_sub(range.end)?);
            *range = start..start + range.end;
        }
        Some(part)
    }

    fn source(&mut self, action: Action, target: &Part<N>) -> Option<Part<N>> {
        (0..8).find_map(|_| {
            let source = match action {
                Action::Gather | Action::Empty => Some(self.part()).filter(|table| table.len() > 0),
                _ => self.part_like(target),
            };
            source.filter(|source| !source.overlaps(target))
        })
    }

    fn command_on(&mut self, target: Part<N>, action: Action) -> Command<N> {
        let needed = match action {
            Action::Update | Action::Fill | Action::Refused => 0,
            Action::Combine => 2,
            _ => 1,
        };
        let Some(sources) = (0..needed).map(|_| self.source(action, &target)).collect() else {
            return self.command_on(target, Action::Update);
        };
        let can_fail = self.family == Family::Failing
            && matches!(action, Action::Gather | Action::HostTask | Action::Native);
        Command {
            queue: self.rng.usize(..QUEUES),
            action,
            scalar: self.rng.u32(..),
            target,
            mode: self.pick(&[Mode::Write, Mode::ReadWrite, Mode::ReadWrite, Mode::Discard]),
            sources,
            is_faulty: action == Action::Refused || (can_fail && self.one_in(8)),
            is_slow: false,
        }
    }

    /// One in `other_odds` is no kernel.
    fn command(&mut self, other_odds: usize) -> Command<N> {
        let action = if self.one_in(other_odds) { self.pick(&OTHERS) } else { self.pick(&KERNELS) };
        let target = self.part();
        self.command_on(target, action)
    }

    fn submit_on(&mut self, target: Part<N>, action: Action) {
        let command = self.command_on(target, action);
        self.steps.push(Step::Submit(command));
    }

    fn submit_some(&mut self, most: usize) {
        for _ in 0..self.rng.usize(1..=most) {
            let command = Command { is_slow: self.one_in(12), ..self.command(4) };
            self.steps.push(Step::Submit(command));
        }
    }

    fn phrase(&mut self) {
        let is_large = self.family == Family::Large;
        match self.rng.usize(..if is_large { 15 } else { 20 }) {
            0 | 1 => self.feed_from_fresh_buffer(),
            2..6 => self.submit_some(if is_large { 2 } else { 6 }),
            6..9 => self.guard(|_| {}),
            9..11 => self.guard(|generator| generator.submit_some(3)),
            11 => self.steps.push(Step::WaitForQueue(self.rng.usize(..QUEUES))),
            12 => self.steps.push(Step::WaitForLastEvent),
            13 | 14 => self.replace_buffer(),
            15 | 16 => self.repeat(),
            17 => self.perhaps_as_backlog(Self::burst),
            _ => self.replay(),
        }
        if self.family == Family::Failing {
            self.refuse_or_recover();
        }
    }

    fn refuse_or_recover(&mut self) {
        let part = self.part();
        match self.rng.usize(..8) {
            0 => self.submit_on(part, Action::Refused),
            1 | 2 => self.steps.push(Step::ClearError(part)),
            3 => self.submit_on(part, Action::Fill),
            // Errors spread, and soon nothing would be left to compare.
            4 => self.clear_all_errors(),
            _ => {}
        }
    }

    fn clear_all_errors(&mut self) {
        let steps: Vec<_> =
            self.live.iter().map(|&buffer| Step::ClearError(self.whole(buffer))).collect();
        self.steps.extend(steps);
    }

    fn steps_of(&mut self, draw: impl FnOnce(&mut Self)) -> Vec<Step<N>> {
        let first = self.steps.len();
        draw(self);
        self.steps.split_off(first)
    }

    fn guard(&mut self, meanwhile: impl FnOnce(&mut Self)) {
        let (part, writes) = (self.part(), self.one_in(2).then(|| self.rng.u32(..)));
        let meanwhile = self.steps_of(meanwhile);
        self.steps.push(Step::Guard { part, writes, meanwhile });
        let (part, to_host) = (self.part(), self.one_in(2));
        match self.rng.usize(..4) {
            0 => self.steps.push(Step::Replace(part, self.rng.u32(..))),
            1 => self.steps.push(Step::Prefetch { part, to_host }),
            2 => self.submit_on(part, Action::Copy),
            _ => {}
        }
    }

    fn read(&mut self, part: Part<N>) {
        self.steps.push(Step::Guard { part, writes: None, meanwhile: Vec::new() });
    }

    fn read_everything(&mut self) {
        self.live.clone().into_iter().for_each(|buffer| self.read(self.whole(buffer)));
    }

    /// Commands behind the gate reach the device all at once, however the threads are timed.
    fn perhaps_as_backlog(&mut self, draw: impl FnOnce(&mut Self)) {
        if self.one_in(3) {
            return draw(self);
        }
        let (part, mut meanwhile) = (self.whole(GATE), self.steps_of(draw));
        for step in &mut meanwhile {
            if let Step::Submit(command) = step {
                command.sources.push(part.clone());
            }
        }
        self.steps.push(Step::Guard { part, writes: Some(0), meanwhile });
    }

    fn replace_buffer(&mut self) {
        let old = self.live.swap_remove(self.rng.usize(..self.live.len()));
        self.steps.push(Step::Drop(old));
        self.add_buffer();
        // A kernel on the whole of a fresh buffer has the most to upload.
        let action = self.pick(&[Action::Update, Action::Combine, Action::Gather]);
        self.submit_on(self.whole(self.extents.len() - 1), action);
    }

    /// A loop in several rounds, with a wait between them.
    fn repeat(&mut self) {
        let mut body: Vec<_> = (0..self.rng.usize(1..7)).map(|_| self.command(25)).collect();
        let (turns, has_temporary) = (self.rng.usize(2..16), self.one_in(5));
        let [a, b] = [(); 2].map(|()| self.live_buffer());
        let swaps = self.extents[a] == self.extents[b] && self.one_in(2);
        let mut turn = |generator: &mut Self| {
            for command in &mut body {
                command.scalar = generator.rng.u32(..);
                generator.steps.push(Step::Submit(command.clone()));
                let parts = command.sources.iter_mut().chain([&mut command.target]);
                for part in parts.filter(|part| swaps && [a, b].contains(&part.buffer)) {
                    part.buffer = a + b - part.buffer;
                }
            }
            if has_temporary {
                generator.pass_through_temporary(body[0].target.clone());
            }
            if generator.one_in(40) {
                generator.submit_some(1);
            }
        };
        for _ in 0..self.rng.usize(1..8) {
            self.perhaps_as_backlog(|generator| (0..turns).for_each(|_| turn(generator)));
            if !self.one_in(4) {
                self.read(self.whole(a));
            }
        }
    }

    fn combine(&mut self, source: &Part<N>, target: &Part<N>) {
        let (action, sources) = (Action::Combine, vec![source.clone(); 2]);
        let command =
            Command { action, sources, ..self.command_on(target.clone(), Action::Update) };
        self.steps.push(Step::Submit(command));
    }

    fn pass_through_temporary(&mut self, part: Part<N>) {
        let temporary = self.create(part.extent());
        self.combine(&part, &temporary);
        self.combine(&temporary, &part);
        self.steps.push(Step::Drop(temporary.buffer));
    }

    /// A kernel that needs both an upload and the kernel before it.
    fn feed_from_fresh_buffer(&mut self) {
        let buffer = self.live_buffer();
        let (target, fresh) = (self.whole(buffer), self.create(self.extents[buffer]));
        let command = Command { is_slow: true, ..self.command_on(target.clone(), Action::Fill) };
        self.steps.push(Step::Submit(command));
        self.combine(&fresh, &target);
        self.steps.push(Step::Drop(fresh.buffer));
    }

    /// Waves of one kernel, each on many disjoint slabs of one buffer.
    fn burst(&mut self) {
        let action = self.pick(&KERNELS);
        for _ in 0..self.rng.usize(1..4) {
            let buffer = self.live_buffer();
            let (axis, mut slab) = (self.rng.usize(..N), self.whole(buffer));
            let len = slab.extent()[axis];
            let width = len / 80 + 1;
            for start in (0..len).step_by(width) {
                slab.ranges[axis] = start..len.min(start + width);
                self.submit_on(slab.clone(), action);
            }
        }
    }

    fn replay(&mut self) {
        if self.graphs == 0 || self.one_in(2) {
            // Only a long and sound recording becomes one graph.
            let commands = match self.one_in(2) {
                true => (0..self.rng.usize(..24)).map(|_| self.command(20)).collect(),
                false => (0..self.rng.usize(..64))
                    .map(|_| Command { is_faulty: false, ..self.command(60) })
                    .collect(),
            };
            self.steps.push(Step::Record(commands));
            self.graphs += 1;
        }
        let graph = self.rng.usize(..self.graphs);
        for _ in 0..self.rng.usize(1..7) {
            self.steps.push(Step::Replay { graph, queue: self.rng.usize(..QUEUES) });
            match self.rng.usize(..4) {
                0 => self.submit_some(1),
                1 => {}
                _ => self.steps.push(Step::WaitForLastEvent),
            }
        }
    }
}
