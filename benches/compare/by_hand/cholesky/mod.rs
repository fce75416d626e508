//! The Cholesky factorisation by hand: on streams, as a captured graph, and as one call of cuSOLVER.

mod schedule;

use std::collections::HashMap;

use anyhow::Result;

use self::schedule::{Placed, Step, Tile, URGENT};
use super::driver::{Address, DeviceMemory, Event, Gpu, Stream};
use super::graph::Graph;
use super::libraries::{Blas, Solver};
use crate::method::{self, Sample};
use crate::workloads::cholesky::Cholesky;

/// A stream for each row of tiles, which needs the fewest waits.
const BY_ROWS: usize = 0;
/// A row's tiles on different streams, which leaves a graph the most freedom.
const SCATTERED: usize = 4;

pub(crate) fn measure_cholesky_streams(gpu: &Gpu, problem: Cholesky) -> Result<Sample> {
    let matrix = Matrix::new(gpu, problem)?;
    let mut plan = Plan::new(&matrix, BY_ROWS)?;
    let sample = matrix.measure(|| {
        plan.enqueue()?;
        // Every other step leads to the last diagonal tile.
        gpu.urgent_stream.synchronize()
    })?;
    Ok(Sample { note: plan.describe(), ..sample })
}

pub(crate) fn measure_cusolver(gpu: &Gpu, problem: Cholesky) -> Result<Sample> {
    measure_cholesky_streams(gpu, Cholesky { side: problem.order, ..problem })
}

/// Captures two schedules, and reports the faster.
pub(crate) fn measure_cholesky_graph(gpu: &Gpu, problem: Cholesky) -> Result<Sample> {
    let matrix = Matrix::new(gpu, problem)?;
    let measure = |skew, name: &str| -> Result<Sample> {
        let mut plan = Plan::new(&matrix, skew)?;
        // The libraries load their kernels on first use, which a capture should not have to wait for.
        matrix.generate()?;
        plan.enqueue()?;
        gpu.context.synchronize()?;
        // Each stream joins the capture with its first wait, and the last step follows all others.
        let graph = Graph::capture(gpu.urgent_stream, || plan.enqueue())?;
        let sample = matrix.measure(|| {
            // SAFETY: the matrix and the plan's workspaces outlive the wait.
            unsafe { graph.launch(gpu.streams[0]) }?;
            gpu.streams[0].synchronize()
        })?;
        Ok(Sample { note: format!("{name}, {}", plan.describe()), ..sample })
    };
    Ok(measure(BY_ROWS, "by rows")?.or_faster(measure(SCATTERED, "scattered")?))
}

/// The lower triangle's tiles, each column-major, one after another.
struct Matrix<'a> {
    gpu: &'a Gpu,
    problem: Cholesky,
    memory: DeviceMemory,
    total: DeviceMemory,
}

impl<'a> Matrix<'a> {
    fn new(gpu: &'a Gpu, problem: Cholesky) -> Result<Self> {
        let memory = DeviceMemory::of_bytes(Self::offset(problem, [problem.tiles(), 0]))?;
        Ok(Self { gpu, problem, memory, total: DeviceMemory::of_bytes(size_of::<f64>())? })
    }

    fn offset(problem: Cholesky, [i, j]: Tile) -> usize {
        (i * (i + 1) / 2 + j) * problem.side.pow(2) * size_of::<f64>()
    }

    fn address(&self, tile: Tile) -> Address {
        self.memory.at(0) + Self::offset(self.problem, tile) as Address
    }

