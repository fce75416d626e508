use anabranch::{DeviceType, f16, kernel};

#[kernel]
fn calls_the_standard_library(x: &mut u32) {
    *x = std::cmp::min(*x, 1);
}

#[derive(Clone, Copy, DeviceType)]
#[repr(C)]
struct Point {
    x: f32,
}

impl Point {
    fn new(x: f32) -> Self {
        Self { x }
    }
}

#[kernel]
fn calls_a_constructor(x: &mut f32) {
    *x = Point::new(*x).x;
}

#[derive(Clone, Copy, DeviceType)]
#[repr(C)]
struct Wrapper(Point);

impl std::ops::Deref for Wrapper {
    type Target = Point;

    fn deref(&self) -> &Point {
        &self.0
    }
}

#[kernel]
fn goes_through_deref(x: &mut f32) {
    let wrapper = Wrapper(Point { x: 1.0 });
    *x = wrapper.x;
}

#[kernel]
fn converts_a_single_as_a_half(x: &mut f32, half: f16) {
    *x = half.to_f32() + x.to_f32();
}

fn main() {}
