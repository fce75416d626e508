//! Places units on streams, and inserts only the waits that are not already implied.
//!
//! Each stream has a vector clock: for every stream, the last position known to precede its tail.

use std::collections::VecDeque;
use std::ops::Range;

use smallvec::SmallVec;

use super::{Form, Lane, Lowered, Nanos, TINY_NANOS, UNKNOWN_NANOS, Unit};

/// Bounds how far completion can run ahead of our knowledge of it.
const MAX_UNMARKED: u64 = 64;

pub(crate) const MAX_STREAMS: usize = 16;
/// After the pool's: one for uploads, one for downloads and two for urgent work.
pub(crate) const SPECIAL_STREAMS: usize = 4;
/// The largest pool that leaves room for those.
pub(crate) const MAX_POOL: usize = MAX_STREAMS - SPECIAL_STREAMS;

pub(crate) fn is_urgent_stream(stream: usize, pool: usize) -> bool {
    stream >= pool + 2
}

type Clock = [u64; MAX_STREAMS];

/// The default is before everything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Place {
    stream: u32,
    position: u64,
}

/// For each stream, the last position that a unit depends on.
#[derive(Default)]
pub(super) struct Needs(Clock);

impl Needs {
    #[inline]
    pub(super) fn add(&mut self, place: Place) {
        let needed = &mut self.0[place.stream as usize];
        *needed = place.position.max(*needed);
    }
}

/// A unit that has not retired.
struct Flight {
    /// Counts the units of all streams.
    order: u64,
    clock: Clock,
    expected_end: Nanos,
    marked: bool,
}

struct Stream {
    flights: VecDeque<Flight>,
    clock: Clock,
    issued: u64,
    /// `issued` when the current lowering began. From here on, a mark can still be added.
    issued_before: u64,
    last_mark: u64,
    finished: u64,
    retired: u64,
}

impl Stream {
    fn flight(&self, position: u64) -> &Flight {
        &self.flights[(position - self.retired - 1) as usize]
    }

    fn is_idle(&self) -> bool {
        self.finished == self.issued
    }

    /// When the stream should be free. A stream that is late is expected to be as late again.
    fn free_at(&self, now: Nanos) -> Nanos {
        match self.flights.back().filter(|_| !self.is_idle()) {
            Some(tail) => now + tail.expected_end.abs_diff(now),
            None => now,
        }
    }
}

pub(crate) struct Streams {
    streams: Vec<Stream>,
    pool: usize,
    now: Nanos,
    placed: u64,
    placed_before: u64,
    in_flight: usize,
    last_express: Option<Place>,
}

