//! Turns the device's events into times on the host's clock.
//!
//! The driver tells only the time between two events, as milliseconds in an `f32`. So one event,
//! whose time is known, serves as an anchor, and a recent one takes its place before that gets coarse.

use std::time::{Duration, Instant};

use super::event::Event;
use super::stream::on_own_stream;
use crate::error::Result;

const ANCHOR_AGE_MILLISECONDS: f32 = 1000.0;
/// The clocks drift apart. A smaller error is left, so that events keep their order.
const TOLERANCE: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(super) struct Clock {
    /// With its time. It is set on first use, since most programs never ask.
    anchor: Option<(Event, Instant)>,
}

fn first_anchor() -> Result<(Event, Instant)> {
    let anchor = Event::new(true)?;
    let time = on_own_stream(|stream| {
        // SAFETY: the stream lives.
        unsafe { anchor.record(stream) }?;
        anchor.wait().map(|()| Instant::now())
    })?;
    Ok((anchor, time))
}

impl Clock {
    /// When a finished, timed event was reached, which was after it was `recorded`. It may be
    /// swapped for another.
    pub(super) fn time_of(&mut self, event: &mut Event, recorded: Instant) -> Result<Instant> {
        let (anchor, anchor_time) = match &mut self.anchor {
            Some(anchor) => anchor,
            absent => absent.insert(first_anchor()?),
        };
        let milliseconds = anchor.milliseconds_to(event)?;
        let distance = Duration::from_secs_f64(f64::from(milliseconds.abs()) / 1e3);
        let reached =
            if milliseconds < 0.0 { *anchor_time - distance } else { *anchor_time + distance };
        let now = Instant::now();
        let has_drifted = reached + TOLERANCE < recorded || reached > now + TOLERANCE;
        if !has_drifted && milliseconds < ANCHOR_AGE_MILLISECONDS {
            return Ok(reached);
        }
        std::mem::swap(anchor, event);
        *anchor_time = if has_drifted { reached.clamp(recorded, now) } else { reached };
        Ok(*anchor_time)
    }
}
