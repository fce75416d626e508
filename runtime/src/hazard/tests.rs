use std::ops::Range;

use super::Hazard::*;
use super::*;

struct Program {
    tracker: Tracker,
    tasks: u64,
}

impl Program {
    fn new() -> Self {
        let mut tracker = Tracker::default();
        tracker.add_buffer(BufferId(0), [1, 1, 100]);
        Self { tracker, tasks: 0 }
    }

    fn submit(&mut self, mode: Mode, bytes: Range<usize>) -> Vec<(u64, Hazard, Range<usize>)> {
        let part = (bytes != (0..100)).then(|| Box::new(Region::from_axes([0..1, 0..1, bytes])));
        let mut edges = Vec::new();
        self.tracker.explain(
            NodeId::task(self.tasks),
            &Access { buffer: BufferId(0), mode, part },
            &mut |edge| {
                edges.push((edge.from.number(), edge.hazard, edge.region.axis(2)));
            },
        );
        self.tasks += 1;
        edges
    }
}

#[test]
fn each_edge_names_its_hazard_and_range() {
    let mut program = Program::new();
    assert_eq!(program.submit(Mode::Discard, 0..100), []);
    assert_eq!(program.submit(Mode::Read, 10..20), [(0, ReadAfterWrite, 10..20)]);
    assert_eq!(
        program.submit(Mode::Discard, 15..30),
        [(1, WriteAfterRead, 15..20), (0, WriteAfterWrite, 20..30)]
    );
}

#[test]
fn readers_and_disjoint_writers_are_independent() {
    let mut program = Program::new();
    for (mode, bytes) in
        [(Mode::Read, 0..50), (Mode::Read, 0..50), (Mode::Write, 50..70), (Mode::Write, 70..100)]
    {
        assert_eq!(program.submit(mode, bytes), []);
    }
    assert_eq!(program.submit(Mode::Write, 60..60), []);
}

#[test]
fn finished_readers_do_not_pile_up() {
    let mut program = Program::new();
    for task in 0..100_000 {
        program.submit(Mode::Read, 0..100);
        program.tracker.forget(|reader| reader.number() != 7 && reader.number() + 10 < task);
    }
    let edges = program.submit(Mode::Write, 0..100);
    assert!(edges.len() < 200, "{} readers were kept", edges.len());
    assert_eq!(edges[0], (7, WriteAfterRead, 0..100));
}
