use anabranch::{DeviceType, device_fn, kernel};

#[kernel]
fn races(all: &mut [u32]) {
    all[0] = 1;
}

#[kernel]
fn returns(x: &u32) -> u32 {
    *x
}

#[kernel]
fn has_a_late_id(x: &mut u32, id: anabranch::Id<1>) {}

#[device_fn]
fn factorial(n: u32) -> u32 {
    if n == 0 { 1 } else { n * factorial(n - 1) }
}

#[derive(Clone, Copy, DeviceType)]
struct AnyLayout(u8, u32);

fn main() {}
