//! Runs a case, and checks its results, its use of the device and that it leaks nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use anabranch::Simulator;
use anabranch::prelude::*;

use super::judge::{Seen, judge};
use super::program::Program;
use super::run::run;
use super::setup::{Case, Room, Setup};
use super::supervise::{Post, runner_thread};
use crate::support::kernels::affine;

/// How often cases have taken each path.
#[derive(Clone, Debug, Default)]
pub(super) struct Tally(pub(super) BTreeMap<String, u64>);

impl Tally {
    pub(super) fn add(&mut self, path: &str, count: u64) {
        *self.0.entry(path.into()).or_default() += count;
    }

    pub(super) fn get(&self, path: &str) -> u64 {
        self.0.get(path).copied().unwrap_or(0)
    }

    #[track_caller]
    pub(super) fn assert_includes(&self, paths: &[&str]) {
        let missed: Vec<_> = paths.iter().filter(|path| self.get(path) == 0).collect();
        assert!(missed.is_empty(), "no program took these paths: {missed:?}");
    }

    fn add_counters(&mut self, counters: &Counters) {
        self.add("commands", counters.tasks);
        self.add("uploads", counters.uploads);
        self.add("downloads", counters.downloads);
        self.add("waits", counters.waits);
        self.add("merged launches", counters.merged_launches);
        self.add("cached graphs", counters.graph_launches - counters.recorded_launches);
        self.add("recorded graphs", counters.recorded_launches);
        self.add("riding copies", counters.riding_copies);
        self.add("chunked launches", counters.chunked_launches);
        self.add("evictions", counters.evictions);
        self.add("peer copies", counters.peer_copies);
    }
}

/// Panics if anything is wrong. Returns the simulator, which has counted the calls.
pub(super) fn check(Case { setup, programs }: &Case, post: &Post, tally: &mut Tally) -> Simulator {
    let simulator = setup.simulator();
    let runtime = setup.runtime(&simulator);
    let strikes = || setup.fault.map_or(0, |fault| fault.strikes(&simulator));
    for programs in programs.chunks(setup.threads) {
        post.enter("a program never ends");
        let earlier_strikes = strikes();
        let seen = run_at_once(setup, &runtime, programs);
        assert_eq!(simulator.violations(), [""; 0]);
        let has_struck = setup.fault.is_some_and(|fault| {
            !fault.is_harmless() && strikes() > if fault.passes() { earlier_strikes } else { 0 }
        });
        for (program, seen) in programs.iter().zip(&seen) {
            tally.add("errors from faults", judge(program.rank, seen, has_struck));
            tally.add("programs", 1);
        }
    }
    if setup.fault.is_some_and(|fault| fault.loses_context) && strikes() > 0 {
        check_survivors(setup, &runtime);
    }
    check_counters(setup, &runtime.counters(), tally);
    post.enter("memory leaks, or the runtime never ends");
    drop(runtime);
    for attempt in 0.. {
        assert_eq!(simulator.violations(), [""; 0]);
        match simulator.live_bytes() {
            0 => break,
            _ if attempt < 100 => std::thread::yield_now(),
            _ => std::thread::sleep(Duration::from_micros(attempt)),
        }
    }
    if let Some(fault) = setup.fault.filter(|_| strikes() > 0) {
        let fate = if fault.loses_context { "contexts lost in" } else { "failures of" };
        tally.add(&format!("{fate} {:?}", fault.call), 1);
    }
    simulator
}

fn run_at_once<'a>(
    setup: &'a Setup,
    runtime: &Runtime,
    programs: &'a [Program],
) -> Vec<Vec<Seen<'a>>> {
    std::thread::scope(|scope| {
        let start = |program| {
            runner_thread().spawn_scoped(scope, move || run(setup, runtime, program)).unwrap()
        };
        let others = Vec::from_iter(programs[1..].iter().map(start));
        let first = run(setup, runtime, &programs[0]);
        [first].into_iter().chain(others.into_iter().map(|other| other.join().unwrap())).collect()
    })
}

/// A lost context takes one device with it, and a queue over all goes on without that one.
fn check_survivors(setup: &Setup, runtime: &Runtime) {
    let try_out = |runtime: &Runtime| {
        let (queue, x) = (runtime.queue(), Buffer::from(vec![1; 4]));
        queue.submit(|h| h.parallel_for(4, affine(2, 1, h.read_write(&x))));
        queue.wait().and(x.into_vec()).map(|values| assert_eq!(values, [3; 4]))
    };
    let each = (0..setup.devices.len()).map(|device| try_out(&runtime.only([device]).unwrap()));
    let errors = Vec::from_iter(each.filter_map(Result::err));
    assert!(errors.len() == 1, "one device was lost, but these failed: {errors:?}");
    assert!(setup.devices.len() == 1 || try_out(runtime).is_ok(), "the lost device got work");
}

fn check_counters(setup: &Setup, counters: &Counters, tally: &mut Tally) {
    let batches = counters.merged_launches + counters.graph_launches;
    assert!(setup.schedule == Schedule::Auto || batches == 0, "the schedule forbids batches");
    assert!(setup.schedule != Schedule::Serial || counters.waits == 0, "it forbids waits");
    if let Room::Limit(bytes) = setup.room {
        assert!(
            counters.device_bytes <= (bytes * setup.devices.len()) as u64,
            "the limit is passed"
        );
    }
    tally.add_counters(counters);
}
