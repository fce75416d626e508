//! Boxes within buffers, and where their bytes lie.
//!
//! Every buffer is seen as three axes: planes, rows and the bytes of a row. One of lower rank has
//! length 1 on the leading axes. Counting the last axis in bytes keeps element types out of here.

mod axis;
mod map;
mod span;
mod streaming;

use std::ops::Range;

pub(crate) use map::RegionMap;
pub(crate) use span::{DANGLING, Span};

/// The length of each axis of a buffer.
pub(crate) type Shape = [usize; 3];

/// Pads the values for `N` axes to three, with `filler` in front.
#[inline]
pub(crate) fn three_axes<T: Copy>(values: &[T], filler: T) -> [T; 3] {
    let mut padded = [filler; 3];
    padded[3 - values.len()..].copy_from_slice(values);
    padded
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Region {
    pub(crate) start: [usize; 3],
    pub(crate) end: [usize; 3],
}

impl Region {
    #[inline]
    pub(crate) fn whole(shape: Shape) -> Self {
        Self { start: [0; 3], end: shape }
    }

    /// The region that an access's `part` stands for.
    #[inline]
    pub(crate) fn of(part: Option<&Region>, shape: Shape) -> Self {
        part.copied().unwrap_or(Self::whole(shape))
    }

    #[inline(always)]
    pub(crate) fn from_axes([planes, rows, bytes]: [Range<usize>; 3]) -> Self {
        Self {
            start: [planes.start, rows.start, bytes.start],
            end: [planes.end, rows.end, bytes.end],
        }
    }

    #[inline(always)]
    pub(crate) fn axis(&self, axis: usize) -> Range<usize> {
        self.start[axis]..self.end[axis]
    }

    pub(crate) fn with_axis(mut self, axis: usize, range: Range<usize>) -> Self {
        (self.start[axis], self.end[axis]) = (range.start, range.end);
        self
    }

    #[inline]
    pub(crate) fn extent(&self) -> [usize; 3] {
        std::array::from_fn(|axis| self.end[axis] - self.start[axis])
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.extent().iter().product()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        (0..3).any(|axis| self.start[axis] == self.end[axis])
    }

    #[inline]
    pub(crate) fn intersection(&self, other: &Self) -> Option<Self> {
        let start: [usize; 3] = std::array::from_fn(|axis| self.start[axis].max(other.start[axis]));
        let end: [usize; 3] = std::array::from_fn(|axis| self.end[axis].min(other.end[axis]));
        (0..3).all(|axis| start[axis] < end[axis]).then_some(Self { start, end })
    }

    /// The smallest box that holds both.
    pub(crate) fn hull(&self, other: &Self) -> Self {
        Self {
            start: std::array::from_fn(|axis| self.start[axis].min(other.start[axis])),
            end: std::array::from_fn(|axis| self.end[axis].max(other.end[axis])),
        }
    }

    /// This box, which lies in `from`, at the same place in `to`.
    pub(crate) fn moved(&self, from: &Self, to: &Self) -> Self {
        let shift = |at: [usize; 3]| {
            std::array::from_fn(|axis| at[axis] - from.start[axis] + to.start[axis])
        };
        Self { start: shift(self.start), end: shift(self.end) }
    }

    /// The box made of this one and `next`, if `next` continues it along one axis.
    pub(crate) fn extended_by(&self, next: &Self) -> Option<Self> {
        (0..3).find_map(|axis| {
            let continues = self.end[axis] == next.start[axis]
                && self.with_axis(axis, next.axis(axis)) == *next;
            continues.then(|| self.with_axis(axis, self.start[axis]..next.end[axis]))
        })
    }

    /// Cuts the box into boxes of at most `limit` bytes, in memory order.
    pub(crate) fn pieces(&self, limit: usize, emit: &mut impl FnMut(Self)) {
        let extent = self.extent();
        let Some(axis) = (0..3).find(|&axis| extent[axis] > 1).filter(|_| self.bytes() > limit)
        else {
            return emit(*self);
        };
        let step = (limit / (self.bytes() / extent[axis])).max(1);
        for start in self.axis(axis).step_by(step) {
            self.with_axis(axis, start..self.end[axis].min(start + step)).pieces(limit, emit);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_respect_the_limit_and_join_up_again() {
        let region = Region::from_axes([1..4, 2..7, 8..40]);
        for limit in [1, 7, 32, 100, 160, 479, 480] {
            let mut pieces = Vec::new();
            region.pieces(limit, &mut |piece| pieces.push(piece));
            assert!(pieces.iter().all(|piece| piece.bytes() <= limit));
            assert!(pieces.iter().all(|piece| piece.intersection(&region) == Some(*piece)));
            assert_eq!(pieces.iter().map(Region::bytes).sum::<usize>(), 480);
        }
    }

    #[test]
    fn only_aligned_neighbours_extend_a_box() {
        let tile = Region::from_axes([0..1, 0..2, 0..8]);
        let below = Region::from_axes([0..1, 2..3, 0..8]);
        assert_eq!(tile.extended_by(&below), Some(Region::from_axes([0..1, 0..3, 0..8])));
        assert_eq!(tile.extended_by(&Region::from_axes([0..1, 2..3, 0..4])), None);
        assert_eq!(below.extended_by(&tile), None);
    }
}
