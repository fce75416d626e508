//! Pipes ordinary vectors through a kernel in several ways, and times each.
//!
//! Serial copies leave the link idle in one direction at a time. Chunks by hand overlap one chunk's
//! upload with another's kernel and a third's download, since commands on disjoint ranges do not
//! wait for each other. One plain submit does the same, because the runtime cuts it up itself.

use std::sync::Arc;
use std::time::Instant;

use anabranch::cudarc::driver::{CudaContext, CudaStream};
use anabranch::prelude::*;
use anabranch_kernels::density::{density_at, smoothed_density};
use anabranch_kernels::elementwise::add;
use anyhow::{Result, ensure};

pub(crate) const CHUNKS: usize = 16;
/// The inputs repeat after this many elements.
const PERIOD: usize = 1000;
const RUNS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Workload {
    Density,
    Addition,
}

impl Workload {
    pub(crate) fn inputs(self, len: usize) -> Vec<Vec<f32>> {
        let ramp = |scale: f32| (0..len).map(move |i| scale * (i % PERIOD) as f32 / PERIOD as f32);
        match self {
            Self::Density => vec![ramp(1.0).collect()],
            Self::Addition => vec![ramp(1.0).collect(), ramp(2.0).collect()],
        }
    }

    fn submit(self, queue: &Queue, x: &[Buffer<f32>], y: &Buffer<f32>) {
        match self {
            Self::Density => queue.submit(|h| {
                h.parallel_for(y.len(), smoothed_density(h.read(&x[0]), h.discard_write(y)));
            }),
            Self::Addition => add(queue, &x[0], &x[1], y),
        };
    }

    pub(crate) fn is_solved(self, x: &[Vec<f32>], y: &[f32]) -> bool {
        let reference = |i: usize| match self {
            Self::Density => density_at(x[0][i]),
            Self::Addition => x[0][i] + x[1][i],
        };
        let period: Vec<_> = (0..PERIOD).map(reference).collect();
        y.iter().zip(period.iter().cycle()).all(|(y, expected)| (y - expected).abs() < 1e-6)
    }
}

pub(crate) enum Method {
    /// The textbook's baseline: the driver's own copies, one after another.
    DriverCopies(Arc<CudaStream>),
    /// The same order with `memcpy`, which stages the vectors on several threads.
    Serial,
    ChunkedByHand,
    PlainSubmit,
}

impl Method {
    fn name(&self) -> &'static str {
        match self {
            Self::DriverCopies(_) => "serial, cuMemcpy",
            Self::Serial => "serial, memcpy",
            Self::ChunkedByHand => "chunked by hand",
            Self::PlainSubmit => "one plain submit",
        }
    }

    /// Computes `y`, which is on the host when this returns.
    pub(crate) fn run(
        &self,
        queue: &Queue,
        workload: Workload,
        x: &[Vec<f32>],
        y: &mut [f32],
    ) -> Result<()> {
        let chunk_len = match self {
            Self::DriverCopies(stream) => return with_driver_copies(queue, stream, workload, x, y),
            Self::Serial => Some(y.len()),
            Self::ChunkedByHand => Some(y.len().div_ceil(CHUNKS)),
            Self::PlainSubmit => None,
        };
        anabranch::scope(|s| {
            let (x, y) = (
                Vec::from_iter(x.iter().map(|x| s.buffer(x).named("x"))),
                s.buffer_mut(y).named("y"),
            );
            match chunk_len {
                Some(chunk_len) => with_copies(queue, workload, &x, &y, chunk_len)?,
                None => workload.submit(queue, &x, &y),
            }
            Ok(())
        })?
    }
}

fn allocate(queue: &Queue, inputs: usize, len: usize) -> Result<(Vec<Buffer<f32>>, Buffer<f32>)> {
    let named = |name| queue.malloc_device(len).map(|buffer| buffer.named(name));
    let inputs = (0..inputs).map(|_| named("device_x")).collect::<Result<_, _>>()?;
    Ok((inputs, named("device_y")?))
}

fn with_copies(
    queue: &Queue,
    workload: Workload,
    x: &[Buffer<f32>],
    y: &Buffer<f32>,
    chunk_len: usize,
) -> Result<()> {
    let (device_x, device_y) = allocate(queue, x.len(), y.len())?;
    for index in 0..y.chunks(chunk_len).len() {
        let chunk = |buffer: &Buffer<f32>| buffer.chunks(chunk_len).tile([index]);
        let (inputs, output) = (Vec::from_iter(device_x.iter().map(chunk)), chunk(&device_y));
        for (input, x) in inputs.iter().zip(x) {
            queue.memcpy(input, &chunk(x));
        }
        workload.submit(queue, &inputs, &output);
        queue.memcpy(&chunk(y), &output);
    }
    Ok(())
}

fn with_driver_copies(
    queue: &Queue,
    stream: &Arc<CudaStream>,
    workload: Workload,
    x: &[Vec<f32>],
    y: &mut [f32],
) -> Result<()> {
    let (device_x, device_y) = allocate(queue, x.len(), y.len())?;
    for (device, x) in device_x.iter().zip(x) {
        // SAFETY: the one copy is on `stream`.
        let mut device = unsafe { device.device_write(queue, stream) }?;
        stream.memcpy_htod(x, &mut *device)?;
    }
    workload.submit(queue, &device_x, &device_y);
    // SAFETY: as above.
    let device = unsafe { device_y.device_read(queue, stream) }?;
    stream.memcpy_dtoh(&*device, y)?;
    Ok(stream.synchronize()?)
}

/// The least time in seconds, after a run that compiles the kernel and fills the memory pools.
fn time(queue: &Queue, method: &Method, workload: Workload, x: &[Vec<f32>]) -> Result<f64> {
    let (mut y, mut times) = (vec![0.0; x[0].len()], Vec::new());
    for _ in 0..=RUNS {
        y.fill(f32::NAN);
        let start = Instant::now();
        method.run(queue, workload, x, &mut y)?;
        times.push(start.elapsed().as_secs_f64());
        ensure!(workload.is_solved(x, &y), "{workload:?}, {}: wrong result", method.name());
    }
    Ok(times[1..].iter().copied().fold(f64::INFINITY, f64::min))
}

fn main() -> Result<()> {
    let queue = Queue::new()?;
    let (mut methods, mut len) =
        (vec![Method::Serial, Method::ChunkedByHand, Method::PlainSubmit], 1 << 20);
    if let Some(ordinal) = queue.runtime().cuda_ordinal() {
        methods.insert(0, Method::DriverCopies(CudaContext::new(ordinal)?.new_stream()?));
        len = 1 << 26;
    }
    println!("{}, vectors of {} MiB", queue.runtime().device_name(), (4 * len) >> 20);
    for workload in [Workload::Density, Workload::Addition] {
        let x = workload.inputs(len);
        let gigabytes = (4 * len * (x.len() + 1)) as f64 / 1e9;
        let times = methods.iter().map(|method| time(&queue, method, workload, &x));
        let times = times.collect::<Result<Vec<_>>>()?;
        println!(
            "\n{:<18}{:>8}{:>8}  gain of the plain submit",
            format!("{workload:?}"),
            "ms",
            "GB/s"
        );
        for (method, seconds) in methods.iter().zip(&times) {
            let (rate, gain) = (gigabytes / seconds, seconds / times[times.len() - 1]);
            println!("{:<18}{:>8.1}{rate:>8.1}  {gain:.2}x", method.name(), 1e3 * seconds);
        }
    }
    Ok(())
}
