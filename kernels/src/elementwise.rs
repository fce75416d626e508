//! Operations on each element of buffers that have the same extent.

use anabranch::prelude::*;

macro_rules! binary {
    ($($(#[$doc:meta])* $name:ident: |$x:ident, $y:ident| $value:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name<T: Number, const N: usize>(
            queue: &Queue,
            x: &Buffer<T, N>,
            y: &Buffer<T, N>,
            result: &Buffer<T, N>,
        ) -> Event {
            #[kernel]
            fn $name<T: Number>($x: &T, $y: &T, result: &mut T) {
                *result = $value;
            }
            queue.submit(|h| {
                h.parallel_for(x.extent(), $name(h.read(x), h.read(y), h.discard_write(result)));
            })
        }
    )*};
}

binary! {
    /// Sets `result` to `x + y`.
    add: |x, y| x + y;
    /// Sets `result` to `x - y`.
    subtract: |x, y| x - y;
    /// Sets `result` to `x * y`.
    multiply: |x, y| x * y;
    /// Sets `result` to `x / y`. An integer division by zero fails the command.
    divide: |x, y| x / y;
    /// Sets `result` to the lesser of `x` and `y`.
    minimum: |x, y| x.min(y);
    /// Sets `result` to the greater of `x` and `y`.
    maximum: |x, y| x.max(y);
}

/// Multiplies `x` by `factor`.
#[track_caller]
pub fn scale<T: Number, const N: usize>(queue: &Queue, factor: T, x: &Buffer<T, N>) -> Event {
    #[kernel]
    fn scale<T: Number>(factor: T, x: &mut T) {
        *x *= factor;
    }
    queue.submit(|h| h.parallel_for(x.extent(), scale(factor, h.read_write(x))))
}

/// Adds `a` times `x` to `y`.
#[track_caller]
pub fn axpy<T: Number, const N: usize>(
    queue: &Queue,
    a: T,
    x: &Buffer<T, N>,
    y: &Buffer<T, N>,
) -> Event {
    #[kernel]
    fn axpy<T: Number>(a: T, x: &T, y: &mut T) {
        *y += a * x;
    }
    queue.submit(|h| h.parallel_for(x.extent(), axpy(a, h.read(x), h.read_write(y))))
}

/// Sets `result` to `x as U`.
#[track_caller]
pub fn convert<T: Number, U: Number, const N: usize>(
    queue: &Queue,
    x: &Buffer<T, N>,
    result: &Buffer<U, N>,
) -> Event {
    #[kernel]
    fn convert<T: Number, U: Number>(x: &T, result: &mut U) {
        *result = *x as U;
    }
    queue.submit(|h| h.parallel_for(x.extent(), convert(h.read(x), h.discard_write(result))))
}
