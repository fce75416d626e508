//! A SYCL-style task-graph runtime for CUDA GPUs and CPUs.
//!
//! Submit commands to a [`Queue`], and say which [`Buffer`]s each reads and writes. The runtime
//! orders them, moves their data and spreads them over streams. The result is always that of
//! running them one by one.
//!
//! ```
//! use anabranch::prelude::*;
//!
//! #[kernel]
//! fn saxpy(a: f32, x: &f32, y: &mut f32) {
//!     *y += a * *x;
//! }
//!
//! let queue = Queue::new()?;
//! let x = Buffer::from(vec![1.0f32; 1024]);
//! let y = Buffer::<f32>::zeroed(1024);
//! queue.submit(|h| h.parallel_for(x.len(), saxpy(2.0, h.read(&x), h.read_write(&y))));
//! assert_eq!(y.host_read()?[0], 2.0);
//! # Ok::<(), anabranch::Error>(())
//! ```

// The kernel macros name this crate as its users do.
extern crate self as anabranch;

mod api;
mod backend;
mod cores;
mod error;
mod exec;
mod foreign;
mod hazard;
mod id_map;
mod ir;
mod kernel;
mod lower;
#[cfg(feature = "mpi")]
pub mod mpi;
mod plan;
mod region;
mod settings;
mod sync;
mod trace;
mod unwind;

pub use api::{AsyncReadGuard, AsyncWriteGuard, DeviceInfo, DeviceKind, EventFuture, QueueBuilder};
pub use api::{
    Buffer, Device, DeviceGuard, Event, Extent, ForeignArgument, ForeignArguments, ForeignKernel,
    ForeignLaunch, Graph, Handler, HostData, NativeCommand, Queue, RawView, ReadAccessor,
    ReadGuard, Runtime, RuntimeBuilder, Schedule, SliceRange, WriteAccessor, WriteGuard,
};
pub use api::{Scope, Tiles, Token, Trace, TraceBuilder, scope};
pub use backend::cuda::{LaunchConfig, LentSlice, NativeStream, cudarc, load_cuda_library};
pub use backend::sim::{CostModel, SimulatedCall, SimulatedLaunch, Simulator, Stall};
pub use bytemuck::{self, Pod, Zeroable};
pub use error::{Error, ErrorKind, Result};
pub use exec::{Counters, Profile, Status};
pub use foreign::NativeResult;
pub use hazard::Hazard;
pub use kernel::abi::Fault;
pub use kernel::exports::*;
#[cfg(feature = "ndarray")]
pub use ndarray;
pub use petgraph;
pub use trace::{
    Accessor, Dependency, Dispatch, Drawing, Finding, Lane, Purpose, Run, Step, StepKind,
    TaskGraph, Usage,
};
pub use tracing;

/// The names that most programs need.
pub mod prelude {
    pub use crate::{
        Atomic, Group, Max, Min, Operator, Product, Reduction, Scatter, Sum, operator,
    };
    pub use crate::{
        Buffer, Counters, Device, DeviceType, Error, ErrorKind, Event, Float, Graph, Handler, Id,
        Integer, Number, Queue, Runtime, Schedule, View, ViewMut, bf16, device_fn, f16, kernel,
    };
    pub use crate::{DeviceKind, Status, Token};
}
