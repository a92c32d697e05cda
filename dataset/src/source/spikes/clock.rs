//! Converts spike times to *ticks*: signed sample indices on the file's clock.

use std::path::Path;

use anyhow::Result;
use corral_common::bail_usage;

use crate::time::TimeUnit;

/// The sample rate of spike times that have none, in Hz: they are rounded to nanoseconds.
pub const DEFAULT_SPIKE_SAMPLE_RATE: f64 = 1e9;
/// Ticks are clamped to this magnitude, so that the difference of any two fits an `i64`. In
/// nanoseconds it is 126 years, which allows Unix times.
pub const MAX_TICK: i64 = 4_000_000_000_000_000_000;

pub struct SpikeClock {
    /// In Hz.
    pub sample_rate: f64,
    ticks_per_unit: f64,
}

impl SpikeClock {
    pub fn new(path: &Path, time_unit: Option<TimeUnit>, known_rate: Option<f64>) -> Result<Self> {
        let path = path.display();
        let sample_rate = known_rate.unwrap_or(DEFAULT_SPIKE_SAMPLE_RATE);
        let ticks_per_unit = match time_unit {
            Some(TimeUnit::PerSecond(units_per_second)) => sample_rate / units_per_second,
            Some(TimeUnit::Samples) if known_rate.is_some() => 1.0,
            Some(TimeUnit::Samples) => {
                bail_usage!(
                    "the times in {path} are samples, and their rate is not known\n  help: give --rate in Hz"
                )
            }
            None => bail_usage!(
                "{path} does not say what unit its times are in\n  help: give --time-unit s, ms, us or samples"
            ),
        };
        Ok(Self {
            sample_rate,
            ticks_per_unit,
        })
    }

    /// Returns the tick nearest to `time`, which is in the file's unit.
    pub fn convert_time(&self, time: f64) -> i64 {
        round_to_tick(time * self.ticks_per_unit)
    }

    /// Returns the tick nearest to `seconds`.
    pub fn convert_seconds(&self, seconds: f64) -> i64 {
        round_to_tick(seconds * self.sample_rate)
    }
}

/// NaN gives [`MAX_TICK`], which is in no segment.
fn round_to_tick(ticks: f64) -> i64 {
    if ticks.is_nan() {
        return MAX_TICK;
    }
    (ticks.round() as i64).clamp(-MAX_TICK, MAX_TICK)
}
