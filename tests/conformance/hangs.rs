//! Work progresses by itself, and a wait that could never end is an error.

use std::any::Any;
use std::ops::Range;
use std::sync::mpsc::RecvTimeoutError::Disconnected;
use std::sync::{Arc, Barrier, mpsc};
use std::thread;
use std::time::Duration;

use anabranch::prelude::*;

use crate::support::kernels::affine;
use crate::support::{
    Gate, Rig, Targets, assert_all, assert_fails, assert_mentions, eventually, on_every_target,
    read,
};

#[test]
fn waiting_behind_ones_own_guard_is_an_error_that_names_the_buffer() {
    on_every_target(|rig| {
        let x = Buffer::zeroed(1).named("X");
        // The first guard is taken before the buffer has joined the runtime, the second after.
        for _ in 0..2 {
            let mut guard = x.host_write().unwrap();
            let event = rig.add(1, &x);
            guard[0] = 10;
            for result in [event.wait(), rig.queue.wait(), x.host_read().map(drop)] {
                let error = assert_fails!(result, ErrorKind::Deadlock { .. });
                assert_mentions(error, &["`X`", file!()]);
            }
            drop(guard);
            event.wait().unwrap();
            assert_all(&x, 11);
        }
        rig.assert_works();
    });
}

#[test]
fn two_guards_of_one_thread_conflict_only_where_they_overlap() {
    let x = Buffer::<i32>::zeroed(8);
    let _left = x.slice(..4).host_write().unwrap();
    let _right = [(); 2].map(|()| x.slice(4..).host_read().unwrap());
    assert_fails!(x.slice(3..5).host_read(), ErrorKind::Deadlock { .. });
}

#[test]
fn guards_on_random_tiles_of_a_new_buffer_conflict_exactly_where_one_writes() {
    let (x, mut rng) = (Buffer::<i32, 2>::zeroed([12, 12]), fastrand::Rng::with_seed(1));
    let mut held = Vec::<([Range<usize>; 2], bool, Box<dyn Any>)>::new();
    for _ in 0..3000 {
        let tile = [(); 2].map(|()| rng.usize(..9)).map(|start| start..start + rng.usize(1..4));
        let (part, writes) = (x.slice(tile.clone()), rng.bool());
        let meet = |(a, b): (&Range<usize>, &Range<usize>)| a.start < b.end && b.start < a.end;
        let is_blocked = held.iter().any(|it| (writes || it.1) && it.0.iter().zip(&tile).all(meet));
        let guard = match writes {
            true => part.host_write().map(|guard| Box::new(guard) as Box<dyn Any>),
            false => part.host_read().map(|guard| Box::new(guard) as _),
        };
        assert_eq!(guard.is_err(), is_blocked);
        held.extend(guard.map(|guard| (tile, writes, guard)));
        if rng.usize(..20) < held.len() {
            held.swap_remove(rng.usize(..held.len()));
        }
    }
}

#[test]
fn waiting_behind_another_threads_guard_succeeds() {
    on_every_target(|rig| {
        let (x, both) = (Buffer::zeroed(1), Barrier::new(2));
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut guard = x.host_write().unwrap();
                both.wait();
                both.wait();
                // Long enough for the waiter to fall asleep and look for a cycle.
                thread::sleep(Duration::from_millis(30));
                guard[0] = 10;
            });
            both.wait();
            let unrelated = Buffer::<i32>::zeroed(1);
            let (_guard, event) = (unrelated.host_read().unwrap(), rig.add(1, &x));
            both.wait();
            event.wait().unwrap();
        });
        assert_all(&x, 11);
    });
}

#[test]
fn a_host_task_that_waits_for_itself_gets_an_error() {
    on_every_target(|rig| {
        let (queue, (sender, receiver)) = (rig.queue.clone(), mpsc::channel());
        rig.queue.submit(|h| {
            h.name("selfish");
            h.host_task((), move |()| sender.send(queue.wait()).unwrap());
        });
        let error = assert_fails!(receiver.recv().unwrap(), ErrorKind::Deadlock { .. });
        assert_mentions(error, &["selfish"]);
        rig.assert_works();
    });
}

