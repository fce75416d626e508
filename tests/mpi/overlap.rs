//! Messages and kernels that need nothing of each other are under way together.

#[allow(dead_code, reason = "only cargo runs an example's `main`")]
#[path = "../../examples/halo_exchange.rs"]
mod halo_exchange;

use std::time::Duration;

use anabranch::mpi::Communicator;
use anabranch::prelude::*;
use anabranch::{Lane, Simulator};

use crate::job::{Rank, add, in_processes, on_ranks, pattern};
use halo_exchange::{COLUMNS, Strip, diffuse_row, initial, rows_of};

#[test]
fn the_example_computes_its_interior_while_a_halo_is_missing() {
    const ROWS: usize = 8;
    on_ranks(&[2], |rank| {
        let rows = rows_of(rank.me, 2, ROWS);
        let mut strip = Strip::new(rows.clone()).unwrap();
        let check = |strip: &Strip, row: usize| {
            let mut expected = vec![0.0; COLUMNS];
            diffuse_row(&initial(0..ROWS)[(rows.start + row - 1) * COLUMNS..], &mut expected);
            assert_eq!(strip.row(row).into_vec().unwrap(), expected);
        };
        if rank.me == 0 {
            strip.step(&rank.queue, &rank.world);
            (1..rows.len()).for_each(|row| check(&strip, row));
            let edge = rank.queue.prefetch_to_host(&strip.row(rows.len()));
            assert!(!edge.wait_timeout(Duration::from_millis(20)).unwrap());
        }
        // Only now does rank 1 send its row.
        rank.sum(&Buffer::from(vec![0])).wait().unwrap();
        if rank.me == 1 {
            strip.step(&rank.queue, &rank.world);
        }
        (1..=rows.len()).for_each(|row| check(&strip, row));
        rank.queue.wait().unwrap();
    });
}

#[kernel]
fn slow(x: &mut i32) {
    *x += 1;
}

#[test]
fn device_data_travels_while_a_kernel_runs_on_the_rest_of_its_buffer() {
    const LEN: usize = 50_000;
    in_processes(&[2], || {
        let simulator = Simulator::new(0);
        let runtime = Runtime::builder().device(Device::simulated(&simulator)).build().unwrap();
        let rank = Rank::with(Communicator::world().unwrap(), runtime.queue());
        let x = Buffer::from(pattern(rank.me, 2 * LEN));
        let (edge, interior) = (x.slice(..LEN), x.slice(LEN..));
        rank.queue.parallel_for(2 * LEN, |h| add(1000, h.read_write(&x))).wait().unwrap();

        let stall = simulator.stall("slow");
        let kernel = rank.queue.parallel_for(LEN, |h| slow(h.read_write(&interior)));
        rank.send(&edge, rank.next());
        assert_eq!(rank.received(LEN, rank.next()).unwrap(), pattern(rank.next() + 1, LEN));
        assert!(!kernel.is_complete());
        drop(stall);
        rank.queue.wait().unwrap();
    });
}

#[test]
fn a_trace_shows_messages_in_a_lane_of_their_own() {
    on_ranks(&[2], |rank| {
        let trace = rank.queue.runtime().trace().start().unwrap();
        rank.assert_in_step();
        rank.queue.wait().unwrap();
        let tasks = trace.finish().unwrap();
        let messages = tasks.runs().iter().filter(|run| run.lane == Lane::Messages);
        let names =
            messages.filter(|run| run.times.is_some()).map(|run| &tasks.graph()[run.steps[0]].name);
        let mut names = Vec::from_iter(names);
        names.sort();
        assert_eq!(names, ["all_reduce", "receive", "send"]);
    });
}
