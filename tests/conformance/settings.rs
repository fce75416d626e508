//! The environment picks the device and the schedule, and a bad setting is an error.

use anabranch::prelude::*;

use crate::support::kernels::affine;
use crate::support::{Backend, Child, Targets, assert_all, assert_mentions, is_child};

/// As a child, says what `Queue::new` gives, and returns true.
fn reports_as_child() -> bool {
    if is_child() {
        match Queue::new() {
            Ok(queue) => eprintln!("device: {}", queue.runtime().device_name()),
            Err(error) => eprintln!("error: {error}"),
        }
    }
    is_child()
}

#[test]
fn a_bad_setting_is_an_error_that_says_what_is_allowed() {
    if reports_as_child() {
        return;
    }
    for (name, value, mentions) in [
        ("ANABRANCH_DEVICE", "gpu", ["ANABRANCH_DEVICE", "\"gpu\"", "cuda:N"]),
        ("ANABRANCH_DEVICE", "cuda:-1", ["ANABRANCH_DEVICE", "\"cuda:-1\"", "cuda:N"]),
        ("ANABRANCH_SCHEDULE", "fast", ["ANABRANCH_SCHEDULE", "\"fast\"", "serial"]),
        ("ANABRANCH_DUMP", "run.txt", ["error:", "run.txt", ".dot"]),
        ("ANABRANCH_DUMP", "no/such/folder.dot", ["error:", "cannot write", "folder.dot"]),
    ] {
        assert_mentions(Child::on(Backend::Cpu).env(name, value).exits_with(0), &mentions);
    }
}

#[test]
fn a_named_device_that_is_missing_is_an_error_not_a_fall_back() {
    if reports_as_child() {
        return;
    }
    let report = Child::on(Backend::Cuda(999)).exits_with(0);
    let says_what_to_do = ["install the NVIDIA driver", "check CUDA_VISIBLE_DEVICES"];
    assert!(says_what_to_do.iter().any(|advice| report.contains(advice)), "{report}");
    assert!(!report.contains("device: "), "{report}");
}

#[test]
fn without_a_visible_gpu_the_default_is_the_cpu() {
    if reports_as_child() {
        return;
    }
    let report = Child::new().env("CUDA_VISIBLE_DEVICES", "").exits_with(0);
    assert!(report.starts_with("device: CPU"), "{report}");
}

#[test]
fn the_schedule_variable_reaches_the_default_runtime() {
    if !is_child() {
        return Targets::backends().simulated().for_each(|target| {
            for (schedule, streams) in [("serial", "streams: 1"), ("streams", "streams: 3")] {
                let child = Child::on(target.backend).env("ANABRANCH_SCHEDULE", schedule);
                assert_mentions(child.exits_with(0), &[streams]);
            }
        });
    }
    // Large enough for each direction of copy to get a stream of its own, if it may.
    let (queue, x) = (Queue::new().unwrap(), Buffer::from(vec![1; 100_000]));
    queue.submit(|h| h.parallel_for(x.len(), affine(1, 1, h.write(&x))));
    assert_all(&x, 2);
    eprintln!("streams: {}", queue.runtime().counters().streams_used);
}
