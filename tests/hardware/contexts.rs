//! The runtime leaves the contexts and captures of other CUDA code in the process as it finds them.

use anabranch::cudarc::driver::{CudaContext, result, sys};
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

#[test]
fn a_capture_in_the_strictest_mode_and_the_runtime_do_not_disturb_each_other() {
    Targets::backends().gpus().alone().run(|rig| {
        let stream = CudaContext::new(rig.target.ordinal()).unwrap().new_stream().unwrap();
        rig.assert_works();

        stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        // This allocates both kinds of memory, and polls from this thread and from the dispatcher.
        let x = Buffer::from(vec![1; 1 << 22]);
        (0..100).for_each(|_| drop(rig.add(1, &x)));
        assert_all(&x, 101);
        // SAFETY: the stream is capturing, and the graph is destroyed unused.
        unsafe {
            let graph = result::stream::end_capture(stream.cu_stream()).unwrap();
            result::graph::destroy(graph).unwrap();
        }
        rig.assert_works();
    });
}
