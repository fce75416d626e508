//! The model says what ran, where, when and for whom, and recording changes none of it.

use std::thread;
use std::time::Duration;

use anabranch::prelude::*;
use anabranch::{Dispatch, Lane, Purpose, SimulatedCall, Simulator, StepKind, TaskGraph, Usage};

use crate::programs::{
    diamond, on_simulator, record_chain, recorded, replays, run, simulated, step, submit,
};
use crate::support::kernels::{accumulate, affine};
use crate::support::{Gate, Rig, Steps, Targets, assert_all, assert_mentions, cpu_queue};

fn task_names(tasks: &TaskGraph) -> Vec<&str> {
    let steps = tasks.graph().node_weights();
    let own = steps.filter(|step| !step.is_inserted() && step.kind != StepKind::Wait);
    own.map(|step| &*step.name).collect()
}

#[test]
fn tasks_have_their_sources_accessors_lanes_times_and_copies() {
    Targets::all().run(|rig| {
        let tasks = recorded(&rig.queue, diamond);
        assert_eq!(task_names(&tasks), ["top", "left", "right", "bottom", "host_read"]);
        let right = step(&tasks, "right");
        assert!(right.location.file().ends_with("programs.rs"));
        let accessors =
            right.accessors.iter().map(|it| (&*it.buffer, &*it.range, it.usage, it.bytes));
        let expected = [("x", "[2..6]", Usage::Read, 16), ("r", "[0..8]", Usage::Write, 32)];
        assert_eq!(Vec::from_iter(accessors), expected);
        assert_eq!(run(&tasks, "right").lane, Lane::Worker(0));
        assert_eq!(run(&tasks, "host_read").lane, Lane::Guards);
        assert!(matches!(
            run(&tasks, "top").lane,
            Lane::Stream { device: 0, purpose: Purpose::Pool, .. }
        ));

        // A GPU's clock may be this far from the host's.
        let slack = Duration::from_micros(if rig.target.is_gpu() { 200 } else { 0 });
        let times = |name| run(&tasks, name).times.clone().unwrap();
        assert!(step(&tasks, "top").submitted.unwrap() <= times("top").start + slack);
        for pair in ["top", "right", "bottom", "host_read"].windows(2) {
            assert!(times(pair[0]).end <= times(pair[1]).start + slack, "{pair:?}");
        }

        let copies = tasks.graph().node_weights().filter(|step| step.transfer.is_some());
        let copies =
            copies.map(|copy| (copy.kind, &*copy.name, &*tasks.graph()[copy.cause.unwrap()].name));
        let expected = [
            (StepKind::Upload, "x[0..8]", "top"),
            (StepKind::Download, "x[2..6]", "right"),
            (StepKind::Upload, "r[0..8]", "bottom"),
            (StepKind::Download, "l[0..8]", "host_read"),
        ];
        assert_eq!(
            Vec::from_iter(copies),
            expected[..if rig.target.has_device_memory() { 4 } else { 0 }]
        );
        assert_eq!(tasks.counters().tasks, 4);
    });
}

#[test]
fn a_region_holds_only_its_own_tasks_and_regions_may_overlap() {
    Targets::backends().run(|rig| {
        let x = Buffer::from(vec![0; 4]);
        let add =
            |name| _ = submit(&rig.queue, name, |h| h.parallel_for(4, affine(1, 1, h.write(&x))));
        let start = |is_timed| rig.runtime().trace().timed(is_timed).start().unwrap();
        // It runs, and gets its upload, only once the regions have begun.
        let gate = Gate::before_filling(&rig.queue, &x, 1);
        add("before");
        let first = start(true);
        add("one");
        let second = start(false);
        add("both");
        gate.open();
        rig.queue.wait().unwrap();
        let first = first.finish().unwrap();
        add("two");
        assert_eq!(task_names(&second.task_graph()), ["both", "two"]);
        let second = second.finish().unwrap();
        add("after");
        assert_all(&x, 6);

        assert_eq!(task_names(&first), ["one", "both"]);
        assert!(first.runs().iter().all(|run| run.times.is_some()));
        assert!(second.runs().iter().all(|run| run.times.is_none()));
        let first = Steps(first);
        assert!(first.precedes("one", "both") && first.count(StepKind::Upload) == 0);
    });
}

#[test]
fn buffers_keep_their_names_when_they_are_named_late_or_dropped() {
    let tasks = on_simulator(|queue| {
        for round in 0..50 {
            let temporary = Buffer::<i32>::zeroed(round + 1);
            queue.fill(&temporary, 1);
            drop(temporary.named(format!("temporary {round}")));
            queue.wait().unwrap();
        }
    });
    let fills = tasks.graph().node_weights().filter(|step| step.name == "fill");
    let used = fills.map(|fill| format!("{}{}", fill.accessors[0].buffer, fill.accessors[0].range));
    assert!(used.eq((0..50).map(|round| format!("temporary {round}[0..{}]", round + 1))));
    assert!(!tasks.to_dot().contains("->"));
}

