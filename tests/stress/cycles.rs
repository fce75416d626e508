//! Waits that close a cycle through several threads, host tasks, queues or runtimes.

use std::sync::{Barrier, mpsc};
use std::thread;

use anabranch::prelude::*;

use crate::support::{
    Gate, Rig, Targets, assert_all, assert_fails, assert_mentions, cpu_queue, on_every_target,
};

/// Each thread takes a guard on its own buffer, then wants the next one's. Exactly one must fail.
fn assert_ring_is_broken_once(buffers: &[Buffer<i32>]) {
    let all = Barrier::new(buffers.len());
    let want_next = |index: usize| {
        let _guard = buffers[index].host_write().unwrap();
        all.wait();
        buffers[(index + 1) % buffers.len()].host_read().map(drop)
    };
    let failures: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> =
            (0..buffers.len()).map(|index| scope.spawn(move || want_next(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).filter(Result::is_err).collect()
    });
    let [failure] = failures.try_into().expect("one wait fails");
    let message = assert_fails!(failure, ErrorKind::Deadlock { .. }).to_string();
    assert_eq!(message.matches("the guard").count(), buffers.len(), "{message}");
}

#[test]
fn a_ring_of_guards_is_broken_once_whatever_its_length() {
    on_every_target(|rig| {
        for length in [2, 3, 7] {
            let buffers: Vec<_> = (0..length).map(|_| Buffer::zeroed(1)).collect();
            buffers.iter().for_each(|buffer| _ = rig.add(1, buffer));
            assert_ring_is_broken_once(&buffers);
        }
    });
}

#[test]
fn a_ring_may_pass_through_two_runtimes_and_a_buffer_that_has_none() {
    Targets::backends().run(|rig| {
        let buffers = [1; 3].map(Buffer::zeroed);
        rig.add(1, &buffers[0]);
        cpu_queue().fill(&buffers[1], 1);
        assert_ring_is_broken_once(&buffers);
    });
}

#[test]
fn of_a_host_task_and_a_guards_thread_that_wait_for_each_other_one_gets_an_error() {
    on_every_target(|rig| {
        let ([x, y], (sender, receiver)) = ([1; 2].map(Buffer::zeroed), mpsc::channel());
        let (guard, behind_guard) = (x.host_write().unwrap(), rig.add(1, &x));
        rig.queue.submit(|h| {
            h.host_task(h.write(&y), move |_| sender.send(behind_guard.wait()).unwrap())
        });
        let mine = rig.add(1, &y).wait();
        drop(guard);
        let theirs = receiver.recv().unwrap();
        assert_ne!(mine.is_ok(), theirs.is_ok());
        assert_fails!(mine.and(theirs), ErrorKind::Deadlock { .. });
        [x, y].iter().for_each(|buffer| assert_all(buffer, 1));
    });
}

#[test]
fn a_host_task_gets_an_error_for_its_own_data_its_dependants_and_shutdown() {
    on_every_target(|rig| {
        let (x, (sender, receiver)) = (Buffer::zeroed(1), mpsc::channel());
        let (own, queue) = (x.clone(), rig.runtime().queue());
        rig.queue.submit(|h| {
            h.name("selfish");
            h.host_task(h.write(&x), move |_| {
                let (read, dependant) = (own.host_read().map(drop), queue.fill(&own, 3).wait());
                sender.send([read, dependant, queue.runtime().shutdown()]).unwrap();
            });
        });
        for result in receiver.recv().unwrap() {
            assert_mentions(assert_fails!(result, ErrorKind::Deadlock { .. }), &["selfish"]);
        }
        assert_all(&x, 3);
    });
}

#[test]
fn a_guard_is_found_behind_every_kind_of_order() {
    type Link = fn(&Rig, &Buffer<i32>, &Buffer<i32>) -> Event;
    let links: [Link; 4] = [
        |rig, x, y| {
            let earlier = rig.add(1, x);
            rig.runtime().queue().submit(|h| {
                h.depends_on(&earlier);
                h.fill(h.write(y), 1);
            })
        },
        |rig, x, y| {
            let queue = rig.queue_builder().in_order(true).build().unwrap();
            queue.fill(x, 1);
            queue.fill(y, 1)
        },
        |rig, x, y| {
            rig.queue.submit(|h| h.host_task((h.write(x), h.write(y)), |(x, _)| x[0] = 1));
            rig.add(1, y)
        },
        |rig, x, y| {
            let graph = rig.queue.record(|q| _ = (q.fill(x, 1), q.copy(x, y)));
            rig.queue.replay(&graph.unwrap())
        },
    ];
    on_every_target(|rig| {
        for link in links {
            let (x, y) = (Buffer::zeroed(4).named("X"), Buffer::zeroed(4));
            let guard = x.slice(3..).host_read().unwrap();
            let last = link(rig, &x, &y);
            for result in [last.wait(), y.clone().into_vec().map(drop), y.clear_error()] {
                assert_mentions(assert_fails!(result, ErrorKind::Deadlock { .. }), &["`X`"]);
            }
            drop(guard);
            assert_all(&y, 1);
        }
    });
}

#[test]
fn a_refused_wait_or_guard_loses_no_data_and_no_failure() {
    on_every_target(|rig| {
        let x = Buffer::from(vec![1]);
        rig.panic_in("earlier", &Buffer::zeroed(1));
        rig.add(1, &x);
        let guard = x.host_read().unwrap();
        assert_fails!(x.host_write(), ErrorKind::Deadlock { .. });
        assert_fails!(x.host_discard_write(), ErrorKind::Deadlock { .. });
        rig.add(1, &x);
        assert_fails!(rig.queue.wait(), ErrorKind::Deadlock { .. });
        assert_eq!(guard[0], 2);
        drop(guard);
        assert_eq!(rig.queue.wait().unwrap_err().task_name(), Some("earlier"));
        assert_all(&x, 3);
    });
}

#[test]
fn more_blocked_host_tasks_than_cores_do_not_starve_another() {
    let (queue, cores) = (cpu_queue(), thread::available_parallelism().unwrap().get());
    let block = |_| Gate::before_filling(&queue, &Buffer::zeroed(1), 1);
    let _gates: Vec<_> = (0..cores + 8).map(block).collect();
    let x = Buffer::zeroed(1);
    queue.submit(|h| h.host_task(h.write(&x), |x| x[0] = 1));
    assert_all(&x, 1);
}
