//! Programs as plain Rust loops: in order on one thread, which is the reference for checksums, or
//! with each launch spread by rayon, which is the peer for large kernels on the CPU.

use anyhow::Result;
use bytemuck::{cast_slice, cast_slice_mut};
use rayon::prelude::*;

use crate::checksum::{self, Checksum, fold};
use crate::method::{self, Lap, Loaded, Sample};
use crate::program::{Kernel, Launch, Program, RegionId, Step};

/// Elements times rounds beyond which the reference would hold up the benchmark.
const REFERENCE_BUDGET: usize = 200_000_000;

/// The elements of a line that rayon hands out at a time.
const LINE_CHUNK: usize = 1 << 14;

/// The checksum of a sequential run, if that is quick.
pub(crate) fn reference(program: &Program) -> Result<Option<Checksum>> {
    let mut launches = (0..method::runs_per_load(program)).flat_map(|run| program.launches_of(run));
    let left = launches.try_fold(REFERENCE_BUDGET, |left, launch| {
        let [rows, cols] = program.extent_of(launch);
        left.checked_sub(rows * cols * (1 + launch.work as usize))
    });
    if left.is_none() {
        return Ok(None);
    }
    let mut sample = Sample::default();
    method::run_on_one_load(program, Vectors::new(program, false), &mut sample)?;
    Ok(sample.checksums.pop())
}

/// The [`Checksum::data`] after so many sequential runs on the same data.
pub(crate) fn after_runs(program: &Program, runs: usize) -> Result<f64> {
    let mut vectors = Vectors::new(program, false);
    for run in 0..runs {
        vectors.run(run)?;
    }
    vectors.checksum()
}

pub(crate) fn measure_rayon(program: &Program) -> Result<Sample> {
    method::measure(program, || Ok(Vectors::new(program, true)))
}

struct Vectors<'p> {
    program: &'p Program,
    buffers: Vec<Vec<u32>>,
    parallel: bool,
}

impl<'p> Vectors<'p> {
    fn new(program: &'p Program, parallel: bool) -> Self {
        let buffers = (0..program.buffers).map(|buffer| program.initial(buffer)).collect();
        Self { program, buffers, parallel }
    }

    fn region(&mut self, id: RegionId) -> &mut [u32] {
        let region = &self.program.regions[id];
        &mut self.buffers[region.buffer][region.elements.clone()]
    }

    fn launch(&mut self, launch: &Launch) {
        let program = self.program;
        let (&output, inputs) = program.operands_of(launch).split_first().expect("an output");
        let output = &program.regions[output as RegionId];
        // Inputs may lie in the output's buffer, on either side of it.
        let mut written = std::mem::take(&mut self.buffers[output.buffer]);
        let (before, rest) = written.split_at_mut(output.elements.start);
        let (out, after) = rest.split_at_mut(output.elements.len());
        let inputs = inputs.iter().map(|&id| {
            let input = &program.regions[id as RegionId];
            if input.buffer != output.buffer {
                &self.buffers[input.buffer][input.elements.clone()]
            } else if let Some(start) = input.elements.start.checked_sub(output.elements.end) {
                &after[start..][..input.elements.len()]
            } else {
                &before[input.elements.clone()]
            }
        });
        let inputs: Vec<&[u32]> = inputs.collect();

        let chunk = program.grid.map_or(LINE_CHUNK, |[_, cols]| cols);
        let compute = |(index, out): (usize, &mut [u32])| match program.grid {
            Some([rows, _]) => compute_row(launch, cast_slice_mut(out), &inputs, index, rows),
            None => compute_line(launch, out, &inputs, index * chunk),
        };
        if self.parallel {
            out.par_chunks_mut(chunk).enumerate().for_each(compute);
        } else {
            out.chunks_mut(chunk).enumerate().for_each(compute);
        }
        self.buffers[output.buffer] = written;
    }
}