#[test]
fn a_replay_stays_one_graph_and_is_shown_with_its_launches() {
    Targets::backends().with_device_memory().run(|rig| {
        let tasks = recorded(&rig.queue, |queue| assert_all(&replays(queue), 120));
        assert_eq!(tasks.counters().recorded_launches, 2);
        let replayed = tasks.runs().iter().filter(|run| run.dispatch == Dispatch::Replay);
        let replayed = replayed.map(|run| (run.steps.len(), run.times.is_some()));
        assert_eq!(Vec::from_iter(replayed), [(40, true); 2]);
        let path =
            tasks.critical_path().into_iter().filter(|&step| tasks.graph()[step].name == "link");
        assert_eq!(path.count(), 120);
        assert_mentions(tasks.to_dot(), &["link  × 120", "replayed"]);
    });
}

#[test]
fn a_replay_that_the_device_rejects_is_shown_as_the_launches_that_it_was() {
    let simulator = Simulator::new(1);
    let tasks = recorded(&simulated(&simulator), |queue| {
        let x = Buffer::zeroed(1);
        let graph = record_chain(queue, &x, 40);
        queue.replay(&graph).wait().unwrap();
        simulator.fail(SimulatedCall::LaunchGraph, 0);
        queue.replay(&graph);
    });
    let last = tasks.runs().iter().rfind(|run| run.lane != Lane::Waits).unwrap();
    assert_eq!((last.dispatch, last.steps.len()), (Dispatch::InTurn, 40));
}

#[test]
fn bursts_are_still_batched_and_each_batch_is_one_run() {
    Targets::backends().with_device_memory().alone().run(|rig| {
        let (input, cells) = (Buffer::from(vec![1]), [1; 32].map(Buffer::zeroed));
        let tasks = recorded(&rig.queue, |queue| {
            for _ in 0..12 {
                let backlog = input.host_write().unwrap();
                cells.iter().for_each(|cell| _ = rig.accumulate(1, &input, cell));
                rig.runtime().queue().wait().unwrap();
                drop(backlog);
                queue.wait().unwrap();
            }
        });
        cells.iter().for_each(|cell| assert_all(cell, 12));
        let merged = tasks.runs().iter().filter(|run| run.dispatch == Dispatch::Merged);
        let Counters { merged_launches, merged_tasks, .. } = *tasks.counters();
        assert!(merged_launches > 0 && merged.clone().all(|run| run.times.is_some()));
        assert_eq!(merged.clone().count() as u64, merged_launches);
        assert_eq!(merged.map(|run| run.steps.len() as u64).sum::<u64>(), merged_tasks);
    });
}

#[test]
fn write_backs_and_every_byte_that_moves_are_recorded() {
    Targets::backends().with_device_memory().for_each(|target| {
        let rig = Rig::with(target, Runtime::builder().device_memory_limit(4 << 20));
        let parts = [1 << 18; 8].map(|len| Buffer::from(vec![0; len]));
        let tasks = recorded(&rig.queue, |_| {
            parts.iter().cycle().take(16).for_each(|part| _ = rig.add(1, part));
            parts.iter().for_each(|part| assert_all(part, 2));
        });
        let steps = || tasks.graph().node_weights();
        let moved =
            |way| steps().filter(|it| it.transfer == Some(way)).map(|it| it.bytes()).sum::<u64>();
        assert_eq!(moved([None, Some(0)]), tasks.counters().bytes_uploaded);
        assert_eq!(moved([Some(0), None]), tasks.counters().bytes_downloaded);
        let write_back = steps().find(|step| step.kind == StepKind::WriteBack).unwrap();
        assert!(write_back.is_inserted() && write_back.cause.is_none() && write_back.run.is_some());
        assert_mentions(tasks.to_html(), &["was written back to make room"]);
    });
}

#[test]
fn the_copies_for_a_kernel_that_is_cut_up_belong_to_its_task() {
    let (x, y) = (Buffer::from(vec![1; 1 << 21]), Buffer::zeroed(1 << 21));
    let tasks = on_simulator(|queue| {
        submit(queue, "cut", |h| h.parallel_for(x.len(), accumulate(1, h.read(&x), h.write(&y))));
        queue.fill(&x, 0);
    });
    let graph = tasks.graph();
    let inserted =
        || graph.node_weights().filter_map(|step| Some((step.kind, &graph[step.cause?])));
    assert!(inserted().all(|(_, cause)| cause.name == "cut" && !cause.is_inserted()));
    assert!(inserted().filter(|&(kind, _)| kind == StepKind::Chunk).count() > 1);
    assert_mentions(tasks.to_dot(), &["cut into parts", "(8 MiB)"]);
    assert!(tasks.findings().iter().all(|finding| !finding.text.contains("overwritten")));
}

