//! Recorded graphs own their buffers and mix with ordinary commands.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use anabranch::SimulatedCall;
use anabranch::prelude::*;

use crate::support::kernels::{accumulate, affine};
use crate::support::{
    Rig, Targets, assert_all, assert_fails, assert_mentions, on_every_target, read,
};

fn double_and_increment(queue: &Queue, x: &Buffer<i32>) -> Event {
    queue.submit(|h| h.parallel_for(x.len(), affine(2, 1, h.read_write(x))))
}

#[test]
fn a_graph_keeps_its_temporaries_alive() {
    on_every_target(|rig| {
        let y = Buffer::zeroed(3);
        let record = |q: &Queue| {
            let temporary = Buffer::from(vec![1, 2, 3]);
            q.submit(|h| h.parallel_for(3, accumulate(1, h.read(&temporary), h.write(&y))));
        };
        let graph = rig.queue.record(record).unwrap();
        for _ in 0..4 {
            (0..20).for_each(|_| _ = rig.add(-1, &Buffer::from(vec![-1; 3])));
            rig.queue.replay(&graph).wait().unwrap();
        }
        assert_eq!(read(&y), [4, 8, 12]);
    });
}

#[test]
fn replays_see_what_kernels_and_the_host_wrote_between_them() {
    on_every_target(|rig| {
        let x = Buffer::zeroed(1);
        let graph = rig.queue.record(|q| _ = double_and_increment(q, &x)).unwrap();
        assert_all(&x, 0);
        (0..3).for_each(|_| _ = rig.queue.replay(&graph));
        assert_all(&x, 7);
        rig.add(10, &x);
        rig.queue.replay(&graph);
        assert_all(&x, 35);
        x.host_write().unwrap()[0] = 100;
        rig.queue.replay(&graph);
        assert_all(&x, 201);
    });
}

#[test]
fn a_graph_may_hold_host_tasks_and_other_graphs() {
    on_every_target(|rig| {
        let x = Buffer::zeroed(1);
        let inner = rig.queue.record(|q| _ = double_and_increment(q, &x)).unwrap();
        let outer = rig.queue.record(|q| {
            q.replay(&inner);
            q.submit(|h| h.repeatable_host_task(h.write(&x), |x| x[0] += 10));
        });
        (0..2).for_each(|_| _ = rig.queue.replay(outer.as_ref().unwrap()));
        assert_all(&x, 33);
    });
}

#[test]
fn another_threads_commands_stay_out_of_a_recording() {
    on_every_target(|rig| {
        let x = Buffer::zeroed(1);
        let graph = rig.queue.record(|q| {
            double_and_increment(q, &x);
            thread::scope(|scope| _ = scope.spawn(|| rig.assert_works()));
            double_and_increment(q, &x);
        });
        let graph = graph.unwrap();
        assert_eq!(graph.len(), 2);
        (0..2).for_each(|_| _ = rig.queue.replay(&graph));
        assert_all(&x, 15);
    });
}

#[test]
fn reading_or_waiting_while_recording_is_an_error() {
    on_every_target(|rig| {
        let x = Buffer::zeroed(1);
        let graph = rig.queue.record(|q| {
            let event = double_and_increment(q, &x);
            for result in [event.wait(), q.wait(), x.host_read().map(drop)] {
                assert_fails!(result, ErrorKind::NotRecordable { .. });
            }
        });
        rig.queue.replay(&graph.unwrap());
        assert_all(&x, 1);
    });
}

#[test]
fn the_recording_thread_may_use_any_handle_to_the_queue() {
    Targets::backends().run(|rig| {
        let (x, y, other) = (Buffer::zeroed(1), Buffer::zeroed(1), rig.queue_builder().build());
        let once = rig.queue.record(|_| _ = double_and_increment(&rig.queue, &x)).unwrap();
        let thrice = rig.queue.record(|_| {
            rig.queue.replay(&once);
            rig.queue.record(|_| _ = rig.fill(&x, 100)).unwrap();
            (0..2).for_each(|_| _ = double_and_increment(&rig.queue, &x));
            double_and_increment(&other.unwrap(), &y);
            thread::scope(|s| _ = s.spawn(|| double_and_increment(&rig.queue, &y)));
        });
        assert_eq!((read(&x), read(&y)), (vec![0], vec![3]));
        rig.queue.replay(&thrice.unwrap());
        assert_eq!((read(&x), read(&y)), (vec![7], vec![3]));
        let with_barrier = rig.queue.record(|_| _ = rig.queue.barrier());
        assert_fails!(with_barrier, ErrorKind::NotRecordable { .. });
    });
}

