//! A SYCL-style task-graph runtime.

extern crate self as anabranch;

mod api;
mod kernel;

pub use api::{ReadAccessor, WriteAccessor};
pub use kernel::exports::*;
