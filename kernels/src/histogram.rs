//! Counts values into bins of equal width.

use std::ops::Range;

use anabranch::prelude::*;

const ITEMS: usize = 256;
const EACH: usize = 64;
/// Up to this many bins, a group counts by itself first, so that few updates meet in memory.
const LOCAL_BINS: usize = 2048;

/// Divides `range` evenly among the elements of `counts`, and sets each to the number of values of
/// `x` in its part. Values are compared as `f64`; NaNs and those outside the range are left out.
#[track_caller]
pub fn histogram<T: Number>(
    queue: &Queue,
    x: &Buffer<T>,
    range: Range<f64>,
    counts: &Buffer<u64>,
) -> Event {
    let (bounds, bins) = ([range.start, range.end], counts.len());
    queue.submit(|h| {
        h.name("histogram");
        let scale = (range.end - range.start) * bins as f64;
        if !(scale.is_finite() && scale > 0.0) {
            let message = format!(
                "a histogram needs bins and a finite, rising range, not {bins} bins over {range:?}"
            );
            h.refuse(ErrorKind::InvalidArgument { message });
        }
        let (values, counts) = (h.read(x), h.discard_write(counts));
        if bins <= LOCAL_BINS {
            let groups = x.len().div_ceil(ITEMS * EACH);
            h.parallel_for(groups * ITEMS, count_in_groups(bounds, values, counts));
        } else {
            h.parallel_for(x.len(), count_directly(bounds, values, counts));
        }
    })
}

/// The value's bin, or `bins` if it has none.
#[device_fn]
fn bin_of<T: Number>(value: T, [low, high]: [f64; 2], bins: usize) -> usize {
    let value = value as f64;
    if low <= value && value < high {
        (((value - low) * bins as f64 / (high - low)) as usize).min(bins - 1)
    } else {
        bins
    }
}

#[kernel]
fn count_directly<T: Number>(bounds: [f64; 2], x: &T, counts: Atomic<u64>) {
    let bin = bin_of(*x, bounds, counts.len());
    if bin < counts.len() {
        counts.fetch_add(bin, 1);
    }
}

#[kernel]
fn count_in_groups<T: Number>(
    group: &mut Group<ITEMS>,
    bounds: [f64; 2],
    x: &[T],
    counts: Atomic<u64>,
) {
    let (first, bins) = (group.id(0) * ITEMS * EACH, counts.len());
    let local = group.local_atomics::<u32>(LOCAL_BINS);
    group.each(|item| {
        for at in (first + item.index()..x.len().min(first + ITEMS * EACH)).step_by(ITEMS) {
            let bin = bin_of(x[at], bounds, bins);
            if bin < bins {
                local.fetch_add(bin, 1);
            }
        }
    });
    group.each(|item| {
        for bin in (item.index()..bins).step_by(ITEMS) {
            let count = local.load(bin);
            if count > 0 {
                counts.fetch_add(bin, count as u64);
            }
        }
    });
}
