//! Gravity between all pairs of bodies, in tiles that a work-group shares through local memory.
//!
//! The result is checked, bit for bit, against a sequential program.

use std::time::Instant;

use anabranch::prelude::*;
use bytemuck::{Pod, Zeroable};

/// No multiple of a tile, so the last group has items to spare.
const BODIES: usize = 3000;
const TILE: usize = 128;
const STEPS: usize = 10;
const TIME_STEP: f32 = 0.01;
const SOFTENING: f32 = 0.01;

#[derive(Clone, Copy, PartialEq, Pod, Zeroable, DeviceType)]
#[repr(C, align(16))]
struct Body {
    position: [f32; 3],
    mass: f32,
}

/// The velocity of `body` after `other` has pulled at it for one step.
#[device_fn]
fn pulled(velocity: [f32; 3], body: Body, other: Body) -> [f32; 3] {
    let ([x, y, z], [u, v, w]) = (body.position, other.position);
    let (dx, dy, dz) = (u - x, v - y, w - z);
    let square = dx * dx + dy * dy + dz * dz + SOFTENING;
    let pull = TIME_STEP * other.mass / (square * square.sqrt());
    [velocity[0] + pull * dx, velocity[1] + pull * dy, velocity[2] + pull * dz]
}

#[kernel]
fn accelerate(group: &mut Group<TILE>, bodies: &[Body], body: &Body, velocity: &mut [f32; 3]) {
    for first in (0..bodies.len()).step_by(TILE) {
        let len = TILE.min(bodies.len() - first);
        // Each item fetches one body, and then all of them use the whole tile.
        let fetched = group.each(|item| bodies[first + item.index().min(len - 1)]);
        let tile = group.share(fetched);
        group.each(|_| {
            for other in 0..len {
                *velocity = pulled(*velocity, *body, tile[other]);
            }
        });
    }
}

#[device_fn]
fn drift(body: &mut Body, velocity: [f32; 3]) {
    for axis in 0..3 {
        body.position[axis] += TIME_STEP * velocity[axis];
    }
}

#[kernel]
fn advance(body: &mut Body, velocity: &[f32; 3]) {
    drift(body, *velocity);
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let queue = Queue::new()?;
    // The first run compiles the kernels.
    simulate(&queue, 1)?;
    let start = Instant::now();
    let bodies = simulate(&queue, STEPS)?;
    let seconds = start.elapsed().as_secs_f64();
    if bodies != simulate_sequentially(STEPS) {
        return Err("the result differs from the sequential reference".into());
    }
    println!("device        {}", queue.runtime().device_name());
    println!(
        "result        {BODIES} bodies after {STEPS} steps, equal to the sequential reference"
    );
    println!("time          {:.1} ms", seconds * 1e3);
    println!("interactions  {:.2e} a second", (BODIES * BODIES * STEPS) as f64 / seconds);
    Ok(())
}

fn simulate(queue: &Queue, steps: usize) -> Result<Vec<Body>, Error> {
    let bodies = Buffer::from(initial_bodies()).named("bodies");
    let velocities = Buffer::zeroed(BODIES).named("velocities");
    for _ in 0..steps {
        queue.submit(|h| {
            let all = h.read(&bodies);
            h.parallel_for(BODIES, accelerate(all, all, h.read_write(&velocities)));
        });
        queue.submit(|h| {
            h.parallel_for(BODIES, advance(h.read_write(&bodies), h.read(&velocities)))
        });
    }
    bodies.into_vec()
}

fn initial_bodies() -> Vec<Body> {
    let mut random = fastrand::Rng::with_seed(1);
    let body = |_| Body { position: [(); 3].map(|()| random.f32()), mass: 1.0 / BODIES as f32 };
    (0..BODIES).map(body).collect()
}

fn simulate_sequentially(steps: usize) -> Vec<Body> {
    let (mut bodies, mut velocities) = (initial_bodies(), vec![[0.0; 3]; BODIES]);
    for _ in 0..steps {
        for (body, velocity) in bodies.iter().zip(&mut velocities) {
            *velocity =
                bodies.iter().fold(*velocity, |so_far, other| pulled(so_far, *body, *other));
        }
        bodies.iter_mut().zip(&velocities).for_each(|(body, velocity)| drift(body, *velocity));
    }
    bodies
}
