//! Loops as applications write them, which repeat less neatly than the classic programs.

use super::{Draws, MIXED, Task};
use crate::method::RUNS;
use crate::program::{Builder, Drive, Kernel, Program, Step};

const TASKS: usize = 10_000;

/// Repeats a random body of mixed kernels, and calls `after` with the number of passes made.
fn repeat(
    period: usize,
    buffers: usize,
    mut after: impl FnMut(&mut Builder, &mut Draws, usize),
) -> Program {
    let (mut program, mut draws) = (Builder::small(buffers), Draws::new());
    let body: Vec<Task> = (0..period).map(|_| draws.task(&MIXED, buffers)).collect();
    for pass in 1..=TASKS.div_ceil(period) {
        for (kernel, operands) in &body {
            program.launch(*kernel, 0, operands);
        }
        after(&mut program, &mut draws, pass);
    }
    program.finish()
}

pub(crate) fn periodic(period: usize, buffers: usize) -> Program {
    repeat(period, buffers, |_, _, _| {})
}

/// About one pass in sixty has an extra task.
pub(crate) fn deviating() -> Program {
    repeat(10, 12, |program, draws, _| {
        if draws.below(60) == 0 {
            let (kernel, operands) = draws.task(&MIXED, 12);
            program.launch(kernel, 0, &operands);
        }
    })
}

/// Reads a result on the host every 50 passes, as a convergence test does.
pub(crate) fn monitored() -> Program {
    repeat(5, 6, |program, _, pass| {
        if pass % 50 == 0 {
            program.launch(Kernel::Gather2, 0, &[0, 1]);
            program.push(Step::HostRead(0));
        }
    })
}

/// A leapfrog scheme, whose three time levels change places after each step.
pub(crate) fn swapped() -> Program {
    let mut program = Builder::small(5);
    let (mut levels, coefficients, total) = ([0, 1, 2], 3, 4);
    for _ in 0..TASKS / 3 {
        let [previous, current, next] = levels;
        program.launch(Kernel::Tick4, 0, &[next, current, previous, coefficients]);
        program.launch(Kernel::Tick1, 0, &[next]);
        program.launch(Kernel::Gather2, 0, &[total, next]);
        levels.rotate_left(1);
    }
    program.finish()
}

/// A two-stage scheme that makes new buffers for its stages in every step.
pub(crate) fn temporaries() -> Program {
    let mut program = Builder::small(5);
    let [x, v, mass, first, second] = [0, 1, 2, 3, 4];
    for _ in 0..TASKS / 4 {
        program.push(Step::Renew(first));
        program.launch(Kernel::Tick4, 0, &[first, x, v, mass]);
        program.push(Step::Renew(second));
        program.launch(Kernel::Tick4, 0, &[second, first, x, mass]);
        program.launch(Kernel::Tick3, 0, &[x, first, second]);
        program.launch(Kernel::Gather2, 0, &[v, second]);
    }
    program.finish()
}

/// Mixed kernels on so few buffers that little is independent. No run repeats an earlier one either.
pub(crate) fn never_repeating() -> Program {
    let (mut program, mut draws) = (Builder::small(8), Draws::new());
    for _ in 0..RUNS {
        for _ in 0..TASKS {
            let (kernel, operands) = draws.task(&MIXED, 8);
            program.launch(kernel, 0, &operands);
        }
        program.end_script();
    }
    Program { drive: Drive::OnePerRun, keeps_data: true, ..program.finish() }
}
