//! The recorded graph says why each task follows another. `tests/dumps` has the rest.

use anabranch::Hazard;
use anabranch::prelude::*;

use crate::support::kernels::affine;
use crate::support::{Rig, Targets, assert_all};

/// A program with each kind of hazard. `after_each` sets its pace.
fn submit_hazards(queue: &Queue, after_each: impl Fn(Event)) {
    let [x, y] = ["x", "y"].map(|name| Buffer::from(vec![1; 8]).named(name));
    let named = |name: &'static str, describe: &dyn Fn(&Handler<'_>)| {
        after_each(queue.submit(|h| {
            h.name(name);
            describe(h);
        }));
    };
    named("produce", &|h| h.parallel_for(8, affine(1, 1, h.write(&x))));
    named("consume", &|h| h.copy(h.read(&x.slice(2..6)), h.write(&y.slice(..4))));
    named("recycle", &|h| h.fill(h.write(&x.slice(4..6)), 0));
    named("replace", &|h| h.host_task(h.discard_write(&y), |y| y.fill(5)));
    assert_all(&y, 5);
    assert_all(&x.slice(..4), 2);
    queue.wait().unwrap();
}

#[test]
fn each_edge_has_its_hazard_buffer_and_range_whatever_the_timing() {
    Targets::all().for_each(|target| {
        for waits in [false, true] {
            let rig = Rig::traced(target);
            submit_hazards(&rig.queue, |event| assert!(!waits || event.wait().is_ok()));
            let steps = rig.steps();
            assert_eq!(
                steps.hazards("produce", "consume"),
                [(Hazard::ReadAfterWrite, "x[2..6]".into())]
            );
            assert_eq!(
                steps.hazards("consume", "recycle"),
                [(Hazard::WriteAfterRead, "x[4..6]".into())]
            );
            assert_eq!(
                steps.hazards("consume", "replace"),
                [(Hazard::WriteAfterWrite, "y[0..4]".into())]
            );
            assert!(!steps.precedes("recycle", "replace"));
        }
    });
}
