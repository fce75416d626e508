//! A kernel traps, which breaks the context for the rest of the process.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anabranch::prelude::*;
use anabranch::{ForeignKernel, LaunchConfig};

use crate::support::kernels::affine;
use crate::support::{Child, Targets, assert_fails, assert_mentions, eventually, is_child};

#[test]
fn everything_behind_a_trap_fails_and_says_that_the_context_is_lost() {
    if is_child() {
        return trap_with_100_tasks_behind();
    }
    Targets::backends().gpus().for_each(|target| {
        for schedule in ["auto", "streams", "serial"] {
            Child::on(target.backend).env("ANABRANCH_SCHEDULE", schedule).exits_with(0);
        }
    });
}

fn trap_with_100_tasks_behind() {
    static HOST_TASK_RAN: AtomicBool = AtomicBool::new(false);
    let (queue, x) = (Queue::new().unwrap(), Buffer::from(vec![0; 4]));
    let add = |x: &Buffer<i32>| queue.submit(|h| h.parallel_for(4, affine(1, 1, h.write(x))));
    let source = "__global__ void give_up() { __trap(); }";
    let give_up = ForeignKernel::from_source(&queue, source, "give_up").unwrap();
    let (saved, unsaved) = (Buffer::from(vec![1; 4]), Buffer::from(vec![1; 4]));
    Event::wait_all(&[add(&saved), add(&unsaved)]).unwrap();
    drop(saved.host_read().unwrap());

    // The guard has all of them submitted before the trap runs.
    let backlog = x.host_write().unwrap();
    let trap = queue.submit(|h| {
        h.write(&x);
        // SAFETY: it touches nothing.
        unsafe { h.launch(&give_up, LaunchConfig::for_num_elems(1), ()) };
    });
    let mut behind: Vec<_> = (0..100).map(|_| add(&x)).collect();
    behind.push(queue.submit(|h| {
        h.host_task(h.read(&x), |_| HOST_TASK_RAN.store(true, Ordering::SeqCst));
    }));
    drop(backlog);

    eventually(|| behind.iter().all(Event::is_complete));
    let lost = |result: Result<(), Error>| assert_fails!(result, ErrorKind::DeviceLost { .. });
    assert_mentions(lost(trap.wait()), &["`give_up`", file!(), "context is lost"]);
    for event in &behind {
        assert!(lost(event.wait()).task_name().is_some());
        lost(event.wait_timeout(Duration::ZERO).map(drop));
        lost(pollster::block_on(event.into_future()));
    }
    assert_mentions(lost(queue.wait()), &["`give_up`"]);
    assert!(!HOST_TASK_RAN.load(Ordering::SeqCst));

    // What the host has is still there, and what only the device had is not made up.
    assert_eq!(*saved.host_read().unwrap(), [2; 4]);
    lost(x.host_read().map(drop));
    lost(unsaved.host_read().map(drop));
    lost(add(&Buffer::zeroed(4)).wait());
    lost(queue.malloc_host::<i32, 1>(1 << 24).map(drop));
    let fresh = Runtime::builder().build();
    lost(fresh.and_then(|runtime| runtime.queue().fill(&Buffer::zeroed(4), 1).wait()));
}
