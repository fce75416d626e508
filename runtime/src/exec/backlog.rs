//! Tells `submit` to hold back while too much waits behind work that finishes by itself.
//!
//! A full device stops the engine from taking tasks. This covers what a device that is not full can
//! still have behind it: parked tasks, such as those after a barrier, and dropped buffers. While a
//! guard is held or a host task runs, that may be what they wait for, so nothing is held back.

use std::sync::atomic::Ordering::Relaxed;

use super::Shared;
use crate::sync::{AtomicBool, AtomicUsize};

const MAX_PARKED: usize = if cfg!(test) { 4 } else { 16_384 };
/// Of buffers that are dropped and still have tasks.
const MAX_DROPPED_BYTES: usize = if cfg!(test) { 16 } else { 1 << 30 };
/// A buffer counts for this at most, so that a few of any size may be under way.
const MOST_COUNTED_BYTES: usize = MAX_DROPPED_BYTES / 4;

#[derive(Default)]
pub(super) struct Backlog {
    /// Changed only under the front's lock.
    holds_back: AtomicBool,
    dropped_bytes: AtomicUsize,
}

impl Backlog {
    #[inline(always)]
    pub(super) fn holds_back(&self) -> bool {
        self.holds_back.load(Relaxed)
    }

    pub(super) fn note_freed(&self, bytes: usize) {
        self.dropped_bytes.fetch_sub(bytes.min(MOST_COUNTED_BYTES), Relaxed);
    }
}

impl Shared {
    /// Returns true if that is too much, and the engine must then get a turn to review it.
    pub(super) fn note_dropped(&self, bytes: usize) -> bool {
        let Backlog { holds_back, dropped_bytes } = &*self.backlog;
        let bytes = bytes.min(MOST_COUNTED_BYTES);
        let is_too_much = dropped_bytes.fetch_add(bytes, Relaxed) + bytes > MAX_DROPPED_BYTES;
        if is_too_much {
            let _front = self.lock_front();
            holds_back.store(true, Relaxed);
        }
        is_too_much
    }

    /// Called after each turn of the engine, with its parked nodes and with those that are granted
    /// guards or run on the host.
    #[inline]
    pub(super) fn review_backlog(&self, parked: usize, holds: usize) {
        let Backlog { holds_back, dropped_bytes } = &*self.backlog;
        let is_too_long = || {
            holds == 0 && (parked > MAX_PARKED || dropped_bytes.load(Relaxed) > MAX_DROPPED_BYTES)
        };
        if is_too_long() != holds_back.load(Relaxed) {
            let _front = self.lock_front();
            holds_back.store(is_too_long(), Relaxed);
            self.inbox_taken.notify_all();
        }
    }
}
