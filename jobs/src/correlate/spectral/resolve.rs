//! Applies the defaults of the spectral options, and checks them against the recording and the windows.

use std::ops::Range;

use anyhow::Result;
use corral_common::{bail_usage, format_count, format_thousands};
use corral_measures::{FrequencyBand, ResolvedMeasure, SurrogateMethod};
use corral_spectral::{EpochTaper, Estimator};

use crate::correlate::across_trials::describe_sparsest_condition;
use crate::correlate::length::{Length, SampleRate};
use crate::correlate::measure::MeasureOptions;
use crate::correlate::preprocess::PreprocessOptions;
use crate::correlate::spectral_plan::SpectralPlan;
use crate::correlate::windows::Windows;

/// An epoch should hold this many cycles of the lowest frequency.
pub const MIN_CYCLES: f64 = 5.0;
/// A value this close to a whole number of bins or frames differs from it only by rounding.
pub const ROUNDING_TOLERANCE: f64 = 1e-7;
/// The first and last Hann weights are zero, and a correlation needs more than two samples.
const MIN_EPOCH_FRAMES: u64 = 4;
/// Limits the tapers' weights to 512 MiB.
const MAX_TAPER_WEIGHTS: u64 = 1 << 26;
/// Fewer epochs or phase steps have so few orders that over 1% of them leave a pair aligned.
const MIN_PERMUTED_COUNT: u64 = 5;

/// Makes the band of an envelope measure the filter's. For a measure of spectra, stores the epoch's
/// length in samples, so that every band has the same. `bands` are all of them if there are several.
pub fn resolve_spectral_settings(
    measure: &mut MeasureOptions,
    preprocess: &mut PreprocessOptions,
    bands: &[FrequencyBand],
    sample_rate: SampleRate,
) -> Result<()> {
    let Some(band) = &measure.spectral.band else {
        return Ok(());
    };
    let Some(rate) = sample_rate.0 else {
        bail_usage!(
            "--frequencies {band} needs the sampling rate, which is not known\n  help: give --rate in Hz"
        );
    };
    let decimation = preprocess.decimate.unwrap_or(1);
    let bands = list_bands(band, bands);
    for band in bands {
        check_nyquist_frequency(band, rate, decimation)?;
    }
    if measure.kind.uses_envelopes() {
        preprocess.highpass = Some(band.low_hz);
        preprocess.lowpass = Some(band.high_hz);
        return Ok(());
    }
    let epoch_frames = match measure.spectral.epoch {
        Some(length) => sample_rate.to_frames(length, "--epoch")?,
        None => choose_epoch_frames(bands, rate / decimation as f64).saturating_mul(decimation),
    };
    measure.spectral.epoch = Some(Length::Samples(epoch_frames));
    Ok(())
}

fn list_bands<'a>(band: &'a FrequencyBand, bands: &'a [FrequencyBand]) -> &'a [FrequencyBand] {
    if bands.is_empty() {
        std::slice::from_ref(band)
    } else {
        bands
    }
}

fn check_nyquist_frequency(band: &FrequencyBand, rate: f64, decimation: u64) -> Result<()> {
    let nyquist_hz = rate / decimation as f64 / 2.0;
    if band.high_hz > nyquist_hz * (1.0 + ROUNDING_TOLERANCE) {
        let qualifier = match decimation {
            1 => String::new(),
            _ => format!(" after --decimate {decimation}"),
        };
        bail_usage!(
            "--frequencies {band} goes above {nyquist_hz} Hz, which is half the sampling rate{qualifier}\n  \
             help: give a lower band"
        );
    }
    Ok(())
}

/// Returns the frames in the shortest of 0.5 s, 1 s, 2 s, 5 s and so on that holds [`MIN_CYCLES`] of
/// every band, and has a bin in each. A round duration puts the bins at round frequencies.
fn choose_epoch_frames(bands: &[FrequencyBand], rate: f64) -> u64 {
    /// The number of durations that are tried.
    const MAX_CANDIDATES: usize = 6;
    let low_hz = bands.iter().map(|band| band.low_hz).fold(rate, f64::min);
    let min_seconds = MIN_CYCLES / low_hz * (1.0 - ROUNDING_TOLERANCE);
    let exponents = libm::floor(libm::log10(min_seconds)) as i32..;
    let durations = exponents.flat_map(|exponent| {
        [1.0, 2.0, 5.0].map(|mantissa| mantissa * libm::exp10(exponent.into()))
    });
    let candidates: Vec<u64> = durations
        .filter(|&seconds| seconds >= min_seconds)
        .take(MAX_CANDIDATES)
        .map(|seconds| (seconds * rate - ROUNDING_TOLERANCE).ceil() as u64)
        .collect();
    let has_bins = |&frame_count: &u64| {
        let bin_hz = rate / frame_count as f64;
        bands.iter().all(|band| !find_bins(band, bin_hz).is_empty())
    };
    let suitable = candidates.iter().copied().find(has_bins);
    suitable.unwrap_or(candidates[0])
}

