//! A kernel computes what the same `#[device_fn]` computes when it is called as plain Rust.

use std::f64::consts::FRAC_PI_2;
use std::fmt::Debug;

use anabranch::prelude::*;
use anabranch::{KernelCall, Pod, ReadAccessor, WriteAccessor};
use anabranch_kernels::density::{density_at, smoothed_density};

use crate::support::{Targets, read};

type Binary<T, R> =
    for<'h> fn(ReadAccessor<'h, T>, ReadAccessor<'h, T>, WriteAccessor<'h, R>) -> KernelCall<'h, 1>;

/// Runs a kernel on every pair of the values, and compares each of its results.
fn compare<T: Pod + Debug, R: Pod + Debug, const LEN: usize>(
    values: &[T],
    kernel: Binary<T, [R; LEN]>,
    native: fn(T, T) -> [R; LEN],
    agree: impl Fn(R, R) -> bool,
) {
    let pairs: Vec<_> = values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b))).collect();
    Targets::backends().run(|rig| {
        let (a, b): (Vec<T>, Vec<T>) = pairs.iter().copied().unzip();
        let (a, b, results) = (Buffer::from(a), Buffer::from(b), Buffer::zeroed(pairs.len()));
        rig.queue
            .submit(|h| h.parallel_for(a.len(), kernel(h.read(&a), h.read(&b), h.write(&results))));
        for (&(a, b), results) in pairs.iter().zip(read(&results)) {
            for (index, (actual, expected)) in results.into_iter().zip(native(a, b)).enumerate() {
                assert!(
                    agree(actual, expected),
                    "result {index} of {a:?} and {b:?} is {actual:?}, not {expected:?}"
                );
            }
        }
    });
}

/// The bits of a float, with all NaNs alike.
#[device_fn]
fn bits<T: Float>(x: T) -> u64 {
    if x.is_nan() { 1 } else { x.to_bits() as u64 }
}

#[device_fn]
fn order<T: Number>(a: T, b: T) -> u64 {
    (a == b) as u64 + 2 * (a < b) as u64 + 4 * (a >= b) as u64 + 8 * (a != b) as u64
}

#[device_fn]
#[rustfmt::skip]
fn integer_results<T: Integer>(a: T, b: T) -> [u64; 43] {
    let divisor = if b == T::ZERO || a == T::MIN && b == !T::ZERO { T::ONE } else { b };
    let n = b as u32;
    [
        (a + b) as u64, (a - b) as u64, (a * b) as u64, (a / divisor) as u64, (a % divisor) as u64,
        (a & b) as u64, (a | b) as u64, (a ^ b) as u64, !a as u64, (a << b) as u64, (a >> b) as u64,
        a.div_euclid(divisor) as u64, a.rem_euclid(divisor) as u64, a.div_ceil(divisor) as u64,
        a.min(b) as u64, a.max(b) as u64, a.abs_diff(b) as u64, a.pow(n) as u64,
        a.saturating_add(b) as u64, a.saturating_sub(b) as u64, a.wrapping_neg() as u64,
        a.rotate_left(n) as u64, a.rotate_right(n) as u64, a.reverse_bits() as u64,
        a.swap_bytes() as u64, a.count_ones() as u64, a.count_zeros() as u64,
        a.leading_zeros() as u64, a.trailing_zeros() as u64, a.is_power_of_two() as u64,
        a.is_multiple_of(b) as u64, order(a, b), (a + T::ONE > a) as u64,
        a as i8 as u64, a as u16 as u64, bits(a as f16), bits(a as bf16), bits(a as f32), bits(a as f64),
        (T::ZERO - a) as u64, (if a < T::ZERO { T::ZERO - a } else { a }) as u64, (T::ZERO - a < b) as u64,
        ((a * (T::ZERO - T::ONE - T::ONE)) as u16 % (b as u16 | 0x101)) as u64,
    ]
}

#[kernel]
fn integers<T: Integer>(a: &T, b: &T, results: &mut [u64; 43]) {
    *results = integer_results(*a, *b);
}

#[device_fn]
#[rustfmt::skip]
fn exact_results<T: Float>(a: T, b: T) -> [u64; 39] {
    [
        bits(a + b), bits(a - b), bits(a * b), bits(a / b), bits(a % b), bits(a * b + a), bits(-a),
        bits(a.mul_add(b, a)), bits(a.abs()), bits(a.signum()), bits(a.sqrt()), bits(a.recip()),
        // Adding zero hides the sign of a zero, which `min` and `max` leave open.
        bits(a.min(b) + T::ZERO), bits(a.max(b) + T::ZERO),
        bits(a.floor()), bits(a.ceil()), bits(a.round()), bits(a.round_ties_even()),
        bits(a.trunc()), bits(a.fract()), bits(a.copysign(b)), bits(a.div_euclid(b)),
        bits(a.rem_euclid(b)), bits(a.to_degrees()), bits(a.to_radians()),
        bits(a as f16), bits(a as bf16), bits(a as f32), bits(a as f64), order(a, b), a.is_finite() as u64,
        a as u8 as u64, a as u16 as u64, a as u32 as u64, a as u64,
        a as i8 as u64, a as i16 as u64, a as i32 as u64, a as i64 as u64,
    ]
}

#[kernel]
fn exact<T: Float>(a: &T, b: &T, results: &mut [u64; 39]) {
    *results = exact_results(*a, *b);
}

