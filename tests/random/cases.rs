//! Draws the cases of each suite from a seed.

use anabranch::Schedule;
use anabranch::SimulatedCall::{self, *};
use fastrand::Rng;

use super::generate::{Size, generate};
use super::room::fit;
use super::setup::{Case, Fault, Room, Setup};
use super::supervise::Post;
use crate::support::Backend;

/// Each kind of call, with about how many of them a few programs make.
pub(super) const CALLS: [(SimulatedCall, usize); 12] = [
    (Allocate, 3),
    (Load, 10),
    (Launch, 150),
    (MergedLaunch, 12),
    (Copy, 100),
    (BuildGraph, 2),
    (LaunchGraph, 4),
    (CreateEvent, 30),
    (Record, 200),
    (Wait, 20),
    (Timing, 30),
    (Query, 500),
];

/// The small programs of one case. Opening a GPU takes longer than running one.
pub(super) fn programs_per_case(backend: Backend) -> u64 {
    if matches!(backend, Backend::Cuda(_)) { 50 } else { 10 }
}

/// What a case asks of the runtime beyond one device with room for all.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Kind {
    pub(super) is_tight: bool,
    pub(super) has_several: bool,
}

impl Kind {
    pub(super) fn any(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed.rotate_left(32));
        Self { is_tight: rng.usize(..3) == 0, has_several: rng.usize(..3) == 0 }
    }

    pub(super) fn small(self, seed: u64, backend: Backend) -> Case {
        let (size, phrases) = match seed % 50 {
            0 => (Size::Small, 60),
            turn if self.is_tight && turn % 4 == 1 => (Size::Medium, 3),
            _ => (Size::Small, 7),
        };
        self.draw(seed, backend, (programs_per_case(backend), size, phrases))
    }

    pub(super) fn large(self, seed: u64, backend: Backend) -> Case {
        self.draw(seed, backend, (1, Size::Large, 12))
    }

    fn draw(self, seed: u64, backend: Backend, (count, size, phrases): (u64, Size, usize)) -> Case {
        let (rng, mut devices) = (&mut Rng::with_seed(seed), vec![backend]);
        if self.has_several {
            let (has_cpu, most) = (rng.bool(), if backend == Backend::Simulator { 8 } else { 2 });
            let most = if rng.bool() { 2 } else { most };
            devices = vec![backend; rng.usize(2 - usize::from(has_cpu)..=most)];
            devices.extend(has_cpu.then_some(Backend::Cpu));
            rng.shuffle(&mut devices);
        }
        let mut setup = Setup::draw(rng, devices);
        let mut programs = Vec::from_iter((0..count).map(|_| generate(rng, size, phrases)));
        if self.is_tight {
            // The smallest buffers are mostly rounding.
            let quarters = if size == Size::Small { rng.usize(8..32) } else { rng.usize(1..16) };
            let bytes = fit(&mut programs, setup.threads, size.bytes() * quarters / 4);
            let is_capacity = backend == Backend::Simulator && rng.usize(..4) == 0;
            setup.room = if is_capacity { Room::Capacity(bytes) } else { Room::Limit(bytes) };
        }
        Case { setup, programs }
    }
}

/// Whether the executor gives the device up when such a call fails.
pub(super) fn is_fatal(call: SimulatedCall) -> bool {
    matches!(call, CreateEvent | Record | Wait | Query)
}

/// Makes one kind of call fail at some point, once, for a while or now and then.
pub(super) fn with_fault(seed: u64, mut case: Case) -> Case {
    let mut rng = Rng::with_seed(!seed);
    // Most of what the runtime must undo follows from a failed copy.
    let (call, usual) = CALLS.get(rng.usize(..CALLS.len() + 6)).copied().unwrap_or((Copy, 100));
    if matches!(call, MergedLaunch | BuildGraph | LaunchGraph) {
        case.setup.schedule = Schedule::Auto;
    }
    let loses_context = is_fatal(call) || rng.usize(..5) == 0;
    let after = rng.usize(..usual * case.programs.len().div_ceil(4));
    let times = if loses_context { 1 } else { [1, 2, 5, 100, 100][rng.usize(..5)] };
    let every = if rng.bool() { 1 } else { rng.usize(2..60) };
    case.setup.fault = Some(Fault { call, after, times, every, loses_context });
    case
}

/// Runs two programs once for each call that they make, with that call failing, and again with the
/// context lost there.
pub(super) fn fail_each_call(seed: u64, post: &Post) {
    let kind = Kind { is_tight: seed & 1 != 0, has_several: seed & 2 != 0 };
    let shape = (2, if kind.is_tight { Size::Medium } else { Size::Small }, 3);
    // The work grows with the square of the length.
    let mut cases = (seed << 16..).map(|seed| kind.draw(seed, Backend::Simulator, shape));
    let case = cases.find(|case| (40..100).contains(&case.to_string().lines().count())).unwrap();
    let simulator = post.check(case.clone());
    for (call, _) in CALLS {
        let calls = simulator.calls(call);
        // Most polls are alike, and so are the chunks of a launch that is cut.
        let stride = calls / if call == Query { 50 } else { 200 } + 1;

        for after in (0..calls).step_by(stride) {
            for loses_context in [true, false].into_iter().filter(|&loses| loses || !is_fatal(call))
            {
                // An allocation that fails is tried again.
                let times = if call == Allocate && !loses_context { 2 } else { 1 };
                let mut case = case.clone();
                case.setup.fault = Some(Fault { call, after, times, every: 1, loses_context });
                post.check(case);
            }
        }
    }
}
