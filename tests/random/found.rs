//! What random programs have found, written out so that it does not depend on their seeds.

use anabranch::prelude::*;
use anabranch::{SimulatedCall, Simulator};

use crate::support::foreign::{Layout, blend_kernel};
use crate::support::{Rig, Targets, assert_all, assert_fails};

#[test]
fn a_launch_that_was_recorded_in_order_is_cut_to_fit() {
    Targets::backends().with_device_memory().for_each(|target| {
        let rig = Rig::with(target, Runtime::builder().device_memory_limit(8_000));
        let queue = rig.queue_builder().in_order(true).build().unwrap();
        let x = Buffer::from(vec![1; 3_000]);
        let graph = queue.record(|queue| drop(queue.fill(&x, 2))).unwrap();
        queue.replay(&graph).wait().unwrap();
        assert_all(&x, 2);
    });
}

#[test]
fn a_task_may_have_to_evict_the_whole_buffer_of_which_it_uses_a_part() {
    Targets::backends().with_device_memory().for_each(|target| {
        let rig = Rig::with(target, Runtime::builder().device_memory_limit(16 << 10));
        let (x, sum) = (Buffer::from(vec![1; 3_000]), Buffer::from(vec![1; 1_500]));
        rig.queue.prefetch(&x).wait().unwrap();

        rig.accumulate(2, &x.slice(0..1_500), &sum).wait().unwrap();
        assert_all(&sum, 3);
    });
}

#[test]
fn a_foreign_kernel_whose_only_gpu_is_lost_fails_beside_the_cpu() {
    let simulator = Simulator::new(0);
    let devices = [Device::simulated(&simulator), Device::cpu()];
    let runtime = Runtime::builder().devices(devices).build().unwrap();
    let (queue, gpu) = (runtime.queue(), runtime.only([0]).unwrap().queue());
    let (kernel, [x, y]) = (blend_kernel(&queue), [(); 2].map(|()| Buffer::<u32>::zeroed(4)));
    simulator.lose_context(SimulatedCall::Launch, 0);
    assert_fails!(gpu.fill(&Buffer::zeroed(4), 1).wait(), ErrorKind::DeviceLost { .. });

    let layout = Layout::new([4], [1], [1]);
    let launch = queue.submit(|h| {
        // SAFETY: the layout is that of the operands.
        unsafe { h.launch(&kernel, layout.config(), (0u32, layout, h.read(&x), h.write(&y))) }
            .on_cpu(|_| Ok(()));
    });
    assert_fails!(launch.wait(), ErrorKind::DeviceLost { .. });
}
