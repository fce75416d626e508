//! Native commands put their own calls on a task's stream.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use anabranch::cudarc::driver::sys;
use anabranch::prelude::*;
use anabranch::{NativeResult, NativeStream, RawView};

use crate::support::kernels::affine;
use crate::support::{
    Targets, assert_all, assert_fails, assert_mentions, eventually, on_every_target,
};

fn set_on_gpu(stream: &NativeStream, x: RawView<i32, 1, true>, value: i32) -> NativeResult {
    // SAFETY: the view is valid for the stream's work.
    Ok(unsafe {
        sys::cuMemsetD32Async(x.as_mut_ptr() as u64, value as u32, x.extent()[0], stream.raw())
    }
    .result()?)
}

fn set_on_cpu(x: &mut [i32], value: i32) -> NativeResult {
    x.fill(value);
    Ok(())
}

#[test]
fn later_kernels_follow_the_work_that_a_native_command_enqueued() {
    on_every_target(|rig| {
        let x = Buffer::from(vec![1; 1 << 20]);
        for priority in [0, 1] {
            rig.slowly(|h| {
                h.priority(priority);
                // SAFETY: it writes all of `x`, and nothing else.
                unsafe { h.native(h.overwrite(&x), |stream, x| set_on_gpu(stream, x, 6)) }
                    .on_cpu(|x| set_on_cpu(x, 6));
            });
            rig.queue.submit(|h| h.parallel_for(x.len(), affine(7, 0, h.write(&x))));
            assert_all(&x, 42);
        }
        assert_eq!(rig.counters().bytes_uploaded, 0);
    });
}

#[test]
fn no_submit_waits_for_the_work_of_a_native_command() {
    Targets::all().simulated().run(|rig| {
        let (x, stall) = (Buffer::zeroed(4), rig.simulator.stall("native"));
        rig.queue.submit(|h| {
            // SAFETY: it writes all of `x`, and nothing else.
            unsafe { h.native(h.overwrite(&x), |stream, x| set_on_gpu(stream, x, 6)) }
                .on_cpu(|x| set_on_cpu(x, 6));
        });
        let later = rig.queue.submit(|h| h.parallel_for(4, affine(7, 0, h.write(&x))));
        eventually(|| later.status() == Status::Running);
        drop(stall);
        assert_all(&x, 42);
    });
}

#[test]
fn an_error_or_a_panic_fails_the_command_and_its_readers_alone() {
    on_every_target(|rig| {
        type Outcome = fn() -> NativeResult;
        let outcomes: [(Outcome, &str); 2] = [
            (|| Err("no luck".into()), "no luck"),
            (|| panic!("on purpose"), "panicked: on purpose"),
        ];
        for (outcome, message) in outcomes {
            let (x, y) = (Buffer::zeroed(4), Buffer::zeroed(4));
            rig.queue.submit(|h| {
                h.name("unlucky");
                // SAFETY: it enqueues nothing.
                unsafe { h.native(h.write(&x), move |_, _| outcome()) }.on_cpu(move |_| outcome());
            });
            rig.accumulate(1, &x, &y);
            assert_mentions(y.host_read().unwrap_err(), &["`unlucky`", "native.rs", message]);
            assert_mentions(rig.queue.wait().unwrap_err(), &[message]);
            rig.assert_works();
        }
    });
}

#[test]
fn without_a_cpu_form_it_is_refused_where_there_is_no_gpu() {
    Targets::backends().only(|target| !target.is_gpu()).run(|rig| {
        let x = Buffer::from(vec![1]);
        // SAFETY: it enqueues nothing.
        let event = rig.queue.submit(|h| _ = unsafe { h.native(h.write(&x), |_, _| Ok(())) });
        assert_fails!(event.wait(), ErrorKind::NoCpuForm);
        x.clear_error().unwrap();
        assert_all(&x, 1);
    });
}

#[test]
fn what_a_closure_owns_is_dropped_after_its_work_without_a_wait() {
    Targets::backends().run(|rig| {
        let (x, owned) = (Buffer::<i32>::zeroed(1), Arc::new(()));
        let (for_gpu, for_cpu) = (owned.clone(), owned.clone());
        rig.slowly(|h| {
            // SAFETY: it writes `x` alone.
            unsafe {
                h.native(h.write(&x), move |stream, x| {
                    set_on_gpu(stream, x, Arc::strong_count(&for_gpu) as i32)
                })
            }
            .on_cpu(move |x| set_on_cpu(x, Arc::strong_count(&for_cpu) as i32));
        });
        eventually(|| Arc::strong_count(&owned) == 1);
        assert_all(&x, 3);
    });
}

