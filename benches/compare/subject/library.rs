//! The stock kernels, and conjugate gradients, on anabranch.

use anabranch::prelude::*;
use anabranch_kernels::cg::Poisson;
use anabranch_kernels::ticks::mix;
use anabranch_kernels::{inclusive_scan, reduce, transpose};
use anyhow::Result;

use super::{fresh_queue, timed};
use crate::method::{self, Sample};
use crate::workloads::cg::Cg;
use crate::workloads::primitives::{LENGTH, Primitive, REPEATS, SIDE};

pub(crate) fn measure_cg(Cg { side, iterations }: Cg) -> Result<Sample> {
    let (queue, ones) = (fresh_queue()?, Buffer::<f64, 2>::zeroed([side, side]));
    queue.submit(|h| h.fill(h.write(&ones), 1.0));
    method::repeat(|| {
        let mut solver = Poisson::new(&queue, &ones);
        // Its first zeros are made before the clock starts, as they are by hand.
        queue.submit(|h| _ = h.read(solver.solution()));
        let lap = timed(&queue, || (0..iterations).for_each(|_| solver.iterate(&queue)))?;
        Ok((lap, solver.solution().host_read()?.view().rows().flatten().sum()))
    })
}

#[kernel]
fn generate_line(id: Id<1>, x: &mut u32) {
    *x = mix(id[0] as u32, 3);
}

#[kernel]
fn generate_grid(id: Id<2>, x: &mut u32) {
    *x = mix((id[0] * SIDE + id[1]) as u32, 3);
}

#[kernel]
fn weigh_line(id: Id<1>, y: &u32, total: Reduction<u32, Sum>) {
    total.combine(*y * (mix(id[0] as u32, 2) | 1));
}

#[kernel]
fn weigh_grid(id: Id<2>, y: &u32, total: Reduction<u32, Sum>) {
    total.combine(*y * (mix((id[0] * SIDE + id[1]) as u32, 2) | 1));
}

pub(crate) fn measure_primitive(primitive: Primitive) -> Result<Sample> {
    let (queue, total) = (&fresh_queue()?, &Buffer::<u32>::zeroed(1));
    let line = || {
        let x = Buffer::zeroed(LENGTH);
        queue.submit(|h| h.parallel_for(LENGTH, generate_line(h.discard_write(&x))));
        x
    };
    match primitive {
        Primitive::Reduce => {
            let x = line();
            measure(queue, total, total, || reduce::<Sum, _>(queue, &x, total), |_| ())
        }
        Primitive::Scan => {
            let (x, y) = (line(), Buffer::zeroed(LENGTH));
            let scan = || inclusive_scan::<Sum, _>(queue, &x, &y);
            measure(queue, &y, total, scan, |h| {
                h.parallel_for(LENGTH, weigh_line(h.read(&y), h.write(total)));
            })
        }
        Primitive::Transpose => {
            let extent = [SIDE, SIDE];
            let (x, y) = (Buffer::zeroed(extent), Buffer::zeroed(extent));
            queue.submit(|h| h.parallel_for(extent, generate_grid(h.discard_write(&x))));
            let transpose = || transpose(queue, &x, &y);
            measure(queue, &y, total, transpose, |h| {
                h.parallel_for(extent, weigh_grid(h.read(&y), h.write(total)));
            })
        }
    }
}

/// `call` writes `output`, and `weigh` then leaves the checksum in `total`.
fn measure<const N: usize>(
    queue: &Queue,
    output: &Buffer<u32, N>,
    total: &Buffer<u32>,
    call: impl Fn() -> Event,
    weigh: impl Fn(&Handler<'_>),
) -> Result<Sample> {
    method::repeat(|| {
        // No run can pass on the result of the one before.
        queue.submit(|h| h.fill(h.write(output), 0));
        let lap = timed(queue, || (0..REPEATS).for_each(|_| _ = call()))?;
        queue.submit(&weigh);
        Ok((lap, total.host_read()?[0].into()))
    })
}
