use anabranch::prelude::*;

#[kernel]
fn takes_its_group_by_value(group: Group<64>, x: &mut u32) {}

#[kernel]
fn has_a_late_group(x: &mut u32, group: &mut Group<64>) {}

#[kernel]
fn writes_between_phases(group: &mut Group<64>, x: &mut u32) {
    *x = group.id(0) as u32;
}

#[kernel]
fn reduces_in_a_phase(group: &mut Group<64>, x: &mut u32) {
    let values = group.each(|_| *x);
    group.each(|_| *x = group.reduce::<Sum>(values));
}

#[kernel]
fn has_a_free_barrier(group: &mut Group<64>) {
    group.each(|_| group.barrier());
}

#[kernel]
fn names_no_operator(group: &mut Group<64>, x: &u32) {
    let values = group.each(|_| *x);
    group.reduce(values);
}

#[kernel]
fn leaves_a_loop_from_a_phase(group: &mut Group<64>) {
    loop {
        group.each(|_| break);
    }
}

#[operator]
fn has_no_identity(a: u32, b: u32) -> u32 {
    a | b
}

fn main() {}
