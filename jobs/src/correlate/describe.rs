//! The description of a job that `--dry-run` prints and that the run's summary starts with.
//!
//! The summary is stored in `run.json`, so its wording is part of the results.

use anyhow::Result;
use corral_common::{format_count, format_thousands};
use corral_coordinator::Summary;
use corral_dataset::{Finding, FindingKind, Recording};

use super::conditions::describe_conditions;
use super::drift::detect_drift;
use super::excluded_channels::describe_excluded_channels;
use super::layout::JobLayout;
use super::length::SampleRate;
use super::measure::describe_measure;
use super::settings::CorrelateSettings;
use super::significance::{describe_statistical_power, describe_surrogate_method};
use super::spec::CorrelateSpec;
use super::spectral::{describe_epochs, list_epoch_findings};
use super::time_span::describe_time_span;
use super::windows::Windows;

/// Describes the input, the windows, the measure and the networks, one line for each fact, and then
/// the findings that need no result.
pub fn describe_job(
    settings: &CorrelateSettings,
    recording: &Recording,
    layout: &JobLayout,
) -> Result<Summary> {
    let spec = &layout.spec;
    let windows = &layout.plan.windows;
    let sample_rate = SampleRate(recording.sample_rate);
    let mut lines = vec![describe_input(recording, spec)];
    lines.extend(describe_time_span(recording, &settings.source));
    lines.extend(describe_excluded_channels(
        &recording.info.excluded_channels,
    ));
    lines.extend(
        settings
            .conditioning
            .format_description(recording.sample_rate),
    );
    lines.extend(describe_conditions(windows));
    if let Some(cleaned) = &layout.cleaned {
        lines.extend_from_slice(&cleaned.plan.description);
    }
    lines.push(describe_windows(settings, windows, sample_rate));
    let gap_count = recording.info.segments.len() as u64 - 1;
    if gap_count > 0 {
        lines.push(format!(
            "the recording has {} in time, which no window crosses",
            format_count(gap_count, "gap")
        ));
    }
    // Windows that censoring leaves out have their own finding.
    if settings.ranges.is_none() && settings.events.is_none() && windows.findings.is_empty() {
        let unused_frames = recording.info.count_valid_frames() - windows.count_covered_frames();
        if unused_frames > 0 {
            let position = if gap_count == 0 { "the last " } else { "" };
            lines.push(format!(
                "unused: {position}{}, which no whole window covers",
                sample_rate.format_frames(unused_frames)
            ));
        }
    }
    lines.extend(describe_measure(&spec.measure, sample_rate));
    lines.extend(describe_epochs(spec, sample_rate));
    lines.extend(describe_surrogate_method(spec, windows, sample_rate));
    if let Some(tiling) = spec.tiling {
        lines.push(format!(
            "each matrix is made in {}, of up to {} channels a side",
            format_count(tiling.tile_count(), "tile"),
            format_thousands(tiling.block_channels as u64)
        ));
    }
    if let Some(network) = &spec.network {
        lines.push(network.format_description(spec.measure.quantity()));
    }

    let mut summary = Summary::from(lines);
    summary.add_findings(describe_statistical_power(spec, windows, sample_rate));
    summary.add_findings(recording.info.findings.clone());
    summary.add_findings(windows.findings.clone());
    summary.add_findings(
        settings
            .conditioning
            .describe_missing_spike_band(recording.sample_rate),
    );
    summary.add_findings(describe_short_window(settings, windows, sample_rate));
    summary.add_findings(list_epoch_findings(spec, sample_rate));
    if is_affected_by_drift(settings, spec) {
        summary.add_findings(detect_drift(recording, windows)?);
    }
    Ok(summary)
}

/// Returns whether a trend in the stored samples reaches the measure, and they can be read again.
fn is_affected_by_drift(settings: &CorrelateSettings, spec: &CorrelateSpec) -> bool {
    settings.conditioning.highpass.is_none()
        && !settings.cleaning.may_remove_drift()
        && settings.conditioning.reference.is_none()
        && !spec.measure.uses_spikes()
        && spec.spectral.is_none()
        && !settings.follows_pipe()
}

/// Warns if a window is shorter than one cycle of the lowest frequency that a filter names.
fn describe_short_window(
    settings: &CorrelateSettings,
    windows: &Windows,
    sample_rate: SampleRate,
) -> Option<Finding> {
    let hertz = settings
        .conditioning
        .highpass
        .or(settings.conditioning.lowpass)?;
    let cycle_frames = (sample_rate.0? / hertz).round() as u64;
    if windows.min_length() >= cycle_frames {
        return None;
    }
    let message = format!(
        "a window of {} is shorter than one cycle of {hertz} Hz, which is {}: \
         slow waves then raise |r|; give a longer --window or a higher frequency",
        sample_rate.format_frames(windows.min_length()),
        sample_rate.format_frames(cycle_frames)
    );
    Some(Finding::new(FindingKind::ShortWindow, message))
}

fn describe_input(recording: &Recording, spec: &CorrelateSpec) -> String {
    let channels = format_count(spec.channel_count as u64, "channel");
    let sample_rate = SampleRate(recording.sample_rate);
    if spec.measure.reads_spike_times() {
        let duration = sample_rate.format_frames(recording.info.count_valid_frames());
        format!(
            "{channels} x {duration}, with {}",
            format_count(spec.shape.row_count, "spike")
        )
    } else {
        let duration = sample_rate.format_frames(recording.frame_count());
        format!(
            "{channels} x {duration} of {}",
            recording.dataset.shape().dtype
        )
    }
}

/// Returns the summary's line on the number and the length of the windows.
pub fn describe_windows(
    settings: &CorrelateSettings,
    windows: &Windows,
    sample_rate: SampleRate,
) -> String {
    let windowing = windows.longest_windowing();
    let count = format_count(windows.window_count(), "window");
    let length = sample_rate.format_frames(windowing.length());
    if settings.across_trials {
        format!("{count}, one for each condition and time")
    } else if windows.window_count() == 1 {
        format!("{count} of {length}")
    } else if settings.window.is_some() {
        format!(
            "{count} of {length}, one every {}",
            sample_rate.format_frames(windowing.step())
        )
    } else if settings.events.is_some() {
        let qualifier = if windows.min_length() < windowing.length() {
            "up to "
        } else {
            ""
        };
        format!("{count} of {qualifier}{length}, one for each trial")
    } else if settings.ranges.is_some() {
        format!("{count} of up to {length}, one for each range")
    } else {
        format!("{count} of up to {length}, one for each segment")
    }
}
