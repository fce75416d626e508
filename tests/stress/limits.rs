//! Each limit allows what the manual says, and past it the runtime holds back or refuses.

use std::sync::mpsc;

use anabranch::prelude::*;

use crate::support::kernels::affine;
use crate::support::{
    Gate, Targets, assert_all, assert_fails, assert_mentions, cpu_queue, eventually,
};

#[test]
fn a_command_may_have_1024_accessors() {
    Targets::backends().run(|rig| {
        let x = Buffer::zeroed(1025);
        let fill_first_of = |accessors: usize, value| {
            rig.queue.submit(|h| {
                (1..accessors).for_each(|at| _ = h.write(&x.slice(at..=at)));
                h.fill(h.write(&x.slice(..1)), value);
            })
        };
        fill_first_of(1024, 1).wait().unwrap();
        let refused = fill_first_of(1025, 2).wait();
        assert_fails!(refused, ErrorKind::Limit { limit: 1024, actual: 1025, .. });
        x.clear_error().unwrap();
        assert_all(&x.slice(..1), 1);
    });
}

#[test]
fn a_kernel_may_have_4016_bytes_of_arguments() {
    #[kernel]
    fn last_of<const N: usize>(values: [u64; N], x: &mut i32) {
        *x = values[N - 1] as i32;
    }
    Targets::backends().run(|rig| {
        let x = Buffer::zeroed(1);
        // The accessor takes eight bytes.
        rig.queue.submit(|h| h.parallel_for(1, last_of([7; 501], h.write(&x))));
        assert_all(&x, 7);
        let refused = rig.queue.submit(|h| h.parallel_for(1, last_of([8; 502], h.write(&x))));
        let error =
            assert_fails!(refused.wait(), ErrorKind::Limit { limit: 4016, actual: 4024, .. });
        assert_mentions(error, &["last_of", "bytes of arguments"]);
        x.clear_error().unwrap();
        assert_all(&x, 7);
    });
}

#[test]
fn the_wait_that_would_take_the_last_host_worker_is_an_error() {
    let (queue, x, (sender, results)) = (cpu_queue(), Buffer::zeroed(1), mpsc::channel());
    let guard = x.host_write().unwrap();
    let event = queue.fill(&x, 1);
    for sender in std::iter::repeat_n(sender, 1030) {
        let event = event.clone();
        queue.submit(|h| h.host_task((), move |()| sender.send(event.wait()).unwrap()));
    }
    for result in results.iter().take(1030 - 1023) {
        assert_mentions(assert_fails!(result, ErrorKind::Deadlock { .. }), &["1024", "worker"]);
    }
    drop(guard);
    assert_eq!(results.iter().flatten().count(), 1023);
    queue.wait().unwrap();
}

#[test]
fn a_wait_lists_sixteen_failures_and_counts_the_rest() {
    Targets::backends().run(|rig| {
        for _ in 0..20 {
            rig.queue.submit(|h| h.parallel_for(2, affine(1, 1, h.write(&Buffer::zeroed(1)))));
        }
        let error = rig.queue.wait().unwrap_err();
        assert_eq!(error.others().len(), 15);
        assert_mentions(error, &["and 4 more failures"]);
    });
}

#[test]
fn the_latest_failure_is_kept_however_many_came_before() {
    let queue = cpu_queue();
    let refuse = |name| {
        queue.submit(|h| {
            h.name(name);
            h.parallel_for(2, affine(1, 1, h.write(&Buffer::zeroed(1))));
        })
    };
    let earlier: Vec<_> = (0..2000).map(|_| refuse("earlier")).collect();
    let latest = refuse("latest");
    eventually(|| latest.is_complete());
    Event::wait_all(&earlier).unwrap_err();
    assert_eq!(queue.runtime().shutdown().unwrap_err().task_name(), Some("latest"));
}

#[test]
fn copies_queue_for_a_bounded_amount_of_pinned_memory() {
    Targets::backends().with_device_memory().run(|rig| {
        let (x, start) = (Buffer::from(vec![1; 40 << 20]), Buffer::zeroed(1));
        let gate = Gate::before_filling(&rig.queue, &start, 0);
        rig.queue.submit(|h| _ = (h.read(&start), h.read(&x)));
        gate.open();
        rig.queue.wait().unwrap();
        let counters = rig.counters();
        assert!(counters.bytes_uploaded >= 160 << 20, "{counters:?}");
        assert!(counters.pinned_bytes <= 50 << 20, "{counters:?}");
    });
}

#[test]
fn a_pool_gives_back_sizes_that_are_no_longer_asked_for() {
    Targets::backends().with_device_memory().run(|rig| {
        // None fits a block of the one before, and together they are 396 MiB.
        for mebibytes in [24, 31, 40, 51, 65, 82, 103] {
            drop(Buffer::<u8>::pinned(&rig.queue, mebibytes << 20).unwrap());
            rig.queue.wait().unwrap();
            let held = rig.counters().pinned_bytes >> 20;
            assert!(held <= 256 + mebibytes as u64, "{held} MiB");
        }
    });
}

#[test]
fn loops_of_more_shapes_than_graphs_are_cached_stay_right() {
    const SHAPES: usize = 400;
    const ROUNDS: usize = 8;
    Targets::backends().simulated().run(|rig| {
        let [start, x] = [1, 1].map(Buffer::zeroed);
        for shape in (0..SHAPES).flat_map(|shape| [shape; ROUNDS]) {
            // A chain of two kernels, in the order of the shape's bits, reaches the device at once.
            let guard = start.host_write().unwrap();
            for link in 0..16 {
                rig.accumulate(1, &start, &x);
                if shape >> link & 1 == 1 {
                    rig.add(0, &x);
                }
            }
            rig.add(1, &x);
            rig.runtime().queue().wait().unwrap();
            drop(guard);
            rig.queue.wait().unwrap();
        }
        assert_all(&x, (SHAPES * ROUNDS) as i32);
        assert_eq!(rig.counters().graphs_built, 256);
    });
}
