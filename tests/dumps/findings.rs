//! Each finding comes when its mistake is made, and not otherwise.

use std::time::Duration;

use anabranch::TaskGraph;
use anabranch::prelude::*;

use crate::programs::{diamond, on_one_stream, on_simulator, record_chain, recorded, submit};
use crate::support::kernels::affine;
use crate::support::{Gate, assert_mentions, cpu_queue};

#[kernel]
fn double(x: &i32, y: &mut i32) {
    *y = 2 * *x;
}

#[kernel]
fn double_if_odd(x: &i32, y: &mut i32) {
    if *x % 2 == 0 {
        return;
    }
    *y = 2 * *x;
}

/// Without those that a busy machine can bring about.
fn texts(tasks: &TaskGraph) -> Vec<String> {
    let texts = tasks.findings().into_iter().map(|finding| finding.text);
    texts
        .filter(|text| !text.contains("The host spent") && !text.contains("stream order"))
        .collect()
}

#[track_caller]
fn assert_finds(tasks: &TaskGraph, words: &[&str]) {
    let texts = texts(tasks);
    assert_eq!(texts.len(), usize::from(!words.is_empty()), "{texts:?}");
    assert_mentions(texts.concat(), words);
}

/// Runs a program on two buffers whose data is on the host.
fn with_buffers(program: impl FnOnce(&Queue, &Buffer<i32>, &Buffer<i32>)) -> TaskGraph {
    let [x, y] = ["x", "y"].map(|name| Buffer::from(vec![1; 256]).named(name));
    on_simulator(|queue| program(queue, &x, &y))
}

#[test]
fn an_upload_that_is_wholly_overwritten_is_found() {
    let tasks = with_buffers(|q, x, y| {
        _ = q.submit(|h| h.parallel_for(256, double(h.read(x), h.write(y))))
    });
    assert_finds(
        &tasks,
        &["y was uploaded and then wholly overwritten: use discard_write", "1 KiB"],
    );
    assert_eq!(tasks.graph()[tasks.findings()[0].step].name, "double");

    let prefetched = with_buffers(|q, _, y| {
        q.submit(|h| _ = h.read(y));
        q.fill(y, 0);
    });
    assert_finds(&prefetched, &["y was uploaded and then wholly overwritten: drop the prefetch"]);
}

#[test]
fn uploads_that_are_needed_are_not_blamed() {
    type Program = fn(&Queue, &Buffer<i32>, &Buffer<i32>) -> Event;
    let programs: [Program; 5] = [
        |q, x, y| q.submit(|h| h.parallel_for(256, double(h.read(x), h.discard_write(y)))),
        |q, x, y| q.submit(|h| h.parallel_for(256, double_if_odd(h.read(x), h.write(y)))),
        |q, x, _| q.submit(|h| h.parallel_for(256, affine(2, 0, h.write(x)))),
        |q, x, _| q.memcpy(&q.malloc_device(256).unwrap(), x),
        |q, _, y| {
            q.submit(|h| _ = h.read(y));
            q.fill(&y.slice(..8), 0)
        },
    ];
    for program in programs {
        assert_finds(&with_buffers(|q, x, y| _ = program(q, x, y)), &[]);
    }
    assert_finds(&on_simulator(diamond), &[]);
}

#[test]
fn data_that_goes_back_and_forth_is_found() {
    let tasks = with_buffers(|q, x, _| {
        for _ in 0..5 {
            q.submit(|h| h.parallel_for(256, affine(1, 1, h.write(x))));
            x.host_write().unwrap()[0] = 0;
        }
    });
    assert_finds(&tasks, &["x went to the device and back", "5 KiB", "findings.rs:"]);
}

#[test]
fn a_wait_after_every_task_is_found() {
    let tasks = with_buffers(|q, x, _| {
        for _ in 0..40 {
            q.submit(|h| h.parallel_for(256, affine(1, 1, h.write(x))));
            q.wait().unwrap();
        }
    });
    assert_finds(&tasks, &["waited 40 times at findings.rs:"]);
}

#[test]
fn kernels_that_take_less_than_their_launch_are_found_unless_they_are_batched() {
    for (schedule, is_found) in [(Schedule::Streams, true), (Schedule::Auto, false)] {
        let runtime = Runtime::builder().device(Device::null()).schedule(schedule).build().unwrap();
        let (queue, x) = (runtime.queue(), Buffer::zeroed(1));
        let graph = record_chain(&queue, &x, 200);
        queue.replay(&graph).wait().unwrap();
        let tasks = recorded(&queue, |queue| _ = queue.replay(&graph));
        assert_finds(&tasks, if is_found { &["The device waits for the host"] } else { &[] });
    }
}

#[test]
fn a_failure_is_found_once_with_what_it_stopped() {
    let tasks = with_buffers(|q, x, _| {
        submit(q, "faulty", |h| h.host_task(h.write(x), |_| panic!("no luck")));
        q.submit(|h| h.parallel_for(256, affine(1, 1, h.write(x))));
    });
    assert_finds(&tasks, &["faulty", "no luck", "stopped 1 step more"]);
}

#[test]
fn a_wait_for_nothing_but_stream_order_is_found() {
    let texts = Vec::from_iter(on_one_stream().findings().into_iter().map(|finding| finding.text));
    assert_mentions(texts.concat(), &["`short`", "only for stream order"]);
}

#[test]
fn waits_for_reuse_or_order_alone_are_found() {
    for (is_ordered, words) in [(false, "only to reuse x"), (true, "only because of depends_on")] {
        let tasks = recorded(&cpu_queue(), |queue| {
            let [x, y] = ["x", "y"].map(|name| Buffer::zeroed(1).named(name));
            let gate = Gate::before_filling(queue, &x, 1);
            let slow = queue.submit(|h| {
                h.host_task(h.read(&x), |_| std::thread::sleep(Duration::from_millis(40)))
            });
            submit(queue, "next", |h| {
                if is_ordered {
                    h.depends_on(&slow);
                }
                h.host_task(h.discard_write(if is_ordered { &y } else { &x }), |_| ());
            });
            gate.open();
        });
        assert_finds(&tasks, &["`next`", words]);
    }
}
