//! The runtime at its limits: backlogs, cycles of waits, sizes, and missing software.

mod backlog;
mod cycles;
mod installation;
mod limits;
#[allow(dead_code, unused_imports, reason = "the conformance suite uses the rest")]
#[path = "../conformance/support/mod.rs"]
mod support;
