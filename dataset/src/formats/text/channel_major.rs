//! Reads a table in which each row is a channel, optionally starting with its label.

use anyhow::{Result, ensure};
use corral_common::bail_usage;

use super::headings::is_label_heading;
use super::rows::TextRows;
use super::schema::{TextSchema, decode_cell};
use super::units::find_channel_unit;
use crate::channel::Channel;
use crate::dataset::Dataset;
use crate::formats::candidate::Candidate;
use crate::storage::{ColumnSelection, SampleOrder, StoredArray, TableLayout};
use crate::stream::Stream;

/// The table is held in memory.
const MAX_TABLE_BYTES: u64 = 512 << 20;

pub fn read_channels(file: &Candidate, schema: &TextSchema, rows: TextRows) -> Result<Stream> {
    if file.options.time_unit.is_some() {
        bail_usage!(
            "--time-unit needs a time column, but with --time-axis 1 each column is a sample\n  help: give --rate instead"
        );
    }
    ensure!(
        rows.source.size() <= MAX_TABLE_BYTES,
        "it has a channel in each row, and is over 512 MiB\n  help: save it as .npy"
    );
    let has_labels = !schema.is_numeric[0] || schema.get_heading(0).is_some_and(is_label_heading);
    let mut channels = Vec::new();
    let row_index = rows.scan_rows(|row, _| {
        let index = channels.len();
        let label = match schema.dialect.find_cell(row, 0) {
            Some(cell) if has_labels => decode_cell(cell),
            _ => index.to_string(),
        };
        let unit = find_channel_unit(&label, "").unwrap_or_default();
        channels.push(Channel::new(index, &label).with_calibration(1.0, 0.0, unit));
        Ok(())
    })?;
    let mut requires_number = schema.is_numeric.clone();
    requires_number[0] &= !has_labels;
    let sample_columns: Vec<usize> = (0..schema.column_count())
        .filter(|&column| requires_number[column])
        .collect();
    let table = rows.into_table(row_index, requires_number);

    let encoding = table.layout().encoding;
    let selection = ColumnSelection::from_columns(table, sample_columns.into_iter());
    let channel_count = channels.len();
    let frame_count = selection.shape().column_count as u64;
    ensure!(
        frame_count > 0 && frame_count * channel_count as u64 <= MAX_TABLE_BYTES,
        "its rows are not alike: it would have {channel_count} channels of {frame_count} samples"
    );
    let mut bytes = vec![0; channel_count * selection.shape().row_bytes()];
    selection.read_rows(0..channel_count as u64, &mut bytes)?;
    let layout = TableLayout {
        row_count: frame_count,
        column_count: channel_count,
        encoding,
    };
    let table = StoredArray::from_bytes(bytes, layout, SampleOrder::ChannelMajor).into_table()?;
    Ok(Stream {
        channels: Some(channels),
        sample_rate: schema.stated_rate,
        ..Stream::new(table)
    })
}
