//! Threads submit kernels on buffers that keep being replaced, among host tasks and host reads.
//!
//! The elements of every buffer lie on a line, and every task is linear, so two numbers a buffer are
//! enough to know each result.

use std::thread;
use std::time::Instant;

use anabranch::prelude::*;
use anyhow::{Context, Result, ensure};

use crate::{blend, verdict};

const LEN: usize = 64;
/// The ranges that each thread writes in turn. The second half are parts of one buffer.
const SLOTS: usize = 64;
// Steps of a thread between its rarer kinds of task. They are primes, so that they meet in all ways.
const REPLACE_EVERY: u64 = 251;
const COUNT_EVERY: u64 = 1009;
const HOST_TASK_EVERY: u64 = 10_007;
const READ_EVERY: u64 = 20_011;

/// The elements of a range.
#[derive(Clone, Copy, Default)]
struct Line {
    first: u32,
    slope: u32,
}

impl Line {
    fn elements(self) -> impl Iterator<Item = u32> {
        (0..LEN as u32).map(move |at| self.slope.wrapping_mul(at).wrapping_add(self.first))
    }

    fn blend(self, factor: u32, a: Self, b: Self) -> Self {
        let blend = |x: u32, a, b| x.wrapping_mul(factor).wrapping_add(a).wrapping_add(b);
        Self {
            first: blend(self.first, a.first, b.first),
            slope: blend(self.slope, a.slope, b.slope),
        }
    }
}

#[derive(Clone)]
struct Slot {
    range: Buffer<u32>,
    expected: Line,
}

impl Slot {
    fn holding(expected: Line) -> Self {
        Self { range: Buffer::from(Vec::from_iter(expected.elements())), expected }
    }

    fn zeros(range: Buffer<u32>) -> Self {
        Self { range, expected: Line::default() }
    }

    fn blend(&mut self, queue: &Queue, factor: u32, a: &Self, b: &Self) {
        queue.submit(|h| {
            let (x, a, b) = (h.read_write(&self.range), h.read(&a.range), h.read(&b.range));
            h.parallel_for(LEN, blend(factor, a, b, x));
        });
        self.expected = self.expected.blend(factor, a.expected, b.expected);
    }

    fn check(&self) -> Result<()> {
        let found = self.range.host_read()?;
        let expected = Vec::from_iter(self.expected.elements());
        ensure!(*found == expected, "wrong result: {found:?}, not {expected:?}");
        Ok(())
    }
}

struct Submitter {
    queue: Queue,
    rng: fastrand::Rng,
    slots: Vec<Slot>,
    /// Every thread reads it, and none writes it.
    constant: Slot,
    /// Every thread adds to it. This is what this one has added.
    count: Slot,
    steps: u64,
}

impl Submitter {
    fn new(queue: Queue, seed: u64, constant: &Slot, count: &Slot) -> Self {
        let whole = Buffer::zeroed(SLOTS / 2 * LEN);
        let parts = (0..SLOTS / 2).map(|part| whole.slice(part * LEN..(part + 1) * LEN));
        let ranges = (0..SLOTS / 2).map(|_| Buffer::zeroed(LEN)).chain(parts);
        Self {
            queue,
            rng: fastrand::Rng::with_seed(seed),
            slots: ranges.map(Slot::zeros).collect(),
            constant: constant.clone(),
            count: count.clone(),
            steps: 0,
        }
    }

    /// Submits one task.
    fn step(&mut self) -> Result<()> {
        self.steps += 1;
        let (steps, own) = (self.steps, self.steps as usize % SLOTS);
        let Self { queue, rng, slots, constant, count, .. } = self;
        let other = (own + rng.usize(1..SLOTS / 2)) % SLOTS;
        let [slot, other] = slots.get_disjoint_mut([own, other])?;
        if steps.is_multiple_of(REPLACE_EVERY) {
            let old = &mut slots[own / 2];
            let mut new = fresh_slot(rng);
            new.blend(queue, 1, old, constant);
            *old = new;
        } else if steps.is_multiple_of(COUNT_EVERY) {
            count.blend(queue, 1, constant, constant);
        } else if steps.is_multiple_of(HOST_TASK_EVERY) {
            let negate = |x: &mut u32| *x = x.wrapping_neg();
            let range = &slot.range;
            queue.submit(|h| h.host_task(h.write(range), move |x| x.iter_mut().for_each(negate)));
            slot.expected = slot.expected.blend(u32::MAX, Line::default(), Line::default());
        } else {
            slot.blend(queue, rng.u32(..) | 1, other, constant);
        }
        if steps.is_multiple_of(READ_EVERY) { self.slots[own].check() } else { Ok(()) }
    }
}

