//! Estimates the time between frames from timestamps that may be rounded, late or batched.

use super::GAP_TOLERANCE_FRAMES;
use super::rounded_clock::{MAX_CARRY_TICKS, fit_rounded_step};
use super::statistics::{estimate_step, list_steps, select_quantile};

/// A step may be a gap if it differs from the typical step by more than this fraction.
const STEP_TOLERANCE: f64 = 0.6;
/// A step of a precise clock is within this fraction of the typical step, unless it is a gap.
const PRECISE_TOLERANCE: f64 = 0.25;
/// At most one in this many steps of a precise clock is an exception.
const STEPS_PER_EXCEPTION: usize = 100;
/// An average step matches a nominal one within this fraction.
const NOMINAL_TOLERANCE: f64 = 0.1;
/// With fewer long steps, their pattern means nothing.
const MIN_PATTERN_LENGTH: usize = 8;
/// A host receives at most this many frames at once, in this fraction of their duration.
const MAX_BATCH_FRAMES: usize = 1024;
const MAX_BATCH_DUTY_CYCLE: f64 = 0.1;
/// Evenly spaced timestamps may be batches, and not trials, if they are this much denser than the
/// mean.
const MIN_BATCH_SPEEDUP: f64 = 50.0;

/// What is known about a clock apart from its timestamps.
#[derive(Default)]
pub struct ClockHints {
    /// The steps that a given sample rate implies, one for each possible unit.
    pub nominal_steps: Vec<f64>,
    /// Whether the timestamps are calendar times, which a host and not a device assigns.
    pub is_calendar_time: bool,
    /// Bursts that are at most this far apart are batches, and others are separate recordings. If
    /// `None`, only `nominal_steps` can decide that.
    pub max_batch_interval: Option<f64>,
}

/// The timestamps come in short bursts, which are either batches or separate recordings.
#[derive(Debug, thiserror::Error)]
#[error(
    "its timestamps come in bursts of about {0} rows, so they may be arrival times or have gaps"
)]
pub struct AmbiguousBurstsError(usize);

/// All values are in the unit of the timestamps.
#[derive(Clone, Copy)]
pub struct StepModel {
    /// The mean time between frames.
    pub step: f64,
    /// No step from this, which is not positive, up to `max_regular_step` is a gap.
    pub min_regular_step: f64,
    pub max_regular_step: f64,
    /// If frames are stamped in batches, a longer step than this starts a batch.
    pub batch_threshold: Option<f64>,
}

impl StepModel {
    /// Creates the model of a clock without jitter.
    pub fn from_step(step: f64) -> Self {
        Self {
            step,
            min_regular_step: 0.0,
            max_regular_step: (1.0 + GAP_TOLERANCE_FRAMES) * step,
            batch_threshold: None,
        }
    }

    /// Also accepts the long steps of `times`, if they are `step` apart but rounded.
    pub fn allow_rounding(mut self, times: &[f64]) -> Self {
        if let Some(tick) = estimate_step(times)
            && let Some(step) = fit_rounded_step(times, tick)
            && (step - self.step).abs() < (self.step - tick) / 2.0
        {
            self.max_regular_step = (1.0 + MAX_CARRY_TICKS) * tick;
        }
        self
    }

