//! Several devices and the virtual clock, through the back-end calls alone.

use std::time::Duration;

use super::{CostModel, SimulatedCall, Simulator};
use crate::backend::{Backend, EventId, Transfer};
use crate::error::{ErrorKind, Result};
use crate::ir::Space;
use crate::region::{Region, Span};

const BYTES: usize = 50_000;

type Block = (Space, Span);

struct Device(Box<dyn Backend>);

impl Device {
    fn block(&mut self, space: Space) -> Block {
        let (address, shape) = (self.0.allocate(space, BYTES).unwrap(), [1, 1, BYTES]);
        (space, Span::new(address, shape, &Region::whole(shape)))
    }

    fn zero(&mut self, (_, span): Block) -> Result<()> {
        // SAFETY: blocks are never freed, and the simulator refuses what would race.
        unsafe { self.0.zero(0, span) }
    }

    fn copy(
        &mut self,
        stream: usize,
        (from, source): Block,
        (into, destination): Block,
    ) -> Result<()> {
        // SAFETY: as above.
        unsafe { self.0.copy(stream, Transfer { from, into, destination, source }) }
    }

    fn mark(&mut self, stream: usize) -> EventId {
        let event = self.0.create_event(true).unwrap();
        self.0.record(stream, event).unwrap();
        event
    }

    fn finish(&mut self, stream: usize) -> EventId {
        let event = self.mark(stream);
        while !self.0.query(event).unwrap() {}
        event
    }
}

/// Two devices with a block each, and a pinned block.
fn pair(simulator: &Simulator) -> ([Device; 2], [Block; 3]) {
    let [mut a, mut b] = [(); 2].map(|()| Device(simulator.open().unwrap().0));
    let blocks = [a.block(Space::Device), b.block(Space::Device), a.block(Space::Host)];
    ([a, b], blocks)
}

#[test]
fn data_moves_between_devices_that_the_host_orders() {
    let simulator = Simulator::new(0);
    let ([mut a, mut b], [on_a, on_b, pinned]) = pair(&simulator);
    a.zero(on_a).unwrap();
    a.finish(0);
    b.copy(0, on_a, on_b).unwrap();
    b.copy(0, on_b, pinned).unwrap();
    b.finish(0);
    // SAFETY: the block is initialised, and no device uses it now.
    assert_eq!(unsafe { *(pinned.1.address as *const [u8; BYTES]) }, [0; BYTES]);
}

#[test]
fn misuses_across_devices_are_violations() {
    type Misuse = fn([Device; 2], [Block; 3]) -> Result<()>;
    let misuses: [(&str, Misuse); 5] = [
        ("race", |[mut a, mut b], [on_a, on_b, _]| a.zero(on_a).and(b.copy(0, on_a, on_b))),
        ("another device", |[mut a, _b], [_, on_b, _]| a.zero(on_b)),
        ("wrong device", |[mut a, _b], [on_a, on_b, _]| a.copy(0, on_a, on_b)),
        ("wrong device", |[mut a, _b], [_, on_b, pinned]| a.copy(0, on_b, pinned)),
        ("event of another", |[mut a, mut b], _| b.0.wait(0, a.mark(0))),
    ];
    for (words, misuse) in misuses {
        let simulator = Simulator::new(0);
        let (devices, blocks) = pair(&simulator);
        assert!(misuse(devices, blocks).is_err());
        assert!(simulator.violations()[0].contains(words), "{:?}", simulator.violations());
    }
}

#[test]
fn a_lost_context_loses_one_device() {
    let simulator = Simulator::new(0);
    let ([mut a, mut b], [on_a, on_b, _]) = pair(&simulator);
    simulator.lose_context(SimulatedCall::Copy, 0);
    for _ in 0..2 {
        assert!(matches!(a.zero(on_a).unwrap_err().kind(), ErrorKind::DeviceLost { .. }));
    }
    assert!(matches!(b.copy(0, on_a, on_b).unwrap_err().kind(), ErrorKind::Device { .. }));
    b.zero(on_b).unwrap();
    b.finish(0);
}

#[test]
fn each_device_has_its_own_capacity() {
    let ([mut a, _b], [(space, span), ..]) = pair(&Simulator::new(0).memory(BYTES + 7));
    assert_eq!(a.0.free_memory(), 7);
    let full = ErrorKind::OutOfMemory { memory: "device", requested: 8, available: 7 };
    assert_eq!(*a.0.allocate(space, 8).unwrap_err().kind(), full);
    // SAFETY: the block is unused.
    unsafe { a.0.free(space, span.address, BYTES) };
    a.0.allocate(space, BYTES + 7).unwrap();
}

#[test]
fn copies_overlap_unless_they_share_an_engine() {
    let (copy, mut model) = (Duration::from_micros(3), CostModel::new(|_| Duration::ZERO));
    (model.call, model.runs_work) = (Duration::ZERO, false);
    let simulator = Simulator::new(0).timed(model);
    let ([mut a, mut b], [on_a, on_b, pinned]) = pair(&simulator);
    let (spare, spare_pinned) = (a.block(Space::Device), a.block(Space::Host));
    a.copy(0, pinned, spare).unwrap();
    a.copy(1, on_a, spare_pinned).unwrap();
    a.finish(0);
    a.finish(1);
    assert_eq!(simulator.elapsed(), copy);

    a.copy(0, on_a, pinned).unwrap();
    let start = b.mark(0);
    b.copy(0, on_a, on_b).unwrap();
    let end = b.finish(0);
    assert_eq!(simulator.elapsed(), 3 * copy);
    assert_eq!(Duration::from_nanos(b.0.elapsed(start, end).unwrap()), 2 * copy);
}
