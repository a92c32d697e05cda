//! The fraction of a channel's variance that is a linear trend.

/// Returns the adjusted R² of a straight line through evenly spaced `samples`. Its expected value
/// for white noise is 0. Returns `None` for fewer than 3 samples, or if they are flat or not finite.
pub fn compute_trend_fraction(samples: &[f64]) -> Option<f64> {
    let count = samples.len() as f64;
    let mean = samples.iter().sum::<f64>() / count;
    let middle_index = (count - 1.0) / 2.0;
    let mut cross_sum = 0.0;
    let mut sample_squares = 0.0;
    let mut index_squares = 0.0;
    for (index, sample) in samples.iter().enumerate() {
        let index_offset = index as f64 - middle_index;
        cross_sum += index_offset * (sample - mean);
        sample_squares += (sample - mean).powi(2);
        index_squares += index_offset.powi(2);
    }
    let is_flat = samples.iter().all(|&sample| sample == samples[0]);
    let r_squared = cross_sum.powi(2) / (sample_squares * index_squares);
    let fraction = 1.0 - (1.0 - r_squared) * (count - 1.0) / (count - 2.0);
    (fraction.is_finite() && !is_flat).then_some(fraction)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trend_fraction_equals_its_closed_form() {
        assert_eq!(compute_trend_fraction(&[7.0, 5.0, 3.0, 1.0]), Some(1.0));
        // R² is 0.64, and the adjustment for 4 samples makes it 1 - 0.36 * 3 / 2.
        let fraction = compute_trend_fraction(&[0.0, 2.0, 1.0, 3.0]).unwrap();
        assert!((fraction - 0.46).abs() < 1e-12, "{fraction}");
        assert_eq!(compute_trend_fraction(&[0.1; 30]), None);
        assert_eq!(compute_trend_fraction(&[0.0, f64::NAN, 2.0, 3.0]), None);
    }
}
