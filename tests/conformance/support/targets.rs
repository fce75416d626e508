//! Finds the back ends that are present, and runs a test on each under each schedule.

use std::io::Write;
use std::sync::{LazyLock, PoisonError, RwLock};
use std::time::Duration;

use anabranch::Simulator;
use anabranch::prelude::*;

use super::Rig;
use super::watchdog::{Watchdog, thread_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Backend {
    Cpu,
    Simulator,
    Cuda(usize),
}

impl Backend {
    /// Its value for `ANABRANCH_DEVICE`.
    pub(crate) fn setting(self) -> String {
        match self {
            Self::Cpu => "cpu".into(),
            Self::Simulator => "sim".into(),
            Self::Cuda(ordinal) => format!("cuda:{ordinal}"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    pub(crate) backend: Backend,
    pub(crate) schedule: Schedule,
}

impl Target {
    /// Whether kernels use memory of their own, so that data moves.
    pub(crate) fn has_device_memory(self) -> bool {
        self.backend != Backend::Cpu
    }

    pub(crate) fn ordinal(self) -> usize {
        let Backend::Cuda(ordinal) = self.backend else { panic!("{self:?} is no GPU") };
        ordinal
    }

    pub(crate) fn is_gpu(self) -> bool {
        matches!(self.backend, Backend::Cuda(_))
    }
}

/// Prints past the test runner's capture, so that a plain `cargo test` shows it.
pub(crate) fn say(message: &str) {
    _ = writeln!(std::io::stderr(), "{message}");
}

static BACKENDS: LazyLock<Vec<Backend>> = LazyLock::new(|| {
    let open = |ordinal| Runtime::builder().device(Device::cuda(ordinal)).build();
    let named = std::env::var("ANABRANCH_DEVICE").unwrap_or_default();
    if let Some(rest) = named.strip_prefix("cuda") {
        let ordinal = rest.strip_prefix(':').map_or(0, |ordinal| ordinal.parse().unwrap());
        // It is never dropped, so the context is made once and not for each test.
        std::mem::forget(open(ordinal).expect("ANABRANCH_DEVICE names a GPU"));
        return vec![Backend::Cuda(ordinal)];
    }
    let mut backends = vec![Backend::Cpu, Backend::Simulator];
    match open(0).map(std::mem::forget) {
        Ok(()) => backends.push(Backend::Cuda(0)),
        Err(error) => say(&format!("SKIPPED: the CUDA back end is not tested: {error}")),
    }
    backends
});

pub(crate) fn has_nvrtc() -> bool {
    static PRESENT: LazyLock<bool> = LazyLock::new(|| {
        let device = Device::simulated(&Simulator::new(0).compile_kernels(true));
        let Err(error) = Runtime::builder().device(device).build() else { return true };
        let is_required = std::env::var("CI").is_ok_and(|value| value == "true");
        assert!(*error.kind() == ErrorKind::NoCompiler && !is_required, "{error}");
        say(&format!("SKIPPED: generated kernels are not compiled: {error}"));
        false
    });
    *PRESENT
}

/// A selection of back ends and schedules.
pub(crate) struct Targets {
    targets: Vec<Target>,
    alone: bool,
}

impl Targets {
    pub(crate) fn all() -> Self {
        let schedules = [Schedule::Auto, Schedule::Streams, Schedule::Serial];
        let targets = |&backend| schedules.map(|schedule| Target { backend, schedule });
        Self { targets: BACKENDS.iter().flat_map(targets).collect(), alone: false }
    }

    /// Each back end once, under the default schedule.
    pub(crate) fn backends() -> Self {
        Self::all().only(|target| target.schedule == Schedule::Auto)
    }

    pub(crate) fn only(mut self, wanted: impl Fn(Target) -> bool) -> Self {
        self.targets.retain(|&target| wanted(target));
        self
    }

    pub(crate) fn simulated(self) -> Self {
        self.only(|target| target.backend == Backend::Simulator)
    }

    pub(crate) fn with_device_memory(self) -> Self {
        self.only(Target::has_device_memory)
    }

    pub(crate) fn gpus(self) -> Self {
        let gpus = self.only(Target::is_gpu);
        if gpus.targets.is_empty() {
            say(&format!("SKIPPED: {} needs a GPU", thread_name()));
        }
        gpus
    }

    /// Those on which CUDA C++ is compiled.
    pub(crate) fn compiling(self) -> Self {
        self.only(|target| target.is_gpu() || (target.has_device_memory() && has_nvrtc()))
    }

    /// Keeps other tests off the GPU. They would lengthen the kernels that the runtime times, and
    /// loading a kernel or freeing memory may wait for all that is running.
    pub(crate) fn alone(self) -> Self {
        Self { alone: true, ..self }
    }

    pub(crate) fn for_each(self, mut test: impl FnMut(Target)) {
        static GPU: RwLock<()> = RwLock::new(());
        for target in self.targets {
            let (shares, owns) = (target.is_gpu() && !self.alone, target.is_gpu() && self.alone);
            let _shared = shares.then(|| GPU.read().unwrap_or_else(PoisonError::into_inner));
            let _owned = owns.then(|| GPU.write().unwrap_or_else(PoisonError::into_inner));
            if owns {
                // Earlier runtimes free their memory in the background.
                std::thread::sleep(Duration::from_millis(50));
            }
            println!("on {target:?}");
            let _watchdog = Watchdog::start(format!("{target:?}"));
            test(target);
        }
    }

    /// Gives the test a fresh runtime on each target.
    pub(crate) fn run(self, test: impl Fn(&Rig)) {
        self.for_each(|target| test(&Rig::new(target)));
    }
}

pub(crate) fn on_every_target(test: impl Fn(&Rig)) {
    Targets::all().run(test);
}
