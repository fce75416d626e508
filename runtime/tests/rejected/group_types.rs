use anabranch::prelude::*;

#[kernel]
fn sizes_local_memory_at_run_time(group: &mut Group<64>, len: usize) {
    let _tile = group.local::<u32>(len);
}

#[kernel]
fn counts_in_bytes(counts: Atomic<u8>) {}

fn main() {}
