//! Tiles, reinterpretation, discarding guards and tokens.

use std::sync::{Arc, Mutex};

use anabranch::Hazard;
use anabranch::prelude::*;

use crate::support::kernels::affine;
use crate::support::{
    Gate, Rig, Targets, assert_all, assert_fails, assert_mentions, on_every_target, read,
};

#[test]
fn tiles_cover_a_slice_once_in_row_major_order() {
    on_every_target(|rig| {
        let whole = Buffer::<i32, 3>::zeroed([4, 6, 8]);
        let tiles = whole.slice([1..4, 1..6, 1..8]).tiles([2, 2, 3]);
        assert_eq!((tiles.grid(), tiles.len()), ([2, 3, 3], 18));
        assert_eq!(tiles.clone().next_back().unwrap().extent(), [1, 1, 1]);
        assert!(tiles.get([0, 3, 0]).is_none());
        for (tile, number) in tiles.zip(1..) {
            rig.queue.submit(|h| h.parallel_for(tile.extent(), affine(1, number, h.write(&tile))));
        }
        let expected = (0..4 * 6 * 8).map(|at| match [at / 48, at / 8 % 6, at % 8] {
            place if place.contains(&0) => 0,
            [plane, row, column] => 1 + (plane - 1) / 2 * 9 + (row - 1) / 2 * 3 + (column - 1) / 3,
        });
        assert_eq!(read(&whole), Vec::from_iter(expected));
    });
}

#[test]
fn chunks_cut_the_first_axis_and_empty_tiles_are_refused() {
    let matrix = Buffer::<i32, 2>::zeroed([5, 3]).named("matrix");
    assert!(matrix.chunks(2).map(|chunk| chunk.extent()).eq([[2, 3], [2, 3], [1, 3]]));
    assert!(matrix.chunks(usize::MAX).map(|chunk| chunk.extent()).eq([[5, 3]]));
    assert_eq!(Buffer::<i32, 2>::zeroed([5, 0]).chunks(2).count(), 0);
    let error = assert_fails!(matrix.try_tiles([2, 0]), ErrorKind::InvalidArgument { .. });
    assert_mentions(error, &["`matrix`", "[2, 0]"]);
    assert_fails!(matrix.try_chunks(0), ErrorKind::InvalidArgument { .. });
    assert_fails!(
        matrix.tiles([2, 2]).tile([2, 1]).try_slice([0..1, 0..2]),
        ErrorKind::OutOfRange { .. }
    );
}

#[test]
fn boxes_conflict_exactly_where_they_meet_and_move_in_one_pitched_copy() {
    Targets::backends().for_each(|target| {
        let rig = Rig::traced(target);
        let cube = Buffer::from_vec([4, 4, 4], vec![1; 64]).unwrap().named("cube");
        let add = |name: &'static str, part: Buffer<i32, 3>| {
            rig.queue.submit(|h| {
                h.name(name);
                h.parallel_for(part.extent(), affine(1, 1, h.write(&part)));
            })
        };
        let left = cube.slice([0..3, 1..4, 0..2]);
        add("left", left.clone());
        assert_all(&left, 2);
        let Counters { uploads, bytes_uploaded, downloads, bytes_downloaded, .. } = rig.counters();
        if target.has_device_memory() {
            assert_eq!((uploads, bytes_uploaded, downloads, bytes_downloaded), (1, 72, 1, 72));
        }
        add("right", cube.slice([0..3, 1..4, 2..4]));
        add("across", cube.slice([2..4, 0..2, 1..3])).wait().unwrap();
        let steps = rig.steps();
        assert!(!steps.precedes("left", "right"));
        let met = (Hazard::ReadAfterWrite, "cube[2..3, 1..2, 2..3]".into());
        assert_eq!(steps.hazards("right", "across"), [met]);
    });
}

#[test]
fn a_reinterpreted_slice_is_tracked_with_its_buffer() {
    on_every_target(|rig| {
        let words = Buffer::<i32, 2>::zeroed([2, 6]);
        let pairs = words.slice([0..2, 1..5]).reinterpret::<[i32; 2]>().unwrap();
        assert_eq!(pairs.extent(), [2, 2]);
        rig.slowly(|h| h.fill(h.write(&pairs.slice([1..2, 0..2])), [1, 2]));
        rig.queue.submit(|h| h.parallel_for([2, 6], affine(10, 0, h.write(&words))));
        assert_eq!(read(&pairs), [[0, 0], [0, 0], [10, 20], [10, 20]]);
        assert_eq!(read(&words)[6..], [0, 10, 20, 10, 20, 0]);
    });
}

#[test]
fn a_reinterpreted_vector_comes_back_without_a_copy_only_if_it_can() {
    let floats = vec![1.0f32; 4];
    let address = floats.as_ptr().addr();
    let bits = Buffer::from(floats).reinterpret::<u32>().unwrap();
    let bits = bits.into_vec().unwrap();
    assert_eq!((bits.as_ptr().addr(), bits[3]), (address, 1f32.to_bits()));
    let bytes = Buffer::from(bits).reinterpret::<u8>().unwrap();
    assert_eq!(bytes.into_vec().unwrap(), 1f32.to_ne_bytes().repeat(4));
    assert!(read(&Buffer::from(Vec::<u8>::new()).reinterpret::<u64>().unwrap()).is_empty());
}

