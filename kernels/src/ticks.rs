//! Small integer kernels of adjustable length, whose results show the order in which they ran.
//!
//! `k` is the task's index, and `work` the number of rounds of [`mix`].

use anabranch::{device_fn, kernel};

/// Scrambles `x` in `work` rounds, each of which needs the one before.
#[device_fn]
pub fn mix(mut x: u32, work: u32) -> u32 {
    for _ in 0..work {
        x = (x ^ (x >> 7)) * 1_664_525 + 1;
    }
    x
}

/// Updates `o` from itself.
#[kernel]
pub fn tick1(k: u32, work: u32, o: &mut u32) {
    *o = mix(*o * 31 + k, work);
}

/// Updates `o` from itself and two inputs.
#[kernel]
pub fn tick3(k: u32, work: u32, o: &mut u32, a: &u32, b: &u32) {
    *o = mix(*o * 31 + *a * 7 + *b + k, work);
}

/// Sets `o` from three inputs.
#[kernel]
pub fn tick4(k: u32, work: u32, o: &mut u32, a: &u32, b: &u32, c: &u32) {
    *o = mix(*a * 31 + *b * 7 + *c + k, work);
}
