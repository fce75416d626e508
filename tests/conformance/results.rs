//! Programs whose result shows a missing wait, a missing copy or a copy too many.

use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::Duration;

use anabranch::prelude::*;
use anabranch_kernels::fdtd::{update_ex, update_ey, update_hz};
use anabranch_kernels::saxpy;
use anabranch_kernels::ticks::tick4;

use crate::support::kernels::affine;
use crate::support::{
    Backend, Gate, Rig, Targets, assert_all, assert_fails, on_every_target, read,
};

/// Long enough for a command that does not wait for a host task to overtake it.
const HOST_DELAY: Duration = Duration::from_millis(5);

fn counting(len: i32) -> Buffer<i32> {
    Buffer::from((0..len).collect::<Vec<_>>())
}

#[test]
fn a_discarding_kernel_changes_only_its_range() {
    on_every_target(|rig| {
        let x = counting(16);
        rig.queue.submit(|h| h.parallel_for(4, affine(1, -1, h.discard_write(&x.slice(4..8)))));
        assert_eq!(read(&x), [0, 1, 2, 3, -1, -1, -1, -1, 8, 9, 10, 11, 12, 13, 14, 15]);
    });
}

#[test]
fn a_discarding_host_task_changes_only_its_range() {
    on_every_target(|rig| {
        let x = counting(10);
        rig.add(100, &x);
        rig.queue.submit(|h| h.host_task(h.discard_write(&x.slice(4..8)), |x| x[..3].fill(-1)));
        assert_eq!(read(&x), [100, 101, 102, 103, -1, -1, -1, 0, 108, 109]);
    });
}

#[test]
fn data_goes_back_and_forth_with_one_upload_and_two_downloads() {
    on_every_target(|rig| {
        let x = Buffer::from(vec![1; 64]);
        rig.queue.submit(|h| h.parallel_for(64, affine(1, 7, h.discard_write(&x))));
        assert_all(&x, 7);
        x.host_write().unwrap().fill(3);
        rig.add(1, &x);
        assert_all(&x, 4);
        let copies = if rig.target.has_device_memory() { (1, 2) } else { (0, 0) };
        assert_eq!((rig.counters().uploads, rig.counters().downloads), copies);
    });
}

#[test]
fn fill_and_copy_respect_ranges_and_element_sizes() {
    on_every_target(|rig| {
        let line = Buffer::zeroed(12);
        rig.fill(&line.slice(3..5), 9);
        assert_eq!(read(&line), [0, 0, 0, 9, 9, 0, 0, 0, 0, 0, 0, 0]);

        let matrix = (0..48u32).map(|at| at / 8 * 10 + at % 8).collect();
        let (matrix, block) = (Buffer::from_vec([6, 8], matrix).unwrap(), Buffer::zeroed([2, 3]));
        rig.queue.submit(|h| h.copy(h.read(&matrix.slice([1..3, 4..7])), h.write(&block)));
        assert_eq!(read(&block), [14, 15, 16, 24, 25, 26]);

        let triples = Buffer::<[i32; 3]>::zeroed(4);
        rig.queue.submit(|h| h.fill(h.write(&triples.slice(1..)), [1, 2, 3]));
        assert_eq!(read(&triples), [[0; 3], [1, 2, 3], [1, 2, 3], [1, 2, 3]]);
    });
}

#[test]
fn a_writer_waits_for_every_reader_not_only_the_last() {
    on_every_target(|rig| {
        let (x, copies) = (Buffer::from(vec![5; 64]), [(); 8].map(|()| Buffer::zeroed(64)));
        rig.slowly(|h| h.copy(h.read(&x), h.write(&copies[0])));
        copies[1..].iter().for_each(|copy| _ = rig.copy(&x, copy));
        rig.fill(&x, 9);
        copies.iter().for_each(|copy| assert_all(copy, 5));
        assert_all(&x, 9);
    });
}

