//! Broadcasts and all-reduces.

use anabranch::prelude::*;

use crate::gate::Gate;
use crate::job::{LENGTHS, add, on_ranks, pattern};

#[test]
fn a_broadcast_from_any_root_reaches_every_rank() {
    on_ranks(&[1, 2, 3, 4], |rank| {
        for (root, len) in (0..rank.size).flat_map(|root| [0, 1, 5000].map(|len| (root, len))) {
            let x = Buffer::from(pattern(rank.me, len));
            rank.queue.parallel_for(len, |h| add(1000, h.read_write(&x)));
            rank.broadcast(&x, root);
            rank.queue.parallel_for(len, |h| add(1000, h.read_write(&x)));
            assert_eq!(x.into_vec().unwrap(), pattern(root + 2, len));
        }
        rank.queue.wait().unwrap();
    });
}

#[test]
fn the_root_of_a_broadcast_only_reads() {
    on_ranks(&[2], |rank| {
        let x = Buffer::from(pattern(rank.me, 3));
        let reader = (rank.me == 0).then(|| x.host_read().unwrap());
        rank.broadcast(&x, 0).wait().unwrap();
        drop(reader);
        assert_eq!(x.into_vec().unwrap(), pattern(0, 3));
    });
}

#[test]
fn a_discarded_range_contributes_zeros() {
    on_ranks(&[2], |rank| {
        let (x, y) = (Buffer::from(vec![7; 3]), Buffer::from(vec![7; 3]));
        rank.queue.submit(|h| h.all_reduce::<Sum, _, _>(&rank.world, h.discard_write(&x)));
        rank.queue.submit(|h| h.broadcast(&rank.world, h.discard_write(&y), 1));
        assert_eq!([x, y].map(|x| x.into_vec().unwrap()), [[0; 3]; 2]);
    });
}

#[operator(identity = [i32::MAX, i32::MIN])]
fn bounds(a: [i32; 2], b: [i32; 2]) -> [i32; 2] {
    [a[0].min(b[0]), a[1].max(b[1])]
}

#[test]
fn an_all_reduce_combines_every_rank_with_any_operator() {
    on_ranks(&[1, 2, 3, 4, 6], |rank| {
        let (queue, world, ranks) = (&rank.queue, &rank.world, 0..rank.size);
        for len in LENGTHS {
            let x = Buffer::from(pattern(rank.me, len));
            queue.parallel_for(len, |h| add(1000, h.read_write(&x)));
            rank.sum(&x);
            let parts: Vec<_> = ranks.clone().map(|rank| pattern(rank + 1, len)).collect();
            let sums = (0..len).map(|at| parts.iter().map(|part| part[at]).sum::<i32>());
            assert!(x.into_vec().unwrap().into_iter().eq(sums));
        }
        let (pair, half) =
            (Buffer::from(vec![[rank.me as i32; 2]]), Buffer::from(vec![f16::from_f32(2.0)]));
        queue.submit(|h| h.all_reduce::<bounds, _, _>(world, h.read_write(&pair)));
        queue.submit(|h| h.all_reduce::<Product, _, _>(world, h.read_write(&half)));
        assert_eq!(pair.into_vec().unwrap(), [[0, rank.size as i32 - 1]]);
        assert_eq!(half.into_vec().unwrap()[0].to_f32(), (1 << rank.size) as f32);

        let grid = Buffer::from_vec([2, 2], vec![1; 4]).unwrap();
        rank.sum(&grid.slice((.., 1..2)));
        assert_eq!(grid.into_vec().unwrap(), [1, rank.size, 1, rank.size]);

        // These round differently in each order.
        let mut random = fastrand::Rng::with_seed(rank.me as u64);
        let sums = Buffer::from(Vec::from_iter((0..100).map(|_| random.f32() * 1e3 - 5e2)));
        rank.sum(&sums);
        let bits = sums.reinterpret::<i32>().unwrap();
        rank.send(&bits, rank.next()).wait().unwrap();
        assert_eq!(rank.received(100, rank.previous()).unwrap(), bits.into_vec().unwrap());
    });
}

#[test]
fn collectives_match_in_submission_order_whatever_order_they_become_ready_in() {
    on_ranks(&[2, 3], |rank| {
        let buffers = [(); 3].map(|()| Buffer::zeroed(5000));
        let gate = |at: usize| Gate::before_filling(&rank.queue, &buffers[at], at as i32 + 1);
        let mut gates = vec![gate(0), gate(1), gate(2)];
        let events = [rank.sum(&buffers[0]), rank.broadcast(&buffers[1], 1), rank.sum(&buffers[2])];

        // The last overtakes the others, which then become ready in opposite orders.
        gates.remove(2).open();
        events[2].wait().unwrap();
        gates.remove(rank.me % 2).open();
        rank.assert_in_step();
        drop(gates);
        let expected = [rank.size as i32, 2, 3 * rank.size as i32].map(|value| vec![value; 5000]);
        assert_eq!(buffers.map(|x| x.into_vec().unwrap()), expected);
    });
}
