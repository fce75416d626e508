//! All of a program's buffers in one device allocation.

use std::ops::Range;

use anyhow::Result;

use super::driver::{Address, Call, DeviceMemory, Gpu};
use crate::checksum;
use crate::method::{self, Lap, Loaded, Sample};
use crate::program::{Launch, Program, RegionId};

/// Buffers start on 256-byte boundaries, as separate allocations would.
const ALIGNMENT: usize = 64;

pub(super) struct Arena<'a> {
    pub(super) gpu: &'a Gpu,
    pub(super) program: &'a Program,
    /// Each region's elements within the arena.
    pub(super) places: Vec<Range<usize>>,
    pub(super) length: usize,
    memory: DeviceMemory,
}

impl<'a> Arena<'a> {
    pub(super) fn new(gpu: &'a Gpu, program: &'a Program) -> Result<Self> {
        let (mut starts, mut length) = (Vec::new(), 0);
        for buffer in 0..program.buffers {
            starts.push(length);
            length += program.len_of(buffer).next_multiple_of(ALIGNMENT);
        }
        let places = program.regions.iter().map(|region| {
            let start = starts[region.buffer];
            start + region.elements.start..start + region.elements.end
        });
        let memory = DeviceMemory::new(length)?;
        Ok(Self { gpu, program, places: places.collect(), length, memory })
    }

    pub(super) fn address(&self, region: RegionId) -> Address {
        self.memory.at(self.places[region].start)
    }

    /// The launch's arguments, which hold for as long as the arena lives.
    pub(super) fn call(&self, launch: &Launch) -> Result<Call> {
        let operands = self.program.operands_of(launch).iter();
        let addresses = operands.map(|&id| self.address(id as RegionId)).collect();
        let function = self.gpu.function(launch.kernel.name())?;
        Ok(Call::new(function, [launch.k, launch.work], self.program.extent_of(launch), addresses))
    }

    /// Measures `run`, which takes the run's index and leaves the device idle.
    pub(super) fn measure(&self, run: impl Fn(usize) -> Result<Lap>) -> Result<Sample> {
        method::measure(self.program, || {
            let mut image = vec![0; self.length];
            for buffer in 0..self.program.buffers {
                self.program.initialise(buffer, &mut image[self.places[buffer].clone()]);
            }
            let stream = self.gpu.streams[0];
            // SAFETY: the image has the arena's length, and the copy is awaited at once.
            unsafe { stream.upload(self.memory.at(0), image.as_slice()) }?;
            stream.synchronize()?;
            Ok(Filled { arena: self, image, run: &run })
        })
    }
}

struct Filled<'a, R> {
    arena: &'a Arena<'a>,
    image: Vec<u32>,
    run: R,
}

impl<R: Fn(usize) -> Result<Lap>> Loaded for Filled<'_, R> {
    fn run(&mut self, run: usize) -> Result<Lap> {
        (self.run)(run)
    }

    fn checksum(&mut self) -> Result<f64> {
        let Arena { gpu, program, places, memory, .. } = self.arena;
        // SAFETY: the image has the arena's length, and the copy is awaited at once.
        unsafe { gpu.streams[0].download(self.image.as_mut_slice(), memory.at(0)) }?;
        gpu.streams[0].synchronize()?;
        checksum::of_buffers(program, |buffer, show| {
            show(&self.image[places[buffer].clone()]);
            Ok(())
        })
    }
}
