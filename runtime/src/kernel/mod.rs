//! The kernel language: views, the typed IR and the CUDA printer.

pub(crate) mod abi;
mod call;
mod id;
pub(crate) mod program;
mod view;

pub(crate) use call::Binding;

/// The language's public names, re-exported at the crate root.
pub(crate) mod exports {
    pub use super::call::KernelCall;
    pub use super::id::Id;
    pub use super::view::{View, ViewMut};
}
