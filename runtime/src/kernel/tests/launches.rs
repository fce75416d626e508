//! Arguments reach work-items as the record's layout says.

use bytemuck::{Pod, Zeroable};

use super::harness::Launch;
use crate::kernel::abi::Fault;
use crate::kernel::builtin::{copy, fill};
use crate::{DeviceType, Id, ReadAccessor, View, ViewMut, WriteAccessor, device_fn, kernel};

#[test]
fn own_elements_of_a_tile_follow_its_strides_and_the_origin() {
    #[kernel]
    fn number(id: Id<3>, base: &usize, out: &mut usize) {
        *out = base + id[0] * 100 + id[1] * 10 + id[2];
    }
    let mut launch = Launch::new([2, 1, 2]);
    launch.origin = 1 << 33;
    let base = launch.read(&[1000, 2000, 3000, 4000]);
    let out = WriteAccessor::new(launch.tile(&[0usize; 12], [2, 1, 2], [2, 2, 3]));
    let far = 100usize << 33;
    let expected = [far + 1000, far + 2001, 0, 0, 0, 0, far + 3100, far + 4101, 0, 0, 0, 0];
    assert_eq!(launch.run(number(base, out)), Ok(expected.to_vec()));
}

#[test]
fn the_zeroed_mask_counts_accessors_and_hides_old_contents() {
    #[kernel]
    fn add(kept: &mut u32, amount: u32, input: &u32, sum: &mut u32) {
        *sum += *kept + amount + input;
    }
    for (zeroed, expected) in [(0b000, 1111), (0b001, 1110), (0b100, 111), (0b101, 110)] {
        let mut launch = Launch::new([5000]);
        launch.zeroed = zeroed;
        let (kept, input) = (launch.write(&[1; 5000]), launch.read(&[100; 5000]));
        let call = add(kept, 10, input, launch.write(&[1000; 5000]));
        assert_eq!(launch.run::<u32>(call), Ok(vec![expected; 5000]));
    }
}

#[test]
fn an_early_return_keeps_what_was_written() {
    #[kernel]
    fn halve_even(x: &mut u32) {
        *x += 1;
        if *x % 2 == 1 {
            return;
        }
        *x /= 2;
    }
    let mut launch = Launch::new([1, 3]);
    let call = halve_even(launch.write(&[3, 4, 5]));
    assert_eq!(launch.run::<u32>(call), Ok(vec![2, 5, 3]));
}

#[device_fn]
fn element(values: &[u32], index: usize) -> u32 {
    values[index]
}

#[test]
fn every_column_of_a_stencil_runs_once_and_is_checked() {
    #[kernel]
    fn shift(id: Id, by: usize, input: &[u32], out: &mut u32) {
        *out += element(input, id[0] + by);
    }
    for (origin, len, by) in (0..7).flat_map(|a| (0..14).map(move |b| (a, b, (a + b) % 6))) {
        for input_len in [0, 3, 9, 12, 30] {
            let mut launch = Launch::new([len]);
            launch.origin = origin;
            let input: Vec<u32> = (1..=input_len as u32).collect();
            let call = shift(by, launch.slice(&input), launch.output());
            let index = (origin + by).max(input_len) as u64;
            let expected = match input.get(origin + by..origin + by + len) {
                Some(window) => Ok(window.to_vec()),
                None if len == 0 => Ok(Vec::new()),
                None => Err(Fault::OutOfBounds { index, len: input_len as u64 }),
            };
            assert_eq!(launch.run(call), expected);
        }
    }
}

#[test]
fn slices_and_views_are_values_that_helpers_take() {
    #[device_fn]
    fn at<const N: usize>(view: &View<u32, N>, id: Id<N>) -> u32 {
        let mut index = [0; N];
        for axis in 0..N {
            index[axis] = id[axis];
        }
        view[index]
    }
    #[kernel]
    fn pick(id: Id<2>, grid: View<u32, 2>, even: &[u32], odd: &[u32], out: &mut u32) {
        let table = if id[1] % 2 == 0 { even } else { odd };
        *out = element(table, at(&grid, id) as usize);
    }
    let mut launch = Launch::new([2, 2]);
    let (even, odd) = (launch.slice(&[10, 20]), launch.slice(&[11, 21]));
    let call = pick(launch.read(&[0, 1, 1, 0]), even, odd, launch.output());
    assert_eq!(launch.run::<u32>(call), Ok(vec![10, 21, 20, 11]));
}

