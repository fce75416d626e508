//! The public types, one to a file.

mod accessor;
mod buffer;
mod buffer_core;
mod device;
mod event;
mod extent;
mod graph;
mod guard;
mod handler;
mod host_data;
mod queue;
mod runtime;

pub(crate) use accessor::Accessed;
pub use accessor::{ReadAccessor, WriteAccessor};
pub use buffer::Buffer;
pub use device::Device;
pub use event::Event;
pub use extent::{Extent, SliceRange};
pub use graph::Graph;
pub use guard::{ReadGuard, WriteGuard};
pub use handler::Handler;
pub use host_data::HostData;
pub use queue::Queue;
pub use runtime::{Runtime, RuntimeBuilder, Schedule};
