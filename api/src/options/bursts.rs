//! Options of the burst detection in a run on spikes.

use anyhow::Result;
use clap::Args;
use corral_common::bail_usage;
use corral_jobs::correlate::{BurstOptions, DEFAULT_BURST_OPTIONS, Length};
use serde::Deserialize;

use super::checks::{check_positive, check_range};
use super::from_text::parse_option;
use super::values::{FiniteNumber, Fraction};

/// The parameters of network bursts and channel bursts.
#[derive(Args, Debug, Default, Deserialize)]
#[command(next_help_heading = "Bursts")]
pub struct BurstDetectionOptions {
    /// A network burst has runs of this many pooled spikes within --burst-threshold [default: automatic; 10 with --burst-threshold]
    #[arg(long, value_name = "N")]
    pub burst_spikes: Option<u32>,
    /// The maximum span of such a run: samples, or a time such as 50ms [default: automatic]
    #[arg(long, value_name = "LENGTH")]
    #[serde(deserialize_with = "parse_option")]
    pub burst_threshold: Option<Length>,
    /// Merge network bursts that are at most this far apart [default: 20ms]
    #[arg(long, value_name = "LENGTH")]
    #[serde(deserialize_with = "parse_option")]
    pub burst_merge: Option<Length>,
    /// The minimum number of channels in a network burst [default: 3]
    #[arg(long, value_name = "N")]
    pub burst_channels: Option<u32>,
    /// A channel burst has runs of this many spikes within --channel-burst-threshold [default: 5]
    #[arg(long, value_name = "N")]
    pub channel_burst_spikes: Option<u32>,
    /// The maximum span of such a run [default: automatic for each channel]
    #[arg(long, value_name = "LENGTH")]
    #[serde(deserialize_with = "parse_option")]
    pub channel_burst_threshold: Option<Length>,
    /// The upper limit of the automatic thresholds [default: 100ms]
    #[arg(long, value_name = "LENGTH")]
    #[serde(deserialize_with = "parse_option")]
    pub burst_max_threshold: Option<Length>,
    /// For the automatic thresholds: the expected fraction of the bursts that may be due to chance [default: 0.02]
    #[arg(long, value_name = "FRACTION")]
    pub burst_fdr: Option<Fraction>,
    /// For the automatic threshold: a network burst reaches at least this multiple of the background rate [default: 1.5]
    #[arg(long, value_name = "RATIO")]
    pub burst_rate_ratio: Option<FiniteNumber>,
}

impl BurstDetectionOptions {
    /// Validates the options and applies their defaults. Returns `None` if all have those values.
    pub fn resolve_bursts(&self, uses_spikes: bool) -> Result<Option<BurstOptions>> {
        self.check_applicable(uses_spikes)?;
        let fdr = self.burst_fdr.map(|fraction| fraction.value);
        let rate_ratio = self.burst_rate_ratio.map(|ratio| ratio.value);
        for (flag, spike_count) in [
            ("--burst-spikes", self.burst_spikes),
            ("--channel-burst-spikes", self.channel_burst_spikes),
        ] {
            check_range(flag, spike_count, 2..=1_000_000)?;
        }
        check_positive("--burst-channels", self.burst_channels)?;
        check_range("--burst-fdr", fdr, 1e-9..=1.0)?;
        check_range("--burst-rate-ratio", rate_ratio, 1.01..=1000.0)?;

        let defaults = DEFAULT_BURST_OPTIONS;
        let options = BurstOptions {
            spike_count: self.burst_spikes,
            threshold: self.burst_threshold,
            merge_interval: self.burst_merge.unwrap_or(defaults.merge_interval),
            min_channel_count: self.burst_channels.unwrap_or(defaults.min_channel_count),
            channel_spike_count: self
                .channel_burst_spikes
                .unwrap_or(defaults.channel_spike_count),
            channel_threshold: self.channel_burst_threshold,
            max_threshold: self.burst_max_threshold.unwrap_or(defaults.max_threshold),
            min_rate_ratio: rate_ratio.unwrap_or(defaults.min_rate_ratio),
            fdr: fdr.unwrap_or(defaults.fdr),
        };
        Ok((options != defaults).then_some(options))
    }

    /// Fails if an option is set that would have no effect.
    fn check_applicable(&self, uses_spikes: bool) -> Result<()> {
        let network = self.burst_threshold.map(|_| "--burst-threshold");
        let both = network
            .and(self.channel_burst_threshold)
            .map(|_| "both --burst-threshold and --channel-burst-threshold");
        // Each flag, whether it is set, and the flags that are set and override it.
        let flags = [
            ("--burst-spikes", self.burst_spikes.is_some(), None),
            ("--burst-threshold", self.burst_threshold.is_some(), None),
            ("--burst-merge", self.burst_merge.is_some(), None),
            ("--burst-channels", self.burst_channels.is_some(), None),
            (
                "--channel-burst-spikes",
                self.channel_burst_spikes.is_some(),
                None,
            ),
            (
                "--channel-burst-threshold",
                self.channel_burst_threshold.is_some(),
                None,
            ),
            (
                "--burst-max-threshold",
                self.burst_max_threshold.is_some(),
                both,
            ),
            ("--burst-fdr", self.burst_fdr.is_some(), both),
            (
                "--burst-rate-ratio",
                self.burst_rate_ratio.is_some(),
                network,
            ),
        ];
        for (flag, is_set, overriding_flags) in flags {
            if is_set && !uses_spikes {
                bail_usage!(
                    "{flag} applies only to a run on spikes\n  \
                     help: add --spike-threshold 5 to detect spikes, or --measure sttc to read spike times"
                );
            }
            if is_set && let Some(overriding_flags) = overriding_flags {
                bail_usage!(
                    "{flag} applies only to an automatic threshold, so it cannot be used with {overriding_flags}"
                );
            }
        }
        Ok(())
    }
}
