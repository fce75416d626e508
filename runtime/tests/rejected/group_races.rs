use anabranch::prelude::*;

#[kernel]
fn changes_a_group_variable(group: &mut Group<64>, x: &u32) {
    let mut total = 0;
    group.each(|_| total += *x);
}

#[device_fn]
fn idle(group: &mut Group<64>) {
    group.each(|_| {});
}

#[kernel]
fn nests_phases_through_a_helper(group: &mut Group<64>) {
    group.each(|_| idle(group));
}

#[kernel]
fn writes_local_memory_in_safe_code(group: &mut Group<64>) {
    let tile = group.local::<u32>(64);
    group.each(|_| tile.write(0, 1));
}

#[kernel]
fn keeps_local_memory_for_the_next_round(group: &mut Group<64>, x: &mut u32) {
    let values = group.each(|_| *x);
    let mut previous = group.share(values);
    for _ in 0..2 {
        let current = group.share(values);
        group.each(|_| *x = previous[0] + current[0]);
        previous = current;
    }
}

fn main() {}
