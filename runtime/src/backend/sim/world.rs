//! What the devices of one simulator share: memory, the race checker and the clock.

use std::sync::Arc;
use std::time::Instant;

use memmap2::{MmapMut, MmapOptions};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::SimulatedCall;
use super::controls::Controls;
use super::gpu::{Gpu, Operation, Record};
use super::job::{Job, Order};
use super::races::{Actor, Home, Races, join};
use super::timeline::{Booking, Place, Timeline};
use crate::backend::{Footprint, MAX_STREAMS, Transfer, host_memory};
use crate::error::{Error, ErrorKind, Result};
use crate::ir::Space;
use crate::lower::Nanos;

/// What fresh memory holds, so that reading it too early shows.
const GARBAGE: u8 = 0xA5;

/// After this many polls in vain, the host is taken to have nothing else to do.
const IDLE_POLLS: u32 = 3;

/// A stream of a device.
#[derive(Clone, Copy)]
pub(super) struct Lane {
    pub(super) device: usize,
    pub(super) stream: usize,
}

pub(super) struct World {
    pub(super) gpus: Vec<Gpu>,
    pub(super) races: Races,
    pub(super) timeline: Option<Timeline>,
    /// The blocks of a model that runs no work. They take no memory until the host touches them.
    hollow: FxHashMap<u64, MmapMut>,
    controls: Arc<Mutex<Controls>>,
}

impl World {
    pub(super) fn new(controls: Arc<Mutex<Controls>>) -> Self {
        let (gpus, races, hollow) = Default::default();
        Self { gpus, races, timeline: None, hollow, controls }
    }

    pub(super) fn add_device(&mut self) -> usize {
        self.gpus.push(Gpu::new());
        self.races.add_device();
        self.gpus.len() - 1
    }

    pub(super) fn now(&self) -> Nanos {
        self.timeline.as_ref().map_or(0, |timeline| timeline.now)
    }

    /// The device's work never runs from now on. Returns the error that it gives to every call.
    pub(super) fn lose(&mut self, device: usize, cause: String) -> Error {
        self.races.forget_device(device);
        let gpu = &mut self.gpus[device];
        gpu.streams = Vec::new();
        gpu.lost.get_or_insert_with(|| ErrorKind::DeviceLost { cause }.into()).clone()
    }

    /// Fails if the context is lost or a failure was ordered for this call.
    pub(super) fn begin(&mut self, device: usize, call: SimulatedCall) -> Result<()> {
        self.gpus[device].lost.clone().map_or(Ok(()), Err)?;
        if !matches!(call, SimulatedCall::Query | SimulatedCall::Timing) {
            self.timeline.iter_mut().for_each(Timeline::charge_call);
        }
        let Some(injection) = self.controls.lock().count(call) else { return Ok(()) };
        let message = format!("injected failure of {call:?}");
        Err(match injection.loses_context {
            true => self.lose(device, message),
            false => ErrorKind::Device { call: "a simulated call", message }.into(),
        })
    }

    pub(super) fn check<T>(&mut self, device: usize, verdict: Result<T, String>) -> Result<T> {
        verdict.map_err(|cause| {
            self.controls.lock().violations.push(cause.clone());
            self.lose(device, cause)
        })
    }

    pub(super) fn require(&mut self, device: usize, holds: bool, violation: &str) -> Result<()> {
        self.check(device, if holds { Ok(()) } else { Err(violation.into()) })
    }

    pub(super) fn allocate(&mut self, device: usize, home: Home, bytes: usize) -> Result<u64> {
        let address = if self.timeline.as_ref().is_none_or(|timeline| timeline.model.runs_work) {
            let address = host_memory::allocate(bytes)?;
            // SAFETY: the block was just allocated with this size.
            unsafe { std::ptr::write_bytes(address as *mut u8, GARBAGE, bytes) };
            address
        } else {
            let mapped = MmapOptions::new().len(bytes.max(1)).no_reserve_swap().map_anon();
            let mut block = mapped.map_err(|error| Error::io("map simulated memory", &error))?;
            let address = block.as_mut_ptr() as u64;
            self.hollow.insert(address, block);
            address
        };
        self.races.allocate(address, bytes, device, home);
        self.controls.lock().live_bytes += bytes;
        Ok(address)
    }

    /// # Safety
    /// The host must no longer use the block.
    pub(super) unsafe fn free(&mut self, device: usize, home: Home, address: u64, bytes: usize) {
        let verdict = self.races.free(address, bytes, device, home);
        // After a misuse it leaks, since it may not be a block, or be in use on another device.
        if self.check(device, verdict).is_ok() {
            self.controls.lock().live_bytes -= bytes;
            if self.hollow.remove(&address).is_none() {
                // SAFETY: the checker knows it as a block of this size that no device uses.
                unsafe { host_memory::free(address, bytes) }
            }
        }
    }

    pub(super) fn enqueue(&mut self, lane: Lane, operation: Operation, mut booking: Booking) {
        (booking.enqueued, self.gpus[lane.device].vain_polls) = (self.now(), 0);
        let stream = &mut self.gpus[lane.device].streams[lane.stream];
        stream.clock[lane.stream] += 1;
        stream.queue.push_back((operation, booking));
    }

    /// Only the execution waits: the race checker does not count it as an order.
    pub(super) fn delay(&mut self, lane: Lane, until: Record) {
        let wait = Operation::Wait { stream: until.stream, operations: until.operations() };
        self.enqueue(lane, wait, Booking::default());
    }