    /// Returns `None` if `times` do not increase. A missing time is NaN.
    pub fn fit_times(
        times: &[f64],
        hints: &ClockHints,
    ) -> Result<Option<Self>, AmbiguousBurstsError> {
        let mut steps = list_steps(times);
        if steps.is_empty() {
            return Ok(None);
        }
        let [low, median, high] =
            [0.1, 0.5, 0.9].map(|quantile| select_quantile(&mut steps, quantile));
        if median == 0.0 {
            return Ok(Self::fit_batches(times, 0.0).map(|(model, _)| model));
        }
        let mut margin = STEP_TOLERANCE * median;
        let mut averaged_margin = margin;
        if !is_precise_clock(&steps, median) || high > MIN_BATCH_SPEEDUP * median {
            margin = margin.max(1.5 * (high - low));
            // The errors of consecutive steps cancel only if the mean includes the rare large ones.
            averaged_margin = margin.max(3.0 * (high - low));
        }
        let long_step_count = steps.iter().filter(|&&step| step > median + margin).count();
        steps.retain(|step| (step - median).abs() <= averaged_margin);
        let mut regular = Self {
            step: steps.iter().sum::<f64>() / steps.len() as f64,
            min_regular_step: (median - margin).min(0.0),
            max_regular_step: median + margin,
            batch_threshold: None,
        };
        if !(regular.step > 0.0 && regular.step.is_normal()) {
            return Ok(None);
        }
        if margin < median
            && let Some(step) = fit_rounded_step(times, regular.step)
        {
            if step > regular.step {
                regular.max_regular_step = (1.0 + MAX_CARRY_TICKS) * regular.step;
            }
            return Ok(Some(Self { step, ..regular }));
        }

        let Some((batched, batch_frames)) = Self::fit_batches(times, regular.max_regular_step)
        else {
            return Ok(Some(regular));
        };
        let is_nominal = |nominal: &f64| (batched.step / nominal - 1.0).abs() < NOMINAL_TOLERANCE;
        if batched.step > 2.0 * regular.step && hints.nominal_steps.iter().any(is_nominal) {
            return Ok(Some(batched));
        }
        let is_host_clock = hints.is_calendar_time || high - low > STEP_TOLERANCE * median;
        let may_be_batched = is_host_clock
            && long_step_count >= MIN_PATTERN_LENGTH
            && batch_frames <= MAX_BATCH_FRAMES
            && regular.step < MAX_BATCH_DUTY_CYCLE * batched.step;
        let is_batched = match hints.max_batch_interval {
            Some(max_interval) => {
                (may_be_batched || batched.step > MIN_BATCH_SPEEDUP * regular.step)
                    && batch_frames as f64 * batched.step <= max_interval
            }
            None if may_be_batched && hints.nominal_steps.is_empty() => {
                return Err(AmbiguousBurstsError(batch_frames));
            }
            None => false,
        };
        Ok(Some(if is_batched { batched } else { regular }))
    }

    /// Assumes that each step over `threshold` starts a batch. Also returns the mean batch length.
    fn fit_batches(times: &[f64], threshold: f64) -> Option<(Self, usize)> {
        let starts: Vec<usize> = (1..times.len())
            .filter(|&row| times[row] - times[row - 1] > threshold)
            .collect();
        let mut batches: Vec<(usize, f64)> = starts
            .array_windows()
            .map(|&[start, end]| (end - start, times[end] - times[start]))
            .filter(|&(_, duration)| duration > 0.0)
            .collect();
        let mut durations: Vec<f64> = batches.iter().map(|&(_, duration)| duration).collect();
        if durations.is_empty() {
            return None;
        }
        // A batch that lasts much longer than others includes a gap.
        let max_duration = (1.0 + STEP_TOLERANCE) * select_quantile(&mut durations, 0.75);
        batches.retain(|&(_, duration)| duration <= max_duration);
        let frame_count: usize = batches.iter().map(|&(frame_count, _)| frame_count).sum();
        let step = batches.iter().map(|&(_, duration)| duration).sum::<f64>() / frame_count as f64;
        let model = Self {
            step,
            min_regular_step: 0.0,
            max_regular_step: (1.0 + STEP_TOLERANCE) * step,
            batch_threshold: Some(threshold),
        };
        step.is_normal()
            .then(|| (model, frame_count / batches.len()))
    }
}

/// Returns whether nearly all `steps` are close to `median`, or are long. Jitter gives short and
/// intermediate steps too, so the long steps of such a clock are not jitter, however frequent.
fn is_precise_clock(steps: &[f64], median: f64) -> bool {
    let is_exception = |step: f64| {
        let excess = step / median - 1.0;
        excess.abs() > PRECISE_TOLERANCE && excess <= STEP_TOLERANCE
    };
    let exception_count = steps.iter().filter(|&&step| is_exception(step)).count();
    STEPS_PER_EXCEPTION * exception_count <= steps.len()
}
