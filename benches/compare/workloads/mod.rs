//! The programs that are measured, and the random draws that the irregular ones are made of.

pub(crate) mod cg;
pub(crate) mod cholesky;
pub(crate) mod classic;
pub(crate) mod copies;
pub(crate) mod loops;
pub(crate) mod pipeline;
pub(crate) mod primitives;
pub(crate) mod varied;

use std::ops::Range;

use crate::program::{Kernel, RegionId};

/// Kernels of one to four operands.
const MIXED: [Kernel; 4] = [Kernel::Tick1, Kernel::Gather2, Kernel::Tick3, Kernel::Tick4];

/// A kernel and its operands.
type Task = (Kernel, Vec<RegionId>);

/// xorshift32 from a fixed seed, which the known checksums depend on.
struct Draws(u32);

impl Draws {
    fn new() -> Self {
        Self(2_463_534_242)
    }

    fn below(&mut self, bound: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 17;
        self.0 ^= self.0 << 5;
        self.0 as usize % bound
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Draws in turn; a repeat is drawn again.
    fn distinct(&mut self, count: usize, among: Range<usize>) -> Vec<usize> {
        let mut drawn = Vec::with_capacity(count);
        while drawn.len() < count {
            let next = among.start + self.below(among.len());
            if !drawn.contains(&next) {
                drawn.push(next);
            }
        }
        drawn
    }

    fn task(&mut self, kernels: &[Kernel], buffers: usize) -> Task {
        let kernel = self.pick(kernels);
        (kernel, self.distinct(kernel.operands(), 0..buffers))
    }
}