#[test]
fn a_writer_waits_for_a_slow_host_task_and_its_download() {
    on_every_target(|rig| {
        let (x, copy) = (Buffer::zeroed(1 << 20), Buffer::zeroed(1 << 20));
        rig.fill(&x, 5);
        rig.slowly(|h| {
            h.host_task((h.read(&x), h.write(&copy)), |(x, copy)| {
                sleep(HOST_DELAY);
                copy.copy_from_slice(x);
            });
        });
        rig.fill(&x, 9);
        assert_all(&x, 9);
        assert_all(&copy, 5);
    });
}

#[test]
fn a_writer_waits_for_a_slow_download() {
    on_every_target(|rig| {
        let (x, copy) = (Buffer::zeroed(1 << 20), Buffer::pinned(&rig.queue, 1 << 20).unwrap());
        rig.fill(&x, 5);
        rig.slowly(|h| h.copy(h.read(&x), h.write(&copy)));
        rig.fill(&x, 9);
        assert_all(&x, 9);
        assert_all(&copy, 5);
    });
}

#[test]
fn the_later_of_two_overwrites_wins() {
    on_every_target(|rig| {
        let x = Buffer::zeroed(64);
        rig.slowly(|h| h.fill(h.write(&x), 1));
        rig.fill(&x, 2);
        rig.queue.wait().unwrap();
        assert_all(&x, 2);
    });
}

#[test]
fn one_command_may_read_and_discard_disjoint_halves_of_a_buffer() {
    on_every_target(|rig| {
        let x = counting(6);
        rig.queue.submit(|h| h.copy(h.read(&x.slice(..3)), h.discard_write(&x.slice(3..))));
        assert_eq!(read(&x), [0, 1, 2, 0, 1, 2]);
    });
}

#[test]
fn an_empty_command_or_an_empty_launch_orders_two_queues() {
    for launches in [false, true] {
        on_every_target(|rig| {
            let [first, second, nothing] = [1, 1, 0].map(Buffer::<i32>::zeroed);
            let earlier = rig.slowly(|h| h.fill(h.write(&first), 1));
            rig.runtime().queue().submit(|h| {
                h.read(&first);
                h.write(&second);
                if launches {
                    h.parallel_for(0, affine(1, 1, h.write(&nothing)));
                }
            });
            rig.runtime().queue().submit(|h| h.fill(h.write(&second), 2)).wait().unwrap();
            assert!(earlier.is_complete());
        });
    }
}

#[test]
fn a_barrier_orders_two_queues() {
    on_every_target(|rig| {
        let (other, [first, second]) = (rig.runtime().queue(), [1, 1].map(Buffer::zeroed));
        let earlier = rig.slowly(|h| h.fill(h.write(&first), 1));
        let barrier = rig.queue.barrier();
        other.submit(|h| h.depends_on(&barrier));
        other.barrier();
        other.fill(&second, 2).wait().unwrap();
        assert!(earlier.is_complete());
    });
}

#[test]
fn dropping_every_event_loses_no_work() {
    on_every_target(|rig| {
        let x = Buffer::from(vec![10, 20, 30]);
        drop(rig.slowly(|h| h.parallel_for(3, affine(1, 1, h.read_write(&x)))));
        assert_eq!(x.into_vec().unwrap(), [11, 21, 31]);
    });
}

fn kernel_follows_slow_host_task(rig: &Rig, bytes: usize) {
    let x = Buffer::from(vec![1; bytes / 4]);
    rig.queue.submit(|h| {
        h.host_task(h.write(&x), |x| {
            sleep(HOST_DELAY);
            x.fill(8);
        });
    });
    rig.add(1, &x);
    assert_all(&x, 9);
}

#[test]
fn a_kernel_sees_what_a_slow_host_task_wrote() {
    on_every_target(|rig| kernel_follows_slow_host_task(rig, 4 << 10));
    // More than the staging memory holds at once.
    Targets::backends().run(|rig| kernel_follows_slow_host_task(rig, 256 << 20));
}

#[test]
fn into_vec_gives_the_current_data_while_another_handle_lives() {
    on_every_target(|rig| {
        let x = counting(3);
        rig.slowly(|h| h.parallel_for(3, affine(1, 1, h.read_write(&x))));
        assert_eq!(x.clone().into_vec().unwrap(), [1, 2, 3]);
        rig.add(1, &x);
        assert_eq!(x.slice(1..).into_vec().unwrap(), [3, 4]);
    });
}

