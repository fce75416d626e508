//! Conversions to and from the arrays of the `ndarray` crate.

use bytemuck::Pod;
use ndarray::{Array, ArrayView, ArrayViewMut, Dim, Dimension, ShapeBuilder, StrideShape};

use super::buffer::or_panic;
use super::{Buffer, Scope};
use crate::error::{Error, ErrorKind, Result};
use crate::{View, ViewMut};

fn dimension<D: Dimension>(values: &[usize]) -> D {
    let mut dimension = D::zeros(values.len());
    dimension.as_array_view_mut().iter_mut().zip(values).for_each(|(to, &from)| *to = from);
    dimension
}

fn extent_of<const N: usize>(shape: &[usize]) -> [usize; N] {
    std::array::from_fn(|axis| shape[axis])
}

fn layout<D: Dimension>(extent: &[usize], strides: &[usize]) -> StrideShape<D> {
    let shape = dimension::<D>(extent);
    // An empty view's strides may lead outside its memory, which ndarray does not allow.
    if extent.contains(&0) { shape.into() } else { shape.strides(dimension(strides)) }
}

fn not_row_major() -> Error {
    let message = "only an array that is row-major and has no gaps can be borrowed".into();
    ErrorKind::InvalidArgument { message }.into()
}

/// Takes the array's memory if it is row-major, and copies it otherwise.
///
/// ```
/// # use anabranch::prelude::*;
/// use anabranch::ndarray::{ArrayView2, array};
///
/// let (queue, matrix) = (Queue::new()?, Buffer::from(array![[1, 2], [3, 4]]));
/// queue.submit(|h| h.fill(h.write(&matrix.slice([0..2, 1..2])), 0));
/// assert_eq!(ArrayView2::from(matrix.host_read()?.view()).sum(), 4);
/// assert_eq!(matrix.into_array()?, array![[1, 0], [3, 0]]);
/// # Ok::<(), Error>(())
/// ```
impl<T: Pod, const N: usize> From<Array<T, Dim<[usize; N]>>> for Buffer<T, N>
where
    Dim<[usize; N]>: Dimension,
{
    #[track_caller]
    fn from(array: Array<T, Dim<[usize; N]>>) -> Self {
        let (extent, len) = (extent_of::<N>(array.shape()), array.len());
        let elements = if array.is_standard_layout() {
            // An array that was sliced in place still owns the elements around it.
            let (mut elements, first) = array.into_raw_vec_and_offset();
            elements.drain(..first.unwrap_or(0));
            elements.truncate(len);
            elements
        } else {
            array.iter().copied().collect()
        };
        or_panic(Self::from_vec(extent, elements))
    }
}

impl<T: Pod, const N: usize> Buffer<T, N>
where
    Dim<[usize; N]>: Dimension,
{
    /// Like [`into_vec`](Self::into_vec), as an array. It needs the feature `ndarray`.
    #[track_caller]
    pub fn into_array(self) -> Result<Array<T, Dim<[usize; N]>>> {
        let shape: Dim<[usize; N]> = dimension(&self.extent());
        Ok(Array::from_shape_vec(shape, self.into_vec()?).expect("the length is the extent's"))
    }
}

impl<'a, T, const N: usize> From<View<'a, T, N>> for ArrayView<'a, T, Dim<[usize; N]>>
where
    Dim<[usize; N]>: Dimension,
{
    fn from(view: View<'a, T, N>) -> Self {
        let layout = layout(&view.extent(), &view.strides());
        if view.extent().contains(&0) {
            return Self::from_shape(layout, &[]).expect("it has no elements");
        }
        // SAFETY: the view borrows these elements of one allocation for `'a`.
        unsafe { Self::from_shape_ptr(layout, view.as_ptr()) }
    }
}

impl<'a, T, const N: usize> From<ViewMut<'a, T, N>> for ArrayViewMut<'a, T, Dim<[usize; N]>>
where
    Dim<[usize; N]>: Dimension,
{
    fn from(mut view: ViewMut<'a, T, N>) -> Self {
        let layout = layout(&view.extent(), &view.as_view().strides());
        if view.extent().contains(&0) {
            return Self::from_shape(layout, &mut []).expect("it has no elements");
        }
        // SAFETY: the view, which is consumed, has these distinct elements to itself for `'a`.
        unsafe { Self::from_shape_ptr(layout, view.as_mut_ptr()) }
    }
}

impl<'env> Scope<'env> {
    /// Like [`buffer`](Self::buffer), for an array that is row-major and has no gaps. It needs the
    /// feature `ndarray`.
    #[track_caller]
    pub fn array<T: Pod, const N: usize>(
        &self,
        array: ArrayView<'env, T, Dim<[usize; N]>>,
    ) -> Result<Buffer<T, N>>
    where
        Dim<[usize; N]>: Dimension,
    {
        self.shaped(extent_of(array.shape()), array.to_slice().ok_or_else(not_row_major)?)
    }

    /// Like [`buffer_mut`](Self::buffer_mut), for such an array.
    #[track_caller]
    pub fn array_mut<T: Pod, const N: usize>(
        &self,
        array: ArrayViewMut<'env, T, Dim<[usize; N]>>,
    ) -> Result<Buffer<T, N>>
    where
        Dim<[usize; N]>: Dimension,
    {
        self.shaped_mut(extent_of(array.shape()), array.into_slice().ok_or_else(not_row_major)?)
    }
}
