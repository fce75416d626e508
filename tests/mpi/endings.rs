//! Ranks that end early, and programs that use MPI themselves.

use anabranch::mpi::Communicator;
use anabranch::mpi::rsmpi::topology::{Color, SimpleCommunicator};
use anabranch::mpi::rsmpi::traits::{Communicator as _, Destination, Source};
use anabranch::mpi::rsmpi::{self, Threading};
use anabranch::prelude::*;

use crate::gate::Gate;
use crate::job::{Rank, assert_let_down, assert_says, in_processes, is_rank, launch, pattern};

/// Checks what rank 0 did and did not do before it left.
fn outlive_rank_0(rank: &Rank, cause: &str) {
    assert_eq!(rank.received(50_000, 0).unwrap(), pattern(0, 50_000));
    assert_let_down(rank.received(3, 0), 0, cause);
    assert_let_down(rank.received(3, 0), 0, cause);
    assert_let_down(rank.sum(&Buffer::from(vec![1])).wait(), 0, cause);
    assert_let_down(rank.send(&Buffer::from(pattern(0, 50_000)), 0).wait(), 0, cause);
}

fn send_to_the_others(rank: &Rank) {
    (1..rank.size).for_each(|to| _ = rank.send(&Buffer::from(pattern(0, 50_000)), to));
    rank.queue.wait().unwrap();
}

#[test]
fn a_rank_that_exits_with_work_under_way_is_an_error_on_the_others() {
    in_processes(&[3], || {
        let rank = Rank::on_the_cpu();
        if rank.me > 0 {
            return outlive_rank_0(&rank, "exited with status 0");
        }
        send_to_the_others(&rank);
        let x = Buffer::zeroed(3);
        let _never_opens = Gate::before_filling(&rank.queue, &x, 1);
        rank.send(&x, 1);
        rank.receive(&Buffer::<i32>::zeroed(3), 1);
        std::process::exit(0);
    });
}

#[test]
fn a_rank_that_panics_is_an_error_on_the_others_and_fails_the_job() {
    if !is_rank() {
        let (succeeded, printed) = launch(2);
        return assert!(!succeeded && printed.contains("rank 1 got the error"), "{printed}");
    }
    let rank = Rank::on_the_cpu();
    if rank.me == 0 {
        send_to_the_others(&rank);
        panic!("rank 0 gives up");
    }
    outlive_rank_0(&rank, "exited with status 101");
    println!("rank 1 got the error");
}

#[test]
fn a_rank_that_fails_ends_the_job_even_if_the_others_never_look() {
    if !is_rank() {
        let (succeeded, printed) = launch(2);
        return assert!(!succeeded && printed.contains("rank 0 gives up"), "{printed}");
    }
    assert!(Communicator::world().unwrap().rank() > 0, "rank 0 gives up");
    loop {
        std::thread::park();
    }
}

#[test]
fn a_dropped_communicator_finishes_its_commands_and_then_fails_what_others_expect() {
    in_processes(&[2], || {
        let everyone = Rank::on_the_cpu();
        let own = Communicator::duplicate(&SimpleCommunicator::world()).unwrap();
        let (rank, x) = (Rank::with(own, everyone.queue.clone()), Buffer::<i32>::zeroed(3));
        if rank.me == 0 {
            send_to_the_others(&rank);
            rank.receive(&x, 1);
            drop(rank);
            everyone.assert_in_step();
            assert_eq!(x.into_vec().unwrap(), pattern(1, 3));
        } else {
            everyone.assert_in_step();
            rank.send(&Buffer::from(pattern(1, 3)), 0).wait().unwrap();
            outlive_rank_0(&rank, "dropped the communicator");
        }
        everyone.assert_in_step();
    });
}

/// A blocking exchange of the program's own, with a message of the runtime under way around it.
fn mix_with_own_calls(rank: &Rank) {
    let (world, x) = (SimpleCommunicator::world(), Buffer::<i32>::zeroed(3));
    rank.receive(&x, rank.next());
    if rank.me == 0 {
        world.process_at_rank(1).send(&42);
    } else {
        assert_eq!(world.any_process().receive::<i32>().0, 42);
    }
    rank.send(&Buffer::from(pattern(1, 3)), rank.next()).wait().unwrap();
    assert_eq!(x.into_vec().unwrap(), pattern(1, 3));
}

#[test]
fn the_program_may_call_mpi_once_the_runtime_has_initialised_it() {
    in_processes(&[2], || mix_with_own_calls(&Rank::on_the_cpu()));
}

#[test]
fn the_program_may_initialise_mpi_and_finalise_it_before_it_drops_anything() {
    in_processes(&[2], || {
        let (universe, _) = rsmpi::initialize_with_threading(Threading::Multiple).unwrap();
        let rank = Rank::on_the_cpu();
        mix_with_own_calls(&rank);
        if rank.me == 1 {
            return outlive_rank_0(&rank, "finalised MPI");
        }
        send_to_the_others(&rank);
        let unanswered = rank.receive(&Buffer::<i32>::zeroed(3), 1);
        drop(universe);
        for event in [unanswered, rank.send(&Buffer::from(vec![1]), 1)] {
            assert_eq!(*event.wait().unwrap_err().kind(), ErrorKind::MpiFinalised);
        }
        assert_says(Communicator::duplicate(&SimpleCommunicator::world()), "finalised");
    });
}

#[test]
fn a_part_of_the_job_has_ranks_and_collectives_of_its_own() {
    in_processes(&[3], || {
        let (universe, _) = rsmpi::initialize_with_threading(Threading::Multiple).unwrap();
        let (world, me) = (universe.world(), universe.world().rank());
        let part = world.split_by_color(Color::with_value(me % 2)).unwrap();
        let queue = Runtime::builder().device(Device::cpu()).build().unwrap().queue();
        for _ in 0..10 {
            let rank = Rank::with(Communicator::duplicate(&part).unwrap(), queue.clone());
            assert_eq!((rank.me, rank.size), [(0, 2), (0, 1), (1, 2)][me as usize]);
            rank.assert_in_step();
        }
    });
}

#[test]
fn mpi_without_full_thread_support_is_refused() {
    in_processes(&[1], || {
        let _universe = rsmpi::initialize().unwrap();
        assert_says(Communicator::world(), "Threading::Multiple");
    });
}

#[test]
fn mpi_that_has_been_finalised_is_refused() {
    in_processes(&[1], || {
        drop(rsmpi::initialize().unwrap());
        assert_eq!(*Communicator::world().unwrap_err().kind(), ErrorKind::MpiFinalised);
    });
}
