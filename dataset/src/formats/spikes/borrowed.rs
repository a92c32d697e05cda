//! Spike times of the calling program: trains with their metadata, or a table.

use anyhow::{Result, ensure};

use super::plate_cache::select_stream;
use super::table::{StatedUnit, choose_time_unit, find_columns, parse_spike_table};
use crate::borrowed::{BorrowedInput, BorrowedSpikes, BorrowedTable};
use crate::formats::candidate::Candidate;
use crate::read_options::ReadOptions;
use crate::segment::split_at_gaps;
use crate::spike_file::{SpikeFile, SpikeGroup, find_extent};

/// A frame index that is in no segment.
const OUTSIDE_FRAME: f64 = -1.0;

/// Returns whether the headings are those of a table with one row for each spike.
pub fn is_spike_table(table: &BorrowedTable) -> bool {
    let headings: Vec<&str> = table
        .columns
        .iter()
        .map(|column| &*column.heading)
        .collect();
    find_columns(&headings).is_some()
}

/// Returns `None` if `input` is a signal.
pub fn read_borrowed_spikes(file: &Candidate, input: &BorrowedInput) -> Result<Option<SpikeFile>> {
    match input {
        BorrowedInput::Table(table) => {
            let options = ReadOptions {
                header_lines: Some(1),
                ..file.options.clone()
            };
            select_stream(file, parse_spike_table(&table.format_csv()?, &options)?).map(Some)
        }
        BorrowedInput::Spikes(spikes) => read_trains(file.options, spikes).map(Some),
        BorrowedInput::Array(_) | BorrowedInput::Signal(_) => Ok(None),
    }
}

fn read_trains(options: &ReadOptions, spikes: &BorrowedSpikes) -> Result<SpikeFile> {
    let metadata = &spikes.metadata;
    let mut file = SpikeFile {
        channels: metadata.create_channels(),
        sample_rate: metadata.sample_rate,
        events: metadata.create_events(),
        trial_extents: Vec::new(),
        y_points_up: true,
        ..SpikeFile::new(Vec::new(), spikes.time_unit)
    };
    for (trial_index, trial) in spikes.trials.iter().enumerate() {
        ensure!(
            trial.trains.len() == file.channels.len(),
            "trial {trial_index} has {} trains, but there are {} channels",
            trial.trains.len(),
            file.channels.len()
        );
        for (column, times) in trial.trains.iter().enumerate() {
            file.groups.push(SpikeGroup {
                column,
                trial: trial_index,
                times: times.clone(),
            });
        }
        let times = trial.trains.iter().flatten().copied();
        file.trial_extents.push(find_extent(times));
    }
    if file.time_unit.is_none() {
        let trains = file.groups.iter_mut().map(|group| &mut group.times);
        file.time_unit = choose_time_unit(
            trains,
            StatedUnit::None,
            options.time_unit,
            &mut file.findings,
        )?;
    }
    if metadata.segments.is_empty() {
        let intervals = spikes.trials.iter().map(|trial| trial.observed_interval);
        file.trial_intervals = intervals
            .map(|bounds| bounds.map(|[start, end]| start..end))
            .collect();
    } else {
        join_segments(&mut file, spikes)?;
    }
    Ok(file)
}

/// Converts frame indices within each trial's segment to indices within the whole signal.
fn join_segments(file: &mut SpikeFile, spikes: &BorrowedSpikes) -> Result<()> {
    let segments = &spikes.metadata.segments;
    ensure!(
        segments.len() == spikes.trials.len(),
        "it has spikes for {} segments, but its recording has {}",
        spikes.trials.len(),
        segments.len()
    );
    let mut first_frame = 0.0;
    for (groups, segment) in file
        .groups
        .chunk_by_mut(|left, right| left.trial == right.trial)
        .zip(segments)
    {
        let frames = 0.0..segment.frame_count as f64;
        for group in groups {
            group.trial = 0;
            for (index, frame) in (0..).zip(&mut group.times) {
                // Equal values would be counted as one repeated spike.
                let outside_frame = OUTSIDE_FRAME - f64::from(index);
                *frame = if frames.contains(frame) {
                    first_frame + *frame
                } else {
                    outside_frame
                };
            }
        }
        first_frame += frames.end;
    }
    let timing = spikes.metadata.compute_timing()?;
    file.signal_segments = Some(split_at_gaps(
        timing.frame_count,
        timing.start_seconds,
        &timing.segment_starts,
    ));
    Ok(())
}
