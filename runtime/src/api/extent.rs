//! The ways to write a size or a range of `N` axes.

use std::ops::{
    Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive,
};

/// The size of a buffer or a launch: a `usize`, or an array of one to three of them.
pub trait Extent<const N: usize> {
    /// The length of each axis, the last running fastest.
    fn lengths(self) -> [usize; N];
}

impl Extent<1> for usize {
    #[inline]
    fn lengths(self) -> [usize; 1] {
        [self]
    }
}

impl<const N: usize> Extent<N> for [usize; N] {
    #[inline]
    fn lengths(self) -> [usize; N] {
        const { assert!(N >= 1 && N <= 3, "buffers and launches have 1 to 3 axes") };
        self
    }
}

/// A part of a buffer: a range such as `2..5` or `4..`, or one for each axis: `[1..3, 4..7]`, or
/// `(1..3, ..)` if they differ in kind.
pub trait SliceRange<const N: usize> {
    /// The half-open range on each axis of a buffer with this extent. They need not lie within it.
    fn resolve(self, extent: [usize; N]) -> [Range<usize>; N];
}

fn half_open(range: &impl RangeBounds<usize>, len: usize) -> Range<usize> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&start) => start.saturating_add(1),
        Bound::Unbounded => 0,
    };
    match range.end_bound() {
        Bound::Included(&last) => start..last.saturating_add(1),
        Bound::Excluded(&end) => start..end,
        Bound::Unbounded => start..len,
    }
}

impl<R: RangeBounds<usize>, const N: usize> SliceRange<N> for [R; N] {
    fn resolve(self, extent: [usize; N]) -> [Range<usize>; N] {
        std::array::from_fn(|axis| half_open(&self[axis], extent[axis]))
    }
}

impl<A: RangeBounds<usize>, B: RangeBounds<usize>> SliceRange<2> for (A, B) {
    fn resolve(self, [rows, columns]: [usize; 2]) -> [Range<usize>; 2] {
        [half_open(&self.0, rows), half_open(&self.1, columns)]
    }
}

impl<A: RangeBounds<usize>, B: RangeBounds<usize>, C: RangeBounds<usize>> SliceRange<3>
    for (A, B, C)
{
    fn resolve(self, [planes, rows, columns]: [usize; 3]) -> [Range<usize>; 3] {
        [half_open(&self.0, planes), half_open(&self.1, rows), half_open(&self.2, columns)]
    }
}

macro_rules! one_axis {
    ($($range:ty),*) => {$(
        impl SliceRange<1> for $range {
            fn resolve(self, extent: [usize; 1]) -> [Range<usize>; 1] {
                [self].resolve(extent)
            }
        }
    )*};
}

one_axis!(
    Range<usize>,
    RangeFrom<usize>,
    RangeTo<usize>,
    RangeInclusive<usize>,
    RangeToInclusive<usize>,
    RangeFull
);
