//! Normal moveout (NMO) correction, which maps a trace at any offset to zero offset.

use corral_simd::Isa;
use serde::{Deserialize, Serialize};

/// A sample is muted if its recorded time exceeds its zero-offset time by more than this factor.
const MAX_STRETCH: f64 = 1.5;
/// The input position of a muted sample, which lies outside every trace.
const MUTED: f64 = -1.0;
/// Keeps the first and last sample of a trace live despite rounding, in samples.
const POSITION_TOLERANCE: f64 = 1e-6;

/// An RMS velocity function: `[time, velocity]` picks in order of time. It is linear between
/// picks, and constant before the first and after the last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RmsVelocity(pub Vec<[f64; 2]>);

impl RmsVelocity {
    fn interpolate_at(&self, time: f64) -> f64 {
        let picks = &self.0;
        let next = picks.partition_point(|&[pick_time, _]| pick_time < time);
        let [start_time, start_velocity] = picks[next.saturating_sub(1)];
        let [end_time, end_velocity] = picks[next.min(picks.len() - 1)];
        if end_time > start_time {
            start_velocity
                + (end_velocity - start_velocity) * (time - start_time) / (end_time - start_time)
        } else {
            end_velocity
        }
    }
}

/// Corrects traces for moveout and stacks them.
pub struct Moveout {
    interval_seconds: f64,
    /// The time of each output sample, in samples.
    output_times: Vec<f64>,
    /// The squared slowness at each output sample, in (samples per metre)².
    squared_slowness: Vec<f64>,
    /// Scratch space: the fractional index in the current trace for each output sample.
    input_positions: Vec<f64>,
}

impl Moveout {
    /// Prepares an output of `sample_count` samples from `start_seconds`. Without a `velocity`,
    /// traces are only shifted to that start time.
    pub fn new(
        velocity: Option<&RmsVelocity>,
        start_seconds: f64,
        interval_seconds: f64,
        sample_count: usize,
    ) -> Self {
        let output_times: Vec<f64> = (0..sample_count)
            .map(|index| start_seconds / interval_seconds + index as f64)
            .collect();
        let squared_slowness = match velocity {
            Some(velocity) => output_times
                .iter()
                .map(|time| velocity.interpolate_at(time * interval_seconds))
                .map(|metres_per_second| (metres_per_second * interval_seconds).powi(-2))
                .collect(),
            None => vec![0.0; sample_count],
        };
        Self {
            interval_seconds,
            output_times,
            squared_slowness,
            input_positions: vec![0.0; sample_count],
        }
    }

    /// Adds the corrected `trace` to `sums`, and 1 to `fold` wherever it is live. The trace starts
    /// at `start_seconds`, and its source and receiver are `offset` metres apart.
    pub fn stack_trace(
        &mut self,
        trace: &[f32],
        start_seconds: f64,
        offset: f64,
        sums: &mut [f64],
        fold: &mut [f64],
        isa: Isa,
    ) {
        let start_time = start_seconds / self.interval_seconds;
        let last_index = trace.len() - 1;
        isa.dispatch_simd(
            #[inline(always)]
            || {
                let outputs = self.output_times.iter().zip(&self.squared_slowness);
                for (position, (&time, squared_slowness)) in
                    self.input_positions.iter_mut().zip(outputs)
                {
                    let recorded_time = if offset == 0.0 {
                        time
                    } else {
                        (time * time + offset * offset * squared_slowness).sqrt()
                    };
                    let is_kept = offset == 0.0 || recorded_time <= MAX_STRETCH * time;
                    *position = if is_kept {
                        recorded_time - start_time
                    } else {
                        MUTED
                    };
                }
                let max_position = last_index as f64 + POSITION_TOLERANCE;
                for ((&position, sum), fold) in self.input_positions.iter().zip(sums).zip(fold) {
                    if position > -POSITION_TOLERANCE && position < max_position {
                        let index = (position as i32 as usize).min(last_index);
                        let before = f64::from(trace[index]);
                        let after = f64::from(trace[last_index.min(index + 1)]);
                        *sum = *sum + before + (after - before) * (position - index as f64);
                        *fold += 1.0;
                    }
                }
            },
        );
    }
}
