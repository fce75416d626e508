//! What translating a kernel tells the runtime about it.

use super::harness::Launch;
use crate::kernel::abi::{KernelDef, Translation};
use crate::{Id, KernelCall, Number, device_fn, kernel};

/// The first argument's word at rank 1.
const FIRST: usize = 3;

fn translate(call: KernelCall<'_, 1>) -> Translation {
    (call.def.translate)()
}

#[test]
fn only_a_kernel_with_a_check_can_fault() {
    #[device_fn]
    fn share(total: i32, among: i32) -> i32 {
        total / among
    }
    #[kernel]
    fn unchecked(id: Id<1>, scale: f32, out: &mut [i32; 2]) {
        out[1] = share(id[0] as i32, 3) % -2 + (1.0 / scale) as i32;
    }
    #[kernel]
    fn may_overflow(out: &mut i32) {
        *out /= -1;
    }
    #[kernel]
    fn indexes(input: &[i32], out: &mut i32) {
        *out = input[0];
    }
    let mut launch = Launch::new([1]);
    assert!(!translate(unchecked(1.0, launch.output())).can_fault);
    assert!(translate(may_overflow(launch.output())).can_fault);
    assert!(translate(indexes(launch.slice(&[]), launch.output())).can_fault);
}

#[test]
fn only_elements_that_are_loaded_are_prefetched() {
    #[kernel]
    fn mixed(read: &u8, set: &mut u16, set_either_way: &mut u32, set_sometimes: &mut u32) {
        *set = 1;
        *set += 1;
        if *read > 0 {
            (*set_either_way, *set_sometimes) = (1, 1);
        } else {
            *set_either_way = 2;
        }
    }
    let mut launch = Launch::new([1]);
    let call = mixed(launch.read(&[0]), launch.output(), launch.output(), launch.output());
    let code = translate(call).code;
    let is_prefetched = |word| code.contains(&format!("ab_prefetch_line(record[{word}]"));
    assert_eq!([0, 1, 2, 3].map(|at| is_prefetched(FIRST + at)), [true, false, false, true]);
}

#[test]
fn loop_words_name_bounds_but_not_plain_arithmetic() {
    #[device_fn]
    fn spin(mut x: u32, rounds: u32) -> u32 {
        for round in 0..rounds {
            if x > round {
                x *= 3;
            }
        }
        x
    }
    #[kernel]
    fn tick(k: u32, work: u32, weights: &[u32], out: &mut u32) {
        *out = spin(*out + k, work * 2);
        for i in 0..weights.len() {
            *out += weights[i];
        }
    }
    let mut launch = Launch::new([1]);
    let call = tick(0, 0, launch.slice(&[]), launch.output());
    assert_eq!(translate(call).loop_words, [FIRST + 1, FIRST + 3]);
}

#[test]
fn loop_words_follow_conditions_and_references() {
    #[kernel]
    fn search(skip: u32, long: u32, limit: u32, unrelated: u32, tolerance: f32, out: &mut u32) {
        if skip != 0 {
            return;
        }
        let (mut step, mut other) = (1, 1);
        let chosen = if long != 0 { &mut step } else { &mut other };
        *chosen = 2;
        let mut i = 0;
        loop {
            i += step;
            if i > limit || (i as f32) < tolerance {
                break;
            }
        }
        *out = i + unrelated;
    }
    let call = search(0, 0, 0, 0, 0.0, Launch::new([1]).output());
    assert_eq!(translate(call).loop_words, [FIRST, FIRST + 1, FIRST + 2]);
}

#[test]
fn a_stencil_checks_all_its_indices_before_it_loads() {
    #[kernel]
    fn blur(id: Id<1>, input: &[f32], out: &mut f32) {
        *out = input[id[0]] + input[id[0] + 1];
        *out += input[id[0] + 2];
    }
    let mut launch = Launch::new([1]);
    let code = translate(blur(launch.slice(&[]), launch.output())).code;
    assert!(code.rfind("ab_fault<").unwrap() < code.find("= ab_load(").unwrap(), "{code}");
}

#[test]
fn work_items_share_a_constant_table_unless_they_change_it() {
    const SQUARES: [u32; 4] = [0, 1, 4, 9];
    #[kernel]
    fn look_up(out: &mut u32) {
        let mut changed = SQUARES;
        changed[*out as usize] += 100;
        *out = SQUARES[*out as usize] + changed[2];
    }
    let mut launch = Launch::new([3]);
    let call = look_up(launch.write(&[2, 3, 2]));
    assert_eq!((call.def.translate)().code.matches("static const AbArray<u32, 4>").count(), 1);
    assert_eq!(launch.run::<u32>(call), Ok(vec![108, 13, 108]));
}

#[test]
fn a_definition_is_named_and_distinct_for_each_rank_and_type() {
    #[kernel]
    fn r#move<T: Number>(_unused: u8, from: &T, to: &mut T) {
        *to = *from;
    }
    fn definition<T: Number, const N: usize>() -> &'static KernelDef {
        let mut launch = Launch::new([1; N]);
        r#move(0, launch.read(&[T::ONE]), launch.output()).def
    }
    let def = definition::<u8, 2>();
    assert_eq!((def.name, def.rank, def.accessor_names), ("move", 2, &["from", "to"][..]));
    assert_eq!(def.id, definition::<u8, 2>().id);
    assert_ne!(def.id, definition::<u8, 1>().id);
    assert_ne!(def.id, definition::<i8, 2>().id);
}
