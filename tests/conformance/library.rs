//! The stock algorithms, against plain Rust.

use anabranch::prelude::*;
use anabranch::{Fault, Pod, f16};
use anabranch_kernels::cg::Poisson;
use anabranch_kernels::{
    Csr, dot, elementwise, exclusive_scan, histogram, inclusive_scan, reduce, transpose, tunable,
};

use crate::support::{Rig, Targets, assert_fails, assert_mentions, cpu_queue, read};

/// The last is enough tiles of a scan for a second level of totals.
const LENGTHS: [usize; 6] = [0, 1, 77, 5888, 11_009, 1_000_003];

fn random<T>(len: usize, mut value: impl FnMut(&mut fastrand::Rng) -> T) -> Vec<T> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| value(&mut random)).collect()
}

/// A sub-buffer that starts one element into its allocation.
fn unaligned<T: Pod>(values: &[T]) -> Buffer<T> {
    Buffer::from([&[T::zeroed()], values, &[T::zeroed()]].concat()).slice(1..=values.len())
}

#[track_caller]
fn assert_holds<T: Number, const N: usize>(buffer: &Buffer<T, N>, expected: &[T]) {
    let found = read(buffer);
    assert_eq!(found.len(), expected.len());
    let wrong =
        found.iter().zip(expected).enumerate().find(|(_, (found, expected))| found != expected);
    assert_eq!(wrong, None, "(position, (found, expected)) in {buffer:?}");
}

#[test]
fn elementwise_operations() {
    type Binary = fn(&Queue, &Buffer<i32>, &Buffer<i32>, &Buffer<i32>) -> Event;
    type Plain = fn(i32, i32) -> i32;
    let operations: [(Binary, Plain); 6] = [
        (elementwise::add, i32::wrapping_add),
        (elementwise::subtract, i32::wrapping_sub),
        (elementwise::multiply, i32::wrapping_mul),
        (elementwise::divide, i32::wrapping_div),
        (elementwise::minimum, i32::min),
        (elementwise::maximum, i32::max),
    ];
    Targets::backends().run(|Rig { queue, .. }| {
        for len in [0, 1, 70_001] {
            let (xs, ys) = (random(len, |it| it.i32(..)), random(len, |it| it.i32(1..999)));
            let (x, y, result) = (unaligned(&xs), unaligned(&ys), unaligned(&ys));
            for (stock, plain) in operations {
                stock(queue, &x, &y, &result);
                assert_holds(
                    &result,
                    &xs.iter().zip(&ys).map(|(x, y)| plain(*x, *y)).collect::<Vec<_>>(),
                );
            }
            let floats = Buffer::<f64>::zeroed(len);
            elementwise::scale(queue, 3, &y);
            elementwise::axpy(queue, -2, &unaligned(&ys), &y);
            elementwise::convert(queue, &y, &floats);
            assert_holds(&floats, &ys.into_iter().map(f64::from).collect::<Vec<_>>());
        }
    });
}

#[test]
fn reduce_and_dot() {
    Targets::backends().run(|Rig { queue, .. }| {
        let (sum, least, product) = (Buffer::zeroed(1), Buffer::zeroed(1), Buffer::zeroed(1));
        for len in LENGTHS {
            let (words, bytes) = (random(len, |it| it.u32(..)), random(len, |it| it.i8(-100..)));
            let floats = random(len, |it| f64::from(it.i16(..)));
            reduce::<Sum, _>(queue, &unaligned(&words), &sum);
            reduce::<Min, _>(queue, &unaligned(&bytes), &least);
            dot(queue, &unaligned(&floats), &Buffer::from(floats.clone()), &product);
            assert_holds(&sum, &[words.into_iter().fold(0, u32::wrapping_add)]);
            assert_holds(&least, &[bytes.into_iter().fold(i8::MAX, i8::min)]);
            assert_holds(&product, &[floats.iter().map(|x| x * x).sum()]);
        }
    });
}

/// The inclusive scan, after the identity.
fn prefixes<O: Operator<T>, T: Number>(values: &[T]) -> Vec<T> {
    let mut prefixes = vec![O::identity()];
    values.iter().for_each(|value| prefixes.push(O::combine(prefixes[prefixes.len() - 1], *value)));
    prefixes
}

#[test]
fn scans() {
    Targets::backends().run(|Rig { queue, .. }| {
        for len in LENGTHS {
            let words = random(len, |it| it.u32(..));
            let sums = unaligned(&words);
            inclusive_scan::<Sum, _>(queue, &unaligned(&words), &sums);
            assert_holds(&sums, &prefixes::<Sum, _>(&words)[1..]);

            let longs = random(len, |it| it.i64(..));
            let sums = unaligned(&longs);
            exclusive_scan::<Sum, _>(queue, &unaligned(&longs), &sums);
            assert_holds(&sums, &prefixes::<Sum, _>(&longs)[..len]);

            let shorts = random(len, |it| it.i16(..));
            let greatest = unaligned(&shorts);
            exclusive_scan::<Max, _>(queue, &unaligned(&shorts), &greatest);
            assert_holds(&greatest, &prefixes::<Max, _>(&shorts)[..len]);
        }
    });
}

