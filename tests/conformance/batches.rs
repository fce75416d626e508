//! Bursts become merged launches and loops become graphs, and their tasks stay themselves.

use anabranch::prelude::*;
use anabranch::{Dispatch, SimulatedCall};

use crate::support::kernels::add_element;
use crate::support::{Rig, Targets, assert_all, assert_fails, assert_mentions, read};

const TASKS: usize = 32;
/// Enough for launches to be timed and a graph to be built.
pub(crate) const WARM_UP_ROUNDS: i32 = 8;

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// Independent tasks, which merge.
    Wide,
    /// Each task after the one before, which a graph batches best.
    Chain,
}

/// Rounds of tasks that each add 1 to a cell, and reach the device all at once.
struct Rounds<'a> {
    rig: &'a Rig,
    shape: Shape,
    table: Buffer<i32>,
    cells: Vec<Buffer<i32>>,
}

impl<'a> Rounds<'a> {
    fn new(rig: &'a Rig, shape: Shape) -> Self {
        let cells = (0..TASKS).map(|_| Buffer::zeroed(4)).collect();
        Self { rig, shape, table: Buffer::from(vec![1]), cells }
    }

    /// The task numbered `faulty` reads out of bounds. Returns each task's result.
    fn run(&self, faulty: Option<usize>) -> Vec<Result<(), Error>> {
        let backlog = self.table.host_write().unwrap();
        let submit = |task: usize| {
            self.rig.queue.submit(|h| {
                h.name(format!("task {task}"));
                if self.shape == Shape::Chain && task > 0 {
                    h.read(&self.cells[task - 1]);
                }
                let index = usize::from(faulty == Some(task));
                h.parallel_for(
                    4,
                    add_element(index, h.read(&self.table), h.write(&self.cells[task])),
                );
            })
        };
        let events: Vec<_> = (0..TASKS).map(submit).collect();
        // Otherwise some might still be on their way when the guard goes.
        self.rig.runtime().queue().wait().unwrap();
        drop(backlog);
        events.iter().map(Event::wait).collect()
    }

    fn repeat(&self, rounds: i32) {
        (0..rounds).flat_map(|_| self.run(None)).for_each(Result::unwrap);
    }

    fn assert_counted(&self, rounds: i32) {
        self.cells.iter().for_each(|cell| assert_all(cell, rounds));
    }
}

pub(crate) fn batching_targets() -> Targets {
    Targets::backends().with_device_memory().alone()
}

#[test]
fn independent_tasks_of_one_kernel_go_out_as_one_launch() {
    batching_targets().run(|rig| {
        let rounds = Rounds::new(rig, Shape::Wide);
        rounds.repeat(WARM_UP_ROUNDS);
        let before = rig.counters();
        rounds.repeat(1);
        let counters = rig.counters().since(&before);
        assert_eq!((counters.merged_launches, counters.merged_tasks), (1, TASKS as u64));
        rounds.assert_counted(WARM_UP_ROUNDS + 1);
    });
}

#[test]
fn a_repeating_sequence_is_built_once_and_then_replayed() {
    batching_targets().run(|rig| {
        let rounds = Rounds::new(rig, Shape::Chain);
        rounds.repeat(WARM_UP_ROUNDS);
        let before = rig.counters();
        rounds.repeat(10);
        let counters = rig.counters().since(&before);
        assert!(counters.graph_launches >= 10 && counters.graphs_built == 0, "{counters:?}");
        rounds.assert_counted(WARM_UP_ROUNDS + 10);
    });
}

#[test]
fn the_other_schedules_launch_each_task_by_itself() {
    Targets::all().only(|target| target.schedule != Schedule::Auto).run(|rig| {
        for shape in [Shape::Wide, Shape::Chain] {
            Rounds::new(rig, shape).repeat(WARM_UP_ROUNDS);
        }
        let counters = rig.counters();
        assert_eq!(counters.launches, counters.tasks);
        assert!(rig.target.schedule != Schedule::Serial || counters.streams_used == 1);
    });
}

#[test]
fn a_task_that_fails_within_a_batch_is_reported_by_its_own_name() {
    for (shape, dispatch) in [(Shape::Wide, Dispatch::Merged), (Shape::Chain, Dispatch::Graph)] {
        batching_targets().for_each(|target| {
            let rig = Rig::traced(target);
            let rounds = Rounds::new(&rig, shape);
            rounds.repeat(WARM_UP_ROUNDS);
            for (task, result) in rounds.run(Some(13)).into_iter().enumerate() {
                if task == 13 || (task > 13 && shape == Shape::Chain) {
                    assert_eq!(
                        assert_fails!(result, ErrorKind::Fault(_)).task_name(),
                        Some("task 13")
                    );
                } else {
                    result.unwrap();
                    assert_eq!(read(&rounds.cells[task]), [WARM_UP_ROUNDS + 1; 4]);
                }
            }
            let tasks = rig.steps().0;
            let faulty = tasks.graph().node_weights().filter(|step| step.name == "task 13").last();
            assert_eq!(faulty.unwrap().stream.unwrap().1, dispatch);
            assert_mentions(
                tasks.to_dot(),
                &[if shape == Shape::Wide { "merged" } else { "in a graph" }],
            );
        });
    }
}

#[test]
fn plain_launches_stand_in_for_a_batch_that_the_device_rejects() {
    for (shape, call) in [
        (Shape::Wide, SimulatedCall::MergedLaunch),
        (Shape::Chain, SimulatedCall::BuildGraph),
        (Shape::Chain, SimulatedCall::LaunchGraph),
    ] {
        Targets::backends().simulated().run(|rig| {
            (0..1000).for_each(|successes| rig.simulator.fail(call, successes));
            let rounds = Rounds::new(rig, shape);
            rounds.repeat(2 * WARM_UP_ROUNDS);
            rounds.assert_counted(2 * WARM_UP_ROUNDS);
            let before = rig.counters();
            assert!(before.graph_tasks == 0 && before.launches > TASKS as u64, "{before:?}");
            rounds.repeat(1);
            // A chain whose graphs were rejected is merged again, as it was before it earned them.
            let counters = rig.counters().since(&before);
            let expected =
                if shape == Shape::Chain { (0, TASKS as u64) } else { (TASKS as u64, 0) };
            assert_eq!((counters.launches, counters.merged_tasks), expected, "{call:?}");
            assert!(shape == Shape::Chain || before.merged_tasks == 0);
        });
    }
}

#[test]
fn a_loop_stays_right_when_its_graph_is_rejected_only_once() {
    for call in [SimulatedCall::BuildGraph, SimulatedCall::LaunchGraph] {
        Targets::backends().simulated().run(|rig| {
            rig.simulator.fail(call, 0);
            let rounds = Rounds::new(rig, Shape::Chain);
            rounds.repeat(4 * WARM_UP_ROUNDS);
            rounds.assert_counted(4 * WARM_UP_ROUNDS);
            let before = rig.counters();
            rounds.repeat(1);
            assert_eq!(rig.counters().since(&before).graph_tasks, TASKS as u64, "{call:?}");
        });
    }
}
