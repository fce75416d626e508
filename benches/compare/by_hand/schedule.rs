//! Gives each step of a script a stream, and finds the waits that nothing else implies.
//!
//! A step goes where a rough model of the host and the device says that it starts first. The model
//! affects only speed: order comes from a vector clock for each stream.

use super::driver::MOST_STREAMS;
use crate::program::{Program, Step};

/// The host's time for a launch, and for a wait with its record, in microseconds like the rest.
const LAUNCH_COST: f64 = 3.0;
const WAIT_COST: f64 = 1.0;
/// The device's time for a kernel that does nothing, for a round of `mix`, and for an element moved.
const EMPTY_KERNEL: f64 = 1.5;
const ROUND: f64 = 0.0075;
const ELEMENT: f64 = 2e-6;

/// For each stream, one more than the index of the latest step that is known to come before.
type Clock = [usize; MOST_STREAMS];

fn merge(clock: &mut Clock, other: &Clock) {
    clock.iter_mut().zip(other).for_each(|(mine, theirs)| *mine = (*mine).max(*theirs));
}

/// What the host does for one step.
#[derive(Clone, Default)]
pub(super) struct Placement {
    pub(super) stream: usize,
    /// Steps on other streams whose events this one waits for first.
    pub(super) waits: Vec<usize>,
    /// For a [`Step::Wait`], the streams to synchronise.
    pub(super) joins: Vec<usize>,
    /// What comes before the step's end.
    clock: Clock,
    finish: f64,
}

/// Roughly how long the device takes over a step, in microseconds.
pub(super) fn duration(program: &Program, step: &Step) -> f64 {
    let Step::Launch(launch) = step else { return 0.0 };
    let [rows, cols] = program.extent_of(launch);
    let moved = rows * cols * (launch.kernel.operands() + 1);
    EMPTY_KERNEL + ROUND * f64::from(launch.work) + ELEMENT * moved as f64
}

pub(super) fn schedule(
    program: &Program,
    script: &[Step],
    predecessors: &[Vec<usize>],
    streams: usize,
) -> Vec<Placement> {
    let mut scheduler = Scheduler {
        program,
        placed: Vec::new(),
        tails: vec![Placement::default(); streams],
        host_clock: Clock::default(),
        host_time: 0.0,
    };
    for (step, earlier) in script.iter().zip(predecessors) {
        let placement = match step {
            Step::Wait => scheduler.join(),
            Step::Renew(_) => Placement::default(),
            _ => scheduler.place(step, earlier),
        };
        scheduler.placed.push(placement);
    }
    scheduler.placed
}

struct Scheduler<'p> {
    program: &'p Program,
    placed: Vec<Placement>,
    /// The last step on each stream.
    tails: Vec<Placement>,
    /// What the host has seen finish.
    host_clock: Clock,
    host_time: f64,
}

impl Scheduler<'_> {
    fn place(&mut self, step: &Step, earlier: &[usize]) -> Placement {
        let streams = self.tails.len();
        let candidates = match (self.program.columns, self.program.accesses(step).0) {
            (Some(columns), Some(output)) => {
                let stream = output % columns * streams / columns;
                stream..stream + 1
            }
            _ => 0..streams,
        };
        // Among equals, the stream that has been idle longest keeps the load even.
        let rank = |option: &Placement| (option.finish, self.tails[option.stream].finish);
        let options = candidates.map(|stream| self.try_on(stream, step, earlier));
        let best = options.reduce(|best, next| if rank(&next) < rank(&best) { next } else { best });
        let best = best.expect("there is a stream");

        self.host_time += LAUNCH_COST + WAIT_COST * best.waits.len() as f64;
        if !matches!(step, Step::Launch(_)) {
            self.see_finish(&best);
        }
        // A host task ends with an upload that the host does not wait for.
        if matches!(step, Step::HostTask(_)) {
            self.host_clock[best.stream] -= 1;
        }
        self.tails[best.stream] = best.clone();
        best
    }

    fn try_on(&self, stream: usize, step: &Step, earlier: &[usize]) -> Placement {
        let tail = &self.tails[stream];
        let (mut clock, mut ready, mut waits) = (tail.clock, tail.finish, Vec::new());
        merge(&mut clock, &self.host_clock);
        // The latest come first, since a wait for one may imply earlier ones.
        for &index in earlier {
            let predecessor = &self.placed[index];
            ready = ready.max(predecessor.finish);
            if clock[predecessor.stream] <= index {
                merge(&mut clock, &predecessor.clock);
                waits.push(index);
            }
        }
        clock[stream] = self.placed.len() + 1;
        let start = ready.max(self.host_time) + WAIT_COST * waits.len() as f64;
        let finish = start + duration(self.program, step);
        Placement { stream, waits, joins: Vec::new(), clock, finish }
    }

    /// Synchronises the busy streams whose work no other stream has waited for.
    fn join(&mut self) -> Placement {
        let mut tails = self.tails.clone();
        tails.sort_by_key(|tail| std::cmp::Reverse(tail.clock[tail.stream]));
        let mut joins = Vec::new();
        for tail in &tails {
            if self.host_clock[tail.stream] < tail.clock[tail.stream] {
                self.see_finish(tail);
                joins.push(tail.stream);
            }
        }
        // The stream that started last is the likeliest to finish last.
        joins.reverse();
        Placement { joins, ..Placement::default() }
    }

    fn see_finish(&mut self, placement: &Placement) {
        merge(&mut self.host_clock, &placement.clock);
        self.host_time = self.host_time.max(placement.finish);
    }
}
