//! The public types, one to a file.

mod accessor;

pub(crate) use accessor::Accessed;
pub use accessor::{ReadAccessor, WriteAccessor};
