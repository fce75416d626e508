//! Messages between processes. Each test runs itself again under `mpirun`.

mod collectives;
mod endings;
mod failures;
#[path = "../conformance/support/gate.rs"]
mod gate;
mod job;
mod messages;
mod overlap;
mod random;
mod threads;
