//! Devices, and the properties of queues: order, barriers, priorities and error handlers.

use std::sync::mpsc;

use anabranch::prelude::*;
use anabranch::{DeviceKind, Dispatch, Status};

use crate::support::kernels::{affine, spin};
use crate::support::{
    Child, Gate, Log, Rig, Targets, assert_all, assert_fails, assert_mentions, is_child,
    on_every_target, read,
};

#[test]
fn devices_can_be_listed_described_and_selected() {
    let infos: Vec<_> = Device::all().iter().map(|device| device.info().unwrap()).collect();
    assert_eq!(infos.last().unwrap().kind, DeviceKind::Cpu);
    assert!(infos.iter().all(|info| info.compute_units > 0 && info.memory_bytes > 1 << 26));
    assert_eq!(Device::select(|_| Some(0)).unwrap().info().unwrap(), infos[0]);
    let cpu = Device::select(|info| Some(info.kind == DeviceKind::Cpu)).unwrap();
    assert_eq!(cpu.info().unwrap(), *infos.last().unwrap());
    assert_mentions(
        assert_fails!(Device::select(|_| None::<i32>), ErrorKind::NoSuitableDevice { .. }),
        &["CPU"],
    );
    assert!(Device::cuda(infos.len()).info().is_err());
    Targets::backends().gpus().run(|rig| {
        let info = rig.runtime().device_info();
        assert_eq!((info, info.kind), (&infos[rig.target.ordinal()], DeviceKind::Gpu));
        assert!(info.compute_capability >= Some((7, 5)));
    });
}

#[test]
fn queues_built_for_one_device_share_buffers() {
    if !is_child() {
        _ = Child::new().exits_with(0);
        return;
    }
    let (best, cpu) =
        (|| Queue::builder().device(Device::best()), || Queue::builder().device(Device::cpu()));
    for queues in [[cpu(), cpu().in_order(true)], [best(), Queue::builder()]] {
        let x = Buffer::zeroed(4);
        for queue in queues {
            queue.build().unwrap().parallel_for(4, |h| affine(2, 1, h.write(&x)));
        }
        assert_all(&x, 3);
    }
}

#[test]
fn the_pool_has_as_many_streams_as_asked_for() {
    Targets::all().only(|target| target.schedule == Schedule::Streams).simulated().for_each(
        |target| {
            let rig = Rig::with(target, Runtime::builder().streams(3));
            let stall = rig.simulator.stall("spin");
            let events: Vec<_> = (0..20).map(|_| rig.spin(1)).collect();
            assert_eq!(events[19].1.status(), Status::Running);
            drop(stall);
            rig.queue.wait().unwrap();
            assert_eq!(rig.counters().streams_used, 3);
        },
    );
    Targets::backends().for_each(|target| {
        for streams in [1, 12] {
            Rig::with(target, Runtime::builder().streams(streams)).assert_works();
        }
    });
    for streams in [0, 13] {
        assert_fails!(
            Runtime::builder().streams(streams).build(),
            ErrorKind::InvalidSetting { .. }
        );
    }
}

#[test]
fn an_in_order_queue_runs_unrelated_commands_in_turn_even_after_a_failure() {
    on_every_target(|rig| {
        let (queue, log) = (rig.queue_builder().in_order(true).build().unwrap(), Log::default());
        let (x, y) = (Buffer::zeroed(1), Buffer::zeroed(1));
        let gate = Gate::before_filling(&queue, &x, 1);
        let kernel = queue.fill(&y, 2);
        queue.submit(|h| log.append(h, 0));
        queue.submit(|h| h.host_task((), |()| panic!("on purpose")));
        queue.submit(|_| ());
        let graph = queue
            .record(|queue| (1..4).for_each(|entry| _ = queue.submit(|h| log.append(h, entry))));
        queue.replay(graph.as_ref().unwrap());
        rig.assert_works();
        assert_eq!(kernel.status(), Status::Submitted);
        gate.open();
        assert_mentions(queue.wait().unwrap_err(), &["on purpose"]);
        assert_eq!(log.take(), [0, 1, 2, 3]);
        // A graph keeps the order of the queue that it was recorded on.
        rig.queue.replay(&graph.unwrap()).wait().unwrap();
        assert_eq!(log.take(), [1, 2, 3]);
    });
}

#[test]
fn a_barrier_parts_its_own_queues_commands_and_no_others() {
    Targets::all().for_each(|target| {
        let rig = Rig::traced(target);
        let (queue, log) = (rig.runtime().queue(), Log::default());
        let (x, y) = (Buffer::zeroed(1), Buffer::zeroed(1));
        let gate = Gate::before_filling(&queue, &x, 1);
        queue.submit(|h| log.append(h, 0));
        let barrier = queue.barrier();
        queue.barrier();
        let kernel = queue.fill(&y, 2);
        queue.submit(|h| log.append(h, 3));
        rig.assert_works();
        assert_eq!((barrier.status(), kernel.status()), (Status::Submitted, Status::Submitted));
        gate.open();
        queue.wait().unwrap();
        assert_eq!((log.take(), read(&y)), (vec![0, 3], vec![2]));
        assert!(barrier.is_complete());
        assert_mentions(rig.runtime().task_graph().unwrap().to_dot(), &["barrier", "steelblue"]);
        assert_fails!(queue.record(|queue| _ = queue.barrier()), ErrorKind::NotRecordable { .. });
    });
}

