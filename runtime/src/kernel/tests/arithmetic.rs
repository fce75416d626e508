//! Every operation on every type gives the same in both forms, for edge cases and seeded inputs.

use std::ops::Neg;

use super::harness::Launch;
use crate::kernel::abi::Fault;
use crate::kernel::operations::{cast, from_bits};
use crate::{
    Float, Integer, KernelCall, Number, ReadAccessor, WriteAccessor, bf16, device_fn, f16, kernel,
};

/// Every pair of the edge cases and some seeded values, as two columns.
fn pairs<T: Copy>(edges: Vec<T>, random: impl Fn(u64) -> T) -> (Vec<T>, Vec<T>) {
    let mut rng = fastrand::Rng::with_seed(7);
    let mut values = edges;
    values.extend((0..40).map(|i| random(rng.u64(..) >> (i % 2 * rng.u32(..64)))));
    values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b))).unzip()
}

fn integer_pairs<T: Integer>() -> (Vec<T>, Vec<T>) {
    let powers = [0, 1, 3, 5, 6, 7, 8, 15, 16, 24, 31, 32, 53, 63].map(|bit| 1i64 << bit);
    let edges = powers.iter().flat_map(|&it| [it, it.wrapping_sub(1), it.wrapping_neg()]);
    pairs(edges.map(cast).collect(), cast)
}

fn float_pairs<T: Float>() -> (Vec<T>, Vec<T>) {
    let small = [0.0, 0.5, 1.0, 1.5, 2.5, 0.1, 1e-40, 1e-310, 127.9, 255.5, 65536.0];
    let large = [2f64.powi(31), 2f64.powi(32), 2f64.powi(63), 2f64.powi(64), f64::INFINITY];
    let edges = small.into_iter().chain(large).chain([f64::NAN]).flat_map(|it| [it, -it]);
    let random = |bits| if bits % 2 == 0 { from_bits(cast(bits)) } else { cast(bits as i8) };
    pairs(edges.map(cast).collect(), random)
}

type Binary<T, R> = fn(
    ReadAccessor<'static, T>,
    ReadAccessor<'static, T>,
    WriteAccessor<'static, R>,
) -> KernelCall<'static, 1>;

fn agree<T: Number, const LEN: usize>((a, b): (Vec<T>, Vec<T>), kernel: Binary<T, [u64; LEN]>) {
    let mut launch = Launch::new([a.len()]);
    let call = kernel(launch.read(&a), launch.read(&b), launch.output());
    let [native, emitted] = launch.run_both::<[u64; LEN]>(call).map(Result::unwrap);
    for i in 0..a.len() {
        assert_eq!(native[i], emitted[i], "{}: {:?}, {:?}", std::any::type_name::<T>(), a[i], b[i]);
    }
}

/// The bits of a float, with all NaNs alike.
#[device_fn]
fn bits<T: Float>(x: T) -> u64 {
    if x.is_nan() { 1 } else { x.to_bits() as u64 }
}

#[device_fn]
fn casts<T: Number>(a: T) -> [u64; 10] {
    let [single, double] = [bits(a as f32), bits(a as f64)];
    let unsigned = [a as u8 as u64, a as u16 as u64, a as u32 as u64, a as u64];
    let signed = [a as i8 as u64, a as i16 as u64, a as i32 as u64, a as i64 as u64];
    let mut all = [single; 10];
    all[1] = double;
    for i in 0..4 {
        (all[2 + i], all[6 + i]) = (unsigned[i], signed[i]);
    }
    all
}

#[device_fn]
fn comparisons<T: Number>(a: T, b: T) -> u64 {
    let flags =
        [a == b, a != b, a < b, a <= b, a > b, a >= b, !(a < b) ^ (a == b) | (a > b) & true];
    let mut packed = 0;
    for i in 0..flags.len() {
        packed |= (flags[i] as u64) << i;
    }
    packed
}

#[kernel]
#[rustfmt::skip]
fn integer_operations<T: Integer>(a: &T, b: &T, out: &mut [u64; 44]) {
    let (n, cast) = (*b as u32, casts(*a));
    let d = if b == T::ZERO || a == T::MIN && b == !T::ZERO { T::ONE } else { *b };
    let same = [
        a + b, a - b, a * b, a / d, a % d, a & b, a | b, a ^ b, !a, a << b, a >> b,
        a.div_euclid(d), a.rem_euclid(d), a.div_ceil(d), a.min(b), a.max(b), a.clamp(T::ONE, d),
        a.pow(n), a.wrapping_neg(), a.rotate_left(n), a.rotate_right(n), a.reverse_bits(),
        a.swap_bytes(), a.saturating_add(b), a.saturating_sub(b),
        a.wrapping_add(b).wrapping_mul(a).wrapping_sub(b).wrapping_pow(3).wrapping_shl(n).wrapping_shr(1),
    ];
    let others = [
        a.count_ones() as u64, a.count_zeros() as u64, a.leading_zeros() as u64,
        a.trailing_zeros() as u64, a.abs_diff(b) as u64, a.is_power_of_two() as u64,
        a.is_multiple_of(b) as u64, comparisons(*a, *b),
    ];
    for i in 0..out.len() {
        out[i] = match i {
            0..26 => same[i] as u64,
            26..34 => others[i - 26],
            _ => cast[i - 34],
        };
    }
}

#[kernel]
fn signed_operations<T: Integer + Neg>(a: &T, b: &T, out: &mut [u64; 5]) {
    *out = [-a as u64, a.abs() as u64, b.signum() as u64, a.unsigned_abs() as u64, 0];
    out[4] = a.wrapping_abs() as u64;
}

