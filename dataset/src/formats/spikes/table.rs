//! Finds the layout and the time unit of spike times as text: *long* (one row per spike, with its
//! channel) or *wide* (one column per channel).

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use corral_common::bail_usage;

use super::axion_list::{METADATA_COLUMN_COUNT, apply_section, is_axion_header, parse_section};
use super::columns::SpikeColumns;
use super::footer::strip_footer;
use super::grouping::{ListedTrain, SpikeStream, group_trains};
use super::long_table::parse_long_table;
use super::time_parser::is_absent_time;
use super::wide_table::parse_wide_table;
use crate::finding::{Finding, FindingKind};
use crate::read_options::ReadOptions;
use crate::table::{RowReader, parse_number, split_words};
use crate::time::TimeUnit;

/// The number of leading rows from which the layout is inferred.
const SAMPLED_ROW_COUNT: usize = 1000;
const FORMAT_HELP: &str = "if it is a signal, add --spike-threshold 5; if it has a spike in each row, add a header such as channel,time_s";
/// The last words of a time heading that certainly states no unit.
const UNITLESS_WORDS: [&str; 6] = ["time", "timestamp", "spiketime", "t", "stamp", "spike"];

type Row<'a> = Vec<&'a str>;

/// The trains of a table, and what its header says about them.
struct ParsedTable<'a> {
    trains: Vec<ListedTrain>,
    stated_unit: StatedUnit<'a>,
    findings: Vec<Finding>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum StatedUnit<'a> {
    None,
    Known(TimeUnit),
    /// The heading or cell that names it.
    Unknown(&'a str),
}

impl<'a> StatedUnit<'a> {
    fn from_heading(heading: &'a str) -> Self {
        match TimeUnit::parse_heading(heading) {
            Ok(unit) => unit.map_or(Self::None, Self::Known),
            Err(_) => Self::Unknown(heading),
        }
    }

    /// In the heading of a time column, any last word may be a unit, as in `time_days`.
    fn from_time_heading(heading: &'a str) -> Self {
        let is_unitless = |word: &String| UNITLESS_WORDS.contains(&word.trim_end_matches('s'));
        match Self::from_heading(heading) {
            Self::None if !split_words(heading).last().is_none_or(is_unitless) => {
                Self::Unknown(heading)
            }
            unit => unit,
        }
    }
}

/// Returns the table's wells, or its only recording.
pub fn parse_spike_table(text: &str, options: &ReadOptions) -> Result<Vec<SpikeStream>> {
    let (text, footer_finding) = strip_footer(text);
    let table = SampledTable::new(text, options.header_lines);
    let header_rows = &table.sample[..table.first_data_row.unwrap_or(table.sample.len())];
    let named_columns = (0..)
        .zip(header_rows)
        .find_map(|(index, cells)| Some((index, find_columns(cells)?)));
    let mut parsed = match named_columns {
        Some((header_index, columns)) => table.parse_with_named_columns(header_index, &columns)?,
        None => table.parse_with_inferred_columns(options)?,
    };
    parsed.findings.extend(footer_finding);
    let time_unit = choose_time_unit(
        parsed.trains.iter_mut().map(|train| &mut train.times),
        parsed.stated_unit,
        options.time_unit,
        &mut parsed.findings,
    )?;
    let section = table.sample.iter().find_map(|cells| parse_section(cells));
    let mut streams = group_trains(parsed.trains, time_unit)?;
    for SpikeStream { spikes, .. } in &mut streams {
        spikes
            .findings
            .splice(0..0, parsed.findings.iter().cloned());
        if let Some(section) = &section
            && let Some(units_per_second) = time_unit.and_then(TimeUnit::per_second)
        {
            apply_section(spikes, section, units_per_second);
        }
    }
    Ok(streams)
}

/// Returns `None` unless `cells` are the header of a long table.
pub fn find_columns(cells: &[&str]) -> Option<SpikeColumns> {
    let mut cells = cells.to_vec();
    if is_axion_header(&cells) {
        cells[..METADATA_COLUMN_COUNT].fill("");
    }
    SpikeColumns::from_header(&cells)
}

/// Returns `requested_unit`, or else the stated unit, or else one that the intervals settle.
pub fn choose_time_unit<'a>(
    trains: impl Iterator<Item = &'a mut Vec<f64>>,
    stated_unit: StatedUnit,
    requested_unit: Option<TimeUnit>,
    findings: &mut Vec<Finding>,
) -> Result<Option<TimeUnit>> {
    match (requested_unit, stated_unit) {
        (Some(requested), StatedUnit::Known(stated)) if requested != stated => {
            let message = "--time-unit overrides the different unit in the table's header";
            findings.push(Finding::new(FindingKind::Inconsistent, message));
            Ok(Some(requested))
        }
        (Some(unit), _) | (None, StatedUnit::Known(unit)) => Ok(Some(unit)),
        (None, StatedUnit::Unknown(text)) => bail_usage!(
            "the time unit in {text:?} is not understood\n  help: give --time-unit s, ms, us or samples"
        ),
        (None, StatedUnit::None) if has_short_intervals(trains) => {
            let message = "the table states no time unit; it is taken to be seconds, because over a quarter of the inter-spike intervals are below 1";
            findings.push(Finding::new(FindingKind::Assumption, message));
            Ok(Some(TimeUnit::SECONDS))
        }
        (None, StatedUnit::None) => Ok(None),
    }
}

