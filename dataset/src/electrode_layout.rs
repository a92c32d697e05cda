//! Electrode positions from `--layout`: a built-in layout, a probeinterface JSON file or a text table.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use corral_common::{bail_usage, format_count};
use serde::Deserialize;

use crate::built_in_layout::find_built_in_layout;
use crate::channel::{Channel, ChannelKind};
use crate::channel_selection::select_default_channels;
use crate::electrode_grid::{GRID_LAYOUT, assign_grid_positions};
use crate::electrode_scalp::assign_scalp_positions;
use crate::file_opener::FileOpener;
use crate::table;

const LABEL_HEADINGS: [&str; 6] = [
    "label",
    "name",
    "electrode",
    "channel_name",
    "contact",
    "id",
];
const INDEX_HEADINGS: [&str; 5] = ["channel", "number", "index", "ch", "number_in_file"];

const LENGTH_UNITS: [&str; 7] = ["um", "µm", "μm", "mm", "cm", "m", "px"];

type Position = Option<[f64; 2]>;
/// A one-based line number and the cells of that line.
type TableRow<'a> = (usize, Vec<&'a str>);

/// Sets the positions of `channels` from `layout`, and returns whether its y axis points up.
pub fn apply_layout(layout: &Path, channels: &mut [Channel], opener: &FileOpener) -> Result<bool> {
    match find_built_in_layout(layout) {
        Some(GRID_LAYOUT) if assign_grid_positions(channels) => return Ok(false),
        Some(GRID_LAYOUT) => bail_usage!(
            "--layout {GRID_LAYOUT} needs channels that are labelled by column and row, from 12 to 87"
        ),
        Some(name) => return assign_scalp_positions(name, channels).map(|()| true),
        None => {}
    }
    let text = opener.open_file(layout)?.read_text()?;
    let positions = if text.trim_start().starts_with('{') {
        parse_probe_group(&text, channels)
    } else {
        parse_layout_table(&text, channels)
    };
    let positions =
        positions.with_context(|| format!("cannot use {} as a layout", layout.display()))?;
    for (channel, position) in channels.iter_mut().zip(positions) {
        channel.position = position;
    }
    Ok(true)
}

fn is_electrode(channel: &Channel) -> bool {
    matches!(channel.kind, ChannelKind::Neural | ChannelKind::Reference)
}

/// Returns the indices of the channels that a layout of `row_count` unlabelled rows describes.
/// It may omit the counters, then the auxiliary, the reference and the bad channels.
fn match_channels_in_order(channels: &[Channel], row_count: usize) -> Option<Vec<usize>> {
    let last_electrode = channels.iter().rposition(is_electrode);
    let predicates: [&dyn Fn(&Channel) -> bool; 5] = [
        &|channel| channel.kind == ChannelKind::Neural,
        &is_electrode,
        &|channel| channel.kind != ChannelKind::Counter,
        &|channel| Some(channel.index) <= last_electrode,
        &|_| true,
    ];
    let list_indices = |predicate: &dyn Fn(&Channel) -> bool| -> Vec<usize> {
        (0..channels.len())
            .filter(|&index| predicate(&channels[index]))
            .collect()
    };
    std::iter::once(select_default_channels(channels))
        .chain(predicates.into_iter().map(list_indices))
        .find(|indices| indices.len() == row_count)
}

#[derive(Deserialize)]
struct ProbeGroup {
    probes: Vec<Probe>,
}

#[derive(Deserialize)]
struct Probe {
    contact_positions: Vec<Vec<f64>>,
    /// The channel that each contact is wired to, or -1. By default, contacts are in channel order.
    device_channel_indices: Option<Vec<i64>>,
}

