//! The rows that one run contributes to each of the study's joint tables.

use std::collections::HashMap;

use anyhow::{Context, Error, Result, anyhow, ensure};
use corral_dataset::{FileSystem, LocalFileSystem};
use corral_network::MetricOptions;
use corral_results::fmri::CLUSTERS_FILE;
use corral_results::npy::NpyFile;
use corral_results::series::SEED_MAP_FILE;
use corral_results::{
    ACTIVITY_FILE, CHANNELS_FILE, CONDITIONS_FILE, CORRELATIONS_FILE, DISTANCE_FILE, LeafRun,
    METRICS_FILE, WAVES_FILE, WINDOW_EVENT_COLUMNS, WINDOWS_FILE,
};
use csv::StringRecord;

use super::recording_table::{RecordingTable, detect_columns};
use super::settings::JointTable;
use crate::correlate::CENSORED_COLUMN;

/// The first of a run's own columns in `summary.csv`.
const COUNT_COLUMNS: [&str; 2] = ["channel_count", "window_count"];
/// The columns of `metrics.csv` that identify a window.
const WINDOW_COLUMNS: [&str; 2] = ["window", "start_s"];
/// The node values that are labels, and so have no mean over windows.
const CATEGORICAL_NODE_VALUES: [&str; 1] = ["community"];

/// Rows with named columns.
#[derive(Default)]
pub struct RunRows {
    pub columns: Vec<String>,
    pub rows: Vec<StringRecord>,
}

impl RunRows {
    /// Appends a column with one of `cells` in each row.
    fn add_column(&mut self, name: &str, cells: impl IntoIterator<Item: AsRef<str>>) {
        self.columns.push(name.to_owned());
        for (row, cell) in self.rows.iter_mut().zip(cells) {
            row.push_field(cell.as_ref());
        }
    }

    /// Returns the cells of the column `name`, or none if there is no such column.
    fn list_cells(&self, name: &str) -> impl Iterator<Item = &str> {
        let index = self.columns.iter().position(|column| column == name);
        self.rows.iter().filter_map(move |row| row.get(index?))
    }

    /// Returns the condition and the time of each row.
    fn list_condition_keys(&self) -> impl Iterator<Item = (&str, &str)> {
        let [_, conditions, times] = WINDOW_EVENT_COLUMNS.map(|name| self.list_cells(name));
        conditions.zip(times)
    }

    /// Appends each metric's mean. `row_indices` says to which row each of `metrics` belongs.
    fn add_metric_means(&mut self, metrics: &Self, row_indices: &[usize]) {
        for name in &metrics.columns {
            if WINDOW_COLUMNS.contains(&name.as_str()) {
                continue;
            }
            let mut means = vec![WindowMean::default(); self.rows.len()];
            for (cell, &index) in metrics.list_cells(name).zip(row_indices) {
                means[index].add_value(cell.parse().unwrap_or(f64::NAN));
            }
            self.add_column(
                name,
                means.iter().map(|mean| mean.compute_mean().to_string()),
            );
        }
    }
}

/// Reads the results of a study's runs.
pub struct RunReader {
    /// The result of [`detect_columns`] for each table.
    common_columns: HashMap<&'static str, Vec<String>>,
}

impl RunReader {
    pub fn new(runs: &[LeafRun]) -> Self {
        let names = [
            ACTIVITY_FILE,
            CHANNELS_FILE,
            CLUSTERS_FILE,
            CONDITIONS_FILE,
            DISTANCE_FILE,
            METRICS_FILE,
            WAVES_FILE,
            WINDOWS_FILE,
        ];
        Self {
            common_columns: names.map(|name| (name, detect_columns(runs, name))).into(),
        }
    }