impl Streams {
    pub(super) fn new(pool: usize, special_streams: bool) -> Self {
        let count = pool + SPECIAL_STREAMS * usize::from(special_streams);
        let stream = |_| Stream {
            flights: VecDeque::new(),
            clock: Clock::default(),
            issued: 0,
            issued_before: 0,
            last_mark: 0,
            finished: 0,
            retired: 0,
        };
        Self {
            streams: (0..count).map(stream).collect(),
            pool,
            now: 0,
            placed: 0,
            placed_before: 0,
            in_flight: 0,
            last_express: None,
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.streams.len()
    }

    pub(super) fn pool(&self) -> usize {
        self.pool
    }

    /// Streams that have ever had work.
    pub(crate) fn used(&self) -> usize {
        self.streams.iter().filter(|stream| stream.issued > 0).count()
    }

    /// Units that have not retired.
    #[inline]
    pub(crate) fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub(crate) fn pool_is_busy(&self) -> bool {
        !self.streams[..self.pool].iter().any(Stream::is_idle)
    }

    pub(super) fn begin(&mut self, now: Nanos) {
        (self.now, self.placed_before) = (now, self.placed);
        self.streams.iter_mut().for_each(|stream| stream.issued_before = stream.issued);
    }

    /// Completes `unit` with its stream, position and waits, and appends it to `out`.
    ///
    /// An `express` unit is tiny and not behind anything long. Such units share one stream, where
    /// they keep up with the host and need no waits.
    pub(super) fn place(
        &mut self,
        mut unit: Unit,
        lane: Lane,
        express: bool,
        needs: &Needs,
        out: &mut Lowered,
    ) -> Place {
        let mut unfinished = SmallVec::<[(usize, u64); 4]>::new();
        for (index, (stream, &position)) in self.streams.iter().zip(&needs.0).enumerate() {
            if position > stream.finished {
                unfinished.push((index, position));
            }
        }
        // Latest first, since a wait for a later unit may imply those for earlier ones.
        unfinished.sort_unstable_by_key(|&(stream, position)| {
            std::cmp::Reverse(self.streams[stream].flight(position).order)
        });
        let ends = unfinished
            .iter()
            .map(|&(stream, position)| self.streams[stream].flight(position).expected_end);
        let ready = ends.fold(self.now, Nanos::max);
        let target = match lane {
            Lane::Upload if self.count() > self.pool => self.pool,
            Lane::Download if self.count() > self.pool => self.pool + 1,
            Lane::Urgent if self.count() > self.pool => {
                self.choose(self.pool + 2..self.count(), &unfinished, ready)
            }
            _ => self
                .express_stream(ready)
                .filter(|_| express)
                .unwrap_or_else(|| self.choose(0..self.pool, &unfinished, ready)),
        };

        let mut clock = self.streams[target].clock;
        for (stream, position) in unfinished {
            if position > clock[stream] {
                let mark = self.mark_at_or_after(stream, position, out);
                merge(&mut clock, &self.streams[stream].flight(mark).clock);
                unit.waits.push((stream, mark));
            }
        }

        // An event is cheap on the host but delays the next kernel by a microsecond or two. So it is
        // left out before a tiny unit, which delays anyone who needs the earlier one about as much.
        let stream = &self.streams[target];
        let delays_little = unit.brief
            && (!matches!(unit.form, Form::Single | Form::RoundTrip)
                || unit.nanos <= Some(TINY_NANOS));
        if !stream.is_idle()
            && (!delays_little
                || !unit.waits.is_empty()
                || stream.issued - stream.last_mark >= MAX_UNMARKED)
        {
            self.mark_at_or_after(target, stream.issued, out);
        }

        let stream = &mut self.streams[target];
        let expected_end =
            ready.max(stream.free_at(self.now)) + unit.nanos.unwrap_or(UNKNOWN_NANOS);
        stream.issued += 1;
        clock[target] = stream.issued;
        stream.flights.push_back(Flight { order: self.placed, clock, expected_end, marked: false });
        stream.clock = clock;
        (self.placed, self.in_flight) = (self.placed + 1, self.in_flight + 1);
        (unit.stream, unit.position) = (target, stream.issued);
        out.units.push(unit);
        let place = Place { stream: target as u32, position: stream.issued };
        if express {
            self.last_express = Some(place);
        }
        place
    }

    /// The streams and positions that a placed unit follows other than through one another.
    pub(super) fn direct_predecessors(&self, unit: &Unit) -> impl Iterator<Item = (usize, u64)> {
        let previous = unit.position - 1;
        let mut clocks =
            unit.waits.iter().map(|&(stream, at)| &self.streams[stream].flight(at).clock);
        let is_implied = previous == 0 || clocks.any(|clock| clock[unit.stream] >= previous);
        unit.waits.iter().copied().chain((!is_implied).then_some((unit.stream, previous)))
    }

    /// If so, another express unit follows all unfinished work, whatever it depends on.
    pub(super) fn only_express_is_busy(&self) -> bool {
        let express = self.express_stream(self.now);
        self.streams
            .iter()
            .enumerate()
            .all(|(index, stream)| stream.is_idle() || Some(index) == express)
    }

    /// The stream of the last express unit, unless other work has followed it, or a unit that is
    /// `ready` only later would hold it up.
    fn express_stream(&self, ready: Nanos) -> Option<usize> {
        let Place { stream: index, position } = self.last_express?;
        let stream = &self.streams[index as usize];
        (stream.issued == position && ready <= stream.free_at(self.now) + TINY_NANOS)
            .then_some(index as usize)
    }

    fn choose(&self, among: Range<usize>, predecessors: &[(usize, u64)], ready: Nanos) -> usize {
        let free_at = |stream: usize| self.streams[stream].free_at(self.now);
        let tails = predecessors.iter().filter(|&&(stream, position)| {
            among.contains(&stream) && self.streams[stream].issued == position
        });
        let continued = tails.map(|&(stream, _)| stream).max_by_key(|&stream| free_at(stream));
        let idle = || among.clone().find(|&stream| self.streams[stream].is_idle());
        // Among streams that would not delay the unit, the busiest leaves the others for work that
        // can start sooner.
        let least_delay = || {
            among.clone().min_by_key(|&stream| {
                (free_at(stream).max(ready), std::cmp::Reverse(free_at(stream)))
            })
        };
        continued.or_else(idle).or_else(least_delay).expect("the pool has a stream")
    }

    /// Finds or adds the earliest event that covers `position`.
    fn mark_at_or_after(&mut self, index: usize, position: u64, out: &mut Lowered) -> u64 {
        let stream = &mut self.streams[index];
        let mark = (position..stream.issued_before)
            .find(|&at| stream.flight(at).marked)
            .unwrap_or(position.max(stream.issued_before));
        let flight = &mut stream.flights[(mark - stream.retired - 1) as usize];
        if !std::mem::replace(&mut flight.marked, true) {
            match flight.order.checked_sub(self.placed_before) {
                Some(unit) => out.units[unit as usize].marked = true,
                None => out.late_marks.push((index, mark)),
            }
            stream.last_mark = stream.last_mark.max(mark);
        }
        mark
    }

    /// Marks every stream's tail, so that all work can be polled.
    pub(crate) fn mark_tails(&mut self, out: &mut Lowered) {
        self.begin(self.now);
        for index in 0..self.count() {
            if !self.streams[index].is_idle() {
                self.mark_at_or_after(index, self.streams[index].issued, out);
            }
        }
    }

    pub(crate) fn finished(&self, stream: usize) -> u64 {
        self.streams[stream].finished
    }

    /// Notes that a unit has finished, and so has everything that precedes it.
    pub(crate) fn finish(&mut self, stream: usize, position: u64) {
        let clock = self.streams[stream].flight(position).clock;
        for (stream, implied) in self.streams.iter_mut().zip(clock) {
            stream.finished = stream.finished.max(implied);
        }
    }

    pub(crate) fn finish_all(&mut self) {
        self.streams.iter_mut().for_each(|stream| stream.finished = stream.issued);
    }

    /// Retires the finished unit that was placed first, and returns its stream.
    pub(crate) fn retire_next(&mut self) -> Option<usize> {
        if self.in_flight == 0 {
            return None;
        }
        let finished = self
            .streams
            .iter_mut()
            .enumerate()
            .filter(|(_, stream)| stream.retired < stream.finished);
        let (index, stream) = finished.min_by_key(|(_, stream)| stream.flights[0].order)?;
        stream.flights.pop_front();
        stream.retired += 1;
        self.in_flight -= 1;
        Some(index)
    }
}

fn merge(clock: &mut Clock, other: &Clock) {
    clock.iter_mut().zip(other).for_each(|(mine, theirs)| *mine = (*mine).max(*theirs));
}
