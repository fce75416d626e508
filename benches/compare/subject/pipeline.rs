//! The pipeline on anabranch: one submit, timed until its output is readable on the host.

use std::mem::take;

use anabranch::prelude::*;
use anabranch_kernels::density::smoothed_density;
use anyhow::Result;

use super::{counted, fresh_queue};
use crate::method::{self, Sample};
use crate::workloads::pipeline::{self, HostMemory, LENGTH};

pub(crate) fn measure_pipeline(memory: HostMemory) -> Result<Sample> {
    let queue = fresh_queue()?;
    match memory {
        HostMemory::Ordinary => from_vectors(&queue),
        HostMemory::Pinned => from_pinned_buffers(&queue),
    }
}

fn compute(queue: &Queue, x: &Buffer<f32>, y: &Buffer<f32>) -> Result<u32> {
    queue.submit(|h| h.parallel_for(LENGTH, smoothed_density(h.read(x), h.discard_write(y))));
    Ok(y.host_read()?[0].to_bits())
}

fn from_vectors(queue: &Queue) -> Result<Sample> {
    // The same vectors serve every run, so that only the warm-up pays for page faults.
    let (mut x, mut y) = (vec![0.0; LENGTH], vec![0.0; LENGTH]);
    pipeline::fill_input(&mut x);
    method::repeat(|| {
        let mut wrapped = None;
        let lap = counted(queue, || {
            method::time(|| {
                let (x, y) = wrapped.insert((take(&mut x).into(), take(&mut y).into()));
                compute(queue, x, y)
            })
        })?;
        let buffers = wrapped.expect("the run wrapped them");
        (x, y) = (buffers.0.into_vec()?, buffers.1.into_vec()?);
        Ok((lap, pipeline::take_checksum(&mut y)))
    })
}

fn from_pinned_buffers(queue: &Queue) -> Result<Sample> {
    let (x, y) = (Buffer::<f32>::pinned(queue, LENGTH)?, Buffer::<f32>::pinned(queue, LENGTH)?);
    method::repeat(|| {
        // Writing the input again makes the device's copy stale, so that every run uploads it.
        pipeline::fill_input(&mut x.host_write()?);
        let lap = counted(queue, || method::time(|| compute(queue, &x, &y)))?;
        Ok((lap, pipeline::take_checksum(&mut y.host_write()?)))
    })
}
