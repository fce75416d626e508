//! Several devices in one runtime.

use std::time::Duration;

use anabranch::prelude::*;
use anabranch::{CostModel, SimulatedCall, Simulator};
use anabranch_kernels::linalg::{Tiles, Triangle};

use crate::support::kernels::{accumulate, add_element, affine};
use crate::support::{Backend, Gate, Targets, assert_all, assert_fails, assert_mentions, read};

/// Two or more GPUs and then the CPU. A real card stands for two.
fn on_sets(test: impl Fn(&Runtime)) {
    Targets::all().with_device_memory().for_each(|target| {
        let simulator = Simulator::new(5);
        let (gpu, counts) = match target.backend {
            Backend::Cuda(ordinal) => (Device::cuda(ordinal), &[2][..]),
            _ => (Device::simulated(&simulator), &[2, 3, 8][..]),
        };
        for &count in counts {
            let devices = vec![gpu.clone(); count].into_iter().chain([Device::cpu()]);
            test(&Runtime::builder().devices(devices).schedule(target.schedule).build().unwrap());
            assert_eq!(simulator.violations(), [""; 0]);
        }
    });
}

fn each(runtime: &Runtime) -> Vec<Queue> {
    (0..runtime.device_count()).map(|index| runtime.only([index]).unwrap().queue()).collect()
}

fn gpus(runtime: &Runtime) -> Runtime {
    runtime.only(0..runtime.device_count() - 1).unwrap()
}

fn simulated(simulator: &Simulator, count: usize) -> Runtime {
    Runtime::builder().devices(vec![Device::simulated(simulator); count]).build().unwrap()
}

#[track_caller]
fn step(queue: &Queue, x: &Buffer<i32>) -> Event {
    queue.submit(|h| h.parallel_for(x.len(), affine(2, 1, h.read_write(x))))
}

#[test]
fn a_buffer_follows_its_commands_from_device_to_device() {
    on_sets(|runtime| {
        for len in [3, 100_000, 3 << 20] {
            let (queues, x) = (each(runtime), Buffer::from(vec![0; len]));
            queues.iter().chain(queues.iter().rev()).for_each(|queue| drop(step(queue, &x)));
            assert_all(&x, (1 << (2 * queues.len())) - 1);
        }
    });
}

#[test]
fn data_goes_from_gpu_to_gpu_without_the_host() {
    on_sets(|runtime| {
        let (queues, x) = (each(&gpus(runtime)), Buffer::<i32, 2>::zeroed([300, 300]));
        queues[0].fill(&x, 4);
        let (tile, copy) = (x.slice([10..20, 30..70]), Buffer::zeroed([10, 40]));
        queues[1].copy(&tile, &copy).wait().unwrap();
        let Counters { uploads, downloads, peer_copies, bytes_from_peers, .. } = runtime.counters();
        assert_eq!([uploads, downloads, peer_copies, bytes_from_peers], [0, 0, 1, 1600]);
        assert_all(&copy, 4);
    });
}

#[test]
fn readers_on_every_device_share_a_buffer_until_it_is_written() {
    on_sets(|runtime| {
        let (queues, x) = (each(runtime), Buffer::from(vec![1; 1000]));
        let sums = Vec::from_iter(queues.iter().map(|_| Buffer::zeroed(1000)));
        for writer in &queues {
            for (queue, sum) in queues.iter().zip(&sums).cycle().take(2 * queues.len()) {
                queue.submit(|h| h.parallel_for(1000, accumulate(1, h.read(&x), h.write(sum))));
            }
            step(writer, &x);
        }
        let total = (1..=queues.len()).map(|round| 2 * ((1 << round) - 1)).sum();
        sums.iter().for_each(|sum| assert_all(sum, total));
        let Counters { uploads, peer_copies, .. } = runtime.counters();
        assert!(uploads + peer_copies <= (queues.len() * queues.len()) as u64);
    });
}

#[test]
fn a_copy_into_an_allocation_lands_on_its_device() {
    on_sets(|runtime| {
        let queues = each(runtime);
        let [near, far] =
            [0, 1].map(|device| queues[device].malloc_device::<i32, 1>(5000).unwrap());
        let pinned = queues[queues.len() - 1].malloc_host::<i32, 1>(5000).unwrap();
        queues[0].fill(&near, 3);
        queues[0].memcpy(&far, &near);
        step(&queues[1], &far);
        queues[0].memcpy(&pinned, &far);
        assert_all(&pinned, 7);
        let [first, second] = [0, 1].map(|device| queues[device].runtime().counters());
        assert_eq!([first.peer_copies, second.peer_copies, second.downloads], [0, 1, 1]);
    });
}

