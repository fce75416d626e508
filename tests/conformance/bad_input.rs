//! A command that is not valid is refused with its cause. It touches nothing, and the queue goes on.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anabranch::prelude::*;

use crate::support::kernels::{accumulate, affine};
use crate::support::{
    Rig, Targets, assert_all, assert_fails, assert_mentions, cpu_queue, on_every_target,
};

/// Checks all that follows from the refusal of a command that writes `x` and may read `y`.
fn assert_refused(
    describe: impl for<'h> Fn(&Handler<'h>, &Buffer<i32>, &Buffer<i32>),
    is_expected: impl Fn(&ErrorKind) -> bool,
    mentions: &[&str],
) {
    on_every_target(|rig| {
        let [x, y] = ["x", "y"].map(|name| Buffer::from(vec![1; 8]).named(name));
        rig.add(1, &x);
        let event = rig.queue.submit(|h| describe(h, &x, &y));
        rig.add(5, &y);
        for result in [event.wait(), rig.queue.wait(), x.host_read().map(drop)] {
            let error = result.unwrap_err();
            assert!(is_expected(error.kind()), "{error}");
            assert_eq!(error.location().unwrap().file(), file!());
            assert_mentions(error, mentions);
        }
        assert_all(&y, 6);
        x.clear_error().unwrap();
        assert_all(&x, 2);
        rig.assert_works();
    });
}

#[test]
fn a_launch_longer_than_its_accessor_is_refused() {
    assert_refused(
        |h, x, _| h.parallel_for(9, affine(1, 1, h.write(x))),
        |kind| matches!(kind, ErrorKind::LengthMismatch { .. }),
        &["affine", "`x`", "[8]", "[9]"],
    );
}

#[test]
fn a_copy_between_unequal_lengths_is_refused() {
    assert_refused(
        |h, x, y| h.copy(h.read(&y.slice(..5)), h.write(x)),
        |kind| matches!(kind, ErrorKind::LengthMismatch { .. }),
        &["copy", "[5]", "[8]"],
    );
}

#[test]
fn overlapping_writers_are_refused() {
    assert_refused(
        |h, x, _| h.host_task((h.write(&x.slice(..5)), h.write(&x.slice(3..))), |_| ()),
        |kind| matches!(kind, ErrorKind::Overlap { .. }),
        &["`x`", "[3..5]"],
    );
}

#[test]
fn reading_and_discarding_the_same_range_is_refused_in_either_order() {
    for reads_first in [true, false] {
        assert_refused(
            |h, x, _| {
                let early = reads_first.then(|| h.read(x));
                let sum = h.discard_write(x);
                h.parallel_for(8, accumulate(1, early.unwrap_or_else(|| h.read(x)), sum));
            },
            |kind| matches!(kind, ErrorKind::Overlap { .. }),
            &["accumulate", "`x`", "[0..8]"],
        );
    }
}

#[test]
fn a_second_action_is_refused() {
    assert_refused(
        |h, x, _| {
            h.name("twice");
            h.fill(h.write(&x.slice(..4)), 7);
            h.fill(h.write(&x.slice(4..)), 7);
        },
        |kind| *kind == ErrorKind::SecondAction,
        &["twice"],
    );
}

#[test]
fn too_many_accessors_are_refused() {
    assert_refused(
        |h, x, y| {
            (0..70_000).for_each(|_| _ = h.read(y));
            h.fill(h.write(x), 7);
        },
        |kind| matches!(kind, ErrorKind::Limit { .. }),
        &["70001 accessors"],
    );
}

#[test]
fn a_buffer_of_another_runtime_is_refused() {
    let other = cpu_queue();
    let foreign = Buffer::zeroed(8).named("stranger");
    other.submit(|h| h.fill(h.write(&foreign), 3));
    assert_refused(
        |h, x, _| h.copy(h.read(&foreign), h.write(x)),
        |kind| matches!(kind, ErrorKind::Foreign { .. }),
        &["`stranger`"],
    );
    assert_all(&foreign, 3);
}

#[test]
fn a_graph_of_another_runtime_is_refused() {
    on_every_target(|rig| {
        let graph = Rig::new(rig.target).queue.record(|q| _ = q.submit(|_| {})).unwrap();
        assert_fails!(rig.queue.replay(&graph).wait(), ErrorKind::Foreign { .. });
    });
}

#[test]
fn a_range_outside_its_buffer_is_an_error() {
    let (line, matrix) =
        (Buffer::<i32>::zeroed(12).named("line"), Buffer::<i32, 2>::zeroed([6, 8]));
    let error = assert_fails!(line.try_slice(10..13), ErrorKind::OutOfRange { .. });
    assert_mentions(error, &["`line`", "10..13", "12"]);
    assert_fails!(line.slice(4..8).try_slice(..5), ErrorKind::OutOfRange { len: 4, .. });
    assert_fails!(line.try_slice(..=usize::MAX), ErrorKind::OutOfRange { .. });
    assert_fails!(line.try_slice(13..), ErrorKind::OutOfRange { .. });
    assert_fails!(matrix.try_slice([0..6, 7..9]), ErrorKind::OutOfRange { axis: 1, .. });
    assert!(catch_unwind(AssertUnwindSafe(|| line.slice(..13))).is_err());
}

#[test]
fn a_size_that_is_wrong_or_overflows_is_an_error() {
    assert_fails!(Buffer::from_vec([2, 3], vec![0; 5]), ErrorKind::LengthMismatch { .. });
    assert_fails!(Buffer::<i32>::try_zeroed(usize::MAX / 2), ErrorKind::SizeOverflow { .. });
    assert_fails!(Buffer::<u8, 2>::try_zeroed([1 << 32; 2]), ErrorKind::SizeOverflow { .. });
    assert_fails!(Buffer::<u8>::try_zeroed(1 << 60), ErrorKind::OutOfMemory { .. });
    Targets::backends().run(|rig| {
        let x = Buffer::<i32, 2>::zeroed([1, 1]);
        let event = rig.queue.submit(|h| h.parallel_for([1 << 32; 2], affine(1, 1, h.write(&x))));
        assert_fails!(event.wait(), ErrorKind::SizeOverflow { .. });
    });
}

#[test]
fn a_panic_while_describing_a_command_submits_nothing() {
    on_every_target(|rig| {
        let x = Buffer::from(vec![1]);
        let describe = |h: &Handler<'_>| {
            h.fill(h.write(&x), 2);
            panic!("on purpose");
        };
        assert!(catch_unwind(AssertUnwindSafe(|| rig.queue.submit(describe))).is_err());
        assert_all(&x, 1);
        rig.assert_works();
    });
}
