//! Atomics and scatter.

use anabranch::prelude::*;
use anabranch::{AtomicNumber, Fault};

use crate::batches::{WARM_UP_ROUNDS, batching_targets};
use crate::support::{Rig, Targets, assert_fails, read};

const ITEMS: usize = 3000;

#[kernel]
fn update<T: AtomicNumber>(id: Id<1>, cells: Atomic<T>, swapped: &mut T) {
    let value = (id[0] + 1) as T;
    cells.fetch_add(0, value);
    cells.fetch_sub(1, T::ONE);
    cells.fetch_min(2, value);
    cells.fetch_max(3, value);
    *swapped = cells.swap(4, value);
    if id[0] % 64 == 0 {
        let mut old = cells.load(5);
        loop {
            let found = cells.compare_and_swap(5, old, old + T::ONE);
            if found == old {
                break;
            }
            old = found;
        }
    }
}

#[test]
fn no_update_is_lost_for_any_type() {
    fn check<T: AtomicNumber>(rig: &Rig, of: impl Fn(usize) -> T) {
        let cells = Buffer::from([0, ITEMS + 7, 500, 500, 0, 0].map(&of).to_vec());
        let swapped = Buffer::zeroed(ITEMS);
        rig.queue
            .submit(|h| h.parallel_for(ITEMS, update(h.read_write(&cells), h.write(&swapped))));
        let (mut cells, mut swapped) = (read(&cells), read(&swapped));
        swapped.push(cells.remove(4));
        swapped.sort_by(|a, b| a.partial_cmp(b).unwrap());
        assert!(swapped.into_iter().eq((0..=ITEMS).map(&of)), "a swap was lost");
        assert_eq!(cells, [ITEMS * (ITEMS + 1) / 2, 7, 1, ITEMS, ITEMS.div_ceil(64)].map(of));
    }
    Targets::backends().run(|rig| {
        check(rig, |n| n as u32);
        check(rig, |n| n as i32);
        check(rig, |n| n as f32);
        check(rig, |n| n as u64);
        check(rig, |n| n as i64);
        check(rig, |n| n as f64);
    });
}

#[test]
fn bits_are_set_cleared_and_flipped_in_a_tile() {
    #[kernel]
    fn mark(id: Id<2>, words: Atomic<i64, 2>) {
        let ([rows, _], bit) = (words.extent(), 1 << id[1]);
        words.fetch_or([id[0] % rows, 0], bit);
        words.fetch_and([id[0] % rows, 1], !bit);
        words.fetch_xor([id[0] % rows, 2], bit);
    }
    Targets::backends().run(|rig| {
        let all = Buffer::from_vec([2, 4], vec![9, 0, -1, 0, 9, 0, -1, 0]).unwrap();
        let tile = all.slice([0..2, 1..4]);
        rig.queue.submit(|h| h.parallel_for([5, 40], mark(h.read_write(&tile))));
        let bits = (1 << 40) - 1;
        assert_eq!(read(&all), [9, bits, !bits, bits, 9, bits, !bits, 0]);
    });
}

#[test]
fn whoever_acquires_a_flag_sees_what_was_stored_before_it() {
    #[kernel]
    fn gather(id: Id<1>, values: Atomic<u32>, flags: Atomic<u32>, seen: &mut u32) {
        values.store(id[0], id[0] as u32 + 1);
        flags.store_release(id[0], 1);
        let other = values.len() - 1 - id[0];
        *seen = if flags.load_acquire(other) == 1 { values.load(other) } else { other as u32 + 1 };
    }
    Targets::backends().run(|rig| {
        let [values, flags, seen] = [(); 3].map(|()| Buffer::zeroed(ITEMS));
        rig.queue.submit(|h| {
            h.parallel_for(ITEMS, gather(h.write(&values), h.write(&flags), h.write(&seen)));
        });
        assert!(read(&seen).into_iter().eq((1..=ITEMS as u32).rev()));
    });
}

#[kernel]
fn place<T: anabranch::Pod + DeviceType>(to: &u32, value: &T, places: Scatter<T>) {
    places.store(*to as usize, *value);
}

