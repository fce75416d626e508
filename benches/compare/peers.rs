//! The peers that are programs of their own: building them, and exporting workloads for them.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use crate::cases::{Case, Workload};
use crate::program::{Program, Step};

/// Names a folder of built peers, which are then used as they are.
const PREBUILT: &str = "ANABRANCH_BENCH_PEERS";
/// Names the folder that holds `cuda/experimental/stf.cuh`.
const CCCL_INCLUDE: &str = "CCCL_INCLUDE_DIR";

/// Embedded, so that the benchmark runs away from its checkout.
const SOURCES: [(&str, &str); 8] = [
    ("cholesky.cuh", include_str!("../peers/cholesky.cuh")),
    ("cub.cu", include_str!("../peers/cub.cu")),
    ("cudastf.cu", include_str!("../peers/cudastf.cu")),
    ("cudastf_cholesky.cuh", include_str!("../peers/cudastf_cholesky.cuh")),
    ("kernels.cuh", include_str!("../peers/kernels.cuh")),
    ("openmp.cpp", include_str!("../peers/openmp.cpp")),
    ("program.h", include_str!("../peers/program.h")),
    ("ticks.h", include_str!("../peers/ticks.h")),
];

pub(crate) fn cudastf() -> Result<PathBuf> {
    locate("cudastf", || {
        let include = env::var_os(CCCL_INCLUDE).with_context(|| {
            format!("set {CCCL_INCLUDE} to the headers of CCCL 3.2 or later, or {PREBUILT}")
        })?;
        let mut nvcc = Command::new("nvcc");
        nvcc.args([
            "-O3",
            "-DNDEBUG",
            "-std=c++17",
            "--expt-relaxed-constexpr",
            "--extended-lambda",
        ]);
        nvcc.args(["-arch=native", "cudastf.cu", "-lcuda", "-lcublas", "-lcusolver", "-I"])
            .arg(std::path::absolute(include)?);
        Ok(nvcc)
    })
}

/// With the CUB of `CCCL_INCLUDE`, or else that of the toolkit.
pub(crate) fn cub() -> Result<PathBuf> {
    locate("cub", || {
        let mut nvcc = Command::new("nvcc");
        nvcc.args(["-O3", "-DNDEBUG", "-std=c++17", "-arch=native", "cub.cu"]);
        if let Some(include) = env::var_os(CCCL_INCLUDE) {
            nvcc.arg("-I").arg(std::path::absolute(include)?);
        }
        Ok(nvcc)
    })
}

pub(crate) fn openmp() -> Result<PathBuf> {
    locate("openmp", || {
        let mut gcc = Command::new("g++");
        gcc.args(["-O3", "-std=c++17", "-fopenmp", "openmp.cpp"]);
        Ok(gcc)
    })
}

/// The prebuilt peer, or one that is built beside this executable unless it is there already.
fn locate(name: &str, compiler: impl FnOnce() -> Result<Command>) -> Result<PathBuf> {
    let prebuilt = env::var_os(PREBUILT).map(|folder| Path::new(&folder).join(name));
    if let Some(binary) = prebuilt.filter(|binary| binary.is_file()) {
        return Ok(std::path::absolute(binary)?);
    }
    let mut compiler = compiler()?;
    let mut recipe = DefaultHasher::new();
    (SOURCES, format!("{compiler:?}")).hash(&mut recipe);
    let cache = env::current_exe()?.with_file_name("peers");
    let binary = cache.join(format!("{name}-{:016x}", recipe.finish()));
    if binary.is_file() {
        return Ok(binary);
    }

    eprintln!("building the {name} peer");
    fs::create_dir_all(&cache)?;
    let scratch = tempfile::tempdir_in(&cache)?;
    for (file, text) in SOURCES {
        fs::write(scratch.path().join(file), text)?;
    }
    let program = compiler.get_program().display().to_string();
    let status =
        compiler.args(["-o", name]).current_dir(&scratch).stdout(std::io::stderr()).status();
    ensure!(status.with_context(|| format!("running {program}"))?.success(), "{program} failed");
    fs::rename(scratch.path().join(name), &binary)?;
    Ok(binary)
}

/// The argument that makes a peer run `case`, with any file that it needs written into `folder`.
pub(crate) fn job(case: &Case, folder: &Path) -> Result<String> {
    match &case.workload {
        Workload::Program(make) => {
            let path = folder.join(&case.name);
            fs::write(&path, export(&make())?)?;
            Ok(path.display().to_string())
        }
        Workload::Pipeline(_) => Ok("pipeline".to_owned()),
        Workload::Cholesky(it) => Ok(format!("cholesky:{}/{}", it.order, it.side)),
        Workload::Primitive(it) => Ok(it.name().to_owned()),
        Workload::Cg(_) | Workload::Copies(_) | Workload::Probe(_) => {
            bail!("{} has no peer in C++", case.name)
        }
    }
}

/// The text that `peers/program.h` reads: the shape, every buffer's contents, then a line for each step.
fn export(program: &Program) -> Result<String> {
    let [rows, cols] = program.grid.unwrap_or([1, program.len_of(0)]);
    let uniform = program.regions.iter().all(|region| region.elements == (0..rows * cols));
    let plain = program.scripts.len() == 1 && !program.keeps_data;
    ensure!(uniform && plain, "peers run one script on fresh, whole buffers of one shape");

    let mut text =
        format!("{} {rows} {cols} {}\n", program.buffers, u8::from(program.sums_last_buffer));
    for word in (0..program.buffers).flat_map(|buffer| program.initial(buffer)) {
        writeln!(text, "{word}")?;
    }
    for step in program.steps_of(0) {
        let (name, k, work) = match step {
            Step::Launch(launch) => (launch.kernel.name(), launch.k, launch.work),
            Step::Wait => ("wait", 0, 0),
            Step::HostRead(_) => ("host_read", 0, 0),
            Step::HostTask(_) => ("host_task", 0, 0),
            Step::Renew(_) => bail!("peers make no temporaries"),
        };
        let (written, read) = program.accesses(step);
        let operands: Vec<_> = written.iter().chain(&read).map(ToString::to_string).collect();
        writeln!(text, "{name} {k} {work} {} {}", operands.len(), operands.join(" "))?;
    }
    Ok(text)
}
