//! Makes the back-end calls for a lowered window.

use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::{Device, Issued, IssuedUnit, MemoryOp, Payload, Pending};
use crate::backend::{
    Call, EventId, Expected, Footprint, GraphNode, NodeWork, SERIALS_PER_STREAM, Transfer,
};
use crate::error::{ErrorKind, Result};
use crate::exec::{Counters, exit};
use crate::foreign::Closures;
use crate::ir::{NodeId, Space};
use crate::kernel::abi::set_serial;
use crate::lower::{Flush, Form, Nanos, Seq, Unit};
use crate::trace::{self, Dispatch};

impl Device {
    /// Lowers the window and hands it to the back end.
    pub(in crate::exec) fn issue(&mut self, flush: Flush) {
        let consumed =
            self.lowerer.lower(flush, self.epoch.elapsed().as_nanos() as Nanos, &mut self.lowered);
        self.unless_lost(Self::record_late_marks);
        let mut lowered = std::mem::take(&mut self.lowered);
        for unit in &mut lowered.units {
            let members = &lowered.members[unit.members.clone()];
            let timed_from = self.recorder.times_call(self.nodes_of(members));
            let (is_traced, launches) = (timed_from.is_some(), self.counters.launches);
            let first_serial = self.log(unit, members, is_traced.then_some(unit.position));
            self.unless_lost(|device| device.issue_unit(unit, members, first_serial, is_traced));
            self.trace(unit, members, launches, timed_from);
        }
        lowered.evicted_graphs.iter().for_each(|&graph| self.backend.destroy_graph(graph));
        lowered.clear();
        self.lowered = lowered;

        if let Some(footprints) = &mut self.footprints {
            self.window[..consumed]
                .iter()
                .for_each(|pending| drop(footprints.remove(&pending.seq)));
        }
        self.window.drain(..consumed);
        let mut kept = 0;
        for pending in &mut self.window {
            if let Payload::Launch { words, .. } = &mut pending.payload {
                self.words.copy_within(words.clone(), kept);
                *words = kept..kept + words.len();
                kept = words.end;
            }
        }
        self.words.truncate(kept);
    }

    fn nodes_of(&self, members: &[u32]) -> impl Iterator<Item = NodeId> + Clone {
        members.iter().map(|&index| self.window[index as usize].node)
    }

    /// `launches` is the count of plain launches from before the unit.
    #[inline]
    fn trace(&self, unit: &Unit, members: &[u32], launches: u64, timed_from: Option<Instant>) {
        self.recorder.issued(self.nodes_of(members), || {
            let is_replay = matches!(self.window[members[0] as usize].payload, Payload::Replay);
            let launches = self.counters.launches - launches;
            trace::Issued {
                device: self.index,
                stream: unit.stream,
                pool: self.pool,
                position: unit.position,
                dispatch: Dispatch::of(&unit.form, members.len(), is_replay, launches),
                waits: &unit.waits,
                timed_from,
            }
        });
    }

    fn unless_lost(&mut self, calls: impl FnOnce(&mut Self) -> Result<()>) {
        if self.lost.is_none()
            && let Err(error) = exit::check_not_overdue().and_then(|()| calls(self))
        {
            self.lose(&error);
        }
    }

    /// Notes the unit on its stream, and gives its members consecutive serials.
    fn log(&mut self, unit: &Unit, members: &[u32], traced: Option<u64>) -> u32 {
        let (log, first) = (&mut self.streams[unit.stream], &self.window[members[0] as usize]);
        let is_replay = matches!(first.payload, Payload::Replay);
        let serials =
            if is_replay { self.replays.serials_of(first.node) } else { members.len() } as u32;
        if log.next_serial + serials > SERIALS_PER_STREAM {
            log.next_serial = 0;
        }
        let first_serial = unit.stream as u32 * SERIALS_PER_STREAM + log.next_serial;
        log.next_serial += serials;
        let replay = is_replay.then_some(first_serial);
        log.units.push_back(IssuedUnit {
            instructions: members.len(),
            replay,
            traced,
            timing: None,
        });
        log.instructions.extend(members.iter().zip(first_serial..).map(|(&index, serial)| {
            let Pending { node, seq, ref payload } = self.window[index as usize];
            let can_fault = matches!(payload, Payload::Launch { kernel, .. } if self.kernels[kernel.index()].traits.can_fault);
            Issued { node, seq, serial: can_fault.then_some(serial) }
        }));
        first_serial
    }

