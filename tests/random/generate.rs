//! Draws a program from a seed: lone commands and guards, among the loops and bursts that the
//! runtime has fast paths for.

use std::ops::Range;

use fastrand::Rng;

use super::program::{Action, Command, Extent, GATE, Memory, Mode, Part, Program, QUEUES, Step};

/// How large a program's buffers are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Size {
    Small,
    /// Enough that a part of a buffer takes less memory than the whole.
    Medium,
    /// Enough for staged transfers and chunked launches, and so with few steps.
    Large,
}

impl Size {
    /// About those of one buffer.
    pub(super) fn bytes(self) -> usize {
        self.sides(1).end * size_of::<u32>()
    }

    /// The lengths that each axis may have at a rank.
    fn sides(self, rank: usize) -> Range<usize> {
        let by_rank = match self {
            Self::Small => [8..120, 3..12, 2..6],
            Self::Medium => [1_000..4_000, 30..64, 10..16],
            Self::Large => [1_200_000..1_400_000, 1_100..1_200, 106..112],
        };
        by_rank[rank - 1].clone()
    }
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

/// With up to this many phrases, each of which is a few steps or a loop.
pub(super) fn generate(rng: &mut Rng, size: Size, phrases: usize) -> Program {
    let (mut rng, gate) = (rng.fork(), Part::whole(GATE, [1; 3]));
    let (rank, phrases) = (rng.usize(1..=3), rng.usize(1..=phrases));
    let buffers = if size == Size::Large { 3 } else { rng.usize(2..9) };
    let side = |axis: usize| if axis + rank < 3 { 1 } else { rng.usize(size.sides(rank)) };
    let mut generator = Generator {
        usual_extent: [0, 1, 2].map(side),
        has_failures: rng.usize(..3) == 0,
        extents: vec![gate.extent()],
        live: Vec::new(),
        steps: vec![Step::Create(gate, Memory::Zeroed)],
        graphs: 0,
        rank,
        size,
        rng,
    };
    (0..buffers).for_each(|_| generator.add_buffer());
    (0..phrases).for_each(|_| generator.phrase());
    generator.read_everything();
    Program { rank, steps: generator.steps }
}

struct Generator {
    rng: Rng,
    rank: usize,
    size: Size,
    /// Whether some commands are faulty.
    has_failures: bool,
    usual_extent: Extent,
    /// Of every buffer so far.
    extents: Vec<Extent>,
    /// The buffers that commands may pick.
    live: Vec<usize>,
    steps: Vec<Step>,
    graphs: usize,
}

impl Generator {
    fn one_in(&mut self, odds: usize) -> bool {
        self.rng.usize(..odds) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn create(&mut self, extent: Extent) -> Part {
        let memory = self.pick(&[
            Memory::Vector,
            Memory::Vector,
            Memory::Zeroed,
            Memory::Pinned,
            Memory::Device,
        ]);
        let whole = Part::whole(self.extents.len(), extent);
        self.steps.push(Step::Create(whole.clone(), memory));
        self.extents.push(extent);
        whole
    }

    fn add_buffer(&mut self) {
        let mut extent = self.usual_extent;
        if self.one_in(5) {
            extent[3 - self.rank..].iter_mut().for_each(|len| *len = self.rng.usize(..=*len));
        }
        let buffer = self.create(extent).buffer;
        self.live.push(buffer);
    }

    fn whole(&self, buffer: usize) -> Part {
        Part::whole(buffer, self.extents[buffer])
    }

    fn live_buffer(&mut self) -> usize {
        self.live[self.rng.usize(..self.live.len())]
    }

    fn part(&mut self) -> Part {
        let (buffer, is_whole) = (self.live_buffer(), self.one_in(2));
        let mut part = self.whole(buffer);
        for range in &mut part.ranges[3 - self.rank..] {
            if !is_whole && !self.one_in(4) {
                let [a, b] = [(); 2].map(|()| self.rng.usize(..=range.end));
                *range = a.min(b)..a.max(b);
            }
        }
        part
    }

    /// A part with the target's extent, if there is room for one.
    fn part_like(&mut self, target: &Part) -> Option<Part> {
        let mut part = Part::whole(self.live_buffer(), target.extent());
        for (range, len) in part.ranges.iter_mut().zip(self.extents[part.buffer]) {
            let start = self.rng.usize(..=len.checked_sub(range.end)?);
            *range = start..start + range.end;
        }
        Some(part)
    }

    fn source(&mut self, action: Action, target: &Part) -> Option<Part> {
        (0..8).find_map(|_| {
            let source = match action {
                Action::Gather | Action::Empty => Some(self.part()).filter(|table| table.len() > 0),
                _ => self.part_like(target),
            };
            source.filter(|source| !source.overlaps(target))
        })
    }

    fn command_on(&mut self, target: Part, action: Action) -> Command {
        let needed = match action {
            Action::Update | Action::Fill | Action::Refused => 0,
            Action::Combine => 2,
            _ => 1,
        };
        let Some(sources) = (0..needed).map(|_| self.source(action, &target)).collect() else {
            return self.command_on(target, Action::Update);
        };
        let can_fail = self.has_failures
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
            follows: false,
        }
    }

