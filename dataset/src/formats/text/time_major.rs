//! Reads a table in which each row is a frame.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, ensure};
use corral_common::bail_usage;

use super::clock::Clock;
use super::columns::MIN_ROWS_FOR_ASCENDING_CHECK;
use super::markers::MarkerColumn;
use super::rows::TextRows;
use super::schema::TextSchema;
use super::units::find_channel_unit;
use crate::channel::{Channel, ChannelKind};
use crate::finding::FindingKind;
use crate::formats::candidate::Candidate;
use crate::storage::Table;
use crate::stream::Stream;
use crate::timeline::{SegmentStart, push_segment_start};

pub fn read_frames(file: &Candidate, schema: &TextSchema, mut rows: TextRows) -> Result<Stream> {
    let mut scanner = FrameScanner::new(file, schema)?;
    // A missing frame would still have its time or its index, so an empty row there is a spacer.
    let is_counter = |channel: &Channel| channel.kind == ChannelKind::Counter;
    if scanner.clock.is_none() && !scanner.channels.iter().any(is_counter) {
        rows.empty_row_cell_count = Some(schema.column_count());
    }
    let index = rows.scan_rows(|row, row_index| scanner.add_row(row, row_index))?;
    scanner.into_stream(index.row_count, |requires_number| {
        rows.into_table(index, requires_number)
    })
}

/// Collects the times, the trials and the markers from every row of a table.
pub struct FrameScanner<'a> {
    file: &'a Candidate<'a>,
    schema: &'a TextSchema<'a>,
    channels: Vec<Channel>,
    pub clock: Option<Clock<'a>>,
    marker_columns: Vec<MarkerColumn>,
    /// Each column of trials or runs, with its latest name.
    segment_columns: Vec<(usize, Vec<u8>)>,
    /// The rows in which one of those names changes.
    named_starts: Vec<SegmentStart>,
}

impl<'a> FrameScanner<'a> {
    pub fn new(file: &'a Candidate<'a>, schema: &'a TextSchema<'a>) -> Result<Self> {
        let channels = list_channels(schema);
        check_first_column(file, schema, &channels)?;
        Ok(Self {
            file,
            schema,
            channels,
            clock: Clock::find_in_table(file, schema)?,
            marker_columns: MarkerColumn::find_all(schema),
            segment_columns: (0..schema.column_count())
                .filter(|&column| schema.is_segment_column(column))
                .map(|column| (column, Vec::new()))
                .collect(),
            named_starts: Vec::new(),
        })
    }

    /// Returns the columns that [`add_row`](Self::add_row) reads, in ascending order.
    pub fn list_scanned_columns(&self) -> Vec<usize> {
        let mut columns = BTreeSet::from_iter(self.clock.as_ref().map(|clock| clock.column));
        columns.extend(self.marker_columns.iter().map(|markers| markers.column));
        columns.extend(self.segment_columns.iter().map(|(column, _)| column));
        Vec::from_iter(columns)
    }

    pub fn add_row(&mut self, row: &[u8], row_index: u64) -> Result<()> {
        let dialect = self.schema.dialect;
        for marker_column in &mut self.marker_columns {
            marker_column.add_row(dialect, row, row_index);
        }
        let mut has_new_name = false;
        for (column, current_name) in &mut self.segment_columns {
            let name = dialect.find_cell(row, *column).unwrap_or_default();
            if !name.is_empty() && name != current_name {
                *current_name = name.to_vec();
                has_new_name = true;
            }
        }
        if has_new_name {
            let start = SegmentStart {
                frame: row_index,
                seconds: None,
            };
            push_segment_start(&mut self.named_starts, start)?;
        }
        self.clock
            .as_mut()
            .map_or(Ok(()), |clock| clock.add_row(row))
    }

