//! Seeded random programs give the results, and the errors, of a sequential model, also when calls
//! to the device fail. A failure is shrunk and printed, with the command that runs it again.
//!
//! | Variable | Effect |
//! |---|---|
//! | `ANABRANCH_DEVICE=cuda` or `cuda:N` | Only that GPU is tested, and it must be there. |
//! | `ANABRANCH_TEST_SEED=N` | Runs only the cases of that seed. |
//! | `ANABRANCH_TEST_PROGRAMS=N` | The length of the campaign, by default a million programs. |
//! | `ANABRANCH_TEST_FIRST_SEED=N` | Where the campaign starts. |
//! | `ANABRANCH_TEST_SECONDS=N` | Ends the campaign early, and so fails it. |
//! | `ANABRANCH_TEST_THREADS=N` | How many cases run at once. |
//!
//! `cargo test --release --test random -- --ignored` runs the campaign.

mod cases;
mod check;
mod generate;
mod judge;
mod model;
mod program;
mod ranks;
mod run;
mod setup;
mod show;
mod shrink;
mod supervise;
#[path = "../conformance/support/mod.rs"]
#[allow(dead_code, unused_imports, unused_macros, reason = "the conformance suite uses the rest")]
mod support;

use std::ops::Range;
use std::time::{Duration, Instant};

use anabranch::SimulatedCall;

use check::Tally;
use supervise::{Post, supervise};
use support::{Backend, Targets, has_nvrtc, say};

const FAST_PATHS: [&str; 7] = [
    "uploads",
    "downloads",
    "waits",
    "merged launches",
    "cached graphs",
    "recorded graphs",
    "riding copies",
];

fn setting(name: &str) -> Option<u64> {
    let variable = format!("ANABRANCH_TEST_{name}");
    std::env::var(&variable).ok().map(|value| value.parse().expect(&variable))
}

fn backends() -> Vec<Backend> {
    let mut backends = Vec::new();
    Targets::backends().for_each(|target| backends.push(target.backend));
    backends
}

/// Returns the tally, unless one seed was chosen.
fn run_suite(
    backend: Backend,
    seeds: Range<u64>,
    suite: impl Fn(u64, &Post) + Send + Sync + 'static,
) -> Option<Tally> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // Threads that share a GPU wait for each other in the driver.
    let usual_threads = if matches!(backend, Backend::Cuda(_)) { cores.min(6) } else { cores };
    let threads = setting("THREADS").map_or(usual_threads, |threads| threads as usize);
    let (chosen, deadline) = (setting("SEED"), setting("SECONDS").map(Duration::from_secs));
    let tally = supervise(chosen.map_or(seeds, |seed| seed..seed + 1), threads, deadline, suite);
    println!("on {backend:?}: {:#?}", tally.0);
    chosen.is_none().then_some(tally)
}

fn on_the_simulator(seeds: Range<u64>, suite: fn(u64, &Post)) -> Option<Tally> {
    let is_tested = backends().contains(&Backend::Simulator);
    if !is_tested {
        say("SKIPPED: only the simulator injects failures");
    }
    is_tested.then(|| run_suite(Backend::Simulator, seeds, suite)).flatten()
}

#[test]
fn programs_give_the_sequential_results_and_errors() {
    for backend in backends() {
        let programs = if backend == Backend::Simulator { 3_000 } else { 600 };
        let seeds = 0..programs / cases::programs_per_case(backend);
        let can_compile = backend == Backend::Simulator && has_nvrtc();
        let tally = run_suite(backend, seeds, move |seed, post| {
            let mut case = cases::plain(seed, backend);
            case.setup.compiles = can_compile && seed < 3;
            post.check(case);
        });
        tally
            .iter()
            .filter(|_| backend != Backend::Cpu)
            .for_each(|tally| tally.assert_includes(&FAST_PATHS));
    }
}

#[test]
fn programs_on_large_buffers_give_the_sequential_results_and_errors() {
    for backend in backends() {
        let tally = run_suite(backend, 0..12, move |seed, post| {
            drop(post.check(cases::large(seed, backend)))
        });
        tally
            .iter()
            .filter(|_| backend != Backend::Cpu)
            .for_each(|tally| tally.assert_includes(&["chunked launches"]));
    }
}

#[test]
fn a_failure_of_any_kind_gives_the_sequential_result_or_its_cause() {
    let tally = on_the_simulator(0..250, |seed, post| {
        let draw = if seed % 32 == 31 { cases::large } else { cases::plain };
        post.check(cases::with_fault(seed, draw(seed, Backend::Simulator)));
    });
    for (tally, (call, _)) in tally.iter().cycle().zip(cases::CALLS) {
        let fate = if call == SimulatedCall::Query { "contexts lost in" } else { "failures of" };
        tally.assert_includes(&[&format!("{fate} {call:?}"), "errors from faults"]);
    }
}

#[test]
fn each_call_may_fail_in_its_turn() {
    let tally = on_the_simulator(0..4, cases::fail_each_call);
    tally.iter().for_each(|tally| tally.assert_includes(&["errors from faults"]));
}

/// On the GPU if `ANABRANCH_DEVICE` names one, and otherwise on the simulator.
#[test]
#[ignore = "it takes minutes"]
fn campaign() {
    let backends = backends();
    let backend =
        if backends.contains(&Backend::Simulator) { Backend::Simulator } else { backends[0] };
    let (programs, first) =
        (setting("PROGRAMS").unwrap_or(1_000_000), setting("FIRST_SEED").unwrap_or(0));
    let (per_case, start) = (cases::programs_per_case(backend), Instant::now());
    let tally =
        run_suite(backend, first..first + programs.div_ceil(per_case), move |seed, post| {
            let has_large = seed.is_multiple_of(2_500 / per_case);
            for case in [cases::plain(seed, backend)]
                .into_iter()
                .chain(has_large.then(|| cases::large(seed, backend)))
            {
                let has_fault = backend == Backend::Simulator && seed.is_multiple_of(3);
                post.check(if has_fault { cases::with_fault(seed, case) } else { case });
            }
        });
    if let Some(tally) = tally {
        let passed = tally.get("programs");
        say(&format!(
            "{passed} programs passed on {backend:?} in {:.0?}: {:#?}",
            start.elapsed(),
            tally.0
        ));
        assert!(passed >= programs, "time ran out before {programs} programs had run");
    }
}
