//! The tiled Cholesky factorisation on one queue over several simulated GPUs, by the cost model.
//!
//! No arithmetic is done at these sizes. The test suite checks the same program's results.

use std::sync::mpsc;
use std::time::Duration;

use anabranch::prelude::*;
use anabranch::{CostModel, SimulatedLaunch, Simulator};
use anabranch_kernels::linalg::{Tiles, Triangle};
use anyhow::{Result, ensure};

/// About what an H200 reaches on large tiles, in operations a second.
const PRODUCT_RATE: f64 = 55e12;
const FACTOR_RATE: f64 = 12e12;

/// A step has an accessor for each of its tiles.
fn cost(launch: SimulatedLaunch<'_>) -> Duration {
    let cube = ((launch.footprints[0] / size_of::<f64>()) as f64).powf(1.5);
    Duration::from_secs_f64(match launch.footprints.len() {
        1 => cube / 3.0 / FACTOR_RATE,
        2 => cube / PRODUCT_RATE,
        _ => 2.0 * cube / PRODUCT_RATE,
    })
}

pub(crate) fn run() -> Result<()> {
    println!("| Tiles | Tile | Peer link, GB/s | 1 GPU, s | 2 GPUs | 4 GPUs | 8 GPUs |");
    println!("|--:|--:|--:|--:|--:|--:|--:|");
    for (count, side, peer_rate) in [
        (24, 4096, 50e9),
        (16, 4096, 50e9),
        (32, 2048, 50e9),
        (16, 4096, 400e9),
        (21, 3000, 400e9),
        (32, 2048, 400e9),
    ] {
        let alone = seconds(1, count, side, peer_rate)?;
        print!("| {count}² | {side} | {:.0} | {alone:.2} |", peer_rate / 1e9);
        for devices in [2, 4, 8] {
            let together = devices as f64 * seconds(devices, count, side, peer_rate)?;
            print!(" {:.0}% |", 100.0 * alone / together);
        }
        println!();
    }
    Ok(())
}

/// Of a first run: nothing has been timed, and no tile has a device.
fn seconds(devices: usize, count: usize, side: usize, peer_rate: f64) -> Result<f64> {
    let mut model = CostModel::new(cost);
    (model.peer_rate, model.runs_work) = (peer_rate, false);
    let simulator = Simulator::new(0).timed(model);
    let queue =
        Runtime::builder().devices(vec![Device::simulated(&simulator); devices]).build()?.queue();
    let tiles = Tiles::from_fn(Triangle::Lower, count, |_| Buffer::<f64, 2>::zeroed([side; 2]));

    // Everything follows the first tile, so the model does not see how fast this machine submits.
    let ((opener, gate), token) = (mpsc::channel::<()>(), Token::new());
    queue.submit(|h| h.host_task(h.write(&token), move |_| _ = gate.recv()));
    queue.submit(|h| {
        h.read(&token);
        tiles.iter().take(1).for_each(|(_, tile)| _ = h.write(tile));
    });
    tiles.cholesky(&queue);
    drop(opener);
    queue.wait()?;
    ensure!(simulator.violations().is_empty(), "{:?}", simulator.violations());
    Ok(simulator.elapsed().as_secs_f64())
}
