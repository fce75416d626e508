//! The linear algebra commands, against plain loops.
//!
//! Every operand is a slice of a larger buffer, whose other elements must stay as they are.

use std::fmt::Debug;

use anabranch::prelude::*;
use anabranch_kernels::linalg::Diagonal::{NonUnit, Unit};
use anabranch_kernels::linalg::Side::{Left, Right};
use anabranch_kernels::linalg::Transpose::{No, Yes};
use anabranch_kernels::linalg::Triangle::{Lower, Upper};
use anabranch_kernels::linalg::{Scalar, Tiles, Transpose, Triangle, gemm, potrf, syrk, trsm};

use crate::support::{Rig, Targets, assert_fails, assert_mentions, on_every_target, read};

const NAN: f64 = f64::NAN;
/// Pairs of alpha and beta.
const FACTORS: [(f64, f64); 4] = [(1.0, 1.0), (-0.5, 2.0), (1.5, 0.0), (0.0, -3.0)];

trait Element: Scalar + Into<f64> {
    const TOLERANCE: f64;

    fn of(value: f64) -> Self;
}

impl Element for f32 {
    const TOLERANCE: f64 = 1e-4;

    fn of(value: f64) -> Self {
        value as f32
    }
}

impl Element for f64 {
    const TOLERANCE: f64 = 1e-12;

    fn of(value: f64) -> Self {
        value
    }
}

#[derive(Clone)]
struct Matrix {
    extent: [usize; 2],
    elements: Vec<f64>,
}

impl Matrix {
    fn from_fn(extent: [usize; 2], mut element: impl FnMut([usize; 2]) -> f64) -> Self {
        let indices = (0..extent[0]).flat_map(|i| (0..extent[1]).map(move |j| [i, j]));
        Self { extent, elements: indices.map(&mut element).collect() }
    }

    /// Multiples of 1/16 between -1 and 1.
    fn random(extent: [usize; 2], seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self::from_fn(extent, |_| f64::from(random.i32(-16..=16)) / 16.0)
    }

    /// Well conditioned, with zeros in the other triangle.
    fn triangular(order: usize, triangle: Triangle) -> Self {
        Self::random([order, order], 7).map(|at @ [i, j], element| match triangle.contains(at) {
            true if i == j => 2.0 + element,
            true => element / order as f64,
            false => 0.0,
        })
    }

    fn at(&self, [i, j]: [usize; 2]) -> f64 {
        self.elements[i * self.extent[1] + j]
    }

    fn map(&self, element: impl Fn([usize; 2], f64) -> f64) -> Self {
        Self::from_fn(self.extent, |at| element(at, self.at(at)))
    }

    fn op(&self, transpose: Transpose) -> Self {
        match transpose {
            No => self.clone(),
            Yes => Self::from_fn([self.extent[1], self.extent[0]], |[i, j]| self.at([j, i])),
        }
    }

    fn times(&self, other: &Self) -> Self {
        let dot = |[i, j]: [usize; 2]| -> f64 {
            (0..self.extent[1]).map(|k| self.at([i, k]) * other.at([k, j])).sum()
        };
        Self::from_fn([self.extent[0], other.extent[1]], dot)
    }

    /// With NaN for what a zero factor must keep out of the result.
    fn unless_zero(&self, factor: f64) -> Self {
        self.map(|_, element| if factor == 0.0 { NAN } else { element })
    }

    /// With a pattern outside the triangle that must neither change nor have an effect.
    fn only(&self, triangle: Triangle) -> Self {
        let other = |[i, j]: [usize; 2]| if (i + j) % 3 == 0 { NAN } else { (3 * i + j) as f64 };
        self.map(|at, element| if triangle.contains(at) { element } else { other(at) })
    }

    /// With one row above and below, and one column to the left and two to the right.
    fn framed(&self) -> Self {
        let [rows, columns] = self.extent;
        Self::from_fn([rows + 2, columns + 3], |[i, j]| {
            let is_inside = (1..=rows).contains(&i) && (1..=columns).contains(&j);
            if is_inside { self.at([i - 1, j - 1]) } else { 777.0 }
        })
    }
}

