//! The Chrome trace keeps the rules that Perfetto's importer has.

use std::collections::{BTreeMap, BTreeSet};

use anabranch::TaskGraph;
use serde_json::Value;

use crate::programs::{AWKWARD_NAMES, awkward, diamond, on_simulator, recorded, replays};
use crate::support::{Targets, cpu_queue};

struct Imported {
    /// By name.
    slices: BTreeMap<String, Value>,
    /// The names of the slices at their ends.
    arrows: BTreeSet<[String; 2]>,
}

/// Checks that slices are on named threads and do not overlap, and that arrows have a slice at each
/// end and lead forwards.
fn import(tasks: &TaskGraph) -> Imported {
    let trace: Value = serde_json::from_str(&tasks.to_chrome_trace()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let with = |phase: &'static str| events.iter().filter(move |event| event["ph"] == phase);
    let name = |event: &Value| event["name"].as_str().unwrap().to_owned();
    let start = |event: &Value| event["ts"].as_f64().unwrap();
    let end = |event: &Value| start(event) + event["dur"].as_f64().unwrap();
    let share_thread = |a: &Value, b: &Value| (&a["pid"], &a["tid"]) == (&b["pid"], &b["tid"]);
    let open_at = |event: &Value| {
        let is_open =
            |it: &&Value| share_thread(it, event) && (start(it)..=end(it)).contains(&start(event));
        let open = Vec::from_iter(with("X").filter(is_open));
        assert_eq!(open.len(), 1, "{event} is within {open:?}");
        name(open[0])
    };
    for slice in with("X") {
        assert!(with("M").any(|it| it["name"] == "thread_name" && share_thread(it, slice)));
        assert!(with("M").any(|it| it["name"] == "process_name" && it["pid"] == slice["pid"]));
        open_at(slice);
    }
    assert_eq!(with("X").count(), tasks.runs().len());
    let arrows = with("s").map(|tail| {
        let is_its_head =
            |head: &&Value| ["id", "cat", "name"].iter().all(|key| head[key] == tail[key]);
        let [head] = Vec::from_iter(with("f").filter(is_its_head))[..] else { panic!("{tail}") };
        assert!(head["bp"] == "e" && start(tail) < start(head));
        [tail, head].map(open_at)
    });
    Imported {
        arrows: arrows.collect(),
        slices: with("X").map(|it| (name(it), it.clone())).collect(),
    }
}

#[test]
fn dependencies_are_arrows_between_slices_with_or_without_times() {
    Targets::backends().only(|target| !target.is_gpu()).run(|rig| {
        for (is_timed, times) in [(true, "measured"), (false, "not measured")] {
            let trace = rig.runtime().trace().timed(is_timed).start().unwrap();
            diamond(&rig.queue);
            rig.queue.wait().unwrap();
            let Imported { slices, arrows } = import(&trace.finish().unwrap());
            assert!(arrows.iter().any(|[from, to]| from.contains("top") && to == "right"));
            assert!(arrows.iter().any(|[from, to]| from == "right" && to.contains("bottom")));
            assert_eq!(slices["right"]["args"]["times"], times);
            assert_eq!(
                slices["right"]["args"]["steps"][0]["accessors"],
                "Read x[2..6], Write r[0..8]"
            );
        }
    });
}

#[test]
fn a_replay_is_one_slice_that_says_how_it_was_timed() {
    let slices = import(&on_simulator(|queue| _ = replays(queue))).slices;
    let arguments = &slices["graph replay of 40: link"]["args"];
    assert_eq!(arguments["times"], "measured as a whole, not for each step");
}

#[test]
fn guards_that_overlap_get_threads_of_their_own() {
    let tasks = on_simulator(|queue| {
        let x = replays(queue);
        let (first, second) = (x.host_read().unwrap(), x.host_read().unwrap());
        drop(first);
        drop(second);
    });
    assert!(import(&tasks).slices.contains_key("host_read x"));
}

#[test]
fn awkward_names_stay_text() {
    let tasks = recorded(&cpu_queue(), awkward);
    assert!(
        !tasks.to_chrome_trace().contains(r#"\\""#),
        "Perfetto would miss the end of this string"
    );
    let slices = import(&tasks).slices;
    assert!(AWKWARD_NAMES.iter().all(|&name| slices.contains_key(name)));
}