#[test]
fn a_scan_with_many_levels_of_totals() {
    Targets::backends().run(|Rig { queue, .. }| {
        // Exactly a power of the radix, and more nodes before a tile than its group has items.
        for len in [12 * 729, 20_000] {
            let (values, sums) = (random(len, |it| it.u64(..)), Buffer::zeroed(len));
            tunable::scan::<Sum, _, true, 4, 3, 3>(queue, &unaligned(&values), &sums);
            assert_holds(&sums, &prefixes::<Sum, _>(&values)[1..]);
        }
    });
}

#[test]
fn a_scan_whose_operator_faults_in_one_tile_fails_and_does_not_wait_for_that_tile() {
    #[operator(identity = 0)]
    fn fragile(a: u32, b: u32) -> u32 {
        (a + b) / (b != u32::MAX) as u32
    }
    Targets::backends().run(|Rig { queue, .. }| {
        let (x, sums) = (Buffer::from(vec![1; 20_000]), Buffer::zeroed(20_000));
        let scan = || tunable::scan::<fragile, _, true, 4, 3, 3>(queue, &x, &sums).wait();
        for bad in [0, 10_000] {
            x.host_write().unwrap()[bad] = u32::MAX;
            assert_fails!(scan(), ErrorKind::Fault(Fault::Division));
            x.host_write().unwrap()[bad] = 1;
            scan().unwrap();
            assert_holds(&sums, &Vec::from_iter(1..=20_000));
        }
    });
}

#[test]
fn a_float_scan_has_the_same_bits_on_every_back_end_and_in_every_replay() {
    let values = random(500_009, |it| it.f32() - 0.4);
    let scan = |queue: &Queue| {
        let (x, sums) = (Buffer::from(values.clone()), Buffer::zeroed(values.len()));
        (queue.record(|queue| _ = inclusive_scan::<Sum, _>(queue, &x, &sums)).unwrap(), sums)
    };
    let cpu = cpu_queue();
    let (graph, sums) = scan(&cpu);
    cpu.replay(&graph);
    let (expected, exact) = (read(&sums), values.iter().copied().map(f64::from).sum::<f64>());
    assert!((f64::from(expected[values.len() - 1]) / exact - 1.0).abs() < 1e-5);
    Targets::backends().run(|rig| {
        let (graph, sums) = scan(&rig.queue);
        for _ in 0..4 {
            rig.queue.replay(&graph);
            assert_holds(&sums, &expected);
        }
    });
}

#[test]
fn half_floats_are_numbers_too() {
    Targets::backends().run(|Rig { queue, .. }| {
        let values = random(20_000, |it| f16::from_f32(f32::from(it.i8(-1..=1))));
        let (x, sums, sum) = (unaligned(&values), Buffer::zeroed(20_000), Buffer::zeroed(1));
        inclusive_scan::<Sum, _>(queue, &x, &sums);
        reduce::<Sum, _>(queue, &x, &sum);
        let expected = prefixes::<Sum, _>(&values);
        assert_holds(&sums, &expected[1..]);
        assert_holds(&sum, &expected[20_000..]);
        let row = Buffer::zeroed([1, 20_000]);
        transpose(queue, &Buffer::from_vec([20_000, 1], values.clone()).unwrap(), &row);
        assert_holds(&row, &values);
    });
}

#[test]
fn histograms() {
    Targets::backends().run(|Rig { queue, .. }| {
        for (len, bins) in [(0, 3), (1, 1), (77, 256), (300_001, 2048), (300_001, 4096)] {
            let mut values = random(len, |it| it.i32(-600..4600) as f32 / 2.0);
            values.iter_mut().step_by(50).skip(1).for_each(|value| *value = f32::NAN);
            let (counts, mut expected) = (unaligned(&vec![9; bins]), vec![0; bins]);
            histogram(queue, &unaligned(&values), -48.0..2000.0, &counts);
            for value in values.into_iter().filter(|value| (-48.0..2000.0).contains(value)) {
                expected[(2.0 * (value + 48.0)) as usize * bins / 4096] += 1;
            }
            assert_holds(&counts, &expected);
        }
    });
}

#[test]
fn transposes() {
    fn check<T: Number>(queue: &Queue, [rows, columns]: [usize; 2], of: impl Fn(usize) -> T) {
        let values = (0..(rows + 1) * (columns + 3)).map(&of).collect();
        let matrix = Buffer::from_vec([rows + 1, columns + 3], values).unwrap();
        let result = Buffer::zeroed([columns + 1, rows + 1]);
        transpose(queue, &matrix.slice([1.., 3..]), &result.slice([0..columns, 1..rows + 1]));
        let expected = |at: usize| match (at / (rows + 1), at % (rows + 1)) {
            (j, i) if j < columns && i > 0 => of(i * (columns + 3) + j + 3),
            _ => T::ZERO,
        };
        assert_holds(&result, &(0..result.len()).map(expected).collect::<Vec<_>>());
    }
    Targets::backends().run(|Rig { queue, .. }| {
        for extent in [[0, 4], [1, 1], [1, 333], [64, 128], [65, 63], [700, 1031]] {
            check(queue, extent, |at| at as f64);
            check(queue, extent, |at| (at % 251) as u8);
        }
    });
}

