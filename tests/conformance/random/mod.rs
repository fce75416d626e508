//! Seeded random programs give the results, and the errors, of a sequential model.

mod generate;
mod model;
mod program;
mod ranks;
mod run;

use std::panic::{AssertUnwindSafe, catch_unwind};

use anabranch::prelude::*;

use crate::support::{Rig, Target, Targets};
use generate::{Family, generate};

fn number_in(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|value| value.parse().expect(variable))
}

/// What the programs of one family made the runtime do on one target.
struct Coverage {
    target: Target,
    runs: Vec<Counters>,
}

impl Coverage {
    #[track_caller]
    fn includes(&self, path: &str, counter: impl Fn(&Counters) -> u64) {
        let total: u64 = self.runs.iter().map(counter).sum();
        println!("{path}: {total}");
        assert!(total > 0, "no program took this path on {:?}: {path}", self.target);
    }

    fn includes_transfers(&self) {
        self.includes("uploads", |counters| counters.uploads);
        self.includes("downloads", |counters| counters.downloads);
    }

    fn includes_what_the_schedule_allows(&self) {
        self.includes_transfers();
        if self.target.schedule != Schedule::Serial {
            self.includes("waits", |counters| counters.waits);
        }
        if self.target.schedule == Schedule::Auto {
            self.includes("merged launches", |counters| counters.merged_launches);
            self.includes("graph launches", |counters| counters.graph_launches);
            self.includes("recordings as one graph", |counters| counters.recorded_launches);
            self.includes("copies that ride with a kernel", |counters| counters.riding_copies);
        } else {
            let batches = |counters: &Counters| counters.merged_launches + counters.graph_launches;
            assert_eq!(self.runs.iter().map(batches).sum::<u64>(), 0);
        }
    }
}

/// Runs `programs` seeds under the default schedule, and a third as many under each other one.
fn check(family: Family, programs: u64, check_coverage: impl Fn(&Coverage)) {
    let chosen_seed = number_in("ANABRANCH_TEST_SEED");
    let programs = programs * number_in("ANABRANCH_TEST_SCALE").unwrap_or(1);
    Targets::all().for_each(|target| {
        let count = if target.schedule == Schedule::Auto { programs } else { programs / 3 };
        let seeds = chosen_seed.map_or(0..count, |seed| seed..seed + 1);
        let runs = seeds.map(|seed| {
            let outcome = catch_unwind(AssertUnwindSafe(|| run_program(target, family, seed)));
            outcome.unwrap_or_else(|_| panic!("ANABRANCH_TEST_SEED={seed} fails on {target:?}"))
        });
        let coverage = Coverage { target, runs: runs.collect() };
        if target.has_device_memory() && chosen_seed.is_none() {
            check_coverage(&coverage);
        }
    });
}

fn run_program(target: Target, family: Family, seed: u64) -> Counters {
    let rig = Rig::seeded(target, seed);
    match seed % 3 {
        0 => run::check::<1>(&rig, &generate(family, seed)),
        1 => run::check::<2>(&rig, &generate(family, seed)),
        _ => run::check::<3>(&rig, &generate(family, seed)),
    }
    rig.counters()
}

#[test]
fn random_programs_give_the_sequential_result() {
    check(Family::Small, 60, Coverage::includes_what_the_schedule_allows);
}

#[test]
fn random_programs_with_failures_give_the_sequential_errors() {
    check(Family::Failing, 60, Coverage::includes_what_the_schedule_allows);
}

#[test]
fn random_programs_on_large_buffers_give_the_sequential_result() {
    check(Family::Large, 9, |coverage| {
        coverage.includes_transfers();
        coverage.includes("chunked launches", |counters| counters.chunked_launches);
    });
}