#[test]
fn host_tasks_may_wait_for_host_tasks_deeper_than_there_are_workers() {
    fn descend(queue: Queue, depth: i32) -> i32 {
        let (result, inner) = (Buffer::zeroed(1), queue.clone());
        if depth > 0 {
            queue.submit(|h| {
                h.host_task(h.write(&result), move |result| {
                    result[0] = 1 + descend(inner, depth - 1)
                });
            });
        }
        read(&result)[0]
    }
    on_every_target(|rig| assert_eq!(descend(rig.queue.clone(), 100), 100));
}

fn submit_behind_a_gate(rig: &Rig, kernels: i32) {
    let x = Buffer::zeroed(1);
    let gate = Gate::before_filling(&rig.queue, &x, 1);
    (0..kernels).for_each(|_| _ = rig.add(1, &x));
    gate.open();
    assert_all(&x, kernels + 1);
}

#[test]
fn submit_never_holds_back_for_a_host_task() {
    on_every_target(|rig| submit_behind_a_gate(rig, 5_000));
    Targets::backends().run(|rig| submit_behind_a_gate(rig, 500_000));
}

#[test]
fn threads_that_name_buffers_in_opposite_orders_all_finish() {
    #[kernel]
    fn increment_both(a: &mut i32, b: &mut i32) {
        *a += 1;
        *b += 1;
    }
    fn work(rig: &Rig, first: &Buffer<i32>, second: &Buffer<i32>) {
        for round in 0..1000 {
            rig.queue
                .submit(|h| h.parallel_for(1, increment_both(h.write(first), h.write(second))));
            match round % 100 {
                0 => assert!(read(first)[0] > round),
                50 => _ = rig.copy(second, &Buffer::zeroed(1)),
                _ => {}
            }
        }
    }
    on_every_target(|rig| {
        let buffers = &[1, 1].map(Buffer::zeroed);
        thread::scope(|scope| {
            for index in 0..8 {
                scope.spawn(move || work(rig, &buffers[index % 2], &buffers[1 - index % 2]));
            }
        });
        buffers.iter().for_each(|buffer| assert_all(buffer, 8000));
    });
}

#[test]
fn unrelated_work_finishes_while_a_host_task_is_blocked() {
    on_every_target(|rig| {
        let (x, y) = (Buffer::zeroed(1), Buffer::zeroed(1 << 20));
        let gate = Gate::before_filling(&rig.queue, &x, 1);
        let behind = rig.add(1, &x);
        rig.fill(&Buffer::zeroed(1 << 20), 1).wait().unwrap();
        rig.fill(&y, 2);
        rig.queue.submit(|h| h.host_task(h.write(&y.slice(..1)), |y| y[0] += 1));
        assert_eq!(read(&y.slice(..2)), [3, 2]);
        assert!(!behind.is_complete());
        gate.open();
        assert_all(&x, 2);
    });
}

fn kernel_host_task_kernel(rig: &Rig) -> (Buffer<i32>, Event) {
    let x = Buffer::zeroed(1);
    rig.slowly(|h| h.fill(h.write(&x), 2));
    rig.queue.submit(|h| h.host_task(h.write(&x), |x| x[0] *= 3));
    let last = rig.add(1, &x);
    (x, last)
}

#[test]
fn polling_the_last_event_is_enough() {
    on_every_target(|rig| {
        let (x, last) = kernel_host_task_kernel(rig);
        eventually(|| last.is_complete());
        assert_all(&x, 7);
    });
}

#[test]
fn work_finishes_without_any_further_call() {
    on_every_target(|rig| {
        let ((x, _), (sender, receiver)) = (kernel_host_task_kernel(rig), mpsc::channel());
        rig.queue.submit(|h| h.host_task(h.read(&x), move |x| sender.send(x[0]).unwrap()));
        assert_eq!(receiver.recv(), Ok(7));
    });
}

