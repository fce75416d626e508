use super::*;
use crate::ir::KernelId;

const BRIEF: Nanos = 5_000;
const LONG: Nanos = 5_000_000;

struct Bench {
    lowerer: Lowerer,
    units: Vec<Unit>,
}

impl Bench {
    fn new() -> Self {
        Self { lowerer: Lowerer::new(Batching::MergedAndGraphs, 8, true), units: Vec::new() }
    }

    fn launch(&mut self, kernel: u32, nanos: Nanos, deps: &[Seq]) -> Seq {
        let class = self.lowerer.classify(
            KernelTraits {
                id: KernelId(kernel),
                origin: Origin::Language,
                merge_limit: 64,
                can_fault: false,
            },
            &[256],
            [nanos].into_iter(),
        );
        self.lowerer.observe(&Sample::Launch(class), nanos);
        let seq = self.lowerer.push(Item::Launch { class, lane: Lane::Pool, fingerprint: 0 }, deps);
        if self.lowerer.window_is_full() {
            self.lower(Flush::No);
        }
        seq
    }

    fn lower(&mut self, flush: Flush) -> &[Unit] {
        let mut out = Lowered::default();
        self.lowerer.lower(flush, 0, &mut out);
        self.units.append(&mut out.units);
        &self.units
    }

    /// Launches a chain of the given kernels.
    fn chain(&mut self, kernels: impl Iterator<Item = u32>) {
        let mut previous = None;
        for kernel in kernels {
            previous = Some(self.launch(kernel, BRIEF, previous.as_slice()));
        }
        self.lower(Flush::Wait);
    }

    fn tasks_in_graphs(&self) -> usize {
        self.units
            .iter()
            .filter(|unit| matches!(unit.form, Form::Graph { .. }))
            .map(|unit| unit.members.len())
            .sum()
    }

    fn graphs_built(&self) -> usize {
        self.units
            .iter()
            .filter(|unit| matches!(unit.form, Form::Graph { edges: Some(_), .. }))
            .count()
    }
}

#[test]
fn a_diamond_takes_two_streams_and_two_waits() {
    let mut bench = Bench::new();
    let top = bench.launch(0, LONG, &[]);
    let (left, right) = (bench.launch(0, LONG, &[top]), bench.launch(0, LONG, &[top]));
    bench.launch(0, LONG, &[top, left, right]);
    let units = bench.lower(Flush::Wait);
    assert_eq!(units[..3].iter().map(|unit| unit.stream).collect::<Vec<_>>(), [0, 0, 1]);
    assert_eq!(units.iter().map(|unit| unit.waits.len()).collect::<Vec<_>>(), [0, 0, 1, 1]);
    assert_eq!(units[2].waits[0], (0, 1));
}

#[test]
fn a_wait_that_another_implies_is_dropped() {
    let mut bench = Bench::new();
    let first = bench.launch(0, LONG, &[]);
    bench.launch(0, LONG, &[first]);
    let second = bench.launch(0, LONG, &[first]);
    bench.launch(0, LONG, &[second]);
    bench.launch(0, LONG, &[first, second]);
    assert_eq!(bench.lower(Flush::Wait)[4].waits[..], [(1, 1)]);
}

#[test]
fn independent_brief_launches_merge_unless_they_wait_for_a_long_one() {
    let mut bench = Bench::new();
    let long = bench.launch(0, LONG, &[]);
    bench.launch(0, BRIEF, &[long]);
    for _ in 0..100 {
        bench.launch(0, BRIEF, &[]);
    }
    let sizes: Vec<_> = bench.lower(Flush::Wait).iter().map(|unit| unit.members.len()).collect();
    assert_eq!(sizes, [1, 1, 64, 36]);
}

#[test]
fn loops_of_any_period_settle_on_a_few_graphs() {
    for period in [1, 3, 7, 100, 257, 1009] {
        let mut rng = fastrand::Rng::with_seed(period);
        let body: Vec<u32> = (0..period).map(|_| rng.u32(0..4)).collect();
        let mut bench = Bench::new();
        bench.chain(body.iter().copied().cycle().take(40_000));
        assert!(bench.tasks_in_graphs() > 35_000, "period {period}: {}", bench.tasks_in_graphs());
        assert!(bench.graphs_built() <= 12, "period {period}: {}", bench.graphs_built());
    }
}

#[test]
fn a_program_that_never_repeats_makes_do_with_a_few_graphs() {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut bench = Bench::new();
    bench.chain((0..20_000).map(|_| rng.u32(0..4)));
    assert!(bench.graphs_built() < 40 && bench.tasks_in_graphs() > 18_000);
}

#[test]
fn levels_of_one_kernel_share_a_launch_as_its_steps() {
    let mut bench = Bench::new();
    let mut row = vec![];
    for _ in 0..5 {
        row = (0..16).map(|_| bench.launch(0, BRIEF, &row)).collect();
    }
    let forms: Vec<_> = bench.lower(Flush::Wait).iter().map(|unit| unit.form.clone()).collect();
    assert_eq!(forms, [4, 1].map(|steps| Form::Merged { steps: smallvec::smallvec![16; steps] }));
}

#[test]
fn long_launches_merge_only_when_they_outnumber_the_streams() {
    for (width, units) in [(8, 8), (16, 1)] {
        let mut bench = Bench::new();
        (0..width).for_each(|_| _ = bench.launch(0, LONG, &[]));
        assert_eq!(bench.lower(Flush::Wait).len(), units);
    }
}