#[test]
fn a_recording_that_panics_or_is_refused_runs_nothing() {
    on_every_target(|rig| {
        let x = Buffer::zeroed(1);
        let record_with = |last: &dyn Fn(&Handler<'_>)| {
            rig.queue.record(|q| {
                double_and_increment(q, &x);
                q.submit(last);
            })
        };
        assert!(catch_unwind(AssertUnwindSafe(|| record_with(&|_| panic!("on purpose")))).is_err());
        assert_fails!(record_with(&|h| h.host_task((), |()| ())), ErrorKind::NotRecordable { .. });
        let too_long = record_with(&|h| h.parallel_for(2, affine(1, 1, h.write(&x))));
        assert_fails!(too_long, ErrorKind::LengthMismatch { .. });
        assert_all(&x, 0);
        rig.assert_works();
    });
}

#[test]
fn diamonds_and_a_long_chain_replay_as_a_few_graphs() {
    Targets::backends().run(|rig| {
        let [x, left, right, chain] = [(); 4].map(|()| Buffer::zeroed(1));
        let graph = rig.queue.record(|q| {
            for _ in 0..200 {
                for (side, amount) in [(&left, 1), (&right, 2)] {
                    q.submit(|h| h.copy(h.read(&x), h.write(side)));
                    q.submit(|h| h.parallel_for(1, affine(1, amount, h.write(side))));
                }
                q.submit(|h| h.parallel_for(1, affine(-1, 0, h.write(&x))));
                for side in [&left, &right] {
                    q.submit(|h| h.parallel_for(1, accumulate(1, h.read(side), h.write(&x))));
                }
            }
            for _ in 0..100_000 {
                q.submit(|h| h.parallel_for(1, affine(1, 1, h.write(&chain))));
            }
        });
        let graph = graph.unwrap();
        rig.queue.replay(&graph).wait().unwrap();
        assert_all(&x, 600);
        let before = rig.counters();
        (0..2).for_each(|_| _ = rig.queue.replay(&graph));
        rig.queue.wait().unwrap();
        let counters = rig.counters().since(&before);
        assert_eq!(counters.tasks, 2 * graph.len() as u64);
        if rig.target.has_device_memory() {
            assert_eq!((counters.graph_tasks, counters.graphs_built), (counters.tasks, 13));
        }
        assert_all(&x, 1800);
        assert_all(&chain, 300_000);
    });
}

#[kernel]
fn add_indirectly(index: &i32, table: &[i32], sum: &mut i32) {
    *sum += table[*index as usize];
}

/// Each of 2,000 tasks adds `table[indices[i]]` to `sums[i]`, and one more doubles the last sum.
fn record_lookups(
    rig: &Rig,
    indices: &Buffer<i32>,
    sums: &Buffer<i32>,
    doubled: &Buffer<i32>,
) -> Graph {
    let table = Buffer::from(vec![1]);
    let graph = rig.queue.record(|q| {
        for at in 0..2000 {
            let (index, sum) = (indices.slice(at..=at), sums.slice(at..=at));
            q.submit(|h| {
                h.name(format!("lookup {at}"));
                h.parallel_for(1, add_indirectly(h.read(&index), h.read(&table), h.write(&sum)));
            });
        }
        q.submit(|h| {
            h.parallel_for(1, accumulate(2, h.read(&sums.slice(1999..)), h.discard_write(doubled)))
        });
    });
    graph.unwrap()
}