#[device_fn]
#[rustfmt::skip]
fn approximate_results<T: Float>(a: T, b: T) -> [T; 26] {
    [
        a.exp(), a.exp2(), a.exp_m1(), a.ln(), a.ln_1p(), a.log(b), a.log2(), a.log10(), a.powf(b),
        a.powi(3), a.powi(-2), a.cbrt(), a.hypot(b), a.sin(), a.cos(), a.tan(), a.asin(), a.acos(),
        a.atan(), a.atan2(b), a.sinh(), a.cosh(), a.tanh(), a.asinh(), a.acosh(), a.atanh(),
    ]
}

#[kernel]
fn approximate<T: Float>(a: &T, b: &T, results: &mut [T; 26]) {
    *results = approximate_results(*a, *b);
}

fn with_negatives(values: &[f64]) -> impl Iterator<Item = f64> {
    values.iter().flat_map(|&value| [value, -value])
}

/// Just past a midpoint between two `bf16`, where rounding to `f32` or `f64` first would go wrong.
const PAST_MIDPOINTS: [i64; 2] = [0x101 << 22 | 1, -(0x101 << 54 | 1)];

macro_rules! integer_tests {
    ($($test:ident: $type:ty),*) => {$(
        #[test]
        fn $test() {
            let powers = [0, 1, 3, 5, 6, 7, 8, 15, 16, 24, 31, 32, 53, 63].map(|bit| 1i64 << bit);
            let edges = powers.iter().flat_map(|&power| [power, power.wrapping_sub(1), power.wrapping_neg()]);
            let values: Vec<_> = edges.chain([0x1234_5678_9abc_def1, -77]).chain(PAST_MIDPOINTS).map(|edge| edge as $type).collect();
            compare(&values, |a, b, results| integers(a, b, results), integer_results, |a, b| a == b);
        }
    )*};
}

integer_tests!(
    u8_agrees_bit_for_bit: u8, u16_agrees_bit_for_bit: u16,
    u32_agrees_bit_for_bit: u32, u64_agrees_bit_for_bit: u64,
    i8_agrees_bit_for_bit: i8, i16_agrees_bit_for_bit: i16,
    i32_agrees_bit_for_bit: i32, i64_agrees_bit_for_bit: i64
);

const SMALL_EDGES: [f64; 11] = [0.0, 1e-310, 1e-40, 0.1, 0.5, 1.0, 1.5, 2.5, 127.9, 255.5, 65536.0];
const LARGE_EDGES: [f64; 7] =
    [2147483648.0, 4294967296.0, i64::MAX as f64, u64::MAX as f64, 3e38, f64::INFINITY, f64::NAN];
/// Subnormals, the end of the range, and just past a midpoint, for `f16` and for `bf16`.
const HALF_EDGES: [f64; 6] = [3e-8, 1e-6, 65519.0, 65520.0, 1.000_488_281_251, 1.003_906_250_001];
/// Special values, ordinary ones, and those next to a singularity or to an overflow.
#[rustfmt::skip]
const SAMPLES: [f64; 19] = [
    0.0, 1e-310, 1e-40, 1e-5, 0.1, 0.37, 0.75, 0.999_999, 1.0, 1.000_001, FRAC_PI_2, 2.0, 3.3, 17.0,
    88.5, 1e20, 3e38, f64::INFINITY, f64::NAN,
];

#[device_fn]
fn convert<T: Number, R: Number>(value: T) -> R {
    value as R
}

macro_rules! float_tests {
    ($type:ty, $epsilons:literal: $exact_test:ident, $approximate_test:ident) => {
        #[test]
        fn $exact_test() {
            let edges = [&SMALL_EDGES[..], &LARGE_EDGES, &HALF_EDGES].concat();
            let signalling_nan = <$type>::from_bits(<$type>::INFINITY.to_bits() + 1);
            let values: Vec<_> =
                with_negatives(&edges).map(convert).chain([signalling_nan]).collect();
            compare(&values, |a, b, results| exact(a, b, results), exact_results, |a, b| a == b);
        }

        #[test]
        fn $approximate_test() {
            let values: Vec<$type> = with_negatives(&SAMPLES).map(convert).collect();
            let is_close = |actual: $type, expected: $type| {
                let [actual, expected, epsilon, least_normal]: [f64; 4] =
                    [actual, expected, <$type>::EPSILON, <$type>::MIN_POSITIVE].map(convert);
                bits(actual) == bits(expected)
                    || (actual - expected).abs() / expected.abs().max(least_normal)
                        <= $epsilons * epsilon
            };
            compare(
                &values,
                |a, b, results| approximate(a, b, results),
                approximate_results,
                is_close,
            );
        }
    };
}

float_tests!(f16, 1.0: exact_f16_operations_agree_bit_for_bit, approximate_f16_methods_stay_within_the_tolerance);
float_tests!(bf16, 1.0: exact_bf16_operations_agree_bit_for_bit, approximate_bf16_methods_stay_within_the_tolerance);
float_tests!(f32, 8.0: exact_f32_operations_agree_bit_for_bit, approximate_f32_methods_stay_within_the_tolerance);
float_tests!(f64, 8.0: exact_f64_operations_agree_bit_for_bit, approximate_f64_methods_stay_within_the_tolerance);

#[test]
fn the_density_kernel_agrees_with_its_helper() {
    Targets::backends().run(|rig| {
        let inputs: Vec<_> = (0..1000).map(|index| index as f32 / 1000.0).collect();
        let (x, y) = (Buffer::from(inputs.clone()), Buffer::zeroed(1000));
        rig.queue.submit(|h| h.parallel_for(1000, smoothed_density(h.read(&x), h.write(&y))));
        for (x, y) in inputs.into_iter().zip(read(&y)) {
            assert!((y / density_at(x) - 1.0).abs() <= 8.0 * f32::EPSILON, "at {x}");
        }
    });
}
