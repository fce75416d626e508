//! Offers that are kept for a while, in case their receives start.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::letter::{Key, Letter};

pub(super) struct Offers {
    letters: FxHashMap<Key, Letter>,
    /// When it was last empty.
    since: Instant,
    /// Of the data that they offer.
    bytes: usize,
}

impl Offers {
    pub(super) fn new() -> Self {
        Self { letters: FxHashMap::default(), since: Instant::now(), bytes: 0 }
    }

    pub(super) fn add(&mut self, letter: Letter) {
        if self.is_empty() {
            self.since = Instant::now();
        }
        self.bytes += letter.signature.bytes();
        self.letters.insert(letter.key, letter);
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<Letter> {
        self.letters.remove(&key).inspect(|letter| self.bytes -= letter.signature.bytes())
    }

    /// In the order of their numbers, so that what is needed first gets the room.
    pub(super) fn take(&mut self) -> Vec<Letter> {
        self.bytes = 0;
        let mut letters = Vec::from_iter(std::mem::take(&mut self.letters).into_values());
        letters.sort_unstable_by_key(|letter| letter.key.number);
        letters
    }

    pub(super) fn is_empty(&self) -> bool {
        self.letters.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether it has not been empty for that long.
    pub(super) fn are_older_than(&self, age: Duration) -> bool {
        !self.is_empty() && self.since.elapsed() > age
    }
}
