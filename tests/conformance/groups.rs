//! Work-groups: phases, local memory and collectives.

use anabranch::prelude::*;
use anabranch::{Fault, PerItem, SUB_GROUP_ITEMS};

use crate::batches::{WARM_UP_ROUNDS, batching_targets};
use crate::support::{
    Rig, Targets, assert_fails, assert_mentions, cpu_queue, on_every_target, read,
};

#[test]
fn items_know_their_places_at_rank_three() {
    #[kernel]
    fn locate(group: &mut Group<2, 3, 5>, place: &mut [usize; 5], spare: Reduction<usize, Sum>) {
        group.each(|item| {
            for axis in 0..3 {
                place[0] = place[0] * 100 + item.global_id(axis);
                place[1] = place[1] * 100 + item.local_id(axis);
                place[2] = place[2] * 100 + group.id(axis);
                place[3] = place[3] * 100 + group.groups(axis);
            }
            place[4] = item.index();
            spare.combine(!item.is_in_range() as usize);
        });
    }
    Targets::backends().run(|rig| {
        let (all, spare) = (Buffer::zeroed([4, 8, 12]), Buffer::zeroed(1));
        let places = all.slice([1..4, 0..7, 1..12]);
        rig.queue.submit(|h| h.parallel_for([3, 7, 11], locate(h.write(&places), h.write(&spare))));
        let digits = |a, b, c| (a * 100 + b) * 100 + c;
        for (at, place) in read(&places).into_iter().enumerate() {
            let (i, j, k) = (at / 77, at / 11 % 7, at % 11);
            let (local, index) = (digits(i % 2, j % 3, k % 5), i % 2 * 15 + j % 3 * 5 + k % 5);
            assert_eq!(place, [digits(i, j, k), local, digits(i / 2, j / 3, k / 5), 20_303, index]);
        }
        assert_eq!(read(&spare), [4 * 9 * 15 - 3 * 7 * 11]);
        assert_eq!(read(&all).iter().filter(|place| place[3] != 0).count(), places.len());
    });
}

/// NVRTC never finished compiling such a choice when it was a plain C++ assignment.
#[test]
fn whole_arrays_and_tuples_can_be_chosen_at_rank_two() {
    #[kernel]
    fn shift(id: Id<2>, from: View<[f32; 4], 2>, to: &mut [f32; 4]) {
        let left = [id[0], id[1] - 1];
        let (row, ends) = if id[1] > 0 { (from[left], (1.0, 2.0)) } else { ([0.0; 4], (0.0, 0.0)) };
        *to = if id[0] > 0 { row } else { [ends.0, row[1], row[2], ends.1] };
    }
    Targets::backends().run(|rig| {
        let (from, to) =
            (Buffer::from_vec([2, 2], vec![[7.0; 4]; 4]).unwrap(), Buffer::zeroed([2, 2]));
        rig.queue.submit(|h| h.parallel_for([2, 2], shift(h.read(&from), h.write(&to))));
        assert_eq!(read(&to), [[0.0; 4], [1.0, 7.0, 7.0, 2.0], [0.0; 4], [7.0; 4]]);
    });
}

#[kernel]
fn collect<const ITEMS: usize>(group: &mut Group<ITEMS>, x: &i32, results: &mut [i32; 8]) {
    let values = group.each(|_| *x);
    let (total, last) = (group.reduce::<Sum>(values), group.broadcast(values, ITEMS - 1));
    let (inclusive, exclusive) =
        (group.inclusive_scan::<Max>(values), group.exclusive_scan::<Sum>(values));
    let (least, first) =
        (group.sub_group_reduce::<Min>(values), group.sub_group_broadcast(values, 0));
    let through = group.sub_group_inclusive_scan::<Sum>(values);
    let before = group.sub_group_exclusive_scan::<Max>(values);
    group.each(|it| {
        *results = [
            total,
            last,
            inclusive[it],
            exclusive[it],
            least[it],
            first[it],
            through[it],
            before[it],
        ];
    });
}

#[test]
fn collectives_agree_with_plain_rust_for_groups_of_any_size() {
    fn check<const ITEMS: usize>(rig: &Rig) {
        let (mut random, len) = (fastrand::Rng::with_seed(ITEMS as u64), 3 * ITEMS - ITEMS / 3);
        let mut values: Vec<_> = (0..len).map(|_| random.i32(-1000..1000)).collect();
        let (x, results) = (Buffer::from(values.clone()), Buffer::zeroed(len));
        rig.queue.submit(|h| {
            h.parallel_for(len, collect::<ITEMS>(h.read(&x), h.discard_write(&results)))
        });
        values.resize(3 * ITEMS, 0);
        let sum = |values: &[i32]| values.iter().sum::<i32>();
        let max = |values: &[i32]| values.iter().copied().max().unwrap_or(i32::MIN);
        for (at, found) in read(&results).into_iter().enumerate() {
            let (group, index) = (&values[at / ITEMS * ITEMS..][..ITEMS], at % ITEMS);
            let lanes = group.chunks(SUB_GROUP_ITEMS).nth(index / SUB_GROUP_ITEMS).unwrap();
            let lane = index % SUB_GROUP_ITEMS;
            let whole = [sum(group), group[ITEMS - 1], max(&group[..=index]), sum(&group[..index])];
            let least = *lanes.iter().min().unwrap();
            let part = [least, lanes[0], sum(&lanes[..=lane]), max(&lanes[..lane])];
            assert_eq!(found[..], [whole, part].concat(), "item {at} in groups of {ITEMS}");
        }
    }
    Targets::backends().run(|rig| {
        check::<1>(rig);
        check::<7>(rig);
        check::<32>(rig);
        check::<100>(rig);
        check::<1024>(rig);
    });
}