#[test]
fn the_last_handle_gives_back_the_very_vector() {
    on_every_target(|rig| {
        let vector = vec![1; 100];
        let (address, x) = (vector.as_ptr(), Buffer::from(vector));
        rig.add(1, &x);
        let vector = x.into_vec().unwrap();
        assert_eq!((vector.as_ptr(), vector[99]), (address, 2));
    });
}

#[test]
fn host_tasks_that_write_one_buffer_run_in_order_and_move_nothing() {
    on_every_target(|rig| {
        let (token, log) = (Buffer::<u8>::zeroed(1), Arc::new(Mutex::new(Vec::new())));
        for index in 0..100 {
            let log = log.clone();
            rig.queue.submit(|h| {
                h.host_task(h.write(&token), move |_| {
                    sleep(if index == 0 { HOST_DELAY } else { Duration::ZERO });
                    log.lock().unwrap().push(index);
                });
            });
        }
        rig.queue.wait().unwrap();
        assert!(log.lock().unwrap().iter().copied().eq(0..100));
        assert_eq!(rig.counters().bytes_uploaded + rig.counters().bytes_downloaded, 0);
    });
}

#[test]
fn a_dropped_buffer_keeps_its_memory_until_its_slowest_reader_ends() {
    const LEN: usize = 1 << 20;
    on_every_target(|rig| {
        let (a, held) = (Buffer::from(vec![7; LEN]), Buffer::zeroed(1));
        let [b, fast] = [LEN / 2, LEN].map(Buffer::zeroed);
        let gate = Gate::before_filling(&rig.queue, &held, 0);
        rig.slowly(|h| {
            h.read(&held);
            h.copy(h.read(&a.slice(LEN / 2..)), h.write(&b));
        });
        rig.copy(&a, &fast);
        drop(a);
        let churn = || (0..8).for_each(|_| _ = rig.fill(&Buffer::zeroed(LEN), -1));
        churn();
        gate.open();
        churn();
        assert_eq!(read(&b).iter().sum::<i32>(), 3_670_016);
    });
}

#[test]
fn changing_the_source_of_a_queued_upload_waits_for_it() {
    on_every_target(|rig| {
        for len in [1000, 1 << 20] {
            for x in [Buffer::pinned(&rig.queue, len).unwrap(), Buffer::zeroed(len)] {
                let copies = [len; 2].map(Buffer::zeroed);
                x.host_write().unwrap().fill(1);
                rig.slowly(|h| h.copy(h.read(&x), h.write(&copies[0])));
                x.host_write().unwrap().fill(2);
                rig.slowly(|h| h.copy(h.read(&x), h.write(&copies[1])));
                x.into_vec().unwrap().fill(3);
                assert_all(&copies[0], 1);
                assert_all(&copies[1], 2);
            }
        }
    });
}

#[test]
fn launches_may_be_millions_long_on_either_axis() {
    Targets::backends().run(|rig| {
        for extent in [[3_000_000, 1], [1, 3_000_000]] {
            let x = Buffer::zeroed(extent);
            rig.queue.submit(|h| h.parallel_for(extent, affine(1, 2, h.write(&x))));
            assert_all(&x, 2);
        }
    });
}

#[test]
fn length_zero_succeeds_everywhere_and_moves_nothing() {
    on_every_target(|rig| {
        let (x, empty, other) =
            (Buffer::from(vec![1, 2, 3]), Buffer::zeroed(0), Buffer::from(vec![]));
        rig.fill(&empty, 1);
        rig.copy(&empty, &other);
        rig.add(1, &other);
        rig.queue.submit(|h| h.parallel_for(0, affine(1, 9, h.discard_write(&x.slice(1..1)))));
        rig.queue.submit(|h| h.host_task(h.write(&empty), |empty| assert!(empty.is_empty())));
        let graph = rig.queue.record(|q| _ = q.submit(|h| h.fill(h.write(&empty), 1))).unwrap();
        rig.queue.replay(&graph);
        rig.queue.replay(&rig.queue.record(|_| {}).unwrap()).wait().unwrap();
        rig.queue.wait().unwrap();
        assert_eq!(
            (read(&x), read(&empty), other.into_vec().unwrap()),
            (vec![1, 2, 3], vec![], vec![])
        );
        let counters = rig.counters();
        assert_eq!([counters.uploads, counters.downloads, counters.launches], [0; 3]);
    });
}

