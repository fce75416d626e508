//! The methods that are not arithmetic. The macro calls each as it would call a `#[device_fn]`.

use bytemuck::bytes_of;

pub use super::atomic::methods::*;
pub use super::group::methods::*;
pub use super::operator::methods::*;
pub use super::reduction::methods::*;
pub use super::scatter::methods::*;
pub use super::unchecked::methods::*;

use super::number::Number;

/// Declares a module for each method, with its native form and its trace form. In the second, each
/// parameter is a `Traced` of its type.
macro_rules! methods {
    ($(
        $(#[$attribute:meta])*
        $([$unsafety:tt])? $name:ident [$($generics:tt)*] ($($parameter:ident: $ty:ty),*) -> $result:ty
            $native:block |$tracer:ident| $trace:block
    )*) => {$(
        $(#[$attribute])*
        #[allow(missing_docs, clippy::missing_safety_doc)]
        pub mod $name {
            use super::*;
            use $crate::kernel::abi::Fault;
            use $crate::kernel::tracer::{Traced, Tracer};

            #[inline(always)]
            pub $($unsafety)? fn native<$($generics)*>($($parameter: $ty),*) -> Result<$result, Fault> {
                Ok($native)
            }

            pub fn trace<$($generics)*>(
                $tracer: &Tracer,
                $($parameter: Traced<$ty>),*
            ) -> Traced<$result> $trace
        }
    )*};
}

pub(super) use methods;

methods! {
    /// Any number's bits, in the low end of a word.
    to_raw_bits[T: Number](value: T) -> u64 {
        let mut word = [0; 8];
        word[..size_of::<T>()].copy_from_slice(bytes_of(&value));
        u64::from_le_bytes(word)
    } |tracer| {
        let text = format!("$R = ab_from_bits<u{}>($0);", 8 * size_of::<T>());
        tracer.verbatim(text, vec![tracer.operand(value.id())])
    }

    /// The number whose bits are the low end of a word.
    from_raw_bits[T: Number](word: u64) -> T {
        bytemuck::pod_read_unaligned(&word.to_le_bytes()[..size_of::<T>()])
    } |tracer| {
        let text = format!("$R = ab_from_bits<decltype($R)>((u{})$0);", 8 * size_of::<T>());
        tracer.verbatim(text, vec![tracer.operand(word.id())])
    }
}