    /// One in `other_odds` is no kernel.
    fn command(&mut self, other_odds: usize) -> Command {
        let action = if self.one_in(other_odds) { self.pick(&OTHERS) } else { self.pick(&KERNELS) };
        let target = self.part();
        self.command_on(target, action)
    }

    fn submit_on(&mut self, target: Part, action: Action) {
        let command = self.command_on(target, action);
        self.steps.push(Step::Submit(command));
    }

    fn submit_some(&mut self, most: usize) {
        for _ in 0..self.rng.usize(1..=most) {
            let (is_slow, follows) = (self.one_in(12), self.one_in(12));
            let command = Command { is_slow, follows, ..self.command(4) };
            self.steps.push(Step::Submit(command));
        }
    }

    fn phrase(&mut self) {
        let is_large = self.size == Size::Large;
        match self.rng.usize(..if is_large { 15 } else { 20 }) {
            0 | 1 => self.feed_from_fresh_buffer(),
            2..4 => self.submit_some(if is_large { 2 } else { 6 }),
            4..6 => self.perhaps_as_backlog(|it| it.submit_some(if is_large { 4 } else { 24 })),
            6..9 => self.guard(|_| {}),
            9..11 => self.guard(|generator| generator.submit_some(3)),
            11 => self.steps.push(Step::WaitForQueue(self.rng.usize(..QUEUES))),
            12 if self.one_in(3) => self.steps.push(Step::Barrier(self.rng.usize(..QUEUES))),
            12 => self.steps.push(Step::WaitForLastEvent),
            13 | 14 => self.replace_buffer(),
            15 | 16 => self.repeat(),
            17 => self.perhaps_as_backlog(Self::burst),
            _ => self.replay(),
        }
        if self.has_failures {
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

    fn steps_of(&mut self, draw: impl FnOnce(&mut Self)) -> Vec<Step> {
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
            1 => self.steps.push(Step::Prefetch { part, queue: self.rng.usize(..QUEUES), to_host }),
            2 => self.submit_on(part, Action::Copy),
            _ => {}
        }
    }

    fn read(&mut self, part: Part) {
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
        let step = if self.one_in(3) { Step::Take(self.whole(old)) } else { Step::Drop(old) };
        self.steps.push(step);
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

    fn combine(&mut self, source: &Part, target: &Part) {
        let (action, sources) = (Action::Combine, vec![source.clone(); 2]);
        let command =
            Command { action, sources, ..self.command_on(target.clone(), Action::Update) };
        self.steps.push(Step::Submit(command));
    }

    fn pass_through_temporary(&mut self, part: Part) {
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
            let (axis, mut slab) = (self.rng.usize(3 - self.rank..3), self.whole(buffer));
            let len = slab.extent()[axis];
            let width = len / 40 + 1;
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
            let queue = self.rng.usize(..QUEUES);
            self.steps.push(Step::Record { graph: self.graphs, queue, commands });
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
