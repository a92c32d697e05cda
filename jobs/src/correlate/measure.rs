//! Parses the measure's options, and validates them against the recording and the windows.

use std::path::Path;

use anyhow::Result;
use corral_common::{UsageError, bail_usage, format_count, format_thousands};
use corral_correlator::Windowing;
use corral_dataset::table;
use corral_measures::{ResolvedMeasure, SpectralOptions, Taper};

use super::length::{Length, SampleRate};
use super::preprocess::PreprocessOptions;
use super::windows::Windows;

const MAX_TAPER_WEIGHTS: usize = 100_000;
/// Larger weights could overflow their sum.
const MAX_TAPER_WEIGHT: f64 = 1e100;
/// The first and last Hann weights are zero, so a shorter window has fewer than two samples left.
const MIN_HANN_FRAMES: u64 = 4;
const TAPER_HELP: &str = "--taper is hann, hamming, gaussian, or a list or a file of weights";

/// A measure and its options, with lengths as the user gave them.
pub type MeasureOptions = corral_measures::MeasureOptions<Length>;

/// Parses the value of `--taper`: a name, a list of weights, or the path of a file of weights.
pub fn parse_taper(text: &str) -> Result<Taper> {
    if let Ok(named_taper) = serde_json::from_value(text.to_lowercase().into()) {
        return Ok(named_taper);
    }
    let starts_with_number = text.starts_with(|c: char| c.is_ascii_digit() || c == '.');
    let weights = if starts_with_number && !Path::new(text).exists() {
        parse_weights(text)?
    } else {
        let contents = table::read_text(text.as_ref())
            .map_err(|error| UsageError(format!("{error:#}\n  help: {TAPER_HELP}")))?;
        parse_weights(&contents)?
    };
    let positive_count = weights.iter().filter(|&&weight| weight > 0.0).count();
    if positive_count < 2 {
        bail_usage!(
            "--taper needs at least two weights above 0, but has {positive_count}\n  help: {TAPER_HELP}"
        );
    }
    Ok(Taper::Weights(weights))
}

/// Parses a table of weights in row-major order, skipping any header rows.
fn parse_weights(text: &str) -> Result<Vec<f64>> {
    let rows = table::parse_rows(text)
        .skip_while(|(_, cells)| cells.iter().all(|cell| cell.parse::<f64>().is_err()));
    let mut weights = Vec::new();
    for (line_number, cells) in rows {
        for cell in cells.into_iter().filter(|cell| !cell.is_empty()) {
            match cell.parse() {
                Ok(weight) if (0.0..MAX_TAPER_WEIGHT).contains(&weight) => weights.push(weight),
                _ => bail_usage!(
                    "line {line_number} of --taper has {cell:?}, but a weight must be a non-negative number"
                ),
            }
        }
        if weights.len() > MAX_TAPER_WEIGHTS {
            bail_usage!(
                "--taper has over {} weights",
                format_thousands(MAX_TAPER_WEIGHTS as u64)
            );
        }
    }
    Ok(weights)
}

/// Rejects the combinations of options that are invalid for any input.
pub(super) fn check_measure(
    options: &MeasureOptions,
    preprocess: &PreprocessOptions,
) -> Result<()> {
    options.check_compatibility()?;
    if let Some(factor) = preprocess.decimate
        && options.uses_spikes()
    {
        bail_usage!(
            "spikes cannot be detected after --decimate {factor}, and --measure {} needs them",
            options.kind
        );
    }
    if options.reads_spike_times() && preprocess.is_enabled() {
        bail_usage!(
            "spike times cannot be filtered\n  help: to detect spikes in a signal, add --spike-threshold 5"
        );
    }
    if let Some(reference) = preprocess.reference {
        options.kind.check_reference(reference, options.shrinkage)?;
    }
    Ok(())
}

