//! Reductions of whole buffers.
//!
//! One load at a time cannot keep a GPU's memory busy. So each work-item loads several elements
//! before it uses any, a *strip* apart, which lets its neighbours load the elements between them.

use anabranch::prelude::*;

use crate::shapes::expect_extent;

const STRIP: usize = 256;

/// Sets the one element of `result` to all of `x` combined with `O`, in the same order on every run.
///
/// ```
/// # use anabranch::prelude::*;
/// # let queue = Queue::new()?;
/// let (x, greatest) = (Buffer::from(vec![3, 9, 4]), Buffer::zeroed(1));
/// anabranch_kernels::reduce::<Max, i32>(&queue, &x, &greatest);
/// assert_eq!(greatest.into_vec()?, [9]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn reduce<O: Operator<T>, T: Number>(
    queue: &Queue,
    x: &Buffer<T>,
    result: &Buffer<T>,
) -> Event {
    reduce_with::<O, T, 16>(queue, x, result)
}

/// [`reduce`](crate::reduce) with `EACH` elements for a work-item.
#[track_caller]
pub fn reduce_with<O: Operator<T>, T: Number, const EACH: usize>(
    queue: &Queue,
    x: &Buffer<T>,
    result: &Buffer<T>,
) -> Event {
    #[kernel]
    fn reduce<O: Operator<T>, T: Number, const EACH: usize>(
        id: Id<1>,
        x: &[T],
        result: Reduction<T, O>,
    ) {
        let values = load_strided::<T, EACH, STRIP>(x, first_element::<EACH>(id), O::identity());
        let mut total = values[0];
        for k in 1..EACH {
            total = O::combine(total, values[k]);
        }
        result.combine(total);
    }
    queue.submit(|h| {
        h.parallel_for(items(x.len(), EACH), reduce::<O, T, EACH>(h.read(x), h.write(result)));
    })
}

/// Sets the one element of `result` to the sum of the products of `x` and `y`.
#[track_caller]
pub fn dot<T: Number>(queue: &Queue, x: &Buffer<T>, y: &Buffer<T>, result: &Buffer<T>) -> Event {
    const EACH: usize = 8;
    #[kernel]
    fn dot<T: Number>(id: Id<1>, x: &[T], y: &[T], result: Reduction<T, Sum>) {
        let xs = load_strided::<T, EACH, STRIP>(x, first_element::<EACH>(id), T::ZERO);
        let ys = load_strided::<T, EACH, STRIP>(y, first_element::<EACH>(id), T::ZERO);
        let mut total = T::ZERO;
        for k in 0..EACH {
            total += xs[k] * ys[k];
        }
        result.combine(total);
    }
    queue.submit(|h| {
        expect_extent(h, "`y`", y.extent(), x.extent());
        h.parallel_for(items(x.len(), EACH), dot(h.read(x), h.read(y), h.write(result)));
    })
}

fn items(len: usize, each: usize) -> usize {
    len.div_ceil(STRIP * each) * STRIP
}

#[device_fn]
fn first_element<const EACH: usize>(id: Id<1>) -> usize {
    id[0] / STRIP * STRIP * EACH + id[0] % STRIP
}

/// The elements from `first` on that lie `STRIDE` apart, with `filler` for those beyond the end.
#[device_fn]
pub(crate) fn load_strided<T: Number, const EACH: usize, const STRIDE: usize>(
    x: &[T],
    first: usize,
    filler: T,
) -> [T; EACH] {
    let mut values = [filler; EACH];
    if x.len().saturating_sub(first) > (EACH - 1) * STRIDE {
        for k in 0..EACH {
            // SAFETY: the last of these is in bounds.
            values[k] = unsafe { x.read_unchecked(first + k * STRIDE) };
        }
    } else {
        for k in 0..EACH {
            if first + k * STRIDE < x.len() {
                values[k] = x[first + k * STRIDE];
            }
        }
    }
    values
}
