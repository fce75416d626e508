//! A body means the same as a kernel, in both forms, as it does to rustc.

// The bodies are written to be awkward.
#![allow(clippy::all, redundant_semicolons)]

use super::harness::Launch;
use crate::{DeviceType, device_fn, kernel};

/// Each body maps two small numbers to an `i64`, and must not overflow.
macro_rules! as_in_rust {
    ($($test:ident($a:ident, $b:ident) $body:block)*) => {$(
        #[test]
        fn $test() {
            fn plain($a: i32, $b: i32) -> i64 $body

            #[device_fn]
            fn helper($a: i32, $b: i32) -> i64 $body

            #[kernel]
            fn apply(inputs: &[i32; 2], out: &mut i64) {
                *out = helper(inputs[0], inputs[1]);
            }

            let inputs: Vec<_> = (-8..16).flat_map(|a| (-8..16).map(move |b| [a, b])).collect();
            let mut launch = Launch::new([inputs.len()]);
            let call = apply(launch.read(&inputs), launch.output());
            assert_eq!(launch.run(call), Ok(inputs.iter().map(|&[a, b]| plain(a, b)).collect()));
        }
    )*};
}

#[derive(Clone, Copy, DeviceType)]
#[repr(C)]
struct Body {
    class: u8,
    at: [i32; 2],
    r#type: Mass<i64>,
}

#[derive(Clone, Copy, DeviceType)]
#[repr(C)]
struct Mass<T>(T, bool);

type Alias = i32;

