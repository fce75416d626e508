//! Device and pinned allocations, explicit copies and prefetches.

use anabranch::prelude::*;
use anabranch::{SimulatedCall, StepKind};

use crate::support::kernels::affine;
use crate::support::{
    Child, Gate, Rig, Targets, assert_all, assert_fails, is_child, on_every_target, read,
};

/// More than one piece of a staged copy.
const LEN: usize = 1 << 20;
const BYTES: u64 = 4 * LEN as u64;

fn of_each_kind<const N: usize>(rig: &Rig, extent: [usize; N]) -> [Buffer<i32, N>; 3] {
    let queue = &rig.queue;
    [queue.malloc_device(extent), queue.malloc_host(extent), queue.malloc_shared(extent)]
        .map(Result::unwrap)
}

#[test]
fn copies_between_pinned_and_device_memory_are_one_transfer_each_and_nothing_else() {
    Targets::all().with_device_memory().for_each(|target| {
        let rig = Rig::traced(target);
        let [device, source, _] = of_each_kind(&rig, [LEN]);
        let result = rig.queue.malloc_host(LEN).unwrap();
        source.chunks(LEN / 2).for_each(|half| half.host_write().unwrap().fill(7));
        for (name, to, from) in [("up", &device, &source), ("down", &result, &device)] {
            rig.queue.submit(|h| {
                h.name(name);
                h.memcpy(h.write(to), h.read(from));
            });
        }
        assert_all(&result, 7);
        let counters = rig.counters();
        assert_eq!((counters.uploads, counters.bytes_uploaded), (1, BYTES));
        assert_eq!((counters.downloads, counters.bytes_downloaded), (1, BYTES));
        assert_eq!((counters.launches, counters.kernels_loaded), (0, 0));
        assert_eq!((counters.device_bytes, counters.pinned_bytes), (BYTES, 2 * BYTES));
        let steps = rig.steps();
        assert_eq!(steps.count(StepKind::Zero), 0);
        let [up, down] = ["up", "down"].map(|name| steps.named(name).stream.unwrap().0);
        // The pool's eight streams come first.
        assert!(target.schedule == Schedule::Serial || (up != down && up.min(down) >= 8));
    });
}

#[test]
fn a_vector_at_the_other_end_gets_no_device_memory() {
    Targets::all().with_device_memory().run(|rig| {
        let device = rig.queue.malloc_device(LEN).unwrap();
        let (source, result) = (Buffer::from(vec![3; LEN]), Buffer::from(vec![0; LEN]));
        rig.queue.memcpy(&device, &source);
        rig.queue.memcpy(&result, &device);
        assert_all(&result, 3);
        let counters = rig.counters();
        assert_eq!((counters.bytes_uploaded, counters.bytes_downloaded), (BYTES, BYTES));
        assert_eq!((counters.launches, counters.device_bytes), (0, BYTES));
    });
}

#[test]
fn boxes_are_copied_between_all_kinds_from_wherever_their_parts_are() {
    on_every_target(|rig| {
        for (from, to) in (0..3).flat_map(|from| (0..3).map(move |to| (from, to))) {
            let (source, destination) =
                (&of_each_kind(rig, [4, 5, 7])[from], &of_each_kind(rig, [3, 6, 9])[to]);
            // The first plane is on the host, the second on the device, and the rest is untouched.
            source
                .slice([0..1, 0..5, 0..7])
                .host_write()
                .unwrap()
                .view_mut()
                .into_rows()
                .for_each(|row| row.fill(1));
            rig.slowly(|h| h.fill(h.write(&source.slice([1..2, 0..5, 0..7])), 2));
            rig.queue.fill(destination, 9);
            rig.queue
                .memcpy(&destination.slice([0..3, 2..5, 3..8]), &source.slice([0..3, 1..4, 1..6]));
            let expected = (0..3 * 6 * 9).map(|at: usize| {
                let is_copied = (2..5).contains(&(at / 9 % 6)) && (3..8).contains(&(at % 9));
                if is_copied { [1, 2, 0][at / 54] } else { 9 }
            });
            assert_eq!(
                read(destination),
                Vec::from_iter(expected),
                "from kind {from} to kind {to}"
            );
        }
    });
}

#[test]
fn large_copies_between_all_kinds_follow_a_slow_writer_and_outlive_their_source() {
    Targets::backends().run(|rig| {
        for (from, to) in (0..3).flat_map(|from| (0..3).map(move |to| (from, to))) {
            let (source, destination) =
                (of_each_kind(rig, [LEN])[from].clone(), &of_each_kind(rig, [LEN])[to]);
            source.host_write().unwrap().fill(1);
            let half = source.slice(..LEN / 2);
            rig.slowly(|h| h.parallel_for(LEN / 2, affine(1, 1, h.write(&half))));
            rig.queue.memcpy(destination, &source);
            drop((source, half));
            of_each_kind(rig, [LEN]).iter().for_each(|other| _ = rig.fill(other, -1));
            assert_all(&destination.slice(..LEN / 2), 2);
            assert_all(&destination.slice(LEN / 2..), 1);
        }
    });
}

