//! Sparse matrices.

use anabranch::prelude::*;

use crate::shapes::expect_extent;

/// A matrix in compressed sparse rows, whose positions have the type `I`.
#[derive(Clone, Debug)]
pub struct Csr<T, I = u32> {
    /// The number of rows and of columns.
    pub extent: [usize; 2],
    /// Where each row's entries start, and then where the last one's end.
    pub row_starts: Buffer<I>,
    /// The column of each entry.
    pub columns: Buffer<I>,
    /// The value of each entry.
    pub values: Buffer<T>,
}

impl<T: Number, I: Integer> Csr<T, I> {
    /// Sets `result` to this matrix times `x`. Each row is summed in the order of its entries.
    ///
    /// A column or a row start that is out of bounds or out of order fails the command.
    #[track_caller]
    pub fn multiply(&self, queue: &Queue, x: &Buffer<T>, result: &Buffer<T>) -> Event {
        let Self { extent: [rows, width], row_starts, columns, values } = self;
        queue.submit(|h| {
            expect_extent(h, "`row_starts`", row_starts.extent(), [rows.saturating_add(1)]);
            expect_extent(h, "`values`", values.extent(), columns.extent());
            expect_extent(h, "`x`", x.extent(), [*width]);
            let (starts, columns, values) = (h.read(row_starts), h.read(columns), h.read(values));
            let kernel = csr_multiply(starts, columns, values, h.read(x), h.discard_write(result));
            h.parallel_for(*rows, kernel);
        })
    }
}

#[kernel]
fn csr_multiply<T: Number, I: Integer>(
    id: Id<1>,
    row_starts: &[I],
    columns: &[I],
    values: &[T],
    x: &[T],
    result: &mut T,
) {
    let (mut entry, end) = (row_starts[id[0]] as usize, row_starts[id[0] + 1] as usize);
    // A row that ends before it starts runs out of bounds, and so does not pass for an empty one.
    while entry != end {
        *result += values[entry] * x[columns[entry] as usize];
        entry += 1;
    }
}
