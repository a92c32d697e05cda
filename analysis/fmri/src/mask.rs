//! The intensity threshold that separates the head from the background.

const ITERATION_COUNT: usize = 66;
const INITIAL_QUANTILE: f64 = 0.35;

/// Returns the level that equals half the median of the `voxel_means` at or above it, by
/// fixed-point iteration. Returns `None` if no mean is positive and finite.
pub fn compute_clip_level(voxel_means: &[f64]) -> Option<f64> {
    let mut means: Vec<f64> = voxel_means
        .iter()
        .copied()
        .filter(|&mean| mean > 0.0 && mean.is_finite())
        .collect();
    if means.is_empty() {
        return None;
    }
    means.sort_unstable_by(f64::total_cmp);
    // Starting from the quantile alone could converge on a level within the background.
    let rms = (means.iter().map(|mean| mean * mean).sum::<f64>() / means.len() as f64).sqrt();
    let mut level = compute_quantile(&means, INITIAL_QUANTILE).max(rms / 2.0);
    for _ in 0..ITERATION_COUNT {
        let start = means
            .partition_point(|&mean| mean < level)
            .min(means.len() - 1);
        level = compute_quantile(&means[start..], 0.5) / 2.0;
    }
    Some(level)
}

/// Interpolates linearly between the two nearest ranks of `sorted`.
fn compute_quantile(sorted: &[f64], fraction: f64) -> f64 {
    let rank = fraction * (sorted.len() - 1) as f64;
    let below = sorted[rank as usize];
    let above = sorted[rank.ceil() as usize];
    below + (above - below) * rank.fract()
}
