//! What an event offers: dependencies, status, waits, callbacks and times.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anabranch::prelude::*;
use anabranch::{Profile, Status};

use crate::support::kernels::{affine, spin};
use crate::support::{
    Gate, Log, Rig, Targets, assert_all, assert_fails, assert_mentions, eventually, on_every_target,
};

#[test]
fn a_command_follows_the_events_that_it_depends_on_even_if_they_fail() {
    on_every_target(|rig| {
        let (other, log, mut last) = (rig.runtime().queue(), Log::default(), Event::default());
        for entry in 0..4 {
            last = [&rig.queue, &other][entry as usize % 2].submit(|h| {
                h.depends_on(&last);
                log.append(h, entry);
            });
            last = rig.slowly(|h| {
                h.depends_on(&last);
                h.refuse(ErrorKind::SecondAction);
            });
        }
        assert_fails!(last.wait(), ErrorKind::SecondAction);
        assert_eq!(log.take(), [0, 1, 2, 3]);
        rig.queue.wait().unwrap_err();
    });
}

#[test]
fn a_kernel_follows_a_kernel_that_it_shares_nothing_with() {
    Targets::all().simulated().run(|rig| {
        let (x, stall) = (Buffer::zeroed(1), rig.simulator.stall("spin"));
        let (_state, slow) = rig.spin(1);
        let after = rig.queue.submit(|h| {
            h.depends_on(&slow);
            h.fill(h.write(&x), 1);
        });
        assert!(!after.wait_timeout(Duration::from_millis(20)).unwrap());
        drop(stall);
        assert_all(&x, 1);
    });
}

#[test]
fn a_recording_keeps_the_dependencies_among_its_commands() {
    on_every_target(|rig| {
        let (log, outside, mut last) = (Log::default(), rig.queue.barrier(), Event::default());
        let graph = rig.queue.record(|queue| {
            for entry in 0..4 {
                last = queue.submit(|h| {
                    h.depends_on(&last);
                    log.append(h, entry);
                });
            }
        });
        for _ in 0..2 {
            rig.queue.replay(graph.as_ref().unwrap()).wait().unwrap();
            assert_eq!(log.take(), [0, 1, 2, 3]);
        }
        for event in [&outside, &last] {
            let other = rig.queue.record(|queue| _ = queue.submit(|h| h.depends_on(event)));
            assert_fails!(other, ErrorKind::NotRecordable { .. });
        }
        assert_fails!(
            rig.queue.submit(|h| h.depends_on(&last)).wait(),
            ErrorKind::InvalidArgument { .. }
        );
    });
}

#[test]
fn an_event_of_another_runtime_is_refused_and_changes_nothing() {
    Targets::backends().run(|rig| {
        let (x, foreign) = (Buffer::from(vec![1]), Rig::new(rig.target).queue.barrier());
        let event = rig.queue.submit(|h| {
            h.depends_on(&foreign);
            h.fill(h.write(&x), 2);
        });
        assert_fails!(Event::wait_all([&foreign, &event]), ErrorKind::Foreign { .. });
        x.clear_error().unwrap();
        assert_all(&x, 1);
    });
}

#[test]
fn status_and_timeouts_do_not_wait_for_the_command() {
    on_every_target(|rig| {
        let (x, (open, gate)) = (Buffer::zeroed(1), mpsc::channel::<()>());
        let running = rig.queue.submit(|h| h.host_task(h.write(&x), move |_| _ = gate.recv()));
        let (waiting, failing) = (rig.add(1, &x), rig.panic_in("last", &x));
        eventually(|| running.status() == Status::Running);
        assert_eq!(waiting.status(), Status::Submitted);
        for timeout in [0, 10].map(Duration::from_millis) {
            let start = Instant::now();
            assert!(!waiting.wait_timeout(timeout).unwrap() && start.elapsed() >= timeout);
        }
        drop(open);
        assert!(waiting.wait_timeout(Duration::from_secs(3600)).unwrap());
        assert!(waiting.wait_timeout(Duration::ZERO).unwrap());
        assert_fails!(failing.wait_timeout(Duration::MAX), ErrorKind::Panicked { .. });
        assert_eq!([&running, &waiting, &failing].map(Event::status), [Status::Complete; 3]);
    });
}

#[test]
fn waiting_for_many_waits_for_all_and_lists_each_failure_once() {
    Targets::backends().run(|rig| {
        let [x, y, z] = [(); 3].map(|()| Buffer::zeroed(1));
        let slow = rig.slowly(|h| h.fill(h.write(&z), 1));
        let events = [rig.panic_in("first", &x), rig.add(1, &x), rig.panic_in("second", &y), slow];
        let error = Event::wait_all(&events).unwrap_err();
        assert_eq!((error.task_name(), error.others().len()), (Some("first"), 1));
        assert!(events.iter().all(Event::is_complete));
        Event::wait_all(&[]).unwrap();
    });
}