const LIMIT: i32 = 7;
const PRIMES: [u16; 4] = [2, 3, 5, 7];
const SUN: Body = Body { class: 200, at: [-1, i32::MIN], r#type: Mass(i64::MIN, true) };

mod elsewhere {
    use crate::{Number, device_fn};

    #[device_fn]
    pub(super) fn bump(counter: &mut i32) -> i32 {
        *counter += 1;
        *counter
    }

    #[device_fn]
    pub(super) fn sum<T: Number, const LEN: usize>(terms: &[T; LEN]) -> T {
        let mut sum = T::ZERO;
        for i in 0..LEN {
            sum += terms[i];
        }
        sum
    }

    #[device_fn]
    pub(super) fn larger<'a>(a: &'a mut i32, b: &'a mut i32) -> &'a mut i32 {
        if *a > *b {
            return a;
        }
        b
    }
}

use elsewhere::bump as increment;

as_in_rust! {
    precedence_and_literal_types(a, b) {
        let wide = 5_000_000_000 as i64 + -128i8 as i64 + b'a' as i64 + (1 << 40);
        let third = 1.0 / 3.0;
        let single: f32 = 1.0 / 3.0;
        let mixed = a + b * 2 - (a - b) * -a % 5 << 2 | a & b ^ !b >> 1;
        wide + mixed as i64 + (third * 1e12) as i64 + (single * 1e12) as i64 + i64::from(a < b)
    }

    shadowing_and_awkward_names(a, b) {
        let (int, r#loop, größe, 数, _0, __x__) = (a, b, a * 2, b * 3, a - b, 4);
        let (record, task, position, t1, ab_item) = (1, 2, 3, 4, 5);
        let a = { let a = int + 1; let a = a * a; a + größe };
        let late;
        if a > 9 { late = 数 } else { late = _0 }
        (a + r#loop + late * __x__ + record + task + position + t1 + ab_item) as i64
    }

    evaluation_order(a, b) {
        let mut x = a;
        let mut cells = [0; 4];
        let first = x + { x += b; x } * increment(&mut x);
        x += { x *= 2; 3 };
        let mut i = 0;
        cells[increment(&mut i) as usize] = increment(&mut i);
        cells[increment(&mut i) as usize] += x;
        let skipped = a > 0 && increment(&mut x) > 3 || b > 0 && increment(&mut x) < 9;
        let body = Body { r#type: Mass(increment(&mut x) as i64, skipped), at: [increment(&mut x); 2], class: 1 };
        (first + x + cells[2] * 5 + cells[3] * 7 + body.at[1]) as i64 * 3 + body.r#type.0
    }

    ranges(a, b) {
        let mut hash = 0i64;
        let step = b.unsigned_abs() as usize + 1;
        for i in a..b { hash = (hash * 31 + i as i64) % 1_000_003 }
        for i in a..=b { hash = (hash * 31 + i as i64) % 1_000_003 }
        for i in (a..b).rev() { hash = (hash * 31 + i as i64) % 1_000_003 }
        for i in (a..=20).step_by(step) { hash = (hash * 31 + i as i64) % 1_000_003 }
        for i in (a..20).step_by(step).rev() { hash = (hash * 31 + i as i64) % 1_000_003 }
        for i in (a..20).rev().step_by(step).step_by(2) { hash = (hash * 31 + i as i64) % 1_000_003 }
        for i in 250..=u8::MAX { hash += i as i64 }
        for i in (i8::MIN..=i8::MAX).step_by(step * 20) { hash += i as i64 }
        for mut i in (u64::MAX - 2..=u64::MAX).rev() { i %= 10; hash = hash * 3 + i as i64 }
        hash
    }

    labels_and_early_exits(a, b) {
        let mut total = 0;
        'rows: for i in 0..10 {
            let mut j = 0;
            while j < 10 {
                j += 1;
                if j == a { continue 'rows; }
                if i * j == b * 3 { break 'rows; }
                if (i + j) % 3 == 0 { continue; }
                if total > 300 { return -1; }
                total += j;
            }
        }
        let halved = loop {
            total /= 2;
            if total < 20 { break total; }
        };
        let sign = 'sign: {
            if a < 0 { break 'sign -1; }
            if a == 0 { return 0 } else { 1 }
        };
        if b == 15 { return 1; } else if b == 14 { return 2; }
        return (halved * sign) as i64;
    }

    matches(a, b) {
        let first = match a {
            i32::MIN..=-5 => 1,
            -4 | 0 | 2..4 => 2,
            LIMIT => 3,
            n @ 8..=11 if n > b => n,
            n if n % 2 == 0 => return 77,
            12.. => { 5 }
            other => other * 10,
        };
        let second = match (a > b, [a, b]) {
            (true, [_, 0]) => 1,
            (true, [x, y]) => x - y,
            (false, _) => 2,
        };
        (first * 100 + second) as i64
    }

    aggregates_and_constants(a, b) {
        const TWICE: i32 = LIMIT * 2;
        let mut body = SUN;
        body.at[1] = a;
        body.r#type.0 += b.abs() as i64;
        let Body { at: [x, mut y], class, .. } = body;
        let mut grid = [[a, b], [x, y]];
        (grid[0][1], y) = (y, grid[0][1]);
        grid[(a & 1) as usize][(b & 1) as usize] *= TWICE;
        let pair: (u16, f64) = (PRIMES[(a & 3) as usize], std::f64::consts::PI);
        body.r#type.0 / 4 + (elsewhere::sum(&grid[0]) + y + class as i32 + SUN.at[0]) as i64
            + (pair.0 as f64 * pair.1 + f64::max(f64::NEG_INFINITY, -0.0)) as i64
            + elsewhere::sum::<u16, 4>(&PRIMES) as i64
    }

    odd_corners(a, b) {
        let nothing = ();;
        let (mut units, borrowed) = ([nothing; 2], &nothing);
        units[(a & 1) as usize] = *borrowed;
        let (_, single) = (units[1], (a,));
        let mut nested = ((a, [b; 2]), Mass(a as i8, false));
        nested.0.1[1] ^= single.0;
        let masks = !0xffff_ffff as u64 >> 40 | { 3_000_000_000 } as u64 | -(-5) as i64 as u64;
        let qualified = <i32>::max(a, b) + Alias::pow(a, 2) + core::primitive::i32::abs(b);
        masks as i64 + (nested.0.1[1] + qualified + nested.1.0 as i32) as i64
    }

    references(a, b) {
        let (mut x, mut y) = (a, b);
        *elsewhere::larger(&mut x, &mut y) -= 100;
        let chosen = if a < 3 { &(x + 1) } else { &5 };
        let mut cursor = &x;
        if b % 2 == 0 { cursor = &y; }
        (chosen * 2 + cursor.abs() + *cursor) as i64
    }
}

#[test]
fn a_slice_pattern_tests_the_length() {
    #[kernel]
    fn describe(values: &[i32], out: &mut i32) {
        *out = match values {
            [] => -1,
            [only] => only + 0,
            [first, 7] => first * 10,
            _ => -2,
        };
    }
    for (values, expected) in [(&[][..], -1), (&[3], 3), (&[3, 7], 30), (&[3, 7, 7], -2)] {
        let mut launch = Launch::new([1]);
        let call = describe(launch.slice(values), launch.output());
        assert_eq!(launch.run(call), Ok(vec![expected]));
    }
}
