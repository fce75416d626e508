//! The order and the overlap that the examples claim, shown with their own code on the simulator.

#![allow(dead_code, reason = "only cargo runs an example's `main`")]

#[path = "../../examples/concurrent_kernels.rs"]
mod concurrent_kernels;
#[path = "../../examples/double_buffer.rs"]
mod double_buffer;
#[path = "../../examples/selective_wait.rs"]
mod selective_wait;

use std::collections::HashSet;
use std::sync::mpsc;

use anabranch::StepKind;
use anabranch::prelude::*;

use crate::support::{Rig, Steps, Targets, eventually};
use concurrent_kernels::{CHAINS, Chains, Finale, ORDERS, STAGES};
use double_buffer::{BATCHES, Pipeline};

/// With a stream for each chain and none to spare, under the schedules that allow overlap.
fn on_the_simulator(test: impl Fn(&Rig)) {
    let targets = Targets::all().simulated().only(|target| target.schedule != Schedule::Serial);
    let builder = || Runtime::builder().streams(CHAINS).trace(true);
    targets.for_each(|target| test(&Rig::with(target, builder())));
}

#[track_caller]
fn assert_unordered(steps: &Steps, a: &str, b: &str) {
    assert!(!steps.precedes(a, b) && !steps.precedes(b, a), "{a} and {b} are ordered");
}

#[track_caller]
fn assert_sequence(steps: &Steps, names: &[impl AsRef<str>]) {
    for pair in names.windows(2) {
        let (earlier, later) = (pair[0].as_ref(), pair[1].as_ref());
        assert!(steps.precedes(earlier, later), "{later} does not follow {earlier}");
    }
}

#[test]
fn selective_wait_uses_the_fast_result_while_the_slow_kernel_runs() {
    on_the_simulator(|rig| {
        let stall = rig.simulator.stall("logarithm");
        let meanwhile = |slow: &Event| {
            assert!(!slow.is_complete());
            assert!(rig.steps().named("logarithm").stream.is_some());
            assert_eq!((rig.counters().uploads, rig.counters().downloads), (2, 1));
            drop(stall);
        };
        selective_wait::run_jobs(&rig.queue, 1000, meanwhile).unwrap();

        let steps = rig.steps();
        assert_sequence(&steps, &["a[0..1024]", "logarithm", "logarithms[0..1024]"]);
        assert_sequence(&steps, &["b[0..1024]", "square", "squares[0..1024]"]);
        assert_unordered(&steps, "a[0..1024]", "squares[0..1024]");
    });
}

#[test]
fn double_buffer_orders_each_batch_and_each_reuse_and_nothing_else() {
    on_the_simulator(|rig| {
        let pipeline = Pipeline::new(&rig.queue, 64).unwrap();
        (0..BATCHES).for_each(|batch| _ = pipeline.submit(batch));
        rig.queue.wait().unwrap();
        pipeline.check_file(BATCHES).unwrap();

        let steps = rig.steps();
        assert_eq!([StepKind::Upload, StepKind::Download].map(|it| steps.count(it)), [BATCHES; 2]);
        let [fill, compute, save] =
            ["fill", "compute", "save"].map(|stage| move |batch| format!("{stage} {batch}"));
        for batch in 1..BATCHES - 2 {
            assert_sequence(&steps, &[fill(batch), compute(batch), save(batch), save(batch + 1)]);
            assert_sequence(&steps, &[compute(batch), fill(batch + 2)]);
            assert_sequence(&steps, &[save(batch), compute(batch + 2)]);
            assert_unordered(&steps, &compute(batch), &fill(batch + 1));
            assert_unordered(&steps, &compute(batch), &save(batch - 1));
            assert_unordered(&steps, &fill(batch + 1), &save(batch - 1));
        }
    });
}

#[test]
fn double_buffer_fills_the_next_batch_and_saves_the_last_while_a_kernel_runs() {
    on_the_simulator(|rig| {
        let pipeline = Pipeline::new(&rig.queue, 64).unwrap();
        // Keeps the first batch out of the file until the second is on the device.
        let (gate, opened) = mpsc::channel::<()>();
        rig.queue
            .submit(|h| h.host_task(h.write(&pipeline.file_token), move |_| _ = opened.recv()));
        let start = |batch| {
            let (stall, events) = (rig.simulator.stall("scramble"), pipeline.submit(batch));
            eventually(|| rig.steps().named(&format!("compute {batch}")).stream.is_some());
            (stall, events)
        };
        // This stall shows the runtime that the kernel is long. Copies may queue behind brief ones.
        let (stall, [_, computed, last_saved]) = start(0);
        drop(stall);
        computed.wait().unwrap();

        let (stall, [_, computed, saved]) = start(1);
        drop(gate);
        let [next_filled, ..] = pipeline.submit(2);
        Event::wait_all(&[last_saved, next_filled]).unwrap();
        pipeline.check_file(1).unwrap();
        assert!(!computed.is_complete() && !saved.is_complete());

        drop(stall);
        rig.queue.wait().unwrap();
        pipeline.check_file(3).unwrap();
    });
}

fn chain_names(chain: usize) -> Vec<String> {
    (0..STAGES).map(|stage| format!("chain {chain}, stage {stage}")).collect()
}

/// Waits until every kernel of the chains has a stream, and returns each chain's.
fn streams_of_chains(rig: &Rig) -> [HashSet<usize>; CHAINS] {
    let stream = |name: String| rig.steps().named(&name).stream.map(|(stream, _)| stream);
    eventually(|| (0..CHAINS).flat_map(chain_names).all(|name| stream(name).is_some()));
    std::array::from_fn(|chain| chain_names(chain).into_iter().filter_map(stream).collect())
}

#[test]
fn concurrent_kernels_get_a_stream_for_each_chain_in_any_order_of_submission() {
    for order in ORDERS {
        on_the_simulator(|rig| {
            let stall = rig.simulator.stall("advance");
            let chains = Chains::submit(&rig.queue, order, 10);
            let streams = streams_of_chains(rig);
            let in_use: HashSet<_> = streams.iter().flatten().collect();
            let has_one_each = in_use.len() == CHAINS && streams.iter().all(|it| it.len() == 1);
            assert!(has_one_each, "{order:?} gives {streams:?}");
            drop(stall);
            chains.check().unwrap();

            let (steps, names) = (rig.steps(), Vec::from_iter((0..CHAINS).map(chain_names)));
            for chain in &names {
                assert_sequence(&steps, chain);
                for other in names.iter().filter(|other| *other != chain) {
                    assert_unordered(&steps, &chain[0], &other[STAGES - 1]);
                }
            }
        });
    }
}

#[test]
fn concurrent_kernels_are_passed_by_the_urgent_command_and_hold_up_the_barrier() {
    on_the_simulator(|rig| {
        let queue = rig.queue_builder().enable_profiling(true).build().unwrap();
        let stall = rig.simulator.stall("advance");
        let finale = Finale::submit(&queue, 10);
        finale.urgent.wait().unwrap();
        // The chains fill the pool, so without its priority it would have queued behind one.
        assert_eq!(
            HashSet::<usize>::from_iter(streams_of_chains(rig).into_iter().flatten()).len(),
            CHAINS
        );
        assert!(!finale.chains.kernels.iter().any(Event::is_complete));
        assert!(!finale.later.is_complete() && finale.news.try_recv().is_err());

        drop(stall);
        finale.check().unwrap();
        let steps = rig.steps();
        (0..CHAINS)
            .for_each(|chain| assert_sequence(&steps, &[&chain_names(chain)[STAGES - 1], "fill"]));
    });
}
