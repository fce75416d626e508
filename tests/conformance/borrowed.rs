//! Buffers that borrow the user's slices, and all that may outlive their scope.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::time::Duration;

use anabranch::prelude::*;
use anabranch::scope;

use crate::support::kernels::affine;
use crate::support::{assert_all, assert_fails, on_every_target};

#[test]
fn results_are_in_the_slice_when_the_scope_ends_even_if_the_handle_is_forgotten() {
    on_every_target(|rig| {
        for len in [0, 10, 1 << 21] {
            let (x, mut sum) = (vec![2; len], vec![1; len]);
            scope(|s| {
                let (x, sum) = (s.buffer(&x), s.buffer_mut(&mut sum));
                rig.slowly(|h| _ = h.write(&sum));
                rig.accumulate(3, &x, &sum);
                std::mem::forget(x);
            })
            .unwrap();
            assert!(sum.iter().all(|&sum| sum == 7));
        }
    });
}

#[test]
fn a_host_task_gets_the_slice_itself_and_the_scope_waits_for_it() {
    on_every_target(|rig| {
        let (x, (sender, seen)) = ([5; 4], mpsc::channel());
        scope(|s| {
            rig.queue.submit(|h| {
                h.host_task(h.read(&s.buffer(&x)), move |x| {
                    std::thread::sleep(Duration::from_millis(10));
                    sender.send(x.as_ptr().addr()).unwrap();
                });
            })
        })
        .unwrap();
        assert_eq!(seen.try_recv(), Ok(x.as_ptr().addr()));
    });
}

#[test]
fn guards_read_and_write_a_borrowed_matrix() {
    on_every_target(|rig| {
        let mut matrix = [1, 2, 3, 4, 5, 6];
        scope(|s| {
            let matrix = s.shaped_mut([2, 3], &mut matrix).unwrap();
            let double =
                || rig.queue.submit(|h| h.parallel_for([2, 3], affine(2, 0, h.write(&matrix))));
            double();
            matrix.slice([0..2, 1..3]).host_write().unwrap()[[1, 0]] += 1;
            double();
            assert_eq!(matrix.host_read().unwrap()[[1, 1]], 22);
        })
        .unwrap();
        assert_eq!(matrix, [4, 8, 12, 16, 22, 24]);
    });
}

#[test]
fn a_panic_still_waits_and_writes_back() {
    on_every_target(|rig| {
        let mut x = [1; 4];
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            scope(|s| {
                let x = s.buffer_mut(&mut x);
                rig.slowly(|h| h.parallel_for(4, affine(1, 1, h.write(&x))));
                let _held = x.host_read();
                panic!("the body gives up");
            })
        }));
        assert!(outcome.is_err());
        assert_eq!(x, [2; 4]);
    });
}

#[test]
fn escaped_handles_and_graphs_fail_and_leave_the_slice_alone() {
    on_every_target(|rig| {
        let (mut x, mut unused) = ([0; 4], [0; 4]);
        let (escaped, never_joined, graph) = scope(|s| {
            let x = s.buffer_mut(&mut x);
            let add = |q: &Queue| q.submit(|h| h.parallel_for(4, affine(1, 1, h.write(&x))));
            let graph = rig.queue.record(|q| (0..40).for_each(|_| _ = add(q))).unwrap();
            (0..3).for_each(|_| rig.queue.replay(&graph).wait().unwrap());
            (x, s.buffer_mut(&mut unused), graph)
        })
        .unwrap();
        assert_fails!(rig.queue.replay(&graph).wait(), ErrorKind::ScopeEnded { .. });
        for buffer in [escaped, never_joined] {
            assert_fails!(buffer.host_read(), ErrorKind::ScopeEnded { .. });
            assert_fails!(rig.fill(&buffer, 9).wait(), ErrorKind::ScopeEnded { .. });
            let task = rig.queue.submit(|h| h.host_task(h.discard_write(&buffer), |x| x.fill(9)));
            assert_fails!(task.wait(), ErrorKind::ScopeEnded { .. });
            assert_fails!(buffer.into_vec(), ErrorKind::ScopeEnded { .. });
        }
        assert_eq!((x, unused), ([120; 4], [0; 4]));
        rig.queue.wait().unwrap_err();
        rig.assert_works();
    });
}