    fn issue_unit(
        &mut self,
        unit: &mut Unit,
        members: &[u32],
        first_serial: u32,
        is_traced: bool,
    ) -> Result<()> {
        let stream = unit.stream;
        for &(other, position) in &unit.waits {
            let marks = &self.streams[other].marks;
            let (_, event) = marks[marks.partition_point(|&(marked, _)| marked < position)];
            self.backend.wait(stream, event)?;
            self.counters.waits += 1;
        }
        let is_profiled = self.profiles.is_watched(self.window[members[0] as usize].node);
        let start = (is_profiled || is_traced || unit.sample.is_some())
            .then(|| self.record(stream, true))
            .transpose()?;

        let expected = Expected { nanos: unit.nanos, brief: unit.brief, priority: 0 };
        match unit.form {
            Form::Single => self.run_one_by_one(stream, members, first_serial, expected)?,
            Form::RoundTrip => self.run_round_trip(unit, members, first_serial, expected)?,
            _ if self.run_batch(unit, members, first_serial, expected).is_ok() => {}
            // Members are in a valid order, so plain launches can stand in for a batch that failed.
            _ => {
                if let Form::Graph { id, .. } = unit.form {
                    self.backend.destroy_graph(id);
                    self.lowerer.reject_graph(id);
                }
                self.run_one_by_one(stream, members, first_serial, expected)?;
            }
        }

        if let Some(start) = start {
            let timing = Some((unit.sample.take(), [start, self.record(stream, true)?]));
            self.streams[stream].units.back_mut().expect("the unit was just logged").timing =
                timing;
        }
        if unit.marked { self.mark(stream, unit.position) } else { Ok(()) }
    }

    fn run_one_by_one(
        &mut self,
        stream: usize,
        members: &[u32],
        first_serial: u32,
        expected: Expected,
    ) -> Result<()> {
        members.iter().zip(first_serial..).try_for_each(|(&index, serial)| {
            let outcome = self.run_single(stream, index, serial, expected);
            self.note_refusal(&[index], outcome)
        })
    }

