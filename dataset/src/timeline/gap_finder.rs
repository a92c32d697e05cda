//! Finds the gaps and the mean step in a column of timestamps, in constant memory.
//!
//! A frame's *delay* is its timestamp minus the time that its row number implies. Jitter, a stalled
//! host and batching raise the delay for a while. Only a gap raises its minimum for good.

use anyhow::Result;

use super::statistics::find_extremes;
use super::step_model::{ClockHints, StepModel};
use super::{GAP_TOLERANCE_FRAMES, SegmentStart, push_segment_start};

/// The delays are compared over this range of rows on each side of a long step.
const MIN_REACH: usize = 32;
const MAX_REACH: usize = 1 << 15;
/// Within those limits, the reach is this multiple of the step's length in frames.
const REACH_PER_STEP: usize = 4;
/// The model is fitted to this many rows.
const BUFFERED_ROW_COUNT: usize = 8 * MAX_REACH;
/// A step is jitter if it is at most this multiple of a recent step that was no gap.
const MAX_JITTER_GROWTH: f64 = 1.25;
/// Timestamps that go back are wrong, and no restart, if they return within this many rows.
const MAX_OUTLIER_ROWS: usize = 4;
/// A restart goes back by at least this multiple of the jitter that a regular step may have.
const MIN_RESTART_MARGINS: f64 = 3.0;

/// Returns the number of rows on each side of a step of `step_frames` that decide if it is a gap.
pub fn compute_reach(step_frames: f64) -> usize {
    ((step_frames as usize).min(MAX_REACH) * REACH_PER_STEP).clamp(MIN_REACH, MAX_REACH)
}

/// What a column of timestamps says. All times are in the column's unit.
pub struct Timing {
    pub first_time: f64,
    /// The mean time between frames.
    pub step: f64,
    /// The uncertainty of `step`, from rounding and jitter.
    pub relative_error: f64,
    /// Their times are relative to `first_time`.
    pub segment_starts: Vec<SegmentStart>,
}

/// Accumulates the times of consecutive rows.
#[derive(Default)]
pub struct GapFinder {
    hints: ClockHints,
    model: Option<StepModel>,
    times: Vec<f64>,
    /// The row of `times[0]`.
    buffer_start_row: u64,
    /// The index in `times` of the first row that has not been examined.
    next_index: usize,
    first_time: f64,
    segment_starts: Vec<SegmentStart>,
    /// The row and the time from which the next interval is measured: the start of a batch.
    anchor: Option<(u64, f64)>,
    /// The totals of the intervals between anchors.
    measured_rows: u64,
    measured_time: f64,
    /// The largest difference between an interval and its expected duration.
    max_deviation: f64,
}

impl GapFinder {
    pub fn new(hints: ClockHints) -> Self {
        Self {
            hints,
            ..Self::default()
        }
    }

    /// Creates a finder that does not fit a model of its own.
    pub(super) fn from_model(model: StepModel) -> Self {
        Self {
            model: Some(model),
            ..Self::default()
        }
    }

    /// Records the next row's time, which is NaN if it is missing.
    pub fn add_row(&mut self, time: f64) -> Result<()> {
        self.times.push(time);
        if self.times.len() == BUFFERED_ROW_COUNT {
            self.examine_rows(BUFFERED_ROW_COUNT - MAX_REACH)?;
            let drained_count = self.next_index - MAX_REACH;
            self.times.drain(..drained_count);
            self.buffer_start_row += drained_count as u64;
            self.next_index = MAX_REACH;
        }
        Ok(())
    }

    /// Returns `None` if the times do not increase.
    pub fn finish(mut self) -> Result<Option<Timing>> {
        self.examine_rows(self.times.len())?;
        let Some(model) = self.model else {
            return Ok(None);
        };
        let (step, relative_error) = if self.measured_time > 0.0 {
            let error = 2.0 * self.max_deviation.min(model.step);
            let step = self.measured_time / self.measured_rows as f64;
            (step, error / self.measured_time)
        } else {
            (model.step, 0.0)
        };
        Ok(Some(Timing {
            first_time: self.first_time,
            step,
            relative_error,
            segment_starts: self.segment_starts,
        }))
    }

