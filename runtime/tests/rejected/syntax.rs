use anabranch::kernel;

#[kernel]
fn prints(x: &mut u32) {
    println!("{x}");
}

#[kernel]
fn closes_over(x: &mut u32) {
    let double = |a| a * 2;
    *x = double(*x);
}

#[kernel]
fn is_unsafe(x: &mut u32) {
    unsafe { *(x as *mut u32).add(1) = 0 }
}

#[kernel]
fn iterates(xs: &[u32], sum: &mut u32) {
    for x in xs {
        *sum += x;
    }
}

#[kernel]
fn calls_an_unknown_method(x: &mut u32) {
    *x = x.isqrt();
}

#[kernel]
fn slices(xs: &[u32], x: &mut u32) {
    *x = xs[1..][0];
}

#[kernel]
fn has_a_cfg(x: &mut u32) {
    #[cfg(test)]
    let _ = 1;
}

fn main() {}
