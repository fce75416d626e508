//! What goes wrong on one rank is an error on the others, and later operations still match.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anabranch::prelude::*;

use crate::job::{LENGTHS, Rank, assert_let_down, assert_says, on_ranks, pattern};

/// A buffer whose producer fails while it runs.
fn spoilt(rank: &Rank, len: usize) -> Buffer<i32> {
    let x = Buffer::zeroed(len);
    rank.queue.submit(|h| {
        h.name("producer");
        h.host_task(h.write(&x), |_| panic!("no input"));
    });
    x
}

#[test]
fn a_mismatch_is_an_error_on_the_receiver_alone() {
    on_ranks(&[2], |rank| {
        for (sent, expected) in [(3, 4), (4, 3), (0, 1), (50_000, 3), (3, 50_000), (50_000, 50_001)]
        {
            let send = rank.send(&Buffer::from(pattern(0, sent)), rank.next());
            let (x, peer) = (Buffer::from(vec![-1; expected + 1]), rank.next());
            let error = rank.receive(&x.slice(0..expected), peer).wait().unwrap_err();
            let text = format!(
                "rank {} has a message of {expected} elements of 4 bytes, but rank {peer} has a \
                 message of {sent} elements of 4 bytes",
                rank.me
            );
            assert_eq!(error.kind().to_string(), text);
            assert_says(x.host_read(), &text);
            assert_eq!(x.slice(expected..).into_vec().unwrap(), [-1]);
            send.wait().unwrap();
            rank.assert_in_step();
        }
        rank.send(&Buffer::from(vec![0u64; 2]), rank.next());
        assert_says(rank.received(4, rank.next()), "2 elements of 8 bytes");
        rank.assert_in_step();
    });
}

#[kernel]
fn overrun(id: Id<1>, table: &[i32], x: &mut i32) {
    *x = table[id[0] + 1];
}

#[test]
fn a_failed_producer_is_an_error_down_the_whole_chain_of_ranks() {
    on_ranks(&[3], |rank| {
        for (is_kernel, cause) in [(false, "`producer`"), (false, "no input"), (true, "`overrun`")]
        {
            let x = if rank.me == 0 && !is_kernel { spoilt(rank, 3) } else { Buffer::zeroed(3) };
            if rank.me > 0 {
                rank.receive(&x, rank.previous());
            } else if is_kernel {
                rank.queue.parallel_for(3, |h| overrun(h.read(&Buffer::zeroed(3)), h.write(&x)));
            }
            assert_says(rank.send(&x, rank.next()).wait(), cause);
            let outcome = if rank.me == 0 { rank.received(3, 2) } else { x.into_vec() };
            assert_let_down(outcome, 0, cause);
            rank.assert_in_step();
        }
    });
}

#[test]
fn a_send_that_is_refused_or_never_submitted_is_an_error_on_the_receiver() {
    on_ranks(&[2], |rank| {
        let (x, peer) = (Buffer::from(pattern(0, 3)), rank.next());
        let check = |cause| {
            assert_let_down(rank.received(3, peer), peer, cause);
            rank.assert_in_step();
        };
        let overlapping = rank.queue.submit(|h| {
            let other = Buffer::<i32>::zeroed(1);
            h.send(&rank.world, h.read(&x), peer);
            _ = (h.read(&other), h.write(&other));
        });
        assert_says(overlapping.wait(), "overlap");
        check("overlap");

        let second_action = rank.queue.submit(|h| {
            h.send(&rank.world, h.read(&x), peer);
            h.host_task((), |()| ());
        });
        assert_eq!(*second_action.wait().unwrap_err().kind(), ErrorKind::SecondAction);
        check("refused");

        let describe = |h: &Handler<'_>| {
            h.send(&rank.world, h.read(&x), peer);
            panic!("after the send");
        };
        assert!(catch_unwind(AssertUnwindSafe(|| rank.queue.submit(describe))).is_err());
        check("panicked");

        assert_says(rank.queue.record(|_| _ = rank.send(&x, peer)), "recorded graph");
        check("recorded graph");

        let ended = Runtime::builder().device(Device::cpu()).build().unwrap();
        ended.shutdown().unwrap();
        let late = Rank::with(rank.world.clone(), ended.queue()).send(&Buffer::from(vec![1]), peer);
        assert_eq!(*late.wait().unwrap_err().kind(), ErrorKind::ShutDown);
        check("refused");
    });
}