#[test]
fn waiting_behind_a_barrier_for_ones_own_guard_is_an_error() {
    Targets::backends().run(|rig| {
        let (x, y) = (Buffer::zeroed(1), Buffer::zeroed(1));
        let guard = x.host_write().unwrap();
        rig.add(1, &x);
        rig.queue.barrier();
        assert_fails!(rig.add(1, &y).wait(), ErrorKind::Deadlock { .. });
        drop(guard);
        assert_all(&y, 1);
    });
}

#[test]
fn priorities_are_clamped_and_have_streams_of_their_own() {
    Targets::backends().for_each(|target| {
        let rig = Rig::traced(target);
        let priorities = rig.runtime().priorities();
        assert_eq!(*priorities.end() > 0, target.has_device_memory());
        let [low, high] = [i32::MIN, i32::MAX]
            .map(|priority| rig.queue_builder().priority(priority).build().unwrap());
        assert_eq!(low.priority()..=high.priority(), priorities);

        let x = Buffer::zeroed(4);
        let add = |queue: &Queue, name: &'static str, priority: Option<i32>| {
            queue.submit(|h| {
                h.name(name);
                h.parallel_for(4, affine(1, 1, h.write(&x)));
                priority.into_iter().for_each(|priority| h.priority(priority));
            })
        };
        for _ in 0..20 {
            add(&high, "urgent", None);
            add(&high, "ordinary", Some(-3));
            add(&low, "urgent", Some(1));
        }
        assert_all(&x, 60);
        let graph = rig.runtime().task_graph().unwrap();
        for step in graph
            .graph()
            .node_weights()
            .filter(|step| step.kind == anabranch::StepKind::Kernel && target.has_device_memory())
        {
            let (stream, dispatch) = step.stream.unwrap();
            assert_eq!(stream >= 10, step.name == "urgent");
            assert!(dispatch == Dispatch::Alone || step.name == "ordinary");
        }
    });
}

#[test]
fn urgent_work_does_not_queue_behind_a_full_pool() {
    Targets::backends().simulated().run(|rig| {
        let (x, _stall) = (Buffer::zeroed(1), rig.simulator.stall("spin"));
        (0..20).for_each(|_| _ = rig.spin(1));
        let urgent = rig.queue_builder().priority(1).build().unwrap();
        urgent.parallel_for(1, |h| affine(1, 1, h.write(&x))).wait().unwrap();
    });
}

#[test]
fn a_handler_gets_each_error_that_nobody_saw_once() {
    Targets::backends().run(|rig| {
        let (sender, errors) = mpsc::channel();
        let on_error =
            move |error: Error| sender.send(error.task_name().unwrap().to_owned()).unwrap();
        let queue = rig.queue_builder().on_error(on_error).build().unwrap();
        let fail = |name: &'static str, after: &Buffer<i32>| {
            queue.submit(|h| {
                h.name(name);
                h.host_task(h.read(after), |_| panic!("on purpose"));
            })
        };
        let x = Buffer::zeroed(1);
        fail("seen", &x).wait().unwrap_err();
        fail("reported", &x);
        queue.barrier().wait().unwrap();
        queue.report_errors().unwrap();
        fail("known at the drop", &x);
        queue.barrier().wait().unwrap();
        let gate = Gate::before_filling(&queue, &x, 1);
        fail("late", &x);
        drop(queue);
        assert_eq!(Vec::from_iter(errors.try_iter()), ["reported", "known at the drop"]);
        gate.open();
        assert_eq!(Vec::from_iter(errors), ["late"]);
        rig.runtime().shutdown().unwrap();
    });
}

#[test]
fn without_a_handler_unseen_errors_are_returned_once() {
    Targets::backends().run(|rig| {
        rig.panic_in("unseen", &Buffer::zeroed(1));
        rig.queue.barrier().wait().unwrap();
        assert_eq!(rig.queue.report_errors().unwrap_err().task_name(), Some("unseen"));
        rig.queue.report_errors().and(rig.queue.wait()).unwrap();
    });
}

#[test]
fn shortcuts_submit_what_their_names_say_from_the_callers_line() {
    on_every_target(|rig| {
        let (x, y, state) = (Buffer::zeroed([2, 3]), Buffer::zeroed([2, 3]), Buffer::zeroed(1));
        rig.queue.fill(&x, 3);
        rig.queue.parallel_for([2, 3], |h| affine(2, 1, h.write(&x)));
        rig.queue.copy(&x, &y);
        rig.queue.single_task(|h| spin(1, h.write(&state)));
        assert_eq!((read(&y), read(&state)), (vec![7; 6], vec![1]));
        let error = rig.queue.copy(&x.slice([0..1, 0..3]), &y).wait().unwrap_err();
        assert_mentions(error, &["length mismatch", "queues.rs"]);
        assert_fails!(rig.queue.wait(), ErrorKind::LengthMismatch { .. });
    });
}

#[test]
fn a_backlog_of_barriers_takes_time_in_proportion() {
    Targets::backends().only(|target| !target.has_device_memory()).run(|rig| {
        let x = Buffer::zeroed(1);
        let guard = x.host_write().unwrap();
        // Quadratic time would outlast the watchdog.
        for _ in 0..200_000 {
            rig.add(1, &x);
            rig.queue.barrier();
        }
        assert_fails!(rig.queue.wait(), ErrorKind::Deadlock { .. });
        drop(guard);
        assert_all(&x, 200_000);
    });
}
