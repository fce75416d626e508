//! Data larger than the device's memory.

use anabranch::prelude::*;
use anabranch::{SimulatedCall, scope};
use anabranch_kernels::linalg::{Transpose, gemm};

use crate::support::foreign::{Layout, blend_kernel};
use crate::support::kernels::{add_element, affine};
use crate::support::{Gate, Rig, Targets, assert_all, assert_fails, assert_mentions, read};

const LIMIT: usize = 4 << 20;
/// Of a buffer that takes a quarter of the limit.
const QUARTER: usize = LIMIT / 16;

fn with_limit(targets: Targets, test: impl Fn(&Rig)) {
    targets.with_device_memory().for_each(|target| {
        let rig = Rig::with(target, Runtime::builder().device_memory_limit(LIMIT));
        test(&rig);
        assert!(rig.counters().device_bytes <= LIMIT as u64);
    });
}

fn ones(len: usize) -> Buffer<i32> {
    Buffer::from(vec![1; len])
}

#[kernel]
fn add_position(id: Id<1>, x: &mut i32) {
    *x += id[0] as i32;
}

#[kernel]
fn add_transposed(id: Id<2>, from: View<i32, 2>, to: &mut i32) {
    *to += from[[id[1], id[0]]];
}

#[kernel]
fn add_block(id: Id<3>, from: View<i32, 3>, to: &mut i32) {
    *to += from[[id[0], id[1], id[2]]];
}

#[kernel]
fn smooth(id: Id<1>, from: &[i32], to: &mut i32) {
    *to = from[id[0]] + from[id[0] + 1] + from[id[0] + 2];
}

#[test]
fn buffers_take_turns_on_the_device() {
    with_limit(Targets::all(), |rig| {
        let buffers = Vec::from_iter((0..16).map(|_| ones(QUARTER)));
        for round in 1..=3 {
            buffers.iter().for_each(|x| drop(rig.add(round, x)));
        }
        buffers.iter().for_each(|x| assert_all(x, 7));
        assert!(rig.counters().evictions >= 12);
    });
}

#[test]
fn one_launch_may_be_larger_than_the_device() {
    with_limit(Targets::all(), |rig| {
        let len = LIMIT + 12_345;
        let (x, y) = (ones(len), Buffer::<i32>::pinned(&rig.queue, len).unwrap());
        rig.queue.submit(|h| h.parallel_for(len, add_position(h.read_write(&x))));
        rig.accumulate(2, &x, &y);
        rig.add_element(&Buffer::from(vec![0, 5]), 1, &y);
        assert!(read(&y).into_iter().eq((0..len as i32).map(|index| 2 * index + 7)));
        assert_eq!(rig.counters().chunked_launches, 3);
    });
}

#[test]
fn a_launch_that_writes_a_token_is_cut_too() {
    with_limit(Targets::backends(), |rig| {
        let (x, token) = (ones(LIMIT), Token::new());
        rig.queue.submit(|h| {
            h.write(&token);
            h.parallel_for(LIMIT, affine(1, 1, h.write(&x)));
        });
        assert_all(&x, 2);
    });
}

#[test]
fn a_task_gives_up_its_own_whole_buffer_to_fit_its_other_ranges() {
    with_limit(Targets::all(), |rig| {
        let (table, sum) = (ones(7 * QUARTER / 2), ones(QUARTER));
        rig.add(1, &table);
        let (small, part) = (ones(1), table.slice(..10));
        rig.add(1, &small);
        rig.queue.submit(|h| {
            h.read(&small);
            h.parallel_for(QUARTER, add_element(3, h.read(&part), h.write(&sum)));
        });
        assert_all(&sum, 3);
        assert_all(&table, 2);
    });
}

#[test]
fn copies_between_pinned_and_ordinary_buffers_may_be_larger_than_the_device() {
    with_limit(Targets::backends(), |rig| {
        let (pinned, x) = (Buffer::pinned(&rig.queue, LIMIT).unwrap(), ones(LIMIT));
        rig.add(1, &x);
        rig.copy(&x, &pinned);
        rig.add(1, &pinned);
        rig.copy(&pinned, &x);
        assert_all(&x, 3);
    });
}

#[test]
fn a_streaming_pass_moves_each_byte_once_each_way() {
    with_limit(Targets::backends(), |rig| {
        let (x, y) = (ones(LIMIT), Buffer::zeroed(LIMIT));
        rig.copy(&x, &y);
        assert_all(&y, 1);
        let Counters { bytes_uploaded, bytes_downloaded, .. } = rig.counters();
        assert_eq!([bytes_uploaded, bytes_downloaded], [4 * LIMIT as u64; 2]);
    });
}

