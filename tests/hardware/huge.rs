//! Lengths, offsets and pitches that do not fit 32 bits.

use anabranch::prelude::*;

use crate::support::{Targets, read};

const LEN: usize = (1 << 32) + 5;

#[kernel]
fn add(amount: u8, x: &mut u8) {
    *x += amount;
}

#[kernel]
fn total(x: &u8, sum: Reduction<u64, Sum>) {
    sum.combine(*x as u64);
}

#[test]
fn every_element_of_a_very_long_buffer_is_counted_once() {
    #[kernel]
    fn number(id: Id<1>, x: &mut u8) {
        *x = (id[0] >> 32) as u8 * 100 + id[0] as u8 % 100;
    }
    Targets::backends().gpus().alone().run(|rig| {
        let (queue, x, sum) = (&rig.queue, Buffer::from(vec![1u8; LEN]), Buffer::zeroed(1));
        let sum_of = |x: &Buffer<u8>| {
            queue.submit(|h| h.parallel_for(x.len(), total(h.read(x), h.write(&sum))));
            read(&sum)[0]
        };
        queue.submit(|h| h.parallel_for(LEN, add(1, h.read_write(&x))));
        assert_eq!(sum_of(&x), 8_589_934_602);
        queue.fill(&x.slice(1..), 3);
        assert_eq!(sum_of(&x), 3 * LEN as u64 - 1);
        queue.submit(|h| _ = h.discard_write(&x.slice(..LEN - 2)));
        assert_eq!(sum_of(&x), 6);

        queue.submit(|h| h.parallel_for(LEN, number(h.discard_write(&x))));
        assert_eq!(read(&x.slice(LEN - 7..)), [54, 55, 100, 101, 102, 103, 104]);
        let copy = queue.malloc_device(LEN).unwrap();
        queue.memcpy(&copy, &x);
        assert_eq!(read(&copy.slice(LEN - 3..)), [102, 103, 104]);
    });
}

#[test]
fn rows_may_be_further_apart_than_the_drivers_greatest_pitch() {
    Targets::backends().gpus().alone().run(|rig| {
        let (queue, width) = (&rig.queue, (1 << 31) + 8);
        let matrix = queue.malloc_device::<u8, 2>([3, width]).unwrap();
        let (corner, small) = (matrix.slice((.., width - 2..)), Buffer::zeroed([3, 2]));
        queue.submit(|h| _ = h.discard_write(&corner));
        queue
            .memcpy(&corner.slice((1.., ..)), &Buffer::from_vec([2, 2], vec![1, 2, 3, 4]).unwrap());
        queue.submit(|h| h.parallel_for([3, 2], add(10, h.read_write(&corner))));
        queue.memcpy(&small, &corner);
        assert_eq!(read(&small), [10, 10, 11, 12, 13, 14]);
    });
}
