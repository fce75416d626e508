//! What each interface costs beside the plain form that does the same.

use std::sync::mpsc;

use anabranch::QueueBuilder;
use anabranch::prelude::*;
use anabranch_kernels::ticks::tick1;
use anyhow::{Result, ensure};

use super::fresh_queue;
use super::paired::{BUFFERS, Form, Pair, Side};
use super::probes::null_queue;
use crate::method::Reading;
use crate::program::SMALL;

/// In a round: commands that can be batched, and those that take a driver call or a wait each.
const MANY: u32 = 4000;
const FEW: u32 = 200;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Interface {
    Shortcuts,
    InOrder,
    Await,
    DependsOn,
    Tokens,
    Borrowing,
    Barriers,
    Priorities,
    Profiling,
    Callbacks,
}

impl Interface {
    pub(crate) fn measure(self) -> Result<Vec<Reading>> {
        let mut readings = Vec::new();
        for pair in self.pairs() {
            readings.push(pair.measure(fresh_queue()?.runtime(), true)?);
            // A device that is the limit would hide what the host pays.
            if matches!(self, Self::Shortcuts | Self::InOrder) {
                readings.push(pair.measure(null_queue()?.runtime(), false)?);
            }
        }
        Ok(readings)
    }

    fn pairs(self) -> Vec<Pair> {
        let in_order = |queue: QueueBuilder| queue.in_order(true);
        match self {
            Self::Shortcuts => shortcuts().map(Pair::within_margin).into(),
            Self::InOrder => vec![
                Pair::new("a chain on an in-order queue", MANY, chain, chain)
                    .on(in_order)
                    .within_margin(),
                Pair::new("16 buffers in order, over a chain by accessors", MANY, linked, spread)
                    .on(in_order)
                    .within_margin(),
            ],
            Self::Await => awaits().map(Pair::within_margin).into(),
            Self::DependsOn => {
                vec![Pair::new("a chain by events, over one by accessors", MANY, linked, by_events)]
            }
            Self::Tokens => {
                vec![Pair::new("a chain by a token, over one by a buffer", MANY, linked, by_token)]
            }
            Self::Borrowing => vec![borrowing()],
            Self::Barriers => {
                vec![Pair::new("a barrier after every 16 tasks", MANY / 4, spread, fenced)]
            }
            Self::Priorities => vec![
                Pair::new("a chain at the highest priority", FEW, chain, chain)
                    .on(|queue| queue.priority(i32::MAX)),
            ],
            Self::Profiling => vec![
                Pair::new("a chain with every profile read", FEW, chain, profiled)
                    .on(|queue| queue.enable_profiling(true)),
            ],
            Self::Callbacks => {
                vec![Pair::new("a chain with a callback for each task", FEW, chain, called_back)]
            }
        }
    }
}

fn each(tasks: u32, submit: impl FnMut(u32) -> Event) -> Result<u32> {
    (0..tasks).map(submit).for_each(drop);
    Ok(0)
}

fn chain(side: &Side, tasks: u32) -> Result<u32> {
    each(tasks, |k| side.link(k))
}

fn spread(side: &Side, tasks: u32) -> Result<u32> {
    each(tasks, |k| side.tick(k, k, |_| ()))
}

/// [`spread`], made a chain by an accessor that the kernel does not use.
fn linked(side: &Side, tasks: u32) -> Result<u32> {
    each(tasks, |k| side.tick(k, k, |h| _ = h.read_write(&side.single)))
}

fn by_events(side: &Side, tasks: u32) -> Result<u32> {
    (0..tasks).fold(Event::default(), |last, k| side.tick(k, k, |h| h.depends_on(&last)));
    Ok(0)
}

fn fenced(side: &Side, tasks: u32) -> Result<u32> {
    each(tasks, |k| {
        if (k as usize).is_multiple_of(BUFFERS) {
            side.queue.barrier();
        }
        side.tick(k, k, |_| ())
    })
}

fn profiled(side: &Side, tasks: u32) -> Result<u32> {
    for event in Vec::from_iter((0..tasks).map(|k| side.link(k))) {
        event.profile()?;
    }
    Ok(0)
}

