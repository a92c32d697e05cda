//! Exports the results of `corral states`, which may have variants.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use corral_common::{bail_usage, iterate_pairs};
use corral_system::files::{FileMode, close_file, replace_file};

use super::directory::replace_directory_files;
use super::format::{Export, ExportFormat, ExportTarget, WRITE_BUFFER_BYTES};
use super::run_set::{FILE_COLUMN, INDEX_FILE, format_file_stem, list_previous_files};
use super::state_variables::collect_state_variables;
use super::variable::AxisOrder;
use super::{hdf5, mat};
use crate::RunSet;
use crate::states::StatesResults;
use crate::table::{CsvWriter, escape_label};

const CENTROID_COLUMNS: [&str; 10] = [
    "state", "i", "label_i", "x_i", "y_i", "j", "label_j", "x_j", "y_j", "r",
];

/// Exports `runs`, which are the run in `directory` or its variants. Variants give one CSV table, or
/// else a directory.
pub fn export_states(runs: &RunSet, directory: &Path, target: &ExportTarget) -> Result<Export> {
    let format = target.format;
    if format.has_one_window_per_file() {
        bail_usage!(
            "--to {} holds the network of a window, but {} holds states\n  help: give --to hdf5, mat or csv",
            format.extension(),
            directory.display()
        );
    }
    let is_directory = format != ExportFormat::Csv && !runs.runs[0].variants.is_empty();
    target.write_export(directory, is_directory, |path| {
        if is_directory {
            let previous_files = list_previous_files(runs, format, path)?;
            return replace_directory_files(path, &previous_files, |directory| {
                write_variant_files(runs, format, directory)
            });
        }
        replace_file(path, FileMode::Default, |file| match format {
            ExportFormat::Csv => write_centroid_table(runs, file),
            _ => write_arrays(&runs.runs[0].directory, format, file),
        })?;
        Ok(vec![path.to_owned()])
    })
}

/// `format` is HDF5 or MATLAB.
fn write_arrays(run_directory: &Path, format: ExportFormat, file: &File) -> Result<()> {
    let results = StatesResults::open(run_directory)?;
    let output = &mut BufWriter::with_capacity(WRITE_BUFFER_BYTES, file);
    if format == ExportFormat::Mat {
        mat::write_mat(
            &collect_state_variables(&results, AxisOrder::ColumnMajor)?,
            output,
        )?;
    } else {
        hdf5::write_hdf5(
            &collect_state_variables(&results, AxisOrder::RowMajor)?,
            output,
        )?;
    }
    Ok(output.flush()?)
}

/// Writes a file for each variant, and the index. Returns their names.
fn write_variant_files(
    runs: &RunSet,
    format: ExportFormat,
    directory: &Path,
) -> Result<Vec<String>> {
    let mut columns = runs.list_leading_columns(&[]);
    columns.insert(0, FILE_COLUMN.to_owned());
    let mut index = CsvWriter::create(&directory.join(INDEX_FILE), columns)?;
    let mut names = vec![INDEX_FILE.to_owned()];
    for run in &runs.runs {
        let name = format!("{}.{}", format_file_stem(run)?, format.extension());
        let file = File::create_new(directory.join(&name))?;
        write_arrays(&run.directory, format, &file)?;
        close_file(file)?;
        index.write_row((escape_label(&name), run.format_leading_cells()))?;
        names.push(name);
    }
    index.flush()?;
    Ok(names)
}

/// Writes a row for each pair of each centroid, unless its value is NaN.
fn write_centroid_table(runs: &RunSet, file: &File) -> Result<()> {
    let mut writer = csv::WriterBuilder::new()
        .has_headers(false)
        .buffer_capacity(WRITE_BUFFER_BYTES)
        .from_writer(file);
    writer.serialize((runs.list_leading_columns(&[]), CENTROID_COLUMNS))?;
    for run in &runs.runs {
        let results = StatesResults::open(&run.directory)?;
        let leading_cells = run.format_leading_cells();
        let channel_cells: Vec<_> = (0..)
            .zip(&results.channels)
            .map(|(index, channel)| (index, escape_label(&channel.label), channel.x, channel.y))
            .collect();
        for state in 0..results.state_count {
            let values: Vec<f32> = results.centroids.read_row(state)?;
            for (pair, value) in iterate_pairs(channel_cells.len()).zip(values) {
                if !value.is_nan() {
                    let endpoint_cells = pair.map(|channel| &channel_cells[channel]);
                    writer.serialize((&leading_cells, state, endpoint_cells, value))?;
                }
            }
        }
    }
    Ok(writer.flush()?)
}