#[test]
fn a_guard_that_outlives_the_scope_is_an_error_and_no_longer_reaches_the_slice() {
    on_every_target(|rig| {
        for has_runtime in [false, true] {
            let (mut x, mut escaped) = (vec![1; 4], None);
            let outcome = scope(|s| {
                let x = s.buffer_mut(&mut x);
                escaped = Some((x.host_write().unwrap(), has_runtime.then(|| rig.fill(&x, 9))));
            });
            assert_fails!(outcome, ErrorKind::Deadlock { .. });
            let (mut guard, behind) = escaped.unwrap();
            x.fill(2);
            assert_eq!(*guard, [1; 4]);
            guard.fill(3);
            drop(guard);
            behind
                .iter()
                .for_each(|fill| _ = assert_fails!(fill.wait(), ErrorKind::ScopeEnded { .. }));
            assert_eq!(x, [2; 4]);
        }
    });
}

#[test]
fn a_command_behind_a_guard_on_another_buffer_is_cancelled() {
    on_every_target(|rig| {
        let (other, mut x, mut behind) = (Buffer::from(vec![5; 4]), [1; 4], None);
        let held = other.host_write().unwrap();
        let outcome = scope(|s| behind = Some(rig.copy(&other, &s.buffer_mut(&mut x))));
        assert_fails!(outcome, ErrorKind::Deadlock { .. });
        drop(held);
        assert_fails!(behind.unwrap().wait(), ErrorKind::ScopeEnded { .. });
        assert_eq!(x, [1; 4]);
    });
}

#[test]
fn a_running_host_task_that_waits_for_this_thread_ends_before_the_scope_does() {
    on_every_target(|rig| {
        let (other, mut x) = (Buffer::from(vec![5]), [1]);
        let _held = other.host_write().unwrap();
        // Either wait of the cycle may get the error.
        _ = scope(|s| {
            let (other, (started, has_started)) = (other.clone(), mpsc::channel());
            rig.queue.submit(|h| {
                h.host_task(h.write(&s.buffer_mut(&mut x)), move |x| {
                    started.send(()).unwrap();
                    x[0] = other.host_read().map_or(-1, |other| other[0]);
                });
            });
            has_started.recv().unwrap();
        });
        assert_eq!(x, [-1]);
    });
}

#[test]
fn a_shared_slice_cannot_be_written_and_an_extent_must_fit() {
    static CONSTANT: [i32; 4] = [1; 4];
    on_every_target(|rig| {
        scope(|s| {
            let x = s.buffer(&CONSTANT);
            assert_fails!(x.host_write(), ErrorKind::ReadOnly { .. });
            assert_fails!(
                x.reinterpret::<u8>().unwrap().host_discard_write(),
                ErrorKind::ReadOnly { .. }
            );
            assert_fails!(
                pollster::block_on(x.host_write_async()),
                ErrorKind::InvalidArgument { .. }
            );
            assert_fails!(rig.fill(&x.slice(1..), 2).wait(), ErrorKind::ReadOnly { .. });
            x.clear_error().unwrap();
            assert_all(&x, 1);
            assert_fails!(s.shaped([2, 3], &CONSTANT), ErrorKind::LengthMismatch { .. });
        })
        .unwrap();
    });
}

#[test]
fn the_scope_returns_the_failure_of_a_command_that_should_have_written() {
    on_every_target(|rig| {
        let (mut bad, mut good) = ([1; 4], [1; 4]);
        let outcome = scope(|s| {
            rig.panic_in("producer", &s.buffer_mut(&mut bad));
            rig.add(1, &s.buffer_mut(&mut good));
        });
        assert_eq!((outcome.unwrap_err().task_name(), good), (Some("producer"), [2; 4]));
    });
}