fn called_back(side: &Side, tasks: u32) -> Result<u32> {
    let (sender, results) = mpsc::channel();
    for (k, sender) in (0..).zip(std::iter::repeat_n(sender, tasks as usize)) {
        side.link(k).on_complete(move |result| _ = sender.send(result));
    }
    let calls = results.iter().collect::<Result<Vec<()>, _>>()?.len();
    ensure!(calls == tasks as usize, "{calls} of {tasks} callbacks ran");
    Ok(0)
}

fn shortcuts() -> [Pair; 4] {
    [
        Pair::new("`parallel_for`", MANY, chain, |side, tasks| {
            let x = side.buffer(0);
            each(tasks, |k| side.queue.parallel_for(SMALL, |h| tick1(k, 0, h.read_write(x))))
        }),
        Pair::new(
            "`single_task`",
            MANY,
            |Side { queue, single, .. }, tasks| {
                each(tasks, |k| {
                    queue.submit(|h| h.parallel_for(1, tick1(k, 0, h.read_write(single))))
                })
            },
            |Side { queue, single, .. }, tasks| {
                each(tasks, |k| queue.single_task(|h| tick1(k, 0, h.read_write(single))))
            },
        ),
        Pair::new(
            "`fill`",
            MANY,
            |side, tasks| {
                each(tasks, |k| side.queue.submit(|h| h.fill(h.write(side.buffer(k)), k)))
            },
            |side, tasks| each(tasks, |k| side.queue.fill(side.buffer(k), k)),
        ),
        Pair::new(
            "`copy`",
            MANY,
            |side, tasks| {
                let copy = |from, to| side.queue.submit(|h| h.copy(h.read(from), h.write(to)));
                each(tasks, |k| copy(side.buffer(k + 1), side.buffer(k)))
            },
            |side, tasks| each(tasks, |k| side.queue.copy(side.buffer(k + 1), side.buffer(k))),
        ),
    ]
}

fn awaits() -> [Pair; 2] {
    let wait: Form = |side, tasks| {
        (0..tasks).try_for_each(|k| side.link(k).wait())?;
        Ok(0)
    };
    let await_event: Form = |side, tasks| {
        pollster::block_on(async {
            for k in 0..tasks {
                side.link(k).await?;
            }
            Ok(0)
        })
    };
    let read: Form = |side, tasks| {
        (0..tasks).try_fold(0, |seen, k| {
            side.link(k);
            Ok(seen ^ side.buffer(0).host_read()?[0])
        })
    };
    let await_read: Form = |side, tasks| {
        pollster::block_on(async {
            let mut seen = 0;
            for k in 0..tasks {
                side.link(k);
                seen ^= side.buffer(0).host_read_async().await?[0];
            }
            Ok(seen)
        })
    };
    [
        Pair::new("a kernel and `.await`", FEW, wait, await_event),
        Pair::new("a kernel and `host_read_async`", FEW, read, await_read),
    ]
}

fn by_token(side: &Side, tasks: u32) -> Result<u32> {
    let token = Token::new();
    each(tasks, |k| side.tick(k, k, |h| _ = h.write(&token)))
}

/// A kernel on a vector of 4 MiB, whose result is back in the vector before the next begins.
fn borrowing() -> Pair {
    const LEN: usize = 1 << 20;
    fn tick(queue: &Queue, k: u32, x: &Buffer<u32>) {
        queue.parallel_for(LEN, |h| tick1(k, 0, h.read_write(x)));
    }
    let moved: Form = |side, tasks| {
        let mut vector = vec![1; LEN];
        for k in 0..tasks {
            let x = Buffer::from(vector);
            tick(&side.queue, k, &x);
            vector = x.into_vec()?;
        }
        Ok(vector[LEN - 1])
    };
    let borrowed: Form = |side, tasks| {
        let mut vector = vec![1; LEN];
        for k in 0..tasks {
            anabranch::scope(|scope| tick(&side.queue, k, &scope.buffer_mut(&mut vector)))?;
        }
        Ok(vector[LEN - 1])
    };
    Pair::new("4 MiB lent to a scope, over moved in and out", 4, moved, borrowed)
}