/// Returns the bins within `band`, both ends included. Bin 0 holds only the mean, which is removed.
fn find_bins(band: &FrequencyBand, bin_hz: f64) -> Range<usize> {
    let first = (band.low_hz / bin_hz - ROUNDING_TOLERANCE).ceil().max(1.0);
    let end = (band.high_hz / bin_hz + ROUNDING_TOLERANCE).floor() + 1.0;
    first as usize..end as usize
}

/// Checks the epochs of `measure` against `windows`, and returns the plan if the measure compares
/// spectra. `bands` are all bands if there are several.
pub fn build_spectral_plan(
    measure: &ResolvedMeasure,
    bands: &[FrequencyBand],
    windows: &Windows,
    sample_rate: SampleRate,
    decimation: u64,
) -> Result<Option<SpectralPlan>> {
    let Some(epoch_frames) = measure.spectral.epoch else {
        return Ok(None);
    };
    let epoch = sample_rate.format_frames(epoch_frames);
    if epoch_frames / decimation < MIN_EPOCH_FRAMES {
        bail_usage!(
            "--epoch is {epoch}, but it must be at least {}\n  help: give seconds with their unit, such as 2s",
            sample_rate.format_frames(MIN_EPOCH_FRAMES * decimation)
        );
    }
    let epoch_counts = count_window_epochs(windows, epoch_frames);
    let check_epoch_count = |required_count: u64, requirer: &str| {
        if epoch_counts[0] < required_count {
            if let Some(condition) = describe_sparsest_condition(windows, epoch_frames, sample_rate)
            {
                bail_usage!(
                    "{condition} has {} of {epoch}, and {requirer} needs at least {required_count}\n  \
                     help: select only conditions with more trials, or give a shorter --epoch",
                    format_count(epoch_counts[0], "epoch")
                );
            }
            let remedy = if windows.has_conditions() && measure.kind.get_estimator().is_some() {
                "--across-trials, longer trials"
            } else {
                "a longer --window"
            };
            bail_usage!(
                "a window of {} holds {} of {epoch}, and {requirer} needs at least {required_count}\n  \
                 help: give {remedy} or a shorter --epoch",
                sample_rate.format_frames(windows.min_length()),
                format_count(epoch_counts[0], "epoch")
            );
        }
        anyhow::Ok(())
    };
    let measure_flag = format!("--measure {}", measure.kind);
    let (Some(estimator), Some(band), Some(rate)) = (
        measure.kind.get_estimator(),
        &measure.spectral.band,
        sample_rate.0,
    ) else {
        check_epoch_count(1, &measure_flag)?;
        return Ok(None);
    };
    let may_use_one_epoch = estimator.pools_tapers() && measure.spectral.multitaper_hz.is_some();
    check_epoch_count(if may_use_one_epoch { 1 } else { 2 }, &measure_flag)?;

    let bands = list_bands(band, bands);
    let mut plan = SpectralPlan {
        epoch_frames,
        transform_frames: (epoch_frames / decimation) as usize,
        sample_rate: rate,
        taper: EpochTaper::Hann,
        bands: Vec::new(),
        band_index: bands.iter().position(|other| other == band).unwrap_or(0),
        epoch_counts,
    };
    for band in bands {
        plan.bands.push(resolve_bins(band, &plan, &epoch)?);
    }
    if let Some(bandwidth_hz) = measure.spectral.multitaper_hz {
        plan.taper = resolve_slepian_taper(bandwidth_hz, &plan, decimation, &epoch)?;
    }
    if count_observations(&plan, estimator) < 2 {
        check_epoch_count(2, &format!("{measure_flag} with one taper"))?;
    }
    if measure.surrogate_method == SurrogateMethod::Shuffle {
        check_epoch_count(MIN_PERMUTED_COUNT, "--surrogate-method shuffle")?;
    } else if measure.surrogate_count > 0 {
        check_epoch_count(2, "--surrogates")?;
    }
    if measure.permutes_phase_steps() {
        check_epoch_count(
            MIN_PERMUTED_COUNT + 1,
            "--surrogates without --surrogate-method phase",
        )?;
    }
    Ok(Some(plan))
}

