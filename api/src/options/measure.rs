//! Options that select the statistic computed for each channel pair.

use std::str::FromStr;

use anyhow::Result;
use clap::{ArgAction, Args, ValueHint};
use corral_common::Sign;
use corral_jobs::correlate::{Length, MeasureKind, MeasureOptions, SurrogateMethod, parse_taper};
use serde::Deserialize;

use super::checks::{check_range, check_required_by};
use super::from_text::{deserialize_from_str, parse_list, parse_option};
use super::spectral::FrequencyOptions;
use super::spikes::SpikeSelectionOptions;
use super::values::Fraction;

/// The pairwise measure and its parameters.
#[derive(Args, Debug, Default, Deserialize)]
#[command(next_help_heading = "Measure")]
pub struct PairMeasureOptions {
    /// The measure's name. Its help text lists the registered measures.
    #[arg(long, value_name = "NAME", help = format_measure_help())]
    #[serde(deserialize_with = "parse_option")]
    pub measure: Option<MeasureKind>,
    /// The bands and the epochs.
    #[command(flatten)]
    pub spectral: FrequencyOptions,
    /// Store each pair's peak cross-correlation within plus or minus this lag, and the lag of the peak: samples, or a time
    #[arg(long, value_name = "LENGTH")]
    #[serde(deserialize_with = "parse_option")]
    pub max_lag: Option<Length>,
    /// For partial: shrink the matrix toward the identity by this fraction before inverting it [default: 0]
    #[arg(long, value_name = "FRACTION")]
    pub shrinkage: Option<Fraction>,
    /// Weight the samples of each window: hann, hamming, gaussian, or a list or a file of weights
    #[arg(long, value_name = "SHAPE", value_hint = ValueHint::FilePath)]
    pub taper: Option<String>,
    /// Store Fisher's z, atanh(r), instead of r
    #[arg(long)]
    pub fisher_z: bool,
    /// Detect spikes as peaks beyond this many standard deviations of the noise
    #[arg(long, value_name = "K", allow_negative_numbers = true)]
    pub spike_threshold: Option<SpikeThreshold>,
    /// Which spikes and channels to use.
    #[command(flatten)]
    pub spike_selection: SpikeSelectionOptions,
    /// For sttc: the maximum interval between coincident spikes. A list, such as 10ms,25ms, gives a subdirectory for each [default: 5ms]
    #[arg(long, value_name = "LENGTH", conflicts_with = "bin", value_delimiter = ',', action = ArgAction::Set)]
    #[serde(deserialize_with = "parse_list")]
    pub dt: Vec<Length>,
    /// For binned: the bin width [default: 10ms]
    #[arg(long, value_name = "LENGTH")]
    #[serde(deserialize_with = "parse_option")]
    pub bin: Option<Length>,
    /// Test each pair against this many surrogates, and keep the edges that are significant
    #[arg(long, value_name = "N")]
    pub surrogates: Option<u32>,
    /// Circular shifts, random phases for signals, or jitter for spikes, which keeps shared bursts. Spectral measures take phase, or shuffle, which permutes the epochs [default: auto, shifts unless a window has too few; permuted phase steps for spectral measures]
    #[arg(long, value_name = "auto|shift|phase|jitter|shuffle")]
    #[serde(deserialize_with = "parse_option")]
    pub surrogate_method: Option<SurrogateMethod>,
}

fn format_measure_help() -> String {
    let list_names = |is_listed: fn(MeasureKind) -> bool| {
        let kinds = MeasureKind::iterate_all().filter(|&kind| is_listed(kind));
        kinds
            .map(|kind| kind.to_string())
            .collect::<Vec<_>>()
            .join(", ")
    };
    format!(
        "For signals: {}. Spectral: {}. For spikes: {} [default: pearson; sttc with --spike-threshold]",
        list_names(|kind| !kind.uses_spikes() && !kind.is_spectral()),
        list_names(MeasureKind::is_spectral),
        list_names(MeasureKind::uses_spikes)
    )
}

impl PairMeasureOptions {
    /// Validates the options and applies their defaults. `sign` and `seed` come from the network
    /// options, which share them. `is_corrected` is false with `--correction none`.
    pub fn resolve_measure(
        &self,
        sign: Option<Sign>,
        seed: u64,
        is_corrected: bool,
    ) -> Result<MeasureOptions> {
        check_range("--surrogates", self.surrogates, 1..=10_000_000)?;
        let has_surrogates = self.surrogates.is_some();
        check_required_by(
            "--surrogates",
            has_surrogates,
            &[("--surrogate-method", self.surrogate_method.is_some())],
        )?;
        let default_method = if has_surrogates {
            SurrogateMethod::Auto
        } else {
            SurrogateMethod::default()
        };
        let width_flag = if !self.dt.is_empty() {
            Some("--dt")
        } else if self.bin.is_some() {
            Some("--bin")
        } else {
            None
        };
        let detects_spikes = self.spike_threshold.is_some();
        let kind = MeasureKind::select(self.measure, detects_spikes, width_flag)?;
        Ok(MeasureOptions {
            kind,
            spikes: self
                .spike_selection
                .resolve_selection(kind, detects_spikes)?,
            shrinkage: self.shrinkage.map_or(0.0, |fraction| fraction.value),
            max_lag: self.max_lag,
            taper: self.taper.as_deref().map(parse_taper).transpose()?,
            fisher_z: self.fisher_z,
            sign: sign.unwrap_or(kind.polarity().get_default_sign()),
            surrogate_count: self.surrogates.unwrap_or(0),
            surrogate_method: self.surrogate_method.unwrap_or(default_method),
            pools_surrogates: has_surrogates && is_corrected,
            seed,
            spike_threshold: self.spike_threshold.map(|threshold| threshold.deviations),
            width: self.sort_dt_values().first().copied().or(self.bin),
            spectral: self.spectral.resolve_options(),
        })
    }

    /// Returns the values of `--dt` in one order, whichever was given: numbers of samples, and then
    /// times, both ascending.
    pub fn sort_dt_values(&self) -> Vec<Length> {
        let mut values = self.dt.clone();
        values.sort_by(|left, right| left.partial_cmp(right).expect("a length is finite"));
        values
    }
}

deserialize_from_str!(SpikeThreshold);

/// A spike detection threshold. `--peak-sign` gives its sign, so `5` and `-5` mean the same.
#[derive(Clone, Copy, Debug)]
pub struct SpikeThreshold {
    deviations: f64,
}

impl FromStr for SpikeThreshold {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().parse().map(f64::abs) {
            Ok(deviations @ 1.0..1e9) => Ok(Self { deviations }),
            _ => Err("write a number from 1 up, such as 5"),
        }
    }
}
