//! The families of numbers that generic kernels can name, and the casts between them.

use std::fmt::Debug;
use std::ops::{BitAnd, BitOr, BitXor, Neg, Not};

use bytemuck::Pod;
use half::{bf16, f16};

use super::halves::{Half, to_odd};
use super::operations::{FloatBits, FloatOperations, IntegerOperations, NumberOperations};
use super::types::{Class, Constant, DeviceType, Primitive, Type, Typed};

/// A number or a `bool`.
#[diagnostic::on_unimplemented(
    message = "a kernel's operators and methods work on numbers and `bool`, not on `{Self}`",
    note = "work on each part, in a `#[device_fn]` if that helps"
)]
pub trait Scalar: DeviceType + PartialOrd + Debug + Default + Send + Sync {
    /// The same value in the widest type of its kind.
    #[doc(hidden)]
    fn widen(self) -> Wide;
}

/// What every cast passes through. It loses nothing, and the optimiser removes it.
#[derive(Clone, Copy, Debug)]
pub enum Wide {
    /// An unsigned integer or a `bool`.
    Unsigned(u64),
    /// A signed integer.
    Signed(i64),
    /// A float.
    Float(f64),
}

/// An integer of up to 64 bits or a [`Float`]: the bound of a generic kernel that does arithmetic.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a number that a kernel can compute with",
    note = "kernels compute with integers of up to 64 bits, `f16`, `bf16`, `f32` and `f64`"
)]
pub trait Number: Scalar + Pod + NumberOperations<Self> {
    /// The number 0.
    const ZERO: Self;
    /// The number 1.
    const ONE: Self;
    /// The least finite value.
    const MIN: Self;
    /// The greatest finite value.
    const MAX: Self;

    #[doc(hidden)]
    fn narrow(wide: Wide) -> Self;
}

/// An integer of up to 64 bits.
#[diagnostic::on_unimplemented(
    message = "this needs an integer of up to 64 bits, not `{Self}`",
    note = "convert with `as`, or bound a type parameter by `Integer`"
)]
pub trait Integer: Number + Bits + IntegerOperations<Self> {
    /// The unsigned integer of the same width.
    type Unsigned: Integer;
}

/// `f16`, `bf16`, `f32` or `f64`.
#[diagnostic::on_unimplemented(
    message = "this needs a float, not `{Self}`",
    note = "convert with `as`, or bound a type parameter by `Float`"
)]
pub trait Float: Number + Neg<Output = Self> + FloatOperations<Self> + FloatBits<Self> {
    /// The unsigned integer of the same width.
    type Bits: Integer;
}

/// An integer or a `bool`.
#[diagnostic::on_unimplemented(
    message = "this needs an integer or a `bool`, not `{Self}`",
    note = "take a float's bits with `to_bits`, or bound a type parameter by `Integer`"
)]
pub trait Bits:
    Scalar + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self> + Not<Output = Self>
{
}

/// A scalar, or a reference to one.
#[diagnostic::on_unimplemented(
    message = "a kernel's operators and methods work on numbers and `bool`, not on `{Self}`",
    note = "work on each part, in a `#[device_fn]` if that helps"
)]
pub trait Operand<T> {
    /// The scalar.
    fn scalar(&self) -> T;
}

macro_rules! operands {
    ($($operand:ty => |$this:ident| $scalar:expr),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: Scalar> Operand<T> for $operand {
            #[inline(always)]
            fn scalar(&self) -> T {
                let $this = self;
                $scalar
            }
        }
    )*};
}

operands!(T => |this| *this, &T => |this| **this, &mut T => |this| **this);

/// The scalar that `operand` is or refers to.
#[inline(always)]
pub fn scalar<T>(operand: &impl Operand<T>) -> T {
    operand.scalar()
}

macro_rules! scalar {
    ($ty:ty, $class:ident, |$this:ident| $bits:expr, $wide:expr) => {
        // SAFETY: the printer picks the C type of this class and width.
        unsafe impl Typed for $ty {
            fn describe() -> Type {
                Self::default().to_constant().ty()
            }
        }

        impl DeviceType for $ty {
            fn to_constant(&self) -> Constant {
                let $this = *self;
                let bits = 8 * size_of::<Self>() as u32;
                Constant::Primitive(Primitive { class: Class::$class, bits }, $bits as u64)
            }
        }

        impl Scalar for $ty {
            #[inline(always)]
            fn widen(self) -> Wide {
                let $this = self;
                $wide
            }
        }
    };
}

macro_rules! number {
    ($ty:ty, $class:ident, |$this:ident| $bits:expr) => {
        scalar!($ty, $class, |$this| $bits, Wide::$class($this as _));

        impl Number for $ty {
            const ZERO: Self = 0 as Self;
            const ONE: Self = 1 as Self;
            const MIN: Self = <$ty>::MIN;
            const MAX: Self = <$ty>::MAX;

            #[inline(always)]
            fn narrow(wide: Wide) -> Self {
                match wide {
                    Wide::Unsigned(value) => value as Self,
                    Wide::Signed(value) => value as Self,
                    Wide::Float(value) => value as Self,
                }
            }
        }
    };
}

macro_rules! integers {
    ($class:ident: $($ty:ty => $unsigned:ty),*) => {$(
        number!($ty, $class, |this| this);

        impl Bits for $ty {}

        impl Integer for $ty {
            type Unsigned = $unsigned;
        }
    )*};
}

macro_rules! half {
    ($ty:ty, $class:ident) => {
        scalar!($ty, $class, |this| this.to_bits(), Wide::Float(this.to_single().into()));

        impl Number for $ty {
            const ZERO: Self = <$ty>::ZERO;
            const ONE: Self = <$ty>::ONE;
            const MIN: Self = <$ty>::MIN;
            const MAX: Self = <$ty>::MAX;

            #[inline(always)]
            fn narrow(wide: Wide) -> Self {
                Self::nearest(to_odd(wide))
            }
        }

        impl Float for $ty {
            type Bits = u16;
        }
    };
}

scalar!(bool, Bool, |this| this, Wide::Unsigned(this.into()));
integers!(Unsigned: u8 => u8, u16 => u16, u32 => u32, u64 => u64, usize => usize);
integers!(Signed: i8 => u8, i16 => u16, i32 => u32, i64 => u64, isize => usize);
number!(f32, Float, |this| this.to_bits());
number!(f64, Float, |this| this.to_bits());
half!(f16, Float);
half!(bf16, BrainFloat);

impl Bits for bool {}

impl Float for f32 {
    type Bits = u32;
}

impl Float for f64 {
    type Bits = u64;
}