/// Parses the JSON format of the probeinterface library.
fn parse_probe_group(json: &str, channels: &[Channel]) -> Result<Vec<Position>> {
    let group: ProbeGroup = serde_json::from_str(json)?;
    let channel_count = channels.len();
    let contact_counts = group
        .probes
        .iter()
        .map(|probe| probe.contact_positions.len());
    let channel_order = match_channels_in_order(channels, contact_counts.sum());
    let mut positions = vec![None; channel_count];
    let mut previous_contact_count = 0;
    for probe in group.probes {
        for (contact_index, coordinates) in probe.contact_positions.iter().enumerate() {
            let channel_index = match &probe.device_channel_indices {
                Some(wiring) => wiring
                    .get(contact_index)
                    .and_then(|&index| usize::try_from(index).ok()),
                None => {
                    let index = previous_contact_count + contact_index;
                    Some(channel_order.as_ref().map_or(index, |order| order[index]))
                }
            };
            if let Some(channel_index) = channel_index
                && let [x, y, ..] = coordinates[..]
            {
                ensure!(
                    channel_index < channel_count,
                    "it has channel {channel_index}, but the input has {}",
                    format_count(channel_count as u64, "channel")
                );
                positions[channel_index] = Some([x, y]);
            }
        }
        previous_contact_count += probe.contact_positions.len();
    }
    Ok(positions)
}

/// Where the data is in a layout table.
struct LayoutSchema {
    first_row: usize,
    x_column: usize,
    y_column: usize,
    z_column: Option<usize>,
    label_column: Option<usize>,
    index_column: Option<usize>,
    /// Whether the first heading is empty, as above the row numbers that pandas and R write.
    has_unnamed_first_column: bool,
}

impl LayoutSchema {
    fn from_header(row_index: usize, cells: &[&str]) -> Option<Self> {
        let find_column = |names: &[&str]| {
            names.iter().find_map(|name| {
                cells
                    .iter()
                    .position(|cell| table::heading_matches(cell, name))
            })
        };
        let x_column = find_column(&["x", "rel_x"])?;
        let y_column = find_column(&["y", "rel_y"])?;
        let index_column = find_column(&INDEX_HEADINGS);
        // A single column before the coordinates holds labels, whatever its heading is.
        let leading_column = (x_column.min(y_column) == 1).then_some(0);
        let label_column = find_column(&LABEL_HEADINGS)
            .or(index_column)
            .or(leading_column);
        Some(Self {
            first_row: row_index + 1,
            x_column,
            y_column,
            z_column: find_column(&["z", "rel_z"]),
            label_column,
            index_column,
            has_unnamed_first_column: cells[0].is_empty(),
        })
    }

    /// Without a header, the columns are `x, y`, `label, x, y` or `x, y, label`.
    fn infer(rows: &[TableRow]) -> Result<Self> {
        for (row_index, (_, cells)) in rows.iter().enumerate() {
            if let Some(mut schema) = Self::from_header(row_index, cells) {
                let has_units = |(_, cells): &TableRow| {
                    let coordinates = schema.select_coordinates(cells);
                    coordinates
                        .iter()
                        .all(|cell| LENGTH_UNITS.contains(&cell.trim_matches(['(', ')', '[', ']'])))
                };
                schema.first_row += usize::from(rows.get(schema.first_row).is_some_and(has_units));
                return Ok(schema);
            }
        }
        let is_number = |cell: &&str| table::parse_number(cell).is_some();
        let valid_row = rows
            .iter()
            .position(|(_, cells)| cells.iter().filter(|cell| is_number(cell)).count() > 1)
            .context("it has no columns called x and y")?;
        let cells = &rows[valid_row].1;
        let (x_column, label_column) = match &cells[..] {
            [_, _] => (0, None),
            [_, _, last] if is_number(last) => (1, Some(0)),
            [_, _, _] => (0, Some(2)),
            _ => bail!("it has no columns called x and y"),
        };
        // A first row with one invalid coordinate is not a title.
        let first_row = rows[..valid_row].iter().position(|(_, other)| {
            other.len() == cells.len() && other[x_column..x_column + 2].iter().any(is_number)
        });
        Ok(Self {
            first_row: first_row.unwrap_or(valid_row),
            x_column,
            y_column: x_column + 1,
            z_column: None,
            label_column,
            index_column: None,
            has_unnamed_first_column: false,
        })
    }

