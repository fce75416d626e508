//! An element-wise kernel with enough arithmetic to overlap with its own transfers.

use anabranch::{device_fn, kernel};

const SAMPLES: u32 = 22;
const FRAC_1_SQRT_2PI: f32 = 0.398_942_3;

/// The mean of the standard normal density at 22 points, 0.01 apart, from `x - 0.11` on.
#[device_fn]
pub fn density_at(x: f32) -> f32 {
    let mut sum = 0.0;
    for sample in 0..SAMPLES {
        let point = x - 0.11 + 0.01 * sample as f32;
        sum += FRAC_1_SQRT_2PI * (-0.5 * point * point).exp();
    }
    sum / SAMPLES as f32
}

/// Sets `y` to [`density_at`] `x`.
#[kernel]
pub fn smoothed_density(x: &f32, y: &mut f32) {
    *y = density_at(*x);
}

#[cfg(test)]
mod tests {
    use super::density_at;

    #[test]
    fn the_pipeline_workload_has_its_known_sum() {
        let len = 1u32 << 26;
        let occurrences = |residue: u32| f64::from((len - residue).div_ceil(1000));
        let term = |residue| f64::from(density_at(residue as f32 / 1000.0)) * occurrences(residue);
        let sum: f64 = (0..1000).map(term).sum();
        assert!((sum / 2.293203e7 - 1.0).abs() < 1e-6, "{sum}");
    }
}
