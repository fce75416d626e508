//! Messages move whichever thread is there to move them, and ranks share the machine's cores.

use std::sync::mpsc;
use std::time::Duration;

use anabranch::prelude::*;

use crate::job::{Rank, add, in_processes, on_ranks, pattern};

/// Enclosed, offered, and too long for a thread that only passes by.
const LENGTHS: [usize; 3] = [1, 100_000, 1_100_000];

#[test]
fn messages_go_on_after_a_program_stops_waiting_for_each() {
    on_ranks(&[2], |rank| {
        for len in LENGTHS {
            (0..10).for_each(|_| rank.assert_in_step());
            let (x, (sender, receiver)) = (Buffer::from(pattern(rank.me, len)), mpsc::channel());
            rank.send(&x, rank.next());
            rank.receive(&x, rank.next());
            rank.queue.submit(|h| h.host_task(h.read(&x), move |x| _ = sender.send(x.to_vec())));
            let received = receiver.recv_timeout(Duration::from_secs(60)).unwrap();
            assert_eq!(received, pattern(rank.next(), len));
        }
    });
}

#[test]
fn several_threads_wait_for_short_and_long_messages_at_once() {
    on_ranks(&[2], |rank| {
        for round in 0..3 {
            let buffers = LENGTHS.map(|len| Buffer::from(pattern(rank.me + round, len)));
            for x in &buffers {
                rank.send(x, rank.next());
                rank.receive(x, rank.next());
                rank.queue.parallel_for(x.len(), |h| add(1000, h.read_write(x)));
                rank.broadcast(x, round % 2);
            }
            let sender = 1 - round % 2;
            std::thread::scope(|scope| {
                for x in buffers {
                    let expected = pattern(sender + round + 1, x.len());
                    scope.spawn(move || assert_eq!(x.into_vec().unwrap(), expected));
                }
            });
        }
    });
}

#[test]
fn the_cpu_devices_of_all_ranks_have_no_more_threads_than_there_are_cores() {
    in_processes(&[1, 2, 3], || {
        let rank = Rank::on_the_cpu();
        let threads = Buffer::from(vec![rank.queue.runtime().device_info().compute_units]);
        rank.sum(&threads);
        let processors = std::fs::read_to_string("/proc/cpuinfo").unwrap();
        let cores = processors.lines().filter(|line| line.starts_with("processor")).count();
        assert!((rank.size..=cores.max(rank.size)).contains(&threads.into_vec().unwrap()[0]));
    });
}
