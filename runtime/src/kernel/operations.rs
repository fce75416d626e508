//! Every operator and method of the language, with its native form and its CUDA form side by side.
//!
//! Each has a function `name`, which the native form calls, and a constant `name::CUDA`. In that:
//!
//! | Mark | Stands for |
//! |---|---|
//! | `$0`, `$1`, `$2` | the operands, which have no side effects |
//! | `$T`, `$R` | the type of the first operand, and that of the result |
//! | `$U`, `$B` | the unsigned type as wide as `$T`, and that width in bits |
//! | `$W` | like `$U`, but at least 32 bits, so that C++ does not promote it to a signed type |
//! | `$F` | the float in which `$T` computes: `f32` for `f16` and `bf16` |
//! | `$f` | `f` if `$F` is `f32`, to complete the name of a C function |
//!
//! The printer converts the expression to `$R`.

use std::ops::Neg;

use half::{bf16, f16};

use super::abi::Fault;
use super::halves::{Half, InSingle};
use super::hyperbolic::InverseHyperbolic;
use super::number::{Bits, Float, Integer, Number, Scalar};
use super::types::Primitive;

/// Picks an operation's CUDA expression by the types of its first operand and its result.
#[derive(Clone, Copy, Debug)]
pub struct Template(pub(super) fn(Primitive, Primitive) -> &'static str);

macro_rules! template {
    ($name:ident, $pick:expr) => {
        /// The operation's CUDA form.
        pub mod $name {
            use super::*;

            /// The operation's CUDA form.
            pub const CUDA: Template = Template($pick);
        }
    };
}

/// Operations whose one body serves every type.
macro_rules! generic {
    ($($name:ident [$($generics:tt)*] $parameters:tt -> $result:ty = $native:expr, $cuda:expr;)*) => {$(
        /// The operation's native form.
        #[inline(always)]
        pub fn $name<$($generics)*> $parameters -> $result {
            $native
        }

        template!($name, |_, _| $cuda);
    )*};
}

/// Implements a family's trait for each of some types, which the methods know as `T`.
macro_rules! implement {
    ($operations:ident for $($ty:ty),* => $methods:tt) => {$(
        const _: () = {
            type T = $ty;
            impl $operations<T> for T $methods
        };
    )*};
}

/// Declares the trait through which a family's operations reach each type.
macro_rules! declare {
    ($operations:ident: $family:ident, $($name:ident($($operand:ident: $ty:ty),*) -> $result:ty;)*) => {
        /// The native forms of a family's operations. `T` is always `Self`.
        pub trait $operations<T: $family> {$(
            #[doc(hidden)]
            fn $name($($operand: $ty),*) -> $result;
        )*}

        $(
            /// The operation's native form.
            #[inline(always)]
            pub fn $name<T: $family>($($operand: $ty),*) -> $result {
                <T as $operations<T>>::$name($($operand),*)
            }
        )*
    };
}

/// Implements a family's trait for `f16` and `bf16`, through its implementation for `f32`.
macro_rules! through_single {
    ($operations:ident, $($name:ident($($operand:ident: $ty:ty),*) -> $result:ty;)*) => {
        implement!($operations for f16, bf16 => {$(
            #[inline(always)]
            fn $name($($operand: $ty),*) -> $result {
                InSingle::lower($name::<f32>($($operand.raise()),*))
            }
        )*});
    };
}

/// Operations of integers alone, or of floats alone.
macro_rules! family {
    (
        $operations:ident: $family:ident for $($types:ty),*;
        $($name:ident $parameters:tt -> $result:ty = $native:expr, $cuda:expr;)*
    ) => {
        declare!($operations: $family, $($name $parameters -> $result;)*);
        implement!($operations for $($types),* => {
            $(#[inline(always)] fn $name $parameters -> $result { $native })*
        });
        $(template!($name, |_, _| $cuda);)*
    };
}

/// Operations that compute with floats.
macro_rules! floats {
    ($($name:ident $parameters:tt -> $result:ty = $native:expr, $cuda:expr;)*) => {
        family! {
            FloatOperations: Float for f32, f64;
            $($name $parameters -> $result = $native, $cuda;)*
        }
        through_single!(FloatOperations, $($name $parameters -> $result;)*);
    };
}

/// Operations of all numbers: first the forms for integers, then those for floats.
macro_rules! numbers {
    ($(
        $name:ident $parameters:tt -> $result:ty =
            $integer:expr, $integer_cuda:expr, $float:expr, $float_cuda:expr;
    )*) => {
        declare!(NumberOperations: Number, $($name $parameters -> $result;)*);
        implement!(NumberOperations for u8, u16, u32, u64, usize, i8, i16, i32, i64, isize => {
            $(#[inline(always)] fn $name $parameters -> $result { $integer })*
        });
        implement!(NumberOperations for f32, f64 => {
            $(#[inline(always)] fn $name $parameters -> $result { $float })*
        });
        through_single!(NumberOperations, $($name $parameters -> $result;)*);
        $(template!($name, |operand, _| if operand.is_float() { $float_cuda } else { $integer_cuda });)*
    };
}

generic! {
    eq[T: Scalar](a: T, b: T) -> bool = a == b, "$0 == $1";
    ne[T: Scalar](a: T, b: T) -> bool = a != b, "$0 != $1";
    lt[T: Scalar](a: T, b: T) -> bool = a < b, "$0 < $1";
    le[T: Scalar](a: T, b: T) -> bool = a <= b, "$0 <= $1";
    gt[T: Scalar](a: T, b: T) -> bool = a > b, "$0 > $1";
    ge[T: Scalar](a: T, b: T) -> bool = a >= b, "$0 >= $1";
    and[T: Bits](a: T, b: T) -> T = a & b, "$0 & $1";
    or[T: Bits](a: T, b: T) -> T = a | b, "$0 | $1";
    xor[T: Bits](a: T, b: T) -> T = a ^ b, "$0 ^ $1";
    not[T: Bits](a: T) -> T = !a, "ab_not($0)";
    neg[T: Number + Neg](a: T) -> T = wrapping_neg(a), "ab_negate($0)";
    from[R: Number + From<T>, T: Scalar](a: T) -> R = R::from(a), "$0";
    clamp[T: Number](a: T, low: T, high: T) -> T =
        if a < low { low } else if a > high { high } else { a }, "$0 < $1 ? $1 : $0 > $2 ? $2 : $0";
    shift_amount[T: Integer](a: T) -> u32 = cast(a), "$0";
    advance[T: Integer](a: T, step: u64) -> T = add(a, cast(step)), "($W)$0 + ($W)$1";
    pow[T: Integer](a: T, n: u32) -> T = wrapping_pow(a, n), WRAPPING_POW;
    wrapping_add[T: Integer](a: T, b: T) -> T = add(a, b), WRAPPING_ADD;
    wrapping_sub[T: Integer](a: T, b: T) -> T = sub(a, b), WRAPPING_SUB;
    wrapping_mul[T: Integer](a: T, b: T) -> T = mul(a, b), WRAPPING_MUL;
    wrapping_abs[T: Integer + Neg](a: T) -> T = abs(a), WRAPPING_ABS;
    unsigned_abs[T: Integer + Neg](a: T) -> T::Unsigned = cast(abs(a)), WRAPPING_ABS;
    from_f32[T: Half](a: f32) -> T = T::nearest(a), "$0";
    from_f64[T: Half](a: f64) -> T = cast(a), "$0";
    to_f32[T: Half](a: T) -> f32 = a.to_single(), "$0";
    to_f64[T: Half](a: T) -> f64 = cast(a), "$0";
}

const WRAPPING_ADD: &str = "($W)$0 + ($W)$1";
const WRAPPING_SUB: &str = "($W)$0 - ($W)$1";
const WRAPPING_MUL: &str = "($W)$0 * ($W)$1";
const WRAPPING_ABS: &str = "$0 < 0 ? ab_negate($0) : $0";
const WRAPPING_POW: &str = "ab_power(($W)$0, $1)";

/// Rust's `as`.
#[inline(always)]
pub fn cast<R: Number, T: Scalar>(a: T) -> R {
    R::narrow(a.widen())
}

template!(cast, |operand, result| match (operand.is_float(), result.is_float()) {
    (true, false) => "ab_saturate<$R>(($F)$0)",
    _ => "$0",
});

/// Applies one of the divisions, unless that would fault.
#[inline(always)]
pub fn divide<T: Number>(division: impl FnOnce(T, T) -> T, a: T, b: T) -> Result<T, Fault> {
    if can_divide(a, b) { Ok(division(a, b)) } else { Err(Fault::Division) }
}

numbers! {
    add(a: T, b: T) -> T = a.wrapping_add(b), WRAPPING_ADD, a + b, "$0 + $1";
    sub(a: T, b: T) -> T = a.wrapping_sub(b), WRAPPING_SUB, a - b, "$0 - $1";
    mul(a: T, b: T) -> T = a.wrapping_mul(b), WRAPPING_MUL, a * b, "$0 * $1";
    div(a: T, b: T) -> T = a / b, "$0 / $1", a / b, "$0 / $1";
    rem(a: T, b: T) -> T = a % b, "$0 % $1", a % b, "fmod$f($0, $1)";
    div_euclid(a: T, b: T) -> T =
        a.div_euclid(b), "$0 / $1 - ($0 % $1 >= 0 ? 0 : $1 > 0 ? 1 : -1)",
        a.div_euclid(b), "trunc$f($0 / $1) - (fmod$f($0, $1) < 0 ? ($1 > 0 ? 1 : -1) : 0)";
    rem_euclid(a: T, b: T) -> T =
        a.rem_euclid(b), "($W)($0 % $1) + ($0 % $1 >= 0 ? 0 : $1 > 0 ? ($W)$1 : -($W)$1)",
        a.rem_euclid(b), "fmod$f($0, $1) < 0 ? fmod$f($0, $1) + fabs$f($1) : fmod$f($0, $1)";
    can_divide(_a: T, _b: T) -> bool =
        _a.checked_div(_b).is_some(), "ab_can_divide($0, $1)", true, "true";
    wrapping_neg(a: T) -> T = a.wrapping_neg(), "ab_negate($0)", -a, "-$0";
    abs(a: T) -> T = if lt(a, 0) { a.wrapping_neg() } else { a }, WRAPPING_ABS, a.abs(), "fabs$f($0)";
    signum(a: T) -> T =
        T::from(gt(a, 0)) - T::from(lt(a, 0)), "($0 > 0) - ($0 < 0)",
        a.signum(), "$0 != $0 ? $0 : copysign$f(($F)1, $0)";
    min(a: T, b: T) -> T = a.min(b), "$0 < $1 ? $0 : $1", a.min(b), "fmin$f($0, $1)";
    max(a: T, b: T) -> T = a.max(b), "$0 > $1 ? $0 : $1", a.max(b), "fmax$f($0, $1)";
}

family! {
    IntegerOperations: Integer for u8, u16, u32, u64, usize, i8, i16, i32, i64, isize;
    wrapping_shl(a: T, n: u32) -> T = a.wrapping_shl(n), "($W)$0 << ($1 & ($B - 1))";
    wrapping_shr(a: T, n: u32) -> T = a.wrapping_shr(n), "$0 >> ($1 & ($B - 1))";
    wrapping_pow(a: T, n: u32) -> T = a.wrapping_pow(n), WRAPPING_POW;
    rotate_left(a: T, n: u32) -> T = a.rotate_left(n), "ab_rotate_left(($U)$0, $1)";
    rotate_right(a: T, n: u32) -> T = a.rotate_right(n), "ab_rotate_left(($U)$0, -$1)";
    count_ones(a: T) -> u32 = a.count_ones(), "ab_count_ones(($W)($U)$0)";
    count_zeros(a: T) -> u32 = a.count_zeros(), "$B - ab_count_ones(($W)($U)$0)";
    leading_zeros(a: T) -> u32 = a.leading_zeros(), "ab_leading_zeros(($U)$0)";
    trailing_zeros(a: T) -> u32 = a.trailing_zeros(), "ab_leading_zeros(ab_reverse_bits(($U)$0))";
    reverse_bits(a: T) -> T = a.reverse_bits(), "ab_reverse_bits(($U)$0)";
    swap_bytes(a: T) -> T = a.swap_bytes(), "ab_swap_bytes(($U)$0)";
    saturating_add(a: T, b: T) -> T = a.saturating_add(b), "ab_saturating_add($0, $1)";
    saturating_sub(a: T, b: T) -> T = a.saturating_sub(b), "ab_saturating_sub($0, $1)";
    abs_diff(a: T, b: T) -> <T as Integer>::Unsigned =
        a.abs_diff(b), "$0 < $1 ? ($W)$1 - ($W)$0 : ($W)$0 - ($W)$1";
    div_ceil(a: T, b: T) -> T =
        a / b + T::from(!is_multiple_of(a, b) && lt(a, 0) == lt(b, 0)),
        "$0 / $1 + ($0 % $1 != 0 && ($0 < 0) == ($1 < 0))";
    is_multiple_of(a: T, b: T) -> bool =
        if b == 0 { a == 0 } else { a.wrapping_rem(b) == 0 },
        "$1 == 0 ? $0 == 0 : !ab_can_divide($0, $1) || $0 % $1 == 0";
    is_power_of_two(a: T) -> bool = a > 0 && a.count_ones() == 1, "$0 > 0 && ($0 & ($0 - 1)) == 0";
}

floats! {
    sqrt(a: T) -> T = a.sqrt(), "sqrt$f($0)";
    cbrt(a: T) -> T = a.cbrt(), "cbrt$f($0)";
    recip(a: T) -> T = a.recip(), "1 / $0";
    mul_add(a: T, b: T, c: T) -> T = a.mul_add(b, c), "fma$f($0, $1, $2)";
    hypot(a: T, b: T) -> T = a.hypot(b), "hypot$f($0, $1)";
    powf(a: T, b: T) -> T = a.powf(b), "pow$f($0, $1)";
    powi(a: T, n: i32) -> T = a.powi(n), "$1 < 0 ? 1 / ab_power(($F)$0, -(u32)$1) : ab_power(($F)$0, $1)";
    exp(a: T) -> T = a.exp(), "exp$f($0)";
    exp2(a: T) -> T = a.exp2(), "exp2$f($0)";
    exp_m1(a: T) -> T = a.exp_m1(), "expm1$f($0)";
    ln(a: T) -> T = a.ln(), "log$f($0)";
    ln_1p(a: T) -> T = a.ln_1p(), "log1p$f($0)";
    log(a: T, base: T) -> T = a.log(base), "log$f($0) / log$f($1)";
    log2(a: T) -> T = a.log2(), "log2$f($0)";
    log10(a: T) -> T = a.log10(), "log10$f($0)";
    sin(a: T) -> T = a.sin(), "sin$f($0)";
    cos(a: T) -> T = a.cos(), "cos$f($0)";
    tan(a: T) -> T = a.tan(), "tan$f($0)";
    asin(a: T) -> T = a.asin(), "asin$f($0)";
    acos(a: T) -> T = a.acos(), "acos$f($0)";
    atan(a: T) -> T = a.atan(), "atan$f($0)";
    atan2(a: T, b: T) -> T = a.atan2(b), "atan2$f($0, $1)";
    sinh(a: T) -> T = a.sinh(), "sinh$f($0)";
    cosh(a: T) -> T = a.cosh(), "cosh$f($0)";
    tanh(a: T) -> T = a.tanh(), "tanh$f($0)";
    asinh(a: T) -> T = T::ASINH(a), "asinh$f($0)";
    acosh(a: T) -> T = T::ACOSH(a), "acosh$f($0)";
    atanh(a: T) -> T = T::ATANH(a), "atanh$f($0)";
    to_degrees(a: T) -> T = a.to_degrees(), "$0 * ($F)57.29577951308232";
    to_radians(a: T) -> T = a.to_radians(), "$0 * (($F)3.141592653589793 / 180)";
    floor(a: T) -> T = a.floor(), "floor$f($0)";
    ceil(a: T) -> T = a.ceil(), "ceil$f($0)";
    round(a: T) -> T = a.round(), "round$f($0)";
    round_ties_even(a: T) -> T = a.round_ties_even(), "rint$f($0)";
    trunc(a: T) -> T = a.trunc(), "trunc$f($0)";
    fract(a: T) -> T = a.fract(), "$0 - trunc$f($0)";
    is_nan(a: T) -> bool = a.is_nan(), "$0 != $0";
    is_finite(a: T) -> bool = a.is_finite(), "$0 - $0 == 0";
    is_infinite(a: T) -> bool = a.is_infinite(), "$0 == $0 && $0 - $0 != 0";
}

family! {
    FloatBits: Float for f16, bf16, f32, f64;
    copysign(a: T, sign: T) -> T = a.copysign(sign), "ab_copysign($0, $1)";
    is_sign_negative(a: T) -> bool = a.is_sign_negative(), "ab_from_bits<$U>($0) >> ($B - 1)";
    is_sign_positive(a: T) -> bool = a.is_sign_positive(), "!(ab_from_bits<$U>($0) >> ($B - 1))";
    to_bits(a: T) -> <T as Float>::Bits = a.to_bits(), "ab_from_bits<$R>($0)";
    from_bits(a: <T as Float>::Bits) -> T = T::from_bits(a), "ab_from_bits<$R>($0)";
}
