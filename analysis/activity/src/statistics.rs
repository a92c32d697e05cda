//! Summaries of firing rates and of bursts. A statistic that is undefined is `None`.

use serde::{Deserialize, Serialize};

use crate::burst::Burst;

const SECONDS_PER_MINUTE: f64 = 60.0;

/// The distribution of the channels' firing rates.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct RateStatistics {
    /// The mean.
    pub mean_hz: Option<f64>,
    /// The sample standard deviation.
    pub deviation_hz: Option<f64>,
    /// The median.
    pub median_hz: Option<f64>,
    /// The interquartile range, with linear interpolation between the rates.
    pub interquartile_range_hz: Option<f64>,
}

impl RateStatistics {
    pub(crate) fn from_rates(mut rates_hz: Vec<f64>) -> Self {
        rates_hz.sort_unstable_by(f64::total_cmp);
        let find_quantile = |fraction: f64| {
            let position = fraction * rates_hz.len().checked_sub(1)? as f64;
            let lower = rates_hz[position.floor() as usize];
            let upper = rates_hz[position.ceil() as usize];
            Some(lower + position.fract() * (upper - lower))
        };
        let quartiles = find_quantile(0.25).zip(find_quantile(0.75));
        Self {
            mean_hz: compute_mean(&rates_hz),
            deviation_hz: compute_deviation(&rates_hz),
            median_hz: find_quantile(0.5),
            interquartile_range_hz: quartiles.map(|(lower, upper)| upper - lower),
        }
    }
}

/// The statistics of a set of bursts.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct BurstStatistics {
    /// The number of bursts.
    pub burst_count: u64,
    /// That number over the observed time.
    pub bursts_per_minute: Option<f64>,
    /// The mean time from a burst's first spike to its last.
    pub mean_duration_seconds: Option<f64>,
    /// The number of spikes in the bursts, over their total duration.
    pub firing_rate_hz: Option<f64>,
    /// The fraction of the spikes that are in a burst.
    pub spike_fraction: Option<f64>,
}

impl BurstStatistics {
    /// Summarises `bursts`, each with its number of spikes, which are among `total_spike_count`
    /// spikes in `observed_seconds`.
    pub(crate) fn from_bursts(
        bursts: impl Iterator<Item = (Burst, u64)>,
        total_spike_count: u64,
        observed_seconds: f64,
        sample_rate: f64,
    ) -> Self {
        let mut burst_count = 0;
        let mut burst_frames = 0.0;
        let mut burst_spike_count = 0;
        for (burst, spike_count) in bursts {
            burst_count += 1;
            burst_frames += burst.duration_frames() as f64;
            burst_spike_count += spike_count;
        }
        let burst_seconds = burst_frames / sample_rate;
        Self {
            burst_count,
            bursts_per_minute: compute_ratio(
                SECONDS_PER_MINUTE * burst_count as f64,
                observed_seconds,
            ),
            mean_duration_seconds: compute_ratio(burst_seconds, burst_count as f64),
            firing_rate_hz: compute_ratio(burst_spike_count as f64, burst_seconds),
            spike_fraction: compute_ratio(burst_spike_count as f64, total_spike_count as f64),
        }
    }
}

fn compute_ratio(numerator: f64, denominator: f64) -> Option<f64> {
    (denominator > 0.0).then(|| numerator / denominator)
}

pub(crate) fn compute_mean(values: &[f64]) -> Option<f64> {
    compute_ratio(values.iter().sum(), values.len() as f64)
}

/// Returns the sample standard deviation.
fn compute_deviation(values: &[f64]) -> Option<f64> {
    let mean = compute_mean(values)?;
    let squares = values.iter().map(|value| (value - mean) * (value - mean));
    compute_ratio(squares.sum(), values.len() as f64 - 1.0).map(f64::sqrt)
}

pub(crate) fn compute_coefficient_of_variation(values: &[f64]) -> Option<f64> {
    compute_ratio(compute_deviation(values)?, compute_mean(values)?)
}
