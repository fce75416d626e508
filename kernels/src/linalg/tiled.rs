//! The tiled Cholesky factorisation: a sequential loop, whose parallelism the runtime finds.

use anabranch::{Buffer, ErrorKind, Queue, Result};

use super::Diagonal::NonUnit;
use super::Transpose::{No, Yes};
use super::{Scalar, Side, Triangle, gemm, potrf, syrk, trsm};

/// The tiles that cover one triangle of a symmetric matrix.
///
/// ```
/// use anabranch::prelude::*;
/// use anabranch_kernels::linalg::{Tiles, Triangle};
///
/// let a = Buffer::from_vec([2, 2], vec![4.0, 0.0, 2.0, 10.0])?;
/// Tiles::slicing(&a, Triangle::Lower, 1)?.cholesky(&Queue::new()?);
/// assert_eq!(a.into_vec()?, [2.0, 0.0, 1.0, 3.0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Tiles<T> {
    triangle: Triangle,
    /// Line `i` has the `i + 1` tiles of a row of the lower triangle, or a column of the upper one.
    lines: Vec<Vec<Buffer<T, 2>>>,
}

impl<T: Scalar> Tiles<T> {
    /// A matrix of `count` by `count` tiles. `tile` gives the one at a row and column of tiles.
    pub fn from_fn(
        triangle: Triangle,
        count: usize,
        mut tile: impl FnMut([usize; 2]) -> Buffer<T, 2>,
    ) -> Self {
        let line = |i| (0..=i).map(|j| tile(position(triangle, i, j))).collect();
        Self { triangle, lines: (0..count).map(line).collect() }
    }

    /// Slices of a square matrix, `side` elements wide except at its far edges.
    pub fn slicing(matrix: &Buffer<T, 2>, triangle: Triangle, side: usize) -> Result<Self> {
        let [order, columns] = matrix.extent();
        if order != columns || side == 0 {
            let message = format!(
                "cannot cut a matrix of {order} by {columns} into tiles of {side}: \
                 the matrix must be square, and a tile at least 1 wide"
            );
            return Err(ErrorKind::InvalidArgument { message }.into());
        }
        let tiles = matrix.tiles([side; 2]);
        Ok(Self::from_fn(triangle, tiles.grid()[0], |at| tiles.tile(at)))
    }

    /// Each tile, with its row and column among the tiles.
    pub fn iter(&self) -> impl Iterator<Item = ([usize; 2], &Buffer<T, 2>)> {
        self.lines.iter().enumerate().flat_map(move |(i, line)| {
            line.iter().enumerate().map(move |(j, tile)| (position(self.triangle, i, j), tile))
        })
    }

    /// Submits the commands that replace the triangle with its Cholesky factor, as [`potrf`] does.
    ///
    /// If the matrix is not positive definite, the command of a diagonal tile fails. Its name has the
    /// tile's index, and its message counts from that tile's corner.
    #[track_caller]
    pub fn cholesky(&self, queue: &Queue) {
        let Self { triangle, ref lines } = *self;
        let (one, minus_one) = (T::from(1), T::from(-1));
        // Each step on the upper triangle is the transpose of that on the lower one.
        let (side, first, second) = match triangle {
            Triangle::Lower => (Side::Right, No, Yes),
            Triangle::Upper => (Side::Left, Yes, No),
        };
        for k in 0..lines.len() {
            let pivot = &lines[k][k];
            queue.submit(|h| {
                potrf(h, triangle, h.read_write(pivot));
                h.name(format!("potrf of tile {k}"));
            });
            for line in &lines[k + 1..] {
                queue.submit(|h| {
                    let (a, b) = (h.read(pivot), h.read_write(&line[k]));
                    trsm(h, side, triangle, Yes, NonUnit, one, a, b);
                });
            }
            // The tiles that the next step needs come first.
            for j in k + 1..lines.len() {
                queue.submit(|h| {
                    let (a, c) = (h.read(&lines[j][k]), h.read_write(&lines[j][j]));
                    syrk(h, triangle, first, minus_one, a, one, c);
                });
                for i in j + 1..lines.len() {
                    queue.submit(|h| {
                        let [a, b] = position(triangle, i, j).map(|line| h.read(&lines[line][k]));
                        gemm(h, first, second, minus_one, a, b, one, h.read_write(&lines[i][j]));
                    });
                }
            }
        }
    }
}

/// The row and column of line `i`'s tile `j`.
fn position(triangle: Triangle, i: usize, j: usize) -> [usize; 2] {
    match triangle {
        Triangle::Lower => [i, j],
        Triangle::Upper => [j, i],
    }
}
