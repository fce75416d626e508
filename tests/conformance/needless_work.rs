//! Only what is needed moves, and only what conflicts waits.

use std::collections::HashSet;

use anabranch::prelude::*;

use crate::support::kernels::{accumulate, affine};
use crate::support::{Backend, Gate, Rig, Targets, assert_all, on_every_target};

const LEN: usize = 1 << 20;

fn with_streams() -> Targets {
    Targets::all().with_device_memory().only(|target| target.schedule != Schedule::Serial).alone()
}

#[test]
fn a_discarded_output_is_not_uploaded_and_only_what_is_read_comes_down_once() {
    Targets::all().with_device_memory().run(|rig| {
        let x = Buffer::from(vec![1; LEN]);
        rig.queue.submit(|h| h.parallel_for(LEN, affine(1, 7, h.discard_write(&x))));
        for _ in 0..2 {
            assert_all(&x.slice(..100), 7);
            assert_eq!((rig.counters().bytes_uploaded, rig.counters().bytes_downloaded), (0, 400));
        }
    });
}

#[test]
fn an_input_goes_up_once_and_zeros_and_dropped_buffers_never_move() {
    Targets::all().with_device_memory().run(|rig| {
        let input = Buffer::from(vec![1; LEN]);
        (0..10).for_each(|_| _ = rig.accumulate(1, &input, &Buffer::zeroed(LEN)));
        drop(input);
        rig.queue.wait().unwrap();
        let counters = rig.counters();
        assert_eq!((counters.bytes_uploaded, counters.bytes_downloaded), (4 * LEN as u64, 0));
    });
}

#[test]
fn only_the_range_that_the_host_changed_goes_up_again() {
    Targets::all().with_device_memory().run(|rig| {
        let x = Buffer::<i32, 2>::zeroed([100, 100]);
        let increment =
            || rig.queue.submit(|h| h.parallel_for([100, 100], affine(1, 1, h.write(&x))));
        increment();
        x.slice([10..12, 20..23]).host_write().unwrap()[[1, 2]] = 5;
        increment().wait().unwrap();
        assert_eq!((rig.counters().bytes_uploaded, rig.counters().bytes_downloaded), (24, 24));
        assert_all(&x.slice([11..12, 22..23]), 6);
    });
}

#[test]
fn writers_of_disjoint_quarters_have_no_edges_and_a_stream_each() {
    const NAMES: [&str; 4] = ["first", "second", "third", "fourth"];
    with_streams().for_each(|target| {
        let (rig, output) = (Rig::traced(target), Buffer::zeroed(400));
        let input = Buffer::zeroed(100);
        let gate = Gate::before_filling(&rig.queue, &input, 3);
        for (name, start) in NAMES.into_iter().zip((0..).step_by(100)) {
            rig.queue.submit(|h| {
                h.name(name);
                let quarter = h.write(&output.slice(start..start + 100));
                h.parallel_for(100, accumulate(2, h.read(&input), quarter));
            });
        }
        // They reach the device together, before any is known to be brief or finished.
        rig.runtime().queue().wait().unwrap();
        gate.open();
        assert_all(&output, 6);
        let steps = rig.steps();
        assert!(NAMES.iter().all(|a| NAMES.iter().all(|b| a == b || !steps.precedes(a, b))));
        assert_eq!(HashSet::from(NAMES.map(|name| steps.named(name).stream.unwrap().0)).len(), 4);
    });
}

#[test]
fn a_short_task_and_a_read_finish_while_an_unrelated_long_kernel_runs() {
    with_streams().run(|rig| {
        let (finished, short) = (Buffer::zeroed(4), Buffer::zeroed(4));
        // Loading a kernel or allocating may wait for the device, so do all that first.
        rig.spin(1);
        rig.assert_works();
        rig.add(1, &finished).wait().unwrap();

        let stall = rig.simulator.stall("spin");
        let (_, long) =
            rig.spin(if rig.target.backend == Backend::Simulator { 1000 } else { 50_000_000 });
        assert_all(&finished, 1);
        rig.add(2, &short).wait().unwrap();
        assert_all(&short, 2);
        assert!(!long.is_complete());
        drop(stall);
        long.wait().unwrap();
    });
}

#[test]
fn a_chain_of_one_kernel_needs_no_wait_and_one_compilation() {
    on_every_target(|rig| {
        let x = Buffer::from(vec![0; 100]);
        (0..2000).for_each(|_| _ = rig.add(1, &x));
        assert_all(&x, 2000);
        assert_eq!((rig.counters().waits, rig.counters().kernels_loaded), (0, 1));
    });
}
