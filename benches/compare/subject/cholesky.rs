//! The tiled Cholesky factorisation on anabranch.

use anabranch::prelude::*;
use anabranch_kernels::linalg::{Tiles, Triangle};
use anyhow::Result;

use super::{fresh_queue, timed};
use crate::method::{self, Sample};
use crate::workloads::cholesky::Cholesky;

#[kernel]
fn generate(id: Id<2>, order: usize, top: usize, left: usize, element: &mut f64) {
    let distance = (top + id[0]).abs_diff(left + id[1]);
    *element = 1.0 / (1 + distance) as f64 + if distance == 0 { order as f64 } else { 0.0 };
}

/// Adds to each column's sum what the tile has for the checksum.
#[kernel]
fn add_up(id: Id<1>, order: usize, top: usize, left: usize, tile: View<f64, 2>, sum: &mut f64) {
    let j = left + id[0];
    for row in 0..tile.extent()[0] {
        let i = top + row;
        if i < j || (i == j && j == order - 1) {
            *sum += tile[[row, id[0]]];
        }
    }
}

pub(crate) fn measure_cholesky(problem: Cholesky) -> Result<Sample> {
    let (queue, Cholesky { order, side, is_recorded }) = (fresh_queue()?, problem);
    // The upper triangle of a row-major matrix is the peers' lower one.
    let tiles = Tiles::from_fn(Triangle::Upper, problem.tiles(), |_| Buffer::zeroed([side, side]));
    let graph = is_recorded.then(|| queue.record(|queue| tiles.cholesky(queue))).transpose()?;

    let run = || {
        for ([row, column], tile) in tiles.iter() {
            queue.submit(|h| {
                let call = generate(order, row * side, column * side, h.discard_write(tile));
                h.parallel_for([side, side], call);
            });
        }
        let lap = timed(&queue, || match &graph {
            Some(graph) => _ = queue.replay(graph),
            None => tiles.cholesky(&queue),
        })?;
        let sums = Buffer::<f64>::zeroed(order);
        for ([row, column], tile) in tiles.iter() {
            let (top, left) = (row * side, column * side);
            let sums = sums.slice(left..left + side);
            queue.submit(|h| {
                h.parallel_for(side, add_up(order, top, left, h.read(tile), h.read_write(&sums)));
            });
        }
        Ok((lap, sums.into_vec()?.iter().sum()))
    };
    if is_recorded {
        // The first replay runs command by command, and the warm-up then builds the graph.
        run()?;
    }
    method::repeat(run)
}
