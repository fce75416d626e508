//! Hand-written streams: a script becomes a list of driver calls, and the timed loop only makes them.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::arena::Arena;
use super::driver::{Call, Event, Gpu, PinnedMemory, Stream};
use super::{hazards, schedule};
use crate::checksum::fold;
use crate::method::{self, Sample, median};
use crate::plain::add_one;
use crate::program::{Program, RegionId, Step};

/// Measures the program on `streams` streams. Where events might cost more than the overlap gains, it
/// tries a single stream too, and reports the faster.
pub(crate) fn measure_streams(gpu: &Gpu, program: &Program, streams: usize) -> Result<Sample> {
    let arena = Arena::new(gpu, program)?;
    let (spread, calls_per_step) = measure_on(&arena, streams)?;
    let serial: f64 = program.steps_of(0).map(|step| schedule::duration(program, step)).sum();
    if calls_per_step < 1.05 || median(&spread.seconds) < Some(serial * 1e-6) {
        return Ok(spread);
    }
    Ok(spread.or_faster(measure_on(&arena, 1)?.0))
}

/// Also returns the driver calls made for each step, which on one stream is 1.
fn measure_on(arena: &Arena, streams: usize) -> Result<(Sample, f64)> {
    let program = arena.program;
    // Threads divide the streams among them.
    let threads = program.scripts_of(0).len();
    let shares = arena.gpu.streams[..streams.max(threads)].chunks((streams / threads).max(1));
    let plans = program.scripts.iter().zip(shares.cycle());
    let plans = plans.map(|(script, streams)| Plan::new(arena, script, streams));
    let plans = plans.collect::<Result<Vec<_>>>()?;

    let mut sample = arena.measure(|run| {
        method::time_together(&plans[program.scripts_of(run)], |plan| plan.run(arena))
    })?;
    let operations = plans[program.scripts_of(0)].iter().flat_map(|plan| &plan.operations);
    let calls_per_step = operations.clone().count() as f64 / program.steps_of(0).count() as f64;
    let used: HashSet<_> = operations.clone().map(|(stream, _)| stream.0).collect();
    let waits = operations.filter(|(_, operation)| matches!(operation, Operation::Wait(_))).count();
    sample.note = match used.len() {
        1 => "1 stream".to_owned(),
        streams => format!("{streams} streams, {waits} waits"),
    };
    Ok((sample, calls_per_step))
}

enum Operation {
    Launch(Call),
    /// These two carry an index into the plan's events.
    Record(usize),
    Wait(usize),
    Synchronize,
    HostRead(RegionId),
    HostTask(RegionId),
}

struct Plan {
    operations: Vec<(Stream, Operation)>,
    events: Vec<Event>,
    /// The host's copy of the arena, if a step needs one.
    mirror: Option<PinnedMemory>,
}

impl Plan {
    fn new(arena: &Arena, script: &[Step], streams: &[Stream]) -> Result<Self> {
        let predecessors = hazards::predecessors(arena.program, &arena.places, script);
        let placements = schedule::schedule(arena.program, script, &predecessors, streams.len());
        let mut last_waiter = HashMap::new();
        for (index, placement) in placements.iter().enumerate() {
            last_waiter.extend(placement.waits.iter().map(|&awaited| (awaited, index)));
        }

        let (mut operations, mut events) = (Vec::new(), Vec::new());
        let (mut event_of, mut spare_events) = (HashMap::new(), Vec::new());
        for (index, (step, placement)) in script.iter().zip(&placements).enumerate() {
            let stream = streams[placement.stream];
            for awaited in &placement.waits {
                operations.push((stream, Operation::Wait(event_of[awaited])));
                // A wait captures the event's state, so the event may be recorded again at once.
                if last_waiter[awaited] == index {
                    spare_events.push(event_of[awaited]);
                }
            }
            match *step {
                Step::Launch(launch) => {
                    operations.push((stream, Operation::Launch(arena.call(&launch)?)));
                }
                Step::HostRead(region) => operations.push((stream, Operation::HostRead(region))),
                Step::HostTask(region) => operations.push((stream, Operation::HostTask(region))),
                Step::Wait => {
                    let joined = placement.joins.iter().map(|&stream| streams[stream]);
                    operations.extend(joined.map(|stream| (stream, Operation::Synchronize)));
                }
                Step::Renew(_) => {}
            }
            if last_waiter.contains_key(&index) {
                let event = spare_events.pop().unwrap_or(events.len());
                if event == events.len() {
                    events.push(Event::new()?);
                }
                event_of.insert(index, event);
                operations.push((stream, Operation::Record(event)));
            }
        }
        let on_host = |step: &Step| matches!(step, Step::HostRead(_) | Step::HostTask(_));
        let mirror = script.iter().any(on_host).then(|| PinnedMemory::new(arena.length));
        Ok(Self { operations, events, mirror: mirror.transpose()? })
    }

    /// Returns what the host reads saw.
    fn run(&self, arena: &Arena) -> Result<u32> {
        arena.gpu.context.bind_to_thread()?;
        let mut reads = 0;
        for &(stream, ref operation) in &self.operations {
            match *operation {
                // SAFETY: the arena made the call from a checked launch, and is still live.
                Operation::Launch(ref call) => unsafe { stream.launch(call) }?,
                Operation::Record(event) => stream.record(&self.events[event])?,
                Operation::Wait(event) => stream.wait_for(&self.events[event])?,
                Operation::Synchronize => stream.synchronize()?,
                Operation::HostRead(region) => {
                    let words = self.fetch(arena, stream, region)?;
                    // SAFETY: the download has finished, and only this thread uses the mirror.
                    reads = fold(reads, unsafe { (*words)[0] });
                }
                // Waiting here and relaunching is three times as fast as a host function.
                Operation::HostTask(region) => {
                    let words = self.fetch(arena, stream, region)?;
                    // SAFETY: as above; and the next step on this region follows the upload.
                    unsafe {
                        add_one(&mut *words);
                        stream.upload(arena.address(region), words)?;
                    }
                }
            }
        }
        Ok(reads)
    }

    /// Brings a region into the mirror, and waits for it.
    fn fetch(&self, arena: &Arena, stream: Stream, region: RegionId) -> Result<*mut [u32]> {
        let mirror = self.mirror.as_ref().expect("a plan with host steps has a mirror");
        let words = mirror.words(arena.places[region].clone());
        // SAFETY: the mirror has the arena's layout, and the copy is awaited at once.
        unsafe { stream.download(words, arena.address(region)) }?;
        stream.synchronize()?;
        Ok(words)
    }
}