#[test]
fn a_buffer_may_be_longer_than_32_bits_can_count() {
    #[kernel]
    fn increment(x: &mut u8) {
        *x += 1;
    }
    // The simulator would need twice the memory.
    Targets::backends().only(|target| target.backend != Backend::Simulator).run(|rig| {
        let x = Buffer::from(vec![1u8; (1 << 32) + 5]);
        rig.queue.submit(|h| h.parallel_for(x.len(), increment(h.read_write(&x))));
        let (guard, twos) = (x.host_read().unwrap(), [2; 4096]);
        assert!(guard.chunks(twos.len()).all(|chunk| *chunk == twos[..chunk.len()]));
    });
}

#[test]
fn a_runtime_that_has_shut_down_keeps_its_results_and_refuses_more() {
    on_every_target(|rig| {
        let x = Buffer::zeroed(4);
        let event = rig.slowly(|h| h.fill(h.write(&x), 3));
        rig.runtime().shutdown().unwrap();
        assert!(event.is_complete());
        assert_all(&x, 3);
        assert_fails!(rig.add(1, &x).wait(), ErrorKind::ShutDown);
    });
}

#[test]
fn saxpy_scales_and_adds() {
    on_every_target(|rig| {
        let (x, y) = (Buffer::from(vec![1.0, 2.0]), Buffer::from(vec![0.5, 0.25]));
        rig.queue.submit(|h| h.parallel_for(2, saxpy(2.0, h.read(&x), h.read_write(&y))));
        assert_eq!(read(&y), [2.5, 4.25]);
    });
}

#[test]
fn the_stencil_workload_has_its_known_checksum() {
    Targets::backends().run(|rig| {
        let cells: Vec<_> =
            (0..32).map(|j| Buffer::from(Vec::from_iter(j * 256..(j + 1) * 256))).collect();
        for k in 0..20_000 {
            let cell = |step: usize, offset: usize| &cells[step % 2 * 16 + (k + offset) % 16];
            rig.queue.submit(|h| {
                let [a, b, c] = [15, 0, 1].map(|offset| h.read(cell(k / 16, offset)));
                h.parallel_for(
                    256,
                    tick4(k as u32, 0, h.discard_write(cell(k / 16 + 1, 0)), a, b, c),
                );
            });
        }
        let fold = |hash: u32, element| hash.wrapping_mul(1_000_003).wrapping_add(element);
        assert_eq!(cells.iter().flat_map(read).fold(0, fold), 565_997_568);
    });
}

#[test]
fn the_fdtd_kernels_give_the_same_bits_on_every_target() {
    const EXTENT: [usize; 2] = [33, 47];
    let simulate = |queue: &Queue| {
        let field =
            |offset| (0..33 * 47).map(|at| (at / 47 * (at % 47 + offset)) as f32 / 47.0).collect();
        let [ex, ey, hz] = [1, 2, 3].map(|offset| Buffer::from_vec(EXTENT, field(offset)).unwrap());
        for step in 0..600 {
            queue.submit(|h| {
                h.parallel_for(EXTENT, update_ey(step as f32, h.write(&ey), h.read(&hz)))
            });
            queue.submit(|h| h.parallel_for(EXTENT, update_ex(h.write(&ex), h.read(&hz))));
            queue.submit(|h| {
                h.parallel_for(EXTENT, update_hz(h.write(&hz), h.read(&ex), h.read(&ey)))
            });
        }
        read(&hz)
    };
    let reference = Runtime::builder().device(Device::cpu()).schedule(Schedule::Serial).build();
    let expected = simulate(&reference.unwrap().queue());
    on_every_target(|rig| assert!(simulate(&rig.queue) == expected));
}
