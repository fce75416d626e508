//! Randomly generated kernels compute what rustc makes of the same text. `tests/differential` has
//! the generator, and says how to get other kernels.

use anabranch::Fault;
use anabranch::prelude::*;
use anabranch_differential::CASES;

use crate::support::{Targets, assert_fails, read};

/// Each share is a test of its own, so that they compile side by side.
fn check_share(share: usize) {
    for case in CASES.iter().skip(share).step_by(2) {
        Targets::backends().run(|rig| {
            case.check(|inputs| {
                let (input, output) = (Buffer::from(inputs.to_vec()), Buffer::zeroed(inputs.len()));
                let event = rig.queue.submit(|h| {
                    h.parallel_for(
                        inputs.len(),
                        (case.kernel)(h.read(&input), h.read_write(&output)),
                    );
                });
                if event.wait().is_ok() {
                    return Some(read(&output));
                }
                assert_fails!(event.wait(), ErrorKind::Fault(Fault::Division));
                None
            });
        });
    }
}

#[test]
fn the_even_kernels_agree_with_plain_rust() {
    check_share(0);
}

#[test]
fn the_odd_kernels_agree_with_plain_rust() {
    check_share(1);
}
