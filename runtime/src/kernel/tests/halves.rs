//! `f16` and `bf16` round once, to the nearest, from every other number.

use super::harness::Launch;
use crate::backend::cuda::Compiler;
use crate::kernel::operations::{cast, from_bits, to_bits};
use crate::{DeviceType, Float, KernelCall, Number, Pod, Zeroable, bf16, f16, kernel};

#[kernel]
fn convert<T: Number, R: Number>(from: &T, to: &mut R) {
    *to = *from as R;
}

/// Checks both forms of the cast of each value against the bits beside it.
#[track_caller]
fn assert_casts<T: Number, R: Float>(cases: impl IntoIterator<Item = (T, R::Bits)>) {
    let (values, expected): (Vec<T>, Vec<R::Bits>) = cases.into_iter().unzip();
    let mut launch = Launch::new([values.len()]);
    let call = convert::<T, R, 1>(launch.read(&values), launch.output());
    let actual = launch.run::<R::Bits>(call).unwrap();
    for ((value, actual), expected) in values.iter().zip(actual).zip(expected) {
        assert_eq!(actual, expected, "{value:?}");
    }
}

#[test]
fn every_half_widens_exactly() {
    let halves = (0..=u16::MAX).map(f16::from_bits).filter(|it| !it.is_nan());
    assert_casts::<f16, f32>(halves.map(|it| (it, it.to_f32().to_bits())));
    let brains = (0..=u16::MAX).map(bf16::from_bits).filter(|it| !it.is_nan());
    assert_casts::<bf16, f64>(brains.map(|it| (it, it.to_f64().to_bits())));
}

/// Each midpoint between two positive halves, with the bits of the lower one.
fn midpoints<H: Float<Bits = u16>>() -> impl Iterator<Item = (f64, u16)> {
    let value = |bits| cast::<f64, H>(from_bits(bits));
    // The last midpoint, where infinity begins, is as far out as the one before it is in.
    let last = to_bits(H::MAX);
    let inner = (0..last).map(move |bits| ((value(bits) + value(bits + 1)) / 2.0, bits));
    inner.chain([(value(last) + (value(last) - value(last - 1)) / 2.0, last)])
}

fn rounds_once<H: Float<Bits = u16>>() {
    fn around<T>([below, at, above]: [T; 3], bits: u16) -> [(T, u16); 3] {
        [(below, bits), (at, bits + bits % 2), (above, bits + 1)]
    }
    let doubles =
        midpoints::<H>().flat_map(|(x, bits)| around([x.next_down(), x, x.next_up()], bits));
    let extremes = [(f64::MAX, to_bits(H::MAX) + 1), (f64::MIN_POSITIVE, 0)];
    let doubles = doubles.chain(extremes);
    assert_casts::<f64, H>(doubles.flat_map(|(x, bits)| [(x, bits), (-x, bits | 0x8000)]));

    let singles = midpoints::<H>().map(|(x, bits)| (x as f32, bits));
    assert_casts::<f32, H>(
        singles.flat_map(|(x, bits)| around([x.next_down(), x, x.next_up()], bits)),
    );

    let whole = midpoints::<H>().filter(|(x, _)| x.fract() == 0.0 && *x < u64::MAX as f64);
    let integers: Vec<_> =
        whole.flat_map(|(x, bits)| around([x as u64 - 1, x as u64, x as u64 + 1], bits)).collect();
    let negated =
        integers.iter().filter_map(|&(x, bits)| Some((-i64::try_from(x).ok()?, bits | 0x8000)));
    assert_casts::<i64, H>(negated);
    assert_casts::<u64, H>(integers.into_iter().chain([(0, 0)]));
}

#[test]
fn casts_to_f16_round_once() {
    rounds_once::<f16>();
}

#[test]
fn casts_to_bf16_round_once() {
    rounds_once::<bf16>();
}

#[test]
fn halves_are_arguments_fields_constants_and_variables() {
    #[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, DeviceType)]
    #[repr(C)]
    struct Pair(f16, bf16);

    const THREE: f16 = f16::from_f32_const(3.0);
    type Brain = bf16;

    #[kernel]
    fn mix(scale: f16, offset: Pair, weights: &[bf16], out: &mut Pair) {
        let mut sum = Brain::from_f64(0.25);
        for i in 0..weights.len() {
            sum += weights[i] * bf16::from(2u8);
        }
        out.0 = -out.0 * scale + THREE + offset.0 + sum as f16;
        out.1 = half::bf16::from_f32(scale.to_f32() + f32::from(offset.1)).max(0.5 as bf16);
    }
    let pair = |a, b| Pair(f16::from_f32(a), bf16::from_f32(b));
    let mut launch = Launch::new([1]);
    let weights = launch.slice(&[bf16::ONE, bf16::from_f32(1.5)]);
    let call = mix(f16::from_f32(2.0), pair(10.0, 7.0), weights, launch.write(&[pair(4.0, 0.0)]));
    assert_eq!(launch.run(call), Ok(vec![pair(10.25, 9.0)]));
}

/// Such a GPU has no instruction that rounds to `bf16`.
#[test]
fn halves_compile_for_the_oldest_supported_gpu() {
    let Some(compiler) = Compiler::uncached(75) else { return };
    let mut launch = Launch::new([1]);
    let to_brain = convert::<f16, bf16, 1>(launch.read(&[f16::ONE]), launch.output());
    let to_half = convert::<bf16, f16, 1>(launch.read(&[bf16::ONE]), launch.output());
    for KernelCall { def, .. } in [to_brain, to_half] {
        assert!(compiler.compile(def, &(def.translate)()).unwrap().starts_with(b"\x7fELF"));
    }
}