impl Loaded for Vectors<'_> {
    fn run(&mut self, run: usize) -> Result<Lap> {
        method::time(|| {
            let mut reads = 0;
            for step in self.program.steps_of(run) {
                match *step {
                    Step::Launch(launch) => self.launch(&launch),
                    Step::HostRead(id) => reads = fold(reads, self.region(id)[0]),
                    Step::HostTask(id) => add_one(self.region(id)),
                    Step::Renew(id) => self.region(id).fill(0),
                    Step::Wait => {}
                }
            }
            Ok(reads)
        })
    }

    fn checksum(&mut self) -> Result<f64> {
        checksum::of_buffers(self.program, |buffer, show| {
            show(&self.buffers[buffer]);
            Ok(())
        })
    }
}

/// The body of a [`Step::HostTask`].
pub(crate) fn add_one(words: &mut [u32]) {
    words.iter_mut().for_each(|word| *word = word.wrapping_add(1));
}

/// Computes the elements of a line from `start` on.
fn compute_line(launch: &Launch, out: &mut [u32], inputs: &[&[u32]], start: usize) {
    let input = |index: usize| inputs[index][start..].iter();
    let mut combine = |index: usize, keep: u32, weight: u32, constant: u32| {
        for (o, a) in out.iter_mut().zip(input(index)) {
            *o = o.wrapping_mul(keep).wrapping_add(a.wrapping_mul(weight)).wrapping_add(constant);
        }
    };
    let k = launch.k;
    match launch.kernel {
        Kernel::Tick1 => out.iter_mut().for_each(|o| *o = o.wrapping_mul(31).wrapping_add(k)),
        Kernel::Tick3 => {
            combine(0, 31, 7, k);
            combine(1, 1, 1, 0);
        }
        Kernel::Tick4 => {
            combine(0, 0, 31, k);
            combine(1, 1, 7, 0);
            combine(2, 1, 1, 0);
        }
        Kernel::Gather2 | Kernel::Gather8 | Kernel::Gather16 => {
            combine(0, 31, 1, k);
            (1..inputs.len()).for_each(|index| combine(index, 1, 1, 0));
        }
        kernel => unreachable!("{kernel:?} runs on grids"),
    }
    for _ in 0..launch.work {
        out.iter_mut().for_each(|x| *x = (*x ^ (*x >> 7)).wrapping_mul(1_664_525).wrapping_add(1));
    }
}

/// Computes row `i` of a grid.
fn compute_row(launch: &Launch, out: &mut [f32], inputs: &[&[u32]], i: usize, rows: usize) {
    let cols = out.len();
    let row = |input: usize, i: usize| cast_slice::<u32, f32>(&inputs[input][i * cols..][..cols]);
    match launch.kernel {
        Kernel::UpdateEy if i == 0 => out.fill(launch.k as f32),
        Kernel::UpdateEy => {
            let (hz, above) = (row(0, i), row(0, i - 1));
            (0..cols).for_each(|j| out[j] -= 0.5 * (hz[j] - above[j]));
        }
        Kernel::UpdateEx => {
            let hz = row(0, i);
            (1..cols).for_each(|j| out[j] -= 0.5 * (hz[j] - hz[j - 1]));
        }
        Kernel::UpdateHz if i + 1 == rows => {}
        Kernel::UpdateHz => {
            let (ex, ey, below) = (row(0, i), row(1, i), row(1, i + 1));
            (0..cols - 1).for_each(|j| out[j] -= 0.7 * (ex[j + 1] - ex[j] + below[j] - ey[j]));
        }
        Kernel::Blur if i == 0 || i + 1 == rows => out.fill(0.0),
        Kernel::Blur => {
            let (above, level, below) = (row(0, i - 1), row(0, i), row(0, i + 1));
            let vertical = above[1..].iter().zip(&below[1..]);
            let neighbours = vertical.zip(level.iter().zip(&level[2..]));
            for (o, ((up, down), (left, right))) in out[1..].iter_mut().zip(neighbours) {
                *o = 0.24 * (up + down + left + right);
            }
            (out[0], out[cols - 1]) = (0.0, 0.0);
        }
        kernel => unreachable!("{kernel:?} runs on lines"),
    }
}
