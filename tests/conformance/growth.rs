//! Memory, waits and stack depth do not grow with the length of a program.

use std::thread;

use anabranch::StepKind;
use anabranch::prelude::*;

use crate::support::kernels::{accumulate, affine};
use crate::support::{
    Child, Gate, Rig, Targets, assert_all, eventually, is_child, on_every_target,
};

#[test]
fn a_write_after_very_many_readers_waits_about_once_a_stream() {
    Targets::backends().run(|rig| {
        let (constant, sum) = (Buffer::from(vec![3]), Buffer::zeroed(1));
        (0..100_000).for_each(|_| _ = rig.accumulate(1, &constant, &sum));
        rig.fill(&constant, 4);
        assert_all(&sum, 300_000);
        assert_all(&constant, 4);
        assert!(rig.counters().waits <= rig.counters().streams_used, "{:?}", rig.counters());
    });
}

#[test]
fn the_process_does_not_grow_with_the_number_of_tasks() {
    if !is_child() {
        return Targets::backends().for_each(|target| _ = Child::on(target.backend).exits_with(0));
    }
    let queue = Queue::new().unwrap();
    let (constant, sums) = (Buffer::from(vec![3]), Buffer::zeroed(16));
    let resident_after = |tasks: usize| {
        for task in 0..tasks {
            let sum =
                if task % 100 == 0 { Buffer::zeroed(1) } else { sums.slice(task % 16..=task % 16) };
            queue.submit(|h| h.parallel_for(1, accumulate(1, h.read(&constant), h.write(&sum))));
        }
        queue.wait().unwrap();
        memory_stats::memory_stats().unwrap().physical_mem
    };
    let (early, late) = (resident_after(100_000), resident_after(600_000));
    // A word kept for each task would show.
    assert!(late < early + (4 << 20), "it grew from {early} to {late} bytes");
}

#[test]
fn a_very_long_chain_needs_no_deep_stack() {
    let chain = |rig: &Rig, fails: bool| {
        let x = Buffer::zeroed(1);
        let gate = Gate::before_filling(&rig.queue, &x, 0);
        if fails {
            rig.panic_in("head", &x);
        }
        let last = (0..1_000_000).map(|_| rig.add(1, &x)).reduce(|_, later| later).unwrap();
        drop((x, gate));
        let culprit = last.wait().err().and_then(|error| error.task_name().map(str::to_owned));
        assert_eq!(culprit.as_deref(), fails.then_some("head"));
        assert_eq!(rig.queue.wait().is_err(), fails);
    };
    Targets::backends().run(|rig| {
        // Compiling needs more stack.
        rig.assert_works();
        thread::scope(|scope| {
            let small = thread::Builder::new().stack_size(256 << 10);
            small.spawn_scoped(scope, || [false, true].map(|fails| chain(rig, fails))).unwrap();
        });
    });
}

#[test]
fn stacked_diamonds_are_recorded_dumped_and_replayed() {
    Targets::all().for_each(|target| {
        let (rig, [x, left, right]) = (Rig::traced(target), [1; 3].map(Buffer::zeroed));
        let diamond = |q: &Queue| {
            for (amount, side) in [(1, &left), (2, &right)] {
                q.submit(|h| h.copy(h.read(&x), h.write(side)));
                q.submit(|h| h.parallel_for(1, affine(1, amount, h.write(side))));
            }
            q.submit(|h| h.parallel_for(1, affine(-1, 0, h.write(&x))));
            for side in [&left, &right] {
                q.submit(|h| h.parallel_for(1, accumulate(1, h.read(side), h.write(&x))));
            }
        };
        let graph = rig.queue.record(|q| (0..200).for_each(|_| diamond(q))).unwrap();
        rig.queue.replay(&graph);
        assert_all(&x, 600);
        assert!(rig.steps().0.to_dot().contains("accumulate"));
    });
}

#[test]
fn a_long_chain_is_recorded_dumped_and_replayed() {
    Targets::backends().for_each(|target| {
        let (rig, x) = (Rig::traced(target), Buffer::zeroed(1));
        let link = |q: &Queue| _ = q.submit(|h| h.parallel_for(1, affine(1, 1, h.write(&x))));
        let graph = rig.queue.record(|q| (0..100_000).for_each(|_| link(q))).unwrap();
        rig.queue.replay(&graph).wait().unwrap();
        assert_all(&x, 100_000);
        let steps = rig.steps();
        assert_eq!(steps.count(StepKind::Kernel), 100_000);
        assert!(steps.0.graph().edge_count() >= 100_000 && steps.0.to_dot().contains("RAW"));
    });
}

#[test]
fn temporaries_made_without_a_wait_stay_within_the_memory_limit() {
    Targets::all().for_each(|target| {
        let is_full_size = target.is_gpu() && target.schedule == Schedule::Auto;
        let (bytes, rounds) = if is_full_size { (256 << 20, 1000) } else { (1 << 20, 200) };
        let rig = Rig::with(target, Runtime::builder().device_memory_limit(4 * bytes));
        let sum = Buffer::zeroed(1);
        for round in 0..rounds {
            let temporary = Buffer::zeroed(bytes / 4);
            match round % 50 {
                0 => temporary.host_write().unwrap().fill(1),
                _ => _ = rig.fill(&temporary, 1),
            }
            rig.add_element(&temporary, 77, &sum);
        }
        assert_all(&sum, rounds);
        let counters = rig.counters();
        assert!(
            counters.device_bytes <= 4 * bytes as u64 && counters.pinned_bytes <= 52 << 20,
            "{counters:?}"
        );
    });
}

#[test]
fn the_pools_stop_growing_in_a_loop_that_allocates_and_drops() {
    on_every_target(|rig| {
        let pools_after = |rounds| {
            for _ in 0..rounds {
                let x = Buffer::from(vec![1; 100_000]);
                rig.add(1, &x);
                assert_all(&x, 2);
            }
            (rig.counters().device_bytes, rig.counters().pinned_bytes)
        };
        let (early, late) = (pools_after(5), pools_after(50));
        // One more block is needed if a buffer arrives before the last has been released.
        assert!(late.0 <= 2 * early.0 && late.1 <= 2 * early.1, "from {early:?} to {late:?}");
    });
}

#[test]
fn a_runtime_that_ends_gives_back_all_its_memory() {
    Targets::all().simulated().for_each(|target| {
        let rig = Rig::new(target);
        let simulator = rig.simulator.clone();
        let buffers = [
            Buffer::from(vec![1; 9]),
            Buffer::from(vec![1; 1 << 21]),
            Buffer::pinned(&rig.queue, 9).unwrap(),
        ];
        for buffer in &buffers {
            rig.add(1, buffer);
            buffer.host_write().unwrap()[0] = 0;
            rig.add(1, buffer);
        }
        assert!(simulator.live_bytes() > 1 << 23);
        drop((rig, buffers));
        eventually(|| simulator.live_bytes() == 0);
        assert_eq!(simulator.violations(), [""; 0]);
    });
}

#[test]
fn a_runtime_that_is_dropped_during_a_host_task_ends_with_that_task() {
    Targets::all().simulated().for_each(|target| {
        let (rig, x) = (Rig::new(target), Buffer::zeroed(4));
        rig.assert_works();
        let (gate, simulator) = (Gate::before_filling(&rig.queue, &x, 1), rig.simulator.clone());
        drop((x, rig));
        // Long enough for the dispatcher to find work left and go back to sleep.
        std::thread::sleep(std::time::Duration::from_millis(50));
        gate.open();
        eventually(|| simulator.live_bytes() == 0);
    });
}
