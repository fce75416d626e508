//! Programs that have very many of something at once, each timed at one size and at ten times that.

use std::sync::mpsc::{self, Sender};
use std::time::Instant;

use anabranch::prelude::*;
use anyhow::{Result, ensure};

use crate::{blend, verdict};

/// Ten, and room for what no longer fits the caches. A quadratic cost gives a hundred.
const MOST_RATIO: f64 = 25.0;
const RUNS: usize = 3;

type Program = fn(&Bench, usize) -> Result<()>;

/// Each with what its size is divided by, since some things are usually fewer.
const PROGRAMS: [(&str, usize, Program); 16] = [
    ("buffers", 1, buffers),
    ("sub-ranges", 1, sub_ranges),
    ("tiles of a matrix", 1, tiles),
    ("overlapping sub-ranges", 1, windows),
    ("sub-ranges, then 20 readers of all", 1, gathers),
    ("buffers, of which half fit the device", 10, evictions),
    ("blocked readers, then a writer", 1, readers),
    ("blocked tasks in a chain", 1, chain),
    ("blocked host tasks", 10, host_tasks),
    ("blocked barriers", 10, barriers),
    ("blocked queues", 10, queues),
    ("blocked callbacks", 10, callbacks),
    ("waits beside as many blocked tasks", 10, waits_beside_a_backlog),
    ("guards", 10, guards),
    ("guards before any command", 1, early_guards),
    ("failed sub-ranges", 10, failures),
];

/// Says whether all was flat.
pub(crate) fn run(size: usize, only: &str) -> Result<bool> {
    let bench = Bench { queue: Queue::new()?, one: Buffer::from(vec![1]) };
    println!("## Ten times as many, on {}\n", bench.queue.runtime().device_name());
    println!("| Of what | Number | µs each | At ten times | Ratio of times | |");
    println!("|---|--:|--:|--:|--:|---|");
    let mut all_are_flat = true;
    for (name, divisor, program) in PROGRAMS.into_iter().filter(|(name, ..)| name.contains(only)) {
        let size = size.div_ceil(divisor);
        let microseconds_each = |size| {
            (0..RUNS).try_fold(f64::INFINITY, |least, _| {
                let start = Instant::now();
                program(&bench, size)?;
                bench.queue.wait()?;
                anyhow::Ok(least.min(start.elapsed().as_secs_f64() * 1e6 / size as f64))
            })
        };
        let (small, large) = (microseconds_each(size)?, microseconds_each(10 * size)?);
        let ratio = 10.0 * large / small;
        let verdict = verdict(ratio <= MOST_RATIO);
        println!("| {name} | {size} | {small:.2} | {large:.2} | {ratio:.1} | {verdict} |");
        all_are_flat &= ratio <= MOST_RATIO;
    }
    println!();
    Ok(all_are_flat)
}

#[kernel]
fn increment(x: &mut u32) {
    *x += 1;
}

struct Bench {
    queue: Queue,
    one: Buffer<u32>,
}

impl Bench {
    /// Adds `amount` and one more to `x`.
    fn add(&self, amount: &Buffer<u32>, x: &Buffer<u32>) -> Event {
        self.queue.submit(|h| {
            h.parallel_for(1, blend(1, h.read(amount), h.read(&self.one), h.read_write(x)))
        })
    }

    /// A zero that no command can use until the sender is dropped.
    fn blocked(&self) -> (Buffer<u32>, Sender<()>) {
        let (zero, (gate, opened)) = (Buffer::zeroed(1), mpsc::channel());
        self.queue.submit(|h| h.host_task(h.write(&zero), move |_| _ = opened.recv()));
        (zero, gate)
    }
}

fn check<const N: usize>(buffer: &Buffer<u32, N>, expected: usize) -> Result<()> {
    let found = buffer.host_read()?.view().to_vec();
    let wrong = found.iter().enumerate().find(|(_, found)| **found as usize != expected);
    ensure!(wrong.is_none(), "wrong index and element: {wrong:?}, not {expected}");
    Ok(())
}

fn shuffled(len: usize) -> Vec<usize> {
    let mut order = Vec::from_iter(0..len);
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    order
}

fn buffers(bench: &Bench, size: usize) -> Result<()> {
    let all: Vec<_> = (0..size).map(|_| Buffer::zeroed(1)).collect();
    all.windows(2).for_each(|pair| _ = bench.add(&pair[0], &pair[1]));
    check(&all[size - 1], size - 1)
}

fn sub_ranges(bench: &Bench, size: usize) -> Result<()> {
    let x = Buffer::zeroed(size);
    shuffled(size).into_iter().for_each(|at| _ = bench.add(&bench.one, &x.slice(at..=at)));
    check(&x, 2)
}

fn tiles(bench: &Bench, size: usize) -> Result<()> {
    let side = size.isqrt();
    let x = Buffer::zeroed([2 * side; 2]);
    for tile in shuffled(side * side) {
        let corner = [tile / side, tile % side].map(|at| 2 * at..2 * at + 2);
        bench.queue.fill(&x.slice(corner), 7);
    }
    check(&x, 7)
}

