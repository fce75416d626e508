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
    println!("| Pass | Budget, MiB | GB/s | Link, GB/s | Share |\n|---|--:|--:|--:|--:|");
    row("in place", Pass::InPlace, 1024)?;
    row("to another buffer", Pass::ToAnother, 1024)?;
    row("in place", Pass::InPlace, 100)?;
    row("to another buffer", Pass::ToAnother, 300)?;
    row("in place, not pinned", Pass::InOrdinaryMemory, 256)
}

/// Rates count the bytes that must go up and down.
fn row(name: &str, pass: Pass, mebibytes: usize) -> Result<()> {
    let budget = mebibytes << 20;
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
    let rate = 2e-9 * (len * size_of::<u32>()) as f64 / seconds;

    // On the same pages where possible, since their distance from the GPU sets the rate.
    let pinned = if pass == Pass::InOrdinaryMemory { Buffer::pinned(&queue, len)? } else { x };
    let (from, to) = match pass {
        Pass::ToAnother => (pinned, y),
        _ => (pinned.slice(..len / 2), pinned.slice(len / 2..)),
    };
    let link = two_way_rate(&from.host_read()?, &mut to.host_write()?)?;
    println!("| {name} | {mebibytes} | {rate:.1} | {link:.1} | {:.0}% |", 100.0 * rate / link);
    Ok(())
}

/// In GB/s, of one copy each way at once between pinned slices of one length.
fn two_way_rate(from: &[u32], to: &mut [u32]) -> Result<f64> {
    let (bytes, context) = (size_of_val(from), CudaContext::new(0)?);
    let (up, down) = (context.new_stream()?, context.new_stream()?);
    let memory = up.alloc_zeros::<u8>(2 * bytes)?;
    let (address, _in_use) = memory.device_ptr(&up);
    let seconds = median_seconds(
        || Ok(up.synchronize()?),
        || {
            // SAFETY: each half of the allocation is as long as its slice, and both copies are awaited.
            unsafe {
                memcpy_htod_async(address, from, up.cu_stream())?;
                memcpy_dtoh_async(to, address + bytes as u64, down.cu_stream())?;
            }
            Ok(up.synchronize().and(down.synchronize())?)
        },
    )?;
    Ok(2e-9 * bytes as f64 / seconds)
}