#[test]
fn clean_copies_go_before_those_that_must_be_written_back() {
    with_limit(Targets::backends(), |rig| {
        let dirty = ones(QUARTER);
        rig.add(1, &dirty);
        for _ in 0..8 {
            rig.queue.prefetch(&ones(QUARTER)).wait().unwrap();
        }
        let inputs = [(); 8].map(|()| ones(QUARTER));
        inputs.iter().for_each(|input| rig.queue.prefetch(input).wait().unwrap());
        assert!(rig.counters().evictions >= 5);
        assert_eq!(rig.counters().bytes_downloaded, 0);
        assert_all(&dirty, 2);
    });
}

#[test]
fn what_the_waiting_tasks_need_next_stays() {
    with_limit(Targets::backends(), |rig| {
        // Evicting the longest unused would miss every time in such a cycle.
        let (buffers, sum) = ([(); 18].map(|()| ones(QUARTER / 4)), Buffer::zeroed(1));
        let gate = Gate::before_filling(&rig.queue, &sum, 0);
        buffers.iter().cycle().take(180).for_each(|table| drop(rig.add_element(table, 0, &sum)));
        assert!(rig.queue.report_errors().is_ok());
        gate.open();
        assert_all(&sum, 180);
        let misses = rig.counters().bytes_uploaded / QUARTER as u64;
        assert!(misses < 90, "{misses} of 180 reads missed");
    });
}

#[test]
fn tiles_of_large_arrays_take_only_their_own_room() {
    with_limit(Targets::all(), |rig| {
        let (order, side) = (1500, 400);
        let from = Buffer::from_vec([order; 2], Vec::from_iter(0..(order * order) as i32)).unwrap();
        let to = Buffer::<i32, 2>::zeroed([order; 2]);
        let (sources, targets) = (from.tiles([side; 2]), to.tiles([side; 2]));
        for (i, j) in (0..4).flat_map(|i| (0..4).map(move |j| (i, j))) {
            let (from, to) = (sources.tile([j, i]), targets.tile([i, j]));
            rig.queue.submit(|h| {
                h.parallel_for(to.extent(), add_transposed(h.read(&from), h.write(&to)))
            });
        }
        let transposed = (0..order * order).map(|at| (at % order * order + at / order) as i32);
        assert!(read(&to).into_iter().eq(transposed));

        let from = Buffer::from_vec([128; 3], Vec::from_iter(0..1 << 21)).unwrap();
        let to = Buffer::<i32, 3>::zeroed([128; 3]);
        for (from, to) in from.tiles([50, 70, 60]).zip(to.tiles([50, 70, 60])) {
            rig.queue
                .submit(|h| h.parallel_for(to.extent(), add_block(h.read(&from), h.write(&to))));
        }
        assert!(read(&to).into_iter().eq(0..1 << 21));
    });
}

#[test]
fn library_calls_are_told_the_strides_of_packed_tiles() {
    with_limit(Targets::backends(), |rig| {
        let order = 1200;
        let tall = Vec::from_iter((0..order * order).map(|at| (at % 5) as f32));
        let a = Buffer::from_vec([order; 2], tall.clone()).unwrap();
        let (twice, c) = (
            Buffer::from_vec([2, 2], vec![2.0, 0.0, 0.0, 2.0]).unwrap(),
            Buffer::zeroed([order; 2]),
        );
        for (a, c) in a.tiles([order, 2]).zip(c.tiles([order, 2])).take(20) {
            rig.queue.submit(|h| {
                gemm(
                    h,
                    Transpose::No,
                    Transpose::No,
                    1.0,
                    h.read(&a),
                    h.read(&twice),
                    0.0,
                    h.write(&c),
                );
            });
        }
        let expected = |at: usize| if at % order < 40 { 2.0 * tall[at] } else { 0.0 };
        assert!(read(&c).into_iter().eq((0..order * order).map(expected)));
    });
}

#[test]
fn a_foreign_kernel_finds_a_tile_with_its_buffers_strides() {
    with_limit(Targets::backends().compiling(), |rig| {
        let (kernel, order) = (blend_kernel(&rig.queue), 2048);
        let [x, y] = [(); 2].map(|()| Buffer::<u32, 2>::zeroed([order; 2]));
        let [from, to] = [&x, &y].map(|it| it.slice([100..150, 7..57]));
        // These leave packed tiles behind.
        rig.queue.fill(&from, 3);
        rig.queue.fill(&to, 1);
        let layout = Layout::new([50; 2], [order, 1], [order, 1]);
        rig.queue.submit(|h| {
            // SAFETY: the layout is that of both tiles.
            unsafe {
                h.launch(&kernel, layout.config(), (0u32, layout, h.read(&from), h.write(&to)))
            }
            .on_cpu(|(_, _, from, mut to)| {
                let first = from.rows().next().unwrap().as_ptr();
                assert_eq!(from.rows().nth(1).unwrap().as_ptr(), first.wrapping_add(2048));
                to.rows_mut()
                    .flatten()
                    .zip(from.rows().flatten())
                    .for_each(|(to, from)| *to = *to * 31 + from * 7);
                Ok(())
            });
        });
        assert_eq!(read(&to), [52; 2500]);
    });
}

