//! The native form of `f16` and `bf16`, which compute in `f32`. `cuda/halves.cu` is the other form.
//!
//! `f32` has more than twice their precision, so rounding a sum, product, quotient or root a second
//! time does no harm. Rounding an `f64` or an integer twice would, and [`to_odd`] prevents it.

use half::{bf16, f16};

use super::number::{Float, Wide};

/// `f16` or `bf16`.
#[diagnostic::on_unimplemented(
    message = "only `f16` and `bf16` have this method, not `{Self}`",
    note = "convert with `as`, which works on every number in a kernel"
)]
pub trait Half: Float {
    /// The same value.
    fn to_single(self) -> f32;
    /// The nearest value, or the even one of two.
    fn nearest(single: f32) -> Self;
}

const SINGLE_INFINITY: u32 = f32::INFINITY.to_bits();
/// What turns the exponent of an `f16` into that of an `f32`.
const REBIAS: u32 = (127 - 15) << 23;

// `half` asks at each conversion whether the processor has F16C, which stops vectorisation.
impl Half for f16 {
    #[inline(always)]
    fn to_single(self) -> f32 {
        let bits = u32::from(self.to_bits());
        let magnitude = match bits & 0x7fff {
            subnormal @ ..0x400 => (subnormal as f32 / (1 << 24) as f32).to_bits(),
            normal @ ..0x7c00 => (normal << 13) + REBIAS,
            special => special << 13 | SINGLE_INFINITY,
        };
        f32::from_bits(bits >> 15 << 31 | magnitude)
    }

    #[inline(always)]
    fn nearest(single: f32) -> Self {
        let magnitude = match single.abs().to_bits() {
            // The floats next to 0.5 are as far apart as the subnormals, so the addition rounds.
            ..0x3880_0000 => (single.abs() + 0.5).to_bits() - 0.5f32.to_bits(),
            normal @ ..0x4780_0000 => (normal - REBIAS + 0xfff + (normal >> 13 & 1)) >> 13,
            ..=SINGLE_INFINITY => 0x7c00,
            _ => 0x7e00,
        };
        Self::from_bits((single.to_bits() >> 31 << 15 | magnitude) as u16)
    }
}

impl Half for bf16 {
    #[inline(always)]
    fn to_single(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn nearest(single: f32) -> Self {
        Self::from_f32(single)
    }
}

/// Cuts a number off to an `f32`, and sets the last bit if that lost anything. The result lies on
/// the same side as the number of every midpoint between two halves.
#[inline(always)]
pub(super) fn to_odd(wide: Wide) -> f32 {
    match wide {
        Wide::Unsigned(value) => integer_to_odd(value),
        Wide::Signed(value) => integer_to_odd(value.unsigned_abs()).copysign(value as f32),
        Wide::Float(value) => {
            let nearest = value as f32;
            if f64::from(nearest) == value || value.is_nan() {
                return nearest;
            }
            let went_up = f64::from(nearest).abs() > value.abs();
            f32::from_bits((nearest.to_bits() - u32::from(went_up)) | 1)
        }
    }
}

#[inline(always)]
fn integer_to_odd(value: u64) -> f32 {
    let lost = u64::MAX >> 24 >> value.leading_zeros().min(40);
    // Any lost bit carries into the last one that is kept.
    ((value | ((value & lost) + lost)) & !lost) as f32
}

/// An operand or a result of an operation on halves, and what stands for it in that on `f32`.
pub(super) trait InSingle {
    type Single;

    fn raise(self) -> Self::Single;
    fn lower(single: Self::Single) -> Self;
}

macro_rules! in_single {
    ($($ty:ty => $single:ty, $raise:expr, $lower:expr;)*) => {$(
        impl InSingle for $ty {
            type Single = $single;

            #[inline(always)]
            fn raise(self) -> $single {
                $raise(self)
            }

            #[inline(always)]
            fn lower(single: $single) -> Self {
                $lower(single)
            }
        }
    )*};
}

in_single! {
    f16 => f32, Half::to_single, Half::nearest;
    bf16 => f32, Half::to_single, Half::nearest;
    bool => bool, Self::from, Self::from;
    i32 => i32, Self::from, Self::from;
}
