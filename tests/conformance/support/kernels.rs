//! The few kernels that most tests are written with, since each costs a compilation.

use anabranch::prelude::*;
use anabranch_kernels::ticks::mix;

#[kernel]
pub(crate) fn affine(factor: i32, amount: i32, x: &mut i32) {
    *x = factor * *x + amount;
}

#[kernel]
pub(crate) fn accumulate(factor: i32, x: &i32, sum: &mut i32) {
    *sum += factor * *x;
}

#[kernel]
pub(crate) fn add_element(index: usize, table: &[i32], sum: &mut i32) {
    *sum += table[index];
}

#[kernel]
pub(crate) fn spin(rounds: u32, state: &mut u32) {
    *state = mix(*state, rounds);
}
