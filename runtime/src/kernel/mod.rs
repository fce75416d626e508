//! The kernel language: views, the typed IR and the CUDA printer.
//!
//! `#[kernel]` writes a function's body twice. The *native* form calls [`operations`] and runs in
//! the loops of [`host`]. The *trace* form makes the same calls on a [`tracer`], which builds the
//! [`ir`] that [`cuda`] prints. [`parameter`] carries the arguments to both.

pub(crate) mod abi;
mod advice;
mod atomic;
mod builder;
pub(crate) mod builtin;
mod call;
mod cuda;
mod definition;
mod group;
mod halves;
mod host;
mod hyperbolic;
mod id;
mod index;
mod ir;
mod loop_words;
pub mod method;
mod number;
pub mod operations;
mod operator;
mod parameter;
pub(crate) mod program;
mod record;
mod reduction;
mod scatter;
mod shares;
mod teamwork;
#[cfg(test)]
mod tests;
mod tracer;
mod types;
mod unchecked;
mod view;

pub(crate) use call::Binding;
pub(crate) use group::MAX_GROUP_ITEMS;

/// The language's public names, re-exported at the crate root.
pub(crate) mod exports {
    /// Describes a `#[repr(C)]` struct to kernels. Each field must have a size:
    ///
    /// ```compile_fail,E0080
    /// # use anabranch::{DeviceType, Pod, Zeroable, prelude::*};
    /// #[derive(Clone, Copy, Pod, Zeroable, DeviceType)]
    /// #[repr(C)]
    /// struct Gap(u32, (), u32);
    ///
    /// #[kernel]
    /// fn count(x: &mut Gap) {
    ///     x.2 += 1;
    /// }
    /// let x = Buffer::zeroed(1);
    /// Queue::new().unwrap().submit(|h| h.parallel_for(1, count(h.write(&x))));
    /// ```
    ///
    pub use anabranch_macros::DeviceType;
    /// A function that kernels can call.
    ///
    /// ```
    /// #[anabranch::device_fn]
    /// fn hash(x: u32) -> u32 {
    ///     (x ^ (x >> 16)) * 0x9e37_79b9
    /// }
    ///
    /// assert_eq!(hash(2), 0x3c6e_f372);
    /// ```
    ///
    /// Helpers cannot be recursive, not even through one another:
    ///
    /// ```compile_fail,E0391
    /// #[anabranch::device_fn]
    /// fn ping() { pong() }
    /// #[anabranch::device_fn]
    /// fn pong() { ping() }
    /// ```
    ///
    pub use anabranch_macros::device_fn;
    /// A function that runs once for each work-item, on the CPU or a GPU.
    ///
    /// ```
    /// use anabranch::{Id, kernel};
    ///
    /// #[kernel]
    /// fn difference(id: Id<1>, x: &[f32], dx: &mut f32) {
    ///     *dx = x[id[0] + 1] - x[id[0]];
    /// }
    /// ```
    ///
    pub use anabranch_macros::kernel;
    /// An operator for reductions and scans.
    ///
    /// ```
    /// use anabranch::prelude::*;
    ///
    /// #[operator(identity = 0)]
    /// fn gcd(mut a: u32, mut b: u32) -> u32 {
    ///     while b != 0 {
    ///         (a, b) = (b, a % b);
    ///     }
    ///     a
    /// }
    ///
    /// #[kernel]
    /// fn common_divisor(x: &u32, divisor: Reduction<u32, gcd>) {
    ///     divisor.combine(*x);
    /// }
    /// ```
    ///
    pub use anabranch_macros::operator;

    pub use super::atomic::{Atomic, AtomicNumber};
    pub use half::{self, bf16, f16};

    pub use super::call::KernelCall;
    pub use super::group::{Group, Item, Local, LocalAtomics, PerItem, SUB_GROUP_ITEMS};
    pub use super::id::Id;
    pub use super::number::{Float, Integer, Number};
    pub use super::operator::{Max, Min, Operator, Product, Sum};
    pub use super::reduction::Reduction;
    pub use super::scatter::Scatter;
    pub use super::types::DeviceType;
    pub use super::view::{View, ViewMut};

    /// What the macros' expansions use. None of it is stable, or safe to use by hand.
    #[doc(hidden)]
    pub mod __private {
        pub use crate::kernel::abi::{Fault, RunOnHost};
        pub use crate::kernel::advice::{Marked, require_device_fn, require_passable};
        pub use crate::kernel::atomic::AtomicRange;
        pub use crate::kernel::definition::{Kernel, call};
        pub use crate::kernel::group::{GroupOf, Tile, Tiled};
        pub use crate::kernel::index::{Indexable, IndexableMut};
        pub use crate::kernel::method;
        pub use crate::kernel::number::scalar;
        pub use crate::kernel::operations::{self, divide};
        pub use crate::kernel::parameter::{Own, OwnMut, Parameter, Slice, Value, Whole};
        pub use crate::kernel::reduction::Reduced;
        pub use crate::kernel::scatter::Scattered;
        pub use crate::kernel::tracer::{Traced, Tracer};
        pub use crate::kernel::types::{Constant, HasField, Type, Typed, field_key, require_size};
        pub use crate::kernel::view::or_panic;
    }
}
