//! `--across-trials`: makes one window of each condition and time, whose epochs are its trials.

use anyhow::Result;
use corral_common::bail_usage;
use corral_correlator::Windowing;
use corral_measures::SurrogateMethod;

use super::conditions::{ConditionRow, convert_offset, list_condition_rows};
use super::length::{Length, SampleRate};
use super::measure::MeasureOptions;
use super::windows::{TrialPosition, WindowSeries, Windows};

/// Replaces `windows` by one for each row of `conditions.csv`. Unless `measure` has an epoch's length,
/// each trial's window becomes one epoch.
pub fn pool_trials(
    windows: &mut Windows,
    measure: &mut MeasureOptions,
    sample_rate: SampleRate,
) -> Result<()> {
    if !windows.has_conditions() {
        bail_usage!("--across-trials requires --events, or --ranges with a column condition");
    }
    let rows = list_condition_rows(windows);
    let length = windows.longest_windowing().length();
    let epoch_frames = match measure.spectral.epoch {
        Some(epoch) => sample_rate.to_frames(epoch, "--epoch")?,
        None if windows.min_length() == length => length,
        None => bail_usage!(
            "--across-trials needs trials of one length, but they have from {} to {}\n  \
             help: give --event-span or --window, or cut them with --epoch",
            sample_rate.format_frames(windows.min_length()),
            sample_rate.format_frames(length)
        ),
    };
    measure.spectral.epoch = Some(Length::Samples(epoch_frames));
    // Random phases would make any two channels significant that are both locked to the event.
    if measure.surrogate_count > 0 && measure.surrogate_method == SurrogateMethod::Auto {
        // Shuffling would move an epoch to another time from the event, so a response would be lost.
        if length >= epoch_frames.saturating_mul(2) {
            bail_usage!(
                "--surrogates shuffles whole trials, but --epoch of {} cuts a trial of {} into several\n  \
                 help: omit --epoch, or give --surrogate-method shuffle if the events evoke no response",
                sample_rate.format_frames(epoch_frames),
                sample_rate.format_frames(length)
            );
        }
        measure.surrogate_method = SurrogateMethod::Shuffle;
    }
    let series = (0..)
        .zip(&rows)
        .map(|(index, row)| pool_row(windows, row, index));
    windows.replace_series(series.collect());
    Ok(())
}

/// Returns the series whose only window, `index`, pools the windows of `row`. It has the frames of the
/// first of them.
fn pool_row(windows: &Windows, row: &ConditionRow, index: u64) -> WindowSeries {
    let pooled_trials = row.windows.iter().filter_map(|&window| {
        let trial = windows.find_series(window).trial.as_ref()?;
        Some((trial.event, windows.window_span(window)))
    });
    let pooled_trials = Vec::from_iter(pooled_trials);
    let (event, first_span) = pooled_trials[0].clone();
    let length = first_span.frame_count();
    WindowSeries {
        segment: windows.find_series(row.windows[0]).segment.clone(),
        start_frame: first_span.frames.start,
        windowing: Windowing::new(length, length, length).expect("a window of that length exists"),
        first_window: index,
        label: None,
        trial: Some(TrialPosition {
            event,
            condition: row.condition.clone(),
            start_offset: row.offset,
            pooled_trials,
        }),
    }
}

/// Names the pooled window that has the fewest epochs of `epoch_frames`, if windows pool trials.
pub fn describe_sparsest_condition(
    windows: &Windows,
    epoch_frames: u64,
    sample_rate: SampleRate,
) -> Option<String> {
    let count_epochs = |trial: &&TrialPosition| -> u64 {
        let trials = trial.pooled_trials.iter();
        trials
            .map(|(_, span)| span.frame_count() / epoch_frames)
            .sum()
    };
    let trials = windows
        .series()
        .iter()
        .filter_map(|series| series.trial.as_ref());
    let trial = trials
        .filter(|trial| trial.is_pooled())
        .min_by_key(count_epochs)?;
    let seconds = convert_offset(trial.start_offset, sample_rate.0)?;
    Some(format!(
        "the condition {:?} at {seconds} s",
        trial.condition
    ))
}