    /// Examines the buffered rows up to `end_index`.
    fn examine_rows(&mut self, end_index: usize) -> Result<()> {
        let is_first_call = self.next_index == 0;
        if is_first_call && self.model.is_none() {
            self.model = StepModel::fit_times(&self.times, &self.hints)?;
        }
        let indices = self.next_index..end_index;
        self.next_index = end_index;
        let Some(model) = self.model else {
            return Ok(());
        };
        self.fill_missing_times(model.step);
        self.replace_outliers(model);
        if is_first_call {
            self.first_time = self.times[0];
        }
        for index in indices {
            let row = self.buffer_start_row + index as u64;
            let time = self.times[index];
            if row == 0 || self.is_gap(index, model) {
                // The first batch of a segment may be incomplete, so it is not measured.
                self.anchor = model.batch_threshold.is_none().then_some((row, time));
                if row > 0 {
                    let seconds = Some(time - self.first_time);
                    push_segment_start(
                        &mut self.segment_starts,
                        SegmentStart {
                            frame: row,
                            seconds,
                        },
                    )?;
                }
            } else if model
                .batch_threshold
                .is_none_or(|threshold| time - self.times[index - 1] > threshold)
                && let Some((anchor_row, anchor_time)) = self.anchor.replace((row, time))
            {
                let deviation = time - anchor_time - (row - anchor_row) as f64 * model.step;
                self.measured_rows += row - anchor_row;
                self.measured_time += time - anchor_time;
                self.max_deviation = self.max_deviation.max(deviation.abs());
            }
        }
        Ok(())
    }

    /// A missing time is assumed to be one step from its neighbour.
    fn fill_missing_times(&mut self, step: f64) {
        let first_index = self
            .times
            .iter()
            .position(|time| time.is_finite())
            .unwrap_or(0);
        self.times[0] = self.times[first_index] - first_index as f64 * step;
        for index in 1..self.times.len() {
            if !self.times[index].is_finite() {
                self.times[index] = self.times[index - 1] + step;
            }
        }
    }

    /// Corrects each time whose neighbours fit the model without it. Otherwise it would count as
    /// jitter, and hide a gap near it.
    fn replace_outliers(&mut self, model: StepModel) {
        for index in 1..self.times.len().saturating_sub(1) {
            let [previous, time, next] = [index - 1, index, index + 1].map(|row| self.times[row]);
            let is_out_of_order = time < previous || time > next;
            if is_out_of_order
                && ((next - previous) / model.step - 2.0).abs() <= GAP_TOLERANCE_FRAMES
            {
                self.times[index] = previous.midpoint(next);
            }
        }
    }

    /// Returns whether there is a gap before the row at `index`.
    fn is_gap(&self, index: usize, model: StepModel) -> bool {
        let step = self.times[index] - self.times[index - 1];
        if step.is_nan() || (model.min_regular_step..=model.max_regular_step).contains(&step) {
            return false;
        }
        let reach = compute_reach(step / model.step);
        let segment_row = self.segment_starts.last().map_or(0, |start| start.frame);
        let segment_index = segment_row.saturating_sub(self.buffer_start_row) as usize;
        let before = &self.times[segment_index.max(index.saturating_sub(reach))..index];
        let has_precedent = before
            .array_windows()
            .rev()
            .any(|[a, b]| MAX_JITTER_GROWTH * (b - a).abs() >= step.abs());
        if has_precedent {
            return false;
        }
        let origin = self.times[index];
        let before = Delays::from_times(
            before,
            origin - before.len() as f64 * model.step,
            model.step,
        );
        // Only a restart lowers the minimum of the delay.
        let is_too_early = |offset: usize| {
            let delay = self.times[index + offset] - origin - offset as f64 * model.step;
            delay < before.min - MIN_RESTART_MARGINS * (model.max_regular_step - model.step)
        };
        if step < 0.0 {
            return (0..(self.times.len() - index).min(MAX_OUTLIER_ROWS + 1)).all(is_too_early);
        }

        // The host has caught up after a few more steps of this length, if it ever does.
        let after = &self.times[index..self.times.len().min(index + reach)];
        let mut long_step_count = 0;
        let last_index = after
            .array_windows()
            .enumerate()
            .position(|(offset, [a, b])| {
                long_step_count += usize::from(b - a > step / 2.0);
                let is_restart = a - b > step && is_too_early(offset + 1);
                is_restart || (offset >= MIN_REACH && long_step_count >= REACH_PER_STEP)
            });
        let after = &after[..last_index.map_or(after.len(), |index| index + 1)];

        let after = Delays::from_times(after, origin, model.step);
        after.min - before.min > (model.step + before.max_recovery.max(after.max_recovery)) / 2.0
    }
}

