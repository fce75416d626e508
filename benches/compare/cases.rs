//! The catalogue: each case's name, workload, known checksum and targets.

use anyhow::{Result, ensure};

use crate::contender::Target::{Speed, Time};
use crate::contender::{Baseline, Contender, Group, Target, keyword};
use crate::program::{Program, SMALL, Step};
use crate::subject::{Interface, Probe};
use crate::workloads::cg::Cg;
use crate::workloads::cholesky::Cholesky;
use crate::workloads::copies::Copies;
use crate::workloads::pipeline::HostMemory;
use crate::workloads::primitives::Primitive;
use crate::workloads::{classic, loops, varied};

const STREAMS: Baseline = Baseline::Only(Contender::Streams);
const GRAPH: Baseline = Baseline::Only(Contender::Graph);
const PIPELINE_SUM: f64 = 2.293_203e7;

/// The case that times one long kernel, which turns the sweep's rounds of `mix` into durations.
pub(crate) const SWEEP_CALIBRATION: &str = "metg-kernel";

pub(crate) enum Workload {
    Program(Box<dyn Fn() -> Program>),
    Pipeline(HostMemory),
    Copies(Copies),
    Cholesky(Cholesky),
    Cg(Cg),
    Primitive(Primitive),
    Probe(Probe),
}

pub(crate) struct Case {
    pub(crate) name: String,
    pub(crate) group: Group,
    pub(crate) workload: Workload,
    /// The checksum of its buffers, where that is known beforehand.
    pub(crate) checksum: Option<f64>,
    pub(crate) targets: Vec<Target>,
}

impl Case {
    fn new(group: Group, name: &str, workload: Workload) -> Self {
        Self { name: name.to_owned(), group, workload, checksum: None, targets: Vec::new() }
    }

    fn program(group: Group, name: &str, make: impl Fn() -> Program + 'static) -> Self {
        Self::new(group, name, Workload::Program(Box::new(make)))
    }

    fn checksum(self, known: impl Into<f64>) -> Self {
        Self { checksum: Some(known.into()), ..self }
    }

    fn target(mut self, target: Target) -> Self {
        self.targets.push(target);
        self
    }
}

pub(crate) fn all() -> Vec<Case> {
    let groups = [
        core(),
        by_other_means(),
        explicit_copies(),
        real_loops(),
        varied_programs(),
        cholesky(),
        library(),
        sweep(),
        cpu(),
        interfaces(),
        probes(),
    ];
    groups.into_iter().flatten().collect()
}

/// The cases that `names` pick by their own name or their group's; with no names, all that suit the
/// device.
pub(crate) fn select(names: &[String], is_gpu: bool) -> Result<Vec<Case>> {
    let picks = |name: &String, case: &Case| *name == case.name || *name == keyword(case.group);
    let mut cases = all();
    for name in names {
        let known = cases.iter().any(|case| picks(name, case));
        ensure!(known, "no case or group is called `{name}`; --list shows them");
    }
    cases.retain(|case| match names {
        [] => case.group.suits(is_gpu),
        _ => names.iter().any(|name| picks(name, case)),
    });
    Ok(cases)
}