/// A matrix in a frame.
struct Operand<T> {
    whole: Buffer<T, 2>,
    inner: Buffer<T, 2>,
}

impl<T: Element> Operand<T> {
    fn new(matrix: &Matrix) -> Self {
        let (Matrix { extent, elements }, [rows, columns]) = (matrix.framed(), matrix.extent);
        let whole = Buffer::from_vec(extent, elements.into_iter().map(T::of).collect()).unwrap();
        Self { inner: whole.slice([1..rows + 1, 1..columns + 1]), whole }
    }

    #[track_caller]
    fn assert_is(&self, expected: &Matrix, case: impl Debug) {
        let (expected, name) = (expected.framed(), std::any::type_name::<T>());
        let found = self.whole.host_read().unwrap_or_else(|error| panic!("{case:?}: {error}"));
        for (index, (found, &wanted)) in
            found.view().to_vec().into_iter().zip(&expected.elements).enumerate()
        {
            let (found, width): (f64, _) = (found.into(), expected.extent[1]);
            let is_close = (found - wanted).abs() <= T::TOLERANCE * (1.0 + wanted.abs());
            let at = [index / width, index % width].map(|framed| framed as isize - 1);
            assert!(
                is_close || (found.is_nan() && wanted.is_nan()),
                "{name}, {case:?}: element {at:?} is {found}, not {wanted}"
            );
        }
    }
}

fn pairs<A: Copy, B: Copy>(a: [A; 2], b: [B; 2]) -> impl Iterator<Item = (A, B)> {
    a.into_iter().flat_map(move |a| b.map(|b| (a, b)))
}

/// A symmetric matrix and its Cholesky factor, both in the given triangle.
fn factored(order: usize, triangle: Triangle) -> (Matrix, Matrix) {
    let lower = Matrix::triangular(order, Lower);
    let factor = lower.op(if triangle == Lower { No } else { Yes });
    (lower.times(&lower.op(Yes)).only(triangle), factor.only(triangle))
}

#[test]
fn gemm_multiplies_with_any_transposes_and_factors() {
    fn check<T: Element>(rig: &Rig) {
        for [m, n, k] in [[1, 1, 1], [5, 3, 7], [70, 33, 41], [4, 3, 0], [0, 3, 2], [3, 0, 2]] {
            let (a, b) = (Matrix::random([m, k], 1), Matrix::random([k, n], 2));
            let (c, product) = (Matrix::random([m, n], 3), a.times(&b));
            for ((op_a, op_b), (alpha, beta)) in
                pairs([No, Yes], [No, Yes]).flat_map(|ops| FACTORS.map(|it| (ops, it)))
            {
                let [x, y] =
                    [a.op(op_a), b.op(op_b)].map(|it| Operand::new(&it.unless_zero(alpha)));
                let z = Operand::<T>::new(&c.unless_zero(beta));
                rig.queue.submit(|h| {
                    let (a, b, c) = (h.read(&x.inner), h.read(&y.inner), h.write(&z.inner));
                    gemm(h, op_a, op_b, T::of(alpha), a, b, T::of(beta), c);
                });
                let expected = c.map(|at, old| alpha * product.at(at) + beta * old);
                z.assert_is(&expected, ([m, n, k], op_a, op_b, alpha, beta));
            }
        }
    }
    Targets::backends().run(|rig| _ = [check::<f32>(rig), check::<f64>(rig)]);
}

#[test]
fn syrk_updates_one_triangle() {
    fn check<T: Element>(rig: &Rig) {
        for [n, k] in [[1, 1], [5, 3], [70, 41], [4, 0], [0, 3]] {
            let (a, c) = (Matrix::random([n, k], 1), Matrix::random([n, n], 2));
            let product = a.times(&a.op(Yes));
            for ((triangle, op), (alpha, beta)) in
                pairs([Lower, Upper], [No, Yes]).flat_map(|how| FACTORS.map(|it| (how, it)))
            {
                let x = Operand::new(&a.op(op).unless_zero(alpha));
                let z = Operand::<T>::new(&c.unless_zero(beta).only(triangle));
                rig.queue.submit(|h| {
                    let (a, c) = (h.read(&x.inner), h.write(&z.inner));
                    syrk(h, triangle, op, T::of(alpha), a, T::of(beta), c);
                });
                let expected = c.map(|at, old| alpha * product.at(at) + beta * old);
                z.assert_is(&expected.only(triangle), ([n, k], triangle, op, alpha, beta));
            }
        }
    }
    Targets::backends().run(|rig| _ = [check::<f32>(rig), check::<f64>(rig)]);
}

