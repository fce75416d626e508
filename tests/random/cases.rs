//! Draws the cases of each suite from a seed.

use anabranch::SimulatedCall::{self, *};
use fastrand::Rng;

use super::generate::{Size, generate};
use super::setup::{Case, Fault, Setup};
use super::supervise::Post;
use crate::support::Backend;

/// Each kind of call, with about how many of them a few programs make.
pub(super) const CALLS: [(SimulatedCall, usize); 12] = [
    (Allocate, 3),
    (Load, 10),
    (Launch, 150),
    (MergedLaunch, 12),
    (Copy, 100),
    (BuildGraph, 3),
    (LaunchGraph, 12),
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

fn draw(rng: &mut Rng, backend: Backend, size: Size, programs: u64, phrases: usize) -> Case {
    let setup = Setup::draw(rng, backend);
    Case { setup, programs: (0..programs).map(|_| generate(rng, size, phrases)).collect() }
}

pub(super) fn plain(seed: u64, backend: Backend) -> Case {
    let phrases = if seed.is_multiple_of(50) { 60 } else { 10 };
    draw(&mut Rng::with_seed(seed), backend, Size::Small, programs_per_case(backend), phrases)
}

pub(super) fn large(seed: u64, backend: Backend) -> Case {
    draw(&mut Rng::with_seed(seed), backend, Size::Large, 1, 12)
}

/// Makes one kind of call fail at some point, once or for a while.
pub(super) fn with_fault(seed: u64, mut case: Case) -> Case {
    let mut rng = Rng::with_seed(!seed);
    let (call, usual) = CALLS[rng.usize(..CALLS.len())];
    let loses_context = call == Query || rng.usize(..5) == 0;
    let after = rng.usize(..usual * case.programs.len().div_ceil(4));
    let times = if loses_context { 1 } else { [1, 1, 2, 5, 100][rng.usize(..5)] };
    case.setup.fault = Some(Fault { call, after, times, loses_context });
    case
}

/// Runs two programs once for each call that they make, with that call failing, and again with the
/// context lost there.
pub(super) fn fail_each_call(seed: u64, post: &Post) {
    let case = draw(&mut Rng::with_seed(seed), Backend::Simulator, Size::Small, 2, 6);
    let simulator = post.check(case.clone());
    for (call, _) in CALLS {
        let calls = simulator.calls(call);
        // How often the runtime polls depends on timing, and most polls are alike.
        let stride = if call == Query { calls / 50 + 1 } else { 1 };
        // An allocation that fails is tried again.
        let times = if call == Allocate { 2 } else { 1 };
        for after in (0..calls).step_by(stride) {
            for loses_context in [true, false].into_iter().filter(|&loses| loses || call != Query) {
                let mut case = case.clone();
                case.setup.fault = Some(Fault { call, after, times, loses_context });
                post.check(case);
            }
        }
    }
}