/// Returns the fewest independent cross-spectra from which any window is estimated.
pub fn count_observations(plan: &SpectralPlan, estimator: Estimator) -> u64 {
    if estimator.pools_tapers() {
        plan.epoch_counts[0] * plan.taper.count_tapers() as u64
    } else {
        plan.epoch_counts[0]
    }
}

/// Returns the fewest and the most epochs of any window. The windows of a series have equally many.
fn count_window_epochs(windows: &Windows, epoch_frames: u64) -> [u64; 2] {
    let mut counts = [u64::MAX, 0];
    for series in windows.series() {
        let spans = windows.list_window_spans(series.first_window).into_iter();
        let count = spans.map(|span| span.frame_count() / epoch_frames).sum();
        counts = [counts[0].min(count), counts[1].max(count)];
    }
    counts
}

/// Returns the bins of `band`, or an error if it has none. `epoch` describes the epoch's length.
fn resolve_bins(band: &FrequencyBand, plan: &SpectralPlan, epoch: &str) -> Result<Range<usize>> {
    let bin_hz = plan.compute_frequency(1);
    let mut bins = find_bins(band, bin_hz);
    bins.end = bins.end.min(plan.transform_frames / 2 + 1);
    if bins.is_empty() {
        bail_usage!(
            "--frequencies {band} has no frequency bin: an epoch of {epoch} has one every {} Hz\n  \
             help: give a wider band or a longer --epoch",
            bin_hz as f32
        );
    }
    Ok(bins)
}

fn resolve_slepian_taper(
    bandwidth_hz: f64,
    plan: &SpectralPlan,
    decimation: u64,
    epoch: &str,
) -> Result<EpochTaper> {
    let frame_count = plan.transform_frames;
    let rate = plan.sample_rate / decimation as f64;
    // MNE's order of operations, so that a whole number of bins is rounded as it is there.
    let time_bandwidth = bandwidth_hz * frame_count as f64 / (2.0 * rate);
    if time_bandwidth < 0.5 - ROUNDING_TOLERANCE {
        bail_usage!(
            "--multitaper {bandwidth_hz} is narrower than one frequency bin, which is {} Hz in an epoch of {epoch}\n  \
             help: give a wider --multitaper or a longer --epoch",
            plan.compute_frequency(1) as f32
        );
    }
    if bandwidth_hz >= rate / 2.0 {
        bail_usage!(
            "--multitaper {bandwidth_hz} must be below {} Hz, which is half the sampling rate",
            rate / 2.0
        );
    }
    let taper_count = (2.0 * time_bandwidth) as u64;
    if taper_count.saturating_mul(frame_count as u64) > MAX_TAPER_WEIGHTS {
        bail_usage!(
            "--multitaper {bandwidth_hz} would need {} tapers for an epoch of {epoch}, which is over {} weights\n  \
             help: give a narrower --multitaper, a shorter --epoch, or --decimate",
            format_thousands(taper_count),
            format_thousands(MAX_TAPER_WEIGHTS)
        );
    }
    Ok(EpochTaper::select_slepian(frame_count, time_bandwidth))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_band(low_hz: f64, high_hz: f64) -> FrequencyBand {
        FrequencyBand {
            name: None,
            low_hz,
            high_hz,
        }
    }

    #[test]
    fn default_epoch_is_the_shortest_round_duration_with_five_cycles_and_a_bin() {
        for (low_hz, high_hz, rate, expected) in [
            (8.0, 13.0, 250.0, 250),
            (5.0, 8.0, 250.0, 250),
            (4.0, 8.0, 256.0, 512),
            (30.0, 45.0, 256.0, 52),
            (0.01, 0.1, 0.5, 250),
            (10.1, 10.3, 100.0, 500),
        ] {
            let bands = [create_band(low_hz, high_hz)];
            assert_eq!(choose_epoch_frames(&bands, rate), expected, "{}", bands[0]);
        }
    }

    #[test]
    fn band_includes_both_ends_despite_rounding() {
        assert_eq!(find_bins(&create_band(0.3, 0.7), 0.1), 3..8);
        assert_eq!(find_bins(&create_band(8.0, 13.0), 1.0 / 3.0), 24..40);
        assert_eq!(find_bins(&create_band(1e-12, 1.0), 1.0), 1..2);
    }
}
