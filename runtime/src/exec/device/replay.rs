//! Runs a recorded program as one graph, which is built on its first use and never patched. If its
//! buffers have moved since, its launches go one by one.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use super::{Device, MemoryOp, Payload, Pending};
use crate::backend::{Call, Expected, Footprint, GraphNode, NodeWork};
use crate::error::{ErrorKind, Result};
use crate::exec::engine::footprints;
use crate::ir::{Access, KernelId, NodeId};
use crate::kernel::abi::{Record, TAG, set_serial};
use crate::lower::{GraphId, Item, Lane, Nanos, Origin, Seq};
use crate::plan::{Program, RecordedLaunch, Replay};
use crate::region::Span;

const MAX_LAUNCHES: usize = 8192;
/// Each launch that can fault takes a serial number in every replay.
const MAX_FAULTING_LAUNCHES: usize = 1024;

/// A launch with its addresses.
struct Bound {
    kernel: KernelId,
    record: Record,
    footprints: Vec<Footprint>,
}

impl Bound {
    fn call<'a>(&'a self, RecordedLaunch { launch, .. }: &'a RecordedLaunch) -> Call<'a> {
        let (kernel, closures) = (self.kernel, launch.closures.as_ref());
        Call { kernel, record: &self.record, footprints: &self.footprints, after: 0, closures }
    }
}

struct Built {
    program: Weak<Program>,
    /// Of each of its accesses.
    addresses: Vec<u64>,
    has_graph: bool,
    launches: Vec<Bound>,
    /// What each step zeroes, if it does.
    zeroed: Vec<Option<Span>>,
    /// The launch that has each serial.
    faulting: Vec<usize>,
    has_native: bool,
    nanos: Nanos,
}

#[derive(Default)]
pub(super) struct Replays {
    built: FxHashMap<u64, Arc<Built>>,
    /// For each replay from its planning until it has finished.
    bound: FxHashMap<NodeId, Arc<Built>>,
    running: FxHashMap<NodeId, Replay>,
    /// The serials that those have yet to give back.
    pub(super) serials: usize,
    last_native: Option<Seq>,
}

impl Replays {
    pub(super) fn serials_of(&self, node: NodeId) -> usize {
        self.bound[&node].faulting.len()
    }
}

impl Device {
    /// How many of these launches, from the first, one program may have.
    pub(in crate::exec) fn room_for(&self, launches: &[RecordedLaunch]) -> usize {
        let mut faulting = 0;
        let fits = |RecordedLaunch { launch, .. }: &&RecordedLaunch| {
            faulting += usize::from(self.loaded(launch.kernel).traits.can_fault);
            faulting <= MAX_FAULTING_LAUNCHES
        };
        launches.iter().take(MAX_LAUNCHES).take_while(fits).count()
    }

    /// `spans` are those of the program's accesses, and `locate` finds any range within them.
    pub(in crate::exec) fn bind_replay(
        &mut self,
        node: NodeId,
        program: &Arc<Program>,
        spans: &[Span],
        locate: impl Fn(&Access) -> Span,
    ) {
        let addresses = spans.iter().map(|span| span.address);
        let built = match self.replays.built.get(&program.id) {
            Some(built) if addresses.clone().eq(built.addresses.iter().copied()) => built.clone(),
            Some(_) => self.build(program, addresses.collect(), locate, false),
            None => {
                for (id, _) in
                    self.replays.built.extract_if(|_, built| built.program.strong_count() == 0)
                {
                    self.backend.destroy_graph(GraphId::of_program(id));
                }
                let built = self.build(program, addresses.collect(), locate, true);
                self.replays.built.entry(program.id).or_insert(built).clone()
            }
        };
        self.replays.bound.insert(node, built);
    }

    pub(in crate::exec) fn push_replay(
        &mut self,
        node: NodeId,
        replay: Replay,
        deps: &[Seq],
    ) -> Seq {
        let Replays { bound, running, serials, last_native, .. } = &mut self.replays;
        let built = &bound[&node];
        let mut deps = deps.to_vec();
        // Graphs share the state that native commands keep.
        deps.extend(last_native.filter(|_| built.has_native));
        let item = Item::Other { lane: Lane::Pool, nanos: Some(built.nanos), rides_into: None };
        let seq = self.lowerer.push(item, &deps);
        // It gains nothing from company, and a few could fill the device before any had started.
        self.lowerer.close_window();
        *last_native = built.has_native.then_some(seq).or(*last_native);
        *serials += built.faulting.len();
        running.insert(node, replay);
        self.window.push(Pending { node, seq, payload: Payload::Replay });
        seq
    }

