use anabranch::kernel;

fn ordinary(x: u32) -> u32 {
    x
}

#[kernel]
fn calls_an_ordinary_function(x: &mut u32) {
    *x = ordinary(*x);
}

const NAME: &str = "text";

#[kernel]
fn uses_text(_x: &mut u32) {
    let _name = NAME;
}

#[kernel]
fn writes_an_input(x: &u32) {
    *x = 1;
}

#[kernel]
fn misses_a_case(x: &mut u8) {
    *x = match *x {
        0 => 1,
        1..=254 => 0,
    };
}

#[kernel]
fn takes_a_flag(_flag: bool, _x: &mut u32) {}

#[kernel]
fn writes_to_a_slice(xs: &[u32]) {
    xs[0] = 1;
}

#[kernel]
fn takes_the_root_of_an_integer(x: &mut u32) {
    *x = x.sqrt();
}

fn main() {}
