//! Dumps of an unchanged program, however it ends, and paths that cannot be dumped to.

use std::fs::read_to_string;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anabranch::TaskGraph;
use anabranch::prelude::*;

use crate::programs::diamond;
use crate::support::{
    Backend, Child, Gate, Targets, assert_fails, assert_mentions, cpu_queue, is_child,
};

/// What a child leaves in its dump.
fn dump_of(child: Child, file: &str, code: i32) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(file);
    child.env("ANABRANCH_DUMP", &path).exits_with(code);
    read_to_string(path).unwrap()
}

#[test]
fn the_extension_picks_the_format_and_options_the_content() {
    if is_child() {
        return diamond(&Queue::new().unwrap());
    }
    Targets::backends().for_each(|target| {
        for (file, options, words) in [
            ("run.html", "", ["<!doctype html>", "\"timed\":true"]),
            ("run.HTML", "untimed, limit=100", ["<!doctype html>", "\"timed\":false"]),
            ("run.json", "", ["traceEvents", "\"times\":\"measured\""]),
            ("run.svg", "", ["<svg", "RAW x[2..6]"]),
            ("run.dot", "", ["digraph", "on the host"]),
            ("run.dot", "instructions,all-edges,unfolded", ["digraph", "host worker 0"]),
        ] {
            let dump =
                dump_of(Child::on(target.backend).env("ANABRANCH_DUMP_OPTIONS", options), file, 0);
            assert_mentions(dump, &[words[0], words[1], "bottom"]);
        }
    });
}

#[test]
fn a_dump_is_written_however_the_program_ends() {
    if is_child() {
        let (queue, x) = (Runtime::builder().build().unwrap().queue(), Buffer::zeroed(1));
        diamond(&queue);
        queue.submit(|h| h.host_task(h.write(&x), |_| panic!("no luck"))).wait().unwrap_err();
        let _never_opened = Gate::before_filling(&queue, &Buffer::zeroed(1), 1);
        queue.fill(&x, 1);
        match &*std::env::var("ENDING").unwrap() {
            "panic" => panic!("the program gives up"),
            _ => std::process::exit(3),
        }
    }
    Targets::backends().for_each(|target| {
        for (ending, code) in [("panic", 101), ("exit", 3)] {
            let dump = dump_of(Child::on(target.backend).env("ENDING", ending), "run.html", code);
            assert_mentions(dump, &["bottom", "no luck", "\"gate\""]);
        }
    });
}

#[test]
fn other_runtimes_and_ranks_write_beside_the_first() {
    if is_child() {
        let _first = cpu_queue();
        return diamond(&cpu_queue());
    }
    let folder = tempfile::tempdir().unwrap();
    for (rank, files) in
        [("0", ["run.dot", "run.2.dot"]), ("3", ["run.rank3.dot", "run.rank3.2.dot"])]
    {
        let child = Child::new().env("ANABRANCH_DUMP", folder.path().join("run.dot"));
        child.env("OMPI_COMM_WORLD_RANK", rank).exits_with(0);
        let dumps = files.map(|file| read_to_string(folder.path().join(file)).unwrap());
        assert_eq!(dumps.map(|dump| dump.contains("bottom")), [false, true]);
    }
}

#[test]
fn a_bad_path_or_option_is_an_error_at_start_up() {
    if is_child() {
        return eprintln!("{}", Queue::new().unwrap_err());
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("folder.svg")).unwrap();
    for (file, options, words) in [
        ("run.png", "", ["run.png", ".html, .json, .dot or .svg"]),
        ("run", "", ["run", ".html, .json, .dot or .svg"]),
        ("missing/run.html", "", ["cannot write", "run.html"]),
        ("folder.svg", "", ["cannot write", "folder.svg"]),
        ("run.dot", "limit=many", ["\"limit=many\"", "limit=N"]),
    ] {
        let child = Child::on(Backend::Cpu).env("ANABRANCH_DUMP", folder.path().join(file));
        assert_mentions(child.env("ANABRANCH_DUMP_OPTIONS", options).exits_with(0), &words);
    }
}

#[test]
fn a_region_checks_its_path_at_once_and_is_dumped_by_a_panic_too() {
    let (folder, queue) = (tempfile::tempdir().unwrap(), cpu_queue());
    let start = |file| queue.runtime().trace().dump(folder.path().join(file)).start();
    assert_fails!(start("step.txt"), ErrorKind::InvalidSetting { .. });
    assert_fails!(start("missing/step.dot"), ErrorKind::Io { .. });
    assert_fails!(
        TaskGraph::default().save(folder.path().join("step.txt")),
        ErrorKind::InvalidSetting { .. }
    );

    let region = || {
        let _trace = start("step.dot").unwrap();
        diamond(&queue);
        panic!("the region gives up");
    };
    assert!(catch_unwind(AssertUnwindSafe(region)).is_err());
    assert_mentions(read_to_string(folder.path().join("step.dot")).unwrap(), &["bottom"]);

    let trace = start("late.dot").unwrap();
    folder.close().unwrap();
    assert_fails!(trace.finish(), ErrorKind::Io { .. });
}