    fn build(
        &mut self,
        program: &Arc<Program>,
        addresses: Vec<u64>,
        locate: impl Fn(&Access) -> Span,
        wants_graph: bool,
    ) -> Arc<Built> {
        let (mut launches, mut faulting, mut has_native) = (Vec::new(), Vec::new(), false);
        for (index, RecordedLaunch { accesses, launch, .. }) in program.launches.iter().enumerate()
        {
            let (mut record, traits) = (launch.record.clone(), self.loaded(launch.kernel).traits);
            for binding in &launch.bindings {
                let access = &accesses[usize::from(binding.access)];
                record[usize::from(binding.word)] = locate(access).address;
            }
            set_serial(&mut record, if traits.can_fault { faulting.len() as u32 } else { 0 });
            if traits.can_fault {
                faulting.push(index);
            }
            has_native |= traits.origin == Origin::Native;
            let spans = self.footprints.iter().flat_map(|_| accesses.iter().map(&locate));
            launches.push(Bound {
                kernel: traits.id,
                record,
                footprints: footprints(accesses, spans),
            });
        }
        let (mut zeroed, mut items) = (Vec::new(), Vec::new());
        for step in &program.steps {
            let span = step.zeroes.as_ref().map(&locate);
            let launch = &program.launches[step.launch].launch;
            let item = match span {
                Some(span) => MemoryOp::Zero(span).item(),
                None => self.launch_item(self.own(launch.into()), 0),
            };
            zeroed.push(span);
            items.push((item, &step.deps[..]));
        }
        let graph = self.lowerer.lower_program(&items);

        let call = |&step: &usize| {
            let launch = program.steps[step].launch;
            launches[launch].call(&program.launches[launch])
        };
        let calls: Vec<Vec<_>> =
            graph.nodes.iter().map(|node| node.steps.iter().map(call).collect()).collect();
        let nodes = graph.nodes.iter().zip(&calls).map(|(node, calls)| GraphNode {
            work: zeroed[node.steps[0]].map_or(NodeWork::Launches(calls), NodeWork::Zero),
            is_brief: node.is_brief,
            lane: node.lane,
        });
        let (id, nodes) = (GraphId::of_program(program.id), Vec::from_iter(nodes));
        let has_graph = wants_graph && self.backend.build_graph(id, &nodes, &graph.edges).is_ok();
        self.counters.graphs_built += u64::from(has_graph);
        let (program, nanos) = (Arc::downgrade(program), graph.nanos);
        Arc::new(Built {
            program,
            addresses,
            has_graph,
            launches,
            zeroed,
            faulting,
            has_native,
            nanos,
        })
    }

    /// Fails only if the context is lost.
    pub(super) fn run_replay(
        &mut self,
        stream: usize,
        node: NodeId,
        first_serial: u32,
    ) -> Result<()> {
        let Replay { program, skipped, failures } =
            self.replays.running.get_mut(&node).expect("it was pushed");
        let (built, graph) = (&self.replays.bound[&node], GraphId::of_program(program.id));
        if skipped.is_empty() && built.has_graph
            // SAFETY: the replay's task declares all that its launches use, and the graph has their edges.
            && unsafe { self.backend.launch_graph(stream, graph, &[], first_serial) }.is_ok()
        {
            self.counters.graph_launches += 1;
            self.counters.recorded_launches += 1;
            self.counters.graph_tasks += program.launches.len() as u64;
            return Ok(());
        }
        program.is_rejected.fetch_or(skipped.is_empty(), Ordering::Relaxed);
        let steps = program.steps.iter().zip(&built.zeroed);
        for (step, zeroed) in steps.filter(|(step, _)| !skipped.contains(&step.launch)) {
            let (bound, expected) = (&built.launches[step.launch], Expected::default());
            let mut record = bound.record.clone();
            record[TAG] += u64::from(first_serial);
            let call = Call { record: &record, ..bound.call(&program.launches[step.launch]) };
            self.counters.launches += u64::from(zeroed.is_none());
            // SAFETY: as above; the steps are in a valid order.
            let outcome = unsafe {
                match *zeroed {
                    Some(span) => self.backend.zero(stream, span),
                    None => self.backend.launch(stream, &[call], expected),
                }
            };
            match outcome {
                Err(error) if matches!(error.kind(), ErrorKind::DeviceLost { .. }) => {
                    return Err(error);
                }
                outcome => failures.extend(outcome.err().map(|error| (step.launch, error))),
            }
        }
        Ok(())
    }

    /// Collects the faults of a replay that has finished.
    pub(super) fn finish_replay(&mut self, stream: usize, node: NodeId, first_serial: u32) {
        let Replay { program, failures, .. } =
            self.replays.running.get_mut(&node).expect("it was pushed");
        let faulting = &self.replays.bound.remove(&node).expect("it was bound").faulting;
        self.replays.serials -= faulting.len();
        for (serial, &launch) in (first_serial..).zip(faulting).take_while(|_| self.lost.is_none())
        {
            if let Some(failure) = self.backend.take_fault(stream, serial) {
                let closures = program.launches[launch].launch.closures.as_deref();
                failures.entry(launch).or_insert_with(|| failure.explained_by(closures));
            }
        }
    }

    pub(in crate::exec) fn take_replay(&mut self, node: NodeId) -> Option<Replay> {
        self.replays.running.remove(&node)
    }
}
