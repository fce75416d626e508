//! Runs a kernel with work-groups or reductions on the CPU.
//!
//! The launch is cut into *shares* by its extent alone, and their totals are combined in order. So
//! the result does not depend on how many threads run them, or when.

use std::array;
use std::cell::Cell;
use std::ops::Range;
use std::ptr;
use std::sync::OnceLock;

use parking_lot::Mutex;

use super::abi::{Fault, Spread};
use super::definition::Kernel;
use super::host;
use super::parameter::Parameter;
use super::record::HostRecord;
use crate::region::{Region, three_axes};

/// Enough for the cores of a large machine to even out.
const TARGET_SHARES: usize = 512;
/// Fewer work-items than this are not worth the upkeep of a share.
const LEAST_ITEMS: usize = 256;

thread_local! {
    /// The first fault of the launch whose groups this thread is running, or null. It owns nothing,
    /// so that it is still there for a launch from another thread-local's destructor.
    static FAULT: Cell<*const OnceLock<Fault>> = const { Cell::new(ptr::null()) };
}

/// Fails if a group of the running launch has.
pub(super) fn check_other_groups() -> Result<(), Fault> {
    // SAFETY: only groups call this, which run within the share that has set the pointer.
    unsafe { FAULT.get().as_ref() }.and_then(OnceLock::get).map_or(Ok(()), |&fault| Err(fault))
}

/// The parameters of a share that has run, with its totals.
struct Outcome<P>(Result<P, Fault>);

// SAFETY: parameters are plain data, and addresses that every thread of the launch may use.
unsafe impl<P> Send for Outcome<P> {}

/// # Safety
/// As for [`RunInShares`](super::abi::RunInShares).
pub(super) unsafe fn run<K: Kernel<N>, const N: usize>(
    record: &[u64],
    spread: Spread<'_>,
) -> Result<(), Fault> {
    let mut unpacked = HostRecord::new(record, N);
    let (extent, size) = (unpacked.extent::<N>(), K::Parameters::GROUP.unwrap_or([1; 3]));
    let positions: [usize; N] = array::from_fn(|axis| extent[axis].div_ceil(size[axis]));
    let least = LEAST_ITEMS.div_ceil(size.iter().product());
    let share_len = positions.iter().product::<usize>().div_ceil(TARGET_SHARES).max(least);
    let mut shares = Vec::new();
    if !positions.contains(&0) {
        let whole = Region::whole(three_axes(&positions, 1));
        whole.pieces(share_len, &mut |part| shares.push((part, Mutex::new(None))));
    }
    let fault = OnceLock::new();
    spread(shares.len(), &|share| {
        FAULT.set(&fault);
        let (part, outcome) = &shares[share];
        let part = [0, 1, 2].map(|axis| part.axis(axis));
        // SAFETY: the parts are disjoint, each runs once, and the record is the caller's.
        let ran = unsafe { host::run_part::<K, N, _>(record, part, |parameters| parameters) };
        FAULT.set(ptr::null());
        if let Err(found) = ran {
            fault.get_or_init(|| found);
        }
        *outcome.lock() = Some(Outcome(ran));
    });
    let all = K::Parameters::unpack(&mut unpacked);
    for (_, outcome) in shares {
        all.absorb(outcome.into_inner().expect("every share has run").0?)?;
    }
    // SAFETY: the caller vouches for the record.
    unsafe { all.store_totals() };
    Ok(())
}

/// # Safety
/// As for [`RunOnHost`](super::abi::RunOnHost).
pub(super) unsafe fn run_in_turn<K: Kernel<N>, const N: usize>(
    record: &[u64],
    _whole: [Range<usize>; 3],
) -> Result<(), Fault> {
    // SAFETY: the contract is the caller's.
    unsafe { run::<K, N>(record, &|shares, run| (0..shares).for_each(run)) }
}