#[test]
fn trsm_solves_from_either_side() {
    fn check<T: Element>(rig: &Rig) {
        let shapes = [([1, 1], 1.0), ([5, 3], -2.0), ([70, 41], 0.5), ([3, 4], 0.0)];
        for (extent, alpha) in shapes.into_iter().chain([([0, 3], 1.0), ([3, 0], 1.0)]) {
            let solution = Matrix::random(extent, 1);
            for ((side, triangle), (op, diagonal)) in pairs([Left, Right], [Lower, Upper])
                .flat_map(|it| pairs([No, Yes], [NonUnit, Unit]).map(move |how| (it, how)))
            {
                let stored = Matrix::triangular(extent[usize::from(side == Right)], triangle);
                let meant =
                    stored.map(|[i, j], a| if i == j && diagonal == Unit { 1.0 } else { a });
                let b = match side {
                    Left => meant.op(op).times(&solution),
                    Right => solution.times(&meant.op(op)),
                };
                let x = Operand::new(&stored.only(triangle).unless_zero(alpha));
                let z = Operand::<T>::new(&b.unless_zero(alpha));
                rig.queue.submit(|h| {
                    let (a, b) = (h.read(&x.inner), h.write(&z.inner));
                    trsm(h, side, triangle, op, diagonal, T::of(alpha), a, b);
                });
                let expected = solution.map(|_, element| alpha * element);
                z.assert_is(&expected, (extent, side, triangle, op, diagonal, alpha));
            }
        }
    }
    Targets::backends().run(|rig| _ = [check::<f32>(rig), check::<f64>(rig)]);
}

#[test]
fn potrf_factors_one_triangle() {
    fn check<T: Element>(rig: &Rig) {
        for order in [0, 1, 5, 33, 300] {
            for triangle in [Lower, Upper] {
                let (matrix, factor) = factored(order, triangle);
                let a = Operand::<T>::new(&matrix);
                rig.queue.submit(|h| potrf(h, triangle, h.write(&a.inner)));
                a.assert_is(&factor, (order, triangle));
            }
        }
    }
    Targets::backends().run(|rig| _ = [check::<f32>(rig), check::<f64>(rig)]);
}

#[test]
fn a_matrix_that_is_not_positive_definite_is_an_error() {
    fn check<T: Element>(rig: &Rig, triangle: Triangle) {
        let (matrix, factor) = factored(150, triangle);
        let flaws = [([0, 0], 0.0), ([3, 3], -1.0), ([149, 149], NAN), ([140, 2], NAN)];
        for (flaw @ [row, column], value) in flaws.into_iter().chain([([9, 9], f64::INFINITY)]) {
            let is_flaw = |at| at == flaw || at == [column, row];
            let flawed = matrix.map(|at, element| if is_flaw(at) { value } else { element });
            let a = Operand::<T>::new(&flawed);
            rig.queue.submit(|h| potrf(h, triangle, h.write(&a.inner)));
            println!("{triangle:?} with {value} at {flaw:?}");
            let error = rig.queue.wait().expect_err("potrf should fail");
            let minor = format!("order {} ", row + 1);
            assert_mentions(error, &["potrf", "linalg.rs", "not positive definite", &minor]);
            assert!(a.inner.host_read().is_err());
        }
        let a = Operand::<T>::new(&matrix);
        rig.queue.submit(|h| potrf(h, triangle, h.write(&a.inner)));
        a.assert_is(&factor, "after the failures");
    }
    Targets::backends().run(|rig| {
        for triangle in [Lower, Upper] {
            check::<f32>(rig, triangle);
            check::<f64>(rig, triangle);
        }
    });
}

