//! Runs a [`Program`] on anabranch. A step costs one jump and a few indexed loads beyond its submit.

use anabranch::Graph;
use anabranch::prelude::*;
use anabranch_kernels::{fdtd, ticks};
use anyhow::Result;
use bytemuck::{cast_slice, cast_vec};

use super::{counted, fresh_queue, kernels};
use crate::checksum::{self, fold};
use crate::method::{self, Lap, Loaded, Sample};
use crate::plain::add_one;
use crate::program::{Drive, Kernel, Launch, Program, Step};

pub(crate) fn measure_program(program: &Program) -> Result<Sample> {
    let queue = fresh_queue()?;
    method::measure(program, || Instance::load(&queue, program))
}

/// One submitting thread's handles, indexed by region. A program has either lines or grids.
#[derive(Clone)]
pub(super) struct Submitter<'p> {
    program: &'p Program,
    lines: Vec<Buffer<u32>>,
    grids: Vec<Buffer<f32, 2>>,
}

impl<'p> Submitter<'p> {
    /// Makes the buffers and puts them on the device.
    pub(super) fn load(queue: &Queue, program: &'p Program) -> Result<Self> {
        let (mut lines, mut grids) = (Vec::new(), Vec::new());
        for buffer in 0..program.buffers {
            let words = program.initial(buffer);
            match program.grid {
                Some(extent) => grids.push(Buffer::<f32, 2>::from_vec(extent, cast_vec(words))?),
                None => lines.push(Buffer::from(words)),
            }
        }
        for line in &lines {
            queue.submit(|h| _ = h.read(line));
        }
        for grid in &grids {
            queue.submit(|h| _ = h.read(grid));
        }
        queue.wait()?;
        for region in &program.regions[program.buffers..] {
            lines.push(lines[region.buffer].slice(region.elements.clone()));
        }
        Ok(Self { program, lines, grids })
    }

    /// Returns what the host reads saw.
    pub(super) fn run(&mut self, queue: &Queue, steps: &[Step]) -> Result<u32> {
        let mut reads = 0;
        for step in steps {
            match *step {
                Step::Launch(ref launch) => self.submit(queue, launch),
                Step::Wait => queue.wait()?,
                Step::HostRead(region) => reads = fold(reads, self.lines[region].host_read()?[0]),
                Step::HostTask(region) => {
                    let line = &self.lines[region];
                    queue.submit(|h| h.host_task(h.read_write(line), add_one));
                }
                Step::Renew(region) => {
                    self.lines[region] = Buffer::zeroed(self.lines[region].len())
                }
            }
        }
        Ok(reads)
    }

    #[inline]
    fn submit(&self, queue: &Queue, launch: &Launch) {
        let Launch { kernel, k, work, .. } = *launch;
        let operands = self.program.operands_of(launch);
        let line = |index: usize| &self.lines[operands[index] as usize];
        let grid = |index: usize| &self.grids[operands[index] as usize];
        // One submit of `kernel(values.., output, inputs..)` over the output's extent.
        macro_rules! submit {
            (@extent $buffer:expr, line) => { $buffer.len() };
            (@extent $buffer:expr, grid) => { $buffer.extent() };
            ($kernel:path, ($($value:expr),*), $mode:ident $buffer:ident, $($input:literal)*) => {
                queue.submit(|h| {
                    let (extent, output) = (submit!(@extent $buffer(0), $buffer), h.$mode($buffer(0)));
                    h.parallel_for(extent, $kernel($($value,)* output, $(h.read($buffer($input))),*));
                })
            };
        }
        match kernel {
            Kernel::Tick1 => submit!(ticks::tick1, (k, work), read_write line,),
            Kernel::Tick3 => submit!(ticks::tick3, (k, work), read_write line, 1 2),
            Kernel::Tick4 => submit!(ticks::tick4, (k, work), discard_write line, 1 2 3),
            Kernel::Gather2 => submit!(kernels::gather2, (k), read_write line, 1),
            Kernel::Gather8 => submit!(kernels::gather8, (k), read_write line, 1 2 3 4 5 6 7),
            Kernel::Gather16 => {
                submit!(kernels::gather16, (k), read_write line, 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
            }
            Kernel::UpdateEy => submit!(fdtd::update_ey, (k as f32), read_write grid, 1),
            Kernel::UpdateEx => submit!(fdtd::update_ex, (), read_write grid, 1),
            Kernel::UpdateHz => submit!(fdtd::update_hz, (), read_write grid, 1 2),
            Kernel::Blur => submit!(kernels::blur, (), discard_write grid, 1),
        };
    }

    pub(super) fn checksum(&self) -> Result<f64> {
        checksum::of_buffers(self.program, |buffer, show| {
            match self.grids.get(buffer) {
                Some(grid) => show(cast_slice(&grid.host_read()?.view().to_vec())),
                None => show(&self.lines[buffer].host_read()?),
            }
            Ok(())
        })
    }
}

/// A program with its data on the device, ready to be timed.
struct Instance<'a> {
    queue: &'a Queue,
    program: &'a Program,
    /// One for each script of a run.
    submitters: Vec<Submitter<'a>>,
    /// A recording, and how often a run replays it.
    replays: Option<(Graph, usize)>,
}

impl<'a> Instance<'a> {
    fn load(queue: &'a Queue, program: &'a Program) -> Result<Self> {
        let submitter = Submitter::load(queue, program)?;
        let mut replays = None;
        if let Drive::Replays(times) = program.drive {
            let graph = queue.record(|queue: &Queue| {
                for step in &program.scripts[0] {
                    if let Step::Launch(launch) = step {
                        submitter.submit(queue, launch);
                    }
                }
            })?;
            replays = Some((graph, times));
        }
        let submitters = vec![submitter; program.scripts_of(0).len()];
        Ok(Self { queue, program, submitters, replays })
    }
}

impl Loaded for Instance<'_> {
    fn run(&mut self, run: usize) -> Result<Lap> {
        let queue = self.queue;
        let scripts = &self.program.scripts[self.program.scripts_of(run)];
        counted(queue, || match &self.replays {
            Some((graph, times)) => method::time(|| {
                for _ in 0..*times {
                    queue.replay(graph);
                }
                queue.wait()?;
                Ok(0)
            }),
            None => {
                let parts = self.submitters.iter_mut().zip(scripts);
                method::time_together(parts, |(submitter, script)| submitter.run(queue, script))
            }
        })
    }

    fn checksum(&mut self) -> Result<f64> {
        self.submitters[0].checksum()
    }
}
