//! The parameters of burst detection, and their conversion to frames.

use anyhow::Result;
use corral_activity::BurstSettings;
use corral_common::bail_usage;

use super::length::{Length, SampleRate};

/// The parameters of burst detection, with lengths as the user gave them.
pub type BurstOptions = BurstSettings<Length>;

/// The parameters of a run that sets none.
pub const DEFAULT_BURST_OPTIONS: BurstOptions = BurstOptions {
    spike_count: None,
    threshold: None,
    merge_interval: Length::Time { seconds: 0.02 },
    min_channel_count: 3,
    channel_spike_count: 5,
    channel_threshold: None,
    max_threshold: Length::Time { seconds: 0.1 },
    min_rate_ratio: 1.5,
    fdr: 0.02,
};

/// Absorbs the rounding error of a time that is a whole number of frames.
const ROUNDING_FACTOR: f64 = 1.0 + 1e-12;

/// Converts the lengths in `options` to frames. Each is an upper limit, so it is rounded down.
pub(super) fn resolve_burst_settings(
    options: &BurstOptions,
    sample_rate: f64,
) -> Result<BurstSettings<u64>> {
    let to_frames = |length, flag| match length {
        Length::Samples(0) => Ok(0),
        Length::Samples(_) => SampleRate(Some(sample_rate)).to_frames(length, flag),
        Length::Time { seconds } => Ok((seconds * sample_rate * ROUNDING_FACTOR) as u64),
    };
    let resolve_threshold = |length, flag| -> Result<u64> {
        let frames = to_frames(length, flag)?;
        if frames == 0 {
            bail_usage!(
                "{flag} is shorter than one sample, which is {} s\n  help: give a longer time",
                1.0 / sample_rate
            );
        }
        Ok(frames)
    };
    let resolve_optional = |length: Option<Length>, flag| {
        length
            .map(|length| resolve_threshold(length, flag))
            .transpose()
    };
    // The default is valid at any sample rate.
    let max_threshold = if options.max_threshold == DEFAULT_BURST_OPTIONS.max_threshold {
        to_frames(options.max_threshold, "--burst-max-threshold")?.max(1)
    } else {
        resolve_threshold(options.max_threshold, "--burst-max-threshold")?
    };
    Ok(BurstSettings {
        spike_count: options.spike_count,
        threshold: resolve_optional(options.threshold, "--burst-threshold")?,
        merge_interval: to_frames(options.merge_interval, "--burst-merge")?,
        min_channel_count: options.min_channel_count,
        channel_spike_count: options.channel_spike_count,
        channel_threshold: resolve_optional(
            options.channel_threshold,
            "--channel-burst-threshold",
        )?,
        max_threshold,
        min_rate_ratio: options.min_rate_ratio,
        fdr: options.fdr,
    })
}
