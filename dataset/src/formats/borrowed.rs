//! An array, a table or a signal of the calling program.

use anyhow::{Context, Result, ensure};
use corral_common::bail_usage;

use super::candidate::{Candidate, Format};
use super::channel_types::classify_channel;
use super::electrode_table::classify_electrodes;
use super::spike_data_error::SpikeDataError;
use super::spikes::is_spike_table;
use super::text::{apply_time_coordinate, read_borrowed_table};
use crate::borrowed::{BorrowedArray, BorrowedInput, BorrowedSignal, Metadata};
use crate::channel::Channel;
use crate::stream::Stream;

pub const FORMAT: Format = Format {
    name: "array",
    detect: |file| file.options.borrowed_input.is_some(),
    read: read_stream,
};

fn read_stream(file: &Candidate) -> Result<Stream> {
    let input = file.options.borrowed_input.as_ref();
    match input.context("no input was passed")? {
        BorrowedInput::Array(array) => read_array(file, array),
        BorrowedInput::Table(table) => {
            file.set_subformat_name(Some("table"));
            if is_spike_table(table) && !file.options.selects_channels() {
                return Err(SpikeDataError.into());
            }
            file.check_time_axis(&[0])?;
            read_borrowed_table(file, table)
        }
        BorrowedInput::Signal(signal) => {
            file.set_subformat_name(Some("signal"));
            file.check_time_axis(&[])?;
            read_signal(file, signal)
        }
        BorrowedInput::Spikes(_) => {
            file.set_subformat_name(Some("spike times"));
            Err(SpikeDataError.into())
        }
    }
}

/// Returns whether `--time-unit` applies to `input` as a signal.
pub fn has_time_column(input: &BorrowedInput) -> bool {
    match input {
        BorrowedInput::Table(_) => true,
        BorrowedInput::Signal(signal) => signal.time_coordinate.is_some(),
        BorrowedInput::Array(_) | BorrowedInput::Spikes(_) => false,
    }
}

fn read_array(file: &Candidate, array: &BorrowedArray) -> Result<Stream> {
    let is_time_first = file.is_time_first(array.shape[0] as u64, array.shape[1] as u64)?;
    let mut stream = Stream::new(array.create_table(if is_time_first { 0 } else { 1 })?);
    let channel_count = stream.table.layout().column_count;
    if let Some(labels) = &array.labels {
        if labels.len() != channel_count {
            bail_usage!(
                "there are {} labels for {channel_count} channels",
                labels.len()
            );
        }
        // The caller's labels are kept exactly; `Channel::new` would trim them.
        let create_channel = |(column, label): (usize, &String)| Channel {
            label: label.clone(),
            ..Channel::new(column, "")
        };
        stream.channels = Some(labels.iter().enumerate().map(create_channel).collect());
    }
    Ok(stream)
}

fn read_signal(file: &Candidate, signal: &BorrowedSignal) -> Result<Stream> {
    let metadata = &signal.metadata;
    let timing = metadata.compute_timing()?;
    let mut stream = Stream::new(signal.samples.create_table()?);
    let layout = stream.table.layout();
    ensure!(
        (layout.row_count, layout.column_count) == (timing.frame_count, metadata.channels.len()),
        "it has {} x {} samples, but describes {} frames and {} channels",
        layout.row_count,
        layout.column_count,
        timing.frame_count,
        metadata.channels.len()
    );
    stream.channels = Some(classify_channels(metadata)?);
    stream.y_points_up = true;
    stream.events = metadata.create_events();
    stream.sample_rate = timing.sample_rate;
    if let Some(coordinate) = &signal.time_coordinate {
        // An empty range splits a segment, and keeps its clock.
        let starts = timing.segment_starts.iter();
        stream.invalid_frames = starts.map(|start| start.frame..start.frame).collect();
        apply_time_coordinate(file, coordinate, &mut stream)?;
    } else {
        stream.start_seconds = timing.start_seconds;
        stream.segment_starts = timing.segment_starts;
    }
    Ok(stream)
}

fn classify_channels(metadata: &Metadata) -> Result<Vec<Channel>> {
    let mut channels = metadata.create_channels();
    classify_electrodes(&mut channels, &|names| {
        let cells = names.iter().find_map(|&name| metadata.properties.get(name));
        Ok(cells.cloned().unwrap_or_default())
    })?;
    for (channel, stated) in channels.iter_mut().zip(&metadata.channels) {
        if let Some(channel_type) = &stated.channel_type {
            channel.kind = classify_channel(&channel.label, channel_type);
        }
    }
    Ok(channels)
}
