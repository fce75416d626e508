//! The stencil without the runtime: each step swaps the edge rows by blocking MPI calls, and then
//! computes the whole strip with rayon or with one CUDA kernel.

use std::ops::Range;
use std::sync::Arc;

use anabranch::mpi::rsmpi::point_to_point::send_receive_into;
use anabranch::mpi::rsmpi::traits::Communicator;
use anyhow::Result;
use cudarc::driver::{CudaContext, CudaFunction, CudaStream, LaunchConfig, PushKernelArg, result};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::Job;
use crate::halo_exchange::{Border, COLUMNS, borders, diffuse_row, initial};
use crate::stencil::{Outcome, WARM_UP_STEPS};

const THREADS: u32 = 256;
const SOURCE: &str = r#"
extern "C" __global__ void diffuse(const float* __restrict__ old, float* __restrict__ next, int columns) {
    const int j = blockIdx.y * blockDim.x + threadIdx.x;
    const size_t at = (size_t)(blockIdx.x + 1) * columns + j;
    next[at] = j == 0 || j + 1 == columns
        ? 0.0f
        : 0.2f * (old[at] + old[at - columns] + old[at + columns] + old[at - 1] + old[at + 1]);
}
"#;

pub(crate) fn swap(job: &Job, neighbour: usize, edge: &[f32], halo: &mut [f32]) {
    let neighbour = job.mpi.process_at_rank(neighbour as i32);
    send_receive_into(edge, &neighbour, halo, &neighbour);
}

fn row(at: usize) -> Range<usize> {
    at * COLUMNS..(at + 1) * COLUMNS
}

/// With the better of two pools: one like the device's, and one that leaves cores to the thread that
/// spins in MPI.
pub(crate) fn simulate_on_the_cpu(job: &Job, rows: Range<usize>, steps: usize) -> Result<Outcome> {
    let threads = job.queue.runtime().device_info().compute_units;
    let [full, sparing] = [threads, threads - threads / 4].map(|threads| {
        let pool = ThreadPoolBuilder::new().num_threads(threads).build()?;
        simulate_on(&pool, job, rows.clone(), steps)
    });
    Ok(std::cmp::min_by(full?, sparing?, |a, b| a.0.total_cmp(&b.0)))
}

fn simulate_on(pool: &ThreadPool, job: &Job, rows: Range<usize>, steps: usize) -> Result<Outcome> {
    let (borders, own) = (borders(&job.world, rows.len()), COLUMNS..(rows.len() + 1) * COLUMNS);
    let (mut old, mut new) = (initial(rows.clone()), initial(rows));
    let mut run = |steps| {
        for _ in 0..steps {
            for &Border { neighbour, edge, halo } in borders.iter().flatten() {
                let [edge, halo] = old.get_disjoint_mut([row(edge), row(halo)])?;
                swap(job, neighbour, edge, halo);
            }
            let rows = new[own.clone()].par_chunks_mut(COLUMNS).enumerate();
            pool.install(|| rows.for_each(|(at, row)| diffuse_row(&old[at * COLUMNS..], row)));
            std::mem::swap(&mut old, &mut new);
        }
        Ok(())
    };
    run(WARM_UP_STEPS)?;
    Ok((job.time(|| run(steps))?, old[own].to_vec()))
}

pub(crate) struct Gpu {
    stream: Arc<CudaStream>,
    diffuse: CudaFunction,
}

impl Gpu {
    pub(crate) fn new() -> Result<Self> {
        let context = CudaContext::new(0)?;
        // SAFETY: one stream does all the work, so its order is enough.
        unsafe { context.disable_event_tracking() };
        let module = context.load_module(cudarc::nvrtc::compile_ptx(SOURCE)?)?;
        Ok(Self { stream: context.new_stream()?, diffuse: module.load_function("diffuse")? })
    }

    pub(crate) fn simulate(&self, job: &Job, rows: Range<usize>, steps: usize) -> Result<Outcome> {
        let Self { stream, diffuse } = self;
        let (borders, own) = (borders(&job.world, rows.len()), COLUMNS..(rows.len() + 1) * COLUMNS);
        let grid_dim = (rows.len() as u32, COLUMNS as u32 / THREADS, 1);
        let config = LaunchConfig { grid_dim, block_dim: (THREADS, 1, 1), shared_mem_bytes: 0 };
        let (field, columns) = (initial(rows), COLUMNS as i32);
        let (mut old, mut new) = (stream.clone_htod(&field)?, stream.clone_htod(&field)?);
        // SAFETY: the block has room for four rows, is zeroed here, and is freed after its last use.
        // cudarc's own pinned slices are write-combined, and so slow to read.
        let (block, pinned) = unsafe {
            let block = result::malloc_host(4 * COLUMNS * size_of::<f32>(), 0)?;
            block.cast::<f32>().write_bytes(0, 4 * COLUMNS);
            (block, std::slice::from_raw_parts_mut(block.cast::<f32>(), 4 * COLUMNS))
        };
        let (edges, halos) = pinned.split_at_mut(2 * COLUMNS);
        let mut run = |steps| {
            for _ in 0..steps {
                for (border, staged) in borders.iter().flatten().zip(edges.chunks_mut(COLUMNS)) {
                    stream.memcpy_dtoh(&old.slice(row(border.edge)), staged)?;
                }
                stream.synchronize()?;
                for (side, &Border { neighbour, halo, .. }) in borders.iter().flatten().enumerate()
                {
                    let staged = &mut halos[row(side)];
                    swap(job, neighbour, &edges[row(side)], staged);
                    stream.memcpy_htod(&*staged, &mut old.slice_mut(row(halo)))?;
                }
                // SAFETY: the arguments are the kernel's, and the grid covers the strip exactly.
                unsafe {
                    stream
                        .launch_builder(diffuse)
                        .arg(&old)
                        .arg(&mut new)
                        .arg(&columns)
                        .launch(config)
                }?;
                std::mem::swap(&mut old, &mut new);
            }
            Ok(stream.synchronize()?)
        };
        run(WARM_UP_STEPS)?;
        let (seconds, result) = (job.time(|| run(steps))?, stream.clone_dtoh(&old.slice(own))?);
        stream.synchronize()?;
        // SAFETY: the stream is done with it.
        unsafe { result::free_host(block) }?;
        Ok((seconds, result))
    }
}
