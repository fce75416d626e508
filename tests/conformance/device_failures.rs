//! Calls to the device fail, as the simulator is told to make them.

use anabranch::SimulatedCall;
use anabranch::prelude::*;

use crate::support::{Rig, Targets, assert_all, assert_fails, assert_mentions, eventually};

#[test]
fn a_rejected_launch_or_copy_fails_only_its_task() {
    for call in [SimulatedCall::Launch, SimulatedCall::Copy] {
        Targets::all().simulated().run(|rig| {
            let x = Buffer::from(vec![1; 4]);
            rig.simulator.fail(call, 0);
            rig.add(1, &x);
            let error = assert_fails!(rig.queue.wait(), ErrorKind::Device { .. });
            assert_eq!(error.task_name(), Some("affine"));
            assert_fails!(x.host_read(), ErrorKind::Device { .. });
            rig.fill(&x, 3);
            assert_all(&x, 3);
            rig.assert_works();
        });
    }
}

#[test]
fn a_rejected_upload_fails_its_readers_and_leaves_their_input_whole() {
    // The last is long enough for its launches to be cut into chunks.
    for len in [4, 100_000, 1_100_000] {
        Targets::all().simulated().run(|rig| {
            let x = Buffer::from(vec![7; len]);
            let sums = [(); 3].map(|()| Buffer::zeroed(len));
            let (backlog, stall) = (x.host_write().unwrap(), rig.simulator.stall("accumulate"));
            let readers = [&sums[0], &sums[1]].map(|sum| rig.accumulate(1, &x, sum));
            rig.runtime().queue().wait().unwrap();
            rig.simulator.fail(SimulatedCall::Copy, 0);
            drop(backlog);
            // This may be planned on the failed upload, or upload again while those still run.
            (0..100).for_each(|_| assert!(!readers[1].is_complete()));
            let late = rig.accumulate(1, &x, &sums[2]);
            (0..100).for_each(|_| assert!(!late.is_complete()));
            drop(stall);
            for (reader, sum) in readers.iter().zip(&sums) {
                assert_fails!(reader.wait(), ErrorKind::Device { .. });
                assert_fails!(sum.host_read(), ErrorKind::Device { .. });
            }
            if late.wait().is_ok() {
                assert_all(&sums[2], 7);
            }
            assert_fails!(rig.queue.wait(), ErrorKind::Device { .. });
            assert_all(&x, 7);
            rig.add(1, &x);
            assert_all(&x, 8);
        });
    }
}

#[test]
fn a_rejected_download_fails_only_the_read_that_needed_it() {
    Targets::all().simulated().run(|rig| {
        let x = Buffer::from(vec![1; 4]);
        rig.add(1, &x).wait().unwrap();
        rig.simulator.fail(SimulatedCall::Copy, 0);
        assert_fails!(x.host_read(), ErrorKind::Device { .. });
        assert_all(&x, 2);

        // A writer has already made the device's copy stale, so there is none to go back to.
        rig.add(1, &x).wait().unwrap();
        rig.simulator.fail(SimulatedCall::Copy, 0);
        assert_fails!(x.host_write(), ErrorKind::Device { .. });
        assert_fails!(x.host_read(), ErrorKind::Device { .. });
    });
}

#[test]
fn a_kernel_that_does_not_load_fails_its_task_and_is_tried_again() {
    Targets::all().simulated().run(|rig| {
        let x = Buffer::from(vec![1; 4]);
        rig.simulator.fail(SimulatedCall::Load, 0);
        rig.fill(&x, 2);
        assert_eq!(
            assert_fails!(rig.queue.wait(), ErrorKind::Device { .. }).task_name(),
            Some("fill")
        );
        x.clear_error().unwrap();
        assert_all(&x, 1);
        rig.assert_works();
        rig.fill(&x, 3);
        assert_all(&x, 3);
    });
}

#[test]
fn a_lost_context_fails_every_wait_poll_and_read() {
    Targets::all().simulated().run(|rig| {
        let (x, stall) = (Buffer::zeroed(4), rig.simulator.stall("affine"));
        let events: Vec<_> = (0..100).map(|_| rig.add(1, &x)).collect();
        rig.simulator.fail(SimulatedCall::Query, 0);
        eventually(|| events.iter().all(Event::is_complete));
        for result in
            events.iter().map(Event::wait).chain([x.host_read().map(drop), rig.queue.wait()])
        {
            assert_mentions(
                assert_fails!(result, ErrorKind::DeviceLost { .. }),
                &["affine", "lost"],
            );
        }
        drop(stall);
        assert_fails!(rig.fill(&x, 1).wait(), ErrorKind::DeviceLost { .. });
    });
}

/// Uses small, staged and chunked transfers. Each result is right or an error.
fn survives(rig: &Rig) -> bool {
    let mut all_right = true;
    for len in [100, 100_000, 1_100_000] {
        let (x, y) = (Buffer::from(vec![1; len]), Buffer::zeroed(len));
        rig.add(1, &x);
        rig.accumulate(3, &x, &y);
        rig.queue.submit(|h| h.host_task(h.write(&y), |y| y.iter_mut().for_each(|y| *y += 1)));
        rig.accumulate(1, &x, &y);
        for (buffer, expected) in [(x, 2), (y, 9)] {
            // A second read must not find stale data where the first found an error.
            for _ in 0..2 {
                let guard = buffer.host_read();
                assert!(guard.iter().flat_map(|guard| &**guard).all(|&value| value == expected));
                all_right &= guard.is_ok();
            }
        }
    }
    rig.queue.wait().is_ok() && all_right
}

#[test]
fn no_failing_call_leads_to_a_wrong_result_a_hang_or_a_leak() {
    use SimulatedCall::{Allocate, Copy, Launch, Query};
    Targets::backends().simulated().for_each(|target| {
        for call in [Allocate, Copy, Launch, Query] {
            let outcomes = (0..20).map(|successes| {
                let rig = Rig::new(target);
                // Twice, since a failed allocation is tried again.
                rig.simulator.fail(call, successes);
                rig.simulator.fail(call, successes + 1);
                let (survived, simulator) = (survives(&rig), rig.simulator.clone());
                drop(rig);
                eventually(|| simulator.live_bytes() == 0);
                survived
            });
            assert!(outcomes.filter(|survived| !survived).count() > 0, "{call:?} never failed");
        }
    });
}
