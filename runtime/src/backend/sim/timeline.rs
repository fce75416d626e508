//! The virtual clock of a timed simulator: a discrete-event simulation of all devices' engines.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::controls::Controls;
use super::gpu::Gpu;
use super::job::Job;
use super::races::Home;
use super::{CostModel, SimulatedLaunch};
use crate::lower::Nanos;

/// A runtime that asks this often about one place, and does nothing else, has nothing to enqueue.
const IDLE_POLLS: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Engine {
    Compute(usize),
    In(usize),
    Out(usize),
}

/// What an operation needs of the engines. The default needs nothing.
#[derive(Default)]
pub(super) struct Booking {
    engines: SmallVec<[Engine; 2]>,
    duration: Duration,
    priority: u8,
    pub(super) enqueued: Nanos,
    /// Once it has started.
    ends: Option<Nanos>,
}

/// The point at which a stream has finished this many operations.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) device: usize,
    pub(super) stream: usize,
    pub(super) operations: u64,
}

impl Place {
    /// Nothing in a lost device is ever reached.
    pub(super) fn is_reached(self, gpus: &[Gpu]) -> bool {
        let stream = gpus[self.device].streams.get(self.stream);
        stream.is_some_and(|stream| stream.finished >= self.operations)
    }
}

/// The start or end of an operation. The least comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Happening {
    time: Nanos,
    /// What ends now may make more urgent work ready, so it goes before any start.
    takes_engines: bool,
    priority: Reverse<u8>,
    enqueued: Nanos,
    device: usize,
    stream: usize,
}

pub(super) struct Timeline {
    pub(super) model: CostModel,
    /// The host's time.
    pub(super) now: Nanos,
    /// That of the last happening. The devices never get ahead of the host.
    reached: Nanos,
    free_at: FxHashMap<Engine, Nanos>,
    /// What the host has polled in vain since it last did or learnt anything, and how often.
    polled: Vec<(Place, u32)>,
    epoch: Instant,
}

impl Timeline {
    pub(super) fn new(model: CostModel) -> Self {
        let (free_at, polled) = Default::default();
        Self { model, now: 0, reached: 0, free_at, polled, epoch: Instant::now() }
    }

    pub(super) fn charge_call(&mut self) {
        self.now += self.model.call.as_nanos() as Nanos;
        self.polled.clear();
    }

    pub(super) fn book_jobs(&self, device: usize, jobs: &[Arc<Job>], priority: u8) -> Booking {
        let duration = |job: &Arc<Job>| {
            let footprints = &Vec::from_iter(job.footprints.iter().map(|part| part.span.bytes()));
            match job.is_zeroing() {
                true => self.model.moving(footprints[0], self.model.memory_rate),
                false => (self.model.kernel)(SimulatedLaunch {
                    name: job.name,
                    items: job.items,
                    footprints,
                }),
            }
        };
        let engines = SmallVec::from_slice(&[Engine::Compute(device)]);
        Booking {
            engines,
            duration: jobs.iter().map(duration).sum(),
            priority,
            ..Booking::default()
        }
    }

    pub(super) fn book_copy(&self, from: Home, into: Home, bytes: usize) -> Booking {
        let model = &self.model;
        let (engines, rate): (&[Engine], _) = match (from, into) {
            (Home::Device(from), Home::Device(into)) if from == into => {
                (&[Engine::Compute(into)], model.memory_rate)
            }
            (Home::Device(from), Home::Device(into)) => {
                (&[Engine::Out(from), Engine::In(into)], model.peer_rate)
            }
            (Home::Device(from), Home::Pinned) => (&[Engine::Out(from)], model.link_rate),
            (Home::Pinned, Home::Device(into)) => (&[Engine::In(into)], model.link_rate),
            (Home::Pinned, Home::Pinned) => (&[], model.link_rate),
        };
        Booking {
            engines: engines.into(),
            duration: model.moving(bytes, rate),
            ..Booking::default()
        }
    }

    /// Brings the devices up to the host's time. If the host has nothing else to do, both then go
    /// on until one of the places that it polls is reached.
    pub(super) fn poll(&mut self, place: Place, gpus: &mut [Gpu], controls: &Mutex<Controls>) {
        while let Some(next) = self.next(gpus, controls).filter(|next| next.time <= self.now) {
            self.carry_out(&next, gpus);
        }
        if place.is_reached(gpus) {
            return self.polled.clear();
        }
        match self.polled.iter_mut().find(|(polled, _)| *polled == place) {
            None => self.polled.push((place, 1)),
            Some((_, polls)) if *polls + 1 < IDLE_POLLS => *polls += 1,
            Some(_) => {
                while !self.polled.iter().any(|(place, _)| place.is_reached(gpus))
                    && let Some(next) = self.next(gpus, controls)
                {
                    self.carry_out(&next, gpus);
                }
                self.now = self.now.max(self.reached);
                self.polled.clear();
            }
        }
    }

    fn next(&self, gpus: &[Gpu], controls: &Mutex<Controls>) -> Option<Happening> {
        let heads = gpus.iter().enumerate().flat_map(|(device, gpu)| {
            let ready = (0..gpu.streams.len()).filter(|&stream| gpu.is_ready(stream, controls));
            ready.map(move |stream| (device, stream, &gpu.streams[stream].queue[0].1))
        });
        let happenings = heads.map(|(device, stream, booking)| {
            let free = booking.engines.iter().filter_map(|engine| self.free_at.get(engine));
            let start = || free.copied().fold(booking.enqueued, Nanos::max);
            Happening {
                time: booking.ends.unwrap_or_else(start).max(self.reached),
                takes_engines: booking.ends.is_none() && !booking.engines.is_empty(),
                priority: Reverse(booking.priority),
                enqueued: booking.enqueued,
                device,
                stream,
            }
        });
        happenings.min()
    }

    fn carry_out(&mut self, &Happening { time, device, stream, .. }: &Happening, gpus: &mut [Gpu]) {
        self.reached = time;
        let booking = &mut gpus[device].streams[stream].queue[0].1;
        if booking.ends.is_none() && !booking.duration.is_zero() {
            let end = *booking.ends.insert(time + booking.duration.as_nanos() as Nanos);
            self.free_at.extend(booking.engines.iter().map(|&engine| (engine, end)));
        } else {
            let now = || self.epoch + Duration::from_nanos(time);
            gpus[device].finish(stream, self.model.runs_work, now);
        }
    }
}