#[test]
fn a_fault_within_a_replayed_graph_spoils_only_what_depends_on_it() {
    Targets::backends().with_device_memory().run(|rig| {
        let [indices, sums, doubled] = [2000, 2000, 1].map(Buffer::zeroed);
        let graph = record_lookups(rig, &indices, &sums, &doubled);
        (0..12).for_each(|_| rig.queue.replay(&graph).wait().unwrap());
        for at in [3, 1999] {
            rig.fill(&indices.slice(at..=at), 5);
        }
        let event = rig.queue.replay(&graph);
        assert_eq!(event.wait().unwrap_err().task_name(), Some("lookup 3"));
        assert_eq!(rig.counters().recorded_launches, 2 * 12);
        assert_mentions(rig.queue.wait().unwrap_err(), &["lookup 3", "lookup 1999", "index 5"]);
        assert_mentions(doubled.host_read().unwrap_err(), &["lookup 1999"]);
        assert_all(&sums.slice(4..1999), 13);

        rig.fill(&indices, 0);
        rig.fill(&sums, 0);
        (0..3).for_each(|_| rig.queue.replay(&graph).wait().unwrap());
        assert_all(&doubled, 6);
    });
}

#[test]
fn a_graph_that_the_device_rejects_is_replayed_launch_by_launch() {
    for call in [SimulatedCall::BuildGraph, SimulatedCall::LaunchGraph] {
        Targets::backends().with_device_memory().simulated().run(|rig| {
            let [indices, sums, doubled] = [2000, 2000, 1].map(Buffer::zeroed);
            let graph = record_lookups(rig, &indices, &sums, &doubled);
            rig.queue.replay(&graph).wait().unwrap();
            rig.simulator.fail(call, 0);
            rig.fill(&indices.slice(7..8), 1);
            assert_eq!(rig.queue.replay(&graph).wait().unwrap_err().task_name(), Some("lookup 7"));
            assert_eq!(rig.counters().recorded_launches, 1);
            assert_all(&sums.slice(8..), 2);
            assert_all(&doubled, 4);
        });
    }
}

#[test]
fn a_replay_that_learns_of_an_error_in_time_skips_what_depends_on_it() {
    Targets::backends().with_device_memory().run(|rig| {
        let [indices, sums, doubled] = [2000, 2000, 1].map(Buffer::zeroed);
        let graph = record_lookups(rig, &indices, &sums, &doubled);
        (0..2).for_each(|_| rig.queue.replay(&graph).wait().unwrap());
        let held = indices.host_write().unwrap();
        rig.panic_in("producer", &indices.slice(1999..));
        let event = rig.queue.replay(&graph);
        drop(held);
        assert_eq!(event.wait().unwrap_err().task_name(), Some("producer"));
        assert_all(&sums.slice(..1999), 3);
        assert_fails!(doubled.host_read(), ErrorKind::Panicked { .. });
        sums.clear_error().unwrap();
        assert_all(&sums.slice(1999..), 2);
    });
}

#[test]
fn a_wait_for_a_replay_loses_none_of_its_failures() {
    Targets::backends().run(|rig| {
        // Far apart, since events keep failures in pages of tasks.
        let graph = rig.queue.record(|queue| {
            for name in ["first", "second"] {
                queue.submit(|h| h.repeatable_host_task((), move |()| panic!("{name}")));
                (0..2000).for_each(|_| _ = queue.submit(|_| ()));
            }
        });
        assert_mentions(
            rig.queue.replay(&graph.unwrap()).wait().unwrap_err(),
            &["first", "second"],
        );
    });
}

#[test]
fn a_failure_in_an_in_order_recording_leaves_no_error_that_cannot_be_healed() {
    Targets::backends().with_device_memory().run(|rig| {
        let (queue, x) = (rig.queue_builder().in_order(true).build().unwrap(), Buffer::zeroed(1));
        let failing = queue
            .record(|q| _ = q.submit(|h| h.repeatable_host_task((), |()| panic!("on purpose"))));
        queue.replay(failing.as_ref().unwrap()).wait().unwrap_err();
        let sound =
            queue.record(|q| (0..40).for_each(|_| _ = double_and_increment(q, &x))).unwrap();
        (0..2).for_each(|_| queue.replay(&sound).wait().unwrap());
        assert_eq!(rig.counters().recorded_launches, 1);
    });
}