#[test]
fn float_collectives_have_the_same_bits_on_every_back_end() {
    #[kernel]
    fn sums(group: &mut Group<200>, x: &f32, results: &mut [f32; 2]) {
        let values = group.each(|_| *x);
        let (total, before) = (group.reduce::<Sum>(values), group.exclusive_scan::<Sum>(values));
        group.each(|item| *results = [total, before[item]]);
    }
    let run = |queue: &Queue| {
        let mut random = fastrand::Rng::with_seed(1);
        let x = Buffer::from((0..1000).map(|_| random.f32() - 0.3).collect::<Vec<_>>());
        let results = Buffer::zeroed(1000);
        queue.submit(|h| h.parallel_for(1000, sums(h.read(&x), h.write(&results))));
        read(&results)
    };
    let on_the_cpu = run(&cpu_queue());
    Targets::backends().run(|rig| assert!(run(&rig.queue) == on_the_cpu));
}

#[test]
fn collectives_and_reductions_take_arrays_at_rank_two() {
    #[operator(identity = [u16::MAX, 0, 0])]
    fn summary(a: [u16; 3], b: [u16; 3]) -> [u16; 3] {
        [a[0].min(b[0]), a[1].max(b[1]), a[2] + b[2]]
    }
    #[kernel]
    fn summarise(group: &mut Group<5, 10>, x: &mut [u16; 3], all: Reduction<[u16; 3], summary>) {
        let values = group.each(|item| [item.index() as u16 + 1; 3]);
        let before = group.exclusive_scan::<summary>(values);
        all.combine(group.reduce::<summary>(values));
        group.each(|item| *x = before[item]);
    }
    Targets::backends().run(|rig| {
        let (x, all) = (Buffer::zeroed([15, 10]), Buffer::zeroed(1));
        rig.queue.submit(|h| h.parallel_for([15, 10], summarise(h.write(&x), h.write(&all))));
        let before = |n: u16| if n == 0 { [u16::MAX, 0, 0] } else { [1, n, n * (n + 1) / 2] };
        assert!(read(&x).into_iter().eq((0..150).map(|at| before(at % 50))));
        assert_eq!(read(&all), [[1, 50, 3 * 1275]]);
    });
}

/// A tree reduction, as one would write it with barriers.
#[device_fn]
fn tree_sum<const ITEMS: usize>(group: &mut Group<ITEMS>, mut sums: PerItem<u32>) -> u32 {
    let mut half = ITEMS / 2;
    while half > 0 {
        let all = group.share(sums);
        sums = group.each(|item| {
            if item.index() >= half {
                return 0;
            }
            sums[item] + all[item.index() + half]
        });
        half /= 2;
    }
    group.broadcast(sums, 0)
}

#[kernel]
fn add_group_sum(group: &mut Group<64>, x: &mut u32) {
    let values = group.each(|_| *x);
    let sum = tree_sum(group, values);
    group.each(|item| *x = (*x ^ sum) + item.index() as u32);
}

#[test]
fn group_kernels_are_merged_and_replayed_like_any_other() {
    for chains in [1, 16] {
        batching_targets().run(|rig| {
            let mut expected: Vec<_> = (0..150).collect();
            let xs: Vec<_> = (0..chains).map(|_| Buffer::from(expected.clone())).collect();
            let gate = Buffer::from(vec![0]);
            for _ in 0..2 * WARM_UP_ROUNDS {
                let backlog = gate.host_write().unwrap();
                for _ in 0..32 / chains {
                    for x in &xs {
                        rig.queue.submit(|h| {
                            h.read(&gate);
                            h.parallel_for(x.len(), add_group_sum(h.read_write(x)));
                        });
                    }
                    for group in expected.chunks_mut(64) {
                        let sum = group.iter().fold(0, |sum: u32, x| sum.wrapping_add(*x));
                        group
                            .iter_mut()
                            .zip(0..)
                            .for_each(|(x, at)| *x = (*x ^ sum).wrapping_add(at));
                    }
                }
                rig.runtime().queue().wait().unwrap();
                drop(backlog);
                rig.queue.wait().unwrap();
            }
            xs.iter().for_each(|x| assert_eq!(read(x), expected));
            let counters = rig.counters();
            let batched = if chains == 1 { counters.graph_tasks } else { counters.merged_tasks };
            assert!(batched > 0, "{counters:?}");
        });
    }
}