#[test]
fn ranges_that_overlap_earlier_ones_see_their_writes() {
    with_limit(Targets::all(), |rig| {
        let (len, step) = (2 * LIMIT / 4, QUARTER);
        let (mut from, mut to) = (ones(len + 2), ones(len + 2));
        for _ in 0..3 {
            for start in (0..len).step_by(step) {
                let (wide, own) =
                    (from.slice(start..start + step + 2), to.slice(start + 1..=start + step));
                rig.queue
                    .submit(|h| h.parallel_for(step, smooth(h.read(&wide), h.discard_write(&own))));
            }
            (from, to) = (to, from);
        }
        assert_eq!(read(&from.slice(..5)), [1, 17, 25, 27, 27]);
        assert_all(&from.slice(3..len - 1), 27);
    });
}

#[test]
fn a_part_of_a_large_buffer_may_be_seen_as_wider_elements() {
    with_limit(Targets::backends(), |rig| {
        let bytes = Buffer::<i32, 2>::zeroed([2048, 1024]).reinterpret::<u8>().unwrap();
        rig.queue.fill(&bytes.slice([0..8, 1..42]), 1);
        let words = bytes.slice([0..8, 4..36]).reinterpret::<i32>().unwrap();
        let twos = Buffer::from_vec([8, 8], vec![2; 64]).unwrap();
        rig.queue
            .submit(|h| h.parallel_for([8, 8], add_transposed(h.read(&twos), h.write(&words))));
        assert_all(&words, 0x0101_0103);
    });
}

#[test]
fn a_task_that_can_never_fit_says_so_with_the_sizes_and_loses_nothing() {
    with_limit(Targets::all(), |rig| {
        let (table, sum, bystander) = (ones(LIMIT), ones(100), ones(QUARTER));
        rig.add(1, &bystander);
        rig.add(1, &table);
        let error =
            assert_fails!(rig.add_element(&table, 0, &sum).wait(), ErrorKind::OutOfMemory { .. });
        assert_mentions(
            error,
            &["add_element", &(4 * LIMIT + 400).to_string(), &LIMIT.to_string()],
        );
        sum.clear_error().unwrap();
        rig.add_element(&table.slice(..LIMIT / 5), 0, &sum);
        assert_all(&table, 2);
        assert_all(&sum, 3);
        assert_all(&bystander, 2);
    });
}

#[test]
fn a_launch_whose_chunks_cannot_fit_loses_nothing() {
    with_limit(Targets::all(), |rig| {
        // The table leaves room for a chunk, but not once it has been rounded up to a block.
        let (table, sum) = (ones(LIMIT / 4 - 20_000), ones(100_000));
        let refused = rig.add_element(&table, 0, &sum.slice(..1000)).wait();
        assert_fails!(
            refused,
            ErrorKind::OutOfMemory { requested: 4_194_305.., available: LIMIT, .. }
        );
        sum.clear_error().unwrap();
        assert_fails!(rig.add_element(&table, 0, &sum).wait(), ErrorKind::OutOfMemory { .. });
        sum.clear_error().unwrap();
        assert_all(&sum, 1);
    });
}

#[test]
fn a_host_task_may_wait_for_work_that_waits_for_memory() {
    with_limit(Targets::backends(), |rig| {
        let (queue, x, dropped) = (rig.queue.clone(), ones(4 * LIMIT), ones(10));
        let inner = x.clone();
        rig.queue.submit(|h| {
            h.host_task(h.read(&dropped), move |_| {
                let launch =
                    |h: &Handler| h.parallel_for(inner.len(), affine(1, 1, h.write(&inner)));
                queue.submit(launch).wait().unwrap();
            });
        });
        drop(dropped);
        rig.queue.wait().unwrap();
        assert_all(&x, 2);
    });
}

#[test]
fn a_task_may_take_all_that_is_not_allocated_by_name() {
    with_limit(Targets::all(), |rig| {
        let small = Vec::from_iter((0..3000).map(|index| ones(50 + index % 500)));
        small.iter().for_each(|x| drop(rig.add(1, x)));
        let fixed = rig.queue.malloc_device::<i32, 1>(QUARTER).unwrap();
        rig.fill(&fixed, 4);
        rig.queue.prefetch(&ones(3 * QUARTER)).wait().unwrap();
        let refused = rig.queue.prefetch(&ones(3 * QUARTER + 1)).wait();
        assert_fails!(refused, ErrorKind::OutOfMemory { available: 3_145_728, .. });
        let before = rig.counters();
        rig.add(1, &fixed).wait().unwrap();
        assert_eq!(rig.counters().since(&before).bytes_uploaded, 0);
        assert_all(&fixed, 5);
        small.iter().for_each(|x| assert_all(x, 2));
    });
}