#[test]
fn a_queue_over_several_splits_a_large_launch_and_the_parts_stay() {
    on_sets(|runtime| {
        let (runtime, x) = (gpus(runtime), Buffer::from(vec![0; 16 << 20]));
        let queue = runtime.queue();
        (0..3).for_each(|_| step(&queue, &x).wait().unwrap());
        assert!(each(&runtime).iter().all(|queue| queue.runtime().counters().bytes_uploaded > 0));
        let Counters { bytes_uploaded, bytes_from_peers, .. } = runtime.counters();
        assert!(bytes_uploaded == 64 << 20 && bytes_from_peers < 16 << 20, "{bytes_from_peers}");
        assert_all(&x, 7);
    });
}

#[test]
fn a_chain_of_small_tasks_stays_with_its_data() {
    on_sets(|runtime| {
        let (queue, x) = (gpus(runtime).queue(), Buffer::<i32>::zeroed(100));
        for _ in 0..2000 {
            queue.submit(|h| h.parallel_for(100, affine(1, 1, h.read_write(&x))));
        }
        assert_all(&x, 2000);
        assert_eq!(runtime.counters().peer_copies, 0);
    });
}

#[test]
fn a_task_goes_to_its_data_unless_that_device_is_busy() {
    let simulator = Simulator::new(0).timed(CostModel::new(|_| Duration::from_millis(1)));
    let runtime = simulated(&simulator, 2);
    let (queues, all) = (each(&runtime), runtime.queue());
    let buffers = [(); 40].map(|()| Buffer::from(vec![0; 1000]));
    buffers.iter().for_each(|x| drop(step(&queues[1], x)));
    queues[1].wait().unwrap();
    buffers.iter().for_each(|x| step(&all, x).wait().unwrap());
    assert_eq!(queues[0].runtime().counters().tasks, 0);

    let order = Buffer::zeroed(1);
    let gate = Gate::before_filling(&all, &order, 0);
    for x in &buffers {
        all.submit(|h| h.parallel_for(1000, add_element(0, h.read(&order), h.write(x))));
    }
    gate.open();
    buffers.iter().for_each(|x| assert_all(x, 3));
    assert!((15..=25).contains(&queues[0].runtime().counters().tasks));
}

#[test]
fn tasks_are_still_spread_after_a_long_run_on_one_device() {
    const LONG: i32 = 20_000;
    let simulator = Simulator::new(0).timed(CostModel::new(|_| Duration::from_micros(200)));
    let runtime = simulated(&simulator, 2);
    let (queues, all, order) = (each(&runtime), runtime.queue(), Buffer::zeroed(1));
    let buffers = [(); 40].map(|()| Buffer::from(vec![5; 1000]));
    let gate = Gate::before_filling(&all, &order, 1);
    for x in &buffers {
        all.submit(|h| h.parallel_for(1000, add_element(0, h.read(&order), h.write(x))));
    }
    let count = Buffer::zeroed(1);
    (0..LONG).for_each(|_| _ = queues[0].parallel_for(1, |h| affine(1, 1, h.read_write(&count))));
    assert_all(&count, LONG);
    gate.open();
    buffers.iter().for_each(|x| assert_all(x, 6));
    assert!((10..=30).contains(&queues[1].runtime().counters().tasks));
}

#[test]
fn a_factorisation_is_spread_over_the_gpus() {
    on_sets(|runtime| {
        let order = 384;
        let elements = (0..order * order).map(|at| 1.0 + (at / order).min(at % order) as f64);
        let matrix = Buffer::from_vec([order; 2], elements.collect()).unwrap();
        Tiles::slicing(&matrix, Triangle::Lower, 32).unwrap().cholesky(&runtime.queue());
        let factor = read(&matrix);
        let mut lower = factor.chunks(order).enumerate().flat_map(|(i, row)| &row[..=i]);
        assert!(lower.all(|element| (element - 1.0).abs() < 1e-9));
        assert!(each(runtime)[..2].iter().all(|queue| queue.runtime().counters().tasks > 0));
    });
}

#[test]
fn devices_with_little_memory_share_data_that_none_can_hold() {
    let simulator = Simulator::new(3).memory(4 << 20);
    let runtime = simulated(&simulator, 3);
    let x = Buffer::from(vec![0; 8 << 20]);
    [runtime.queue()].iter().chain(&each(&runtime)).for_each(|queue| drop(step(queue, &x)));
    assert_all(&x, 15);
    assert_eq!(simulator.violations(), [""; 0]);
}

