//! Runs four chains of four kernels, each too narrow to fill a device, side by side.
//!
//! With streams by hand, the order of the launches can decide whether they overlap. Here the chains
//! overlap because they share no data, in whatever order they are submitted. A last run adds a
//! priority, a barrier and a callback.

use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use anabranch::prelude::*;
use anabranch_kernels::ticks::mix;

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

pub(crate) const CHAINS: usize = 4;
pub(crate) const STAGES: usize = 4;
/// Several milliseconds of a GPU's thread.
const ROUNDS: u32 = 1_000_000;

#[kernel]
fn advance(stage: u32, rounds: u32, state: &mut u32) {
    *state = mix(*state + stage, rounds);
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Order {
    DepthFirst,
    BreadthFirst,
    ThreadForEachChain,
}

pub(crate) const ORDERS: [Order; 3] =
    [Order::DepthFirst, Order::BreadthFirst, Order::ThreadForEachChain];

fn main() -> Fallible<()> {
    let queue = Queue::builder().enable_profiling(true).build()?;
    println!("{CHAINS} chains of {STAGES} kernels on {}", queue.runtime().device_name());
    // A short first run compiles the kernels, which would otherwise be timed.
    Finale::submit(&queue, 1).check()?;

    for order in ORDERS {
        let chains = Chains::submit(&queue, order, ROUNDS);
        chains.check()?;
        let (busy, span) = chains.times()?;
        let overlap = busy.div_duration_f64(span);
        println!(
            "{:20}{busy:.1?} of kernels in {span:.1?}: {overlap:.1} at once",
            format!("{order:?}")
        );
    }

    let finale = Finale::submit(&queue, ROUNDS);
    finale.check()?;
    let [urgent, later] = [&finale.urgent, &finale.later].map(|it| it.elapsed_since(&finale.start));
    let priority = *queue.runtime().priorities().end();
    println!("A command of the device's highest priority, {priority}, ended after {:.1?}", urgent?);
    println!("A command behind a barrier ended after {:.1?}", later?);
    Ok(())
}

pub(crate) struct Chains {
    rounds: u32,
    states: [Buffer<u32>; CHAINS],
    pub(crate) kernels: Vec<Event>,
}

impl Chains {
    pub(crate) fn submit(queue: &Queue, order: Order, rounds: u32) -> Self {
        let states = std::array::from_fn(|chain| Buffer::from(vec![chain as u32]));
        let launch = &|chain: usize, stage: usize| {
            queue.submit(|h| {
                h.name(format!("chain {chain}, stage {stage}"));
                h.single_task(advance(stage as u32, rounds, h.read_write(&states[chain])));
            })
        };
        let one_chain = |chain| (0..STAGES).map(move |stage| launch(chain, stage));
        let one_stage = |stage| (0..CHAINS).map(move |chain| launch(chain, stage));

        let kernels = match order {
            Order::DepthFirst => (0..CHAINS).flat_map(one_chain).collect(),
            Order::BreadthFirst => (0..STAGES).flat_map(one_stage).collect(),
            Order::ThreadForEachChain => thread::scope(|scope| {
                let spawn = |chain| scope.spawn(move || Vec::from_iter(one_chain(chain)));
                let threads = Vec::from_iter((0..CHAINS).map(spawn));
                threads.into_iter().flat_map(|it| it.join().expect("submitting")).collect()
            }),
        };
        Self { rounds, states, kernels }
    }

    pub(crate) fn check(&self) -> Fallible<()> {
        let step = |state: u32, stage| mix(state.wrapping_add(stage), self.rounds);
        for (chain, state) in (0..).zip(&self.states) {
            if state.host_read()?[0] != (0..STAGES as u32).fold(chain, step) {
                return Err(format!("chain {chain} differs from the sequential result").into());
            }
        }
        Ok(())
    }

    /// The sum of the kernels' durations, and the time from the first start to the last end.
    fn times(&self) -> Fallible<(Duration, Duration)> {
        let profiles = self.kernels.iter().map(Event::profile).collect::<Result<Vec<_>, _>>()?;
        let start = profiles.iter().map(|it| it.start).min().ok_or("there are no kernels")?;
        let end = profiles.iter().map(|it| it.end).fold(start, Ord::max);
        Ok((profiles.iter().map(|it| it.duration()).sum(), end - start))
    }
}

/// The chains again, with two commands that share no data with them: one that must not queue behind
/// them, and one that must not disturb them.
pub(crate) struct Finale {
    start: Event,
    pub(crate) chains: Chains,
    pub(crate) urgent: Event,
    pub(crate) later: Event,
    /// What the barrier's callback sends.
    pub(crate) news: Receiver<Result<(), Error>>,
    marks: Buffer<u32>,
}

impl Finale {
    pub(crate) fn submit(queue: &Queue, rounds: u32) -> Self {
        let marks = Buffer::zeroed(2).named("marks");
        let start = queue.barrier();
        let chains = Chains::submit(queue, Order::BreadthFirst, rounds);
        let urgent = queue.submit(|h| {
            h.name("urgent");
            // Priorities are clamped, so this is the highest that the device has.
            h.priority(i32::MAX);
            h.fill(h.write(&marks.slice(..1)), 1);
        });
        let (sender, news) = mpsc::channel();
        queue.barrier().on_complete(move |result| _ = sender.send(result));
        let later = queue.fill(&marks.slice(1..), 2);
        Self { start, chains, urgent, later, news, marks }
    }

    pub(crate) fn check(&self) -> Fallible<()> {
        self.news.recv()??;
        if !self.chains.kernels.iter().all(Event::is_complete) {
            return Err("the callback ran before the chains had finished".into());
        }
        if *self.marks.host_read()? != [1, 2] {
            return Err("a mark is wrong".into());
        }
        self.chains.check()
    }
}
