//! Explicit copies by hand, on one stream.

use anyhow::Result;

use super::driver::{DeviceMemory, Gpu};
use super::pipeline::with_vectors;
use crate::method::{self, Sample};
use crate::workloads::copies::Copies;
use crate::workloads::pipeline::{HostMemory, take_checksum};

pub(crate) fn measure_copies(gpu: &Gpu, Copies { length, round_trips }: Copies) -> Result<Sample> {
    let (stream, device) = (gpu.streams[0], DeviceMemory::new(length)?);
    with_vectors(HostMemory::Pinned, length, |x, y| {
        method::repeat(|| {
            let lap = method::time(|| {
                for _ in 0..round_trips {
                    // SAFETY: all three ranges have `length` elements, and the wait follows at once.
                    unsafe {
                        stream.upload(device.at(0), x)?;
                        stream.download(y, device.at(0))?;
                    }
                    stream.synchronize()?;
                }
                Ok(0)
            })?;
            Ok((lap, take_checksum(y)))
        })
    })
}
