//! The loops that run a kernel's native form on the CPU.
//!
//! Everything here is inlined into one function per kernel, so that the compiler sees a plain loop
//! over a row and can vectorise it.

use std::ops::Range;

use super::abi::{Fault, ORIGIN};
use super::definition::Kernel;
use super::id::Id;
use super::parameter::Parameter;
use super::record::HostRecord;

/// How far a stencil can reach along a row and still lose its bounds checks.
const MARGIN: usize = 4;

/// # Safety
/// As for [`RunOnHost`](super::abi::RunOnHost).
pub(super) unsafe fn run<K: Kernel<N>, const N: usize>(
    record: &[u64],
    part: [Range<usize>; 3],
) -> Result<(), Fault> {
    // SAFETY: the contract is the caller's.
    unsafe { run_part::<K, N, _>(record, part, drop) }
}

/// Runs a box of positions, and hands the parameters, with any totals, to `finish`.
///
/// # Safety
/// As for [`run`].
#[inline(always)]
pub(super) unsafe fn run_part<K: Kernel<N>, const N: usize, R>(
    record: &[u64],
    part: [Range<usize>; 3],
    finish: impl FnOnce(K::Parameters) -> R,
) -> Result<R, Fault> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        /// Rust fuses only where the kernel says `mul_add`, so the results are the same.
        #[target_feature(enable = "avx2,fma")]
        unsafe fn with_avx2<K: Kernel<N>, const N: usize, R>(
            record: &[u64],
            part: [Range<usize>; 3],
            finish: impl FnOnce(K::Parameters) -> R,
        ) -> Result<R, Fault> {
            // SAFETY: the contract is the caller's.
            unsafe { run_rows::<K, N>(record, part) }.map(finish)
        }
        // SAFETY: the processor has the features, and the contract is the caller's.
        return unsafe { with_avx2::<K, N, R>(record, part, finish) };
    }
    // SAFETY: the contract is the caller's.
    unsafe { run_rows::<K, N>(record, part) }.map(finish)
}

#[inline(always)]
unsafe fn run_rows<K: Kernel<N>, const N: usize>(
    record: &[u64],
    [planes, rows, columns]: [Range<usize>; 3],
) -> Result<K::Parameters, Fault> {
    let parameters = K::Parameters::unpack(&mut HostRecord::new(record, N));
    let origin = record[ORIGIN] as usize;
    for plane in planes {
        for row in rows.clone() {
            let first = std::array::from_fn(|axis| [plane, row, columns.start][3 - N + axis]);
            // SAFETY: these positions lie in the part, and each is visited once.
            unsafe { run_row::<K, N>(&parameters, origin, first, columns.len())? };
        }
    }
    Ok(parameters)
}

/// Runs `len` work-items from the position `first` on.
///
/// A bounds check is a way out of the loop, which stops vectorisation. So the columns that are well
/// inside every view get a loop of their own, in which the optimiser can prove a stencil's checks.
#[inline(always)]
unsafe fn run_row<K: Kernel<N>, const N: usize>(
    parameters: &K::Parameters,
    origin: usize,
    first: [usize; N],
    len: usize,
) -> Result<(), Fault> {
    let mut first_id = first;
    first_id[0] += origin;
    let (mut column, end) = (first_id[N - 1], first_id[N - 1] + len);
    // No allocation is longer, and saying so shows that sums of indices do not wrap.
    let row_len = parameters.shortest_row().min(isize::MAX as usize);
    let inner_end = row_len.saturating_sub(MARGIN).min(end);
    while column < end {
        let mut outer_end = end;
        if const { K::Parameters::HAS_NEIGHBOURS && K::Parameters::GROUP.is_none() }
            && column < inner_end
        {
            if column < MARGIN {
                outer_end = end.min(MARGIN);
            } else {
                for column in column..inner_end {
                    // SAFETY: the loop's bounds are those assumed, and lie in the caller's row.
                    unsafe {
                        std::hint::assert_unchecked(column >= MARGIN);
                        std::hint::assert_unchecked(column < isize::MAX as usize);
                        parameters.assume_in_rows(column + MARGIN);
                        run_item::<K, N>(parameters, origin, first_id, column)?;
                    }
                }
                column = inner_end;
            }
        }
        for column in column..outer_end {
            // SAFETY: the column lies in the caller's row.
            unsafe { run_item::<K, N>(parameters, origin, first_id, column)? };
        }
        column = outer_end;
    }
    Ok(())
}

#[inline(always)]
unsafe fn run_item<K: Kernel<N>, const N: usize>(
    parameters: &K::Parameters,
    origin: usize,
    mut id: [usize; N],
    column: usize,
) -> Result<(), Fault> {
    id[N - 1] = column;
    let mut position = id;
    position[0] -= origin;
    // SAFETY: the caller vouches for the position, and the items do not outlive this call.
    K::native(Id(id), unsafe { parameters.item(position) })
}
