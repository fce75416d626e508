//! The recorded graph of a run, and its renderings.
//!
//! The executor calls the [`recorder`]'s hooks, which append to a [`log`]. On demand, [`resolve`]
//! turns that into the [`model`], from which every format is made.

#![forbid(unsafe_code)]

mod dot;
mod dump;
mod events;
mod log;
mod model;
mod outline;
mod recorder;
mod resolve;

pub(crate) use dump::{DEFAULT_LIMIT, Dump};
pub(crate) use log::{Entry, Issued};
pub use model::{
    Accessor, Dependency, Dispatch, Lane, Purpose, Run, Step, StepKind, TaskGraph, Usage,
};
pub(crate) use outline::Outline;
pub(crate) use recorder::{Recorder, RecordingId, Request};
