//! This process's share of the machine's cores, which the ranks of an MPI job divide.

use std::num::NonZero;

use crate::settings;

/// The cores that a rank needs before one of them can be spared for its MPI thread.
const AMPLE_CORES: usize = 4;

fn allowed() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn ranks() -> usize {
    settings::local_ranks().map_or(1, NonZero::get)
}

/// The ranks may all be confined to the same cores, so this takes them to be.
pub(crate) fn has_one_for_mpi() -> bool {
    allowed() / ranks() >= AMPLE_CORES
}

/// How many threads run the CPU's kernels.
pub(crate) fn for_kernels() -> usize {
    if let Some(chosen) = settings::cpu_threads() {
        return chosen.get();
    }
    // SAFETY: it only reads a number.
    let machine = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) } as usize;
    // A rank that its launcher has bound to its share is allowed no more than that.
    let share = (machine / ranks()).clamp(1, allowed());
    let spares_one =
        cfg!(feature = "mpi") && settings::local_ranks().is_some() && has_one_for_mpi();
    share - usize::from(spares_one)
}
