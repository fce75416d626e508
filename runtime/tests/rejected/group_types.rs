use anabranch::prelude::*;

#[kernel]
fn reads_a_scatter(places: Scatter<u32>) {
    places.fetch_add(0, 1);
}

#[kernel]
fn sizes_local_memory_at_run_time(group: &mut Group<64>, len: usize) {
    let _tile = group.local::<u32>(len);
}

#[kernel]
fn reduces_one_value(group: &mut Group<64>) {
    group.reduce::<Sum>(1u32);
}

#[kernel]
fn counts_in_bytes(counts: Atomic<u8>) {}

#[kernel]
fn sums_arrays(total: Reduction<[u32; 2], Sum>) {}

fn main() {}