#[test]
fn sparse_products() {
    Targets::backends().run(|Rig { queue, .. }| {
        for rows in [0, 1, 20_001] {
            let starts = prefixes::<Sum, u32>(&random(rows, |it| it.u32(..9)));
            let entries = starts[rows] as usize;
            let (columns, values) =
                (random(entries, |it| it.u32(..50)), random(entries, |it| it.f32()));
            let x = random(50, |it| it.f32());
            let matrix = Csr {
                extent: [rows, 50],
                row_starts: unaligned(&starts),
                columns: unaligned(&columns),
                values: unaligned(&values),
            };
            let result = unaligned(&vec![9.0; rows]);
            matrix.multiply(queue, &unaligned(&x), &result);
            let term = |at: u32| values[at as usize] * x[columns[at as usize] as usize];
            let row = |ends: &[u32]| (ends[0]..ends[1]).map(term).sum();
            assert_holds(&result, &starts.windows(2).map(row).collect::<Vec<f32>>());
        }
    });
}

#[test]
fn conjugate_gradients_converge_and_then_stay() {
    Targets::backends().run(|Rig { queue, .. }| {
        // Few groups, more groups than a group has items, and too many for sums in parts.
        for ([rows, columns], iterations) in [([20, 33], 1000), ([1201, 2], 100), ([2100, 3], 100)]
        {
            // The matrix times a grid of ones counts each point's missing neighbours.
            let at_edge = |at: usize, len: usize| f64::from(at == 0 || at == len - 1);
            let missing = |at| at_edge(at / columns, rows) + at_edge(at % columns, columns);
            let b = Buffer::from_vec([rows, columns], (0..rows * columns).map(missing).collect());
            let mut solver = Poisson::new(queue, &b.unwrap());
            (0..iterations).for_each(|_| solver.iterate(queue));
            assert!(read(solver.solution()).iter().all(|x| (x - 1.0).abs() < 1e-12), "{rows}");
            assert!(read(solver.residual_squared())[0] < 1e-24, "{rows}");
        }
    });
}

#[test]
fn bad_arguments_are_errors_that_name_the_call() {
    Targets::backends().run(|rig| {
        let (queue, of_len) = (&rig.queue, |len| Buffer::<i32>::zeroed(len));
        let (square, wide) = (Buffer::<i32, 2>::zeroed([2, 2]), Buffer::zeroed([2, 3]));
        let csr = |starts: &[u32], columns: &[u32]| Csr {
            extent: [2, 3],
            row_starts: unaligned(starts),
            columns: unaligned(columns),
            values: of_len(2),
        };
        let multiply = |matrix: Csr<i32>, width| matrix.multiply(queue, &of_len(width), &of_len(2));
        let shared = of_len(4);
        for (event, name, words) in [
            (elementwise::add(queue, &of_len(3), &of_len(4), &of_len(3)), "add", "`y`"),
            (reduce::<Sum, _>(queue, &of_len(3), &of_len(0)), "reduce", "`result`"),
            (dot(queue, &of_len(3), &of_len(4), &of_len(1)), "dot", "`y` has extent [4], but [3]"),
            (inclusive_scan::<Sum, _>(queue, &of_len(3), &of_len(4)), "inclusive_scan", "`result`"),
            (exclusive_scan::<Sum, _>(queue, &shared, &shared), "exclusive_scan", "overlap"),
            (histogram(queue, &of_len(3), 1.0..1.0, &Buffer::zeroed(4)), "histogram", "1.0..1.0"),
            (histogram(queue, &of_len(3), 0.0..1.0, &Buffer::zeroed(0)), "histogram", "0 bins"),
            (transpose(queue, &wide, &square), "transpose", "[2, 2], but [3, 2]"),
            (multiply(csr(&[0, 1], &[0, 0]), 3), "csr_multiply", "`row_starts`"),
            (multiply(csr(&[0, 1, 2], &[0]), 3), "csr_multiply", "`values`"),
            (multiply(csr(&[0, 1, 2], &[0, 0]), 4), "csr_multiply", "`x`"),
            (multiply(csr(&[0, 1, 2], &[0, 3]), 3), "csr_multiply", "index 3 is out of bounds"),
            (multiply(csr(&[0, 2, 1], &[0, 0]), 3), "csr_multiply", "out of bounds"),
        ] {
            assert_mentions(event.wait().unwrap_err(), &[name, words, file!()]);
        }
        let divided = elementwise::divide(queue, &of_len(3), &of_len(3), &of_len(3));
        assert_fails!(divided.wait(), ErrorKind::Fault(Fault::Division));
        queue.wait().unwrap_err();
        rig.assert_works();
    });
}
