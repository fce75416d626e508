//! The kernel language: views, the typed IR and the CUDA printer.

pub(crate) mod abi;
mod call;

pub(crate) use call::Binding;

/// The language's public names, re-exported at the crate root.
pub(crate) mod exports {
    pub use super::call::KernelCall;
}
