//! How much one turn at MPI may copy. A helper has other things to do, such as submitting, so it
//! leaves long work to the MPI thread.

use super::letter::ENCLOSED_BYTES;

/// In bytes, if it has a limit.
pub(super) struct Allowance(Option<usize>);

impl Allowance {
    pub(super) const UNLIMITED: Self = Self(None);
    /// Copying this much takes a few hundred µs, beside which a switch of threads is cheap.
    pub(super) const OF_A_HELPER: Self = Self(Some(4 << 20));

    pub(super) fn covers(&self, bytes: usize) -> bool {
        self.0.is_none_or(|left| bytes <= left)
    }

    /// Pays for a request or a letter, if it can. Short ones take time too.
    pub(super) fn spend(&mut self, bytes: usize) -> bool {
        let cost = bytes.max(ENCLOSED_BYTES);
        let is_covered = self.covers(cost);
        if is_covered {
            self.0 = self.0.map(|left| left - cost);
        }
        is_covered
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_helper_stops_after_many_short_messages_or_a_few_long_ones() {
        for (bytes, most) in [(0, 256), (1 << 20, 4), (5 << 20, 0), (usize::MAX, 0)] {
            let (mut helper, mut thread) = (Allowance::OF_A_HELPER, Allowance::UNLIMITED);
            assert_eq!((0..1000).filter(|_| helper.spend(bytes)).count(), most);
            assert!((0..1000).all(|_| thread.spend(bytes)));
        }
    }
}