#[test]
fn a_view_is_checked_on_each_axis() {
    #[kernel]
    fn pick(at: [usize; 2], grid: View<u8, 2>, out: &mut [usize; 3]) {
        let [rows, columns] = grid.extent();
        *out = [grid[at].into(), rows, columns];
    }
    let run = |at| {
        let mut launch = Launch::new([1]);
        let grid = ReadAccessor::new(launch.tile(&[1u8, 2, 3, 4, 5, 6, 7, 8], [2, 3], [2, 4]));
        let call = pick(at, grid, launch.output());
        launch.run::<usize>(call)
    };
    assert_eq!(run([1, 2]), Ok(vec![7, 2, 3]));
    assert_eq!(run([0, 3]), Err(Fault::OutOfBounds { index: 3, len: 3 }));
    assert_eq!(run([1 << 32, 0]), Err(Fault::OutOfBounds { index: 1 << 32, len: 2 }));
}

#[test]
fn the_first_fault_is_reported_when_indices_come_from_memory() {
    #[kernel]
    fn gather(indices: &[u32], values: &[u32], out: &mut u32) {
        *out = values[indices[0] as usize] + values[9];
    }
    let mut launch = Launch::new([1]);
    let call = gather(launch.slice(&[5]), launch.slice(&[1, 2]), launch.output());
    assert_eq!(launch.run::<u32>(call), Err(Fault::OutOfBounds { index: 5, len: 2 }));
}

#[test]
#[should_panic(expected = "index 2 is out of bounds for length 2")]
fn a_helper_called_as_plain_rust_panics_on_a_fault() {
    element(&[1, 2], 2);
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, DeviceType)]
#[repr(C)]
struct Particle {
    at: [f32; 2],
    charge: i16,
    kind: [u8; 2],
}

#[test]
fn structs_are_arguments_and_elements() {
    #[kernel]
    fn drift(wind: Particle, others: &[Particle], particle: &mut Particle) {
        let other = if others.is_empty() { &wind } else { &others[others.len() - 1] };
        particle.at[1] += wind.at[0] * other.at[1];
        particle.charge = others[0].charge - wind.charge;
        particle.kind = wind.kind;
    }
    let particle = |x, charge| Particle { at: [x, x + 1.0], charge, kind: [charge as u8, 9] };
    let mut launch = Launch::new([1]);
    let others = launch.slice(&[particle(0.0, 4), particle(2.0, 5)]);
    let call = drift(particle(10.0, 7), others, launch.write(&[particle(1.0, 0)]));
    assert_eq!(launch.run(call), Ok(vec![Particle { at: [1.0, 32.0], charge: -3, kind: [7, 9] }]));
}

#[test]
fn a_kernel_takes_more_accessors_than_the_zeroed_mask_has_bits() {
    macro_rules! sum_of {
        ($($input:ident)*) => {{
            #[kernel]
            fn sum($($input: &u32,)* out: &mut u32) {
                $(*out += $input;)*
            }
            let mut launch = Launch::new([1]);
            $(let $input = launch.read(&[1]);)*
            let call = sum($($input,)* launch.write(&[100]));
            launch.run::<u32>(call)
        }};
    }
    let sum = sum_of!(a b c d e f g h i j k l m n o p q r s t u v w x y z aa bb cc dd ee ff gg hh);
    assert_eq!(sum, Ok(vec![134]));
}

#[test]
fn fill_and_copy_move_any_pod_type() {
    #[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
    #[repr(C, align(16))]
    struct Aligned([u32; 8]);

    fn check<T: Pod + PartialEq + std::fmt::Debug>(value: T) {
        let zero = T::zeroed();
        let mut launch = Launch::new([2, 1]);
        let tile = WriteAccessor::new(launch.tile(&[zero; 4], [2, 1], [2, 2]));
        assert_eq!(launch.run(fill(value, tile)), Ok(vec![value, zero, value, zero]));

        let mut launch = Launch::new([2]);
        let call = copy(launch.read(&[value, zero]), launch.write(&[zero, value]));
        assert_eq!(launch.run(call), Ok(vec![value, zero]));
    }
    check([1u8, 2, 3]);
    check([1.5f32, 2.5, 3.5]);
    check(Aligned([1, 2, 3, 4, 5, 6, 7, 8]));
}

#[test]
fn views_walk_the_rows_of_a_tile() {
    let mut elements: Vec<u32> = (0..12).collect();
    // SAFETY: the tile lies in the vector, which nothing else uses meanwhile.
    let mut tile = unsafe { ViewMut::from_raw_parts(elements.as_mut_ptr(), [2, 2, 2], [6, 3, 1]) };
    tile.rows_mut().for_each(<[u32]>::reverse);
    tile[[1, 1, 1]] = 99;
    assert_eq!(tile.to_vec(), [1, 0, 4, 3, 7, 6, 10, 99]);
    assert_eq!(tile.get([0, 0, 2]), None);

    assert_eq!(View::from_slice(&elements, [4, 3]).map(|view| view[[3, 2]]), Some(11));
    assert!(View::from_slice(&elements, [5, 3]).is_none());
    assert_eq!(View::<u32, 2>::from_slice(&[], [3, 0]).unwrap().rows().len(), 0);
}
