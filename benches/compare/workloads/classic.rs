//! The usual shapes of task-runtime benchmarks: chains, independent tasks, stencils, random graphs.

use super::Draws;
use crate::program::{Builder, Drive, Kernel, Program, SMALL, Step};

pub(crate) const TASKS: usize = 20_000;
pub(crate) const STENCIL_WIDTH: usize = 16;

/// `tasks` ticks that go round `buffers` buffers of `length` elements.
pub(crate) fn round_robin(buffers: usize, length: usize, tasks: usize, work: u32) -> Program {
    let mut program = Builder::lines(vec![length; buffers]);
    for k in 0..tasks {
        program.launch(Kernel::Tick1, work, &[k % buffers]);
    }
    program.finish()
}

pub(crate) fn chain() -> Program {
    round_robin(1, SMALL, TASKS, 0)
}

pub(crate) fn wide(work: u32) -> Program {
    round_robin(64, SMALL, TASKS, work)
}

/// Two rows of buffers, each written from three neighbours in the other.
pub(crate) fn stencil(steps: usize, work: u32) -> Program {
    let mut program = Builder::small(2 * STENCIL_WIDTH);
    let at = |step: usize, column: usize| step % 2 * STENCIL_WIDTH + column % STENCIL_WIDTH;
    for step in 0..steps {
        for p in STENCIL_WIDTH..2 * STENCIL_WIDTH {
            let operands = [at(step + 1, p), at(step, p - 1), at(step, p), at(step, p + 1)];
            program.launch(Kernel::Tick4, work, &operands);
        }
    }
    Program { columns: Some(STENCIL_WIDTH), ..program.finish() }
}

pub(crate) fn random(work: u32) -> Program {
    let (mut program, mut draws) = (Builder::small(64), Draws::new());
    for _ in 0..TASKS {
        program.launch(Kernel::Tick3, work, &draws.distinct(3, 0..64));
    }
    program.finish()
}

pub(crate) fn fdtd(steps: u32) -> Program {
    let mut program = Builder::grids(3, 256);
    let [ex, ey, hz] = [0, 1, 2];
    for t in 0..steps {
        program.launch_with_k(Kernel::UpdateEy, t, 0, &[ey, hz]);
        program.launch_with_k(Kernel::UpdateEx, t, 0, &[ex, hz]);
        program.launch_with_k(Kernel::UpdateHz, t, 0, &[hz, ex, ey]);
    }
    Program { sums_last_buffer: true, ..program.finish() }
}

/// A chain of ticks on buffer 0, with `between` after each.
pub(crate) fn interrupted_chain(ticks: usize, between: Step) -> Program {
    let mut program = Builder::small(1);
    for _ in 0..ticks {
        program.launch(Kernel::Tick1, 0, &[0]);
        program.push(between);
    }
    program.finish()
}

/// `body`, recorded once and replayed.
pub(crate) fn replayed(body: Program, times: usize) -> Program {
    Program { drive: Drive::Replays(times), keeps_data: true, ..body }
}
