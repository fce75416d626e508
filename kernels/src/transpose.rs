//! Transposes a matrix tile by tile through local memory, so that reads and writes both run along
//! rows.

use anabranch::prelude::*;

use crate::shapes::expect_extent;

/// Sets `result[[j, i]]` to `matrix[[i, j]]`.
#[track_caller]
pub fn transpose<T: Number>(queue: &Queue, matrix: &Buffer<T, 2>, result: &Buffer<T, 2>) -> Event {
    transpose_with::<T, 64, 4, 16>(queue, matrix, result)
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
        expect_extent(h, "result", result.extent(), [columns, rows]);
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
    let (top, left) = (group.id(0) * SIDE, group.id(1) * SIDE);
    // The spare element in each row puts the elements of a column into different banks.
    // SAFETY: the next phase writes all the other elements, and the spare ones are never read.
    let tile = unsafe { group.local_uninit::<T>(SIDE * (SIDE + 1)) };
    group.each(|item| {
        let [rows, columns] = matrix.extent();
        let (first_row, column) = (item.local_id(0), item.local_id(1));
        let mut values = [T::ZERO; EACH];
        for k in 0..EACH {
            let at = [top + first_row + k * ROWS, left + column];
            if at[0] < rows && at[1] < columns {
                values[k] = matrix[at];
            }
        }
        for k in 0..EACH {
            // SAFETY: no other item has this column and this row modulo `ROWS`.
            unsafe { tile.write((first_row + k * ROWS) * (SIDE + 1) + column, values[k]) };
        }
    });
    group.each(|item| {
        let [rows, columns] = result.extent();
        for k in 0..EACH {
            let (row, column) = (item.local_id(0) + k * ROWS, item.local_id(1));
            if left + row < rows && top + column < columns {
                result.store([left + row, top + column], tile[column * (SIDE + 1) + row]);
            }
        }
    });
}
