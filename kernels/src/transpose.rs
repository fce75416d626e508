//! Transposes a matrix tile by tile through local memory, so that reads and writes both run along
//! rows.

use anabranch::prelude::*;

use crate::shapes::expect_extent;

/// Sets `result[[j, i]]` to `matrix[[i, j]]`.
#[track_caller]
pub fn transpose<T: Number>(queue: &Queue, matrix: &Buffer<T, 2>, result: &Buffer<T, 2>) -> Event {
    transpose_with::<T, 64, 8, 8>(queue, matrix, result)
}

/// [`transpose`](crate::transpose) with square tiles of side `SIDE`, and groups of `ROWS` by `SIDE`
/// work-items that move `EACH` elements each.
#[track_caller]
pub fn transpose_with<T: Number, const SIDE: usize, const ROWS: usize, const EACH: usize>(
    queue: &Queue,
    matrix: &Buffer<T, 2>,
    result: &Buffer<T, 2>,
) -> Event {
    const { assert!(ROWS * EACH == SIDE, "a group must cover a tile") };
    let [rows, columns] = matrix.extent();
    queue.submit(|h| {
        h.name("transpose");
        expect_extent(h, "`result`", result.extent(), [columns, rows]);
        // SAFETY: the tiles cover the result, and the kernel only writes to it.
        let result = unsafe { h.overwrite(result) };
        let kernel = transpose_tiles::<T, SIDE, ROWS, EACH>(h.read(matrix), result);
        h.parallel_for([rows.div_ceil(SIDE) * ROWS, columns], kernel);
    })
}

#[kernel]
fn transpose_tiles<T: Number, const SIDE: usize, const ROWS: usize, const EACH: usize>(
    group: &mut Group<ROWS, SIDE>,
    matrix: View<T, 2>,
    result: Scatter<T, 2>,
) {
    let [rows, columns] = matrix.extent();
    let (top, left) = (group.id(0) * SIDE, group.id(1) * SIDE);
    let (height, width) = (SIDE.min(rows - top), SIDE.min(columns - left));
    let is_whole = height == SIDE && width == SIDE;
    // The spare element in each row puts the elements of a column into different banks.
    // SAFETY: the second phase reads just the elements that the first writes.
    let tile = unsafe { group.local_uninit::<T>(SIDE * (SIDE + 1)) };
    group.each(|item| {
        let (first, j) = (item.local_id(0), item.local_id(1));
        if is_whole {
            let mut values = [T::ZERO; EACH];
            for k in 0..EACH {
                // SAFETY: the whole tile lies in the matrix.
                values[k] = unsafe { matrix.read_unchecked([top + first + k * ROWS, left + j]) };
            }
            for k in 0..EACH {
                // SAFETY: it is in the tile, and no other item has this column and row modulo `ROWS`.
                unsafe { tile.write_unchecked((first + k * ROWS) * (SIDE + 1) + j, values[k]) };
            }
        } else if j < width {
            for i in (first..height).step_by(ROWS) {
                // SAFETY: no other item has this column and row modulo `ROWS`.
                unsafe { tile.write(i * (SIDE + 1) + j, matrix[[top + i, left + j]]) };
            }
        }
    });
    group.each(|item| {
        let (first, i) = (item.local_id(0), item.local_id(1));
        if is_whole {
            for k in 0..EACH {
                let j = first + k * ROWS;
                // SAFETY: the caller has checked the result's extent, and each element has one item.
                unsafe {
                    let value = tile.read_unchecked(i * (SIDE + 1) + j);
                    result.store_unchecked([left + j, top + i], value);
                }
            }
        } else if i < height {
            for j in (first..width).step_by(ROWS) {
                result.store([left + j, top + i], tile[i * (SIDE + 1) + j]);
            }
        }
    });
}
