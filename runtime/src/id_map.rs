//! A map whose keys are handed out in order and mostly removed in order.
//!
//! Recent entries sit in a ring. One that outlives its neighbours moves to a hash map, so memory
//! follows the number of live entries and not the age of the oldest.

use rustc_hash::FxHashMap;

/// A ring grows to this size however empty it is, and beyond it only when it is half full.
const SMALL_RING: usize = 2048;

pub(crate) struct IdMap<T> {
    /// Holds the latest ids, each at its remainder. The length is a power of two.
    ring: Vec<Option<T>>,
    next: u64,
    in_ring: usize,
    stragglers: FxHashMap<u64, T>,
}

impl<T> Default for IdMap<T> {
    fn default() -> Self {
        Self { ring: vec![None], next: 0, in_ring: 0, stragglers: FxHashMap::default() }
    }
}

impl<T> IdMap<T> {
    /// The key that the next `push` gives.
    #[inline]
    pub(crate) fn next_id(&self) -> u64 {
        self.next
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.in_ring + self.stragglers.len()
    }

    /// Where an id is, if it is recent enough for the ring.
    #[inline(always)]
    fn slot(&self, id: u64) -> Option<usize> {
        let age = self.next.wrapping_sub(id).wrapping_sub(1);
        (age < self.ring.len() as u64).then_some(id as usize & self.ring.len().wrapping_sub(1))
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, value: impl FnOnce() -> T) -> u64 {
        if self.ring[self.next as usize & (self.ring.len() - 1)].is_some() {
            self.make_room();
        }
        let slot = self.next as usize & (self.ring.len() - 1);
        self.ring[slot].get_or_insert_with(value);
        (self.in_ring, self.next) = (self.in_ring + 1, self.next + 1);
        self.next - 1
    }

    #[cold]
    fn make_room(&mut self) {
        let len = self.ring.len();
        let oldest = self.next - len as u64;
        if len >= SMALL_RING && self.in_ring < len / 2 {
            self.stragglers
                .extend(self.ring[oldest as usize & (len - 1)].take().map(|value| (oldest, value)));
            self.in_ring -= 1;
            return;
        }
        self.ring.resize_with(2 * len, || None);
        for id in oldest..self.next {
            self.ring.swap(id as usize & (len - 1), id as usize & (2 * len - 1));
        }
        // The ring now answers for older ids too.
        for id in oldest.saturating_sub(len as u64)..oldest {
            let straggler = self.stragglers.remove(&id);
            self.in_ring += usize::from(straggler.is_some());
            self.ring[id as usize & (2 * len - 1)] = straggler;
        }
    }

    #[inline(always)]
    pub(crate) fn get(&self, id: u64) -> Option<&T> {
        match self.slot(id) {
            Some(slot) => self.ring[slot].as_ref(),
            None => self.straggler(id),
        }
    }

    #[inline(never)]
    fn straggler(&self, id: u64) -> Option<&T> {
        self.stragglers.get(&id)
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, id: u64) -> Option<&mut T> {
        match self.slot(id) {
            Some(slot) => self.ring[slot].as_mut(),
            None => self.stragglers.get_mut(&id),
        }
    }

    /// Drops an entry, which must be there, in place.
    #[inline]
    pub(crate) fn remove(&mut self, id: u64) {
        let Some(slot) = self.slot(id) else { return drop(self.stragglers.remove(&id)) };
        self.ring[slot] = None;
        self.in_ring -= 1;
        if self.in_ring == 0 && self.ring.len() > 8 * SMALL_RING {
            self.ring.truncate(SMALL_RING);
            self.ring.shrink_to_fit();
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.iter_from(0)
    }

    /// The entries from an id on. Only those in the ring are in order.
    pub(crate) fn iter_from(&self, first: u64) -> impl Iterator<Item = (u64, &T)> {
        let oldest = self.next.saturating_sub(self.ring.len() as u64);
        let recent = (first.max(oldest)..self.next).filter_map(|id| Some((id, self.get(id)?)));
        let stragglers = (first < oldest).then_some(&self.stragglers).into_iter().flatten();
        stragglers.map(|(&id, value)| (id, value)).filter(move |&(id, _)| id >= first).chain(recent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_entry_does_not_keep_the_ring_growing() {
        let mut map = IdMap::default();
        let old = map.push(|| "old");
        for _ in 0..100_000 {
            let id = map.push(|| "brief");
            map.remove(id);
            assert!(map.ring.len() <= SMALL_RING);
        }
        assert_eq!(map.iter().collect::<Vec<_>>(), [(old, &"old")]);
        map.remove(old);
        assert_eq!((map.len(), map.get(old), map.next_id()), (0, None, 100_001));
    }

    #[test]
    fn agrees_with_a_hash_map_as_it_grows_and_shrinks() {
        let mut rng = fastrand::Rng::with_seed(2);
        let (mut map, mut live) = (IdMap::default(), Vec::new());
        for backlog in [3, 100, 5, 30_000, 0, 40, 3000, 0] {
            for _ in 0..40_000 {
                let id = map.next_id();
                live.push(map.push(|| id));
                while live.len() > backlog {
                    let id = live.swap_remove(rng.usize(live.len() / 2..live.len()));
                    assert_eq!(map.get(id), Some(&id));
                    map.remove(id);
                    assert_eq!(map.get(id), None);
                }
            }
            assert_eq!((map.len(), map.iter().count()), (backlog, backlog));
        }
    }
}
