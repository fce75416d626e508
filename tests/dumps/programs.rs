//! Small programs to record, and ways to look at the result.

use std::io::ErrorKind::NotFound;
use std::process::Command;

use anabranch::prelude::*;
use anabranch::{Run, Simulator, Step, TaskGraph};

use crate::support::kernels::{accumulate, affine};
use crate::support::{assert_all, say};

pub(crate) const AWKWARD_NAMES: [&str; 10] = [
    "\" ]; 7 -> 8; [\"",
    "ends in \\",
    "<b>&amp;</b>",
    "\\N \\G",
    "two\nlines",
    "\0\u{1b}\u{2028}\u{ffff}",
    "}",
    "</script><script>document.title = 'run'</script>",
    "<!--<script>]]>",
    "矩阵乘法 '𝑥'",
];

pub(crate) fn simulated(simulator: &Simulator) -> Queue {
    Runtime::builder().device(Device::simulated(simulator)).build().unwrap().queue()
}

/// Records a program, with times, until all that it submitted is done.
pub(crate) fn recorded(queue: &Queue, program: impl FnOnce(&Queue)) -> TaskGraph {
    let trace = queue.runtime().trace().start().unwrap();
    program(queue);
    _ = queue.wait();
    trace.finish().unwrap()
}

pub(crate) fn on_simulator(program: impl FnOnce(&Queue)) -> TaskGraph {
    recorded(&simulated(&Simulator::new(1)), program)
}

#[track_caller]
pub(crate) fn submit(
    queue: &Queue,
    name: &str,
    describe: impl for<'h> FnOnce(&Handler<'h>),
) -> Event {
    queue.submit(|h| {
        h.name(name.to_owned());
        describe(h);
    })
}

/// `top`, then `left` on the device beside `right` on the host, then `bottom`, which also reads
/// what `top` wrote.
pub(crate) fn diamond(queue: &Queue) {
    let x = Buffer::from(vec![1; 8]).named("x");
    let [left, right] = ["l", "r"].map(|name| Buffer::zeroed(8).named(name));
    submit(queue, "top", |h| h.parallel_for(8, affine(1, 1, h.write(&x))));
    submit(queue, "left", |h| h.parallel_for(8, accumulate(1, h.read(&x), h.write(&left))));
    submit(queue, "right", |h| {
        h.host_task((h.read(&x.slice(2..6)), h.write(&right)), |(x, right)| right.fill(x[0]));
    });
    submit(queue, "bottom", |h| {
        h.read(&x);
        h.parallel_for(8, accumulate(1, h.read(&right), h.write(&left)));
    });
    assert_all(&left, 4);
}

/// A chain with one task for each awkward name, on a buffer that has them all.
pub(crate) fn awkward(queue: &Queue) {
    let x = Buffer::from(vec![0]).named(AWKWARD_NAMES.concat());
    for name in AWKWARD_NAMES {
        submit(queue, name, |h| h.host_task(h.write(&x), |x| x[0] += 1));
    }
}

/// Launches named `link`, each of which adds one to a buffer of one element.
pub(crate) fn record_chain(queue: &Queue, x: &Buffer<i32>, links: usize) -> Graph {
    let link = |q: &Queue| _ = submit(q, "link", |h| h.parallel_for(1, affine(1, 1, h.write(x))));
    queue.record(|q| (0..links).for_each(|_| link(q))).unwrap()
}

/// A graph of 40 launches, replayed until it goes to the device as one. Returns its result.
pub(crate) fn replays(queue: &Queue) -> Buffer<i32> {
    let x = Buffer::zeroed(1).named("x");
    let graph = record_chain(queue, &x, 40);
    (0..3).for_each(|_| queue.replay(&graph).wait().unwrap());
    x
}

/// `long` holds the only stream while the independent `short` is issued.
pub(crate) fn on_one_stream() -> TaskGraph {
    let simulator = Simulator::new(1).streams(1);
    recorded(&simulated(&simulator), |queue| {
        let ([x, y], stall) = ([1; 2].map(Buffer::zeroed), simulator.stall("affine"));
        let input = Buffer::zeroed(1);
        submit(queue, "long", |h| h.parallel_for(1, affine(1, 1, h.write(&x))));
        submit(queue, "short", |h| h.parallel_for(1, accumulate(1, h.read(&input), h.write(&y))));
        crate::support::eventually(|| queue.runtime().counters().launches == 2);
        std::thread::sleep(std::time::Duration::from_millis(30));
        drop(stall);
    })
}

#[track_caller]
pub(crate) fn step<'a>(tasks: &'a TaskGraph, name: &str) -> &'a Step {
    let found = tasks.graph().node_weights().find(|step| step.name == name);
    found.unwrap_or_else(|| panic!("no step is named {name}"))
}

#[track_caller]
pub(crate) fn run<'a>(tasks: &'a TaskGraph, name: &str) -> &'a Run {
    &tasks.runs()[step(tasks, name).run.expect("it has a run")]
}

/// Says that a test is skipped. CI installs everything, so there that is a failure.
pub(crate) fn skip(what: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{what}");
    say(&format!("SKIPPED: {what}"));
}

/// A program's standard output, or `None` where it is not installed.
#[track_caller]
pub(crate) fn output_of(command: &mut Command) -> Option<String> {
    let output = command.output();
    if output.as_ref().is_err_and(|error| error.kind() == NotFound) {
        return None;
    }
    let output = output.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{stdout}{stderr}");
    Some(stdout)
}