/// The delays of consecutive frames.
struct Delays {
    min: f64,
    /// The largest decrease from one frame to a later one. It is the amplitude of the jitter.
    max_recovery: f64,
}

impl Delays {
    /// A frame without delay has the time `origin + index * step`.
    fn from_times(times: &[f64], origin: f64, step: f64) -> Self {
        let delays = (0..times.len()).map(|index| times[index] - origin - index as f64 * step);
        let mut max_delay = f64::NEG_INFINITY;
        let recoveries = delays.clone().map(|delay| {
            max_delay = max_delay.max(delay);
            max_delay - delay
        });
        Self {
            max_recovery: find_extremes(recoveries)[1],
            min: find_extremes(delays)[0],
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn find_timing(times: impl Iterator<Item = f64>, nominal_steps: Vec<f64>) -> (f64, Vec<u64>) {
        let mut finder = GapFinder::new(ClockHints {
            nominal_steps,
            ..ClockHints::default()
        });
        times.for_each(|time| finder.add_row(time).unwrap());
        let timing = finder.finish().unwrap().unwrap();
        let gap_rows = timing.segment_starts.iter().map(|start| start.frame);
        (timing.step, gap_rows.collect())
    }

    #[test]
    fn single_lost_frames_are_found_throughout_a_long_recording() {
        let gap_rows = [5, 229_375, 229_377, 262_144, 600_000];
        let times = (0..600_010)
            .map(|row| (row + gap_rows.partition_point(|&gap| gap <= row) as u64) as f64);
        assert_eq!(find_timing(times, Vec::new()), (1.0, gap_rows.to_vec()));
    }

    #[test]
    fn rounding_is_no_gap() {
        for rate in [256.0, 800.0, 960.0, 990.0, 1024.0, 2048.0, 25_000.0] {
            let times = (0..5000).map(|row| (row as f64 * 1000.0 / rate).round());
            let (step, gap_rows) = find_timing(times, Vec::new());
            assert!(
                (step * rate / 1000.0 - 1.0).abs() < 1e-3,
                "{rate} Hz: step {step}"
            );
            assert!(gap_rows.is_empty(), "{rate} Hz: gaps at {gap_rows:?}");
        }
    }

    #[test]
    fn stalled_host_that_catches_up_is_no_gap() {
        let times = (0..3000).map(|row| {
            if (1000..1200).contains(&row) {
                1200.0
            } else {
                row as f64
            }
        });
        assert_eq!(find_timing(times, Vec::new()), (1.0, Vec::new()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(18), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn lost_batches_are_the_only_gap_in_arrival_times(
            batch_length in 1..130_u64,
            latencies in prop::collection::vec(0.0..0.3, 60),
            gap_batch in 10..50_u64,
            lost_batch_count in 2..40_u64,
            time_per_row in prop::sample::select(&[0.0, 0.005][..]),
        ) {
            let times = (0..60 * batch_length).map(|row| {
                let batch = row / batch_length;
                let lost_count = if batch < gap_batch { 0 } else { lost_batch_count };
                let arrival = ((batch + lost_count) as f64 + latencies[batch as usize]) * batch_length as f64;
                arrival + (row % batch_length) as f64 * time_per_row
            });
            let (step, gap_rows) = find_timing(times, vec![1.0]);
            prop_assert_eq!(gap_rows, [gap_batch * batch_length]);
            prop_assert!((step - 1.0).abs() < 0.04, "step {}", step);
        }
    }
}