#[test]
fn an_error_reaches_dependants_on_other_devices() {
    on_sets(|runtime| {
        let (queues, table, x) = (each(runtime), Buffer::from(vec![1]), Buffer::zeroed(10));
        queues[0].submit(|h| h.parallel_for(10, add_element(5, h.read(&table), h.write(&x))));
        for queue in &queues[1..] {
            let error = assert_fails!(step(queue, &x).wait(), ErrorKind::Fault(_));
            assert_eq!(error.task_name(), Some("add_element"));
        }
        queues[1].fill(&x, 2);
        assert_all(&x, 2);
    });
}

#[test]
fn a_queue_over_several_goes_on_without_a_device_that_is_lost() {
    let simulator = Simulator::new(0);
    let runtime = simulated(&simulator, 2);
    let x = Buffer::from(vec![1; 4 << 20]);
    each(&runtime)[0].prefetch(&x).wait().unwrap();
    simulator.fail(SimulatedCall::Query, 0);
    assert_fails!(
        step(&each(&runtime)[0], &Buffer::zeroed(1)).wait(),
        ErrorKind::DeviceLost { .. }
    );
    step(&runtime.queue(), &x);
    assert_all(&x, 3);
}

#[test]
fn what_only_a_lost_gpu_could_run_fails_and_does_not_go_to_the_cpu() {
    let simulator = Simulator::new(0);
    let devices = [Device::cpu(), Device::simulated(&simulator)];
    let runtime = Runtime::builder().devices(devices).build().unwrap();
    let (queue, x) = (runtime.queue(), runtime.queue().malloc_device(1).unwrap());
    let native = || {
        // SAFETY: it enqueues nothing.
        queue.submit(|h| drop(unsafe { h.native((), |_, ()| Ok(())) }.on_cpu(|()| Ok(()))))
    };
    native().wait().unwrap();
    simulator.fail(SimulatedCall::Query, 0);
    assert_fails!(step(&each(&runtime)[1], &x).wait(), ErrorKind::DeviceLost { .. });
    assert_fails!(native().wait(), ErrorKind::DeviceLost { .. });
    assert_fails!(queue.memcpy(&Buffer::zeroed(1), &x).wait(), ErrorKind::DeviceLost { .. });
}

#[test]
fn a_recording_replays_over_its_devices_and_is_refused_on_others() {
    on_sets(|runtime| {
        let (queue, x) = (runtime.queue(), Buffer::<i32>::zeroed(10));
        let add = |queue: &Queue| queue.submit(|h| h.parallel_for(10, affine(1, 1, h.write(&x))));
        let graph = queue.record(|queue| (0..50).for_each(|_| drop(add(queue)))).unwrap();
        (0..3).for_each(|_| queue.replay(&graph).wait().unwrap());
        let refused = each(runtime)[0].replay(&graph).wait();
        assert_mentions(
            assert_fails!(refused, ErrorKind::InvalidArgument { .. }),
            &["other devices"],
        );
        assert_all(&x, 150);
    });
}

#[test]
fn the_queues_of_the_process_share_buffers_and_events() {
    let on_cpu = Queue::builder().device(Device::cpu()).build().unwrap();
    let (best, x) = (Queue::new().unwrap(), Buffer::<i32>::zeroed(1000));
    let all = Queue::builder().devices(Device::all()).build().unwrap();
    let first = step(&on_cpu, &x);
    best.submit(|h| h.depends_on(&first)).wait().unwrap();
    [&best, &all, &on_cpu].into_iter().for_each(|queue| drop(step(queue, &x)));
    assert_all(&x, 15);
    assert_eq!(on_cpu.runtime().device_info().kind, DeviceKind::Cpu);
    assert_eq!(all.runtime().device_count(), Device::all().len());
}

#[test]
fn sets_of_devices_that_make_no_sense_are_refused() {
    let build = |devices: Vec<Device>| Runtime::builder().devices(devices).build();
    let [one, other] = [0, 1].map(|seed| Device::simulated(&Simulator::new(seed)));
    assert_fails!(build(Vec::new()), ErrorKind::InvalidSetting { .. });
    assert_fails!(Queue::builder().devices([]).build(), ErrorKind::InvalidSetting { .. });
    assert_fails!(build(vec![one.clone(); 16]), ErrorKind::Limit { limit: 15, .. });
    assert_fails!(build(vec![one.clone(), other]), ErrorKind::InvalidArgument { .. });
    let runtime = build(vec![one; 15]).unwrap();
    assert_mentions(assert_fails!(runtime.only([15]), ErrorKind::InvalidArgument { .. }), &["15"]);
    assert_fails!(runtime.only([]), ErrorKind::InvalidSetting { .. });
    let x = Buffer::zeroed(1);
    each(&runtime).iter().for_each(|queue| drop(step(queue, &x)));
    assert_all(&x, 32_767);
}