    /// A failed call fails only its own instructions, unless the context went with it.
    fn note_refusal(&mut self, members: &[u32], outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(error) if !matches!(error.kind(), ErrorKind::DeviceLost { .. }) => {
                self.refused.extend(
                    members.iter().map(|&index| (self.window[index as usize].seq, error.clone())),
                );
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn run_single(
        &mut self,
        stream: usize,
        index: u32,
        serial: u32,
        expected: Expected,
    ) -> Result<()> {
        self.set_serials(&[index], serial);
        let pending = &self.window[index as usize];
        let counters = &mut self.counters;
        // SAFETY: the engine keeps an instruction's memory until it retires, and the unit's stream
        // and waits put it after every instruction that it conflicts with.
        unsafe {
            match &pending.payload {
                &Payload::Launch { priority, .. } => {
                    let expected = Expected { priority, ..expected };
                    counters.launches += 1;
                    self.backend.launch(
                        stream,
                        call(pending, &self.words, &self.footprints, &self.closures).as_slice(),
                        expected,
                    )
                }
                Payload::Replay => self.run_replay(stream, pending.node, serial),
                Payload::Memory(op) => match **op {
                    MemoryOp::Zero(span) => self.backend.zero(stream, span),
                    MemoryOp::FromPeer(transfer) => {
                        counters.peer_copies += 1;
                        counters.bytes_from_peers += transfer.source.bytes() as u64;
                        self.backend.copy(stream, transfer)
                    }
                    MemoryOp::Copy(transfer) => {
                        count_transfer(counters, &transfer);
                        self.backend.copy(stream, transfer)
                    }
                },
            }
        }
    }

    /// After a failure nothing is tried again, since the kernel may have been enqueued.
    fn run_round_trip(
        &mut self,
        unit: &Unit,
        members: &[u32],
        first_serial: u32,
        expected: Expected,
    ) -> Result<()> {
        self.set_serials(members, first_serial);
        let (mut transfers, mut launch) = ([None; 2], None);
        for pending in members.iter().map(|&index| &self.window[index as usize]) {
            match &pending.payload {
                Payload::Launch { .. } => {
                    launch = call(pending, &self.words, &self.footprints, &self.closures)
                }
                Payload::Replay => unreachable!("only copies ride"),
                Payload::Memory(op) => {
                    let MemoryOp::Copy(transfer) = **op else { unreachable!("only copies ride") };
                    count_transfer(&mut self.counters, &transfer);
                    transfers[usize::from(transfer.into == Space::Host)] = Some(transfer);
                }
            }
        }
        self.counters.launches += 1;
        self.counters.riding_copies += members.len() as u64 - 1;
        // SAFETY: as for a single launch; the three run in this order.
        let outcome = unsafe {
            self.backend.round_trip(
                unit.stream,
                transfers,
                launch.expect("a round trip has a launch"),
                expected,
            )
        };
        self.note_refusal(members, outcome)
    }

    fn run_batch(
        &mut self,
        unit: &Unit,
        members: &[u32],
        first_serial: u32,
        expected: Expected,
    ) -> Result<()> {
        self.set_serials(
            members,
            if matches!(unit.form, Form::Graph { .. }) { 0 } else { first_serial },
        );
        let mut calls: Vec<_> = members
            .iter()
            .map(|&index| {
                call(&self.window[index as usize], &self.words, &self.footprints, &self.closures)
                    .expect("only launches are batched")
            })
            .collect();
        if let Form::Merged { steps } = &unit.form {
            steps.iter().fold(0, |after, &len| {
                calls[usize::from(after)..usize::from(after + len)]
                    .iter_mut()
                    .for_each(|call| call.after = after);
                after + len
            });
        }
        let (counters, tasks) = (&mut self.counters, members.len() as u64);
        let Form::Graph { id, edges } = &unit.form else {
            // SAFETY: as for a single launch; lowering batches only launches that may run so.
            unsafe { self.backend.launch(unit.stream, &calls, expected) }?;
            counters.merged_launches += 1;
            counters.merged_tasks += tasks;
            return Ok(());
        };
        if let Some(edges) = edges {
            let node = |call| GraphNode { work: NodeWork::Launches(call), is_brief: true, lane: 0 };
            self.backend.build_graph(*id, &Vec::from_iter(calls.chunks(1).map(node)), edges)?;
            counters.graphs_built += 1;
        }
        // SAFETY: as for a single launch; the graph has these members' edges.
        unsafe { self.backend.launch_graph(unit.stream, *id, &calls, first_serial) }?;
        counters.graph_launches += 1;
        counters.graph_tasks += tasks;
        Ok(())
    }

    fn set_serials(&mut self, members: &[u32], first: u32) {
        for (&index, serial) in members.iter().zip(first..) {
            if let Payload::Launch { words, .. } = &self.window[index as usize].payload {
                set_serial(&mut self.words[words.clone()], serial);
            }
        }
    }

    pub(super) fn record_late_marks(&mut self) -> Result<()> {
        while let Some((stream, position)) = self.lowered.late_marks.pop() {
            self.mark(stream, position)?;
        }
        Ok(())
    }

    fn mark(&mut self, stream: usize, position: u64) -> Result<()> {
        let event = self.record(stream, false)?;
        self.streams[stream].marks.push_back((position, event));
        self.counters.events += 1;
        Ok(())
    }

    fn record(&mut self, stream: usize, timed: bool) -> Result<EventId> {
        let spare = self.spare_events[usize::from(timed)].pop();
        let event = spare.map_or_else(|| self.backend.create_event(timed), Ok)?;
        self.backend.record(stream, event)?;
        Ok(event)
    }
}

#[inline]
fn call<'a>(
    pending: &Pending,
    all_words: &'a [u64],
    footprints: &'a Option<FxHashMap<Seq, Vec<Footprint>>>,
    closures: &'a FxHashMap<Seq, Arc<Closures>>,
) -> Option<Call<'a>> {
    let Payload::Launch { kernel, words, .. } = &pending.payload else { return None };
    let footprints = footprints.as_ref().map_or(&[][..], |all| &all[&pending.seq]);
    let closures = if closures.is_empty() { None } else { closures.get(&pending.seq) };
    Some(Call {
        kernel: *kernel,
        record: &all_words[words.clone()],
        footprints,
        after: 0,
        closures,
    })
}

fn count_transfer(counters: &mut Counters, transfer: &Transfer) {
    let (copies, bytes) = match transfer.into {
        _ if transfer.from == transfer.into => return,
        Space::Device => (&mut counters.uploads, &mut counters.bytes_uploaded),
        Space::Host => (&mut counters.downloads, &mut counters.bytes_downloaded),
    };
    (*copies, *bytes) = (*copies + 1, *bytes + transfer.source.bytes() as u64);
}
