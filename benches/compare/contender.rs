//! Who is measured, the groups of cases that they meet in, and the targets set against them.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Contender {
    Anabranch,
    Streams,
    Graph,
    Link,
    Cusolver,
    Cub,
    DeviceCopy,
    Rayon,
    Openmp,
    CudastfStream,
    CudastfGraph,
}

impl Contender {
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Anabranch => "anabranch",
            Self::Streams => "streams by hand",
            Self::Graph => "graph by hand",
            Self::Link => "link, both ways",
            Self::Cusolver => "cuSOLVER",
            Self::Cub => "CUB",
            Self::DeviceCopy => "device copy",
            Self::Rayon => "rayon",
            Self::Openmp => "libgomp",
            Self::CudastfStream => "CUDASTF streams",
            Self::CudastfGraph => "CUDASTF graphs",
        }
    }

    pub(crate) fn needs_gpu(self) -> bool {
        !matches!(self, Self::Anabranch | Self::Rayon | Self::Openmp)
    }

    /// What its figure counts as in ratios.
    pub(crate) fn baseline(self) -> Baseline {
        match self {
            Self::CudastfStream | Self::CudastfGraph => Baseline::Cudastf,
            _ => Baseline::Only(self),
        }
    }
}

/// What anabranch's time is compared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Baseline {
    /// The faster of CUDASTF's modes.
    Cudastf,
    Only(Contender),
}

impl Baseline {
    pub(crate) fn short_title(self) -> &'static str {
        match self {
            Self::Cudastf => "CUDASTF",
            Self::Only(Contender::Streams) => "streams",
            Self::Only(Contender::Graph) => "graph",
            Self::Only(Contender::Link) => "link",
            Self::Only(contender) => contender.title(),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Target {
    /// At least this many times the baseline's speed.
    Speed(f64, Baseline),
    /// At most this many times the baseline's time.
    Time(f64, Baseline),
}

impl Target {
    pub(crate) fn baseline(self) -> Baseline {
        let (Self::Speed(_, baseline) | Self::Time(_, baseline)) = self;
        baseline
    }

    pub(crate) fn is_met_by(self, speedup: f64) -> bool {
        match self {
            Self::Speed(factor, _) => speedup >= factor,
            Self::Time(factor, _) => speedup * factor >= 1.0,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let baseline = self.baseline().short_title();
        match self {
            Self::Speed(factor, _) => write!(out, "speed ≥ {factor}× {baseline}"),
            Self::Time(factor, _) => write!(out, "time ≤ {factor}× {baseline}"),
        }
    }
}

/// The cases of one table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Group {
    Core,
    Pinned,
    Usm,
    Recorded,
    Loops,
    Varied,
    Kernels,
    Cholesky,
    Cg,
    Primitives,
    Transpose,
    Metg,
    Cpu,
    CpuKernels,
    Interfaces,
    Overheads,
}

impl Group {
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Core => "Core cases",
            Self::Pinned => "Pinned buffers",
            Self::Usm => "Explicit copies up and down",
            Self::Recorded => "Recorded graphs",
            Self::Loops => "Real loops",
            Self::Varied => "Varied programs",
            Self::Kernels => "Large kernels",
            Self::Cholesky => "Tiled Cholesky factorisation",
            Self::Cg => "Conjugate gradients",
            Self::Primitives => "Reduce and scan of 1 GiB",
            Self::Transpose => "Transpose of 1 GiB",
            Self::Metg => "The stencil by kernel duration",
            Self::Cpu => "Tasks on the CPU",
            Self::CpuKernels => "Large kernels on the CPU",
            Self::Interfaces => "Interfaces beside the plain forms",
            Self::Overheads => "Overheads",
        }
    }

    /// anabranch, then its peers. The first peer's checksum stands in where no other is known.
    pub(crate) fn contenders(self) -> &'static [Contender] {
        use Contender::*;
        match self {
            Self::Core | Self::Metg => &[Anabranch, Streams, CudastfStream, CudastfGraph],
            Self::Pinned => &[Anabranch, Streams, Link],
            Self::Recorded => &[Anabranch, Graph],
            Self::Loops | Self::Varied | Self::Kernels | Self::Cg | Self::Usm => {
                &[Anabranch, Streams]
            }
            Self::Cholesky => &[Anabranch, Streams, CudastfStream, Cusolver],
            Self::Primitives => &[Anabranch, Cub],
            Self::Transpose => &[Anabranch, DeviceCopy],
            Self::Cpu => &[Anabranch, Openmp],
            Self::CpuKernels => &[Anabranch, Rayon],
            Self::Interfaces | Self::Overheads => &[Anabranch],
        }
    }

    pub(crate) fn baselines(self) -> Vec<Baseline> {
        let mut all: Vec<_> = self.contenders()[1..].iter().map(|peer| peer.baseline()).collect();
        all.dedup();
        all
    }

    /// Whether its peers run on the same kind of device.
    pub(crate) fn suits(self, is_gpu: bool) -> bool {
        self.contenders()[1..].iter().all(|peer| peer.needs_gpu() == is_gpu)
    }
}

/// The word for a contender or group on the command line.
pub(crate) fn keyword(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no variant is skipped").get_name().to_owned()
}
