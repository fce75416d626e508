//! A map whose keys are handed out in order and mostly removed in order.
//!
//! Recent entries sit in a ring. One that outlives its neighbours moves to a hash map, so memory
//! follows the number of live entries and not the age of the oldest.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

/// Holes that the ring may have beyond three for each live entry.
const SLACK: usize = 8192;

pub(crate) struct IdMap<T> {
    first: u64,
    ring: VecDeque<Option<T>>,
    in_ring: usize,
    stragglers: FxHashMap<u64, T>,
}

impl<T> Default for IdMap<T> {
    fn default() -> Self {
        Self { first: 0, ring: VecDeque::new(), in_ring: 0, stragglers: FxHashMap::default() }
    }
}

impl<T> IdMap<T> {
    /// The key that the next `push` gives.
    pub(crate) fn next_id(&self) -> u64 {
        self.first + self.ring.len() as u64
    }

    pub(crate) fn len(&self) -> usize {
        self.in_ring + self.stragglers.len()
    }

    #[inline]
    pub(crate) fn push(&mut self, value: T) -> u64 {
        self.ring.push_back(Some(value));
        self.in_ring += 1;
        self.next_id() - 1
    }

    #[inline]
    pub(crate) fn get(&self, id: u64) -> Option<&T> {
        match id.checked_sub(self.first) {
            Some(offset) => self.ring.get(offset as usize)?.as_ref(),
            None => self.stragglers.get(&id),
        }
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: u64) -> Option<&mut T> {
        match id.checked_sub(self.first) {
            Some(offset) => self.ring.get_mut(offset as usize)?.as_mut(),
            None => self.stragglers.get_mut(&id),
        }
    }

    /// Drops an entry in place.
    #[inline]
    pub(crate) fn remove(&mut self, id: u64) {
        let Some(offset) = id.checked_sub(self.first) else {
            self.stragglers.remove(&id);
            return;
        };
        if let Some(slot @ Some(_)) = self.ring.get_mut(offset as usize) {
            *slot = None;
            self.in_ring -= 1;
            self.trim();
        }
    }

    #[inline]
    fn trim(&mut self) {
        while let Some(front) = self.ring.front() {
            if front.is_some() {
                if self.ring.len() <= SLACK + 4 * self.in_ring {
                    return;
                }
                self.stragglers.extend(self.ring[0].take().map(|value| (self.first, value)));
                self.in_ring -= 1;
            }
            self.ring.pop_front();
            self.first += 1;
        }
        if self.ring.capacity() > 4 * SLACK {
            self.ring.shrink_to(SLACK);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        let recent =
            (self.first..).zip(&self.ring).filter_map(|(id, slot)| Some((id, slot.as_ref()?)));
        self.stragglers.iter().map(|(&id, value)| (id, value)).chain(recent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_entry_does_not_keep_the_ring_growing() {
        let mut map = IdMap::default();
        let old = map.push("old");
        for _ in 0..100_000 {
            let id = map.push("brief");
            map.remove(id);
            assert!(map.ring.len() <= SLACK + 5);
        }
        assert_eq!(map.iter().collect::<Vec<_>>(), [(old, &"old")]);
        map.remove(old);
        assert_eq!((map.len(), map.get(old), map.next_id()), (0, None, 100_001));
    }
}
