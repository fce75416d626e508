//! The pipeline by hand, in chunks whose upload, kernel and download overlap; and the link's own time.

use anyhow::Result;
use cudarc::driver::sys;

use super::driver::{Call, DeviceMemory, Event, Function, Gpu, PinnedMemory};
use crate::method::{self, Sample};
use crate::workloads::pipeline::{self, HostMemory, LENGTH};

/// 8 MiB: long enough to fill the link, and short enough that the first and last cost little.
const CHUNK: usize = 1 << 21;

pub(crate) fn measure_pipeline(gpu: &Gpu, memory: HostMemory) -> Result<Sample> {
    let device = DeviceSide::new(gpu)?;
    with_vectors(memory, LENGTH, |x, y| {
        method::repeat(|| {
            let mut pins = Vec::new();
            let lap = method::time(|| {
                // Pinning vectors where they lie is nearly twice as fast as copying from them.
                if memory == HostMemory::Ordinary {
                    pins = vec![Registered::new(x)?, Registered::new(y)?];
                }
                device.run(x, y).map(|()| 0)
            })?;
            drop(pins);
            Ok((lap, pipeline::take_checksum(y)))
        })
    })
}

/// Times one upload of the input alongside one download of a finished output.
pub(crate) fn measure_link(gpu: &Gpu) -> Result<Sample> {
    let device = DeviceSide::new(gpu)?;
    with_vectors(HostMemory::Pinned, LENGTH, |x, y| {
        device.run(x, y)?;
        y.fill(0.0);
        method::repeat(|| {
            let lap = method::time(|| {
                // SAFETY: all four ranges have `LENGTH` elements, and both copies are awaited at once.
                unsafe {
                    gpu.streams[0].upload(device.x.at(0), x)?;
                    gpu.streams[2].download(y, device.y.at(0))?;
                }
                gpu.context.synchronize().map(|()| 0)
            })?;
            Ok((lap, pipeline::take_checksum(y)))
        })
    })
}

/// Lends `work` the input and room for the output.
pub(super) fn with_vectors(
    memory: HostMemory,
    length: usize,
    work: impl FnOnce(&[f32], &mut [f32]) -> Result<Sample>,
) -> Result<Sample> {
    let (pinned, mut ordinary);
    let (x, y): (&mut [f32], &mut [f32]) = match memory {
        HostMemory::Ordinary => {
            ordinary = (vec![0.0; length], vec![0.0; length]);
            (&mut ordinary.0, &mut ordinary.1)
        }
        HostMemory::Pinned => {
            pinned = PinnedMemory::new(2 * length)?;
            // SAFETY: the memory is new and outlives this, its only borrow.
            let words = unsafe { &mut *pinned.words(0..2 * length) };
            bytemuck::cast_slice_mut(words).split_at_mut(length)
        }
    };
    pipeline::fill_input(x);
    work(x, y)
}

struct DeviceSide<'g> {
    gpu: &'g Gpu,
    kernel: Function,
    x: DeviceMemory,
    y: DeviceMemory,
    stage_done: Event,
}

impl<'g> DeviceSide<'g> {
    fn new(gpu: &'g Gpu) -> Result<Self> {
        let (x, y) = (DeviceMemory::new(LENGTH)?, DeviceMemory::new(LENGTH)?);
        Ok(Self { gpu, kernel: gpu.function("smoothed_density")?, x, y, stage_done: Event::new()? })
    }

    fn run(&self, x: &[f32], y: &mut [f32]) -> Result<()> {
        let [up, compute, down] = [0, 1, 2].map(|stream| self.gpu.streams[stream]);
        for (index, (x, y)) in x.chunks(CHUNK).zip(y.chunks_mut(CHUNK)).enumerate() {
            let (from, to) = (self.x.at(index * CHUNK), self.y.at(index * CHUNK));
            let call = Call::new(self.kernel, [0, 0], [1, x.len()], vec![to, from]);
            // SAFETY: the chunk lies within all four vectors, which stay borrowed until the last wait.
            unsafe {
                up.upload(from, x)?;
                up.record(&self.stage_done)?;
                compute.wait_for(&self.stage_done)?;
                compute.launch(&call)?;
                compute.record(&self.stage_done)?;
                down.wait_for(&self.stage_done)?;
                down.download(y, to)?;
            }
        }
        down.synchronize()
    }
}

/// An ordinary vector, pinned until this is dropped.
struct Registered(*mut std::ffi::c_void);

impl Registered {
    fn new(vector: *const [f32]) -> Result<Self> {
        let start = vector.cast_mut().cast();
        // SAFETY: the driver checks that the range is mapped, and neither reads nor writes it.
        unsafe { sys::cuMemHostRegister_v2(start, vector.len() * size_of::<f32>(), 0) }.result()?;
        Ok(Self(start))
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        // SAFETY: this is the pointer that was registered.
        unsafe { sys::cuMemHostUnregister(self.0) };
    }
}
