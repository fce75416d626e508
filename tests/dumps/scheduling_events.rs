//! A `tracing` subscriber hears of each decision, without any recording.

use std::fmt::{Debug, Write};
use std::sync::Mutex;

use anabranch::tracing::field::Field;
use anabranch::tracing::span::{Attributes, Id, Record};
use anabranch::tracing::{Event, Metadata, Subscriber, subscriber};
use anabranch::{Buffer, Device, Runtime, Simulator};

use crate::programs::{diamond, simulated};
use crate::support::{Child, assert_mentions, is_child};

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Keeps each event as a line, and then panics, which must not harm the runtime.
struct Listener;

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "anabranch::schedule"
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            write!(line, "{field}={value:?} ").unwrap()
        });
        LINES.lock().unwrap().push(line);
        std::panic::resume_unwind(Box::new(()));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn submissions_copies_and_calls_are_reported() {
    // The runtime's own threads report too, so the subscriber must be the process's.
    if !is_child() {
        return drop(Child::new().exits_with(0));
    }
    subscriber::set_global_default(Listener).unwrap();
    let queue = simulated(&Simulator::new(1));
    diamond(&queue);
    let (lines, counters) = (LINES.lock().unwrap().clone(), queue.runtime().counters());
    assert_mentions(
        lines.concat(),
        &[
            "message=submitted step=t0 kind=Kernel name=\"top\" at=tests/dumps/programs.rs:",
            "message=inserted step=i0 kind=Upload task=t0 range=\"x[0..8]\"",
            "message=issued steps=[i0] device=0 stream=0 position=1 dispatch=Alone waits=[]",
            "message=began on the host step=t2",
        ],
    );
    let count = |words| lines.iter().filter(|line| line.contains(words)).count() as u64;
    assert_eq!(
        (count("kind=Upload"), count("kind=Download")),
        (counters.uploads, counters.downloads)
    );
}

#[test]
fn placements_and_evictions_are_reported() {
    if !is_child() {
        return drop(Child::new().exits_with(0));
    }
    subscriber::set_global_default(Listener).unwrap();
    let devices = vec![Device::simulated(&Simulator::new(1)); 2];
    let queue =
        Runtime::builder().devices(devices).device_memory_limit(4096).build().unwrap().queue();
    let buffers = ["a", "b", "c"].map(|name| Buffer::<i32>::zeroed(1024).named(name));
    buffers.iter().for_each(|buffer| queue.prefetch(buffer).wait().unwrap());
    assert_mentions(
        LINES.lock().unwrap().concat(),
        &[
            "message=placed step=t0 device=0 nanos=",
            "message=evicted range=\"a[0..1024]\" device=0",
        ],
    );
}
