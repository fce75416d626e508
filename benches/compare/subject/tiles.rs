//! The cost of exact hazards between boxes: a wavefront over the tiles of one buffer.

use anabranch::prelude::*;
use anabranch_kernels::ticks::tick3;
use anyhow::{Context, Result};

use super::probes::{null_queue, reading};
use super::timed;
use crate::method::{RUNS, Reading, median};

/// Tiles along each axis, after a border that is only read.
const TILES: usize = 64;
/// Elements along each axis of a tile.
const SIDE: usize = 64;

pub(super) fn wavefront() -> Result<Vec<Reading>> {
    let queue = null_queue()?;
    let (mut first, mut later) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        let grid = Buffer::zeroed([(TILES + 1) * SIDE; 2]);
        queue.fill(&grid, 1);
        first.push(timed(&queue, || sweep(&queue, &grid))?.seconds);
        later.push(timed(&queue, || sweep(&queue, &grid))?.seconds);
    }
    let per_task =
        |runs| median(runs).context("no runs").map(|run| run * 1e6 / TILES.pow(2) as f64);
    Ok(vec![
        reading(
            "µs a task while the tiles cut a whole buffer, null device",
            per_task(&first)?,
            1.0,
        ),
        reading("µs a task in the next sweep, null device", per_task(&later)?, 1.0),
    ])
}

/// Updates each tile from the one above and the one to its left.
fn sweep(queue: &Queue, grid: &Buffer<u32, 2>) {
    let tiles = grid.tiles([SIDE; 2]);
    for i in 1..=TILES {
        for j in 1..=TILES {
            let (own, above, left) =
                (tiles.tile([i, j]), tiles.tile([i - 1, j]), tiles.tile([i, j - 1]));
            queue.parallel_for([SIDE; 2], |h| {
                tick3(0, 0, h.read_write(&own), h.read(&above), h.read(&left))
            });
        }
    }
}