    /// Returns the columns of [`Self::read_rows`], without computing the rows.
    pub fn list_columns(&self, table: JointTable, run: &LeafRun) -> Vec<String> {
        let list_own_columns = |name| {
            if !run.has_result(name) {
                return Vec::new();
            }
            let common_columns = &self.common_columns[name];
            match RecordingTable::read(run, name) {
                Ok(table) => table.list_own_columns(common_columns),
                Err(_) => common_columns.clone(),
            }
        };
        let list_metric_columns = || {
            let mut columns = list_own_columns(METRICS_FILE);
            columns.retain(|column| !WINDOW_COLUMNS.contains(&column.as_str()));
            columns
        };
        let has_conditions = run.has_result(CONDITIONS_FILE);
        match table {
            JointTable::Concatenated(name) => list_own_columns(name),
            JointTable::Metrics => {
                let mut columns = list_own_columns(METRICS_FILE);
                if has_conditions {
                    columns.extend(WINDOW_EVENT_COLUMNS.map(str::to_owned));
                }
                columns
            }
            JointTable::Conditions if has_conditions => {
                [list_own_columns(CONDITIONS_FILE), list_metric_columns()].concat()
            }
            JointTable::Conditions => Vec::new(),
            JointTable::Summary => {
                let count_columns = COUNT_COLUMNS.map(str::to_owned).into();
                [
                    count_columns,
                    Vec::from_iter(self.has_censoring().then(|| CENSORED_COLUMN.to_owned())),
                    list_own_columns(ACTIVITY_FILE),
                    list_metric_columns(),
                ]
                .concat()
            }
            JointTable::Nodes => {
                let mut columns = list_own_columns(CHANNELS_FILE);
                columns.extend(list_node_values(run).map(str::to_owned));
                columns
            }
        }
    }

    /// Fails, and names the file, if a result differs from what `run` wrote.
    pub fn read_rows(&self, table: JointTable, run: &LeafRun) -> Result<RunRows> {
        match table {
            JointTable::Concatenated(name) => self.read_table(run, name),
            JointTable::Metrics => self.read_metric_rows(run),
            JointTable::Conditions => self.read_condition_rows(run),
            JointTable::Summary => self.read_summary_row(run),
            JointTable::Nodes => self.read_node_rows(run),
        }
    }

    /// Returns whether the runs have `--scrub`.
    fn has_censoring(&self) -> bool {
        let columns = &self.common_columns[WINDOWS_FILE];
        columns.iter().any(|column| column == CENSORED_COLUMN)
    }

    /// Returns no columns if the run did not write the table.
    fn read_table(&self, run: &LeafRun, name: &'static str) -> Result<RunRows> {
        if !run.has_result(name) {
            return Ok(RunRows::default());
        }
        let read_verified = || {
            let table = RecordingTable::read(run, name)?;
            let columns = table.list_own_columns(&self.common_columns[name]);
            let rows = table.select_verified_rows(&columns)?;
            Ok(RunRows { columns, rows })
        };
        read_verified().map_err(|error| build_damage_error(run, name, &error))
    }

    fn read_summary_row(&self, run: &LeafRun) -> Result<RunRows> {
        let metrics = self.read_table(run, METRICS_FILE)?;
        let window_count = if run.has_result(METRICS_FILE) {
            metrics.rows.len()
        } else {
            let name = if run.has_result(SEED_MAP_FILE) {
                SEED_MAP_FILE
            } else {
                CORRELATIONS_FILE
            };
            let (_, [window_count, _]) =
                open_array(run, name).map_err(|error| build_damage_error(run, name, &error))?;
            window_count
        };
        let channel_count = self.read_table(run, CHANNELS_FILE)?.rows.len();

        let mut summary = RunRows {
            columns: Vec::new(),
            rows: vec![StringRecord::new()],
        };
        for (name, count) in COUNT_COLUMNS.into_iter().zip([channel_count, window_count]) {
            summary.add_column(name, [count.to_string()]);
        }
        if self.has_censoring() {
            let windows = self.read_table(run, WINDOWS_FILE)?;
            let mut mean = WindowMean::default();
            for cell in windows.list_cells(CENSORED_COLUMN) {
                mean.add_value(cell.parse().unwrap_or(f64::NAN));
            }
            summary.add_column(CENSORED_COLUMN, [mean.compute_mean().to_string()]);
        }
        let activity = self.read_table(run, ACTIVITY_FILE)?;
        for (name, cell) in activity.columns.iter().zip(activity.rows.iter().flatten()) {
            summary.add_column(name, [cell]);
        }
        summary.add_metric_means(&metrics, &vec![0; metrics.rows.len()]);
        Ok(summary)
    }

    fn read_metric_rows(&self, run: &LeafRun) -> Result<RunRows> {
        let mut metrics = self.read_table(run, METRICS_FILE)?;
        if run.has_result(CONDITIONS_FILE) {
            let windows = self.read_table(run, WINDOWS_FILE)?;
            for name in WINDOW_EVENT_COLUMNS {
                metrics.add_column(name, windows.list_cells(name));
            }
        }
        Ok(metrics)
    }