fn windows(bench: &Bench, size: usize) -> Result<()> {
    let x = Buffer::zeroed(size + 7);
    shuffled(size).into_iter().for_each(|at| _ = bench.queue.fill(&x.slice(at..at + 8), 7));
    check(&x, 7)
}

fn gathers(bench: &Bench, size: usize) -> Result<()> {
    let ((zero, gate), x) = (bench.blocked(), Buffer::zeroed(size));
    (0..size).for_each(|at| _ = bench.add(&zero, &x.slice(at..=at)));
    let copies = [size; 20].map(Buffer::zeroed);
    copies.iter().for_each(|copy| _ = bench.queue.copy(&x, copy));
    drop(gate);
    copies.iter().try_for_each(|copy| check(copy, 1))
}

fn evictions(_: &Bench, size: usize) -> Result<()> {
    const BYTES: usize = 4096;
    let runtime = Runtime::builder().device_memory_limit(BYTES * (size / 2).max(4)).build()?;
    let (queue, all) =
        (runtime.queue(), Vec::from_iter((0..size).map(|_| Buffer::zeroed(BYTES / 4))));
    for x in all.iter().chain(&all) {
        queue.submit(|h| h.parallel_for(x.len(), increment(h.read_write(x))));
    }
    all.iter().try_for_each(|x| check(x, 2))
}

fn readers(bench: &Bench, size: usize) -> Result<()> {
    let ((zero, gate), x) = (bench.blocked(), Buffer::zeroed(size));
    (0..size).for_each(|at| _ = bench.add(&zero, &x.slice(at..=at)));
    bench.queue.fill(&zero, 9);
    drop(gate);
    check(&x, 1)
}

fn chain(bench: &Bench, size: usize) -> Result<()> {
    let (x, gate) = bench.blocked();
    (0..size).for_each(|_| _ = bench.add(&bench.one, &x));
    drop(gate);
    check(&x, 2 * size)
}

fn host_tasks(bench: &Bench, size: usize) -> Result<()> {
    let ((zero, gate), x) = (bench.blocked(), Buffer::zeroed(size));
    for at in 0..size {
        bench.queue.submit(|h| {
            h.host_task((h.read(&zero), h.write(&x.slice(at..=at))), |(zero, x)| x[0] = zero[0] + 1)
        });
    }
    drop(gate);
    check(&x, 1)
}

fn barriers(bench: &Bench, size: usize) -> Result<()> {
    let (x, gate) = bench.blocked();
    for _ in 0..size {
        bench.add(&bench.one, &x);
        bench.queue.barrier();
    }
    drop(gate);
    check(&x, 2 * size)
}

fn queues(bench: &Bench, size: usize) -> Result<()> {
    let (x, gate) = bench.blocked();
    for _ in 0..size {
        Bench { queue: bench.queue.runtime().queue(), one: bench.one.clone() }.add(&bench.one, &x);
    }
    drop(gate);
    check(&x, 2 * size)
}

fn callbacks(bench: &Bench, size: usize) -> Result<()> {
    let ((x, gate), (sender, results)) = (bench.blocked(), mpsc::channel());
    for sender in std::iter::repeat_n(sender, size) {
        bench.add(&bench.one, &x).on_complete(move |result| _ = sender.send(result));
    }
    drop(gate);
    ensure!(results.iter().flatten().count() == size, "a callback was lost, or got an error");
    Ok(())
}

fn waits_beside_a_backlog(bench: &Bench, size: usize) -> Result<()> {
    let ((x, gate), y) = (bench.blocked(), Buffer::zeroed(1));
    for _ in 0..size {
        bench.add(&bench.one, &x);
        bench.add(&bench.one, &y).wait()?;
    }
    drop(gate);
    check(&x, 2 * size).and(check(&y, 2 * size))
}

fn guards(bench: &Bench, size: usize) -> Result<()> {
    let x = Buffer::zeroed(size);
    bench.queue.fill(&x, 1);
    check(&x, 1)?;
    increment_under_guards(&x)?;
    check(&x, 2)
}

fn early_guards(_: &Bench, size: usize) -> Result<()> {
    let x = Buffer::zeroed(size);
    increment_under_guards(&x)?;
    check(&x, 1)
}

fn increment_under_guards(x: &Buffer<u32>) -> Result<()> {
    let held: Result<Vec<_>, _> = (0..x.len()).map(|at| x.slice(at..=at).host_write()).collect();
    held?.into_iter().for_each(|mut guard| guard[0] += 1);
    Ok(())
}

fn failures(bench: &Bench, size: usize) -> Result<()> {
    let x = Buffer::zeroed(2 * size);
    for at in shuffled(size) {
        // It is refused, since its lengths differ.
        bench.add(&bench.one, &x.slice(2 * at..2 * at + 2));
    }
    ensure!(bench.queue.wait().is_err(), "nothing failed");
    x.clear_error()?;
    check(&x, 0)
}
