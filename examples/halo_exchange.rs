//! Heat spreading on a plate that is cut into strips of rows, one for each MPI rank.
//!
//! Each step swaps the strips' edge rows. The interior needs none of them, so the runtime computes it
//! while they travel. Rank 0 checks the plate against a sequential program.
//!
//! ```sh
//! cargo build --release --features mpi --example halo_exchange
//! mpirun -n 4 --bind-to none target/release/examples/halo_exchange
//! ```

use std::ops::Range;
use std::time::Instant;

use anabranch::mpi::Communicator;
use anabranch::prelude::*;

const ROWS: usize = 510;
pub(crate) const COLUMNS: usize = 2048;
const STEPS: usize = 100;

/// `old` has a row more than `new` on either side. The first and last columns are held at zero.
#[kernel]
fn diffuse(id: Id<2>, old: View<f32, 2>, new: &mut f32) {
    let (i, j) = (id[0] + 1, id[1]);
    let [_, columns] = old.extent();
    *new = if j == 0 || j + 1 == columns {
        0.0
    } else {
        0.2 * (old[[i, j]] + old[[i - 1, j]] + old[[i + 1, j]] + old[[i, j - 1]] + old[[i, j + 1]])
    };
}

/// One rank's rows, at this step and the next, with a halo row above and below.
pub(crate) struct Strip {
    fields: [Buffer<f32, 2>; 2],
    rows: usize,
}

impl Strip {
    /// It needs two rows at least.
    pub(crate) fn new(rows: Range<usize>) -> Result<Self, Error> {
        let extent = [rows.len() + 2, COLUMNS];
        let field =
            |name| Ok::<_, Error>(Buffer::from_vec(extent, initial(rows.clone()))?.named(name));
        Ok(Self { fields: [field("even")?, field("odd")?], rows: rows.len() })
    }

    pub(crate) fn step(&mut self, queue: &Queue, world: &Communicator) {
        let ([above, below], last) = (borders(world, self.rows), self.rows);
        for Border { neighbour, edge, halo } in [above, below].into_iter().flatten() {
            queue.submit(|h| h.send(world, h.read(&self.row(edge)), neighbour));
            queue.submit(|h| h.receive(world, h.write(&self.row(halo)), neighbour));
        }
        // Only the rows next to a halo wait for a message.
        let interior = 1 + usize::from(above.is_some())..last + usize::from(below.is_none());
        self.advance(queue, [interior.clone(), 1..interior.start, interior.end..last + 1]);
    }

    /// Computes the next step, with a launch for each of these ranges of rows.
    pub(crate) fn advance(&mut self, queue: &Queue, parts: impl IntoIterator<Item = Range<usize>>) {
        let [old, new] = &self.fields;
        for rows in parts.into_iter().filter(|rows| !rows.is_empty()) {
            let (from, to) = (old.slice((rows.start - 1..rows.end + 1, ..)), new.slice((rows, ..)));
            queue.parallel_for(to.extent(), |h| diffuse(h.read(&from), h.discard_write(&to)));
        }
        self.fields.swap(0, 1);
    }

    pub(crate) fn row(&self, at: usize) -> Buffer<f32, 2> {
        self.fields[0].slice((at..at + 1, ..))
    }

    pub(crate) fn own_rows(&self) -> Buffer<f32, 2> {
        self.fields[0].slice((1..self.rows + 1, ..))
    }
}

pub(crate) fn rows_of(rank: usize, ranks: usize, rows: usize) -> Range<usize> {
    rank * rows / ranks..(rank + 1) * rows / ranks
}

/// A neighbouring rank, the row that it needs, and the row that it gives.
#[derive(Clone, Copy)]
pub(crate) struct Border {
    pub(crate) neighbour: usize,
    pub(crate) edge: usize,
    pub(crate) halo: usize,
}

/// Above and below this rank's strip.
pub(crate) fn borders(world: &Communicator, rows: usize) -> [Option<Border>; 2] {
    let (above, below) = (world.rank().checked_sub(1), world.rank() + 1);
    [
        above.map(|neighbour| Border { neighbour, edge: 1, halo: 0 }),
        (below < world.size()).then_some(Border { neighbour: below, edge: rows, halo: rows + 1 }),
    ]
}

/// These rows of the plate at the start, between two rows of zeros.
pub(crate) fn initial(rows: Range<usize>) -> Vec<f32> {
    let cells = (rows.start * COLUMNS..rows.end * COLUMNS).map(|at| (at * at % 1009) as f32);
    [0.0; COLUMNS].into_iter().chain(cells).chain([0.0; COLUMNS]).collect()
}

/// One row of the next step, from the three around it.
pub(crate) fn diffuse_row(old: &[f32], new: &mut [f32]) {
    let [up, row, down] = [0, 1, 2].map(|at| &old[at * COLUMNS..][..COLUMNS]);
    (new[0], new[COLUMNS - 1]) = (0.0, 0.0);
    for j in 1..COLUMNS - 1 {
        new[j] = 0.2 * (row[j] + up[j] + down[j] + row[j - 1] + row[j + 1]);
    }
}

fn simulate_sequentially() -> Vec<f32> {
    let (mut old, mut new) = (initial(0..ROWS), initial(0..ROWS));
    for _ in 0..STEPS {
        for row in 0..ROWS {
            diffuse_row(&old[row * COLUMNS..], &mut new[(row + 1) * COLUMNS..]);
        }
        std::mem::swap(&mut old, &mut new);
    }
    old[COLUMNS..][..ROWS * COLUMNS].to_vec()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (world, queue) = (Communicator::world()?, Queue::new()?);
    let (rank, ranks) = (world.rank(), world.size());
    if ROWS < 2 * ranks {
        return Err(format!("{ROWS} rows are too few for {ranks} ranks").into());
    }
    let mut strip = Strip::new(rows_of(rank, ranks, ROWS))?;
    // The first step compiles the kernel and uploads the strip.
    strip.step(&queue, &world);
    queue.wait()?;

    let start = Instant::now();
    (1..STEPS).for_each(|_| strip.step(&queue, &world));
    queue.wait()?;
    let seconds = Buffer::from(vec![start.elapsed().as_secs_f64()]);
    queue.submit(|h| h.all_reduce::<Max, _, _>(&world, h.read_write(&seconds)));

    queue.submit(|h| h.send(&world, h.read(&strip.own_rows()), 0));
    if rank == 0 {
        let plate = Buffer::<f32, 2>::zeroed([ROWS, COLUMNS]);
        for from in 0..ranks {
            let rows = plate.slice((rows_of(from, ranks, ROWS), ..));
            queue.submit(|h| h.receive(&world, h.write(&rows), from));
        }
        if plate.into_vec()? != simulate_sequentially() {
            return Err("the result differs from the sequential reference".into());
        }
        println!("device          {}", queue.runtime().device_name());
        println!("ranks           {ranks}");
        println!("result          {ROWS}×{COLUMNS} cells, equal to the sequential reference");
        println!("time per step   {:.1} µs", seconds.host_read()?[0] * 1e6 / (STEPS - 1) as f64);
    }
    Ok(queue.wait()?)
}