/// A classic program with its known checksum.
type Classic = (&'static str, fn() -> Program, u32);

const CHAIN: Classic = ("chain", classic::chain, 2_109_561_984);
const WIDE: Classic = ("wide", || classic::wide(0), 1_982_619_648);
const STENCIL: Classic = ("stencil", || classic::stencil(1250, 0), 565_997_568);
const RANDOM: Classic = ("random", || classic::random(0), 3_778_313_472);

fn core() -> Vec<Case> {
    let ticks = |(name, make, sum): Classic| Case::program(Group::Core, name, make).checksum(sum);
    let fdtd = Case::program(Group::Core, "fdtd", || classic::fdtd(2000)).checksum(2.370_989e7);
    let pipeline = Case::new(Group::Core, "pipeline", Workload::Pipeline(HostMemory::Ordinary));
    let roundtrip = || classic::interrupted_chain(2000, Step::Wait);
    let readback = || classic::interrupted_chain(2000, Step::HostRead(0));
    let hostchain = || classic::interrupted_chain(1000, Step::HostTask(0));
    let (twice, near) = (Speed(2.0, STREAMS), Time(1.25, STREAMS));
    let against_cudastf_and_streams = [
        (ticks(CHAIN), 2.3, twice),
        (ticks(WIDE), 8.0, near),
        (ticks(("wide-2800", || classic::wide(2800), 3_987_250_563)), 6.0, near),
        (ticks(STENCIL), 12.0, twice),
        (ticks(("stencil-2800", || classic::stencil(1250, 2800), 1_607_735_583)), 3.2, near),
        (ticks(RANDOM), 10.0, near),
        (ticks(("random-2800", || classic::random(2800), 2_564_158_594)), 3.6, near),
        (fdtd, 2.6, twice),
        (ticks(("roundtrip", roundtrip, 2_737_589_376)), 1.0, Time(1.1, STREAMS)),
        (ticks(("readback", readback, 2_737_589_376)), 2.0, near),
        (ticks(("hostchain", hostchain, 1_557_070_976)), 2.5, near),
        (pipeline.checksum(PIPELINE_SUM), 3.3, near),
    ];
    let with_targets = |(case, factor, by_hand): (Case, f64, Target)| {
        case.target(Speed(factor, Baseline::Cudastf)).target(by_hand)
    };
    against_cudastf_and_streams.map(with_targets).into()
}

/// Cases whose yardstick is the link, a hand-built graph, or a kernel in CUDA C++.
fn by_other_means() -> Vec<Case> {
    let recorded = |name, body: fn() -> Program| {
        Case::program(Group::Recorded, name, move || classic::replayed(body(), 50))
            .target(Time(1.05, GRAPH))
    };
    let large = |name, make: fn(usize, usize) -> Program| {
        Case::program(Group::Kernels, name, move || make(8192, 40)).target(Speed(0.95, STREAMS))
    };
    vec![
        Case::new(Group::Pinned, "pipeline-pinned", Workload::Pipeline(HostMemory::Pinned))
            .checksum(PIPELINE_SUM)
            .target(Time(1.15, Baseline::Only(Contender::Link))),
        recorded("recorded-fdtd", || classic::fdtd(50)),
        recorded("recorded-stencil", || classic::stencil(20, 0)),
        factorisation(Group::Recorded, "recorded-cholesky", SMALL_TILES).target(Time(1.15, GRAPH)),
        large("large-elementwise", varied::large_elementwise),
        large("large-stencil", varied::large_stencil),
    ]
}

fn explicit_copies() -> Vec<Case> {
    let case = |(name, length, round_trips, sum): (_, _, _, f64)| {
        Case::new(Group::Usm, name, Workload::Copies(Copies { length, round_trips })).checksum(sum)
    };
    [
        ("usm-4-kib", 1 << 10, 500, 499.776),
        ("usm-1-mib", 1 << 18, 100, 130_879.296),
        ("usm-64-mib", 1 << 24, 4, 8_380_134.72),
    ]
    .map(case)
    .into()
}

/// A matrix's order, a tile's width, and the checksum by Schur's algorithm in extended precision.
type Factorisation = (usize, usize, f64);

const SMALL_TILES: Factorisation = (8192, 256, 777.064_029_844_286);
const LARGE_TILES: Factorisation = (32_768, 2048, 1_805.381_476_779_963);

fn factorisation(group: Group, name: &str, (order, side, checksum): Factorisation) -> Case {
    let problem = Cholesky { order, side, is_recorded: group == Group::Recorded };
    Case::new(group, name, Workload::Cholesky(problem)).checksum(checksum)
}

fn cholesky() -> Vec<Case> {
    vec![
        factorisation(Group::Cholesky, "cholesky-8192", SMALL_TILES)
            .target(Speed(1.0, Baseline::Cudastf)),
        factorisation(Group::Cholesky, "cholesky-32768", LARGE_TILES)
            .target(Speed(1.0, Baseline::Only(Contender::Cusolver))),
    ]
}

fn library() -> Vec<Case> {
    let cg = |side, iterations| {
        Case::new(Group::Cg, &format!("cg-{side}"), Workload::Cg(Cg { side, iterations }))
    };
    let primitive = |group, it: Primitive| Case::new(group, it.name(), Workload::Primitive(it));
    let near_cub = Speed(0.9, Baseline::Only(Contender::Cub));
    vec![
        cg(256, 1000).checksum(1.533_082_198_934e8).target(Speed(2.0, STREAMS)),
        cg(4096, 50).checksum(6.161_127_724_41e11).target(Speed(1.0, STREAMS)),
        primitive(Group::Primitives, Primitive::Reduce).checksum(767_868_928).target(near_cub),
        primitive(Group::Primitives, Primitive::Scan).checksum(81_174_528).target(near_cub),
        primitive(Group::Transpose, Primitive::Transpose)
            .checksum(1_095_087_360)
            .target(Speed(0.8, Baseline::Only(Contender::DeviceCopy))),
    ]
}

type Named = (&'static str, fn() -> Program);

fn beside_streams(group: Group, programs: &[Named]) -> Vec<Case> {
    let case = |&(name, make): &Named| Case::program(group, name, make).target(Time(1.1, STREAMS));
    programs.iter().map(case).collect()
}

fn real_loops() -> Vec<Case> {
    let programs: &[Named] = &[
        ("period-7", || loops::periodic(7, 8)),
        ("period-1009", || loops::periodic(1009, 32)),
        ("swapped", loops::swapped),
        ("temporaries", loops::temporaries),
        ("deviating", loops::deviating),
        ("monitored", loops::monitored),
        ("never-repeating", loops::never_repeating),
    ];
    beside_streams(Group::Loops, programs)
}

fn varied_programs() -> Vec<Case> {
    let programs: &[Named] = &[
        ("irregular", varied::irregular),
        ("tree", varied::tree),
        ("wavefront", varied::wavefront),
        ("sizes", varied::sizes),
        ("durations", varied::durations),
        ("accessors-1-to-16", varied::one_to_sixteen_operands),
        ("accessors-16", varied::sixteen_operands),
        ("subranges", varied::subranges),
        ("live-buffers", varied::live_buffers),
        ("threads", varied::threads),
        ("bursts-3", || varied::bursts(3)),
        ("bursts-10", || varied::bursts(10)),
        ("bursts-100", || varied::bursts(100)),
    ];
    beside_streams(Group::Varied, programs)
}

/// The stencil with kernels of about 1 to 200 µs.
fn sweep() -> Vec<Case> {
    let one_long_kernel = || classic::round_robin(1, SMALL, 1, 1_000_000);
    let points = [100, 300, 1000, 3000, 10_000, 30_000].map(|work| {
        let steps = if work < 10_000 { 240 } else { 120 };
        Case::program(Group::Metg, &format!("metg-{work}"), move || classic::stencil(steps, work))
    });
    let calibration = Case::program(Group::Metg, SWEEP_CALIBRATION, one_long_kernel);
    [calibration].into_iter().chain(points).collect()
}

fn cpu() -> Vec<Case> {
    let tasks = [CHAIN, WIDE, STENCIL, RANDOM].map(|(name, make, checksum)| {
        Case::program(Group::Cpu, &format!("cpu-{name}"), make)
            .checksum(checksum)
            .target(Speed(1.0, Baseline::Only(Contender::Openmp)))
    });
    let large = |name, make: fn(usize, usize) -> Program| {
        Case::program(Group::CpuKernels, name, move || make(4096, 10))
            .target(Speed(0.9, Baseline::Only(Contender::Rayon)))
    };
    let kernels = [
        large("cpu-large-elementwise", varied::large_elementwise),
        large("cpu-large-stencil", varied::large_stencil),
    ];
    tasks.into_iter().chain(kernels).collect()
}

fn interfaces() -> Vec<Case> {
    let interfaces = [
        ("shortcuts", Interface::Shortcuts),
        ("in-order", Interface::InOrder),
        ("await", Interface::Await),
        ("depends-on", Interface::DependsOn),
        ("tokens", Interface::Tokens),
        ("borrowing", Interface::Borrowing),
        ("barriers", Interface::Barriers),
        ("priorities", Interface::Priorities),
        ("profiling", Interface::Profiling),
        ("callbacks", Interface::Callbacks),
    ];
    let case =
        |(name, it)| Case::new(Group::Interfaces, name, Workload::Probe(Probe::Interface(it)));
    interfaces.map(case).into()
}

fn probes() -> Vec<Case> {
    let probes = [
        ("submit", Probe::Submit),
        ("recording", Probe::Recording),
        ("tiled-wavefront", Probe::TiledWavefront),
        ("flat-null", Probe::FlatOnNull),
        ("flat", Probe::Flat),
        ("warm-start", Probe::WarmStart),
        ("idle", Probe::Idle),
    ];
    probes.map(|(name, probe)| Case::new(Group::Overheads, name, Workload::Probe(probe))).into()
}
