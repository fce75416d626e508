//! The time of one message, as half of a round trip between ranks 0 and 1 in host memory.
//!
//! Each rank sends from one of its buffers and receives into the next. Only rank 0's first has the
//! data at the start, and all must have it at the end.

use anabranch::Buffer;
use anabranch::mpi::rsmpi::traits::{Communicator, Destination, Source};
use anyhow::{Result, ensure};

use crate::{Job, medians};

const BUFFERS: usize = 3;
/// Bytes, and round trips.
const CASES: [(usize, usize); 4] = [(8, 2000), (8 << 10, 2000), (64 << 10, 1000), (1 << 20, 100)];

enum Turn {
    Send(usize),
    Receive(usize),
}

struct Game<'a> {
    job: &'a Job,
    data: Vec<u8>,
    trips: usize,
}

impl Game<'_> {
    fn peer(&self) -> usize {
        self.job.world.rank() ^ 1
    }

    fn turns(&self) -> impl Iterator<Item = Turn> {
        let rank = self.job.world.rank();
        (0..if rank < 2 { self.trips } else { 0 }).flat_map(move |trip| match rank {
            0 => [Turn::Send(trip % BUFFERS), Turn::Receive((trip + 1) % BUFFERS)],
            _ => [Turn::Receive(trip % BUFFERS), Turn::Send(trip % BUFFERS)],
        })
    }

    fn buffers(&self) -> [Vec<u8>; BUFFERS] {
        let has_data = |at| self.job.world.rank() == 0 && at == 0;
        std::array::from_fn(
            |at| if has_data(at) { self.data.clone() } else { vec![1; self.data.len()] },
        )
    }

    fn check(&self, buffer: &[u8]) -> Result<()> {
        ensure!(self.job.world.rank() > 1 || buffer == self.data, "a message was changed or lost");
        Ok(())
    }

    fn by_hand(&self) -> Result<f64> {
        let (mut buffers, peer) =
            (self.buffers(), || self.job.mpi.process_at_rank(self.peer() as i32));
        let seconds = self.job.time(|| {
            self.turns().for_each(|turn| match turn {
                Turn::Send(at) => peer().send(&buffers[at][..]),
                Turn::Receive(at) => _ = peer().receive_into(&mut buffers[at][..]),
            });
            Ok(())
        })?;
        buffers.iter().try_for_each(|buffer| self.check(buffer))?;
        Ok(seconds)
    }

    fn as_commands(&self, waits_for_each: bool) -> Result<f64> {
        let (Job { queue, world, .. }, peer) = (self.job, self.peer());
        let buffers = self.buffers().map(Buffer::from);
        let seconds = self.job.time(|| {
            for turn in self.turns() {
                let event = queue.submit(|h| match turn {
                    Turn::Send(at) => h.send(world, h.read(&buffers[at]), peer),
                    Turn::Receive(at) => h.receive(world, h.write(&buffers[at]), peer),
                });
                if waits_for_each {
                    event.wait()?;
                }
            }
            Ok(queue.wait()?)
        })?;
        buffers.into_iter().try_for_each(|buffer| self.check(&buffer.into_vec()?))?;
        Ok(seconds)
    }
}

pub(crate) fn report(job: &Job) -> Result<()> {
    job.print("\n| Bytes | By hand, µs | Submitted ahead | Added | Waiting for each | Added |");
    job.print("|---|---|---|---|---|---|");
    for (bytes, trips) in CASES {
        let data = (0..bytes).map(|at| (at % 251) as u8).collect();
        let game = Game { job, data, trips: (trips / job.divisor).max(BUFFERS) };
        let times =
            medians(|| Ok([game.by_hand()?, game.as_commands(false)?, game.as_commands(true)?]))?;
        let [by_hand, ahead, each] = times.map(|seconds| seconds * 1e6 / (2 * game.trips) as f64);
        job.print(&format!(
            "| {bytes} | {by_hand:.2} | {ahead:.2} | {:.2} | {each:.2} | {:.2} |",
            ahead - by_hand,
            each - by_hand
        ));
    }
    Ok(())
}
