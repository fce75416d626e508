//! Conversions to and from the arrays of `ndarray`.

use anabranch::prelude::*;
use anabranch::scope;
use ndarray::{Array2, Array3, ArrayView2, ArrayViewMut2, array, s};

use crate::support::kernels::affine;
use crate::support::{Targets, assert_fails};

#[test]
fn an_array_passes_through_a_kernel_in_its_own_memory() {
    Targets::backends().run(|rig| {
        let array = Array3::from_shape_fn([2, 3, 4], |(i, j, k)| (100 * i + 10 * j + k) as i32);
        let (expected, address) = (&array * 2 + 1, array.as_ptr());
        let buffer = Buffer::from(array);
        rig.queue.submit(|h| h.parallel_for([2, 3, 4], affine(2, 1, h.write(&buffer))));
        let result = buffer.into_array().unwrap();
        assert_eq!((result.as_ptr(), &result), (address, &expected));
    });
}

#[test]
fn an_array_of_any_layout_keeps_its_meaning() {
    let matrix = Array2::from_shape_fn([4, 3], |(i, j)| 10 * i + j);
    let parts = [s![1..3, ..], s![..;-1, ..], s![.., 1..], s![2..2, ..]];
    let sliced = parts.map(|part| matrix.clone().slice_move(part));
    for array in sliced.into_iter().chain([matrix.reversed_axes()]) {
        assert_eq!(Buffer::from(array.clone()).into_array().unwrap(), array);
    }
}

#[test]
fn a_guards_tile_is_an_array_view() {
    let matrix = Buffer::from(array![[1, 2, 3], [4, 5, 6]]);
    let tile = matrix.slice([0..2, 1..3]);
    ArrayViewMut2::from(tile.host_write().unwrap().view_mut()).column_mut(1).fill(0);
    assert_eq!(ArrayView2::from(tile.host_read().unwrap().view()), array![[2, 0], [5, 0]]);
    assert!(ArrayView2::from(matrix.slice([0..2, 3..3]).host_read().unwrap().view()).is_empty());
}

#[test]
fn a_scope_borrows_row_major_arrays_only() {
    Targets::backends().run(|rig| {
        let (source, mut result) = (array![[1, 2], [3, 4]], Array2::zeros([2, 2]));
        scope(|scope| {
            assert_fails!(scope.array(source.t()), ErrorKind::InvalidArgument { .. });
            let result = scope.array_mut(result.view_mut()).unwrap();
            rig.queue.memcpy(&result, &scope.array(source.view()).unwrap());
        })
        .unwrap();
        assert_eq!(result, source);
    });
}
