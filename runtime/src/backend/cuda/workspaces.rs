//! The device memory in which the blocks of a reduction leave their totals.
//!
//! Each launch finds its workspace empty and leaves it so, which lets launches that run one after
//! another share it. A stream has one, and a graph borrows one for each of its [`chains`].

use super::memory::Allocation;
use crate::backend::MAX_STREAMS;
use crate::error::{ErrorKind, Result};
use crate::ir::Space;
use crate::kernel::abi::WORKSPACE_BYTES;

const PER_SLAB: usize = 64;
/// Past this, the launches of a further graph go to plain streams.
const MAX_SLABS: usize = 32;

#[derive(Default)]
pub(super) struct Workspaces {
    /// The first begins with those of the streams.
    slabs: Vec<Allocation>,
    pub(super) free: Vec<u64>,
}

impl Workspaces {
    /// Precedes any other call.
    pub(super) fn prepare(&mut self) -> Result<()> {
        if self.slabs.is_empty() { self.grow(MAX_STREAMS) } else { Ok(()) }
    }

    fn grow(&mut self, reserved: usize) -> Result<()> {
        if self.slabs.len() == MAX_SLABS {
            let (what, limit) = ("workspaces for reductions", MAX_SLABS * PER_SLAB);
            return Err(ErrorKind::Limit { what, limit, actual: limit + 1 }.into());
        }
        let slab = Allocation::zeroed(Space::Device, PER_SLAB * WORKSPACE_BYTES)?;
        self.free.extend((reserved..PER_SLAB).map(|index| address(&slab, index)));
        self.slabs.push(slab);
        Ok(())
    }

    pub(super) fn of_stream(&self, stream: usize) -> u64 {
        address(&self.slabs[0], stream)
    }

    pub(super) fn borrow(&mut self) -> Result<u64> {
        if self.free.is_empty() {
            self.grow(0)?;
        }
        Ok(self.free.pop().expect("a new slab has some"))
    }
}

fn address(slab: &Allocation, index: usize) -> u64 {
    slab.address + (index * WORKSPACE_BYTES) as u64
}

/// Sorts a graph's nodes into chains, whose members the edges put one after another, and gives each
/// node the number of its own. A chain stays on one lane, so a lane that is in order is one chain.
pub(super) fn chains(lanes: &[usize], before: &[Vec<usize>]) -> Vec<usize> {
    // The lane and last node of each chain.
    let mut ends = Vec::<(usize, usize)>::new();
    // For each node, the last one of each chain that it follows or is.
    let mut follows = Vec::<Vec<Option<usize>>>::new();
    let place = |(node, before): (usize, &Vec<usize>)| {
        let latest = |chain| before.iter().filter_map(|&other| *follows[other].get(chain)?).max();
        let mut known: Vec<_> = (0..ends.len()).map(latest).collect();
        let is_open =
            |&chain: &usize| ends[chain].0 == lanes[node] && known[chain] == Some(ends[chain].1);
        let chain = (0..ends.len()).find(is_open).unwrap_or_else(|| {
            ends.push((lanes[node], node));
            known.push(None);
            ends.len() - 1
        });
        (ends[chain].1, known[chain]) = (node, Some(node));
        follows.push(known);
        chain
    };
    before.iter().enumerate().map(place).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stacked_diamonds_need_two_chains_and_each_lane_one() {
        let before = [vec![], vec![0], vec![0], vec![1, 2], vec![3], vec![3], vec![4, 5]];
        assert_eq!(chains(&[0; 7], &before), [0, 0, 1, 0, 0, 1, 0]);
        assert_eq!(chains(&[5, 3, 5, 3, 3, 5, 5], &before), [0, 1, 0, 1, 1, 0, 0]);
    }

    #[test]
    fn nodes_that_may_run_at_once_never_share_a_chain() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let edges = |node: usize| (0..node).filter(|_| random.u8(..8) == 0).collect();
            let before: Vec<Vec<usize>> = (0..40).map(edges).collect();
            let (chains, mut ancestors) = (chains(&[0; 40], &before), Vec::<u64>::new());
            for (node, before) in before.iter().enumerate() {
                let all = before.iter().fold(0, |all, &other| all | ancestors[other] | 1 << other);
                assert!(
                    (0..node).all(|other| chains[other] != chains[node] || all >> other & 1 == 1)
                );
                ancestors.push(all);
            }
        }
    }
}