#[test]
fn a_large_upload_does_not_cut_a_group_in_two() {
    #[kernel]
    fn add_first(group: &mut Group<1000>, x: &mut u32) {
        let values = group.each(|_| *x);
        let first = group.broadcast(values, 0) + group.id(0) as u32;
        group.each(|_| *x -= first);
    }
    Targets::backends().run(|rig| {
        let x = Buffer::from((0..2_000_000).collect::<Vec<_>>());
        rig.queue.submit(|h| h.parallel_for(x.len(), add_first(h.read_write(&x))));
        let expected = (0..2_000_000u32).map(|at| (at % 1000).wrapping_sub(at / 1000));
        assert!(read(&x).into_iter().eq(expected));
    });
}

#[test]
fn local_memory_starts_as_zeros_and_effects_between_phases_happen_once() {
    #[kernel]
    fn tally(group: &mut Group<20>, tickets: Atomic<u32>, x: &mut u32, total: Reduction<u32, Sum>) {
        let ticket = tickets.fetch_add(0, 1);
        for round in 0..3 {
            let (odd, count) = (group.local::<u32>(2 * 20), group.local_atomics::<u32>(1));
            group.each(|item| {
                count.fetch_add(0, 1);
                // SAFETY: each item has another index.
                unsafe { odd.write(2 * item.index() + 1, odd[2 * item.index() + 1] + round) }
            });
            let items = count.load(0);
            group.each(|item| *x += items + odd[odd.len() - 1 - item.index()]);
        }
        total.combine(ticket);
    }
    on_every_target(|rig| {
        // More groups than a reduction has blocks.
        let (groups, tickets, total) = (5000, Buffer::zeroed(1), Buffer::zeroed(1));
        let x = Buffer::from(vec![7; 20 * groups]);
        rig.queue.submit(|h| {
            h.parallel_for(x.len(), tally(h.write(&tickets), h.discard_write(&x), h.write(&total)));
        });
        assert!(read(&x).chunks(2).all(|pair| pair == [63, 60]));
        assert_eq!([read(&tickets), read(&total)], [[5000], [5000 * 4999 / 2]]);
    });
}

#[test]
fn a_fault_stops_the_whole_group_and_leaves_the_device_usable() {
    #[operator(identity = 0)]
    fn fragile(a: usize, b: usize) -> usize {
        (a + b) / (a + b < 1000) as usize
    }
    #[kernel]
    fn stumble(group: &mut Group<96>, at: [usize; 4], table: &[usize], x: &mut usize) {
        let values = group.each(|item| table[if item.index() == 40 { at[0] } else { 0 }]);
        let shared = group.share(values);
        // Going on after the fault, with a zero for that item, would never end.
        while shared[40] == 0 {}
        let chosen = shared[at[1]] + group.broadcast(values, at[2]);
        let weights = group.each(|item| if item.index() == 70 { at[3] } else { 1 });
        let sums = group.inclusive_scan::<fragile>(weights);
        group.each(|item| *x = chosen + sums[item]);
    }
    Targets::backends().run(|rig| {
        let (table, x) = (Buffer::from(vec![5]), Buffer::zeroed(960));
        let run = |at| {
            rig.queue
                .submit(|h| h.parallel_for(960, stumble(at, h.read(&table), h.discard_write(&x))));
            rig.queue.wait()
        };
        for (at, fault) in [
            ([1, 0, 0, 1], Fault::OutOfBounds { index: 1, len: 1 }),
            ([0, 96, 0, 1], Fault::OutOfBounds { index: 96, len: 96 }),
            ([0, 0, 97, 1], Fault::OutOfBounds { index: 97, len: 96 }),
            ([0, 0, 0, 920], Fault::Division),
        ] {
            assert_eq!(*run(at).unwrap_err().kind(), ErrorKind::Fault(fault));
        }
        run([0, 0, 0, 1]).unwrap();
        assert!(read(&x).into_iter().eq((0..960).map(|at| 11 + at % 96)));
    });
}

#[test]
fn too_many_items_or_too_much_local_memory_are_refused_by_name() {
    #[kernel]
    fn greedy(group: &mut Group<32>, x: &mut u8) {
        let (first, second) = (group.local::<u64>(4096), group.local::<u64>(4096));
        group.each(|item| *x = (first[item.index()] + second[item.index()]) as u8);
    }
    #[kernel]
    fn crowded(group: &mut Group<32, 64>, x: &mut u8) {
        group.each(|_| *x = 1);
    }
    Targets::backends().run(|rig| {
        let x = Buffer::zeroed([64, 64]);
        rig.queue.submit(|h| h.parallel_for([64, 64], crowded(h.write(&x))));
        let error = assert_fails!(rig.queue.wait(), ErrorKind::Limit { .. });
        assert_mentions(error, &["`crowded`", "2048 work-items in a group", "limit of 1024"]);
        rig.queue.submit(|h| h.parallel_for(1, greedy(h.write(&Buffer::zeroed(1)))));
        let error = assert_fails!(rig.queue.wait(), ErrorKind::Limit { .. });
        assert_mentions(error, &["`greedy`", "65536 bytes of local memory"]);
        rig.assert_works();
    });
}
