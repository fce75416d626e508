//! Sends and receives.

use std::time::Duration;

use anabranch::prelude::*;
use cpu_time::ProcessTime;

use crate::gate::Gate;
use crate::job::{LENGTHS, Rank, add, in_processes, on_ranks, pattern};

#[test]
fn a_message_follows_its_producer_and_precedes_its_consumer() {
    on_ranks(&[1, 2, 4], |rank| {
        for len in [0].into_iter().chain(LENGTHS) {
            let x = Buffer::from(pattern(rank.me, len));
            // Each rank sends before it receives, and its receive must wait for that send.
            for _ in 0..rank.size + 1 {
                rank.queue.parallel_for(len, |h| add(1, h.read_write(&x)));
                rank.send(&x, rank.next());
                rank.receive(&x, rank.previous());
            }
            rank.queue.parallel_for(len, |h| add(-1 - rank.size as i32, h.read_write(&x)));
            assert_eq!(x.into_vec().unwrap(), pattern(rank.previous(), len));
        }
        rank.queue.wait().unwrap();
    });
}

#[test]
fn a_slow_producer_holds_up_no_later_message() {
    on_ranks(&[2], |rank| {
        for len in LENGTHS {
            let [slow, first, second] = [(); 3].map(|()| Buffer::zeroed(len));
            let gate = Gate::before_filling(&rank.queue, &slow, 7);
            rank.send(&slow, rank.next());
            rank.send(&Buffer::from(pattern(1, len)), rank.next());
            let overtaken = rank.receive(&first, rank.next());
            rank.receive(&second, rank.next());
            assert_eq!(second.into_vec().unwrap(), pattern(1, len));
            assert!(!overtaken.is_complete());
            rank.assert_in_step();
            gate.open();
            assert_eq!(first.into_vec().unwrap(), vec![7; len]);
        }
        rank.queue.wait().unwrap();
    });
}

#[test]
fn a_receive_that_starts_late_still_gets_its_own_message() {
    on_ranks(&[2], |rank| {
        for len in LENGTHS {
            let first = Buffer::zeroed(len);
            let gate = Gate::before_filling(&rank.queue, &first, 7);
            rank.receive(&first, rank.next());
            for seed in [1, 2] {
                rank.send(&Buffer::from(pattern(seed, len)), rank.next()).wait().unwrap();
            }
            assert_eq!(rank.received(len, rank.next()).unwrap(), pattern(2, len));
            gate.open();
            assert_eq!(first.into_vec().unwrap(), pattern(1, len));
        }
    });
}

#[test]
fn waiting_receives_leave_kernels_and_host_tasks_running() {
    // More than there can be workers.
    const RECEIVES: usize = 2000;
    on_ranks(&[2], |rank| {
        let (x, y) = (Buffer::<i32>::zeroed(RECEIVES), Buffer::zeroed(1));
        let events: Vec<_> = x.chunks(1).map(|cell| rank.receive(&cell, rank.next())).collect();
        rank.queue.submit(|h| h.host_task(h.write(&y), |y| y[0] = 1));
        rank.queue.parallel_for(1, |h| add(1, h.read_write(&y)));
        assert!(y.into_vec().unwrap() == [2] && !events.iter().any(Event::is_complete));
        rank.sum(&Buffer::from(vec![0])).wait().unwrap();

        Buffer::from(pattern(3, RECEIVES))
            .chunks(1)
            .for_each(|cell| _ = rank.send(&cell, rank.next()));
        assert_eq!(x.into_vec().unwrap(), pattern(3, RECEIVES));
        rank.queue.wait().unwrap();
    });
}

#[test]
fn a_backlog_behind_a_receive_does_not_hold_back_the_send_that_it_needs() {
    const BACKLOG: i32 = 50_000;
    on_ranks(&[2], |rank| {
        let x = Buffer::zeroed(1);
        rank.receive(&x, rank.next());
        (0..BACKLOG).for_each(|_| _ = rank.queue.parallel_for(1, |h| add(1, h.read_write(&x))));
        rank.send(&Buffer::from(vec![1]), rank.next());
        assert_eq!(x.into_vec().unwrap(), [BACKLOG + 1]);
        rank.queue.wait().unwrap();
    });
}