    fn read_condition_rows(&self, run: &LeafRun) -> Result<RunRows> {
        let mut conditions = self.read_table(run, CONDITIONS_FILE)?;
        if conditions.rows.is_empty() || !run.has_result(METRICS_FILE) {
            return Ok(conditions);
        }
        let indices_by_key: HashMap<_, usize> = conditions.list_condition_keys().zip(0..).collect();
        let windows = self.read_table(run, WINDOWS_FILE)?;
        let row_indices = windows
            .list_condition_keys()
            .map(|key| indices_by_key.get(&key).copied())
            .collect::<Option<Vec<_>>>()
            .with_context(|| format!("it lacks a condition of {WINDOWS_FILE}"))
            .map_err(|error| build_damage_error(run, CONDITIONS_FILE, &error))?;
        conditions.add_metric_means(&self.read_table(run, METRICS_FILE)?, &row_indices);
        Ok(conditions)
    }

    fn read_node_rows(&self, run: &LeafRun) -> Result<RunRows> {
        let mut nodes = self.read_table(run, CHANNELS_FILE)?;
        for name in list_node_values(run) {
            let cells = format_node_means(run, name, nodes.rows.len())
                .map_err(|error| build_damage_error(run, &format_array_name(name), &error))?;
            nodes.add_column(name, cells);
        }
        Ok(nodes)
    }
}

/// The mean of a value over the windows in which it is not NaN.
#[derive(Clone, Default)]
struct WindowMean {
    sum: f64,
    count: u64,
}

impl WindowMean {
    fn add_value(&mut self, value: f64) {
        if !value.is_nan() {
            self.sum += value;
            self.count += 1;
        }
    }

    /// Returns NaN if there are no values.
    fn compute_mean(&self) -> f64 {
        self.sum / self.count as f64
    }
}

fn format_array_name(node_value_name: &str) -> String {
    format!("{node_value_name}.npy")
}

fn list_node_values(run: &LeafRun) -> impl Iterator<Item = &'static str> {
    MetricOptions::list_all_node_value_names()
        .filter(|name| run.has_result(&format_array_name(name)))
}

/// Opens an array with two axes, and returns their lengths too.
fn open_array(run: &LeafRun, file_name: &str) -> Result<(NpyFile, [usize; 2])> {
    let array = NpyFile::open(&run.directory.join(file_name))?.context("it is missing")?;
    let shape = <[u64; 2]>::try_from(&array.shape[..])
        .with_context(|| format!("it has the shape {:?}", array.shape))?;
    Ok((array, shape.map(|length| length as usize)))
}

/// Returns each channel's cell for the node value `name`.
fn format_node_means(run: &LeafRun, name: &str, channel_count: usize) -> Result<Vec<String>> {
    let file_name = format_array_name(name);
    let (array, [window_count, column_count]) = open_array(run, &file_name)?;
    ensure!(
        column_count == channel_count,
        "it has {column_count} channels, and {CHANNELS_FILE} has {channel_count}"
    );
    if let Some(&expected_checksum) = run.checksums.get(&file_name) {
        // A relative path that contains a colon would be taken for a path at a store.
        let checksum = LocalFileSystem.compute_checksum(&std::path::absolute(&array.path)?)?;
        ensure!(
            checksum == expected_checksum,
            "it does not match the checksum in run.json"
        );
    }
    if window_count > 1 && CATEGORICAL_NODE_VALUES.contains(&name) {
        return Ok(vec![String::new(); channel_count]);
    }
    let mut means = vec![WindowMean::default(); channel_count];
    for window_index in 0..window_count {
        for (mean, value) in means.iter_mut().zip(array.read_row::<f32>(window_index)?) {
            mean.add_value(value.into());
        }
    }
    let cells = means.iter().map(|mean| mean.compute_mean() as f32);
    Ok(cells.map(|mean| mean.to_string()).collect())
}

fn build_damage_error(run: &LeafRun, file_name: &str, cause: &Error) -> Error {
    anyhow!(
        "{} is damaged or was edited: {cause:#}\n  \
         help: restore that file, or repeat the command with the path of the recording {} to \
         recompute it",
        run.directory.join(file_name).display(),
        run.recording.as_deref().unwrap_or_default()
    )
}