#[test]
fn a_callback_gets_the_result_without_any_wait_and_may_use_the_runtime() {
    on_every_target(|rig| {
        let ((sender, results), x) = (mpsc::channel(), Buffer::zeroed(1));
        let (queue, buffer, second) = (rig.queue.clone(), x.clone(), sender.clone());
        rig.slowly(|h| h.fill(h.write(&x), 3)).on_complete(move |result| {
            queue.parallel_for(1, |h| affine(2, 0, h.write(&buffer))).wait().unwrap();
            sender.send(result).unwrap();
        });
        results.recv().unwrap().unwrap();
        assert_all(&x, 6);
        rig.panic_in("failing", &x).on_complete(move |result| second.send(result).unwrap());
        assert_eq!(results.recv().unwrap().unwrap_err().task_name(), Some("failing"));
    });
}

#[test]
fn callbacks_outlive_their_handles_and_their_panics_are_not_lost() {
    Targets::backends().for_each(|target| {
        let (rig, x, (sender, results)) = (Rig::new(target), Buffer::zeroed(1), mpsc::channel());
        let gate = Gate::before_filling(&rig.queue, &x, 1);
        let event = rig.add(1, &x);
        drop((rig, x));
        gate.open();
        // Some come before the runtime ends, and some after.
        for _ in 0..200 {
            let sender = sender.clone();
            event.on_complete(move |result| sender.send(result).unwrap());
            results.recv().unwrap().unwrap();
        }

        let rig = Rig::new(target);
        rig.queue.barrier().on_complete(|_| panic!("on purpose"));
        assert_mentions(
            rig.runtime().shutdown().unwrap_err(),
            &["`callback`", "events.rs", "on purpose"],
        );
    });
}

#[test]
fn every_kind_of_command_has_times_that_follow_its_order() {
    on_every_target(|rig| {
        let queue = rig.queue_builder().in_order(true).enable_profiling(true).build().unwrap();
        let (small, state) = (Buffer::from(vec![1; 4]), Buffer::zeroed(1));
        let [large, fetched] = [(); 2].map(|()| Buffer::from(vec![1; 1 << 21]));
        let add = |queue: &Queue, x: &Buffer<i32>| {
            queue.parallel_for(x.len(), |h| affine(1, 1, h.write(x)))
        };
        let graph = queue.record(|queue| (0..40).for_each(|_| _ = add(queue, &small))).unwrap();
        queue.replay(&graph).wait().unwrap();
        let (before, nap) = (Instant::now(), Duration::from_millis(2));
        let mut events = vec![
            queue.submit(|h| h.host_task((), move |()| std::thread::sleep(nap))),
            queue.single_task(|h| spin(200_000, h.write(&state))),
            add(&queue, &large),
            queue.submit(|_| ()),
            queue.barrier(),
            queue.replay(&graph),
        ];
        events.extend((0..50).map(|_| add(&queue, &small)));
        let profiles: Vec<_> = events.iter().map(|event| event.profile().unwrap()).collect();
        // The device's clock agrees with the host's to about this.
        let slack = Duration::from_micros(if rig.target.is_gpu() { 200 } else { 0 });
        let mut previous = Profile { submit: before, start: before, end: before };
        for profile in &profiles {
            assert!(previous.submit <= profile.submit && profile.submit <= profile.start);
            assert!(
                previous.end <= profile.start + slack && profile.start <= profile.end,
                "{profiles:?}"
            );
            previous = *profile;
        }
        assert!(previous.end <= Instant::now() + slack);
        assert!(
            profiles[0].duration() >= nap && profiles[1].duration() >= Duration::from_micros(20)
        );
        assert_eq!(events[2].elapsed_since(&events[0]).unwrap(), profiles[2].end - profiles[0].end);
        assert_eq!(events[0].elapsed_since(&events[2]).unwrap(), Duration::ZERO);

        let upload = queue.submit(|h| _ = h.read(&fetched)).profile().unwrap();
        assert_eq!(upload.duration() > Duration::ZERO, rig.target.has_device_memory());
    });
}

#[test]
fn times_stay_right_after_the_device_has_idled() {
    Targets::backends().gpus().run(|rig| {
        let (queue, x) =
            (rig.queue_builder().enable_profiling(true).build().unwrap(), Buffer::zeroed(1));
        for pause in [0, 1100, 0] {
            std::thread::sleep(Duration::from_millis(pause));
            let Profile { submit, start, end } = queue.fill(&x, 1).profile().unwrap();
            assert!(
                submit <= start
                    && start < end
                    && end <= Instant::now() + Duration::from_micros(200)
            );
        }
    });
}

#[test]
fn asking_for_times_without_profiling_is_an_error_at_once() {
    Targets::backends().run(|rig| {
        let x = Buffer::zeroed(1);
        let _gate = Gate::before_filling(&rig.queue, &x, 1);
        let event = rig.add(1, &x);
        assert_fails!(event.profile(), ErrorKind::NotProfiled);
        assert_fails!(event.elapsed_since(&event), ErrorKind::NotProfiled);
    });
}
