//! The index of a work-item.

use std::ops::Index;

/// A work-item's index in a launch of `N` axes. A kernel gets it as its optional first parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id<const N: usize = 1>(pub(crate) [usize; N]);

impl<const N: usize> Index<usize> for Id<N> {
    type Output = usize;

    #[inline]
    fn index(&self, axis: usize) -> &usize {
        &self.0[axis]
    }
}

impl<const N: usize> From<[usize; N]> for Id<N> {
    fn from(index: [usize; N]) -> Self {
        Self(index)
    }
}
