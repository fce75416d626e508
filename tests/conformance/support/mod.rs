//! What the topics share: runtimes to test, small kernels, and ways to hold work back.

mod checks;
mod child;
#[allow(dead_code, reason = "it serves the other suites")]
pub(crate) mod foreign;
mod gate;
pub(crate) mod kernels;
mod log;
mod rig;
mod steps;
mod targets;
mod watchdog;

pub(crate) use checks::{assert_all, assert_fails, assert_mentions, read};
pub(crate) use child::{Child, is_child};
pub(crate) use gate::Gate;
pub(crate) use log::Log;
pub(crate) use rig::{Rig, cpu_queue};
pub(crate) use steps::Steps;
pub(crate) use targets::{Backend, Target, Targets, has_nvrtc, on_every_target, say};
pub(crate) use watchdog::eventually;
