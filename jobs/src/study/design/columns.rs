//! Decides what each column of the manifest holds, from its heading.

use anyhow::Result;
use corral_common::bail_usage;
use corral_dataset::TimeUnit;

use super::row_setting::{SETTING_COLUMNS, SettingColumn};

pub const PATH_COLUMN: &str = "path";
pub const STREAM_COLUMN: &str = "stream";

/// What a column holds.
pub enum ColumnRole {
    Path,
    Stream,
    Setting {
        column: &'static SettingColumn,
        /// The heading's time unit: 1000 for milliseconds, and 1 if it has none.
        units_per_second: f64,
    },
    /// A factor with this name.
    Factor(String),
    /// The column has no heading.
    Unnamed,
}

impl ColumnRole {
    fn get_name(&self) -> Option<&str> {
        match self {
            Self::Path => Some(PATH_COLUMN),
            Self::Stream => Some(STREAM_COLUMN),
            Self::Setting { column, .. } => Some(column.name),
            Self::Factor(name) => Some(name),
            Self::Unnamed => None,
        }
    }
}

/// Fails if two headings name one column, or if a heading may be a misspelled setting.
pub fn assign_column_roles(headings: &[String]) -> Result<Vec<ColumnRole>> {
    let mut roles = Vec::new();
    let mut names = Vec::new();
    for heading in headings {
        let role = parse_heading(heading)?;
        if let Some(name) = role.get_name().map(str::to_lowercase) {
            if names.contains(&name) {
                bail_usage!("two columns are called {name}\n  help: rename or remove one");
            }
            names.push(name);
        }
        roles.push(role);
    }
    Ok(roles)
}

fn parse_heading(heading: &str) -> Result<ColumnRole> {
    if heading.is_empty() {
        return Ok(ColumnRole::Unnamed);
    }
    let key = normalize_heading(heading);
    match key.as_str() {
        PATH_COLUMN => return Ok(ColumnRole::Path),
        STREAM_COLUMN => return Ok(ColumnRole::Stream),
        _ => {}
    }
    for column in SETTING_COLUMNS {
        let units_per_second = match key.strip_prefix(&normalize_heading(column.name)) {
            Some("") => Some(1.0),
            Some(unit) if column.is_time => unit.parse().ok().and_then(TimeUnit::per_second),
            _ => None,
        };
        if let Some(units_per_second) = units_per_second {
            return Ok(ColumnRole::Setting {
                column,
                units_per_second,
            });
        }
    }
    let setting_names = SETTING_COLUMNS.iter().map(|column| column.name);
    for name in setting_names.chain([STREAM_COLUMN]) {
        if strsim::osa_distance(&key, &normalize_heading(name)) <= 1 {
            bail_usage!(
                "the column {heading:?} would be a factor, but is one character from the setting \
                 {name}\n  help: rename it to {name}, or give the factor a less similar name"
            );
        }
    }
    Ok(ColumnRole::Factor(heading.to_owned()))
}

/// Makes `Drop labels`, `drop-labels` and `dropLabels` equal.
fn normalize_heading(heading: &str) -> String {
    let lowercase = heading.to_lowercase();
    lowercase.replace(|character: char| !character.is_alphanumeric(), "")
}
