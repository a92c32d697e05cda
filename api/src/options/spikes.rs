//! Options that select the spikes and the channels of a run on spikes.

use std::str::FromStr;

use anyhow::Result;
use clap::Args;
use corral_common::Sign;
use corral_jobs::correlate::{MeasureKind, SpikeOptions};
use serde::Deserialize;

use super::checks::check_required_by;
use super::from_text::{deserialize_from_str, parse_option};
use super::values::Frequency;

const DEFAULT_MIN_RATE_HZ: f64 = 0.01;

/// Which peaks are spikes, and which channels are active.
#[derive(Args, Debug, Default, Deserialize)]
pub struct SpikeSelectionOptions {
    /// With --spike-threshold: which peaks are spikes [default: negative]
    #[arg(long, value_name = "negative|positive|both")]
    #[serde(deserialize_with = "parse_option")]
    pub peak_sign: Option<Sign>,
    /// With --spike-threshold: do not store each channel's mean waveform
    #[arg(long)]
    pub no_waveforms: bool,
    /// For spikes: a channel that fires less often than this is inactive, and is not a node [default: 0.01]
    #[arg(long, value_name = "HZ", allow_negative_numbers = true)]
    pub min_rate: Option<FiringRate>,
}

impl SpikeSelectionOptions {
    /// Validates the options for the measure `kind`, and applies their defaults.
    pub fn resolve_selection(
        &self,
        kind: MeasureKind,
        detects_spikes: bool,
    ) -> Result<SpikeOptions> {
        check_required_by(
            "--spike-threshold",
            detects_spikes,
            &[
                ("--peak-sign", self.peak_sign.is_some()),
                ("--no-waveforms", self.no_waveforms),
            ],
        )?;
        check_required_by(
            "a measure of spikes, such as --measure sttc",
            kind.uses_spikes(),
            &[("--min-rate", self.min_rate.is_some())],
        )?;
        if !kind.uses_spikes() {
            return Ok(SpikeOptions::default());
        }
        Ok(SpikeOptions {
            peak_sign: self.peak_sign.unwrap_or(Sign::Negative),
            min_rate_hz: self.min_rate.map_or(DEFAULT_MIN_RATE_HZ, |rate| rate.hertz),
            keeps_waveforms: detects_spikes && !self.no_waveforms,
        })
    }
}

deserialize_from_str!(FiringRate);

/// A number of spikes per second, which may be 0.
#[derive(Clone, Copy, Debug)]
pub struct FiringRate {
    hertz: f64,
}

impl FromStr for FiringRate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.to_lowercase().trim_end_matches("hz").trim().parse() == Ok(0.0) {
            return Ok(Self { hertz: 0.0 });
        }
        match text.parse() {
            Ok(Frequency { hertz }) => Ok(Self { hertz }),
            Err(_) => Err("write a number of spikes per second from 0 up, such as 0.01"),
        }
    }
}
