//! Task Bench's minimum effective task granularity: the shortest kernel that keeps 50% efficiency.
//!
//! A GPU has room for a whole step of the stencil at once, so at best a step takes one kernel's time.
//! Efficiency is that time over the measured one.

use super::{Row, rounded};
use crate::cases::SWEEP_CALIBRATION;
use crate::contender::Contender;
use crate::workloads::classic::STENCIL_WIDTH;

/// One point of the sweep, in microseconds.
#[derive(Clone, Copy)]
pub(super) struct Point {
    pub(super) kernel: f64,
    step: f64,
}

impl Point {
    pub(super) fn percent_efficiency(self) -> f64 {
        100.0 * self.kernel / self.step
    }
}

/// The contender's points, the shortest kernel first. There are none without the calibration.
pub(super) fn curve(rows: &[Row], contender: Contender) -> Vec<Point> {
    rows.iter().filter_map(|row| point(rows, row, contender)).collect()
}

/// How long a kernel of `row` runs, at the rate of the fastest contender on the calibration.
pub(super) fn kernel_duration(rows: &[Row], row: &Row) -> Option<f64> {
    let calibration = rows.iter().find(|row| row.case == SWEEP_CALIBRATION)?;
    let times = calibration.outcomes.keys().filter_map(|&who| calibration.figure(who));
    let per_round = times.reduce(f64::min)? / f64::from(calibration.work);
    (row.case != SWEEP_CALIBRATION).then(|| per_round * f64::from(row.work))
}

pub(super) fn point(rows: &[Row], row: &Row, contender: Contender) -> Option<Point> {
    let step = row.figure(contender)? * STENCIL_WIDTH as f64;
    Some(Point { kernel: kernel_duration(rows, row)?, step })
}

/// The kernel duration at which the curve reaches 50%, with the step's time linear between points.
pub(super) fn describe(curve: &[Point]) -> Option<String> {
    let slack = |point: &Point| 2.0 * point.kernel - point.step;
    let (shortest, longest) = (curve.first()?.kernel, curve.last()?.kernel);
    Some(match curve.iter().position(|point| slack(point) >= 0.0) {
        None => format!("over {}", rounded(longest)),
        Some(0) => format!("under {}", rounded(shortest)),
        Some(index) => {
            let (below, above) = (&curve[index - 1], &curve[index]);
            let share = slack(below) / (slack(below) - slack(above));
            rounded(below.kernel + share * (above.kernel - below.kernel))
        }
    })
}
