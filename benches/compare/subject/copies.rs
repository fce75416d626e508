//! Explicit copies in the USM style.

use anabranch::prelude::*;
use anyhow::Result;

use super::{counted, fresh_queue};
use crate::method::{self, Sample};
use crate::workloads::copies::Copies;
use crate::workloads::pipeline::{fill_input, take_checksum};

pub(crate) fn measure_copies(Copies { length, round_trips }: Copies) -> Result<Sample> {
    let queue = fresh_queue()?;
    let device: Buffer<f32> = queue.malloc_device(length)?;
    let (x, y) = (queue.malloc_host(length)?, queue.malloc_host(length)?);
    fill_input(&mut x.host_write()?);
    method::repeat(|| {
        let lap = counted(&queue, || {
            method::time(|| {
                for _ in 0..round_trips {
                    queue.memcpy(&device, &x);
                    queue.memcpy(&y, &device).wait()?;
                }
                Ok(0)
            })
        })?;
        Ok((lap, take_checksum(&mut y.host_write()?)))
    })
}