#[test]
fn tiles_travel_in_row_major_order_and_leave_their_surroundings() {
    on_ranks(&[2], |rank| {
        for rows in [3, 5000] {
            let grid = Buffer::from_vec([rows, 5], pattern(rank.me, rows * 5)).unwrap();
            rank.queue.prefetch(&grid);
            rank.send(&grid.slice((.., 1..3)), rank.next());
            rank.receive(&grid.slice((.., 3..5)), rank.next());
            let (mut expected, theirs) =
                (pattern(rank.me, rows * 5), pattern(rank.next(), rows * 5));
            for (row, theirs) in expected.chunks_mut(5).zip(theirs.chunks(5)) {
                row[3..5].copy_from_slice(&theirs[1..3]);
            }

            rank.send(&grid.slice((.., 0..1)), rank.next());
            let (column, line) = (theirs.iter().step_by(5), Buffer::<i32>::zeroed(rows + 2));
            rank.receive(&line.slice(1..rows + 1), rank.next());
            assert!(line.into_vec().unwrap().iter().eq([&0].into_iter().chain(column).chain([&0])));
            assert_eq!(grid.into_vec().unwrap(), expected);
        }
        let cube = Buffer::from_vec([3, 3, 3], (0..27).collect()).unwrap();
        rank.send(&cube.slice([1..3, 0..2, 2..3]), rank.next());
        assert_eq!(rank.received(4, rank.next()).unwrap(), [11, 14, 20, 23]);
        rank.queue.wait().unwrap();
    });
}

#[test]
fn every_kind_of_buffer_can_be_sent_and_received() {
    on_ranks(&[2], |rank| {
        let (queue, peer, len) = (&rank.queue, rank.next(), 10_000);
        let (device, pinned) = (queue.malloc_device(len).unwrap(), queue.malloc_host(len).unwrap());
        let (input, mut output, token) = (pattern(rank.me, len), vec![0; len], Token::new());
        anabranch::scope(|s| {
            for hop in [s.buffer(&input), device, pinned, s.buffer_mut(&mut output)].windows(2) {
                rank.send(&hop[0], peer);
                rank.receive(&hop[1], peer);
            }
        })
        .unwrap();
        assert_eq!(output, pattern(peer, len));
        rank.send(&token, peer);
        rank.receive(&token, peer);
        queue.wait().unwrap();
    });
}

#[test]
fn a_message_may_be_longer_than_mpi_can_count() {
    const LEN: usize = (1 << 31) + 5;
    const MARKS: [usize; 4] = [0, 1 << 30, (1 << 31) - 1, LEN - 1];
    in_processes(&[2], || {
        let (rank, mut bytes) = (Rank::on_the_cpu(), vec![0u8; LEN]);
        if rank.me == 0 {
            MARKS.into_iter().zip(1..).for_each(|(at, mark)| bytes[at] = mark);
            rank.send(&Buffer::from(bytes), 1).wait().unwrap();
        } else {
            let x = Buffer::from(bytes);
            rank.receive(&x, 0);
            let bytes = x.into_vec().unwrap();
            assert_eq!(MARKS.map(|at| bytes[at]), [1, 2, 3, 4]);
        }
    });
}

#[test]
fn sends_finish_before_their_receives_even_beyond_the_room_for_early_messages() {
    const LEN: usize = 70 << 20;
    in_processes(&[1], || {
        let (rank, mut elements) = (Rank::on_the_cpu(), vec![0; LEN]);
        elements[LEN - 1] = 5;
        let x = Buffer::from(elements);
        rank.send(&x, 0).wait().unwrap();
        assert_eq!(rank.received(LEN, 0).unwrap()[LEN - 2..], [0, 5]);
    });
}

#[test]
fn a_rank_that_waits_or_idles_does_not_spin() {
    const PAUSE: Duration = Duration::from_secs(1);
    in_processes(&[2], || {
        let rank = Rank::on_the_cpu();
        rank.assert_in_step();
        let start = ProcessTime::now();
        if rank.me == 0 {
            std::thread::sleep(PAUSE);
        }
        rank.assert_in_step();
        assert!(start.elapsed() < PAUSE / 3, "rank {} used {:?}", rank.me, start.elapsed());
    });
}
