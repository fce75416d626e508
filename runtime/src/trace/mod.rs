//! The recorded graph of a run, and its renderings.
//!
//! The executor calls the [`recorder`]'s hooks, which append to a [`log`]. On demand, [`resolve`]
//! turns that into the [`model`], from which every format is made: [`draw`] for diagrams, [`chrome`]
//! for Perfetto, and [`page`], which also shows the [`timeline`], [`summary`] and [`findings`].

#![forbid(unsafe_code)]

mod chrome;
mod draw;
mod dump;
pub(crate) mod events;
mod findings;
mod log;
mod model;
mod outline;
mod page;
mod recorder;
mod resolve;
mod summary;
mod timeline;
mod words;

pub use draw::Drawing;
pub(crate) use dump::{DEFAULT_LIMIT, Dump};
pub use findings::Finding;
pub(crate) use log::{Entry, Issued};
pub use model::{
    Accessor, Dependency, Dispatch, Lane, Purpose, Run, Step, StepKind, TaskGraph, Usage,
};
pub(crate) use outline::Outline;
pub(crate) use recorder::{Recorder, RecordingId, Request};