    /// `create_table` takes, for each column, whether its cells must be numbers.
    pub fn into_stream(
        self,
        row_count: u64,
        create_table: impl FnOnce(Vec<bool>) -> Arc<dyn Table>,
    ) -> Result<Stream> {
        let Self {
            file,
            schema,
            mut channels,
            clock,
            mut marker_columns,
            named_starts,
            ..
        } = self;
        marker_columns.retain(MarkerColumn::holds_markers);
        let mut requires_number = schema.is_numeric.clone();
        for marker_column in &marker_columns {
            requires_number[marker_column.column] = false;
        }
        for channel in &mut channels {
            if !requires_number[channel.column] {
                channel.kind = ChannelKind::Auxiliary;
            }
        }
        promote_auxiliary_channels(&mut channels, &requires_number);
        ensure!(
            channels.iter().any(Channel::is_good_neural),
            "it has no column of samples"
        );
        if schema.headings.is_none() {
            // Fails if the shape suggests that the rows are channels.
            file.is_time_first(row_count, channels.len() as u64)?;
        }

        let mut stream = Stream::new(create_table(requires_number));
        stream.channels = Some(channels);
        stream.excluded_channels = (0..schema.column_count())
            .filter(|&column| !schema.is_numeric[column])
            .filter_map(|column| schema.get_heading(column))
            .filter(|heading| !heading.is_empty())
            .map(str::to_owned)
            .collect();
        // An empty range splits a segment, and keeps its clock.
        stream.invalid_frames = named_starts
            .iter()
            .map(|start| start.frame..start.frame)
            .collect();
        stream.sample_rate = schema.stated_rate;
        let is_time_heading = |heading: &String| heading.to_lowercase().contains("time");
        if let Some(clock) = clock {
            clock.apply_timing(&mut stream)?;
        } else if stream.excluded_channels.iter().any(is_time_heading) {
            let message =
                "its times are not written as 2024-01-31 10:00:00.5 is, so no gaps were looked for";
            stream.add_finding(FindingKind::Assumption, message);
        }
        let event_rate = stream.sample_rate.or(file.options.sample_rate);
        for marker_column in marker_columns {
            marker_column.add_events(&mut stream, event_rate, file.options.keep_invalid);
        }
        Ok(stream)
    }
}

/// Returns one channel per numeric column. The main time column and plain indices come last.
fn list_channels(schema: &TextSchema) -> Vec<Channel> {
    let time_column = schema.find_main_time_column();
    let (last_columns, first_columns): (Vec<usize>, Vec<usize>) = (0..schema.column_count())
        .filter(|&column| schema.is_numeric[column])
        .partition(|&column| time_column == Some(column) || schema.is_plain_index(column));
    let columns = first_columns.iter().chain(&last_columns);
    let channels = columns.enumerate().map(|(index, &column)| {
        let kind = if index < first_columns.len() {
            schema.infer_kind(column)
        } else {
            ChannelKind::Counter
        };
        let label = match schema.get_heading(column) {
            Some("") if kind == ChannelKind::Counter => "index".to_owned(),
            Some(heading) => heading.to_owned(),
            None => index.to_string(),
        };
        let channel = Channel {
            kind,
            is_bad: schema.is_rejected_cell(column),
            ..Channel::new(column, &label)
        };
        match find_channel_unit(&label, schema.get_unit_cell(column)) {
            Some(unit) => channel.with_calibration(1.0, 0.0, unit),
            None => channel,
        }
    });
    channels.collect()
}

/// In a table without neural channels, such as `time,Analog 1,Analog 2`, the inputs are the signal.
fn promote_auxiliary_channels(channels: &mut [Channel], requires_number: &[bool]) {
    if channels.iter().any(Channel::is_good_neural) {
        return;
    }
    for channel in channels {
        if channel.kind != ChannelKind::Counter && requires_number[channel.column] {
            channel.kind = ChannelKind::Neural;
        }
    }
}

/// Fails if the first column of a table without a header looks like a time.
fn check_first_column(file: &Candidate, schema: &TextSchema, channels: &[Channel]) -> Result<()> {
    // pandas writes `0` above the first column of an array.
    if let [first, others @ ..] = channels
        && first.label == "0"
        && channels.iter().all(Channel::is_good_neural)
        && !file.options.selects_channels()
        && schema.rows.len() >= MIN_ROWS_FOR_ASCENDING_CHECK
        && !others.is_empty()
        && schema.is_ascending(first.column)
        && !others
            .iter()
            .any(|channel| schema.is_ascending(channel.column))
    {
        bail_usage!(
            "the first column of {} is ascending, so it may be the time\n  \
             help: leave it out with --drop 0, or keep it with --pick 0-{}",
            file.path.display(),
            others.len()
        );
    }
    Ok(())
}