    pub(super) fn wait(&mut self, lane: Lane, until: Record) {
        self.delay(lane, until);
        join(&mut self.gpus[lane.device].streams[lane.stream].clock, &until.clock);
    }

    /// Checks an access by the operation that is about to be enqueued.
    fn access(
        &mut self,
        Lane { device, stream }: Lane,
        (name, member): (&'static str, usize),
        footprint: Footprint,
        follows: impl Fn(usize) -> bool,
    ) -> Result<Home> {
        let clock = &self.gpus[device].streams[stream].clock;
        let actor = Actor { name, device, stream, operation: clock[stream] + 1, member };
        let verdict = self.races.access(actor, footprint, clock, follows);
        self.check(device, verdict)
    }

    pub(super) fn enqueue_jobs(
        &mut self,
        lane: Lane,
        (jobs, order): (&[Arc<Job>], &Order),
        first_serial: u32,
        priority: u8,
        rng: &mut fastrand::Rng,
    ) -> Result<()> {
        let mut timed: Vec<(u64, Arc<Job>)> = Vec::with_capacity(jobs.len());
        for (member, job) in jobs.iter().enumerate() {
            let follows = |other: usize| order.ancestors[member].contains(other);
            for &footprint in &job.footprints {
                let home = self.access(lane, (job.name, member), footprint, follows)?;
                if !home.is_near(lane.device) {
                    let misuse = format!("`{}` uses the memory of another device", job.name);
                    return self.check(lane.device, Err(misuse));
                }
            }
            let is_stalled = self.controls.lock().stalled.contains(&job.name);
            self.gpus[lane.device].streams[lane.stream].nanos +=
                if is_stalled { 1_000_000_000 } else { 4_000 + job.items as Nanos / 100 };
            // A random time after each predecessor's gives a random order that respects the edges.
            let ready = order.direct[member].iter().map(|&other| timed[other].0).max().unwrap_or(0);
            timed.push((ready + rng.u64(1..1000), job.clone()));
        }
        timed.sort_by_key(|&(time, _)| time);
        let booking =
            self.timeline.as_ref().map(|time| time.book_jobs(lane.device, jobs, priority));
        let jobs = timed.into_iter().map(|(_, job)| job).collect();
        self.enqueue(lane, Operation::Jobs(jobs, first_serial), booking.unwrap_or_default());
        Ok(())
    }

    pub(super) fn enqueue_copy(&mut self, lane: Lane, transfer: Transfer) -> Result<()> {
        let (Transfer { destination, source, .. }, device) = (transfer, lane.device);
        if let Some(Home::Device(peer)) = self.races.home_of(&source)
            && let Some(cause) = &self.gpus[peer].lost
        {
            return Err(
                ErrorKind::Device { call: "a peer copy", message: cause.to_string() }.into()
            );
        }
        let mut access = |span, writes| {
            self.access(lane, ("a transfer", 0), Footprint { span, writes }, |_| false)
        };
        let (from, into) = (access(source, false)?, access(destination, true)?);
        let is_as_declared = |home, space| (home == Home::Pinned) == (space == Space::Host);
        self.require(
            device,
            is_as_declared(from, transfer.from)
                && is_as_declared(into, transfer.into)
                && source.extent == destination.extent,
            "a transfer's memory is not what it declares",
        )?;
        self.require(
            device,
            into == Home::Device(device) || (into == Home::Pinned && from.is_near(device)),
            "a transfer was enqueued on the wrong device",
        )?;
        let booking = self.timeline.as_ref().map(|time| time.book_copy(from, into, source.bytes()));
        self.enqueue(lane, Operation::Copy { destination, source }, booking.unwrap_or_default());
        Ok(())
    }

    /// Lets work advance, and says whether the device has come this far.
    pub(super) fn poll(&mut self, device: usize, record: Record, rng: &mut fastrand::Rng) -> bool {
        let place = Place { device, stream: record.stream, operations: record.operations() };
        match &mut self.timeline {
            Some(timeline) => timeline.poll(place, &mut self.gpus, &self.controls),
            None => self.run_some(device, rng),
        }
        let is_reached = place.is_reached(&self.gpus);
        let vain_polls = &mut self.gpus[device].vain_polls;
        *vain_polls = if is_reached { 0 } else { vain_polls.saturating_add(1) };
        if is_reached {
            join(&mut self.races.host[device], &record.clock);
        }
        is_reached
    }

    /// Runs a few operations, each of a random stream that has one ready.
    fn run_some(&mut self, device: usize, rng: &mut fastrand::Rng) {
        let gpu = &mut self.gpus[device];
        let catches_up = gpu.vain_polls >= IDLE_POLLS && gpu.streams.iter().any(|it| it.lags);
        for _ in 0..rng.u32(..if catches_up { 16 } else { 4 }) {
            let ready = (0..MAX_STREAMS).filter(|&stream| gpu.is_ready(stream, &self.controls));
            let (lagging, prompt): (SmallVec<[_; MAX_STREAMS]>, _) =
                ready.partition(|&stream| gpu.streams[stream].lags);
            let choices = if prompt.is_empty() && catches_up { &lagging } else { &prompt };
            let Some(&stream) = rng.choice(choices) else { return };
            gpu.finish(stream, true, Instant::now);
        }
    }
}
