//! Options for filtering, decimating and re-referencing a recording.

use std::str::FromStr;

use anyhow::Result;
use clap::Args;
use corral_jobs::correlate::PreprocessOptions;
use corral_signal::Reference;
use serde::Deserialize;

use super::checks::{check_range, check_required_by};
use super::from_text::deserialize_from_str;
use super::values::Frequency;

const DEFAULT_FILTER_ORDER: u8 = 3;
const DEFAULT_HARMONIC_COUNT: u8 = 5;

/// The steps that are applied to the samples before they are correlated.
#[derive(Args, Debug, Default, Deserialize)]
#[command(next_help_heading = "Preprocessing")]
pub struct FilterOptions {
    /// Band-pass filter, in Hz, or none [default: 300-3000 with --spike-threshold; otherwise none]
    #[arg(long, value_name = "LOW-HIGH", conflicts_with_all = ["highpass", "lowpass"])]
    pub band: Option<PassBand>,
    /// High-pass filter with this cutoff frequency
    #[arg(long, value_name = "HZ")]
    pub highpass: Option<Frequency>,
    /// Low-pass filter with this cutoff frequency
    #[arg(long, value_name = "HZ")]
    pub lowpass: Option<Frequency>,
    /// Order of these Butterworth filters, which run forward and then backward [default: 3]
    #[arg(long, value_name = "N")]
    pub filter_order: Option<u8>,
    /// Remove line noise at this frequency: 50 or 60
    #[arg(long, value_name = "HZ")]
    pub notch: Option<Frequency>,
    /// Number of --notch harmonics to remove, including the fundamental [default: 5]
    #[arg(long, value_name = "N")]
    pub harmonics: Option<u8>,
    /// Keep one sample in N, after an anti-aliasing filter. Window lengths still count input samples
    #[arg(long, value_name = "N")]
    pub decimate: Option<u64>,
    /// Subtract the average or the median of the valid channels, after filtering
    #[arg(long, value_name = "average|median")]
    pub reference: Option<ReferenceName>,
}

impl FilterOptions {
    /// Validates the options and applies their defaults.
    pub fn resolve_preprocessing(&self, detects_spikes: bool) -> Result<PreprocessOptions> {
        check_range("--filter-order", self.filter_order, 1..=16)?;
        check_range("--harmonics", self.harmonics, 1..=100)?;
        check_range("--decimate", self.decimate, 1..=100_000)?;
        check_required_by(
            "--notch",
            self.notch.is_some(),
            &[("--harmonics", self.harmonics.is_some())],
        )?;

        let [highpass, lowpass] = match self.band {
            Some(PassBand(cutoffs)) => cutoffs,
            None => [self.highpass, self.lowpass],
        };
        let has_cutoff_option = self.band.is_some() || highpass.is_some() || lowpass.is_some();
        let mut notches = Vec::new();
        if let Some(fundamental) = self.notch {
            for harmonic in 1..=self.harmonics.unwrap_or(DEFAULT_HARMONIC_COUNT) {
                notches.push(fundamental.hertz * f64::from(harmonic));
            }
        }
        Ok(PreprocessOptions {
            highpass: highpass.map(|cutoff| cutoff.hertz),
            lowpass: lowpass.map(|cutoff| cutoff.hertz),
            uses_spike_band: detects_spikes && !has_cutoff_option,
            order: self.filter_order.unwrap_or(DEFAULT_FILTER_ORDER).into(),
            notches,
            decimate: self.decimate.filter(|&factor| factor > 1),
            reference: self.reference.map(|name| name.0),
        })
    }
}

deserialize_from_str!(PassBand, ReferenceName);

/// The lower and the upper cutoff frequency of a band-pass filter, written as `300-3000` or `none`.
#[derive(Clone, Copy, Debug)]
pub struct PassBand([Option<Frequency>; 2]);

impl FromStr for PassBand {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("none") {
            return Ok(Self([None, None]));
        }
        if let Some((low, high)) = text.split_once(['-', ',', ':'])
            && let Ok(low) = low.parse::<Frequency>()
            && let Ok(high) = high.parse::<Frequency>()
            && low.hertz < high.hertz
        {
            return Ok(Self([Some(low), Some(high)]));
        }
        Err("write a lower and a higher frequency above 0, such as 300-3000, or none")
    }
}

/// A [`Reference`], parsed from its name.
#[derive(Clone, Copy, Debug)]
pub struct ReferenceName(Reference);

impl FromStr for ReferenceName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_lowercase().as_str() {
            "average" => Ok(Self(Reference::Average)),
            "median" => Ok(Self(Reference::Median)),
            _ => Err("write average or median"),
        }
    }
}