/// Copies `code` to the status through the stream's scratch memory, and counts the states made.
fn report(queue: &Queue, code: &Buffer<i32>, states: &Arc<AtomicUsize>) -> Event {
    struct State;
    let states = states.clone();
    let explain = |code| format!("the code is {code}");
    let enqueue = move |stream: &NativeStream, code: RawView<i32>| {
        let scratch = stream.scratch(4)? as u64;
        let copy = |to: u64, from: u64| {
            // SAFETY: each address is that of a word.

            unsafe { sys::cuMemcpyDtoDAsync_v2(to, from, 4, stream.raw()) }.result()
        };
        copy(scratch, code.as_ptr() as u64)?;
        stream.state(|| {
            states.fetch_add(1, SeqCst);
            Ok(State)
        })?;
        Ok(copy(stream.status()? as u64, scratch)?)
    };
    queue.submit(|h| {
        // SAFETY: it only reads `code`.
        unsafe { h.native(h.read(code), enqueue) }
            .capturable()
            .explain_status(explain)
            .on_cpu(move |code| if code[0] == 0 { Ok(()) } else { Err(explain(code[0]).into()) });
    })
}

#[test]
fn a_status_fails_its_own_command_whether_submitted_or_replayed() {
    on_every_target(|rig| {
        let (codes, states) = (Buffer::zeroed(40), Arc::default());
        let report_all = |queue: &Queue| {
            (0..40).for_each(|at| _ = report(queue, &codes.slice(at..=at), &states))
        };
        let graph = rig.queue.record(report_all).unwrap();
        for code in [0, 0, 5, 0, -7, 0] {
            rig.fill(&codes.slice(17..18), code);
            let expected =
                (code != 0).then(|| ErrorKind::Native { message: format!("the code is {code}") });
            for replays in [true, false] {
                if replays {
                    _ = rig.queue.replay(&graph)
                } else {
                    report_all(&rig.queue)
                }
                let error = rig.queue.wait().err();
                assert_eq!(
                    error.as_ref().map(|error| (error.kind(), error.others().len())),
                    expected.as_ref().map(|kind| (kind, 0))
                );
            }
        }
        let as_one = rig.target.has_device_memory() && rig.target.schedule == Schedule::Auto;
        assert_eq!(rig.counters().recorded_launches, if as_one { 5 } else { 0 });
        // At most one for each stream and each lane of a graph.
        assert!(states.load(SeqCst) <= 20);
    });
}

#[test]
fn a_command_that_is_not_capturable_runs_in_every_replay() {
    Targets::backends().run(|rig| {
        let (x, sum, calls) = (Buffer::zeroed(1), Buffer::zeroed(1), Arc::new(AtomicUsize::new(1)));
        let next = move || calls.fetch_add(1, SeqCst) as i32;
        let graph = rig.queue.record(|queue| {
            let (for_gpu, for_cpu) = (next.clone(), next);
            queue.submit(|h| {
                // SAFETY: it writes `x` alone.
                unsafe { h.native(h.write(&x), move |stream, x| set_on_gpu(stream, x, for_gpu())) }
                    .on_cpu(move |x| set_on_cpu(x, for_cpu()));
            });
            for _ in 0..100 {
                queue.submit(|h| {
                    h.parallel_for(
                        1,
                        crate::support::kernels::accumulate(1, h.read(&x), h.write(&sum)),
                    )
                });
            }
        });
        (0..4).for_each(|_| rig.queue.replay(graph.as_ref().unwrap()).wait().unwrap());
        assert_all(&sum, 1000);
    });
}

#[test]
fn a_capture_that_fails_falls_back_to_streams() {
    Targets::backends().gpus().run(|rig| {
        let x = Buffer::zeroed(1);
        let graph = rig.queue.record(|queue| {
            for value in 1..=4 {
                let enqueue = move |stream: &NativeStream, x| {
                    // A capture does not allow this.
                    stream.cudarc().synchronize()?;
                    set_on_gpu(stream, x, value)
                };
                // SAFETY: it writes `x` alone, and waits only for work that finishes by itself.
                queue.submit(|h| _ = unsafe { h.native(h.write(&x), enqueue) }.capturable());
            }
        });
        for _ in 0..4 {
            rig.fill(&x, 0);
            rig.queue.replay(graph.as_ref().unwrap()).wait().unwrap();
            assert_all(&x, 4);
        }
        assert_eq!(rig.counters().recorded_launches, 0);
    });
}
