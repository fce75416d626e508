//! A command that fails as it runs marks what it should have written, and unrelated work goes on.

use std::sync::mpsc;

use anabranch::Fault;
use anabranch::prelude::*;

use crate::support::kernels::{accumulate, add_element};
use crate::support::{
    Gate, Rig, Targets, assert_all, assert_fails, assert_mentions, eventually, on_every_target,
    read,
};

#[test]
fn a_panic_stops_its_dependants_until_the_data_is_overwritten() {
    on_every_target(|rig| {
        let ([x, y], (sender, receiver)) = ([4, 4].map(Buffer::zeroed), mpsc::channel());
        let (a, line) = (rig.panic_in("A", &x), line!());
        let b = rig.queue.submit(|h| h.host_task(h.read(&x), move |_| sender.send(()).unwrap()));
        rig.fill(&y, 5);
        for result in
            [a.wait(), b.wait(), rig.queue.wait(), x.host_read().map(drop), x.clear_error()]
        {
            let error = assert_fails!(result, ErrorKind::Panicked { .. });
            assert_eq!((error.task_name(), error.location().unwrap().line()), (Some("A"), line));
            assert_mentions(error, &["A gives up"]);
        }
        assert!(receiver.recv().is_err(), "the dependant ran");
        assert_all(&y, 5);

        rig.fill(&x.slice(..3), 1);
        assert_all(&x.slice(..3), 1);
        assert_fails!(x.host_read(), ErrorKind::Panicked { .. });
        rig.fill(&x.slice(3..), 1);
        assert_all(&x, 1);
        rig.assert_works();
    });
}

#[test]
fn an_index_out_of_bounds_fails_its_task_and_those_that_need_it() {
    on_every_target(|rig| {
        let (table, [x, y]) = (Buffer::from(vec![1, 2, 3]), [4, 2].map(Buffer::zeroed));
        let faulty = rig.slowly(|h| {
            h.parallel_for(2, add_element(3, h.read(&table), h.write(&x.slice(..2))));
        });
        let dependant = rig.accumulate(1, &x.slice(..2), &y);
        rig.add_element(&table, 2, &x.slice(2..));
        for result in [faulty.wait(), dependant.wait(), y.host_read().map(drop), rig.queue.wait()] {
            let error =
                assert_fails!(result, ErrorKind::Fault(Fault::OutOfBounds { index: 3, len: 3 }));
            assert_eq!(error.task_name(), Some("add_element"));
        }
        assert_all(&x.slice(2..), 3);
        assert_eq!(read(&table), [1, 2, 3]);
        rig.assert_works();
    });
}

#[test]
fn a_slice_is_bounded_by_its_accessor_not_by_its_buffer() {
    on_every_target(|rig| {
        let event = rig.add_element(&Buffer::zeroed(10).slice(2..4), 2, &Buffer::zeroed(1));
        assert_fails!(event.wait(), ErrorKind::Fault(Fault::OutOfBounds { index: 2, len: 2 }));
    });
}

#[test]
fn a_fault_in_one_chunk_of_a_large_launch_fails_all_of_it() {
    #[kernel]
    fn invert(x: &mut i32) {
        *x = 100 / *x;
    }
    on_every_target(|rig| {
        let x = Buffer::from((0..1 << 21).rev().collect::<Vec<i32>>());
        let event = rig.queue.submit(|h| h.parallel_for(x.len(), invert(h.read_write(&x))));
        let error = assert_fails!(event.wait(), ErrorKind::Fault(Fault::Division));
        assert_eq!(error.task_name(), Some("invert"));
        assert_fails!(x.slice(..1).host_read(), ErrorKind::Fault(Fault::Division));
        assert_eq!(rig.counters().chunked_launches, u64::from(rig.target.has_device_memory()));
    });
}

#[test]
fn a_queue_reports_each_of_its_own_failures_once() {
    on_every_target(|rig| {
        let other = rig.runtime().queue();
        for name in ["first", "second"] {
            rig.panic_in(name, &Buffer::zeroed(1));
        }
        other.wait().unwrap();
        let error = rig.queue.wait().unwrap_err();
        assert_eq!(error.others().len(), 1);
        assert_mentions(error, &["first gives up", "second gives up"]);
        rig.queue.wait().unwrap();
    });
}

#[test]
fn shutdown_returns_the_failures_that_nobody_saw() {
    on_every_target(|rig| {
        rig.panic_in("seen", &Buffer::zeroed(1)).wait().unwrap_err();
        rig.panic_in("unseen", &Buffer::zeroed(1));
        let error = rig.runtime().shutdown().unwrap_err();
        assert_eq!((error.task_name(), error.others().len()), (Some("unseen"), 0));
    });
}

#[test]
fn a_failure_outlives_its_queue_its_buffer_and_its_event() {
    on_every_target(|rig| {
        let (queue, x) = (rig.runtime().queue(), Buffer::zeroed(1));
        let gate = Gate::before_filling(&queue, &x, 1);
        queue.submit(|h| h.host_task(h.write(&x), |_| panic!("an orphan")));
        drop((queue, x, gate));
        rig.assert_works();
        assert_mentions(rig.runtime().shutdown().unwrap_err(), &["an orphan"]);
    });
}

#[test]
fn a_failure_that_nobody_saw_is_not_lost_among_many_that_were_seen() {
    on_every_target(|rig| {
        let refuse = || rig.accumulate(1, &Buffer::zeroed(1), &Buffer::zeroed(2));
        let events: Vec<_> = (0..17).map(|_| refuse()).collect();
        eventually(|| events.iter().all(Event::is_complete));
        events[..16].iter().for_each(|event| drop(event.wait().unwrap_err()));
        assert_fails!(rig.runtime().shutdown(), ErrorKind::LengthMismatch { .. });
    });
}

#[test]
fn a_task_that_cannot_have_its_memory_fails_and_leaves_its_inputs_whole() {
    const LIMIT: usize = 8 << 20;
    Targets::all().with_device_memory().for_each(|target| {
        let rig = Rig::with(target, Runtime::builder().device_memory_limit(LIMIT));
        let (x, huge) = (Buffer::from(vec![1; 1000]), Buffer::<i32>::zeroed(LIMIT));
        rig.add(1, &x);
        let part = Buffer::zeroed(1000);
        rig.queue.submit(|h| {
            h.read(&huge);
            h.parallel_for(1000, accumulate(1, h.read(&x), h.write(&part)))
        });
        let error =
            assert_fails!(rig.queue.wait(), ErrorKind::OutOfMemory { available: 0..=LIMIT, .. });
        assert_mentions(error, &["accumulate", &(4 * LIMIT + 8000).to_string()]);
        rig.add(1, &x);
        assert_all(&x, 3);
        part.clear_error().unwrap();
        assert_all(&part, 0);
    });
}
