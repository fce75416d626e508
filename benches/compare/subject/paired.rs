//! Times two forms of one program against each other.
//!
//! The host's speed drifts by more than the differences, so the two forms take turns in one process,
//! and the figure is the median of the rounds' ratios. Both must leave the same data.

use std::time::Instant;

use anabranch::QueueBuilder;
use anabranch::prelude::*;
use anabranch_kernels::ticks::tick1;
use anyhow::{Context, Result, ensure};

use crate::method::{Reading, median};
use crate::program::SMALL;

/// One warm-up and 31 that count.
const ROUNDS: usize = 32;
/// The most that a convenience may cost, over the plain form.
const MARGIN: f64 = 1.1;
pub(super) const BUFFERS: usize = 16;

/// Submits this many tasks, and returns what the host saw of their results.
pub(super) type Form = fn(&Side, u32) -> Result<u32>;

/// Two ways to the same result.
pub(super) struct Pair {
    what: &'static str,
    tasks: u32,
    plain: Form,
    other: Form,
    other_queue: fn(QueueBuilder) -> QueueBuilder,
    at_most: Option<f64>,
}

impl Pair {
    pub(super) fn new(what: &'static str, tasks: u32, plain: Form, other: Form) -> Self {
        Self { what, tasks, plain, other, other_queue: |queue| queue, at_most: None }
    }

    pub(super) fn on(self, other_queue: fn(QueueBuilder) -> QueueBuilder) -> Self {
        Self { other_queue, ..self }
    }

    pub(super) fn within_margin(self) -> Self {
        Self { at_most: Some(MARGIN), ..self }
    }

    pub(super) fn measure(&self, runtime: &Runtime, computes: bool) -> Result<Reading> {
        let other_queue = (self.other_queue)(Queue::builder().runtime(runtime)).build()?;
        let sides =
            [(Side::new(runtime.queue()), self.plain), (Side::new(other_queue), self.other)];
        let (mut microseconds, mut seen) = ([Vec::new(), Vec::new()], [0; 2]);
        for round in 0..ROUNDS {
            for turn in [round % 2, 1 - round % 2] {
                let ((side, form), start) = (&sides[turn], Instant::now());
                seen[turn] = form(side, self.tasks)?;
                side.queue.wait()?;
                microseconds[turn]
                    .push(start.elapsed().as_secs_f64() * 1e6 / f64::from(self.tasks));
            }
        }
        if computes {
            let [plain, other] = sides.map(|(side, _)| side.into_data());
            ensure!(seen[0] == seen[1] && plain? == other?, "{}: the results differ", self.what);
        }

        let [plain, other] = &microseconds;
        let ratios: Vec<_> = other.iter().zip(plain).map(|(other, plain)| other / plain).collect();
        let [plain, other, value] =
            [plain, other, &ratios].map(|runs| median(runs).context("no runs"));
        let device = if computes { "" } else { ", null device" };
        let what = format!("{}{device}: {:.3} over {:.3} µs", self.what, other?, plain?);
        Ok(Reading { what, value: value?, at_most: self.at_most })
    }
}

/// What one form works on.
pub(super) struct Side {
    pub(super) queue: Queue,
    buffers: [Buffer<u32>; BUFFERS],
    pub(super) single: Buffer<u32>,
}

impl Side {
    fn new(queue: Queue) -> Self {
        let buffers = std::array::from_fn(|index| Buffer::from(vec![index as u32; SMALL]));
        Self { queue, buffers, single: Buffer::zeroed(1) }
    }

    pub(super) fn buffer(&self, k: u32) -> &Buffer<u32> {
        &self.buffers[k as usize % BUFFERS]
    }

    /// Task `k` on buffer `on`, with whatever `also` adds to the command.
    pub(super) fn tick(&self, k: u32, on: u32, also: impl FnOnce(&Handler<'_>)) -> Event {
        self.queue.submit(|h| {
            also(h);
            h.parallel_for(SMALL, tick1(k, 0, h.read_write(self.buffer(on))));
        })
    }

    pub(super) fn link(&self, k: u32) -> Event {
        self.tick(k, 0, |_| ())
    }

    fn into_data(self) -> Result<Vec<Vec<u32>>, Error> {
        self.buffers.into_iter().chain([self.single]).map(Buffer::into_vec).collect()
    }
}
