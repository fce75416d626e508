//! Makes a unit of some members of the window: what it needs, how long it should take, and whether
//! to time it.

use std::ops::Range;

use super::batch::{OWN_NODE_NANOS, STEP_NANOS};
use super::streams::Needs;
use super::{Batching, Form, Lane, Lowered, Lowerer, Nanos, Sample, TINY_NANOS, Unit};

/// Batched launches between checks that they are still brief.
const CHECK_EVERY: usize = 8192;

impl Lowerer {
    pub(super) fn emit(&mut self, members: Range<usize>, form: Form, out: &mut Lowered) {
        let form = if members.len() == 1 && form != Form::RoundTrip { Form::Single } else { form };
        let (indices, first_seq) = (&out.members[members.clone()], self.first_seq());
        let entries = || indices.iter().map(|&index| &self.window[index as usize]);
        let add = |(total, longest): (Nanos, Option<Nanos>), nanos: Option<Nanos>| {
            (total + nanos.unwrap_or(0), longest.max(nanos))
        };
        let (total, longest) = entries().map(|entry| entry.nanos).fold((0, None), add);
        let first = &self.window[indices[0] as usize];
        let (lane, brief) = (first.lane, self.is_brief(first.nanos));
        let tiny = brief && longest <= Some(TINY_NANOS);
        let nanos = match &form {
            Form::Single | Form::RoundTrip => longest,
            Form::Merged { steps } if tiny => Some((steps.len() * STEP_NANOS) as Nanos),
            Form::Merged { steps } => longest.map(|nanos| nanos * steps.len() as Nanos),
            Form::Graph { .. } if tiny => Some((members.len() * OWN_NODE_NANOS) as Nanos),
            Form::Graph { .. } | Form::Sequence => Some(total),
        };
        let express = tiny
            && lane == Lane::Pool
            && first.behind.is_none()
            && self.batching == Batching::MergedAndGraphs;
        let mut needs = Needs::default();
        if !(express && self.streams.only_express_is_busy()) {
            // Dependencies within the unit have no place yet, which adds no need.
            for &dep in entries().flat_map(|entry| &self.deps[entry.deps.clone()]) {
                needs.add(self.tracked.get(dep).map(|tracked| tracked.place).unwrap_or_default());
            }
        }
        let sample = if matches!(form, Form::Single | Form::RoundTrip) {
            entries()
                .find_map(|entry| entry.class)
                .filter(|&class| self.timings.wants_sample(class, brief))
                .map(Sample::Launch)
        } else {
            self.batched_since_sample += members.len();
            (self.batched_since_sample >= CHECK_EVERY).then(|| {
                self.batched_since_sample = 0;
                let mut classes: Vec<_> = entries().filter_map(|entry| entry.class).collect();
                classes.dedup();
                Sample::Batch { classes, expected: total }
            })
        };

        let unit = Unit::unplaced(form, members.clone(), nanos, brief, sample);
        let place = self.streams.place(unit, lane, express, &needs, out);
        for &index in &out.members[members] {
            let tracked = self.tracked.get_mut(first_seq + u64::from(index));
            tracked.expect("the window's entries are tracked").place = place;
        }
    }
}
