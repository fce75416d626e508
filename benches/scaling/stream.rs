//! One launch over four times the budget, from host memory to host memory, against the link's rate.

use anabranch::cudarc::driver::CudaContext;
use anabranch::cudarc::driver::DevicePtr;
use anabranch::cudarc::driver::result::{memcpy_dtoh_async, memcpy_htod_async};
use anabranch::prelude::*;
use anyhow::{Result, ensure};
use rayon::prelude::*;

use crate::{RUNS, gpu_queue, median_seconds};

#[kernel]
fn increment(x: &mut u32) {
    *x += 1;
}

#[kernel]
fn successor(x: &u32, y: &mut u32) {
    *y = *x + 1;
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    InPlace,
    ToAnother,
    InOrdinaryMemory,
}

pub(crate) fn run() -> Result<()> {
    let link = two_way_rate()?;
    println!("Copying both ways at once, by hand: {:.1} GB/s\n", link / 1e9);
    println!("| Pass | Budget, MiB | GB/s | Of the link |\n|---|--:|--:|--:|");
    for (name, pass, mebibytes) in [
        ("in place", Pass::InPlace, 1024),
        ("to another buffer", Pass::ToAnother, 1024),
        ("in place", Pass::InPlace, 100),
        ("to another buffer", Pass::ToAnother, 300),
        ("in place, not pinned", Pass::InOrdinaryMemory, 512),
    ] {
        let rate = rate(pass, mebibytes << 20)?;
        println!("| {name} | {mebibytes} | {:.1} | {:.0}% |", rate / 1e9, 100.0 * rate / link);
    }
    Ok(())
}

/// The bytes that must go up and down, each second.
fn rate(pass: Pass, budget: usize) -> Result<f64> {
    let queue = gpu_queue(budget)?;
    let len = 4 * budget / size_of::<u32>() / if pass == Pass::ToAnother { 2 } else { 1 };
    let buffer = || match pass {
        Pass::InOrdinaryMemory => Buffer::<u32>::try_zeroed(len),
        _ => Buffer::pinned(&queue, len),
    };
    let x = buffer()?;
    let y = if pass == Pass::ToAnother { buffer()? } else { x.clone() };
    x.host_write()?.par_iter_mut().enumerate().for_each(|(index, x)| *x = index as u32);
    // Writing on the host leaves nothing useful on the device.
    let forget = || Ok([&x, &y].into_iter().try_for_each(|it| it.host_write().map(drop))?);
    let seconds = median_seconds(forget, || {
        queue.submit(|h| match pass {
            Pass::ToAnother => h.parallel_for(len, successor(h.read(&x), h.discard_write(&y))),
            _ => h.parallel_for(len, increment(h.read_write(&x))),
        });
        Ok(y.host_read().map(drop)?)
    })?;
    let added = if pass == Pass::ToAnother { 1 } else { RUNS };
    let is_right = |(index, &y): (usize, &u32)| y == (index + added) as u32;
    ensure!(y.host_read()?.par_iter().enumerate().all(is_right), "the pass is wrong");
    Ok((2 * len * size_of::<u32>()) as f64 / seconds)
}

fn two_way_rate() -> Result<f64> {
    const BYTES: usize = 1 << 30;
    let (queue, context) = (gpu_queue(usize::MAX)?, CudaContext::new(0)?);
    let (up, down) = (context.new_stream()?, context.new_stream()?);
    let (from, to) = (Buffer::<u8>::pinned(&queue, BYTES)?, Buffer::<u8>::pinned(&queue, BYTES)?);
    let (from, mut to) = (from.host_read()?, to.host_write()?);
    let memory = up.alloc_zeros::<u8>(2 * BYTES)?;
    let (address, _in_use) = memory.device_ptr(&up);
    let seconds = median_seconds(
        || Ok(up.synchronize()?),
        || {
            // SAFETY: each half of the allocation is as long as its slice, and both copies are awaited.
            unsafe {
                memcpy_htod_async(address, &from, up.cu_stream())?;
                memcpy_dtoh_async(&mut to, address + BYTES as u64, down.cu_stream())?;
            }
            Ok(up.synchronize().and(down.synchronize())?)
        },
    )?;
    Ok((2 * BYTES) as f64 / seconds)
}
