//! The runtime leaves the CUDA context of a calling thread as it finds it.

use anabranch::cudarc::driver::{CudaContext, result};
use anabranch::prelude::*;

use crate::support::foreign::blend_kernel;
use crate::support::{Rig, Targets, assert_all};

#[test]
fn a_thread_keeps_its_own_context_through_every_kind_of_call() {
    Targets::all().gpus().alone().for_each(|target| {
        let own = CudaContext::new_non_primary(target.ordinal(), 0).unwrap();
        own.bind_to_thread().unwrap();
        let check = |step: &str| {
            assert_eq!(result::ctx::get_current().unwrap(), Some(own.cu_ctx()), "after {step}");
        };
        let rig = Rig::new(target);
        check("opening the device");
        let (x, pinned) = (Buffer::from(vec![1; 1 << 20]), rig.queue.malloc_host(1 << 20).unwrap());
        check("pinning memory");
        blend_kernel(&rig.queue);
        check("loading a foreign kernel");
        let event = rig.add(1, &x);
        check("a submit");
        event.status();
        check("a poll");
        let record = |queue: &Queue| (0..40).for_each(|_| drop(queue.fill(&x.slice(..8), 2)));
        let graph = rig.queue.record(record).unwrap();
        (0..3).for_each(|_| rig.queue.replay(&graph).wait().unwrap());
        check("replays");
        rig.queue.memcpy(&pinned, &x);
        assert_all(&pinned, 2);
        check("a read");
    });
}
