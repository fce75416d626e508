//! The card really runs out of memory.

use anabranch::cudarc::driver::CudaContext;
use anabranch::prelude::*;

use crate::support::{Rig, Targets, assert_all, assert_fails, assert_mentions, eventually};

const MIB: usize = 1 << 20;
/// Less than this is left of a full card.
const LAST_PIECE: usize = 256 * MIB;
const TABLE_BYTES: usize = 4 * LAST_PIECE;

/// Takes all that it can. This memory is never evicted, and never touched.
fn fill_the_card(rig: &Rig) -> Vec<Buffer<u8>> {
    let mut pieces = Vec::new();
    for bytes in [16 * LAST_PIECE, LAST_PIECE] {
        let refusal = loop {
            match rig.queue.malloc_device(bytes) {
                Ok(piece) => pieces.push(piece),
                Err(error) => break error,
            }
        };
        let is_expected = matches!(refusal.kind(), ErrorKind::OutOfMemory { memory: "device", .. });
        assert!(is_expected, "after {} pieces: {refusal}", pieces.len());
    }
    pieces
}

#[test]
fn a_task_that_does_not_fit_on_a_full_card_fails_alone_and_runs_once_there_is_room() {
    Targets::backends().gpus().alone().for_each(|target| {
        let context = CudaContext::new(target.ordinal()).unwrap();
        let free = || context.mem_get_info().unwrap().0;
        let before = free();
        run_out_of_memory(&Rig::new(target));
        // A runtime frees its memory in the background, and the next test needs it.
        eventually(|| free() + TABLE_BYTES > before);
    });
}

fn run_out_of_memory(rig: &Rig) {
    // Only the device has the 2s.
    let (input, sum) = (Buffer::from(vec![1; 1000]), Buffer::from(vec![5; 1000]));
    rig.add(1, &input);
    rig.add_element(&input, 0, &sum).wait().unwrap();
    let table = Buffer::<i32>::zeroed(TABLE_BYTES / 4);
    table.slice(9..10).host_write().unwrap()[0] = 30;
    let pieces = fill_the_card(rig);

    let refused = rig.add_element(&table, 9, &sum).wait();
    let error = assert_fails!(refused, ErrorKind::OutOfMemory { memory: "device", .. });
    let ErrorKind::OutOfMemory { requested, available, .. } = *error.kind() else { return };
    assert!(requested >= TABLE_BYTES && available < TABLE_BYTES, "{error}");
    assert_mentions(error, &["add_element", &requested.to_string()]);
    assert_fails!(rig.queue.wait(), ErrorKind::OutOfMemory { .. });
    assert_fails!(sum.host_read(), ErrorKind::OutOfMemory { .. });
    sum.clear_error().unwrap();
    rig.accumulate(1, &input, &sum);
    assert_all(&input, 2);
    assert_all(&sum, 9);

    drop(pieces);
    rig.add_element(&table, 9, &sum);
    assert_all(&sum, 39);
    rig.assert_works();
}
