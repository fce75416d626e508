//! Messages as commands, against blocking MPI calls written by hand. Every result is checked.
//!
//! ```sh
//! cargo bench --features mpi --bench messages --no-run
//! mpirun -n 2 --bind-to none target/release/deps/messages-HASH
//! ```
//!
//! The stencil runs on the device that `ANABRANCH_DEVICE` names. An argument divides the amount of
//! work by that number.

mod by_hand;
#[allow(dead_code, reason = "only cargo runs an example's `main`")]
#[path = "../../examples/halo_exchange.rs"]
mod halo_exchange;
mod ping_pong;
mod stencil;

use std::time::{Duration, Instant};

use anabranch::Queue;
use anabranch::mpi::Communicator;
use anabranch::mpi::rsmpi::collective::SystemOperation;
use anabranch::mpi::rsmpi::topology::SimpleCommunicator;
use anabranch::mpi::rsmpi::traits::CommunicatorCollectives;
use anyhow::Result;

/// One warm-up and five that count.
const RUNS: usize = 6;
/// Long enough for the threads of the run before to stop spinning.
const SETTLE: Duration = Duration::from_millis(10);

struct Job {
    world: Communicator,
    mpi: SimpleCommunicator,
    queue: Queue,
    divisor: usize,
}

impl Job {
    /// The seconds that the slowest rank takes.
    fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<f64> {
        std::thread::sleep(SETTLE);
        self.mpi.barrier();
        let start = Instant::now();
        work()?;
        let (own, mut longest) = (start.elapsed().as_secs_f64(), 0.0);
        self.mpi.all_reduce_into(&own, &mut longest, SystemOperation::max());
        Ok(longest)
    }

    fn print(&self, line: &str) {
        if self.world.rank() == 0 {
            println!("{line}");
        }
    }
}

/// The median of each contender. They take turns, so that a drift of the machine favours none.
fn medians<const N: usize>(mut run_each: impl FnMut() -> Result<[f64; N]>) -> Result<[f64; N]> {
    let runs = (0..RUNS).map(|_| run_each()).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|contender| {
        let mut times: Vec<_> = runs[1..].iter().map(|run| run[contender]).collect();
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    }))
}

fn main() -> Result<()> {
    // `cargo bench` alone starts one process, and no launcher.
    if ["OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"]
        .iter()
        .all(|name| std::env::var(name).is_err())
    {
        eprintln!(
            "SKIPPED: run `mpirun -n 2 --bind-to none {}`",
            std::env::current_exe()?.display()
        );
        return Ok(());
    }
    let divisor =
        std::env::args().nth(1).map_or(Ok(std::num::NonZero::<usize>::MIN), |it| it.parse())?.get();
    let (world, queue) = (Communicator::world()?, Queue::new()?);
    anyhow::ensure!(world.size() >= 2, "it takes two ranks at least");
    let job = Job { world, mpi: SimpleCommunicator::world(), queue, divisor };
    job.print(&format!("{} ranks on {}", job.world.size(), job.queue.runtime().device_name()));
    ping_pong::report(&job)?;
    stencil::report(&job)
}
