//! The CUDA source of each generated kernel, built as host C++, agrees with plain Rust.

#[path = "../../../runtime/src/kernel/tests/host_program.rs"]
mod host_program;

use anabranch::prelude::*;
use anabranch_differential::{CASES, Case};

use self::host_program::HostProgram;

/// The code with which a program reports a fault of division.
const DIVISION: u32 = 2;

fn cuda_source(queue: &Queue, case: &Case) -> String {
    let (input, output, mut source) = (Buffer::zeroed(0), Buffer::zeroed(0), String::new());
    queue.submit(|h| {
        let call = (case.kernel)(h.read(&input), h.write(&output));
        source = call.cuda_source();
        h.parallel_for(0, call);
    });
    source
}

#[test]
fn the_emitted_source_means_what_rustc_makes_of_the_text() {
    let queue = Queue::new().unwrap();
    for case in CASES {
        let program = HostProgram::build(&cuda_source(&queue, case));
        case.check(|inputs| {
            let mut outputs = vec![[0; _]; inputs.len()];
            let (from, to) = (inputs.as_ptr() as u64, outputs.as_mut_ptr() as u64);
            // SAFETY: a record is a tag, an origin, the extent and the address of each accessor.
            let (code, _) = unsafe { program.launch(&[0, 0, inputs.len() as u64, from, to]) };
            assert!(matches!(code, 0 | DIVISION), "fault {code}");
            (code == 0).then_some(outputs)
        });
    }
}