/// Converts the lengths in `options` to frames, and checks that they fit `windows`.
pub(super) fn resolve_measure(
    options: &MeasureOptions,
    sample_rate: SampleRate,
    windows: &Windows,
    channel_count: usize,
    decimation: u64,
) -> Result<ResolvedMeasure> {
    // Rounds down to a multiple of the decimation, but never from a positive length to zero.
    let resolve_length = |length: Length, flag: &str| -> Result<u64> {
        let frames = sample_rate.to_frames(length, flag)?;
        let is_zero = length == Length::Samples(0) || length == Length::Time { seconds: 0.0 };
        if frames < decimation && !is_zero {
            bail_usage!(
                "{flag} must be at least one sample, which is {}, but it is {}",
                sample_rate.format_frames(decimation),
                sample_rate.format_frames(frames)
            );
        }
        Ok(frames - frames % decimation)
    };
    let width = options.kind.width_option().map(|option| {
        let default = Length::Time {
            seconds: option.default_seconds,
        };
        resolve_length(options.width.unwrap_or(default), option.flag)
    });
    let max_lag = options.max_lag.map(|lag| resolve_length(lag, "--max-lag"));
    let epoch = options
        .spectral
        .epoch
        .map(|epoch| resolve_length(epoch, "--epoch"));
    let mut measure = ResolvedMeasure {
        kind: options.kind,
        shrinkage: options.shrinkage,
        width: width.transpose()?,
        max_lag: max_lag.transpose()?,
        taper: options.taper.clone(),
        fisher_z: options.fisher_z,
        sign: options.sign,
        surrogate_count: options.surrogate_count,
        surrogate_method: options.surrogate_method,
        pools_surrogates: options.pools_surrogates,
        seed: options.seed,
        spike_threshold: options.spike_threshold,
        spikes: options.spikes,
        spectral: SpectralOptions {
            band: options.spectral.band.clone(),
            epoch: epoch.transpose()?,
            multitaper_hz: options.spectral.multitaper_hz,
            keeps_spectra: options.spectral.keeps_spectra,
        },
    };
    check_windows(&measure, sample_rate, windows, channel_count, decimation)?;
    if let Some(lag) = measure.max_lag {
        let step_frames = measure.get_lag_step(decimation);
        measure.max_lag = Some(resolve_max_lag(lag, step_frames, sample_rate, windows)?);
    }
    Ok(measure)
}

/// Rounds `lag` down to a multiple of `step_frames`, and checks that it fits `windows`.
fn resolve_max_lag(
    lag: u64,
    step_frames: u64,
    sample_rate: SampleRate,
    windows: &Windows,
) -> Result<u64> {
    let lag_text = sample_rate.format_frames(lag);
    if (1..step_frames).contains(&lag) {
        bail_usage!(
            "--max-lag must be at least one --bin, which is {}, but it is {lag_text}",
            sample_rate.format_frames(step_frames)
        );
    }
    if lag / step_frames > (windows.min_length() / step_frames).saturating_sub(2) {
        bail_usage!(
            "a lag of {lag_text} leaves no overlap in a window of {}\n  help: give a shorter --max-lag",
            sample_rate.format_frames(windows.min_length())
        );
    }
    if lag > i32::MAX as u64 {
        bail_usage!(
            "a --max-lag of {lag_text} does not fit the int32 of lags.npy\n  \
             help: spike times without a rate are in nanoseconds, so give one, such as --rate 25000"
        );
    }
    Ok(lag - lag % step_frames)
}

fn check_windows(
    measure: &ResolvedMeasure,
    sample_rate: SampleRate,
    windows: &Windows,
    channel_count: usize,
    decimation: u64,
) -> Result<()> {
    let min_decimated_frames = windows.min_length() / decimation;
    let max_frames = windows.longest_windowing().length();
    let shortest_window = sample_rate.format_frames(windows.min_length());

    let value_count = measure.count_summed_values(max_frames);
    if value_count > Windowing::MAX_LENGTH {
        bail_usage!(
            "a window would have {} values of each channel, over the limit of {}",
            format_thousands(value_count),
            format_thousands(Windowing::MAX_LENGTH)
        );
    }
    measure.check_window(min_decimated_frames, channel_count, &|frames| {
        sample_rate.format_frames(frames)
    })?;
    match &measure.taper {
        Some(Taper::Hann) if min_decimated_frames < MIN_HANN_FRAMES => {
            bail_usage!("--taper hann leaves fewer than 2 samples of a window of {shortest_window}")
        }
        Some(Taper::Weights(weights)) => {
            let weight_count = weights.len() as u64;
            for frame_count in [min_decimated_frames, max_frames.div_ceil(decimation)] {
                if frame_count != weight_count {
                    bail_usage!(
                        "--taper has {}, and every window must have as many samples, but one has {frame_count}",
                        format_count(weight_count, "weight")
                    );
                }
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Returns the measure's line of the summary, or `None` for plain Pearson correlation.
pub(super) fn describe_measure(
    measure: &ResolvedMeasure,
    sample_rate: SampleRate,
) -> Option<String> {
    measure.describe(&|frames| sample_rate.format_frames(frames))
}