#[test]
fn changing_the_source_of_a_queued_copy_waits_for_it() {
    on_every_target(|rig| {
        let [device, host, _] = of_each_kind(rig, [LEN]);
        host.host_write().unwrap().fill(5);
        rig.slowly(|h| h.memcpy(h.write(&device), h.read(&host)));
        host.host_discard_write().unwrap().fill(6);
        assert_all(&device, 5);
    });
}

#[test]
fn recorded_copies_replay() {
    on_every_target(|rig| {
        let [device, host, _] = of_each_kind(rig, [100]);
        let graph = rig.queue.record(|q| {
            q.memcpy(&device, &host);
            (0..40).for_each(|_| {
                _ = q.submit(|h| h.parallel_for(100, affine(1, 1, h.write(&device))))
            });
            q.memcpy(&host, &device);
        });
        for round in 1..5 {
            rig.queue.replay(graph.as_ref().unwrap());
            assert_all(&host, 40 * round);
        }
    });
}

#[test]
fn a_copy_of_unequal_sizes_or_onto_itself_is_refused_and_changes_nothing() {
    on_every_target(|rig| {
        let ([device, host, _], short) = (of_each_kind(rig, [4]), Buffer::from(vec![1, 2, 3]));
        rig.fill(&device, 8);
        assert_fails!(rig.queue.memcpy(&device, &short).wait(), ErrorKind::LengthMismatch { .. });
        let onto_itself = rig.queue.memcpy(&device.slice(1..), &device.slice(..3));
        assert_fails!(onto_itself.wait(), ErrorKind::Overlap { .. });
        device.clear_error().unwrap();
        rig.queue.memcpy(&device.slice(2..2), &host.slice(..0)).wait().unwrap();
        assert_all(&device, 8);
    });
}

#[test]
fn a_copy_passes_on_a_failure_and_heals_its_destination() {
    on_every_target(|rig| {
        let [device, host, good] = of_each_kind(rig, [4]);
        rig.panic_in("producer", &host);
        rig.queue.memcpy(&device, &host);
        assert_eq!(device.host_read().unwrap_err().task_name(), Some("producer"));
        rig.queue.memcpy(&device, &good);
        assert_all(&device, 0);
        rig.queue.wait().unwrap_err();
    });
}

#[test]
fn a_transfer_that_the_device_rejects_fails_its_copy_and_leaves_the_source() {
    Targets::all().simulated().run(|rig| {
        let [device, pinned, ordinary] = of_each_kind(rig, [LEN]);
        for source in [pinned, ordinary] {
            source.host_write().unwrap().fill(4);
            rig.simulator.fail(SimulatedCall::Copy, 0);
            assert_fails!(rig.queue.memcpy(&device, &source).wait(), ErrorKind::Device { .. });
            assert_fails!(device.host_read(), ErrorKind::Device { .. });
            rig.queue.memcpy(&device, &source);
            assert_all(&device, 4);
        }
    });
}

#[test]
fn too_large_a_device_allocation_is_an_error_at_once() {
    Targets::all().with_device_memory().for_each(|target| {
        let rig = Rig::with(target, Runtime::builder().device_memory_limit(8 << 20));
        assert_fails!(rig.queue.malloc_device::<i32, 1>(4 * LEN), ErrorKind::OutOfMemory { .. });
        assert_fails!(
            rig.queue.malloc_device::<i32, 2>([1 << 40; 2]),
            ErrorKind::SizeOverflow { .. }
        );
        (0..10).for_each(|_| _ = rig.add(1, &rig.queue.malloc_device(LEN).unwrap()));
        rig.assert_works();
    });
}

#[test]
fn a_device_allocation_takes_no_resident_host_memory() {
    /// The allocator would write the zeros of so aligned a type.
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C, align(64))]
    struct Line([u8; 64]);

    if !is_child() {
        return drop(Child::new().exits_with(0));
    }
    let queue = Runtime::builder().device(Device::null()).build().unwrap().queue();
    let resident = || memory_stats::memory_stats().unwrap().physical_mem;
    let before = resident();
    let [a, b] = [(); 2].map(|()| queue.malloc_device::<Line, 1>(2 << 20).unwrap());
    queue.memcpy(&a, &b).wait().unwrap();
    assert!(resident() < before + (16 << 20), "{before} bytes became {}", resident());
}

#[test]
fn a_prefetch_moves_the_data_so_that_its_user_need_not() {
    Targets::all().with_device_memory().run(|rig| {
        let x = Buffer::from(vec![1; 1000]);
        let moved = || (rig.counters().bytes_uploaded, rig.counters().bytes_downloaded);
        rig.queue.prefetch(&x).wait().unwrap();
        assert_eq!(moved(), (4000, 0));
        rig.add(1, &x);
        rig.queue.prefetch_to_host(&x).wait().unwrap();
        assert_eq!(moved(), (4000, 4000));
        assert_all(&x, 2);
        assert_eq!(moved(), (4000, 4000));

        let gate = Gate::before_filling(&rig.queue, &x, 3);
        let prefetched = rig.queue.prefetch(&x);
        assert!(!prefetched.is_complete());
        gate.open();
        prefetched.wait().unwrap();
        assert_eq!(moved(), (8000, 4000));
    });
}
