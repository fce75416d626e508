//! Conjugate gradients for Poisson's equation on a grid, with zeros all round it.
//!
//! The matrix is the five-point stencil. Every scalar lives in a buffer of one element, so the host
//! can submit any number of iterations without waiting.

mod in_parts;

use anabranch::prelude::*;

use self::in_parts::Parts;

/// Sets `q` to the matrix times `p`, and `pq` to their dot product.
#[kernel]
pub fn apply(id: Id<2>, p: View<f64, 2>, q: &mut f64, pq: Reduction<f64, Sum>) {
    *q = stencil(p, id[0], id[1]);
    pq.combine(p[[id[0], id[1]]] * *q);
}

#[device_fn]
fn stencil(p: View<f64, 2>, i: usize, j: usize) -> f64 {
    let [rows, columns] = p.extent();
    let centre = p[[i, j]];
    // Indices wrap below zero. Each test is then the bounds check itself, which costs no more.
    let above = if i - 1 < rows { p[[i - 1, j]] } else { 0.0 };
    let below = if i + 1 < rows { p[[i + 1, j]] } else { 0.0 };
    let left = if j - 1 < columns { p[[i, j - 1]] } else { 0.0 };
    let right = if j + 1 < columns { p[[i, j + 1]] } else { 0.0 };
    4.0 * centre - (above + below + left + right)
}

/// Moves the solution `x` and the residual `r` along `p`, and sets `rr_next` to the square of `r`.
#[kernel]
pub fn advance(
    rr: &[f64],
    pq: &[f64],
    p: &f64,
    q: &f64,
    x: &mut f64,
    r: &mut f64,
    rr_next: Reduction<f64, Sum>,
) {
    let alpha = ratio(rr[0], pq[0]);
    *x += alpha * p;
    *r -= alpha * q;
    rr_next.combine(*r * *r);
}

/// Turns `p` into the next direction.
#[kernel]
pub fn redirect(rr: &[f64], rr_next: &[f64], r: &f64, p: &mut f64) {
    *p = r + ratio(rr_next[0], rr[0]) * *p;
}

/// Once the residual is zero, further iterations must change nothing. A branch round the division
/// would make the load of the dividend wait for that of the divisor.
#[device_fn]
fn ratio(dividend: f64, divisor: f64) -> f64 {
    dividend / if divisor == 0.0 { f64::INFINITY } else { divisor }
}

#[kernel]
fn start(b: &f64, r: &mut f64, p: &mut f64, rr: Reduction<f64, Sum>) {
    (*r, *p) = (*b, *b);
    rr.combine(b * b);
}

/// The state of the iteration.
#[derive(Debug)]
pub struct Poisson {
    x: Buffer<f64, 2>,
    r: Buffer<f64, 2>,
    p: Buffer<f64, 2>,
    q: Buffer<f64, 2>,
    pq: Buffer<f64>,
    rr: Buffer<f64>,
    rr_next: Buffer<f64>,
    /// Present if the grid is small.
    parts: Option<Parts>,
}

impl Poisson {
    /// Starts from a solution of zeros, for the right-hand side `b`.
    #[track_caller]
    pub fn new(queue: &Queue, b: &Buffer<f64, 2>) -> Self {
        let [x, r, p, q] = ["x", "r", "p", "q"].map(|name| Buffer::zeroed(b.extent()).named(name));
        let [pq, rr, rr_next] = ["pq", "rr", "rr"].map(|name| Buffer::zeroed(1).named(name));
        queue.submit(|h| {
            let kernel = start(h.read(b), h.discard_write(&r), h.discard_write(&p), h.write(&rr));
            h.parallel_for(b.extent(), kernel);
        });
        Self { x, r, p, q, pq, rr, rr_next, parts: Parts::new(b.extent()) }
    }

    /// Submits one iteration, which is three launches.
    #[track_caller]
    pub fn iterate(&mut self, queue: &Queue) {
        match &self.parts {
            Some(parts) => parts.iterate(queue, self),
            None => self.iterate_with_reductions(queue),
        }
        std::mem::swap(&mut self.rr, &mut self.rr_next);
    }

    #[track_caller]
    fn iterate_with_reductions(&self, queue: &Queue) {
        let Self { x, r, p, q, pq, rr, rr_next, .. } = self;
        let extent = x.extent();
        queue.submit(|h| h.parallel_for(extent, apply(h.read(p), h.discard_write(q), h.write(pq))));
        queue.submit(|h| {
            let (rr, pq, p, q) = (h.read(rr), h.read(pq), h.read(p), h.read(q));
            let (x, r) = (h.read_write(x), h.read_write(r));
            h.parallel_for(extent, advance(rr, pq, p, q, x, r, h.write(rr_next)));
        });
        queue.submit(|h| {
            h.parallel_for(
                extent,
                redirect(h.read(rr), h.read(rr_next), h.read(r), h.read_write(p)),
            );
        });
    }

    /// The solution after the iterations submitted so far.
    pub fn solution(&self) -> &Buffer<f64, 2> {
        &self.x
    }

    /// One element: the squared length of that solution's residual.
    pub fn residual_squared(&self) -> &Buffer<f64> {
        &self.rr
    }
}