#[test]
fn extents_that_do_not_fit_are_refused() {
    Targets::backends().run(|rig| {
        let [wide, tall, square] = [[2, 3], [3, 2], [2, 2]].map(Buffer::<f64, 2>::zeroed);
        let refused = |output: &Buffer<f64, 2>, parts: &[&str], describe: &dyn Fn(&Handler<'_>)| {
            rig.queue.submit(describe);
            assert_mentions(
                assert_fails!(rig.queue.wait(), ErrorKind::LengthMismatch { .. }),
                parts,
            );
            output.clear_error().unwrap();
            assert!(read(output).iter().all(|&element| element == 0.0));
        };
        refused(&square, &["gemm", "`b`", "[2, 3]", "[3, 2]"], &|h| {
            gemm(h, No, No, 1.0, h.read(&wide), h.read(&wide), 0.0, h.write(&square));
        });
        refused(&square, &["gemm", "`a`"], &|h| {
            gemm(h, No, No, 1.0, h.read(&tall), h.read(&wide), 0.0, h.write(&square));
        });
        refused(&square, &["syrk", "`a`"], &|h| {
            syrk(h, Lower, Yes, 1.0, h.read(&wide), 0.0, h.write(&square));
        });
        refused(&tall, &["syrk", "square"], &|h| {
            syrk(h, Lower, Yes, 1.0, h.read(&wide), 0.0, h.write(&tall));
        });
        refused(&wide, &["trsm", "`a`", "[3, 3]"], &|h| {
            trsm(h, Right, Lower, No, Unit, 1.0, h.read(&square), h.write(&wide));
        });
        refused(&wide, &["potrf", "square"], &|h| potrf(h, Upper, h.write(&wide)));
        assert_fails!(Tiles::slicing(&wide, Lower, 1), ErrorKind::InvalidArgument { .. });
        assert_fails!(Tiles::slicing(&square, Lower, 0), ErrorKind::InvalidArgument { .. });
    });
}

#[test]
fn tiles_of_any_width_give_the_same_factor() {
    on_every_target(|rig| {
        for (triangle, (order, side)) in
            pairs([Lower, Upper], [(100, 16), (9, usize::MAX)]).chain([(Lower, (0, 4))])
        {
            let (matrix, factor) = factored(order, triangle);
            let a = Operand::<f64>::new(&matrix);
            Tiles::slicing(&a.inner, triangle, side).unwrap().cholesky(&rig.queue);
            a.assert_is(&factor, (triangle, order, side));
        }
    });
}

#[test]
fn a_recorded_factorisation_replays_and_reports_bad_matrices() {
    on_every_target(|rig| {
        for triangle in [Lower, Upper] {
            let (matrix, factor) = factored(100, triangle);
            let flawed = matrix.map(|at, element| if at == [50, 50] { -1.0 } else { element });
            let a = Operand::<f64>::new(&matrix);
            let tiles = Tiles::slicing(&a.inner, triangle, 24).unwrap();
            let graph = rig.queue.record(|queue| tiles.cholesky(queue)).unwrap();
            for replay in 0..6 {
                let input = Operand::<f64>::new(if replay == 3 { &flawed } else { &matrix });
                rig.queue.submit(|h| h.copy(h.read(&input.inner), h.write(&a.inner)));
                rig.queue.replay(&graph);
                if replay == 3 {
                    let error = rig.queue.wait().expect_err("the replay should fail");
                    assert_mentions(error, &["tile 2", "not positive definite", "order 3 "]);
                } else {
                    rig.queue.wait().unwrap_or_else(|error| panic!("replay {replay}: {error}"));
                    a.assert_is(&factor, (triangle, replay));
                }
            }
        }
    });
}

#[test]
fn a_recording_of_thousands_of_library_calls_replays() {
    Targets::backends().run(|rig| {
        let (matrix, factor) = factored(64, Upper);
        let (input, a) = (Operand::<f64>::new(&matrix), Operand::<f64>::new(&matrix));
        let tiles = Tiles::slicing(&a.inner, Upper, 2).unwrap();
        let graph = rig.queue.record(|queue| tiles.cholesky(queue)).unwrap();
        for replay in 0..3 {
            rig.queue.submit(|h| h.copy(h.read(&input.inner), h.write(&a.inner)));
            rig.queue.replay(&graph).wait().unwrap();
            a.assert_is(&factor, replay);
        }
    });
}
