//! Recognises evenly spaced times that are rounded to a tick close to their step, such as 990 Hz
//! in whole milliseconds.
//!
//! Most steps are then one tick. The others, the *carries*, are two ticks or none. A lost frame
//! looks like a carry, but only carries keep the times within a tick of a straight line.

use super::statistics::find_extremes;

/// A carry differs from one tick by between this many ticks and [`MAX_CARRY_TICKS`].
const MIN_CARRY_TICKS: f64 = 0.6;
pub const MAX_CARRY_TICKS: f64 = 1.4;
/// A line is fitted to each group of this many carries, so that a lost frame affects only one.
const GROUP_LENGTH: usize = 16;
const MIN_GROUP_LENGTH: usize = 3;
/// With less drift from one tick for each row, the carries are jitter.
const MIN_DRIFT_TICKS: f64 = 1.5;

/// Returns the mean step, if at least half of `times` are evenly spaced but rounded to `tick`.
pub fn fit_rounded_step(times: &[f64], tick: f64) -> Option<f64> {
    let measure_carry = |previous: f64, next: f64| ((next - previous) / tick - 1.0).abs();
    let mut step_count = 0;
    let mut duration = 0.0;
    for run in times.chunk_by(|&previous, &next| measure_carry(previous, next) <= MAX_CARRY_TICKS) {
        let carry_rows: Vec<usize> = (1..run.len())
            .filter(|&row| measure_carry(run[row - 1], run[row]) > MIN_CARRY_TICKS)
            .collect();
        // Consecutive groups share a carry.
        for first_index in (0..carry_rows.len()).step_by(GROUP_LENGTH - 1) {
            let group = &carry_rows[first_index..carry_rows.len().min(first_index + GROUP_LENGTH)];
            let span = &run[group[0]..=group[group.len() - 1]];
            if group.len() >= MIN_GROUP_LENGTH && is_rounded_line(span, tick, group.len()) {
                step_count += span.len() - 1;
                duration += span[span.len() - 1] - span[0];
            }
        }
    }
    let drift_ticks = duration / tick - step_count as f64;
    let is_rounded = 2 * step_count >= times.len() && drift_ticks.abs() >= MIN_DRIFT_TICKS;
    (is_rounded && duration > 0.0).then(|| duration / step_count as f64)
}

/// `times` start and end with a carry. The more carries they have, the less likely lost frames are
/// to fit a line by chance, so the more jitter is allowed.
fn is_rounded_line(times: &[f64], tick: f64, carry_count: usize) -> bool {
    let step = (times[times.len() - 1] - times[0]) / (times.len() - 1) as f64;
    let residuals = (0..times.len()).map(|row| times[row] - times[0] - row as f64 * step);
    let [min, max] = find_extremes(residuals);
    let jitter_ticks = ((carry_count - 1) as f64 / (GROUP_LENGTH - 1) as f64).powi(2);
    max - min <= tick * (1.0 + jitter_ticks) + (step - tick).abs()
}
