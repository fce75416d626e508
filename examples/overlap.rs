//! Pipes 256 MiB through the device in ranged chunks.
//!
//! Commands on disjoint ranges do not wait for each other, so one chunk's upload, another's kernel
//! and a third's download run at the same time.

use std::time::{Duration, Instant};

use anabranch::prelude::*;
use anabranch_kernels::density::{density_at, smoothed_density};

const LEN: usize = 1 << 26;
const CHUNK: usize = 1 << 21;
/// The input repeats after this many elements.
const PERIOD: usize = 1000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let queue = Queue::new()?;
    // The first run compiles the kernel, and on a GPU fills the memory pools too.
    pipeline(&queue, if queue.runtime().is_gpu() { LEN } else { CHUNK })?;

    let before = queue.runtime().counters();
    let (y, time) = pipeline(&queue, LEN)?;
    let counters = queue.runtime().counters().since(&before);
    let expected: Vec<f32> = (0..PERIOD).map(|index| density_at(input_at(index))).collect();
    if !y.iter().zip(expected.iter().cycle()).all(|(y, expected)| (y - expected).abs() < 1e-6) {
        return Err("the result differs from the sequential reference".into());
    }

    let sum: f64 = y.iter().copied().map(f64::from).sum();
    println!("device       {}", queue.runtime().device_name());
    println!("result       sum of y {sum:.6e}, as in the sequential reference");
    println!("time         {:.1} ms for {} chunks", time.as_secs_f64() * 1e3, LEN / CHUNK);
    println!("streams      {}", counters.streams_used);
    println!("bytes moved  {} up, {} down", counters.bytes_uploaded, counters.bytes_downloaded);
    Ok(())
}

fn input_at(index: usize) -> f32 {
    (index % PERIOD) as f32 / PERIOD as f32
}

/// Returns the output, and the time from wrapping the vectors until it is back on the host.
fn pipeline(queue: &Queue, len: usize) -> Result<(Vec<f32>, Duration), Error> {
    // Not zeros, whose pages the system would map only when the download writes them.
    let (x, y) = ((0..len).map(input_at).collect::<Vec<_>>(), vec![f32::NAN; len]);

    let start = Instant::now();
    let (x, y) = (Buffer::from(x).named("x"), Buffer::from(y).named("y"));
    for first in (0..len).step_by(CHUNK) {
        let (x, y) = (x.slice(first..first + CHUNK), y.slice(first..first + CHUNK));
        queue.submit(|h| h.parallel_for(CHUNK, smoothed_density(h.read(&x), h.discard_write(&y))));
    }
    Ok((y.into_vec()?, start.elapsed()))
}
