//! Seeded random programs, with delays and failures, against a sequential model of all the ranks.

use std::ops::Range;
use std::time::Duration;

use anabranch::Simulator;
use anabranch::mpi::Communicator;
use anabranch::prelude::*;

use crate::job::{Rank, add, in_processes, on_ranks};

const PROGRAMS: u64 = 6;
const COMMANDS: usize = 150;
const BUFFERS: usize = 4;

/// The value of every element of each rank's buffers, or `None` for one that holds an error.
type Model = Vec<[Option<i32>; BUFFERS]>;

fn seeds() -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let all = 0..PROGRAMS * number("ANABRANCH_TEST_SCALE").unwrap_or(1);
    number("ANABRANCH_TEST_SEED").map_or(all, |seed| seed..seed + 1)
}

#[test]
fn random_programs_give_the_sequential_result() {
    on_ranks(&[2, 3, 4], |rank| seeds().for_each(|seed| run(rank, seed)));
}

#[test]
fn random_programs_give_it_on_devices_too_small_for_their_buffers() {
    in_processes(&[2], || {
        for seed in seeds() {
            let devices = vec![Device::simulated(&Simulator::new(seed)); 2];
            let builder = Runtime::builder().devices(devices).device_memory_limit(30_000);
            let runtime = builder.build().unwrap();
            run(&Rank::with(Communicator::world().unwrap(), runtime.queue()), seed);
            assert!(seed % 2 == 0 || runtime.counters().evictions > 0);
        }
    });
}

fn run(rank: &Rank, seed: u64) {
    // Every rank draws the whole program, and submits its own part.
    let (mut random, len) = (fastrand::Rng::with_seed(seed), [3, 5000][seed as usize % 2]);
    let buffers = [(); BUFFERS].map(|()| Buffer::<i32>::zeroed(len));
    let mut model: Model = vec![[Some(0); BUFFERS]; rank.size];
    let mut checks = Vec::new();
    for _ in 0..COMMANDS {
        let (actor, at, value) =
            (random.usize(..rank.size), random.usize(..BUFFERS), random.i32(..));
        let (queue, x) = ((rank.me == actor).then_some(&rank.queue), &buffers[at]);
        match random.u8(..32) {
            0 => {
                let error = ErrorKind::InvalidArgument { message: "planted".into() };
                queue.map(|queue| queue.submit(|h| (_ = h.write(x), h.refuse(error)).1));
                model[actor][at] = None;
            }
            1..5 => {
                queue.map(|queue| queue.fill(x, value));
                model[actor][at] = Some(value);
            }
            5..9 => {
                queue.map(|queue| queue.parallel_for(len, |h| add(value, h.read_write(x))));
                model[actor][at] = model[actor][at].map(|old| old.wrapping_add(value));
            }
            9..15 => {
                let (pause, expected) =
                    (Duration::from_micros(random.u64(..1000)), model[actor][at]);
                let check = move |x: &[i32]| {
                    std::thread::sleep(pause);
                    assert!(x.iter().all(|&x| Some(x) == expected), "seed {seed}");
                };
                let event = queue.map(|queue| queue.submit(|h| h.host_task(h.read(x), check)));
                checks.extend(event.map(|event| (event, expected.is_some())));
            }
            15..26 => {
                let (to, into) = (random.usize(..rank.size), random.usize(..BUFFERS));
                queue.map(|_| rank.send(x, to));
                (rank.me == to).then(|| rank.receive(&buffers[into], actor));
                model[to][into] = model[actor][at];
            }
            26..29 => {
                rank.broadcast(x, actor);
                let value = model[actor][at];
                model.iter_mut().for_each(|buffers| buffers[at] = value);
            }
            _ => {
                rank.sum(x);
                let sum = model.iter().try_fold(0, |sum, it| Some(it[at]?.wrapping_add(sum)));
                model.iter_mut().for_each(|buffers| buffers[at] = sum);
            }
        }
    }
    for (event, is_good) in checks {
        let planted = event.wait().map_err(|error| error.to_string().contains("planted"));
        assert_eq!(planted, if is_good { Ok(()) } else { Err(true) }, "seed {seed}");
    }
    _ = rank.queue.wait();
    let expected = model[rank.me].map(|value| value.map(|value| vec![value; len]));
    assert!(buffers.map(|x| x.into_vec().ok()) == expected, "seed {seed}");
}
