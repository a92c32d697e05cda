//! Finds the factors and metrics of a study in its tables, including the columns that its user added.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use corral_results::fmri::CLUSTERS_FILE;
use corral_results::table::read_columns;
use corral_results::{
    FAILURES_FILE, LeafRun, RECORDING_COLUMN, RECORDINGS_FILE, RunSet, SUMMARY_FILE,
};
use serde::Serialize;
use serde_json::Value;

use super::text_table::{TextTable, parse_number};

const PATH_COLUMN: &str = "path";
const STREAM_COLUMN: &str = "stream";
/// The columns of `recordings.csv` that are not factors.
const RECORDING_COLUMNS: [&str; 4] = [RECORDING_COLUMN, PATH_COLUMN, STREAM_COLUMN, "summary"];

/// A named column, with a value for each run of the [`RunSet`].
pub struct Column<T> {
    pub name: String,
    pub values: Vec<T>,
}

/// The columns of `recordings.csv` and `summary.csv`, in the order of the runs.
pub struct StudyColumns {
    pub factors: Vec<Column<String>>,
    pub metrics: Vec<Column<f64>>,
}

impl StudyColumns {
    pub fn read(directory: &Path, runs: &RunSet) -> Result<Self> {
        let recordings = TextTable::read(&directory.join(RECORDINGS_FILE))?;
        let mut factors = align_columns(&recordings, &runs.runs, &[])?;
        factors.retain(|column| !RECORDING_COLUMNS.contains(&column.name.as_str()));
        if runs.runs.iter().any(|run| run.has_result(CLUSTERS_FILE)) {
            let metrics = count_clusters(&runs.runs)?;
            return Ok(Self { factors, metrics });
        }

        let mut metrics = Vec::new();
        let summary_path = directory.join(SUMMARY_FILE);
        if summary_path.exists() {
            let summary = TextTable::read(&summary_path)?;
            for column in align_columns(&summary, &runs.runs, &runs.list_parameter_columns())? {
                if factors.iter().any(|factor| factor.name == column.name) {
                    continue;
                }
                let numbers = column.values.iter().map(|cell| parse_number(cell));
                match numbers.collect() {
                    Some(values) => metrics.push(Column {
                        name: column.name,
                        values,
                    }),
                    None => factors.push(column),
                }
            }
        }
        Ok(Self { factors, metrics })
    }
}

/// Returns each run's cells in the columns of `table` that do not identify a row. A run without a
/// row has empty cells.
fn align_columns(
    table: &TextTable,
    runs: &[LeafRun],
    parameter_columns: &[String],
) -> Result<Vec<Column<String>>> {
    let mut key_columns = vec![table.find_column(RECORDING_COLUMN)?];
    for heading in parameter_columns {
        key_columns.push(table.find_column(heading)?);
    }
    let mut rows_by_key = HashMap::new();
    for row in &table.rows {
        let parameters = key_columns[1..]
            .iter()
            .map(|&column| normalize_parameter(&row[column]));
        rows_by_key.insert(
            (row[key_columns[0]].as_str(), Vec::from_iter(parameters)),
            row,
        );
    }
    let mut run_rows = Vec::new();
    for run in runs {
        let variants = run.variants.iter().take(parameter_columns.len());
        let parameters = variants.map(|variant| match &variant.value {
            Value::String(text) => normalize_parameter(text),
            value => normalize_parameter(&value.to_string()),
        });
        let recording = run.recording.as_deref().unwrap_or_default();
        run_rows.push(rows_by_key.get(&(recording, parameters.collect())).copied());
    }

    let mut columns = Vec::new();
    for (index, name) in table.headings.iter().enumerate() {
        if !key_columns.contains(&index) {
            let cells = run_rows
                .iter()
                .map(|row| row.map_or_default(|row| row[index].clone()));
            columns.push(Column {
                name: name.clone(),
                values: cells.collect(),
            });
        }
    }
    Ok(columns)
}

/// A spreadsheet may have saved `1.0` as `1`.
fn normalize_parameter(cell: &str) -> String {
    cell.parse::<f64>()
        .map_or_else(|_| cell.to_owned(), |number| number.to_string())
}

/// Returns the metrics of a study of `corral fmri`, which has no `summary.csv`.
fn count_clusters(runs: &[LeafRun]) -> Result<Vec<Column<f64>>> {
    let mut cluster_counts = Vec::new();
    let mut voxel_counts = Vec::new();
    for run in runs {
        let columns = read_columns(&run.directory.join(CLUSTERS_FILE))?;
        let sizes = columns.into_iter().find(|(name, _)| name == "voxels");
        let sizes = sizes.map_or_default(|(_, sizes)| sizes);
        cluster_counts.push(sizes.len() as f64);
        voxel_counts.push(sizes.iter().sum());
    }
    let columns = [
        ("cluster_count", cluster_counts),
        ("voxel_count", voxel_counts),
    ];
    Ok(columns
        .map(|(name, values)| Column {
            name: name.to_owned(),
            values,
        })
        .into())
}

/// A row of `failures.csv`.
#[derive(Serialize)]
pub struct FailedRecording {
    path: String,
    stream: String,
    error: String,
}

pub fn read_failures(directory: &Path) -> Result<Vec<FailedRecording>> {
    let path = directory.join(FAILURES_FILE);
    if !path.exists() {
        return Ok(Vec::new());
    }
    let table = TextTable::read(&path)?;
    let path_column = table.find_column(PATH_COLUMN)?;
    let stream_column = table.find_column(STREAM_COLUMN)?;
    let error_column = table.find_column("error")?;
    let failures = table.rows.iter().map(|row| FailedRecording {
        path: row[path_column].clone(),
        stream: row[stream_column].clone(),
        error: row[error_column].clone(),
    });
    Ok(failures.collect())
}
