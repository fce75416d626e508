//! Cuts a buffer into tiles or chunks.

use std::iter::FusedIterator;
use std::ops::Range;

use bytemuck::Pod;

use super::buffer::or_panic;
use super::{Buffer, Extent};
use crate::error::{ErrorKind, Result};

/// The tiles of a buffer, from [`Buffer::tiles`] or [`Buffer::chunks`]. It iterates over them in
/// row-major order, and [`tile`](Self::tile) picks any of them.
#[derive(Clone, Debug)]
pub struct Tiles<T, const N: usize = 1> {
    buffer: Buffer<T, N>,
    tile: [usize; N],
    grid: [usize; N],
    remaining: Range<usize>,
}

impl<T: Pod, const N: usize> Buffer<T, N> {
    /// Cuts the buffer into slices of this extent. The last along each axis may be smaller.
    ///
    /// ```
    /// # use anabranch::prelude::*;
    /// let (queue, matrix) = (Queue::new()?, Buffer::<usize, 2>::zeroed([3, 4]));
    /// let tiles = matrix.tiles([2, 2]);
    /// assert_eq!((tiles.grid(), tiles.tile([1, 0]).extent()), ([2, 2], [1, 2]));
    /// for (number, tile) in tiles.enumerate() {
    ///     queue.submit(|h| h.fill(h.write(&tile), number));
    /// }
    /// assert_eq!(matrix.into_vec()?, [0, 0, 1, 1, 0, 0, 1, 1, 2, 2, 3, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Panics
    /// If the extent has a zero.
    #[track_caller]
    pub fn tiles(&self, extent: impl Extent<N>) -> Tiles<T, N> {
        or_panic(self.try_tiles(extent))
    }

    /// The tiles of this extent, or an error if it has a zero.
    pub fn try_tiles(&self, extent: impl Extent<N>) -> Result<Tiles<T, N>> {
        let tile = extent.lengths();
        if tile.contains(&0) {
            let message =
                format!("cannot cut {} into empty parts of extent {tile:?}", self.core.storage);
            return Err(ErrorKind::InvalidArgument { message }.into());
        }
        let grid: [usize; N] = std::array::from_fn(|axis| self.extent()[axis].div_ceil(tile[axis]));
        Ok(Tiles { buffer: self.clone(), tile, grid, remaining: 0..grid.iter().product() })
    }

    /// Cuts the buffer along its first axis, into slices of `len` elements, rows or planes. The last
    /// may be shorter.
    ///
    /// # Panics
    /// If `len` is zero.
    #[track_caller]
    pub fn chunks(&self, len: usize) -> Tiles<T, N> {
        or_panic(self.try_chunks(len))
    }

    /// The chunks of this length, or an error if it is zero.
    pub fn try_chunks(&self, len: usize) -> Result<Tiles<T, N>> {
        let mut tile = self.extent().map(|length| length.max(1));
        tile[0] = len;
        self.try_tiles(tile)
    }
}

impl<T: Pod, const N: usize> Tiles<T, N> {
    /// The number of tiles along each axis.
    pub fn grid(&self) -> [usize; N] {
        self.grid
    }

    /// The tile at this place in the grid, or `None` outside it.
    #[inline]
    pub fn get(&self, place: [usize; N]) -> Option<Buffer<T, N>> {
        if (0..N).any(|axis| place[axis] >= self.grid[axis]) {
            return None;
        }
        let mut tile = self.buffer.clone();
        for (axis, len) in self.buffer.extent().into_iter().enumerate() {
            let start = place[axis] * self.tile[axis];
            tile.narrow(axis, start, self.tile[axis].min(len - start));
        }
        Some(tile)
    }

    /// The tile at this place in the grid.
    ///
    /// # Panics
    /// If that is outside the grid.
    #[inline]
    #[track_caller]
    pub fn tile(&self, place: [usize; N]) -> Buffer<T, N> {
        match self.get(place) {
            Some(tile) => tile,
            None => panic!("tile {place:?} is outside a grid of {:?}", self.grid),
        }
    }

    fn numbered(&self, mut number: usize) -> Buffer<T, N> {
        let mut place = [0; N];
        for axis in (0..N).rev() {
            (number, place[axis]) = (number / self.grid[axis], number % self.grid[axis]);
        }
        self.tile(place)
    }
}

impl<T: Pod, const N: usize> Iterator for Tiles<T, N> {
    type Item = Buffer<T, N>;

    fn next(&mut self) -> Option<Self::Item> {
        self.nth(0)
    }

    fn nth(&mut self, skipped: usize) -> Option<Self::Item> {
        self.remaining.nth(skipped).map(|number| self.numbered(number))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.remaining.size_hint()
    }
}

impl<T: Pod, const N: usize> DoubleEndedIterator for Tiles<T, N> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.remaining.next_back().map(|number| self.numbered(number))
    }
}

impl<T: Pod, const N: usize> ExactSizeIterator for Tiles<T, N> {}

impl<T: Pod, const N: usize> FusedIterator for Tiles<T, N> {}
