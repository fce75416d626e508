//! The iteration for small grids, whose time is all latency.
//!
//! A reduction ends with one block waiting for the others, which takes a GPU over a microsecond.
//! Here each group leaves its *part* of a dot product instead, and each group of the next kernel
//! adds up the parts for itself. That work grows with the square of the number of groups.

use anabranch::prelude::*;

use super::{Poisson, ratio, stencil};

const ROWS: usize = 4;
const COLUMNS: usize = 64;
const MOST_PARTS: usize = 2 * ROWS * COLUMNS;

/// The parts of the two dot products.
#[derive(Debug)]
pub(super) struct Parts {
    pq: Buffer<f64>,
    rr: Buffer<f64>,
}

impl Parts {
    pub(super) fn new([rows, columns]: [usize; 2]) -> Option<Self> {
        let groups = rows.div_ceil(ROWS) * columns.div_ceil(COLUMNS);
        let parts = |name| Buffer::zeroed(groups).named(name);
        (1..=MOST_PARTS)
            .contains(&groups)
            .then(|| Self { pq: parts("parts of pq"), rr: parts("parts of rr") })
    }

    #[track_caller]
    pub(super) fn iterate(&self, queue: &Queue, Poisson { x, r, p, q, rr, rr_next, .. }: &Poisson) {
        let extent = x.extent();
        queue.submit(|h| {
            h.parallel_for(extent, apply(h.read(p), h.discard_write(q), h.write(&self.pq)));
        });
        queue.submit(|h| {
            let (rr, pq, p, q) = (h.read(rr), h.read(&self.pq), h.read(p), h.read(q));
            let (x, r) = (h.read_write(x), h.read_write(r));
            h.parallel_for(extent, advance(rr, pq, p, q, x, r, h.write(&self.rr)));
        });
        queue.submit(|h| {
            let (rr, parts, r) = (h.read(rr), h.read(&self.rr), h.read(r));
            h.parallel_for(extent, redirect(rr, parts, r, h.read_write(p), h.write(rr_next)));
        });
    }
}

#[kernel]
fn apply(group: &mut Group<ROWS, COLUMNS>, p: View<f64, 2>, q: &mut f64, pq: Scatter<f64>) {
    let terms = group.each(|item| {
        if !item.is_in_range() {
            return 0.0;
        }
        let (i, j) = (item.global_id(0), item.global_id(1));
        *q = stencil(p, i, j);
        p[[i, j]] * *q
    });
    pq.store(number(group), group.reduce::<Sum>(terms));
}

#[kernel]
fn advance(
    group: &mut Group<ROWS, COLUMNS>,
    rr: &[f64],
    pq: &[f64],
    p: &f64,
    q: &f64,
    x: &mut f64,
    r: &mut f64,
    rr_next: Scatter<f64>,
) {
    let alpha = ratio(rr[0], total(group, pq));
    let terms = group.each(|_| {
        *x += alpha * p;
        *r -= alpha * q;
        *r * *r
    });
    rr_next.store(number(group), group.reduce::<Sum>(terms));
}

#[kernel]
fn redirect(
    group: &mut Group<ROWS, COLUMNS>,
    rr: &[f64],
    parts: &[f64],
    r: &f64,
    p: &mut f64,
    rr_next: Scatter<f64>,
) {
    let (before, after) = (rr[0], total(group, parts));
    let beta = ratio(after, before);
    group.each(|_| *p = r + beta * *p);
    if number(group) == 0 {
        rr_next.store(0, after);
    }
}

#[device_fn]
fn number(group: &Group<ROWS, COLUMNS>) -> usize {
    group.id(0) * group.groups(1) + group.id(1)
}

#[device_fn]
fn total(group: &mut Group<ROWS, COLUMNS>, parts: &[f64]) -> f64 {
    let pairs = group.each(|item| {
        let (first, second) = (item.index(), item.index() + ROWS * COLUMNS);
        let one = if first < parts.len() { parts[first] } else { 0.0 };
        one + if second < parts.len() { parts[second] } else { 0.0 }
    });
    group.reduce::<Sum>(pairs)
}
