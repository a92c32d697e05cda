//! What a run reports about its epochs and its frequency bins.

use anyhow::Result;
use corral_common::format_count;
use corral_coordinator::CommittedOutputs;
use corral_dataset::{Finding, FindingKind};
use corral_results::table::CsvWriter;
use corral_results::{FREQUENCIES_FILE, FREQUENCY_COLUMN};
use corral_spectral::EpochTaper;

use super::resolve::{MIN_CYCLES, ROUNDING_TOLERANCE, count_observations};
use crate::correlate::length::SampleRate;
use crate::correlate::spec::CorrelateSpec;

/// With fewer observations, independent channels have a coherence above 0.28 on average.
const MIN_RELIABLE_OBSERVATIONS: u64 = 10;

/// Returns the summary's lines on the epochs and the bins, if the measure has them.
pub fn describe_epochs(spec: &CorrelateSpec, sample_rate: SampleRate) -> Vec<String> {
    let Some(epoch_frames) = spec.measure.spectral.epoch else {
        return Vec::new();
    };
    let length = sample_rate.format_frames(epoch_frames);
    let Some(plan) = &spec.spectral else {
        return vec![format!(
            "each window's value is the mean over its epochs of {length}"
        )];
    };
    let count = match plan.epoch_counts {
        [min, max] if min == max => format_count(max, "epoch"),
        [min, max] => format!("{min} to {}", format_count(max, "epoch")),
    };
    let taper = match plan.taper {
        EpochTaper::Hann => "a Hann taper".to_owned(),
        EpochTaper::Slepian { taper_count, .. } => {
            format_count(taper_count as u64, "Slepian taper")
        }
    };
    let bins = plan.get_bins();
    let [first_hz, last_hz] =
        [bins.start, bins.end - 1].map(|bin| plan.compute_frequency(bin) as f32);
    let frequencies = match bins.len() {
        1 => format!("1 bin, at {first_hz} Hz"),
        count => format!(
            "the mean of {}, from {first_hz} to {last_hz} Hz",
            format_count(count as u64, "bin")
        ),
    };
    vec![
        format!("each window has {count} of {length}, with {taper}"),
        format!("frequencies: {frequencies}"),
    ]
}

/// Warns if the epochs are too short for the band, or too few for a reliable value.
pub fn list_epoch_findings(spec: &CorrelateSpec, sample_rate: SampleRate) -> Vec<Finding> {
    let (Some(plan), Some(estimator), Some(band)) = (
        &spec.spectral,
        spec.measure.kind.get_estimator(),
        &spec.measure.spectral.band,
    ) else {
        return Vec::new();
    };
    let mut messages = Vec::new();
    let cycle_count = band.low_hz / plan.compute_frequency(1);
    if cycle_count < MIN_CYCLES * (1.0 - 2.0 * ROUNDING_TOLERANCE) {
        messages.push(format!(
            "an epoch of {} holds fewer than {MIN_CYCLES} cycles of {} Hz: slower waves then leak into \
             the band; give a longer --epoch or a higher band",
            sample_rate.format_frames(plan.epoch_frames),
            band.low_hz
        ));
    }
    if count_observations(plan, estimator) < MIN_RELIABLE_OBSERVATIONS
        && spec.measure.surrogate_count == 0
    {
        messages.push(format!(
            "a window has only {}, so independent channels often have high values too: give a longer \
             --window or a shorter --epoch, or test with --surrogates",
            format_count(plan.epoch_counts[0], "epoch")
        ));
    }
    let create_finding = |message| Finding::new(FindingKind::ShortWindow, message);
    messages.into_iter().map(create_finding).collect()
}

/// Writes the frequency of each bin of `spectra.npy`, if the run has that file.
pub fn write_frequency_table(outputs: &CommittedOutputs, spec: &CorrelateSpec) -> Result<()> {
    let (Some(plan), true) = (&spec.spectral, spec.measure.spectral.keeps_spectra) else {
        return Ok(());
    };
    let mut table = CsvWriter::create(&outputs.result_path(FREQUENCIES_FILE), [FREQUENCY_COLUMN])?;
    for bin in plan.get_bins() {
        table.write_row([plan.compute_frequency(bin)])?;
    }
    table.flush()
}