/// Returns whether over a quarter of the inter-spike intervals are less than 1. The refractory
/// period then rules out milliseconds and all shorter units. Sorts the times.
fn has_short_intervals<'a>(trains: impl Iterator<Item = &'a mut Vec<f64>>) -> bool {
    let mut interval_count = 0;
    let mut short_interval_count = 0;
    for times in trains {
        times.sort_unstable_by(f64::total_cmp);
        for [previous, next] in times.array_windows() {
            let interval = next - previous;
            interval_count += usize::from(interval > 0.0);
            short_interval_count += usize::from(interval > 0.0 && interval < 1.0);
        }
    }
    4 * short_interval_count > interval_count
}

/// A table and its leading non-empty rows. Row indices count only non-empty rows.
struct SampledTable<'a> {
    reader_at_start: RowReader<'a>,
    sample: Vec<Row<'a>>,
    /// The index of the row that follows the `--header-lines`.
    first_data_row: Option<usize>,
}

impl<'a> SampledTable<'a> {
    fn new(text: &'a str, header_line_count: Option<usize>) -> Self {
        let reader_at_start = RowReader::new(text);
        let mut reader = reader_at_start.clone();
        let mut sample = Vec::new();
        let mut header_row_count = 0;
        while sample.len() < header_row_count + SAMPLED_ROW_COUNT
            && let Some((line_number, cells)) = reader.next_row()
        {
            header_row_count += usize::from(Some(line_number) <= header_line_count);
            sample.push(cells.to_vec());
        }
        Self {
            reader_at_start,
            sample,
            first_data_row: header_line_count.map(|_| header_row_count),
        }
    }

