//! Which earlier steps each step of a script must follow.

use std::ops::Range;

use crate::program::{Program, RegionId, Step};

/// A stretch of memory that no region's edge cuts.
#[derive(Clone, Default)]
struct Cell {
    writer: Option<usize>,
    readers: Vec<usize>,
}

/// For each step, the steps that it conflicts with directly, latest first. `places` has each region's
/// position in one address space.
pub(super) fn predecessors(
    program: &Program,
    places: &[Range<usize>],
    script: &[Step],
) -> Vec<Vec<usize>> {
    let mut edges: Vec<usize> = places.iter().flat_map(|place| [place.start, place.end]).collect();
    edges.sort_unstable();
    edges.dedup();
    let cell_at = |position: usize| edges.partition_point(|&edge| edge < position);
    let cells_of = |region: RegionId| cell_at(places[region].start)..cell_at(places[region].end);

    let mut cells = vec![Cell::default(); edges.len()];
    let steps = script.iter().enumerate().map(|(index, step)| {
        let (written, read) = program.accesses(step);
        let mut earlier = Vec::new();
        for cell in written.into_iter().flat_map(cells_of) {
            earlier.extend(cells[cell].writer.replace(index));
            earlier.append(&mut cells[cell].readers);
        }
        for cell in read.into_iter().flat_map(cells_of) {
            earlier.extend(cells[cell].writer);
            cells[cell].readers.push(index);
        }
        earlier.sort_unstable_by(|a, b| b.cmp(a));
        earlier.dedup();
        earlier
    });
    steps.collect()
}
