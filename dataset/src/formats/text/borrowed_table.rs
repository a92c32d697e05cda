//! Applies the rules for the columns of a text table to the columns of the calling program.
//!
//! Only the first rows, and the columns of times, trials and markers, are formatted as text. The
//! samples are read in place.

use anyhow::{Context, Result, ensure};
use corral_common::bail_usage;

use super::clock::Clock;
use super::schema::TextSchema;
use super::time_major::FrameScanner;
use super::{MAX_SAMPLED_LINES, MIN_PREFIX_BYTES, MIN_SAMPLED_LINES};
use crate::borrowed::{BorrowedTable, ColumnValues, TimeCoordinate};
use crate::channel::Channel;
use crate::electrode_grid::assign_grid_positions;
use crate::formats::candidate::Candidate;
use crate::stream::Stream;

/// The typical length of a formatted float and its separator.
const BYTES_PER_CELL: usize = 20;
/// Trials that restart and jitter make the time decrease in at most one of this many rows.
const MIN_ROWS_PER_DECREASE: usize = 4;

/// Reads a table in which each row is a frame.
pub fn read_borrowed_table(file: &Candidate, table: &BorrowedTable) -> Result<Stream> {
    let samples = table.samples.as_ref();
    let samples = samples.context("it has no column of samples")?;
    let samples = samples.create_table()?;

    let lines = format_first_rows(table)?;
    let columns = table.columns.iter();
    let is_numeric = columns
        .clone()
        .map(|column| !matches!(column.values, ColumnValues::Text { .. }));
    let schema = TextSchema::from_columns(
        BorrowedTable::DIALECT,
        lines.iter().map(Vec::as_slice).collect(),
        columns.map(|column| column.heading.clone()).collect(),
        is_numeric.collect(),
    );
    let mut scanner = FrameScanner::new(file, &schema)?;
    if let Some(clock) = &scanner.clock {
        check_time_order(file, &schema, clock.column)?;
    }
    let scanned_columns = scanner.list_scanned_columns();
    if !scanned_columns.is_empty() {
        table.visit_rows(table.row_count, &scanned_columns, &mut |row, row_index| {
            scanner.add_row(row, row_index)
        })?;
    }
    let mut stream = scanner.into_stream(table.row_count, |_| samples)?;

    let mut channels = Vec::new();
    for channel in stream.channels.take().unwrap_or_default() {
        let column = &table.columns[channel.column];
        let label = column.heading.clone();
        match column.values {
            ColumnValues::Samples(column) => channels.push(Channel {
                column,
                label,
                ..channel
            }),
            _ => stream.excluded_channels.push(label),
        }
    }
    assign_grid_positions(&mut channels);
    stream.channels = Some(channels);
    Ok(stream)
}

/// Fails if the rows were shuffled, reversed or sorted by another column.
fn check_time_order(file: &Candidate, schema: &TextSchema, column: usize) -> Result<()> {
    let times = schema.sample_column(column);
    let decrease_count = times.array_windows().filter(|[a, b]| a > b).count();
    if MIN_ROWS_PER_DECREASE * decrease_count > times.len() {
        bail_usage!(
            "the rows of {} are not in order of time: {:?} decreases in {decrease_count} of the first {}\n  \
             help: sort them by time, or remove that column or index",
            file.path.display(),
            schema.get_heading(column).unwrap_or_default(),
            times.len()
        );
    }
    Ok(())
}

/// Formats about as many rows as are sampled from a file.
fn format_first_rows(table: &BorrowedTable) -> Result<Vec<Vec<u8>>> {
    let columns = Vec::from_iter(0..table.columns.len());
    let row_count = (MIN_PREFIX_BYTES as usize / (BYTES_PER_CELL * columns.len().max(1)))
        .clamp(MIN_SAMPLED_LINES, MAX_SAMPLED_LINES);
    let row_count = table.row_count.min(row_count as u64);
    let mut lines = Vec::new();
    table.visit_rows(row_count, &columns, &mut |row, _| {
        lines.push(row.to_vec());
        Ok(())
    })?;
    Ok(lines)
}

/// Sets the rate, the start time and the gaps of `stream`, whose rate is the stated one, if any.
pub fn apply_time_coordinate(
    file: &Candidate,
    coordinate: &TimeCoordinate,
    stream: &mut Stream,
) -> Result<()> {
    let frame_count = stream.table.layout().row_count;
    ensure!(
        coordinate.times.len() as u64 == frame_count,
        "it has {} times for {frame_count} samples",
        coordinate.times.len()
    );
    let first_row = format!("{:?}", coordinate.times[0]);
    let mut schema = TextSchema::from_columns(
        BorrowedTable::DIALECT,
        vec![first_row.as_bytes()],
        vec!["time".to_owned()],
        vec![true],
    );
    schema.units = vec![coordinate.unit.clone()];
    schema.stated_rate = stream.sample_rate;
    let mut clock = Clock::find_in_table(file, &schema)?.expect("the heading is that of a clock");
    for &time in &coordinate.times {
        clock.add_value(time)?;
    }
    clock.apply_timing(stream)
}
