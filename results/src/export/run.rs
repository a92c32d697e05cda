//! Exports one ordinary run.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use corral_system::files::{FileMode, close_file, replace_file};

use super::directory::replace_directory_files;
use super::format::{Export, ExportFormat, ExportTarget, WRITE_BUFFER_BYTES};
use super::variable::AxisOrder;
use super::variables::collect_variables;
use super::{edge_table, graphs, hdf5, mat};
use crate::RunResults;

/// The start of the name of each file in an exported directory. The window's index follows.
const WINDOW_FILE_PREFIX: &str = "window-";

/// Exports the windows `window_indices`. Several windows in a graph format make a directory.
pub fn export_results(
    results: &RunResults,
    window_indices: &[usize],
    target: &ExportTarget,
) -> Result<Export> {
    let format = target.format;
    let is_directory = format.has_one_window_per_file() && window_indices.len() > 1;
    target.write_export(&results.directory, is_directory, |path| {
        if is_directory {
            return write_directory(results, format, window_indices, path);
        }
        replace_file(path, FileMode::Default, |file| {
            write_file(results, format, window_indices, file)
        })?;
        Ok(vec![path.to_owned()])
    })
}

/// Writes one file for each window to `directory`, in place of the windows of a previous export.
fn write_directory(
    results: &RunResults,
    format: ExportFormat,
    window_indices: &[usize],
    directory: &Path,
) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let previous_files: Vec<PathBuf> = entries
        .map(|entry| entry.path())
        .filter(|path| is_window_file(path, format.extension()))
        .collect();
    replace_directory_files(directory, &previous_files, |temporary_directory| {
        let mut names = Vec::new();
        for &window_index in window_indices {
            let name = format_window_name(results, window_index, format);
            let file = File::create(temporary_directory.join(&name))?;
            write_file(results, format, &[window_index], &file)?;
            close_file(file)?;
            names.push(name);
        }
        Ok(names)
    })
}

/// Returns a file name such as `window-07.gexf`.
pub(super) fn format_window_name(
    results: &RunResults,
    window_index: usize,
    format: ExportFormat,
) -> String {
    let extension = format.extension();
    let digit_count = (results.windows.len() - 1).to_string().len();
    format!("{WINDOW_FILE_PREFIX}{window_index:0digit_count$}.{extension}")
}

fn is_window_file(path: &Path, extension: &str) -> bool {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let index = stem.strip_prefix(WINDOW_FILE_PREFIX);
    index.is_some_and(|index| index.parse::<usize>().is_ok())
        && path.extension().is_some_and(|actual| actual == extension)
}

/// For a graph format, `window_indices` has one element.
pub(super) fn write_file(
    results: &RunResults,
    format: ExportFormat,
    window_indices: &[usize],
    file: &File,
) -> Result<()> {
    if format.has_one_window_per_file() {
        results.check_has_pairs("a graph file")?;
    }
    let output = &mut BufWriter::with_capacity(WRITE_BUFFER_BYTES, file);
    match format {
        ExportFormat::Hdf5 => {
            let variables = collect_variables(results, window_indices, AxisOrder::RowMajor)?;
            hdf5::write_hdf5(&variables, output)?;
        }
        ExportFormat::Mat => {
            let variables = collect_variables(results, window_indices, AxisOrder::ColumnMajor)?;
            mat::write_mat(&variables, output)?;
        }
        ExportFormat::Csv => edge_table::write_edge_table(results, window_indices, output)?,
        ExportFormat::Graphml => graphs::write_graphml(results, window_indices[0], output)?,
        ExportFormat::Gexf => graphs::write_gexf(results, window_indices[0], output)?,
    }
    Ok(output.flush()?)
}