#[test]
fn integers_agree_bit_for_bit() {
    macro_rules! check {
        ($kernel:ident: $($ty:ty),*) => { $(agree(integer_pairs::<$ty>(), $kernel);)* };
    }
    check!(integer_operations: u8, u16, u32, u64, i8, i16, i32, i64);
    check!(signed_operations: i8, i32, isize);
}

#[kernel]
#[rustfmt::skip]
fn exact_float_operations<T: Float>(a: &T, b: &T, out: &mut [u64; 37]) {
    let cast = casts(*a);
    // Adding zero hides the sign of a zero, which `min` and `max` leave open.
    let same = [
        a + b, a - b, a * b, a / b, a % b, -a, a.abs(), a.signum(), a.sqrt(), a.recip(),
        a.min(b) + T::ZERO, a.max(b) + T::ZERO, a.clamp(-T::ONE, T::ONE), a.mul_add(b, a),
        a.floor(), a.ceil(), a.round(), a.round_ties_even(), a.trunc(), a.fract(), a.copysign(b),
        a.div_euclid(b), a.rem_euclid(b), a.to_degrees() + a.to_radians(), T::from_bits(a.to_bits()),
    ];
    for i in 0..same.len() {
        out[i] = bits(same[i]);
    }
    for i in 0..cast.len() {
        out[25 + i] = cast[i];
    }
    out[35] = comparisons(*a, *b);
    out[36] = a.is_finite() as u64 + 2 * a.is_infinite() as u64 + 4 * a.is_sign_negative() as u64
        + 8 * a.is_sign_positive() as u64;
}

#[test]
fn correctly_rounded_float_operations_agree_bit_for_bit() {
    agree(float_pairs::<f16>(), exact_float_operations);
    agree(float_pairs::<bf16>(), exact_float_operations);
    agree(float_pairs::<f32>(), exact_float_operations);
    agree(float_pairs::<f64>(), exact_float_operations);
}

#[kernel]
#[rustfmt::skip]
fn transcendentals<T: Float>(a: &T, out: &mut [T; 26]) {
    let b = a + T::ONE;
    *out = [
        a.cbrt(), a.hypot(b), a.powf(b), a.powi(5), a.powi(-3), a.exp(), a.exp2(), a.exp_m1(),
        a.ln(), a.ln_1p(), a.log(b), a.log2(), a.log10(), a.sin(), a.cos(), a.tan(), a.asin(),
        a.acos(), a.atan(), a.atan2(b), a.sinh(), a.cosh(), a.tanh(), a.asinh(), b.acosh(), a.atanh(),
    ];
}

#[test]
fn other_float_methods_agree_within_the_tolerance() {
    fn check<T: Float>(tolerance: f64, least_normal: f64) {
        // Every magnitude, and both sides of 1 and -1, where several methods are singular.
        let mut rng = fastrand::Rng::with_seed(7);
        let mut inputs: Vec<T> = (0..2000).map(|_| from_bits(cast(rng.u64(..)))).collect();
        let near_one = (0..2000).map(|i| 1.0 + (rng.f64() - 0.5) * 0.5f64.powi(i % 50 - 3));
        inputs.extend(near_one.flat_map(|it| [it, -it]).map(cast::<T, _>).chain([T::MAX, T::MIN]));
        let mut launch = Launch::new([inputs.len()]);
        let call = transcendentals(launch.read(&inputs), launch.output());
        let [native, emitted] = launch.run_both::<T>(call).map(Result::unwrap);
        for (i, (native, emitted)) in native.into_iter().zip(emitted).enumerate() {
            let (native, emitted): (f64, f64) = (cast(native), cast(emitted));
            let is_close = (native - emitted).abs() / native.abs().max(least_normal) <= tolerance;
            let (method, input) = (i % 26, inputs[i / 26]);
            assert!(
                is_close || bits(native) == bits(emitted),
                "method {method} of {input:?} gives {native:?} and {emitted:?}"
            );
        }
    }
    check::<f16>(f16::EPSILON.into(), f16::MIN_POSITIVE.into());
    check::<bf16>(bf16::EPSILON.into(), bf16::MIN_POSITIVE.into());
    check::<f32>(8.0 * f64::from(f32::EPSILON), f32::MIN_POSITIVE.into());
    check::<f64>(8.0 * f64::EPSILON, f64::MIN_POSITIVE);
}

#[test]
fn integers_wrap_and_shifts_mask_in_every_build() {
    #[kernel]
    fn overflow(a: &u8, out: &mut [u8; 4]) {
        *out = [a + 100, 100 - a, a * a, a << 9];
    }
    let mut launch = Launch::new([1]);
    let call = overflow(launch.read(&[200]), launch.output());
    assert_eq!(launch.run::<u8>(call), Ok(vec![44, 156, 64, 144]));
}

#[test]
fn a_zero_divisor_or_an_overflowing_quotient_is_a_fault() {
    #[kernel]
    fn remainder(divisor: i16, out: &mut i16) {
        *out %= divisor;
    }
    let run = |dividend, divisor| {
        let mut launch = Launch::new([1]);
        let call = remainder(divisor, launch.write(&[dividend]));
        launch.run::<i16>(call)
    };
    assert_eq!(run(-7, 2), Ok(vec![-1]));
    assert_eq!(run(-7, 0), Err(Fault::Division));
    assert_eq!(run(i16::MIN, -1), Err(Fault::Division));
}
