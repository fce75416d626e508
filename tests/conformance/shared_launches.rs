//! Dependent work within one launch: a small kernel with its copies, and merged launches in steps.

use std::sync::mpsc;

use anabranch::SimulatedCall;
use anabranch::prelude::*;

use crate::batches::{WARM_UP_ROUNDS, batching_targets};
use crate::support::{Rig, assert_fails, read};

#[kernel]
fn add_byte(index: usize, table: &[u8], x: &mut u8) {
    *x += table[index];
}

/// Each work-item reads what another block wrote in the step before.
#[kernel]
fn mirror1(id: Id<1>, overshoot: usize, from: &[i32], to: &mut i32) {
    *to = from[from.len() - 1 - id[0] + overshoot] + 1;
}

#[kernel]
fn mirror2(id: Id<2>, overshoot: usize, from: View<i32, 2>, to: &mut i32) {
    let [rows, columns] = from.extent();
    *to = from[[rows - 1 - id[0], columns - 1 - id[1] + overshoot]] + 1;
}

/// Lets go of `guard` once all that was submitted waits behind it, and counts what follows.
fn release<G>(rig: &Rig, guard: G, events: &[Event]) -> (Vec<Result<(), Error>>, Counters) {
    rig.runtime().queue().wait().unwrap();
    let before = rig.counters();
    drop(guard);
    (events.iter().map(Event::wait).collect(), rig.counters().since(&before))
}

/// The host writes `values`, a kernel adds `table[index]`, and a host task reads the sums.
fn round_trip(
    rig: &Rig,
    table: &Buffer<u8>,
    index: usize,
    x: &Buffer<u8>,
    values: &[u8],
) -> (Result<Vec<u8>, Error>, Counters) {
    let (mut guard, (sender, receiver)) = (x.host_write().unwrap(), mpsc::channel());
    guard.copy_from_slice(values);
    rig.queue.submit(|h| h.parallel_for(x.len(), add_byte(index, h.read(table), h.write(x))));
    let reader =
        rig.queue.submit(|h| h.host_task(h.read(x), move |x| sender.send(x.to_vec()).unwrap()));
    let (mut results, counters) = release(rig, guard, &[reader]);
    (results.remove(0).map(|()| receiver.recv().unwrap()), counters)
}

#[test]
fn a_small_kernel_takes_its_upload_and_download_along() {
    const LEN: usize = 8192;
    batching_targets().run(|rig| {
        let table = Buffer::from(vec![3]);
        // One block and several, at each alignment that the copies tell apart.
        for range in [0..1, 16..48, 4..104, 3..204, 32..4128, 8..1004, 5..7006] {
            for whole in [Buffer::zeroed(LEN), Buffer::pinned(&rig.queue, LEN).unwrap()] {
                let add_to_whole = || {
                    rig.queue.submit(|h| {
                        h.parallel_for(LEN, add_byte(0, h.read(&table), h.write(&whole)))
                    })
                };
                add_to_whole();
                let (mut expected, x) = (read(&whole), whole.slice(range.clone()));
                for round in 0..=WARM_UP_ROUNDS {
                    let values: Vec<_> =
                        range.clone().map(|at| (at % 200) as u8 + round as u8).collect();
                    let (sums, counters) = round_trip(rig, &table, 0, &x, &values);
                    expected.splice(range.clone(), values.iter().map(|value| value + 3));
                    assert_eq!(sums.unwrap(), expected[range.clone()], "{range:?}");
                    let bytes = range.len() as u64;
                    assert_eq!(
                        (counters.bytes_uploaded, counters.bytes_downloaded),
                        (bytes, bytes)
                    );
                    let rode = (counters.launches, counters.riding_copies) == (1, 2);
                    assert!(rode || round < WARM_UP_ROUNDS, "{range:?}: {counters:?}");
                }
                // The neighbours are untouched on the host, and then on the device.
                assert!(read(&whole) == expected, "{range:?}");
                add_to_whole();
                expected.iter_mut().for_each(|value| *value += 3);
                assert!(read(&whole) == expected, "{range:?}");
            }
        }
    });
}