    fn select_coordinates<'a>(&self, cells: &[&'a str]) -> [&'a str; 2] {
        [self.x_column, self.y_column].map(|column| cells.get(column).copied().unwrap_or_default())
    }

    /// Returns whether `cells` have no coordinate, and name none of `labels`.
    fn is_footer_line(&self, cells: &[&str], labels: &HashSet<&String>) -> bool {
        let coordinates = self.select_coordinates(cells);
        let is_value = |cell: &&str| {
            table::parse_number(cell).is_some() || (table::is_missing(cell) && cells.len() > 1)
        };
        !coordinates.iter().any(is_value)
            && !cells
                .iter()
                .any(|cell| labels.contains(&normalize_key(cell)))
    }

    fn parse_position(&self, (line_number, cells): &TableRow) -> Result<Position> {
        let [x, y] = self.select_coordinates(cells);
        if table::is_missing(x) && table::is_missing(y) {
            return Ok(None);
        }
        match (table::parse_number(x), table::parse_number(y)) {
            (Some(x), Some(y)) => Ok(Some([x, y])),
            _ => bail!("line {line_number} has no number for x or y: they are {x:?} and {y:?}"),
        }
    }
}

/// Parses rows of x and y. They are matched to `channels` by label, by index, or else by order.
fn parse_layout_table(text: &str, channels: &[Channel]) -> Result<Vec<Position>> {
    let mut rows: Vec<TableRow> = table::parse_rows(text).collect();
    let schema = LayoutSchema::infer(&rows)?;
    rows.drain(..schema.first_row);
    let labels: Vec<String> = channels
        .iter()
        .map(|channel| normalize_key(&channel.label))
        .collect();
    let label_set: HashSet<&String> = labels.iter().collect();
    while rows
        .pop_if(|(_, cells)| schema.is_footer_line(cells, &label_set))
        .is_some()
    {}
    let positions = rows
        .iter()
        .map(|row| schema.parse_position(row))
        .collect::<Result<Vec<_>>>()?;
    let channel_rows = match_rows(&schema, &rows, channels, &labels)?;
    Ok(channel_rows
        .into_iter()
        .map(|row| positions[row?])
        .collect())
}

