//! Which stream runs each step of the factorisation, and what it waits for there.

use std::collections::HashMap;

use crate::by_hand::MOST_STREAMS;

/// The stream of high priority. It has the diagonal tiles and the two steps from each to the next.
pub(super) const URGENT: usize = 0;

/// A row and a column of tiles in the lower triangle.
pub(super) type Tile = [usize; 2];

/// Each writes its first tile and reads the others.
#[derive(Clone, Copy)]
pub(super) enum Step {
    Potrf([Tile; 1]),
    Trsm([Tile; 2]),
    Syrk([Tile; 2]),
    Gemm([Tile; 3]),
}

impl Step {
    fn tiles(&self) -> &[Tile] {
        match self {
            Self::Potrf(tiles) => tiles,
            Self::Trsm(tiles) | Self::Syrk(tiles) => tiles,
            Self::Gemm(tiles) => tiles,
        }
    }

    /// Tile `[i, j]` belongs to stream `i + skew j` of the ordinary ones, cyclically.
    fn stream(self, skew: usize) -> usize {
        match self {
            Self::Potrf(_) => URGENT,
            Self::Trsm([[i, k], _]) | Self::Syrk([_, [i, k]]) if i == k + 1 => URGENT,
            _ => {
                let [i, j] = self.tiles()[0];
                1 + (i + skew * j) % (MOST_STREAMS - 1)
            }
        }
    }
}

pub(super) struct Placed {
    pub(super) step: Step,
    pub(super) stream: usize,
    /// Earlier steps on other streams.
    pub(super) waits: Vec<usize>,
}

fn steps(tiles: usize) -> Vec<Step> {
    let mut steps = Vec::new();
    for k in 0..tiles {
        steps.push(Step::Potrf([[k, k]]));
        steps.extend((k + 1..tiles).map(|i| Step::Trsm([[i, k], [k, k]])));
        for j in k + 1..tiles {
            steps.push(Step::Syrk([[j, j], [j, k]]));
            steps.extend((j + 1..tiles).map(|i| Step::Gemm([[i, j], [i, k], [j, k]])));
        }
    }
    steps
}

pub(super) fn schedule(tiles: usize, skew: usize) -> Vec<Placed> {
    let (mut placed, mut last_writer) = (Vec::<Placed>::new(), HashMap::new());
    // For each stream, the latest step of each other stream that it has waited for.
    let mut awaited = [[None; MOST_STREAMS]; MOST_STREAMS];
    for (index, step) in steps(tiles).into_iter().enumerate() {
        let stream = step.stream(skew);
        // A tile is read only once it is final, so no writer has readers to wait for.
        let mut waits: Vec<usize> =
            step.tiles().iter().filter_map(|tile| last_writer.get(tile).copied()).collect();
        waits.sort_unstable_by(|a, b| b.cmp(a));
        waits.retain(|&writer| {
            let latest = &mut awaited[stream][placed[writer].stream];
            let is_needed = placed[writer].stream != stream && *latest < Some(writer);
            *latest = Some(writer).max(*latest);
            is_needed
        });
        last_writer.insert(step.tiles()[0], index);
        placed.push(Placed { step, stream, waits });
    }
    placed
}
