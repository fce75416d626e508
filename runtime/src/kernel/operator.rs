//! The operators of reductions and scans.

use super::abi::Fault;
use super::number::{Number, Wide};
use super::operations;
use super::tracer::{Traced, Tracer};
use super::types::DeviceType;
use super::view::or_panic;

/// A way to combine two `T`s, which is taken to be associative and commutative.
///
/// Use [`Sum`], [`Product`], [`Min`] or [`Max`], or write one with [`operator`](crate::operator).
/// Kernels can call both functions.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an operator on `{T}`",
    note = "use `Sum`, `Product`, `Min` or `Max` on numbers, or a function of two `{T}` with \
            `#[operator(identity = ..)]`"
)]
pub trait Operator<T>: 'static {
    /// The value that changes nothing that it is combined with.
    fn identity() -> T;

    /// Combines two values. Outside a kernel, a fault is a panic.
    #[track_caller]
    fn combine(left: T, right: T) -> T {
        or_panic(Self::native(left, right))
    }

    #[doc(hidden)]
    fn native(left: T, right: T) -> Result<T, Fault>;

    #[doc(hidden)]
    fn trace(tracer: &Tracer, left: Traced<T>, right: Traced<T>) -> Traced<T>;
}

macro_rules! operators {
    ($($(#[$doc:meta])* $name:ident: $operation:ident from $identity:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        pub enum $name {}

        impl<T: Number> Operator<T> for $name {
            #[inline(always)]
            fn identity() -> T {
                $identity
            }

            #[inline(always)]
            fn native(left: T, right: T) -> Result<T, Fault> {
                Ok(operations::$operation(left, right))
            }

            fn trace(tracer: &Tracer, left: Traced<T>, right: Traced<T>) -> Traced<T> {
                tracer.apply(operations::$operation::CUDA, &[left.id(), right.id()], || T::ZERO)
            }
        }
    )*};
}

operators! {
    /// Addition, which wraps for integers.
    Sum: add from T::ZERO;
    /// Multiplication, which wraps for integers.
    Product: mul from T::ONE;
    /// The lesser number. It ignores NaNs, and its identity is infinity or the greatest integer.
    Min: min from T::narrow(Wide::Float(f64::INFINITY));
    /// The greater number. It ignores NaNs, and its identity is minus infinity or the least integer.
    Max: max from T::narrow(Wide::Float(f64::NEG_INFINITY));
}

pub(super) mod methods {
    use super::{DeviceType, Operator};

    crate::kernel::method::methods! {
        /// `O::identity()`.
        operator_identity[O: Operator<T>, T: DeviceType]() -> T {
            O::identity()
        } |tracer| {
            tracer.constant(O::identity())
        }

        /// `O::combine(left, right)`.
        operator_combine[O: Operator<T>, T](left: T, right: T) -> T {
            O::native(left, right)?
        } |tracer| {
            O::trace(tracer, left, right)
        }
    }
}