/// Returns the row of each channel. `labels` are the channels' normalised labels.
fn match_rows(
    schema: &LayoutSchema,
    rows: &[TableRow],
    channels: &[Channel],
    labels: &[String],
) -> Result<Vec<Option<usize>>> {
    let read_keys = |column: usize| -> Vec<String> {
        let cells = rows
            .iter()
            .map(|(_, cells)| cells.get(column).copied().unwrap_or_default());
        cells.map(normalize_key).collect()
    };
    let coordinate_columns = [
        Some(schema.x_column),
        Some(schema.y_column),
        schema.z_column,
    ];
    let other_columns = (0..rows.first().map_or(0, |(_, cells)| cells.len()))
        .filter(|&column| !coordinate_columns.contains(&Some(column)));
    // Labels that are only the channels' indices would match a column of any other small integers.
    let has_own_labels = channels
        .iter()
        .any(|channel| channel.is_good_neural() && channel.label.parse() != Ok(channel.index));
    let other_columns: Vec<usize> = if has_own_labels {
        other_columns.collect()
    } else {
        Vec::new()
    };

    let match_column = |column: usize, channel_keys: &[String]| {
        match_keys(&read_keys(column), channel_keys, channels)
    };
    let indices: Vec<String> = (0..channels.len()).map(|index| index.to_string()).collect();
    let bare_labels: Vec<String> = labels
        .iter()
        .map(|label| {
            table::split_bracketed_suffix(label)
                .map_or(&**label, |(name, _)| name)
                .to_owned()
        })
        .collect();
    let match_labels =
        |column| match_column(column, labels).or_else(|| match_column(column, &bare_labels));
    let matched = schema
        .label_column
        .and_then(match_labels)
        .or_else(|| match_column(schema.index_column?, &indices))
        .or_else(|| other_columns.iter().copied().find_map(match_labels));
    if let Some(matched) = matched {
        return Ok(matched);
    }

    // Distinct names in any column are meant to identify the channels.
    let has_distinct_names = |column: &usize| {
        let keys: HashSet<String> = read_keys(*column).into_iter().collect();
        keys.len() == rows.len() && keys.iter().all(|key| table::parse_number(key).is_none())
    };
    let has_row_numbers = |column: usize| {
        let counts_from = |first: usize| {
            std::iter::zip(first.., read_keys(0)).all(|(number, key)| key.parse() == Ok(number))
        };
        column == 0 && schema.has_unnamed_first_column && (counts_from(0) || counts_from(1))
    };
    let default_indices = select_default_channels(channels);
    let Some(label_column) = schema
        .label_column
        .filter(|&column| !has_row_numbers(column))
        .or(other_columns.iter().copied().find(has_distinct_names))
    else {
        let order = match_channels_in_order(channels, rows.len()).with_context(|| {
            format!(
                "it has {} rows for {} channels, and no labels",
                rows.len(),
                default_indices.len()
            )
        })?;
        let mut channel_rows = vec![None; channels.len()];
        for (row, index) in order.into_iter().enumerate() {
            channel_rows[index] = Some(row);
        }
        return Ok(channel_rows);
    };
    let requirement = format!(
        "its rows must each name one channel, by its label (such as {:?}) or its number from 0",
        channels[default_indices.first().copied().unwrap_or(0)].label
    );
    let mut unmatched_labels: HashSet<&String> = labels.iter().collect();
    for (line_number, cells) in rows {
        let label = cells.get(label_column).copied().unwrap_or_default();
        if !unmatched_labels.remove(&normalize_key(label)) {
            bail!("line {line_number} has {label:?}, but {requirement}");
        }
    }
    bail!(requirement)
}

/// Ignores case, and whether an integer is written as a float.
fn normalize_key(cell: &str) -> String {
    match table::parse_number(cell) {
        Some(number) if number.fract() == 0.0 && cell.contains('.') => number.to_string(),
        _ => table::unescape_cell(cell).to_lowercase(),
    }
}

/// Returns the row of each channel, or `None` if `row_keys` do not identify the channels.
fn match_keys(
    row_keys: &[String],
    channel_keys: &[String],
    channels: &[Channel],
) -> Option<Vec<Option<usize>>> {
    let rows_by_key: HashMap<&String, usize> = row_keys.iter().zip(0..).collect();
    let channel_rows: Vec<Option<usize>> = channel_keys
        .iter()
        .map(|key| rows_by_key.get(key).copied())
        .collect();
    let default_indices = select_default_channels(channels);
    let has_every_channel = default_indices
        .iter()
        .all(|&index| channel_rows[index].is_some());
    // Unmatched rows together with unmatched channels indicate different numbering schemes. So does
    // a number that matches the channel after the last electrode.
    let has_electrodes = channels.iter().any(is_electrode);
    let matched_rows: HashSet<usize> = std::iter::zip(channels, &channel_rows)
        .filter_map(|(channel, row)| {
            let is_named = row_keys[(*row)?].parse::<usize>().is_err();
            row.filter(|_| is_named || is_electrode(channel) || !has_electrodes)
        })
        .collect();
    let has_every_row = matched_rows.len() == row_keys.len();
    let are_keys_distinct = rows_by_key.len() == row_keys.len();
    (are_keys_distinct && !matched_rows.is_empty() && (has_every_channel || has_every_row))
        .then_some(channel_rows)
}