#[test]
fn a_refused_receive_uses_up_its_message() {
    on_ranks(&[2], |rank| {
        for (len, is_early) in LENGTHS.into_iter().flat_map(|len| [(len, false), (len, true)]) {
            let (x, send) = (Buffer::<i32>::zeroed(len), || {
                rank.send(&Buffer::from(pattern(0, len)), rank.next())
            });
            let sent = is_early.then(send);
            rank.sum(&Buffer::from(vec![0])).wait().unwrap();
            let refused = rank.queue.submit(|h| {
                h.receive(&rank.world, h.write(&x), rank.next());
                h.refuse(ErrorKind::InvalidArgument { message: "not now".into() });
            });
            assert_says(refused.wait(), "not now");
            rank.sum(&Buffer::from(vec![0])).wait().unwrap();
            sent.unwrap_or_else(send).wait().unwrap();
            rank.assert_in_step();
        }
    });
}

#[test]
fn a_rank_that_does_not_exist_is_refused_and_loses_nothing() {
    on_ranks(&[2], |rank| {
        let x = Buffer::from(pattern(0, 3));
        for bad in [2, usize::MAX] {
            let text = format!("there is no rank {bad} in a communicator of 2");
            for event in [rank.send(&x, bad), rank.receive(&x, bad), rank.broadcast(&x, bad)] {
                assert_says(event.wait(), &text);
            }
            x.clear_error().unwrap();
        }
        assert_eq!(x.into_vec().unwrap(), pattern(0, 3));
        rank.assert_in_step();
    });
}

#[test]
fn a_collective_that_fails_on_one_rank_fails_on_all() {
    on_ranks(&[2, 3, 4], |rank| {
        for (culprit, len) in (0..rank.size).flat_map(|rank| [(rank, 3), (rank, 5000)]) {
            let is_me = rank.me == culprit;
            let input = || if is_me { spoilt(rank, len) } else { Buffer::zeroed(len) };
            let root = if is_me { rank.size } else { 0 };
            for (event, cause) in [
                (rank.sum(&input()), "no input"),
                (rank.broadcast(&input(), culprit), "no input"),
                (rank.broadcast(&Buffer::zeroed(len), root), ""),
            ] {
                match is_me {
                    true => assert_says(event.wait(), cause),
                    false => assert_let_down(event.wait(), culprit, cause),
                }
            }
            rank.assert_in_step();
        }
    });
}

#[operator(identity = 1)]
fn quotient(a: i32, b: i32) -> i32 {
    a / b
}

#[test]
fn ranks_that_disagree_on_a_collective_all_get_an_error() {
    on_ranks(&[2, 3], |rank| {
        let (queue, world) = (&rank.queue, &rank.world);
        for odd in 0..rank.size {
            let (is_me, x) = (rank.me == odd, || Buffer::<i32>::zeroed(5000));
            let maximum = || queue.submit(|h| h.all_reduce::<Max, _, _>(world, h.read_write(&x())));
            for (event, text) in [
                (rank.sum(&x().slice(usize::from(is_me)..)), "all-reduce of 4999 elements"),
                (rank.broadcast(&x().slice(usize::from(is_me)..), 0), "4999 elements"),
                (rank.broadcast(&x(), usize::from(is_me)), "a broadcast from rank 1"),
                (if is_me { rank.broadcast(&x(), 0) } else { rank.sum(&x()) }, "an all-reduce"),
                (if is_me { maximum() } else { rank.sum(&x()) }, "another operator or type"),
            ] {
                assert_says(event.wait(), text);
            }
            rank.assert_in_step();
        }
        let zero = Buffer::<i32>::zeroed(1);
        let event = queue.submit(|h| h.all_reduce::<quotient, _, _>(world, h.read_write(&zero)));
        assert_says(event.wait(), "zero");
        rank.assert_in_step();
    });
}