/// A buffer that must be uploaded, or a part of one of up to 1 MiB.
fn fresh_slot(rng: &mut fastrand::Rng) -> Slot {
    if rng.bool() {
        return Slot::holding(Line { first: rng.u32(..), slope: rng.u32(..) });
    }
    let most = LEN << if rng.u8(..16) == 0 { 12 } else { 6 };
    let len = rng.usize(LEN..=most);
    Slot::zeros(Buffer::zeroed(len).slice(len - LEN..))
}

/// What is measured of each tenth, with the rise that still counts as flat: a share and an amount.
const MEASURES: [(&str, f64, f64); 4] = [
    ("µs a task", 0.25, 0.0),
    ("host MiB", 0.1, 8.0),
    ("device MiB", 0.1, 4.0),
    ("pinned MiB", 0.1, 4.0),
];

/// Says whether all was flat.
pub(crate) fn run(runtime: &Runtime, tasks: u64, threads: u64) -> Result<bool> {
    let (constant, mut count) =
        (Slot::holding(Line { first: 1, slope: 3 }), Slot::zeros(Buffer::zeroed(LEN)));
    let submitter = |seed| Submitter::new(runtime.queue(), seed, &constant, &count);
    let mut submitters: Vec<_> = (0..threads).map(submitter).collect();
    println!("## {tasks} tasks from {threads} threads on {}\n", runtime.device_name());
    println!("| Tenth | {} |", MEASURES.map(|(name, ..)| name).join(" | "));
    println!("|---{}|", "|--:".repeat(MEASURES.len()));
    let mut tenths = Vec::new();
    for tenth in 1..=10 {
        let figures = run_tenth(runtime, &mut submitters, tasks.div_ceil(10 * threads))?;
        println!("| {tenth} | {} |", figures.map(|figure| format!("{figure:.2}")).join(" | "));
        tenths.push(figures);
    }
    for submitter in &submitters {
        count.expected = count.expected.blend(1, submitter.count.expected, Line::default());
    }
    count.check()?;
    runtime.shutdown()?;
    println!("\nAll results of {} tasks are right.\n", runtime.counters().tasks);

    let mut all_are_flat = true;
    for (column, (name, share, amount)) in MEASURES.into_iter().enumerate() {
        // The first tenth fills the pools and caches.
        let [early, late] = [1, 7].map(|first| {
            let mut three = [0, 1, 2].map(|offset| tenths[first + offset][column]);
            three.sort_by(f64::total_cmp);
            three[1]
        });
        let is_flat = late <= early * (1.0 + share) + amount;
        let verdict = verdict(is_flat);
        println!("- {name}: {verdict}; median {early:.2} in tenths 2 to 4, {late:.2} in 8 to 10");
        all_are_flat &= is_flat;
    }
    println!();
    Ok(all_are_flat)
}

fn run_tenth(runtime: &Runtime, submitters: &mut [Submitter], steps: u64) -> Result<[f64; 4]> {
    let (start, tasks) = (Instant::now(), steps * submitters.len() as u64);
    thread::scope(|scope| {
        let threads: Vec<_> = (submitters.iter_mut())
            .map(|submitter| scope.spawn(move || (0..steps).try_for_each(|_| submitter.step())))
            .collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("no submitter panics"))
    })?;
    // Before any wait, so that a backlog counts.
    let host = memory_stats::memory_stats().context("resident memory is not reported here")?;
    submitters.iter().try_for_each(|submitter| submitter.queue.wait())?;
    let microseconds = start.elapsed().as_secs_f64() * 1e6 / tasks as f64;
    submitters.iter().flat_map(|submitter| &submitter.slots).try_for_each(Slot::check)?;
    let Counters { device_bytes, pinned_bytes, .. } = runtime.counters();
    let [host, device, pinned] = [host.physical_mem as u64, device_bytes, pinned_bytes]
        .map(|bytes| bytes as f64 / f64::from(1 << 20));
    Ok([microseconds, host, device, pinned])
}