#[test]
fn each_device_has_its_own_lanes_and_a_copy_between_two_names_both() {
    let simulator = Simulator::new(1);
    let devices = [(); 2].map(|()| Device::simulated(&simulator));
    let runtime = Runtime::builder().devices(devices).build().unwrap();
    let [first, second] = [0, 1].map(|device| runtime.only([device]).unwrap().queue());
    let tasks = recorded(&second, |second| {
        let [x, y] = ["x", "y"].map(|name| Buffer::zeroed(8).named(name));
        submit(&first, "here", |h| h.parallel_for(8, affine(1, 1, h.write(&x))));
        submit(second, "there", |h| h.parallel_for(8, accumulate(1, h.read(&x), h.write(&y))));
    });
    assert!(matches!(run(&tasks, "here").lane, Lane::Stream { device: 0, .. }));
    assert!(matches!(run(&tasks, "there").lane, Lane::Stream { device: 1, .. }));
    assert_eq!(step(&tasks, "x[0..8]").transfer, Some([Some(0), Some(1)]));
    assert_mentions(tasks.to_html(), &["Device 1 use", "32 B between devices", "device 1, stream"]);
}

#[test]
fn the_critical_path_takes_the_branch_that_ended_last() {
    for slow in ["left", "right"] {
        let tasks = recorded(&cpu_queue(), |queue| {
            let [x, left, right] = [1; 3].map(Buffer::<i32>::zeroed);
            let gate = Gate::before_filling(queue, &x, 1);
            let (quick_ended, turn) = std::sync::mpsc::channel::<()>();
            let mut turn = Some(turn);
            let events = [("left", &left), ("right", &right)].map(|(name, side)| {
                let turn = turn.take_if(|_| name == slow);
                submit(queue, name, |h| {
                    h.host_task((h.read(&x), h.write(side)), move |_| _ = turn.map(|it| it.recv()));
                })
            });
            submit(queue, "join", |h| h.host_task((h.read(&left), h.read(&right)), |_| ()));
            gate.open();
            events[usize::from(slow == "left")].wait().unwrap();
            drop(quick_ended);
        });
        let path = tasks.critical_path().into_iter().map(|step| &*tasks.graph()[step].name);
        assert_eq!(Vec::from_iter(path), ["gate", slow, "join"]);
    }
}

#[test]
fn past_its_limit_a_recording_counts_steps_and_every_format_says_so() {
    let (queue, x) = (cpu_queue(), Buffer::zeroed(1));
    let trace = queue.runtime().trace().limit(10).start().unwrap();
    for _ in 0..1500 {
        queue.submit(|h| h.parallel_for(1, affine(1, 1, h.write(&x))));
    }
    assert_all(&x, 1500);
    let tasks = trace.finish().unwrap();
    assert_eq!((tasks.graph().node_count(), tasks.dropped()), (10, 1491));
    assert!(tasks.runs().iter().all(|run| run.times.is_some()));
    for text in [tasks.to_dot(), tasks.to_svg(), tasks.to_html()] {
        assert_mentions(text, &["ends after 10 steps; later steps not recorded: 1,491"]);
    }
    assert_mentions(tasks.to_chrome_trace(), &["\"dropped_steps\":1491"]);
}

#[test]
fn edges_are_bounded_too() {
    let (queue, x) = (cpu_queue(), Buffer::<i32>::zeroed(400));
    let trace = queue.runtime().trace().limit(1000).start().unwrap();
    (0..400).for_each(|at| _ = queue.submit(|h| _ = h.write(&x.slice(at..at + 1))));
    (0..400).for_each(|_| _ = queue.submit(|h| _ = h.read(&x)));
    let tasks = trace.finish().unwrap();
    assert!(tasks.graph().edge_count() < 17_000);
    assert_eq!(tasks.graph().node_count() as u64 + tasks.dropped(), 800);
}

#[test]
fn recordings_can_come_and_go_while_other_threads_submit() {
    Targets::backends().run(|rig| {
        let chain = || {
            let x = Buffer::from(vec![0; 4]);
            for round in 0..400 {
                rig.accumulate(1, &Buffer::from(vec![1; 4]), &x);
                if round % 50 == 0 {
                    rig.queue.submit(|h| h.host_task(h.write(&x), |_| ()));
                }
            }
            assert_all(&x, 400);
        };
        thread::scope(|scope| {
            let threads = [(); 2].map(|()| scope.spawn(chain));
            while !threads.iter().all(|thread| thread.is_finished()) {
                let trace = rig.runtime().trace().limit(40).start().unwrap();
                thread::sleep(Duration::from_micros(300));
                let tasks = trace.finish().unwrap();
                assert!(!anabranch::petgraph::algo::is_cyclic_directed(tasks.graph()));
                assert_mentions(
                    tasks.to_html() + &tasks.to_chrome_trace(),
                    &["criticalRuns", "traceEvents"],
                );
            }
        });
    });
}
