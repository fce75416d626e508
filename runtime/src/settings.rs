//! The environment variables, all read here. An empty one counts as unset.

use std::ffi::OsString;
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use crate::api::{Device, Schedule};
use crate::backend::sim::Simulator;
use crate::error::{ErrorKind, Result};

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn parsed<T>(
    name: &'static str,
    expected: &'static str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    let Some(value) = variable(name) else { return Ok(None) };
    let value = value.to_string_lossy().into_owned();
    parse(&value)
        .map(Some)
        .ok_or_else(|| ErrorKind::InvalidSetting { name, value, expected }.into())
}

pub(crate) fn device() -> Result<Option<Device>> {
    parsed("ANABRANCH_DEVICE", "cpu, cuda, cuda:N or sim", |value| match value {
        "cpu" => Some(Device::cpu()),
        "cuda" => Some(Device::cuda(0)),
        "sim" => Some(Device::simulated(&Simulator::new(0))),
        _ => value.strip_prefix("cuda:")?.parse().ok().map(Device::cuda),
    })
}

pub(crate) fn schedule() -> Result<Option<Schedule>> {
    parsed("ANABRANCH_SCHEDULE", "auto, streams or serial", |value| match value {
        "auto" => Some(Schedule::Auto),
        "streams" => Some(Schedule::Streams),
        "serial" => Some(Schedule::Serial),
        _ => None,
    })
}

pub(crate) fn dump_path() -> Option<PathBuf> {
    variable("ANABRANCH_DUMP").map(PathBuf::from)
}

/// This process's rank, if an MPI launcher or Slurm started it.
pub(crate) fn rank() -> Option<usize> {
    first_number(&["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"])
}

/// The ranks on this machine, if the launcher of Open MPI or MPICH started this process.
pub(crate) fn local_ranks() -> Option<NonZero<usize>> {
    first_number(&["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"]).and_then(NonZero::new)
}

/// The threads for the CPU's kernels, by the variable that rayon documents.
pub(crate) fn cpu_threads() -> Option<NonZero<usize>> {
    first_number(&["RAYON_NUM_THREADS"]).and_then(NonZero::new)
}

fn first_number(names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| variable(name)?.to_str()?.parse().ok())
}

pub(crate) fn dump_options() -> String {
    variable("ANABRANCH_DUMP_OPTIONS").unwrap_or_default().to_string_lossy().into_owned()
}

pub(crate) fn kernel_cache() -> Option<PathBuf> {
    variable("ANABRANCH_CACHE")
        .map(PathBuf::from)
        .or_else(|| Some(dirs::cache_dir()?.join("anabranch")))
}

/// How long NVRTC may take over one kernel.
pub(crate) fn compile_time_limit() -> Result<Duration> {
    let seconds = parsed("ANABRANCH_COMPILE_SECONDS", "a whole number above zero", |value| {
        value.parse().ok().filter(|&seconds| seconds > 0)
    })?;
    Ok(Duration::from_secs(seconds.unwrap_or(300)))
}

/// Where a CUDA toolkit may be, most specific first.
pub(crate) fn cuda_roots() -> impl Iterator<Item = PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(variable)
        .map(PathBuf::from);
    named.chain(["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from))
}