    fn create_reader(&self, first_row: usize) -> RowReader<'a> {
        let mut reader = self.reader_at_start.clone();
        for _ in 0..first_row {
            reader.next_row();
        }
        reader
    }

    /// A data row has only numbers and missing values, or is a label and one of those. It may also
    /// have some text, unless it could be a header of electrode numbers such as `index,11,12`.
    fn is_data_row(&self, row_index: usize) -> bool {
        let cells = &self.sample[row_index];
        let numbers: Vec<f64> = cells.iter().filter_map(|cell| parse_number(cell)).collect();
        let text_count = cells.iter().filter(|cell| !is_absent_time(cell)).count() - numbers.len();
        // An empty cell may be the heading of an index column, or pad a title.
        let is_untimed_spike = || {
            cells
                .iter()
                .any(|cell| !cell.is_empty() && is_absent_time(cell))
                && self
                    .sample
                    .get(row_index + 1)
                    .is_some_and(|next| next.len() == 2)
                && self.is_data_row(row_index + 1)
        };
        let follows_header = self.sample[..row_index]
            .last()
            .is_some_and(|previous| previous.len() == cells.len() && !previous[1..].contains(&""));
        let has_fraction = numbers.iter().any(|number| number.fract() != 0.0);
        text_count == 0
            || (cells.len() == 2 && (!numbers.is_empty() || is_untimed_spike()))
            || (numbers.len() >= text_count && (has_fraction || follows_header))
    }

    /// Returns the unit in `column`, if the row is a row of units. One may follow a header.
    fn parse_unit_row(&self, row_index: usize, column: usize) -> Option<StatedUnit<'a>> {
        let cells = self.sample.get(row_index)?;
        if cells.iter().any(|cell| parse_number(cell).is_some()) {
            return None;
        }
        let cell = *cells.get(column)?;
        match TimeUnit::parse_unit_cell(cell) {
            Ok(unit) => unit.map(StatedUnit::Known),
            Err(_) => cell
                .starts_with(['(', '['])
                .then_some(StatedUnit::Unknown(cell)),
        }
    }

    fn parse_with_named_columns(
        &self,
        header_index: usize,
        columns: &SpikeColumns,
    ) -> Result<ParsedTable<'a>> {
        let header = &self.sample[header_index];
        let row_unit = self.parse_unit_row(header_index + 1, columns.time_column);
        let first_row = self
            .first_data_row
            .unwrap_or(header_index + 1 + usize::from(row_unit.is_some()));
        let has_comments = !is_axion_header(header);
        let note = describe_columns(header, columns);
        let mut findings = vec![Finding::new(FindingKind::Assumption, note)];
        let rows = self.create_reader(first_row);
        Ok(ParsedTable {
            trains: parse_long_table(rows, columns, has_comments, &mut findings)?,
            stated_unit: row_unit
                .unwrap_or_else(|| StatedUnit::from_time_heading(header[columns.time_column])),
            findings,
        })
    }

    fn parse_with_inferred_columns(&self, options: &ReadOptions) -> Result<ParsedTable<'a>> {
        let first_row = self
            .first_data_row
            .or_else(|| (0..self.sample.len()).find(|&index| self.is_data_row(index)))
            .filter(|&first_row| first_row < self.sample.len())
            .context("it has no rows of numbers")?;
        let (preamble, rows) = self.sample.split_at(first_row);

        if let Some(label_column) = find_label_column(rows) {
            let time_column = 1 - label_column;
            let columns = SpikeColumns {
                label_columns: vec![label_column],
                time_column,
                ..SpikeColumns::default()
            };
            let heading = preamble.last().and_then(|header| header.get(time_column));
            let mut findings = Vec::new();
            let reader = self.create_reader(first_row);
            return Ok(ParsedTable {
                trains: parse_long_table(reader, &columns, true, &mut findings)?,
                stated_unit: StatedUnit::from_heading(heading.copied().unwrap_or_default()),
                findings,
            });
        }

        let (header, row_unit) = match preamble {
            [.., header, units]
                if let Some(unit) = self.parse_unit_row(first_row - 1, units.len() - 1) =>
            {
                (Some(header), Some(unit))
            }
            _ => (preamble.last(), None),
        };
        if let Some(header) = header
            && header.iter().filter(|cell| !cell.is_empty()).count() > 1
        {
            return self.parse_wide(header, first_row, row_unit, options);
        }
        // A row of integers above rows with fractions is a header of electrode numbers.
        let has_only_integers = |cells: &Row| {
            cells
                .iter()
                .all(|cell| cell.is_empty() || cell.parse::<u32>().is_ok())
        };
        if self.first_data_row.is_none()
            && has_only_integers(&rows[0])
            && !rows.iter().all(has_only_integers)
        {
            return self.parse_wide(&rows[0], first_row + 1, None, options);
        }
        bail!("it has no header that says what its columns are\n  help: {FORMAT_HELP}")
    }

    fn parse_wide(
        &self,
        header: &Row<'a>,
        first_row: usize,
        row_unit: Option<StatedUnit<'a>>,
        options: &ReadOptions,
    ) -> Result<ParsedTable<'a>> {
        let mut findings = Vec::new();
        let trains = parse_wide_table(header, self.create_reader(first_row), &mut findings)?;
        let stated_unit = row_unit.unwrap_or_else(|| find_common_unit(&trains));
        let may_be_signal = stated_unit == StatedUnit::None
            && options.time_unit.is_none()
            && trains
                .iter()
                .all(|train| train.times.len() == trains[0].times.len());
        if may_be_signal && let Some(train) = trains.iter().find(|train| !train.times.is_sorted()) {
            bail!(
                "its column {:?} is not ascending, so it may not be spike times\n  help: if it is, give --time-unit; {FORMAT_HELP}",
                train.key.label
            );
        }
        Ok(ParsedTable {
            trains,
            stated_unit,
            findings,
        })
    }
}

fn describe_columns(header: &[&str], columns: &SpikeColumns) -> String {
    let join_headings = |columns: &[usize]| {
        let headings = columns
            .iter()
            .map(|&column| format!("{:?}", header[column]));
        headings.collect::<Vec<_>>().join(" with ")
    };
    let mut note = format!(
        "spikes are timed by the column {:?}, and told apart by {}",
        header[columns.time_column],
        join_headings(&columns.label_columns)
    );
    if !columns.trial_columns.is_empty() {
        let headings = join_headings(&columns.trial_columns);
        note += &format!("; each value of {headings} is a trial, which no window crosses");
    } else if columns.is_relative_time {
        note += "; there is no trial column, so all times are assumed to count from one event";
    }
    note
}

/// Returns the unit that every label names, if there is one.
fn find_common_unit(trains: &[ListedTrain]) -> StatedUnit<'static> {
    let mut units = trains
        .iter()
        .map(|train| TimeUnit::parse_heading(&train.key.label).ok().flatten());
    match units.next() {
        Some(Some(unit)) if units.all(|other| other == Some(unit)) => StatedUnit::Known(unit),
        _ => StatedUnit::None,
    }
}

/// In a table of two columns, returns the only one that holds names or often repeated integers.
fn find_label_column(rows: &[Row]) -> Option<usize> {
    if !rows
        .iter()
        .all(|cells| cells.len() == 2 && !cells.contains(&""))
    {
        return None;
    }
    let holds_labels = |column: usize| {
        let distinct_cells: BTreeSet<&str> = rows.iter().map(|cells| cells[column]).collect();
        let are_names = distinct_cells
            .iter()
            .all(|cell| parse_number(cell).is_none());
        let are_integers = distinct_cells
            .iter()
            .all(|cell| parse_number(cell).is_some_and(|number| number.fract() == 0.0));
        are_names || (are_integers && 2 * distinct_cells.len() <= rows.len())
    };
    (0..2).find(|&column| holds_labels(column) && !holds_labels(1 - column))
}
