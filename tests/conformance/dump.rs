//! The recorded graph and its DOT form say what ran, where, and why in that order.

use std::io::ErrorKind::NotFound;
use std::process::Command;

use anabranch::prelude::*;
use anabranch::{Hazard, StepKind, TaskGraph};

use crate::support::kernels::affine;
use crate::support::{
    Child, Rig, Targets, assert_all, assert_fails, assert_mentions, is_child, say,
};

/// A program with each kind of hazard. `after_each` sets its pace.
fn submit_hazards(queue: &Queue, after_each: impl Fn(Event)) {
    let [x, y] = ["x", "y"].map(|name| Buffer::from(vec![1; 8]).named(name));
    let named = |name: &'static str, describe: &dyn Fn(&Handler<'_>)| {
        after_each(queue.submit(|h| {
            h.name(name);
            describe(h);
        }));
    };
    named("produce", &|h| h.parallel_for(8, affine(1, 1, h.write(&x))));
    named("consume", &|h| h.copy(h.read(&x.slice(2..6)), h.write(&y.slice(..4))));
    named("recycle", &|h| h.fill(h.write(&x.slice(4..6)), 0));
    named("replace", &|h| h.host_task(h.discard_write(&y), |y| y.fill(5)));
    assert_all(&y, 5);
    assert_all(&x.slice(..4), 2);
    queue.wait().unwrap();
}

/// What Graphviz draws, or `None` where it is not installed.
fn render(tasks: &TaskGraph) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tasks.dot");
    tasks.save(&path).unwrap();
    let output = Command::new("dot").arg("-Tsvg").arg(path).output();
    if output.as_ref().is_err_and(|error| error.kind() == NotFound) {
        say("SKIPPED: a dump is not rendered, since Graphviz is not installed");
        return None;
    }
    let output = output.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Some(String::from_utf8(output.stdout).unwrap())
}

#[test]
fn each_edge_has_its_hazard_buffer_and_range_whatever_the_timing() {
    Targets::all().for_each(|target| {
        for waits in [false, true] {
            let rig = Rig::traced(target);
            submit_hazards(&rig.queue, |event| assert!(!waits || event.wait().is_ok()));
            let steps = rig.steps();
            assert_eq!(
                steps.hazards("produce", "consume"),
                [(Hazard::ReadAfterWrite, "x[2..6]".into())]
            );
            assert_eq!(
                steps.hazards("consume", "recycle"),
                [(Hazard::WriteAfterRead, "x[4..6]".into())]
            );
            assert_eq!(
                steps.hazards("consume", "replace"),
                [(Hazard::WriteAfterWrite, "y[0..4]".into())]
            );
            assert!(!steps.precedes("recycle", "replace"));
        }
    });
}

#[test]
fn the_dot_form_shows_tasks_copies_streams_and_reasons() {
    Targets::backends().for_each(|target| {
        let rig = Rig::traced(target);
        submit_hazards(&rig.queue, drop);
        let steps = rig.steps();
        let mut shown = vec![
            "produce",
            "stream 0",
            "host",
            "RAW x[2..6]",
            "WAR x[4..6]",
            "WAW y[0..4]",
            file!(),
        ];
        if target.has_device_memory() {
            shown.extend(["upload x[0..8]", "download x[0..4]"]);
            assert!(steps.precedes("x[0..8]", "produce") && steps.precedes("produce", "x[0..4]"));
        }
        assert_eq!(steps.count(StepKind::Upload), usize::from(target.has_device_memory()));
        assert_mentions(steps.0.to_dot(), &shown);
        render(&steps.0).into_iter().for_each(|picture| assert_mentions(picture, &shown));
    });
}

#[test]
fn names_that_look_like_dot_stay_text() {
    const NAMES: [&str; 6] =
        ["\" ]; 7 -> 8; [\"", "ends in \\", "<b>&amp;</b>", "\\N \\G", "two\nlines \0\u{1b}", "}"];
    let runtime = Runtime::builder().device(Device::cpu()).trace(true).build().unwrap();
    let (queue, x) = (runtime.queue(), Buffer::<i32>::zeroed(1).named(NAMES.concat()));
    for name in NAMES {
        queue.submit(|h| {
            h.name(name);
            h.write(&x);
        });
    }
    queue.wait().unwrap();
    let tasks = runtime.task_graph().unwrap();
    assert_mentions(tasks.to_dot(), &[r#""\" ]; 7 -> 8; [\""#, r"ends in \\"]);
    assert!(!tasks.to_dot().contains(['\0', '\u{1b}']));
    if let Some(picture) = render(&tasks) {
        let count = |class| picture.matches(&format!("class=\"{class}\"")).count();
        assert_eq!((count("node"), count("edge")), (NAMES.len() + 1, NAMES.len() - 1));
        assert_mentions(picture, &["&lt;b&gt;&amp;amp;&lt;/b&gt;", "\\N \\G", "ends in \\<"]);
    }
}

#[test]
fn saving_to_an_unknown_format_or_a_missing_folder_is_an_error() {
    let (folder, tasks) = (tempfile::tempdir().unwrap(), TaskGraph::default());
    assert_fails!(tasks.save(folder.path().join("tasks.txt")), ErrorKind::InvalidSetting { .. });
    assert_fails!(tasks.save(folder.path().join("missing/tasks.dot")), ErrorKind::Io { .. });
}

#[test]
fn the_dump_variable_writes_the_graph_at_exit() {
    if is_child() {
        return submit_hazards(&Queue::new().unwrap(), drop);
    }
    Targets::backends().for_each(|target| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run.dot");
        Child::on(target.backend).env("ANABRANCH_DUMP", &path).exits_with(0);
        assert_mentions(
            std::fs::read_to_string(path).unwrap(),
            &["digraph", "replace", "RAW x[2..6]"],
        );
    });
}
