//! A host task that blocks until the test lets it go.

use std::sync::mpsc::{self, Sender};

use anabranch::prelude::*;

/// Dropping it opens it too, so a test that fails leaves nothing blocked.
#[must_use]
pub(crate) struct Gate {
    _opens_on_drop: Sender<()>,
}

impl Gate {
    /// Submits a host task that waits for the gate, then sets every element to `value`.
    #[track_caller]
    pub(crate) fn before_filling(queue: &Queue, buffer: &Buffer<i32>, value: i32) -> Self {
        let (sender, receiver) = mpsc::channel();
        queue.submit(|h| {
            h.name("gate");
            h.host_task(h.write(buffer), move |elements| {
                _ = receiver.recv();
                elements.fill(value);
            });
        });
        Self { _opens_on_drop: sender }
    }

    pub(crate) fn open(self) {}
}
