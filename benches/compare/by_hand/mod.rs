//! What a competent programmer writes on the raw CUDA driver: streams and events, or a graph, with
//! memory laid out and the schedule worked out before the clock starts.

mod arena;
mod cg;
mod cholesky;
mod copies;
mod driver;
mod graph;
mod hazards;
mod libraries;
mod pipeline;
mod schedule;
mod streams;

pub(crate) use cg::measure_cg;
pub(crate) use cholesky::{measure_cholesky_graph, measure_cholesky_streams, measure_cusolver};
pub(crate) use copies::measure_copies;
pub(crate) use driver::{Context, Gpu, MOST_STREAMS};
pub(crate) use graph::measure_graph;
pub(crate) use pipeline::{measure_link, measure_pipeline};
pub(crate) use streams::measure_streams;
