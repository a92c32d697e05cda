//! Parses the manifest's rows.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use corral_common::{UsageError, bail_usage};
use corral_dataset::table::{self, TextRow};
use corral_results::table::unescape_label;

use super::columns::{ColumnRole, PATH_COLUMN, assign_column_roles};
use super::row_setting::{Cell, RowSetting};

/// The contents of the manifest.
pub struct StudyDesign {
    /// The manifest's absolute path.
    pub path: PathBuf,
    pub factor_names: Vec<String>,
    /// There is at least one.
    pub rows: Vec<DesignRow>,
}

/// One row of the manifest.
#[derive(Clone, Default)]
pub struct DesignRow {
    /// Counted from 1.
    pub line_number: usize,
    /// A recording, a plate, or a directory of recordings.
    pub path: PathBuf,
    pub stream: Option<String>,
    pub settings: Vec<RowSetting>,
    /// A value for each of [`StudyDesign::factor_names`], which may be empty.
    pub factors: Vec<String>,
}

impl StudyDesign {
    /// Reads the manifest at the absolute `path`. The files that it names are not opened.
    pub fn read(path: &Path) -> Result<Self> {
        let text = table::read_text(path)?;
        let design = Self::parse(&text, path)
            .map_err(|error| UsageError(format!("{}: {error:#}", path.display())))?;
        design.warn_about_letter_case();
        Ok(design)
    }

    fn parse(text: &str, path: &Path) -> Result<Self> {
        let lines = table::parse_named_columns(text, PATH_COLUMN);
        let Some(((header_line_number, headings), lines)) = lines.split_first() else {
            bail_usage!(
                "no row has the heading {PATH_COLUMN}\n  \
                 help: a manifest is a CSV or TSV file whose column of recordings is called {PATH_COLUMN}"
            );
        };
        let roles = assign_column_roles(headings)?;
        let header = text.lines().nth(header_line_number - 1).unwrap_or_default();
        let empty_cell = Cell {
            text: "",
            base_directory: path.parent().unwrap_or(path),
            units_per_second: 1.0,
            // Spreadsheets separate cells with semicolons where the comma is the decimal mark.
            may_group_with_points: header.contains(';'),
        };
        let mut rows = Vec::new();
        for line @ (_, cells) in lines {
            // Concatenated manifests repeat their header.
            if cells != headings
                && !is_comment(
                    Cell {
                        text: &cells[0],
                        ..empty_cell
                    },
                    &roles[0],
                )
            {
                rows.push(parse_row(line, &roles, empty_cell)?);
            }
        }
        if rows.is_empty() {
            bail_usage!("there are no rows below the header\n  help: add a row for each recording");
        }
        let factor_names = roles.into_iter().filter_map(|role| match role {
            ColumnRole::Factor(name) => Some(name),
            _ => None,
        });
        Ok(Self {
            path: path.to_owned(),
            factor_names: factor_names.collect(),
            rows,
        })
    }

    /// Values such as `WT` and `wt` are different groups, which is rarely intended.
    fn warn_about_letter_case(&self) {
        for (index, name) in self.factor_names.iter().enumerate() {
            let mut spellings = BTreeMap::<String, BTreeSet<&str>>::new();
            for value in self.rows.iter().map(|row| &row.factors[index]) {
                let values = spellings.entry(value.to_lowercase()).or_default();
                values.insert(value);
            }
            for values in spellings.into_values().filter(|values| values.len() > 1) {
                let message = format!(
                    "the factor {name} has the values {}, which differ only in letter case",
                    Vec::from_iter(values).join(" and ")
                );
                tracing::warn!("{}", message.replace(char::is_control, " "));
            }
        }
    }
}

/// A factor's value may start with `#`, as in `#3`, and so may the name of an existing file.
fn is_comment(first_cell: Cell, first_role: &ColumnRole) -> bool {
    let text = first_cell.text;
    match first_role {
        _ if !text.starts_with('#') => false,
        ColumnRole::Factor(_) => text.starts_with("# "),
        ColumnRole::Path if first_cell.resolve_path().exists() => false,
        _ => !table::is_missing(text),
    }
}

/// Cells that the line lacks are empty. `empty_cell` has what all cells of the file share.
fn parse_row(
    (line_number, cells): &TextRow,
    roles: &[ColumnRole],
    empty_cell: Cell,
) -> Result<DesignRow> {
    let mut row = DesignRow {
        line_number: *line_number,
        ..DesignRow::default()
    };
    for index in 0..roles.len().max(cells.len()) {
        let text = cells.get(index).map_or("", |cell| unescape_label(cell));
        let mut cell = Cell { text, ..empty_cell };
        match roles.get(index).unwrap_or(&ColumnRole::Unnamed) {
            ColumnRole::Factor(_) => row.factors.push(text.to_owned()),
            ColumnRole::Path if text.is_empty() => {
                bail_usage!("line {line_number} has no path\n  help: fill it in, or remove the row")
            }
            ColumnRole::Path => row.path = cell.resolve_path(),
            _ if table::is_missing(text) => {}
            ColumnRole::Stream => row.stream = Some(text.to_owned()),
            ColumnRole::Setting {
                column,
                units_per_second,
            } => {
                cell.units_per_second = *units_per_second;
                match (column.parse_cell)(&cell) {
                    Ok(setting) => row.settings.push(setting),
                    Err(help) => bail_usage!(
                        "line {line_number} has the invalid {} {text:?}\n  help: {help}",
                        column.name
                    ),
                }
            }
            // pandas and R write their row numbers in a first column without a heading.
            ColumnRole::Unnamed if index == 0 && text.parse::<u64>().is_ok() => {}
            ColumnRole::Unnamed => bail_usage!(
                "line {line_number} has {text:?} in column {}, which has no heading\n  \
                 help: name the column, or put quotes around a cell that contains the separator",
                index + 1
            ),
        }
    }
    Ok(row)
}
