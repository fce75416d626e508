//! Seeded random programs give the results, and the errors, of a sequential model, also when calls
//! to the device fail. A failure is shrunk and printed, with the command that runs it again.
//!
//! | Variable | Effect |
//! |---|---|
//! | `ANABRANCH_DEVICE=cuda` or `cuda:N` | Only that GPU is tested, and it must be there. |
//! | `ANABRANCH_TEST_SEED=N` | Runs only the cases of that seed. |
//! | `ANABRANCH_TEST_PROGRAMS=N` | The length of the campaign, by default a million programs. |
//! | `ANABRANCH_TEST_FIRST_SEED=N` | Shifts the seeds by this, to try others. |
//! | `ANABRANCH_TEST_SECONDS=N` | Ends the campaign early, and so fails it. |
//! | `ANABRANCH_TEST_THREADS=N` | How many cases run at once. |
//!
//! `cargo test --release --test random -- --ignored` runs the campaign.

mod cases;
mod check;
mod found;
mod generate;
mod judge;
mod model;
mod program;
mod ranks;
mod room;
mod run;
mod setup;
mod show;
mod shrink;
mod supervise;
#[path = "../conformance/support/mod.rs"]
#[allow(dead_code, unused_imports, unused_macros, reason = "the conformance suite uses the rest")]
mod support;

use std::time::{Duration, Instant};

use cases::Kind;
use check::Tally;
use supervise::{Post, supervise};
use support::{Backend, Targets, has_nvrtc, say};

/// Of each thousand seeds, the first draw programs on large buffers.
const LARGE_SEEDS: u64 = 8;
const FAST_PATHS: [&str; 8] = [
    "chunked launches",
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
    seeds: u64,
    suite: impl Fn(u64, &Post) + Send + Sync + 'static,
) -> Option<Tally> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // Threads that share a GPU wait for each other in the driver.
    let usual_threads = if matches!(backend, Backend::Cuda(_)) { cores.min(6) } else { cores };
    let threads = setting("THREADS").map_or(usual_threads, |threads| threads as usize);
    let (chosen, deadline) = (setting("SEED"), setting("SECONDS").map(Duration::from_secs));
    let first = setting("FIRST_SEED").unwrap_or(0);
    let seeds = chosen.map_or(first..first + seeds, |seed| seed..seed + 1);
    let tally = supervise(seeds, threads, deadline, suite);
    println!("on {backend:?}: {:#?}", tally.0);
    chosen.is_none().then_some(tally)
}

fn on_the_simulator(seeds: u64, suite: fn(u64, &Post)) -> Option<Tally> {
    let is_tested = backends().contains(&Backend::Simulator);
    if !is_tested {
        say("SKIPPED: only the simulator injects failures");
    }
    is_tested.then(|| run_suite(Backend::Simulator, seeds, suite)).flatten()
}

/// Runs about this many small programs and a few large ones on each back end. Where data moves,
/// they must take these paths.
fn check_programs(kind: Kind, programs: u64, paths: &[&str]) {
    let is_plain = !kind.is_tight && !kind.has_several;
    for backend in backends().into_iter().filter(|&backend| is_plain || backend != Backend::Cpu) {
        let programs = if backend == Backend::Simulator { programs } else { programs / 4 };
        let can_compile = backend == Backend::Simulator && has_nvrtc();
        let seeds = LARGE_SEEDS + programs / cases::programs_per_case(backend);
        let tally = run_suite(backend, seeds, move |seed, post| {
            let draw = if seed % 1_000 < LARGE_SEEDS { Kind::large } else { Kind::small };
            let mut case = draw(kind, seed, backend);
            case.setup.compiles = can_compile && seed == LARGE_SEEDS;
            post.check(case);
        });
        tally.iter().filter(|_| backend != Backend::Cpu).for_each(|it| it.assert_includes(paths));
    }
}

#[test]
fn programs_give_the_sequential_results_and_errors() {
    check_programs(Kind::default(), 3_000, &FAST_PATHS);
}

#[test]
fn programs_whose_ranges_fit_run_in_tight_memory() {
    let kind = Kind { is_tight: true, has_several: false };
    check_programs(kind, 600, &["evictions", "chunked launches"]);
}

#[test]
fn programs_run_on_several_devices() {
    let kind = Kind { is_tight: false, has_several: true };
    check_programs(kind, 800, &["peer copies", "merged launches"]);
}

#[test]
fn programs_run_on_several_devices_with_tight_memory() {
    let kind = Kind { is_tight: true, has_several: true };
    check_programs(kind, 600, &["peer copies", "evictions", "chunked launches"]);
}

#[test]
fn a_failure_of_any_kind_gives_the_sequential_result_or_its_cause() {
    let tally = on_the_simulator(400, |seed, post| {
        let draw = if seed % 32 == 31 { Kind::large } else { Kind::small };
        post.check(cases::with_fault(seed, draw(Kind::any(seed), seed, Backend::Simulator)));
    });
    for (tally, (call, _)) in tally.iter().cycle().zip(cases::CALLS) {
        let fate = if cases::is_fatal(call) { "contexts lost in" } else { "failures of" };
        tally.assert_includes(&[&format!("{fate} {call:?}"), "errors from faults"]);
    }
}

#[test]
fn each_call_may_fail_in_its_turn() {
    let tally = on_the_simulator(8, cases::fail_each_call);
    tally.iter().for_each(|tally| {
        tally.assert_includes(&["errors from faults", "evictions", "peer copies"])
    });
}

/// On the GPU if `ANABRANCH_DEVICE` names one, and otherwise on the simulator.
#[test]
#[ignore = "it takes minutes"]
fn campaign() {
    let backends = backends();
    let backend =
        if backends.contains(&Backend::Simulator) { Backend::Simulator } else { backends[0] };
    let programs = setting("PROGRAMS").unwrap_or(1_000_000);
    let (per_case, start) = (cases::programs_per_case(backend), Instant::now());
    let tally = run_suite(backend, programs.div_ceil(per_case), move |seed, post| {
        let kind = Kind::any(seed);
        let has_large = seed.is_multiple_of(2_500 / per_case);
        for case in [kind.small(seed, backend)]
            .into_iter()
            .chain(has_large.then(|| kind.large(seed, backend)))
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
