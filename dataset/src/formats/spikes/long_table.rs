//! Parses a table with one row for each spike.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};
use foldhash::fast::RandomState;

use super::axion_list::{FOOTER_HEADING, is_axion_header};
use super::columns::SpikeColumns;
use super::grouping::{ListedTrain, TrainKey};
use super::skipped_rows::{SkippedRows, is_formula_error};
use super::time_parser::TimeParser;
use crate::file_system::natural_sort_key;
use crate::finding::Finding;
use crate::table::{RowReader, is_missing, parse_number, unescape_cell};

/// The trial number with which some programs mark spikes between trials.
const NO_TRIAL: &str = "-1";

/// The cells of a row's label, well, session and trial columns, in that order.
type RowKey<'a> = Vec<&'a str>;

/// The rows that have one [`RowKey`].
#[derive(Default)]
struct KeyRows {
    times: Vec<f64>,
    untimed_rows: SkippedRows,
    has_formula_error: bool,
}

impl KeyRows {
    /// Returns whether there is one row, which says that the channel has no spikes.
    fn is_declaration(&self) -> bool {
        self.times.is_empty() && self.untimed_rows.count == 1 && !self.has_formula_error
    }
}

/// Returns the trains, sorted by label. Rows without a time are counted in `findings`, unless they
/// declare a channel. If `has_comments`, rows that start with `#` are skipped.
pub fn parse_long_table(
    mut rows: RowReader,
    columns: &SpikeColumns,
    has_comments: bool,
    findings: &mut Vec<Finding>,
) -> Result<Vec<ListedTrain>> {
    let mut key_columns = columns.label_columns.clone();
    key_columns.extend(columns.well_column);
    key_columns.extend(&columns.session_columns);
    key_columns.extend(&columns.trial_columns);

    let mut rows_by_key = HashMap::<RowKey, KeyRows, RandomState>::default();
    let mut untimed_rows = SkippedRows::default();
    let mut commented_rows = SkippedRows::default();
    let mut parser = TimeParser::default();
    let mut key = Vec::new();
    let mut first_note = None;
    while let Some((line_number, cells)) = rows.next_row() {
        if cells[0] == FOOTER_HEADING {
            check_footer(rows)?;
            break;
        }
        let get_cell = |column: usize| cells.get(column).copied().unwrap_or_default();
        let time_cell = get_cell(columns.time_column);
        if has_comments && cells[0].starts_with('#') && !is_missing(cells[0]) {
            if parse_number(time_cell.trim_start_matches(['#', ' '])).is_some() {
                commented_rows.add_line(line_number);
            }
            continue;
        }
        if is_note(cells, columns) {
            first_note.get_or_insert((line_number, cells[0]));
            continue;
        }
        let time = parser.parse_time(line_number, time_cell)?;
        if let Some((note_line_number, note)) = first_note
            && time.is_some()
        {
            bail!("line {note_line_number} has {note:?} between two spikes");
        }
        key.clear();
        key.extend(key_columns.iter().map(|&column| get_cell(column)));
        if key[0].is_empty() {
            ensure!(
                time.is_none(),
                "line {line_number} has a time but no channel"
            );
            // A row with neither cell is not a spike. Axion writes its metadata in such rows.
            if !time_cell.is_empty() {
                untimed_rows.add_line(line_number);
            }
            continue;
        }
        let key_rows = match rows_by_key.get_mut(&key) {
            Some(key_rows) => key_rows,
            None => rows_by_key.entry(key.clone()).or_default(),
        };
        if let Some(time) = time {
            key_rows.times.push(time);
        } else {
            key_rows.untimed_rows.add_line(line_number);
            key_rows.has_formula_error |= is_formula_error(time_cell);
        }
    }
    parser.check_commas()?;
    for key_rows in rows_by_key.values().filter(|rows| !rows.is_declaration()) {
        untimed_rows.merge(key_rows.untimed_rows);
    }
    findings.extend(untimed_rows.create_finding("row", "without a finite time"));
    findings.extend(commented_rows.create_finding("row", "with a time and a leading #"));
    Ok(label_trains(rows_by_key, columns))
}

/// Fails if another spike list follows the footer of an Axion spike list.
fn check_footer(mut rows: RowReader) -> Result<()> {
    while let Some((line_number, cells)) = rows.next_row() {
        ensure!(
            !is_axion_header(cells),
            "line {line_number} starts a second spike list\n  help: save each list in its own file"
        );
    }
    Ok(())
}

/// Returns whether a row is one phrase in the first column, such as a footer's `End of export`.
fn is_note(cells: &[&str], columns: &SpikeColumns) -> bool {
    let may_declare_channel = columns.label_columns[0] == 0 && cells.len() > 1;
    cells[1..].iter().all(|cell| cell.is_empty())
        && cells[0].contains([' ', ':'])
        && (!may_declare_channel || cells[0].contains(':') || cells[0].split(' ').count() > 2)
}

fn label_trains(
    rows_by_key: HashMap<RowKey, KeyRows, RandomState>,
    columns: &SpikeColumns,
) -> Vec<ListedTrain> {
    let well_start = columns.label_columns.len();
    let session_start = well_start + usize::from(columns.well_column.is_some());
    let trial_start = session_start + columns.session_columns.len();
    let rows: Vec<(Vec<String>, Vec<f64>)> = rows_by_key
        .into_iter()
        .map(|(key, rows)| (key.into_iter().map(normalize_label).collect(), rows.times))
        .collect();

    // The coarser label columns are used only if the finest is not unique, as in `tetrode/unit`.
    let keys = rows.iter().map(|(key, _)| key);
    let full_labels: HashSet<_> = keys.clone().map(|key| &key[..trial_start]).collect();
    let finest_labels: HashSet<_> = keys
        .clone()
        .map(|key| (&key[0], &key[well_start..trial_start]))
        .collect();
    let label_part_count = if finest_labels.len() == full_labels.len() {
        1
    } else {
        well_start
    };
    let varying_session_parts: Vec<usize> = (session_start..trial_start)
        .filter(|&part| keys.clone().any(|key| key[part] != rows[0].0[part]))
        .collect();

    let mut times_by_train = HashMap::<TrainKey, Vec<f64>>::new();
    for (parts, times) in rows {
        let trial_parts = &parts[trial_start..];
        let has_trial = trial_parts
            .first()
            .is_some_and(|number| !is_missing(number) && number != NO_TRIAL);
        let key = TrainKey {
            session: join_parts(varying_session_parts.iter().map(|&part| &parts[part])),
            well: parts[well_start..session_start].concat(),
            label: join_parts(parts[..label_part_count].iter().rev()),
            trial: has_trial.then(|| trial_parts.join("/")),
        };
        times_by_train.entry(key).or_default().extend(times);
    }
    let mut trains: Vec<_> = times_by_train
        .into_iter()
        .map(|(key, times)| ListedTrain { key, times })
        .collect();
    trains.sort_by_cached_key(|train| natural_sort_key(&train.key.label));
    trains
}

fn join_parts<'a>(parts: impl Iterator<Item = &'a String>) -> String {
    parts.map(String::as_str).collect::<Vec<_>>().join("/")
}

/// Shortens integers that are written as floats, such as NumPy's `3.000000e+00`.
fn normalize_label(cell: &str) -> String {
    match parse_number(cell) {
        Some(number) if cell.contains('.') && number.fract() == 0.0 => number.to_string(),
        _ => unescape_cell(cell),
    }
}
