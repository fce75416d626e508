//! Random kernels, and what rustc makes of the same text with overflow checks off.
//!
//! `generator/` writes them at build time. This crate's test runs their CUDA source as host C++, and
//! the conformance suite runs them on every back end.

use std::panic;

use anabranch::{KernelCall, ReadAccessor, WriteAccessor, device_fn};

#[allow(warnings, arithmetic_overflow, unconditional_panic, clippy::all)]
mod generated {
    use anabranch::prelude::*;

    use super::{Case, Words, bits, mix};

    include!(concat!(env!("OUT_DIR"), "/cases.rs"));
}

/// What a work-item reads, and what it writes. The output starts as zeros.
pub type Words = [u64; generated::WORDS];

/// Every generated kernel.
pub const CASES: &[Case] = generated::CASES;

const INPUTS: usize = 200;

/// One body, as a kernel and as plain Rust.
pub struct Case {
    /// Takes the inputs and the outputs.
    pub kernel: for<'h> fn(ReadAccessor<'h, Words>, WriteAccessor<'h, Words>) -> KernelCall<'h, 1>,
    seed: u64,
    body: &'static str,
    plain: fn(&Words, &mut Words),
}

/// The bits of a float, with all NaNs alike.
#[device_fn]
fn bits(x: f64) -> u64 {
    if x.is_nan() { 1 } else { x.to_bits() }
}

/// The value itself, if it is the first in its word of the output.
#[device_fn]
fn mix(value: u64, earlier: u64) -> u64 {
    earlier * 0x9e37_79b9_7f4a_7c15 + value
}

impl Case {
    /// Panics unless `launch` agrees with plain Rust. It runs the kernel on some inputs, and gives
    /// the outputs, or `None` after a fault of division.
    pub fn check(&self, mut launch: impl FnMut(&[Words]) -> Option<Vec<Words>>) {
        let mut rng = fastrand::Rng::with_seed(self.seed);
        let (mut inputs, mut expected, mut faulting) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..INPUTS {
            let input = std::array::from_fn(|_| word(&mut rng));
            match panic::catch_unwind(|| self.run_plain(&input)) {
                Ok(output) => {
                    inputs.push(input);
                    expected.push(output);
                }
                Err(_) => faulting.push(input),
            }
        }
        let Self { seed, body, .. } = self;
        let kernel = format!("ANABRANCH_KERNEL_SEED={seed}");
        assert!(inputs.len() > INPUTS / 4, "{kernel} faults too often to test much:\n{body}");
        let actual = launch(&inputs).unwrap_or_else(|| panic!("{kernel} faults:\n{body}"));
        assert_eq!(actual.len(), expected.len());
        for ((input, actual), expected) in inputs.iter().zip(actual).zip(expected) {
            if let Some(at) = (0..actual.len()).find(|&at| actual[at] != expected[at]) {
                let (actual, expected) = (actual[at], expected[at]);
                panic!(
                    "{kernel}: out[{at}] is {actual:#x}, not {expected:#x}, for {input:x?} in\n{body}"
                );
            }
        }
        for input in faulting.iter().take(2) {
            assert!(launch(&[*input]).is_none(), "{kernel} must fault for {input:x?} in\n{body}");
        }
    }

    fn run_plain(&self, input: &Words) -> Words {
        let mut output = [0; generated::WORDS];
        (self.plain)(input, &mut output);
        output
    }
}

/// Often small, or next to a power of two.
fn word(rng: &mut fastrand::Rng) -> u64 {
    let power = 1u64 << rng.choice([0, 7, 8, 15, 16, 24, 31, 32, 53, 63]).unwrap();
    match rng.u32(..4) {
        0 => rng.i64(-9..70) as u64,
        1 => (power + rng.u64(..3) - 1).wrapping_mul(rng.choice([1, u64::MAX]).unwrap()),
        _ => rng.u64(..),
    }
}
