//! `submit` holds back for device work, and never for a guard or a host task.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use anabranch::prelude::*;

use crate::support::{Gate, Rig, Targets, assert_all, eventually};

/// Repeats `step` behind a kernel that does not end, and checks how far that gets. Each step adds 1
/// to the buffer.
fn assert_held_back(after: usize, before: usize, step: impl Fn(&Rig, &Buffer<i32>) + Sync) {
    Targets::backends().simulated().run(|rig| {
        let (x, steps) = (Buffer::zeroed(1), AtomicUsize::new(0));
        rig.assert_works();
        thread::scope(|scope| {
            let _stall = rig.simulator.stall("spin");
            let (delay, _) = rig.spin(1);
            rig.queue.submit(|h| {
                h.read(&delay);
                h.fill(h.write(&x), 0);
            });
            scope.spawn(|| {
                for _ in 0..before {
                    step(rig, &x);
                    steps.fetch_add(1, SeqCst);
                }
            });
            eventually(|| steps.load(SeqCst) >= after);
            // Long enough for the rest, if nothing held it back.
            thread::sleep(Duration::from_millis(200));
            assert!(steps.load(SeqCst) < before, "submit was never held back");
        });
        assert_all(&x, before as i32);
    });
}

#[test]
fn submit_holds_back_while_the_device_is_full() {
    assert_held_back(1024, 4096 + 2048 + 1, |rig, x| _ = rig.add(1, x));
}

#[test]
fn submit_holds_back_for_device_work_behind_a_barrier_too() {
    assert_held_back(16_000 / 2, 20_000 / 2, |rig, x| {
        rig.queue.barrier();
        rig.add(1, x);
    });
}

#[test]
fn submit_holds_back_while_much_dropped_memory_waits_for_the_device() {
    assert_held_back(5, 6, |rig, x| {
        // Its pages are never touched.
        let temporary = Buffer::<u8>::zeroed(300 << 20);
        rig.queue.submit(|h| h.host_task((h.read(&temporary), h.write(x)), |(_, x)| x[0] += 1));
    });
}

#[test]
fn no_backlog_holds_submit_back_while_a_guard_or_a_host_task_is_in_its_way() {
    Targets::backends().run(|rig| {
        let x = Buffer::zeroed(1);
        let pile_up = || {
            for _ in 0..8 {
                let temporary = Buffer::<u8>::zeroed(300 << 20);
                rig.queue.submit(|h| h.host_task((h.read(&temporary), h.write(&x)), |_| ()));
            }
            (0..20_000).for_each(|_| _ = rig.add(1, &x));
        };
        // The gate starts only after the kernel, when the backlog has begun.
        rig.slowly(|h| h.fill(h.write(&x), 0));
        let gate = Gate::before_filling(&rig.queue, &x, 0);
        pile_up();
        gate.open();
        let guard = x.host_read().unwrap();
        pile_up();
        drop(guard);
        assert_all(&x, 40_000);
    });
}
