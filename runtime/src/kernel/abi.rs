//! What the kernel language and the runtime agree on.
//!
//! One launch is described by a *record* of 64-bit words, the same on every back end:
//!
//! | Words | Content |
//! |---|---|
//! | [`TAG`] | bits 0 to 23: the launch's serial number; 24 to 31: its priority, then the back end's; high half: the *zeroed* mask |
//! | [`ORIGIN`] | added to the position along the first axis to give `id[0]` |
//! | [`EXTENT`].. | the number of work-items along each of the kernel's `rank` axes |
//! | the rest | the arguments, in order |
//!
//! | Argument | Words |
//! |---|---|
//! | a value | its bytes, padded with zeros to whole words |
//! | an own element | the address for position zero, then the strides of all axes but the last |
//! | a slice or view | the address, the extent of each axis, then the strides of all axes but the last |
//! | a reduction | the result's address |
//!
//! Strides count elements. Bit `i` of the zeroed mask says that the kernel's `i`-th accessor
//! parameter, a `&mut T`, starts as zeros whatever its memory holds, which may be uninitialised.

use std::any::TypeId;
use std::ops::Range;

use smallvec::SmallVec;

pub(crate) const TAG: usize = 0;
pub(crate) const PRIORITY_SHIFT: u32 = 24;
pub(crate) const ORIGIN: usize = 1;
pub(crate) const EXTENT: usize = 2;

/// The device memory in which the blocks of one reduction leave their totals.
pub(crate) const WORKSPACE_BYTES: usize = 64 << 10;

/// Puts a serial number in place of the priority.
#[inline]
pub(crate) fn set_serial(record: &mut [u64], serial: u32) {
    record[TAG] = record[TAG] & !u64::from(u32::MAX) | u64::from(serial);
}

/// The words of one launch.
pub(crate) type Record = SmallVec<[u64; 12]>;

/// Runs the work-items of a record whose positions lie in a box. The box always has three axes; a
/// kernel of lower rank uses the last ones, and the others are `0..1`.
///
/// # Safety
/// The record must follow the kernel's layout, and its addresses must be host memory that nothing
/// else writes, nor reads where this part writes.
pub type RunOnHost = unsafe fn(record: &[u64], part: [Range<usize>; 3]) -> Result<(), Fault>;

/// Calls a function once for each number below a count, on any threads, and then returns.
pub(crate) type Spread<'a> = &'a dyn Fn(usize, &(dyn Fn(usize) + Sync));

/// Runs a whole launch, in shares of the kernel's own choosing.
///
/// # Safety
/// As for [`RunOnHost`].
pub(crate) type RunInShares = unsafe fn(record: &[u64], spread: Spread<'_>) -> Result<(), Fault>;

/// One kernel at one rank and one choice of generic arguments.
#[derive(Debug)]
pub struct KernelDef {
    /// The function's name.
    pub name: &'static str,
    /// Equal only for definitions that behave alike.
    pub id: TypeId,
    /// The number of axes of a launch, 1 to 3.
    pub rank: usize,
    /// The names of the parameters that take accessors, in order.
    pub accessor_names: &'static [&'static str],
    /// The native form.
    pub run: RunOnHost,
    /// The only way to split a kernel with work-groups or reductions, whose `run` ignores its box
    /// and runs the whole launch.
    pub(crate) run_in_shares: Option<RunInShares>,
    /// Builds the CUDA form.
    pub translate: fn() -> Translation,
}

/// A kernel in CUDA C++, and what translating it revealed.
#[derive(Clone, Debug)]
pub struct Translation {
    /// Defines the function that `entry.cu` calls for each work-item:
    ///
    /// ```text
    /// template <bool REPORT> __device__ __forceinline__ bool ab_item(
    ///     const ab_word* record, const ab_word (&position)[AB_RANK], const AbTask& task,
    ///     AbTotals& totals)
    /// ```
    ///
    /// It returns false after a fault, and has then changed nothing unless `AB_REPORTS_DIRECTLY`.
    /// It may use what `header.cu` declares.
    pub code: String,
    /// The length of the kernel's records.
    pub record_words: usize,
    /// Whether any work-item could report a [`Fault`].
    pub can_fault: bool,
    /// The record words holding integer values or extents that a loop's length depends on. Launches
    /// that differ much in these are not assumed to take equally long.
    pub loop_words: Vec<usize>,
    /// Bit `i` says that the `i`-th accessor parameter is a `&mut T` that is set before any read.
    pub overwritten: u64,
    /// What its launches' geometry must be.
    pub blocks: Blocks,
}

/// What a kernel demands of the blocks of a launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Blocks {
    /// Each is a work-group of this size, given from the launch's first axis on.
    pub group: Option<[usize; 3]>,
    /// They reduce: they are full, at most this many, and have a launch to themselves.
    pub most: Option<u64>,
    /// The local memory that each asks for.
    pub local_bytes: usize,
}

/// Why a work-item stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// An index was not below the length of its axis.
    #[error("index {index} is out of bounds for length {len}")]
    OutOfBounds {
        /// The offending index.
        index: u64,
        /// The length of the slice or axis.
        len: u64,
    },
    /// An integer was divided by zero, or the least signed value by -1.
    #[error("an integer division had a zero divisor or overflowed")]
    Division,
}

impl Fault {
    /// Decodes the arguments of `ab_fault`.
    pub(crate) fn from_device(code: u32, [index, len]: [u64; 2]) -> Self {
        match code {
            1 => Self::OutOfBounds { index, len },
            _ => Self::Division,
        }
    }
}
