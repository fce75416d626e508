//! Several devices that share buffers: first by hand, with a queue for each, and then through one
//! queue that spreads the work itself.
//!
//! Usage: `multi_device [DEVICE..]`, each `cpu`, `cuda:N` or `sim`. The default is every device of the
//! machine, or the CPU and two simulated GPUs if it has no GPU. A GPU may be named twice.

use std::error::Error;

use anabranch::Simulator;
use anabranch::prelude::*;
use anabranch_kernels::linalg::{Tiles, Triangle};

const LEN: usize = 1 << 23;
const ORDER: usize = 1024;
const TILE: usize = 128;

#[kernel]
fn step(x: &mut u32) {
    *x = 3 * *x + 1;
}

/// Its Cholesky factor is a triangle of ones.
#[kernel]
fn generate(id: Id<2>, a: &mut f64) {
    *a = (1 + id[0].min(id[1])) as f64;
}

fn main() -> Result<(), Box<dyn Error>> {
    let runtime = Runtime::builder().devices(devices()?).build()?;
    let each = (0..runtime.device_count()).map(|index| runtime.only([index]));
    let each = each.collect::<Result<Vec<_>, _>>()?;

    // The buffer follows the commands from device to device.
    let x = Buffer::from(vec![0u32; LEN]).named("x");
    for device in &each {
        device.queue().submit(|h| h.parallel_for(LEN, step(h.read_write(&x))));
    }

    // One launch is split among the devices, and so are the steps of a factorisation.
    let queue = runtime.queue();
    queue.submit(|h| h.parallel_for(LEN, step(h.read_write(&x))));
    let matrix = Buffer::<f64, 2>::zeroed([ORDER; 2]).named("matrix");
    queue.submit(|h| h.parallel_for([ORDER; 2], generate(h.discard_write(&matrix))));
    Tiles::slicing(&matrix, Triangle::Lower, TILE)?.cholesky(&queue);

    let expected = (0..=each.len()).fold(0, |x, _| 3 * x + 1);
    let is_triangle = |(i, row): (usize, &[f64])| row[..=i].iter().all(|x| (x - 1.0).abs() < 1e-9);
    if x.host_read()?.iter().any(|&x| x != expected) {
        return Err("the vector is wrong".into());
    } else if !matrix.host_read()?.view().rows().enumerate().all(is_triangle) {
        return Err("the factor is wrong".into());
    }
    println!("commands  launches  MB from the host  MB from peers  device");
    for device in &each {
        let counters = device.counters();
        let [host, peers] =
            [counters.bytes_uploaded, counters.bytes_from_peers].map(|it| it / 1_000_000);
        let launches = counters.launches + counters.merged_tasks + counters.graph_tasks;
        println!(
            "{:8}  {launches:8}  {host:16}  {peers:13}  {}",
            counters.tasks,
            device.device_name()
        );
    }
    println!("both results are right");
    Ok(())
}

fn devices() -> Result<Vec<Device>, String> {
    let simulated = Device::simulated(&Simulator::new(0));
    let parse = |name: String| match (&*name, name.strip_prefix("cuda:").map(str::parse)) {
        ("cpu", _) => Ok(Device::cpu()),
        ("sim", _) => Ok(simulated.clone()),
        (_, Some(Ok(ordinal))) => Ok(Device::cuda(ordinal)),
        _ => Err(format!("`{name}` is not a device; usage: multi_device [cpu|cuda:N|sim]..")),
    };
    let named: Vec<_> = std::env::args().skip(1).map(parse).collect::<Result<_, _>>()?;
    Ok(match (named.is_empty(), Device::all()) {
        (false, _) => named,
        (true, all) if all.len() > 1 => all,
        (true, _) => vec![simulated.clone(), simulated, Device::cpu()],
    })
}
