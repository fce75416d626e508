//! The kernel language: views, the typed IR and the CUDA printer.
//!
//! `#[kernel]` writes a function's body twice. The *native* form calls [`operations`] and runs in
//! the loops of [`host`]. The *trace* form makes the same calls on a [`tracer`], which builds the
//! [`ir`] that [`cuda`] prints. [`parameter`] carries the arguments to both.

pub(crate) mod abi;
mod builder;
pub(crate) mod builtin;
mod call;
mod cuda;
mod definition;
mod host;
mod id;
mod index;
mod ir;
mod loop_words;
mod number;
pub mod operations;
mod parameter;
pub(crate) mod program;
mod record;
#[cfg(test)]
mod tests;
mod tracer;
mod types;
mod view;

pub(crate) use call::Binding;

/// The language's public names, re-exported at the crate root.
pub(crate) mod exports {
    pub use anabranch_macros::{DeviceType, device_fn, kernel};

    pub use super::call::KernelCall;
    pub use super::id::Id;
    pub use super::number::{Float, Integer, Number};
    pub use super::types::DeviceType;
    pub use super::view::{View, ViewMut};

    /// What the macros' expansions use. None of it is stable, or safe to use by hand.
    #[doc(hidden)]
    pub mod __private {
        pub use crate::kernel::abi::{Fault, RunOnHost};
        pub use crate::kernel::definition::{Kernel, call};
        pub use crate::kernel::index::{Indexable, IndexableMut};
        pub use crate::kernel::number::scalar;
        pub use crate::kernel::operations::{self, divide};
        pub use crate::kernel::parameter::{Own, OwnMut, Parameter, Slice, Value, Whole};
        pub use crate::kernel::tracer::{Traced, Tracer};
        pub use crate::kernel::types::{Constant, Type, Typed};
        pub use crate::kernel::view::or_panic;

        /// Named in the error for a call of an ordinary function.
        #[derive(Debug)]
        pub struct FunctionThatNeedsTheDeviceFnAttribute;
    }
}