#[test]
fn a_fault_between_riding_copies_fails_the_reader_and_nothing_later() {
    batching_targets().run(|rig| {
        let table = Buffer::from(vec![3]);
        for len in [7, 3001] {
            let run = |index| round_trip(rig, &table, index, &Buffer::zeroed(len), &vec![1; len]);
            (0..WARM_UP_ROUNDS).for_each(|_| drop(run(0).0.unwrap()));
            let (sums, counters) = run(1);
            assert_eq!(assert_fails!(sums, ErrorKind::Fault(_)).task_name(), Some("add_byte"));
            assert_eq!(counters.riding_copies, 2);
            assert_fails!(rig.queue.wait(), ErrorKind::Fault(_));
            assert_eq!(run(0).0.unwrap(), vec![4; len]);
        }
    });
}

#[test]
fn a_fault_in_a_rejected_round_trip_is_not_blamed_on_a_later_task() {
    batching_targets().simulated().run(|rig| {
        let table = Buffer::from(vec![1]);
        let run = |index| round_trip(rig, &table, index, &Buffer::zeroed(4), &[1; 4]).0;
        (0..WARM_UP_ROUNDS).for_each(|_| drop(run(0).unwrap()));
        rig.simulator.fail(SimulatedCall::Copy, 1);
        assert_fails!(run(1), ErrorKind::Device { .. });
        assert_fails!(rig.queue.wait(), ErrorKind::Device { .. });
        // Enough for a stream's serial numbers to come round.
        let x = Buffer::zeroed(4);
        for _ in 0..10_000 {
            let add =
                rig.queue.submit(|h| h.parallel_for(4, add_byte(0, h.read(&table), h.write(&x))));
            add.wait().unwrap();
        }
    });
}

/// Runs independent chains of `mirror`, in the last round with a fault in one's second step.
fn mirror_in_steps<const N: usize>(
    rig: &Rig,
    extent: [usize; N],
    mirror: impl for<'h> Fn(&Handler<'h>, usize, &Buffer<i32, N>, &Buffer<i32, N>),
) where
    [usize; N]: anabranch::Extent<N>,
{
    const CHAINS: usize = 4;
    const STEPS: usize = 4;
    let len = extent.iter().product::<usize>() as i32;
    let source = Buffer::from_vec(extent, vec![0; len as usize]).unwrap();
    let chains = [(); CHAINS].map(|()| [(); STEPS].map(|()| Buffer::zeroed(extent)));
    for round in 0..=WARM_UP_ROUNDS + 1 {
        let faulty = (round > WARM_UP_ROUNDS).then_some((2, 1));
        let mut guard = source.host_write().unwrap();
        let mut view = guard.view_mut();
        view.rows_mut().flatten().zip(100 * round..).for_each(|(slot, value)| *slot = value);
        let submit = |task: usize| {
            let (chain, step) = (task / STEPS, task % STEPS);
            rig.queue.submit(|h| {
                h.name(format!("chain {chain} step {step}"));
                let from = if step == 0 { &source } else { &chains[chain][step - 1] };
                mirror(h, usize::from(faulty == Some((chain, step))), from, &chains[chain][step]);
            })
        };
        let events: Vec<_> = (0..CHAINS * STEPS).map(submit).collect();
        let (results, counters) = release(rig, guard, &events);
        let merged = (counters.merged_launches, counters.merged_tasks) == (1, events.len() as u64);
        assert!(merged || round < WARM_UP_ROUNDS, "{extent:?}: {counters:?}");
        for (task, result) in results.into_iter().enumerate() {
            let (chain, step) = (task / STEPS, task % STEPS);
            if faulty.is_some_and(|faulty| faulty.0 == chain && faulty.1 <= step) {
                let error = assert_fails!(result, ErrorKind::Fault(_));
                assert_eq!(error.task_name(), Some("chain 2 step 1"));
                continue;
            }
            result.unwrap();
            let value =
                |at| 100 * round + step as i32 + if step % 2 == 0 { len - at } else { at + 1 };
            assert!(read(&chains[chain][step]).into_iter().eq((0..len).map(value)), "{extent:?}");
        }
    }
    assert_fails!(rig.queue.wait(), ErrorKind::Fault(_));
}

#[test]
fn the_steps_of_a_merged_launch_run_in_order_and_fail_by_their_own_names() {
    batching_targets().run(|rig| {
        for len in [5, 3001] {
            mirror_in_steps(rig, [len], |h, overshoot, from, to| {
                h.parallel_for(len, mirror1(overshoot, h.read(from), h.write(to)));
            });
        }
        for extent in [[3, 5], [37, 70]] {
            mirror_in_steps(rig, extent, |h, overshoot, from, to| {
                h.parallel_for(extent, mirror2(overshoot, h.read(from), h.write(to)));
            });
        }
    });
}
