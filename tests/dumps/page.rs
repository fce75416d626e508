//! Writes pages, and has `browser/page.test.js` use them in headless Chromium.

use std::path::Path;
use std::process::Command;

use anabranch::prelude::*;
use anabranch::{Drawing, TaskGraph};

use crate::programs::{
    AWKWARD_NAMES, awkward, diamond, on_one_stream, on_simulator, output_of, recorded, replays,
    skip, submit,
};
use crate::support::cpu_queue;
use crate::support::kernels::accumulate;

/// 100,000 tasks in no pattern, each a call of its own, which is the most for a page to hold.
fn large() -> TaskGraph {
    let runtime = Runtime::builder().device(Device::null()).schedule(Schedule::Streams).build();
    let buffers = Vec::from_iter((0..64).map(|it| Buffer::zeroed(1).named(format!("b{it}"))));
    let mut rng = fastrand::Rng::with_seed(1);
    recorded(&runtime.unwrap().queue(), |queue| {
        for task in 0..100_000 {
            let (from, name) = (rng.usize(..64), ["mix", "stir", "shake"][rng.usize(..3)]);
            let [x, y] = [from, (from + rng.usize(1..64)) % 64].map(|it| &buffers[it]);
            submit(queue, &format!("{name} {task}"), |h| {
                h.parallel_for(1, accumulate(1, h.read(x), h.write(y)))
            });
        }
    })
}

fn untimed() -> TaskGraph {
    let queue = Runtime::builder().device(Device::cpu()).trace(true).build().unwrap().queue();
    diamond(&queue);
    // A page ignores this.
    queue.runtime().task_graph().unwrap().drawn(Drawing::default().instructions())
}

#[test]
fn the_page_works_in_chromium() {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/dumps/browser");
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let chromium =
        std::env::split_paths(&folders).map(|it| it.join("chromium")).find(|it| it.is_file());
    let Some(chromium) = chromium else {
        return skip("the page is not tested in a browser, since Chromium is not installed");
    };
    if !tests.join("node_modules").exists() {
        return skip(
            "the page is not tested in a browser before `npm ci --prefix tests/dumps/browser`",
        );
    }
    let folder = tempfile::tempdir().unwrap();
    let names = recorded(&cpu_queue(), awkward);
    names.save(folder.path().join("awkward.svg")).unwrap();
    for (name, tasks) in [
        ("diamond", on_simulator(diamond)),
        ("replays", on_simulator(|queue| _ = replays(queue))),
        ("one-stream", on_one_stream()),
        ("awkward", names),
        ("untimed", untimed()),
        ("empty", TaskGraph::default()),
        ("large", large()),
    ] {
        tasks.save(folder.path().join(name).with_extension("html")).unwrap();
    }
    let mut node = Command::new("node");
    node.arg(tests.join("page.test.js")).env("PAGES", folder.path()).env("CHROMIUM", chromium);
    match output_of(node.env("NAMES", serde_json::to_string(&AWKWARD_NAMES).unwrap())) {
        Some(report) => println!("{report}"),
        None => skip("the page is not tested in a browser, since Node is not installed"),
    }
}
