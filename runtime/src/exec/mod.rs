//! Runs tasks: the two locks, the threads, and everything that touches a back end.
//!
//! The *front* takes submissions and finds their hazards. The *engine* plans them, hands them to the
//! device or a host worker, and retires them. Any thread may drive the engine: a submitter with a
//! lone task, a thread that waits, one that has just finished a host task, a message or a kernel, or
//! the dispatcher, which takes over in bursts and whenever work is left that nobody else is seeing to.
//!
//! Locks nest in this order: wait-for graph, a buffer's early guards, compiler, engine, front,
//! recorder. A courier's lock is outside them all, and under it the engine's is only tried. The only
//! user code that runs under any of them, destructors included, is that of brief kernels, of
//! operators, and of native commands, whose contract says so.

mod attend;
mod backlog;
mod blocking;
mod burst;
mod counters;
mod device;
mod dispatcher;
mod engine;
mod exit;
mod front;
mod inbox;
mod kernels;
mod loans;
mod opening;
mod order;
mod outcomes;
mod pool;
mod shared;
mod storage;
mod wait;
mod watch;
mod workers;

pub(crate) use blocking::{Blocker, Holding, block};
pub use counters::Counters;

pub(crate) use engine::Failures;
pub(crate) use front::{Command, Job};
pub(crate) use kernels::{ForeignKey, Loaded};
pub(crate) use order::QueueOrder;
pub(crate) use outcomes::Ticket;
pub use outcomes::{Profile, Status};
pub(crate) use shared::{Config, Handle, Shared};
pub(crate) use storage::{Imported, Kind, Storage};
pub(crate) use watch::Watch;