    /// Runs a kernel of `peers/cholesky.cuh` on every tile, and waits.
    fn on_each_tile(&self, kernel: &str) -> Result<()> {
        let (function, stream) = (self.gpu.function(kernel)?, self.gpu.streams[0]);
        let Cholesky { order, side, .. } = self.problem;
        let grid = [side.div_ceil(256) as u32, 32];
        for (i, j) in (0..self.problem.tiles()).flat_map(|i| (0..=i).map(move |j| (i, j))) {
            let [order, side, top, left] = [order, side, i * side, j * side].map(|it| it as u64);
            let mut words = [order, side, top, left, self.address([i, j]), self.total.at(0)];
            // SAFETY: each kernel takes these arguments, or all but the last.
            unsafe { stream.launch_with(function, grid, [256, 1], &mut words) }?;
        }
        stream.synchronize()
    }

    fn generate(&self) -> Result<()> {
        self.on_each_tile("generate_tile")
    }

    fn checksum(&self) -> Result<f64> {
        let (stream, mut total) = (self.gpu.streams[0], [0.0_f64]);
        // SAFETY: `total` has the size of its place on the device, and each copy is awaited.
        unsafe {
            stream.upload(self.total.at(0), total.as_slice())?;
            self.on_each_tile("add_up_tile")?;
            stream.download(total.as_mut_slice(), self.total.at(0))?;
        }
        stream.synchronize()?;
        Ok(total[0])
    }

    fn measure(&self, mut factor: impl FnMut() -> Result<()>) -> Result<Sample> {
        method::repeat(|| {
            self.generate()?;
            let lap = method::time(|| factor().map(|()| 0))?;
            Ok((lap, self.checksum()?))
        })
    }
}

/// A schedule with its events and library handles, all made before the clock starts.
struct Plan<'a> {
    matrix: &'a Matrix<'a>,
    steps: Vec<Placed>,
    /// For each step that another waits for.
    events: Vec<Option<Event>>,
    blas: HashMap<usize, Blas>,
    solver: Solver,
}

impl<'a> Plan<'a> {
    fn new(matrix: &'a Matrix<'a>, skew: usize) -> Result<Self> {
        let (gpu, side) = (matrix.gpu, matrix.problem.side);
        let steps = schedule::schedule(matrix.problem.tiles(), skew);
        let mut events: Vec<_> = steps.iter().map(|_| None).collect();
        let mut blas = HashMap::new();
        for placed in &steps {
            for &awaited in &placed.waits {
                if events[awaited].is_none() {
                    events[awaited] = Some(Event::new()?);
                }
            }
            if !matches!(placed.step, Step::Potrf(_)) && !blas.contains_key(&placed.stream) {
                blas.insert(placed.stream, Blas::new(stream_at(gpu, placed.stream), side)?);
            }
        }
        let solver = Solver::new(gpu.urgent_stream, side, matrix.address([0, 0]))?;
        Ok(Self { matrix, steps, events, blas, solver })
    }

    fn enqueue(&mut self) -> Result<()> {
        let at = |tile| self.matrix.address(tile);
        for (placed, event) in self.steps.iter().zip(&self.events) {
            let stream = stream_at(self.matrix.gpu, placed.stream);
            for awaited in placed.waits.iter().flat_map(|&index| &self.events[index]) {
                stream.wait_for(awaited)?;
            }
            let blas = || &self.blas[&placed.stream];
            // SAFETY: the tiles are the matrix's, and freeing that waits for the device.
            unsafe {
                match placed.step {
                    Step::Potrf([a]) => self.solver.potrf(at(a)),
                    Step::Trsm([b, l]) => blas().trsm(at(b), at(l)),
                    Step::Syrk([c, a]) => blas().syrk(at(c), at(a)),
                    Step::Gemm([c, a, b]) => blas().gemm(at(c), at(a), at(b)),
                }
            }?;
            event.iter().try_for_each(|event| stream.record(event))?;
        }
        Ok(())
    }

    fn describe(&self) -> String {
        let waits: usize = self.steps.iter().map(|placed| placed.waits.len()).sum();
        format!("{} calls, {waits} waits", self.steps.len())
    }
}

fn stream_at(gpu: &Gpu, index: usize) -> Stream {
    if index == URGENT { gpu.urgent_stream } else { gpu.streams[index] }
}
