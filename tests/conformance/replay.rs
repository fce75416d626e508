//! Recorded graphs own their buffers and mix with ordinary commands.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use anabranch::prelude::*;

use crate::support::kernels::{accumulate, affine};
use crate::support::{assert_all, assert_fails, on_every_target, read};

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
