//! Runs the current test as the ranks of an MPI job on this machine.

use std::process::Command;

use anabranch::Simulator;
use anabranch::mpi::Communicator;
use anabranch::prelude::*;

const MARKER: &str = "ANABRANCH_TEST_RANK";
const PATIENCE_SECONDS: &str = "120";

/// Lengths of `i32`s: those that travel with their header, and those that follow it.
pub(crate) const LENGTHS: [usize; 4] = [1, 4096, 4097, 100_000];

/// Whether this process is one of a job's, so that the test should play that part.
pub(crate) fn is_rank() -> bool {
    std::env::var_os(MARKER).is_some()
}

/// Returns whether the job succeeded, and all that it printed.
pub(crate) fn launch(ranks: usize) -> (bool, String) {
    // Jobs that start together would race to make one session folder.
    let session = tempfile::tempdir().unwrap();
    let output = Command::new("sh")
        .args(["-c", include_str!("mpirun"), "mpirun"])
        .env("OMPI_MCA_orte_tmpdir_base", session.path())
        .env(MARKER, "1")
        .env_remove("RAYON_NUM_THREADS")
        .args(["--timeout", PATIENCE_SECONDS, "--tag-output", "-n", &ranks.to_string()])
        .arg(std::env::current_exe().unwrap())
        // The test runner names each thread after its test.
        .args(["--exact", std::thread::current().name().unwrap(), "--nocapture"])
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(!printed.contains("time limit"), "{ranks} ranks hang:\n{printed}");
    assert!(printed.contains("running 1 test"), "Open MPI's mpirun started no rank:\n{printed}");
    (output.status.success(), printed)
}

/// Runs `part` once in each process, of a job of each size.
pub(crate) fn in_processes(sizes: &[usize], part: impl FnOnce()) {
    if is_rank() {
        return part();
    }
    for &ranks in sizes {
        let (succeeded, printed) = launch(ranks);
        assert!(succeeded, "on {ranks} ranks:\n{printed}");
    }
}

/// Runs `part` on each rank, with the device that `ANABRANCH_DEVICE` names, or else with the CPU and
/// then the simulator.
pub(crate) fn on_ranks(sizes: &[usize], part: impl Fn(&Rank)) {
    in_processes(sizes, || {
        let builders = match std::env::var_os("ANABRANCH_DEVICE") {
            Some(_) => vec![Runtime::builder()],
            None => [Device::cpu(), Device::simulated(&Simulator::new(0))]
                .map(|device| Runtime::builder().device(device))
                .into(),
        };
        builders.into_iter().for_each(|builder| part(&Rank::on(&builder.build().unwrap())));
    });
}

pub(crate) struct Rank {
    pub(crate) world: Communicator,
    pub(crate) queue: Queue,
    pub(crate) me: usize,
    pub(crate) size: usize,
}

impl Rank {
    fn on(runtime: &Runtime) -> Self {
        Self::with(Communicator::world().unwrap(), runtime.queue())
    }

    pub(crate) fn on_the_cpu() -> Self {
        Self::on(&Runtime::builder().device(Device::cpu()).build().unwrap())
    }

    pub(crate) fn with(world: Communicator, queue: Queue) -> Self {
        Self { me: world.rank(), size: world.size(), world, queue }
    }

    pub(crate) fn next(&self) -> usize {
        (self.me + 1) % self.size
    }

    pub(crate) fn previous(&self) -> usize {
        (self.me + self.size - 1) % self.size
    }

    #[track_caller]
    pub(crate) fn send<T: bytemuck::Pod, const N: usize>(
        &self,
        x: &Buffer<T, N>,
        to: usize,
    ) -> Event {
        self.queue.submit(|h| h.send(&self.world, h.read(x), to))
    }

    #[track_caller]
    pub(crate) fn receive<T: bytemuck::Pod, const N: usize>(
        &self,
        x: &Buffer<T, N>,
        from: usize,
    ) -> Event {
        self.queue.submit(|h| h.receive(&self.world, h.write(x), from))
    }

    /// The next message from that rank.
    #[track_caller]
    pub(crate) fn received(&self, len: usize, from: usize) -> Result<Vec<i32>, Error> {
        let x = Buffer::zeroed(len);
        self.receive(&x, from);
        x.into_vec()
    }

    #[track_caller]
    pub(crate) fn sum<T: Number, const N: usize>(&self, x: &Buffer<T, N>) -> Event {
        self.queue.submit(|h| h.all_reduce::<Sum, _, _>(&self.world, h.read_write(x)))
    }

    #[track_caller]
    pub(crate) fn broadcast<const N: usize>(&self, x: &Buffer<i32, N>, root: usize) -> Event {
        self.queue.submit(|h| h.broadcast(&self.world, h.read_write(x), root))
    }

    /// Checks that messages and collectives still match.
    #[track_caller]
    pub(crate) fn assert_in_step(&self) {
        self.send(&Buffer::from(pattern(self.me, 3)), self.next());
        assert_eq!(self.received(3, self.previous()).unwrap(), pattern(self.previous(), 3));
        let count = Buffer::from(vec![1]);
        self.sum(&count);
        assert_eq!(count.into_vec().unwrap(), [self.size]);
    }
}

/// Differs with the seed, and along its length.
pub(crate) fn pattern(seed: usize, len: usize) -> Vec<i32> {
    (0..len).map(|at| (1000 * seed + at % 997) as i32).collect()
}

#[kernel]
pub(crate) fn add(amount: i32, x: &mut i32) {
    *x += amount;
}

/// Checks that the error names the rank and the cause.
#[track_caller]
pub(crate) fn assert_let_down<T>(outcome: Result<T, Error>, by: usize, text: &str) {
    let Err(error) = outcome else { panic!("rank {by} should have failed with `{text}`") };
    let is_it = matches!(error.kind(), ErrorKind::RankFailed { rank, cause } if *rank == by && cause.contains(text));
    assert!(is_it, "rank {by} should have failed with `{text}`: {error}");
}

#[track_caller]
pub(crate) fn assert_says<T>(outcome: Result<T, Error>, text: &str) {
    let Err(error) = outcome else { panic!("it should have failed with `{text}`") };
    assert!(error.to_string().contains(text), "it should have failed with `{text}`: {error}");
}