#[test]
fn scatter_keeps_what_it_does_not_write_and_tears_no_number() {
    Targets::backends().run(|rig| {
        let to = Buffer::from((0..ITEMS as u32).map(|at| 2 * (at % 5)).collect::<Vec<_>>());
        let bytes = Buffer::from((0..ITEMS).map(|at| [(at % 5) as u8; 3]).collect::<Vec<_>>());
        let places = Buffer::from(vec![[9; 3]; 10]);
        rig.queue.submit(|h| {
            h.parallel_for(ITEMS, place(h.read(&to), h.read(&bytes), h.write(&places)))
        });
        assert_eq!(read(&places), [0, 9, 1, 9, 2, 9, 3, 9, 4, 9].map(|it| [it; 3]));

        const BOTH_HALVES: u64 = 1 << 32 | 1;
        let words = Buffer::from((0..ITEMS as u64).map(|at| at * BOTH_HALVES).collect::<Vec<_>>());
        let places = Buffer::from(vec![1; 10]);
        rig.queue.submit(|h| {
            h.parallel_for(ITEMS, place(h.read(&to), h.read(&words), h.discard_write(&places)));
        });
        for (at, pair) in read(&places).chunks(2).enumerate() {
            assert_eq!(
                (pair[0] % BOTH_HALVES, pair[0] / BOTH_HALVES % 5, pair[1]),
                (0, at as u64, 0)
            );
        }
    });
}

#[test]
fn unchecked_scatter_reverses() {
    #[kernel]
    fn reverse(id: Id<1>, x: &u16, reversed: Scatter<u16>) {
        // SAFETY: the ranges are equally long, and each item has another index.
        unsafe { reversed.store_unchecked(reversed.len() - 1 - id[0], *x) }
    }
    Targets::backends().run(|rig| {
        let (x, reversed) = (Buffer::from((0..999).collect::<Vec<_>>()), Buffer::zeroed(999));
        rig.queue.submit(|h| h.parallel_for(999, reverse(h.read(&x), h.write(&reversed))));
        assert!(read(&reversed).into_iter().eq((0..999).rev()));
    });
}

/// The fault depends on the item's own effect, so running the item again would not find it.
#[kernel]
fn append(count: Atomic<u32>, list: Scatter<u32>) {
    let at = count.fetch_add(0, 1);
    if at <= 100 {
        list.store(at as usize, at);
    }
}

#[test]
fn a_fault_after_an_effect_keeps_its_name_in_a_merged_launch() {
    batching_targets().run(|rig| {
        let gate = Buffer::from(vec![0]);
        let cells: Vec<_> = (0..16).map(|_| (Buffer::zeroed(1), Buffer::zeroed(100))).collect();
        for round in 0..=WARM_UP_ROUNDS {
            let (backlog, before) = (gate.host_write().unwrap(), rig.counters());
            let is_faulty = |task| (round, task) == (WARM_UP_ROUNDS, 5);
            let mut events = Vec::new();
            for (count, _) in &cells {
                rig.queue.submit(|h| h.fill(h.write(count), 0));
            }
            for (task, (count, list)) in cells.iter().enumerate() {
                events.push(rig.queue.submit(|h| {
                    h.read(&gate);
                    let items = 100 + usize::from(is_faulty(task));
                    h.parallel_for(items, append(h.write(count), h.write(list)));
                }));
            }
            rig.runtime().queue().wait().unwrap();
            drop(backlog);
            for (task, event) in events.iter().enumerate() {
                if is_faulty(task) {
                    assert_fails!(
                        event.wait(),
                        ErrorKind::Fault(Fault::OutOfBounds { index: 100, len: 100 })
                    );
                    assert!(rig.counters().since(&before).merged_tasks > 0);
                } else {
                    event.wait().unwrap();
                }
            }
        }
        assert!(read(&cells[6].1).into_iter().eq(0..100));
        assert_fails!(rig.queue.wait(), ErrorKind::Fault(_));
        rig.assert_works();
    });
}
