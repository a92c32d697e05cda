//! Keeps the columns that the user has added to a study's tables.
//!
//! Their cells are matched to the rows of the new table by its key columns, so the user may also
//! sort the rows and reorder the columns. If a cell has no row to go to, the edited table is saved
//! under another name. Cells are bytes, because a spreadsheet may not write UTF-8.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};
use corral_results::FACTOR_PREFIX;
use corral_results::table::escape_label;
use corral_system::files::{FileMode, replace_file};
use csv::{ByteRecord, Reader, ReaderBuilder, Writer};

use super::tables::TableSchema;

/// Follows the stem in the name of a saved table, as in `recordings.edited-1.csv`.
pub const EDITED_INFIX: &str = ".edited-";

type Cells = Vec<Vec<u8>>;

/// The user's columns in a published table.
#[derive(Default)]
struct UserColumns {
    /// The whole table.
    contents: Vec<u8>,
    names: Cells,
    /// The user's cells in each row where any is not empty, by the row's key.
    rows: HashMap<Cells, Cells>,
    /// Whether some of the user's cells have no unique key, or no column name of their own.
    has_unmatched_cells: bool,
}

impl UserColumns {
    /// Returns no columns if there is no file at `path`. That table has the factors `factor_names`,
    /// which need not be those of `schema`.
    fn read(path: &Path, schema: &TableSchema, factor_names: &[String]) -> Result<Self> {
        let contents = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            result => result.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let mut reader = ReaderBuilder::new()
            .flexible(true)
            .from_reader(&contents[..]);
        let header = reader.byte_headers()?.clone();
        let find_column = |name: &String| header.iter().position(|cell| cell == name.as_bytes());
        let mut result_columns = schema.columns.clone();
        result_columns.retain(|name| !schema.factor_columns.contains(name));
        let mut own_indices: Vec<_> = result_columns.iter().filter_map(find_column).collect();
        for name in factor_names {
            let headings = [escape_label(name), format!("{FACTOR_PREFIX}{name}")];
            let mut indices = headings.iter().filter_map(find_column);
            own_indices.extend(indices.find(|index| !own_indices.contains(index)));
        }
        let mut user_indices = Vec::from_iter(0..header.len());
        user_indices.retain(|index| !own_indices.contains(index));
        // A new factor replaces the user's column of the same name.
        let factor_indices: Vec<_> = schema
            .factor_columns
            .iter()
            .filter_map(find_column)
            .collect();
        let replaced_count = user_indices
            .extract_if(.., |index| factor_indices.contains(index))
            .count();
        let key_indices: Option<Vec<_>> = schema.key_columns.iter().map(find_column).collect();

        let mut columns = Self {
            has_unmatched_cells: replaced_count > 0,
            ..Self::default()
        };
        if let Some(key_indices) = key_indices {
            columns.names = select_cells(&header, &user_indices);
            for row in reader.byte_records() {
                let row = row?;
                let mut unnamed_cells = row.iter().skip(header.len());
                columns.has_unmatched_cells |= unnamed_cells.any(|cell| !cell.is_empty());
                let cells = select_cells(&row, &user_indices);
                if cells.iter().any(|cell| !cell.is_empty()) {
                    let key = select_cells(&row, &key_indices);
                    let first_cells = columns.rows.entry(key).or_insert_with(|| cells.clone());
                    columns.has_unmatched_cells |= *first_cells != cells;
                }
            }
        } else {
            columns.has_unmatched_cells = !header.is_empty();
        }
        Ok(Self {
            contents,
            ..columns
        })
    }

    /// Appends the columns to the table at `path`. Returns the number of `rows` that it has.
    fn append_to_table(&self, path: &Path, schema: &TableSchema) -> Result<usize> {
        let find_column = |name| schema.columns.iter().position(|column| column == name);
        let key_indices: Vec<_> = schema.key_columns.iter().filter_map(find_column).collect();
        let empty_cells = vec![Vec::new(); self.names.len()];
        let mut matched_keys = HashSet::new();
        replace_file(path, FileMode::Default, |file| {
            let mut reader = Reader::from_path(path)?;
            let mut writer = Writer::from_writer(file);
            let mut header = reader.byte_headers()?.clone();
            header.extend(&self.names);
            writer.write_byte_record(&header)?;
            for row in reader.byte_records() {
                let mut row = row?;
                match self.rows.get_key_value(&select_cells(&row, &key_indices)) {
                    Some((key, cells)) => {
                        matched_keys.insert(key);
                        row.extend(cells);
                    }
                    None => row.extend(&empty_cells),
                }
                writer.write_byte_record(&row)?;
            }
            Ok(writer.flush()?)
        })?;
        Ok(matched_keys.len())
    }

    /// Saves the table that was read from `path` under the first name that holds no other table.
    fn save_table(&self, path: &Path) -> Result<()> {
        let stem = path.file_stem().unwrap_or_default().display();
        let is_available = |path: &Path| {
            path.symlink_metadata().is_err()
                || fs::read(path).is_ok_and(|contents| contents == self.contents)
        };
        let saved_path = (1..)
            .map(|number| path.with_file_name(format!("{stem}{EDITED_INFIX}{number}.csv")))
            .find(|path| is_available(path))
            .expect("the range is unbounded");
        replace_file(&saved_path, FileMode::Default, |mut file| {
            Ok(file.write_all(&self.contents)?)
        })?;
        tracing::warn!(
            "{} has added cells that the new results have no row or column for, so it was saved as {}",
            path.display(),
            saved_path.display()
        );
        Ok(())
    }
}

/// A missing cell is empty.
fn select_cells(row: &ByteRecord, indices: &[usize]) -> Cells {
    let cells = indices.iter().map(|&index| row.get(index));
    cells.map(|cell| cell.unwrap_or_default().into()).collect()
}

/// Appends the user's columns at `published_path` to the table at `new_path`, which will replace it.
/// If there is no new table, the published one will be deleted. It has the factors `factor_names`.
pub fn carry_user_columns(
    published_path: &Path,
    new_path: &Path,
    schema: &TableSchema,
    factor_names: &[String],
) -> Result<()> {
    let columns = UserColumns::read(published_path, schema, factor_names)?;
    let mut matched_count = 0;
    if !columns.names.is_empty() && new_path.exists() {
        matched_count = columns.append_to_table(new_path, schema)?;
    }
    if columns.has_unmatched_cells || matched_count < columns.rows.len() {
        columns.save_table(published_path)?;
    }
    Ok(())
}

/// Saves a copy of the table at `path`, which will be deleted, if the user has added cells to it.
pub fn save_user_columns(path: &Path, schema: &TableSchema, factor_names: &[String]) -> Result<()> {
    let columns = UserColumns::read(path, schema, factor_names)?;
    if columns.has_unmatched_cells || !columns.rows.is_empty() {
        columns.save_table(path)?;
    }
    Ok(())
}
