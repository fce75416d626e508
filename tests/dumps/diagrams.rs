//! DOT and SVG show the same diagram, and Graphviz can draw the DOT.

use std::process::Command;

use anabranch::prelude::*;
use anabranch::{Drawing, TaskGraph};

use crate::programs::{
    AWKWARD_NAMES, awkward, diamond, on_simulator, output_of, recorded, skip, submit,
};
use crate::support::kernels::{accumulate, affine};
use crate::support::{Gate, assert_mentions, cpu_queue};

/// Our picture, and Graphviz's where it is installed.
fn pictures(tasks: &TaskGraph) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let [dot, svg] = ["tasks.dot", "tasks.svg"].map(|name| folder.path().join(name));
    [&dot, &svg].into_iter().for_each(|path| tasks.save(path).unwrap());
    let theirs = output_of(Command::new("dot").arg("-Tsvg").arg(dot));
    if theirs.is_none() {
        skip("DOT is not rendered, since Graphviz is not installed");
    }
    theirs.into_iter().chain([std::fs::read_to_string(svg).unwrap()]).collect()
}

/// Checks the numbers of boxes, arrows and loops, and that each picture has these words.
#[track_caller]
fn assert_shows(tasks: &TaskGraph, counts: [usize; 3], words: &[&str]) {
    for picture in pictures(tasks) {
        let count = |classes: [&str; 2]| {
            classes.map(|it| picture.matches(&format!("class=\"{it}\"")).count())
        };
        let found = [["node", "box"], ["edge", "arrow"], ["cluster", "loop"]].map(count);
        assert_eq!(found.map(|[theirs, ours]| theirs + ours), counts, "{}", tasks.to_dot());
        assert_mentions(picture.replace("&#160;", " "), words);
    }
}

#[test]
fn tasks_come_with_their_reasons_and_copies_and_without_implied_edges() {
    let tasks = on_simulator(diamond);
    let words = ["programs.rs:", "stream 0", "on the host", "RAW x[2..6]", "uploads x (32 B)"];
    assert_shows(&tasks, [5, 5, 0], &words);
    assert_shows(&tasks.drawn(Drawing::default().all_edges()), [5, 6, 0], &words);
}

#[test]
fn instructions_come_with_their_streams_and_waits() {
    let tasks = on_simulator(|queue| {
        let [x, left, right] = [8; 3].map(|len| Buffer::zeroed(len).named("b"));
        let gate = Gate::before_filling(queue, &x, 1);
        for side in [&left, &right] {
            submit(queue, "side", |h| h.parallel_for(8, accumulate(1, h.read(&x), h.write(side))));
        }
        submit(queue, "join", |h| h.parallel_for(8, accumulate(1, h.read(&left), h.write(&right))));
        queue.runtime().queue().wait().unwrap();
        gate.open();
    });
    let waits: usize = tasks.runs().iter().map(|run| run.waits.len()).sum();
    assert!(waits > 0 && waits as u64 == tasks.counters().waits);
    let tasks = tasks.drawn(Drawing::default().instructions());
    assert_eq!(tasks.to_dot().matches("\"wait").count(), waits);
    for picture in pictures(&tasks) {
        assert_mentions(
            picture,
            &["upload b[0..8]", "host worker 0", "stream 0", "stream 1", "wait"],
        );
    }
}

/// Two tasks in each round, each after the other.
fn rounds(queue: &Queue, [x, y]: &[Buffer<i32>; 2], rounds: usize) {
    for _ in 0..rounds {
        submit(queue, "there", |h| h.parallel_for(1, accumulate(0, h.read(x), h.write(y))));
        submit(queue, "back", |h| h.parallel_for(1, accumulate(0, h.read(y), h.write(x))));
    }
}

#[test]
fn loops_are_folded_unless_that_is_declined() {
    let (queue, buffers) = (cpu_queue(), ["x", "y"].map(|name| Buffer::zeroed(1).named(name)));
    let long = recorded(&queue, |queue| rounds(queue, &buffers, 2000));
    assert_shows(&long, [2, 2, 1], &["× 2,000", "RAW x", "WAR y"]);

    let nested = recorded(&queue, |queue| {
        for _ in 0..3 {
            queue.fill(&buffers[0], 0);
            rounds(queue, &buffers, 4);
        }
    });
    assert_shows(&nested, [3, 4, 2], &["× 3", "× 4"]);
    assert_shows(&nested.drawn(Drawing::default().unfolded()), [27, 26, 0], &[]);
}

#[test]
fn tasks_that_never_repeat_exactly_still_make_a_small_diagram() {
    let (queue, x) = (cpu_queue(), Buffer::zeroed(2000));
    let add = |name: &str, at: usize| {
        submit(&queue, name, |h| h.parallel_for(2, affine(1, 1, h.write(&x.slice(at..at + 2)))));
    };
    let sweep = recorded(&queue, |_| (0..1000).for_each(|at| add(&format!("part {at}"), at)));
    assert_shows(&sweep, [1, 0, 0], &["part 0, …  × 1,000", "in a chain", "whatever their data"]);

    let mut rng = fastrand::Rng::with_seed(3);
    let names = ["a", "b", "c"];
    let mixed = recorded(&queue, |_| (0..1500).for_each(|at| add(names[rng.usize(..3)], at)));
    assert_shows(&mixed, [3, 6, 0], &["Each box stands for all of one name"]);
    // Too large for the careful layout.
    let whole = mixed.drawn(Drawing::default().unfolded()).to_svg();
    assert_eq!(whole.matches("class=\"box\"").count(), 1500);
    assert!(!whole.contains("NaN"));
}

#[test]
fn awkward_names_stay_text() {
    let tasks = recorded(&cpu_queue(), awkward);
    let words =
        ["&lt;b&gt;&amp;amp;&lt;/b&gt;", "\\N \\G", "ends in \\", "矩阵乘法", "&lt;/script&gt;"];
    let names = AWKWARD_NAMES.len();
    assert_shows(&tasks, [names, names - 1, 0], &words);
    assert_shows(
        &tasks.clone().drawn(Drawing::default().instructions()),
        [names, names - 1, 0],
        &words,
    );
    for text in [tasks.to_dot(), tasks.to_svg()] {
        assert!(!text.contains(['\0', '\u{1b}', '\u{ffff}']));
    }
}

#[test]
fn an_empty_recording_is_an_empty_diagram() {
    assert_shows(&TaskGraph::default(), [0; 3], &[]);
}
