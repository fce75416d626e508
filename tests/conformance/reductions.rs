//! Reductions in `parallel_for`.

use std::ops::Range;

use anabranch::prelude::*;
use anabranch::{Fault, Pod, Zeroable};

use crate::batches::{WARM_UP_ROUNDS, batching_targets};
use crate::support::{Rig, Targets, assert_fails, assert_mentions, on_every_target, read};

/// Empty, within a warp, around a block, many blocks, and more blocks than a workspace has room for.
const LENGTHS: [usize; 8] = [0, 1, 31, 256, 257, 1000, 65_536, 1_200_007];

#[kernel]
fn survey(
    x: &mut i32,
    sum: Reduction<i64, Sum>,
    least: Reduction<i32, Min>,
    greatest: Reduction<f32, Max>,
    odd: Reduction<u8, Sum>,
) {
    sum.combine(*x as i64);
    least.combine(*x);
    greatest.combine(*x as f32);
    if *x % 2 != 0 {
        odd.combine(1);
    }
    *x += 1;
}

#[kernel]
fn total<T: Number>(x: &T, sum: Reduction<T, Sum>) {
    sum.combine(*x);
}

#[test]
fn several_reductions_and_own_writes_share_one_launch() {
    Targets::backends().run(|rig| {
        let (sum, least) = (Buffer::from(vec![7]), Buffer::from(vec![7]));
        let (greatest, odd) = (Buffer::from(vec![7.0]), Buffer::zeroed(1));
        for len in LENGTHS {
            let mut random = fastrand::Rng::with_seed(len as u64);
            let values: Vec<_> = (0..len).map(|_| random.i32(-1_000_000..1_000_000)).collect();
            let x = Buffer::from(values.clone());
            rig.queue.submit(|h| {
                let (sum, least, odd) = (h.write(&sum), h.write(&least), h.discard_write(&odd));
                h.parallel_for(len, survey(h.read_write(&x), sum, least, h.write(&greatest), odd));
            });
            let all = || values.iter().copied();
            assert_eq!(read(&sum), [all().map(i64::from).sum()], "{len}");
            assert_eq!(read(&least), [all().min().unwrap_or(i32::MAX)], "{len}");
            assert_eq!(read(&greatest), [all().max().map_or(f32::NEG_INFINITY, |it| it as f32)]);
            assert_eq!(read(&odd), [all().filter(|it| it % 2 != 0).count() as u8], "{len}");
            assert!(read(&x).into_iter().eq(all().map(|it| it + 1)), "{len}");
        }
    });
}

#[test]
fn each_item_counts_once_at_every_rank() {
    #[kernel]
    fn weigh<const N: usize>(id: Id<N>, sum: Reduction<u64, Sum>) {
        sum.combine((1 + id[0] + 3 * id[N - 1]) as u64);
    }
    fn check<const N: usize>(rig: &Rig, extent: [usize; N]) {
        let sum = Buffer::zeroed(1);
        rig.queue.submit(|h| h.parallel_for(extent, weigh::<N>(h.write(&sum))));
        let items = extent.iter().product::<usize>();
        let mean_times_two = 2 + extent[0].max(1) - 1 + 3 * (extent[N - 1].max(1) - 1);
        assert_eq!(read(&sum), [(items * mean_times_two / 2) as u64], "{extent:?}");
    }
    Targets::backends().run(|rig| {
        for extent in [[0, 5], [1, 1], [3, 5], [700, 3], [37, 700], [5000, 300]] {
            check(rig, extent);
        }
        for extent in [[2, 0, 2], [2, 3, 4], [5000, 2, 3], [20, 300, 260]] {
            check(rig, extent);
        }
    });
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, DeviceType)]
#[repr(C)]
struct Peak {
    value: f64,
    at: u64,
}

#[operator(identity = Peak { value: f64::NEG_INFINITY, at: u64::MAX })]
fn higher(a: Peak, b: Peak) -> Peak {
    if a.value > b.value || (a.value == b.value && a.at < b.at) { a } else { b }
}

#[test]
fn a_users_operator_reduces_structs() {
    #[kernel]
    fn find_peak(id: Id<1>, x: &f64, peak: Reduction<Peak, higher>) {
        peak.combine(Peak { value: *x, at: id[0] as u64 });
    }
    Targets::backends().run(|rig| {
        let x = Buffer::from((0..70_001).map(|at| f64::from(at % 30_011)).collect::<Vec<_>>());
        let peak = Buffer::zeroed(1);
        rig.queue.submit(|h| h.parallel_for(x.len(), find_peak(h.read(&x), h.write(&peak))));
        assert_eq!(read(&peak), [Peak { value: 30_010.0, at: 30_010 }]);
    });
}

#[test]
fn a_float_sum_has_the_same_bits_under_every_schedule_and_in_every_round() {
    let mut random = fastrand::Rng::with_seed(1);
    let values: Vec<_> = (0..50_001).map(|_| (random.f32() - 0.4) * 1e3).collect();
    let exact: f64 = values.iter().copied().map(f64::from).sum();
    let mut first_by_backend = Vec::new();
    Targets::all().for_each(|target| {
        let (rig, x, sums) = (Rig::new(target), Buffer::from(values.clone()), Buffer::zeroed(60));
        for round in 0..sums.len() {
            let sum = sums.slice(round..=round);
            let event =
                rig.queue.submit(|h| h.parallel_for(x.len(), total(h.read(&x), h.write(&sum))));
            // The runtime learns how long the launch takes, and then issues it otherwise.
            if round < 10 {
                event.wait().unwrap();
            }
        }
        let sums = read(&sums);
        first_by_backend.push((target.backend, sums[0]));
        let (_, first) = first_by_backend.iter().find(|(it, _)| *it == target.backend).unwrap();
        assert!(sums.iter().all(|sum| sum == first), "{first} and {sums:?}");
        assert!((f64::from(*first) / exact - 1.0).abs() < 1e-5, "{first} is not {exact}");
    });
}

