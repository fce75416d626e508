//! Recording a run, and every format that it is written in.

mod diagrams;
mod findings;
mod page;
mod perfetto;
mod programs;
mod recording;
mod scheduling_events;
mod settings;
#[path = "../conformance/support/mod.rs"]
#[allow(dead_code, unused_imports, unused_macros, reason = "it also serves other suites")]
mod support;