#[test]
fn a_reinterpretation_that_does_not_divide_or_is_misaligned_is_refused() {
    let (line, matrix) =
        (Buffer::from(vec![1u64; 3]).named("line"), Buffer::<u32, 2>::zeroed([2, 3]));
    assert_mentions(line.reinterpret::<[u64; 2]>().unwrap_err(), &["`line`", "16", "24 bytes"]);
    let bytes = line.reinterpret::<u8>().unwrap();
    assert_mentions(bytes.slice(2..6).reinterpret::<u32>().unwrap_err(), &["aligned to 4"]);
    // The rows of the slice would do, but not the distance between them.
    assert_mentions(
        matrix.slice([0..2, 0..2]).reinterpret::<[u32; 2]>().unwrap_err(),
        &["12 bytes"],
    );
    assert_eq!(read(&line), [1; 3]);
}

#[test]
fn a_discarding_guard_waits_but_downloads_nothing_and_changes_only_its_range() {
    on_every_target(|rig| {
        let x = Buffer::from(vec![1; 8]);
        rig.slowly(|h| h.parallel_for(8, affine(1, 100, h.write(&x))));
        x.slice(2..5).host_discard_write().unwrap()[1] = -1;
        assert_eq!(rig.counters().bytes_downloaded, 0);
        rig.add(1, &x);
        assert_eq!(read(&x), [102, 102, 1, 0, 1, 102, 102, 102]);
    });
}

#[test]
fn a_discarding_guard_heals_and_one_that_is_refused_discards_nothing() {
    on_every_target(|rig| {
        let x = Buffer::from(vec![1; 4]);
        rig.panic_in("producer", &x).wait().unwrap_err();
        x.host_discard_write().unwrap().fill(2);
        rig.add(1, &x);
        let held = x.slice(..1).host_read().unwrap();
        assert_fails!(x.host_discard_write(), ErrorKind::Deadlock { .. });
        drop(held);
        assert_all(&x, 3);
    });
}

#[test]
fn a_token_orders_host_tasks_and_commands_without_memory_or_transfers() {
    on_every_target(|rig| {
        let (token, log) = (Token::new(), Arc::new(Mutex::new(Vec::new())));
        let gate = Gate::before_filling(&rig.queue, &token.reinterpret().unwrap(), 0);
        for index in 0..100 {
            let log = log.clone();
            rig.queue.submit(|h| {
                h.write(&token);
                h.host_task((), move |()| log.lock().unwrap().push(index));
            });
            rig.queue.submit(|h| {
                _ = if index % 2 == 0 { h.write(&token) } else { h.discard_write(&token) }
            });
        }
        assert!(log.lock().unwrap().is_empty());
        gate.open();
        assert!(token.host_read().unwrap().is_empty());
        assert!(log.lock().unwrap().iter().copied().eq(0..100));
        let counters = rig.counters();
        assert_eq!((counters.uploads, counters.downloads, counters.streams_used), (0, 0, 0));
        assert_eq!((counters.device_bytes, counters.pinned_bytes), (0, 0));
    });
}

#[test]
fn a_token_orders_kernels_also_in_a_graph_and_passes_on_failures() {
    Targets::all().with_device_memory().run(|rig| {
        let (token, x) = (Token::new().named("order"), Buffer::zeroed(1));
        let step = |queue: &Queue| {
            queue.submit(|h| {
                h.write(&token);
                h.parallel_for(1, affine(1, 1, h.write(&x)));
            })
        };
        let held = token.host_read().unwrap();
        assert_mentions(step(&rig.queue).wait().unwrap_err(), &["never end", "`order`"]);
        drop(held);
        let graph = rig.queue.record(|q| (0..40).for_each(|_| _ = step(q))).unwrap();
        (0..3).for_each(|_| rig.queue.replay(&graph).wait().unwrap());
        assert_all(&x, 121);
        assert_eq!((rig.counters().uploads, rig.counters().bytes_downloaded), (0, 4));

        rig.panic_in("producer", &token.reinterpret().unwrap()).wait().unwrap_err();
        assert_eq!(step(&rig.queue).wait().unwrap_err().task_name(), Some("producer"));
    });
}

#[test]
fn axes_take_ranges_of_different_kinds_and_guards_print_their_rows() {
    let matrix = Buffer::from_vec([3, 2], Vec::from_iter(0..6)).unwrap();
    assert_eq!(format!("{:?}", matrix.slice((1.., ..)).host_read().unwrap()), "[[2, 3], [4, 5]]");
    let cube = Buffer::from_vec([2, 2, 2], Vec::from_iter(0..8)).unwrap();
    assert_eq!(cube.slice((.., 1.., ..=0)).into_vec().unwrap(), [2, 6]);
    assert_eq!(format!("{:?}", Buffer::from(vec![1, 2]).host_read().unwrap()), "[1, 2]");
}
