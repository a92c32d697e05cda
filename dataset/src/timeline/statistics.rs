//! Order statistics of timestamps and their steps.

/// The number of leading timestamps from which the step is estimated.
const SAMPLED_TIMESTAMP_COUNT: usize = 1000;

/// Returns the median of the positive steps between the leading `timestamps`.
pub fn estimate_step(timestamps: &[f64]) -> Option<f64> {
    let mut steps = list_steps(&timestamps[..timestamps.len().min(SAMPLED_TIMESTAMP_COUNT)]);
    steps.retain(|&step| step > 0.0);
    (!steps.is_empty()).then(|| select_quantile(&mut steps, 0.5))
}

/// Returns the finite differences between consecutive `timestamps`.
pub fn list_steps(timestamps: &[f64]) -> Vec<f64> {
    let steps = timestamps.array_windows().map(|[a, b]| b - a);
    steps.filter(|step| step.is_finite()).collect()
}

/// Reorders `values`, which must not be empty.
pub fn select_quantile(values: &mut [f64], quantile: f64) -> f64 {
    let rank = ((values.len() - 1) as f64 * quantile) as usize;
    *values.select_nth_unstable_by(rank, f64::total_cmp).1
}

/// Returns the minimum and the maximum. They are reversed infinities if there is no value.
pub fn find_extremes(values: impl IntoIterator<Item = f64>) -> [f64; 2] {
    let initial = [f64::INFINITY, f64::NEG_INFINITY];
    values.into_iter().fold(initial, |[min, max], value| {
        [min.min(value), max.max(value)]
    })
}