#[test]
fn handles_may_be_dropped_in_any_order_with_work_pending() {
    Targets::backends().for_each(|target| {
        for mut order in 0..24 {
            let (rig, x, (sender, receiver)) =
                (Rig::new(target), Buffer::zeroed(1), mpsc::channel());
            let gate = Gate::before_filling(&rig.queue, &x, 1);
            let graph = rig
                .queue
                .record(|q| _ = q.submit(|h| h.parallel_for(1, affine(2, 1, h.write(&x)))));
            let event = rig.queue.replay(graph.as_ref().unwrap());
            rig.queue.submit(|h| h.host_task(h.read(&x), move |x| sender.send(x[0]).unwrap()));
            let mut handles: Vec<Box<dyn Any>> =
                vec![Box::new(rig), Box::new(x), Box::new(event), Box::new(graph)];
            for left in (1..=4).rev() {
                drop(handles.remove(order % left));
                order /= left;
            }
            gate.open();
            assert_eq!(receiver.recv(), Ok(3));
        }
    });
}

#[test]
fn a_host_task_may_hold_the_last_handle_of_its_own_runtime() {
    Targets::all().for_each(|target| {
        let (rig, x, witness) = (Rig::new(target), Buffer::zeroed(1), Arc::new(()));
        let gate = Gate::before_filling(&rig.queue, &x, 1);
        let handles = (rig.queue.clone(), x.clone(), witness.clone());
        let event = rig.queue.submit(|h| h.host_task(h.read(&x), move |_| drop(handles)));
        drop((rig, x));
        gate.open();
        event.wait().unwrap();
        assert_eq!(Arc::strong_count(&witness), 1);
    });
}

#[test]
fn a_wait_that_races_with_the_end_of_its_runtime_returns_its_own_result() {
    Targets::backends().only(|target| !target.is_gpu()).for_each(|target| {
        for micros in (0..600).map(|round| round / 4) {
            let device = match target.has_device_memory() {
                true => Device::simulated(&anabranch::Simulator::new(0)),
                false => Device::cpu(),
            };
            let queue = Runtime::builder().device(device).build().unwrap().queue();
            let x = Buffer::<i32>::zeroed(1);
            let nap = Duration::from_micros(micros);
            let event = queue.submit(|h| h.host_task(h.write(&x), move |_| thread::sleep(nap)));
            drop((queue, x));
            event.wait().unwrap();
        }
    });
}

#[test]
fn work_goes_on_however_submitters_waiters_and_workers_hand_it_over() {
    Targets::backends().run(|rig| {
        let submit_and_listen = |seed| {
            let (mut rng, x, mut sum) = (fastrand::Rng::with_seed(seed), Buffer::zeroed(4), 0);
            for _ in 0..400 {
                for _ in 0..rng.choice([0, 1, 1, 2, 3, 4, 9, 300]).unwrap() {
                    rig.add(1, &x);
                    sum += 1;
                }
                let (sender, receiver) = mpsc::channel();
                let event = rig
                    .queue
                    .submit(|h| h.host_task(h.read(&x), move |x| sender.send(x[0]).unwrap()));
                match rng.u8(0..6) {
                    0 => event.wait().unwrap(),
                    1 => _ = event.is_complete(),
                    2 => assert_all(&x, sum),
                    // Nothing more is asked of the runtime.
                    _ => {}
                }
                assert_eq!(receiver.recv(), Ok(sum));
                thread::sleep(Duration::from_micros(rng.u64(0..2) * rng.u64(0..400)));
            }
        };
        submit_and_listen(0);
        thread::scope(|scope| {
            (1..4).for_each(|seed| drop(scope.spawn(move || submit_and_listen(seed))));
        });
    });
}

#[test]
fn a_wait_that_cannot_end_fails_while_unrelated_work_keeps_finishing() {
    Targets::backends().run(|rig| {
        let (x, y) = (Buffer::zeroed(4), Buffer::zeroed(4));
        let _guard = x.host_write().unwrap();
        let event = rig.add(1, &x);
        thread::scope(|scope| {
            let (keep_feeding, receiver) = mpsc::channel::<()>();
            let feeder = scope.spawn(move || {
                (0..10_000).any(|_| {
                    rig.add(1, &y);
                    receiver.recv_timeout(Duration::from_micros(200)) == Err(Disconnected)
                })
            });
            assert_fails!(event.wait(), ErrorKind::Deadlock { .. });
            drop(keep_feeding);
            assert!(feeder.join().unwrap(), "the wait failed only once all else had stopped");
        });
    });
}