#[test]
fn an_overwrite_or_a_drop_is_not_overtaken_by_a_write_back() {
    with_limit(Targets::all(), |rig| {
        for round in 0..8 {
            let buffers = [(); 6].map(|()| ones(QUARTER));
            buffers.iter().for_each(|x| drop(rig.add(1, x)));
            let [on_host, on_device, dropped, ..] = buffers;
            rig.fill(&on_device, round);
            drop(dropped);
            on_host.host_discard_write().unwrap().fill(-round);
            rig.queue.prefetch(&ones(4 * QUARTER)).wait().unwrap();
            assert_all(&on_host, -round);
            assert_all(&on_device, round);
        }
    });
}

#[test]
fn a_replay_is_right_after_its_buffers_have_moved() {
    with_limit(Targets::backends(), |rig| {
        let (x, y) = (ones(QUARTER), Buffer::zeroed(QUARTER));
        let graph =
            rig.queue.record(|_| (0..40).for_each(|_| drop(rig.accumulate(1, &x, &y)))).unwrap();
        (0..2).for_each(|_| rig.queue.replay(&graph).wait().unwrap());
        // This one is a single task already when the eviction comes.
        let (order, other) = (Buffer::zeroed(1), ones(5 * QUARTER / 2));
        let gate = Gate::before_filling(&rig.queue, &order, 0);
        rig.queue.submit(|h| _ = (h.read(&order), h.write(&y), h.read(&other)));
        rig.queue.replay(&graph);
        gate.open();
        rig.queue.wait().unwrap();
        rig.queue.replay(&graph);
        assert_all(&y, 160);
        assert!(rig.counters().recorded_launches > 0 && rig.counters().evictions > 0);
    });
}

#[test]
fn a_replay_runs_when_its_buffers_no_longer_fit_at_once() {
    with_limit(Targets::backends(), |rig| {
        let buffers = [ones(QUARTER), ones(QUARTER)];
        let add_in_turn =
            |_: &Queue| buffers.iter().cycle().take(40).for_each(|x| _ = rig.add(1, x));
        let graph = rig.queue.record(add_in_turn).unwrap();
        (0..2).for_each(|_| rig.queue.replay(&graph).wait().unwrap());
        assert_eq!(rig.counters().recorded_launches, 1);
        let gate = Gate::before_filling(&rig.queue, &buffers[0], 0);
        let replay = rig.queue.replay(&graph);
        let _taken = rig.queue.malloc_device::<i32, 1>(5 * QUARTER / 2).unwrap();
        gate.open();
        replay.wait().unwrap();
        assert_all(&buffers[0], 20);
        assert_all(&buffers[1], 61);
    });
}

#[test]
fn nothing_is_written_back_into_a_slice_after_its_scope() {
    with_limit(Targets::backends(), |rig| {
        let mut elements = vec![1; QUARTER];
        let mut escaped = None;
        let outcome = scope(|scope| {
            let x = escaped.insert(scope.buffer_mut(&mut elements));
            rig.add_element(&ones(1), 9, x);
        });
        assert_fails!(outcome, ErrorKind::Fault(_));
        elements.fill(7);
        rig.queue.prefetch(&ones(4 * QUARTER)).wait().unwrap();
        assert!(elements.iter().all(|&element| element == 7));
    });
}

#[test]
fn a_write_back_that_fails_is_an_error_for_its_range_alone() {
    with_limit(Targets::all().simulated(), |rig| {
        let (lost, other) = (ones(QUARTER), ones(4 * QUARTER));
        rig.add(1, &lost).wait().unwrap();
        rig.simulator.fail(SimulatedCall::Copy, 0);
        rig.queue.prefetch(&other).wait().unwrap();
        assert_mentions(assert_fails!(lost.host_read(), ErrorKind::Device { .. }), &["write-back"]);
        rig.fill(&lost, 3);
        assert_all(&lost, 3);
        assert_all(&other, 1);
    });
}

#[test]
fn the_default_budget_is_what_the_device_has_free() {
    let simulator = anabranch::Simulator::new(2).memory(LIMIT);
    let runtime = Runtime::builder().devices(vec![Device::simulated(&simulator)]).build().unwrap();
    let x = ones(LIMIT);
    runtime.queue().submit(|h| h.parallel_for(LIMIT, add_position(h.read_write(&x))));
    assert!(read(&x).into_iter().eq(1..=LIMIT as i32));
    assert!(runtime.counters().evictions > 0 && simulator.violations().is_empty());
}
