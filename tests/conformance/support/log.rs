//! Host tasks that share no buffer, and note the order in which they run.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anabranch::prelude::*;

#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Vec<i32>>>);

impl Log {
    /// The higher the entry, the less it dawdles, so that a missing order shows.
    pub(crate) fn append(&self, h: &Handler<'_>, entry: i32) {
        let log = self.clone();
        h.repeatable_host_task((), move |()| {
            std::thread::sleep(Duration::from_millis(3u64.saturating_sub(entry as u64)));
            log.0.lock().unwrap().push(entry);
        });
    }

    pub(crate) fn take(&self) -> Vec<i32> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}
