//! Programs that each stretch one dimension: shape, size, duration, operands, ranges, threads, bursts.

use super::{Draws, MIXED};
use crate::program::{Builder, Kernel, Program, SMALL, Step};

const TASKS: usize = 6_000;

/// Rounds of `mix` that take a GPU about a microsecond.
const MICROSECOND: u32 = 133;

/// A random graph of `kernels`, each with one of `works`.
fn drawn(kernels: &[Kernel], works: &[u32], buffers: usize) -> Program {
    let (mut program, mut draws) = (Builder::small(buffers), Draws::new());
    for _ in 0..TASKS {
        let (kernel, operands) = draws.task(kernels, buffers);
        program.launch(kernel, draws.pick(works), &operands);
    }
    program.finish()
}

pub(crate) fn irregular() -> Program {
    drawn(&MIXED, &[0, 2 * MICROSECOND, 10 * MICROSECOND], 96)
}

pub(crate) fn one_to_sixteen_operands() -> Program {
    drawn(&[&MIXED[..], &[Kernel::Gather8, Kernel::Gather16]].concat(), &[0], 128)
}

pub(crate) fn sixteen_operands() -> Program {
    drawn(&[Kernel::Gather16], &[0], 128)
}

/// Reductions up a binary tree of 256 leaves, each followed by a broadcast down it.
pub(crate) fn tree() -> Program {
    let (parents, nodes) = (255, 511);
    let mut program = Builder::small(nodes);
    for _ in 0..TASKS / (parents + nodes) {
        for node in (0..parents).rev() {
            program.launch(Kernel::Tick3, 0, &[node, 2 * node + 1, 2 * node + 2]);
        }
        for node in 1..nodes {
            program.launch(Kernel::Gather2, 0, &[node, (node - 1) / 2]);
        }
    }
    program.finish()
}

/// Sweeps in row order over tiles that each need the one above and the one to the left.
pub(crate) fn wavefront() -> Program {
    let side = 32;
    let mut program = Builder::small(side * side);
    for _ in 0..TASKS / (side * side) {
        for tile in (side..side * side).filter(|tile| tile % side > 0) {
            program.launch(Kernel::Tick3, 5 * MICROSECOND, &[tile, tile - side, tile - 1]);
        }
    }
    program.finish()
}

/// Buffers of 1, 4, 16 and so on up to 2^28 elements, which is 1 GiB. The largest are used less often.
pub(crate) fn sizes() -> Program {
    let mut program = Builder::lines((0..15).map(|buffer| 1 << (2 * buffer)));
    for round in 0..192 {
        for buffer in (0..15_usize).filter(|buffer| round % (1 << buffer.saturating_sub(10)) == 0) {
            program.launch(Kernel::Tick1, 0, &[buffer]);
        }
    }
    Program { keeps_data: true, ..program.finish() }
}

/// Kernels of 1 µs to 10 ms, a fifth as many for each factor of ten, in loosely coupled chains.
pub(crate) fn durations() -> Program {
    let (mut program, mut draws) = (Builder::small(32), Draws::new());
    let kernels = [[Kernel::Tick1; 15].as_slice(), &[Kernel::Tick3]].concat();
    for task in 0..1875 {
        let decades = (1..=4).filter(|&power| task % 5_u32.pow(power) == 0).count();
        let (kernel, operands) = draws.task(&kernels, 32);
        program.launch(kernel, MICROSECOND * 10_u32.pow(decades as u32), &operands);
    }
    program.finish()
}

/// 4,096 tiles of one buffer. Each task writes a tile and reads two windows that straddle others.
pub(crate) fn subranges() -> Program {
    let tiles = 4096;
    let (mut program, mut draws) = (Builder::lines([(tiles + 1) * SMALL]), Draws::new());
    let mut cut = |shift: usize| -> Vec<_> {
        let starts = (0..tiles).map(|tile| tile * SMALL + shift);
        starts.map(|start| program.slice(0, start..start + SMALL)).collect()
    };
    let (aligned, straddling) = (cut(0), cut(SMALL / 2));
    for _ in 0..2 * TASKS {
        let tile = draws.below(tiles);
        // Neither this tile's window nor the one before it, which overlap the output.
        let windows = draws.distinct(2, tile + 1..tile + tiles - 1);
        let [a, b] = [windows[0], windows[1]].map(|window| straddling[window % tiles]);
        program.launch(Kernel::Tick3, 0, &[aligned[tile], a, b]);
    }
    program.finish()
}

/// A random graph over 100,000 buffers, all on the device.
pub(crate) fn live_buffers() -> Program {
    let buffers = 100_000;
    let (mut program, mut draws) = (Builder::lines(vec![64; buffers]), Draws::new());
    for _ in 0..3 * TASKS {
        program.launch(Kernel::Tick3, 0, &draws.distinct(3, 0..buffers));
    }
    Program { keeps_data: true, ..program.finish() }
}

/// Eight threads, each with a random graph on eight buffers of its own and one input common to all.
pub(crate) fn threads() -> Program {
    let common = 64;
    let (mut program, mut draws) = (Builder::small(common + 1), Draws::new());
    for first in (0..common).step_by(8) {
        for _ in 0..2000 {
            let own = draws.distinct(2, first..first + 8);
            program.launch(Kernel::Tick3, 0, &[own[0], own[1], common]);
        }
        program.end_script();
    }
    program.finish()
}

/// A random graph with a wait after every `burst` tasks.
pub(crate) fn bursts(burst: usize) -> Program {
    let (mut program, mut draws) = (Builder::small(32), Draws::new());
    for task in 1..=TASKS {
        program.launch(Kernel::Tick3, 0, &draws.distinct(3, 0..32));
        if task % burst == 0 {
            program.push(Step::Wait);
        }
    }
    program.finish()
}

/// One memory-bound kernel, back and forth between two large buffers.
fn back_and_forth(mut program: Builder, kernel: Kernel, launches: usize) -> Program {
    for launch in 0..launches {
        program.launch(kernel, 0, &[(launch + 1) % 2, launch % 2]);
    }
    Program { keeps_data: true, ..program.finish() }
}

pub(crate) fn large_elementwise(side: usize, launches: usize) -> Program {
    back_and_forth(Builder::lines([side * side; 2]), Kernel::Gather2, launches)
}

pub(crate) fn large_stencil(side: usize, launches: usize) -> Program {
    back_and_forth(Builder::grids(2, side), Kernel::Blur, launches)
}