#[test]
fn many_reductions_at_once_do_not_mix_whether_submitted_or_replayed() {
    on_every_target(|rig| {
        let inputs: Vec<_> = (0..80).map(|at| Buffer::from(vec![at; 3000 + 100 * at])).collect();
        let sums: Vec<_> = inputs.iter().map(|_| Buffer::zeroed(1)).collect();
        let submit = |queue: &Queue, part: Range<usize>| {
            for (x, sum) in inputs.iter().zip(&sums).take(part.end).skip(part.start) {
                queue.submit(|h| h.parallel_for(x.len(), total(h.read(x), h.write(sum))));
            }
        };
        let check = || {
            for (at, sum) in sums.iter().enumerate() {
                assert_eq!(
                    std::mem::take(&mut sum.host_write().unwrap()[0]),
                    at * (3000 + 100 * at)
                );
            }
        };
        for _ in 0..=WARM_UP_ROUNDS {
            submit(&rig.queue, 0..80);
            check();
        }
        // Graphs that run at once, and then others in the memory that they leave.
        for _ in 0..3 {
            let record =
                |at: usize| rig.queue.record(|queue| submit(queue, 40 * at..40 * at + 40)).unwrap();
            let graphs: Vec<_> = (0..2).map(record).collect();
            for _ in 0..3 {
                graphs.iter().for_each(|graph| drop(rig.queue.replay(graph)));
                check();
            }
        }
    });
}

#[test]
fn reductions_feed_each_other_in_replayed_graphs() {
    #[kernel]
    fn step(before: &[u32], x: &mut u32, after: Reduction<u32, Sum>) {
        *x = *x * 3 + before[0];
        after.combine(*x >> 3);
    }
    const LEN: u32 = 5000;
    batching_targets().run(|rig| {
        let mut expected: Vec<_> = (0..LEN).collect();
        let (x, sums) = (Buffer::from(expected.clone()), [(); 2].map(|()| Buffer::zeroed(1)));
        let mut sum = 0;
        for _ in 0..2 * WARM_UP_ROUNDS {
            let backlog = sums[0].host_write().unwrap();
            for task in 0..32 {
                let (before, after) = (&sums[task % 2], &sums[1 - task % 2]);
                rig.queue.submit(|h| {
                    h.parallel_for(x.len(), step(h.read(before), h.read_write(&x), h.write(after)));
                });
                expected.iter_mut().for_each(|x| *x = x.wrapping_mul(3).wrapping_add(sum));
                sum = expected.iter().fold(0, |sum, x| (x >> 3).wrapping_add(sum));
            }
            rig.runtime().queue().wait().unwrap();
            drop(backlog);
            assert_eq!(read(&sums[0]), [sum]);
        }
        assert!(rig.counters().graph_tasks > 0, "{:?}", rig.counters());
    });
}

#[test]
fn a_result_has_one_element_and_is_neither_moved_nor_zeroed() {
    Targets::backends().run(|rig| {
        let (x, sums) = (Buffer::from(vec![2; 1000]), Buffer::from(vec![5, 5]));
        let sum_into =
            |sum| rig.queue.submit(|h| h.parallel_for(1000, total(h.read(&x), h.write(sum))));
        let error = assert_fails!(sum_into(&sums).wait(), ErrorKind::LengthMismatch { .. });
        assert_mentions(error, &["total", "`sum`", "[2]", "[1]"]);
        assert_fails!(rig.queue.wait(), ErrorKind::LengthMismatch { .. });

        let sum = Buffer::from(vec![5]);
        rig.queue.submit(|h| _ = h.read(&x)).wait().unwrap();
        let before = rig.counters();
        sum_into(&sum).wait().unwrap();
        let counters = rig.counters().since(&before);
        assert_eq!((counters.launches, counters.bytes_uploaded), (1, 0), "{counters:?}");
        assert_eq!(read(&sum), [2000]);
    });
}

#[test]
fn a_fault_in_an_item_or_an_operator_fails_only_that_reduction() {
    #[operator(identity = 0)]
    fn fragile(a: u32, b: u32) -> u32 {
        (a + b) / (a + b != 3000) as u32
    }
    #[kernel]
    fn count(id: Id<1>, ones: &[u32], count: Reduction<u32, fragile>) {
        count.combine(ones[id[0]]);
    }
    #[kernel]
    fn gather(id: Id<1>, ones: &[u32], sum: Reduction<u32, Sum>) {
        sum.combine(ones[id[0]]);
    }
    Targets::backends().run(|rig| {
        let (ones, sum) = (Buffer::from(vec![1; 4000]), Buffer::zeroed(1));
        let count =
            |len| rig.queue.submit(|h| h.parallel_for(len, count(h.read(&ones), h.write(&sum))));
        let gather =
            |len| rig.queue.submit(|h| h.parallel_for(len, gather(h.read(&ones), h.write(&sum))));
        // A failure must leave its workspace empty, whichever stream it is on.
        for _ in 0..40 {
            assert_fails!(count(3000).wait(), ErrorKind::Fault(Fault::Division));
            assert_fails!(
                gather(4001).wait(),
                ErrorKind::Fault(Fault::OutOfBounds { index: 4000, .. })
            );
        }
        assert_fails!(sum.host_read(), ErrorKind::Fault(_));
        assert_fails!(rig.queue.wait(), ErrorKind::Fault(_));
        count(2999);
        assert_eq!(read(&sum), [2999]);
        gather(4000);
        assert_eq!(read(&sum), [4000]);
    });
}
