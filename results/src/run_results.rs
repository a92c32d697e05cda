//! Reads the results of `corral correlate` or `corral networks`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use corral_common::{
    MANIFEST_FILE_NAME, ManifestHeader, RunState, Sign, bail_usage, compute_fisher_z, count_pairs,
    iterate_pairs, read_manifest,
};
use corral_network::{Edge, MetricOptions, RICH_CLUB_NAME};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::EdgeCodec;
use crate::file_names::{
    CHANNELS_FILE, CORRELATIONS_FILE, EDGE_LAGS_FILE, EDGE_OFFSETS_FILE, EDGES_FILE, LAGS_FILE,
    MEAN_FILE, METRICS_FILE, P_VALUES_FILE, WINDOWS_FILE,
};
use crate::npy::NpyFile;
use crate::series::{SEED_IMAGE_FILE, SeriesResults};
use crate::table::{read_columns, unescape_label};
use crate::variants::list_variant_directories;

/// A row of `windows.csv`.
#[derive(Clone, Deserialize)]
pub struct WindowRecord {
    /// The index of the window's first frame.
    pub start: u64,
    /// The index after the window's last frame.
    pub end: u64,
    /// The start time, if the sample rate is known.
    #[serde(rename = "start_s")]
    pub start_seconds: Option<f64>,
    /// The end time, if the sample rate is known.
    #[serde(rename = "end_s")]
    pub end_seconds: Option<f64>,
    /// The number of channels whose correlations are NaN in this window.
    #[serde(rename = "nan_channels")]
    pub nan_channel_count: u32,
    /// The number of channels that are clipped in this window.
    #[serde(rename = "clipped_channels")]
    pub clipped_channel_count: u32,
    /// The number of the window's samples that are left out, if the run has `--scrub`.
    #[serde(rename = "censored_samples")]
    pub censored_sample_count: Option<u64>,
    /// The label of the range that contains the window, if it has one.
    pub label: Option<String>,
    /// The index of the window's event, if it has exactly one.
    pub event: Option<u64>,
    /// The condition of the window's event, if the run has conditions.
    pub condition: Option<String>,
    /// The time from that event to the window's start, if the sample rate is known.
    #[serde(rename = "event_time_s")]
    pub event_time_seconds: Option<f64>,
}

/// An element of `findings` in `run.json`.
#[derive(Deserialize)]
pub struct FindingRecord {
    /// The name of the finding's category, such as `truncated`.
    pub kind: String,
    /// The line that the command printed.
    pub message: String,
}

/// A row of `channels.csv`.
#[derive(Clone, Deserialize)]
pub struct ChannelRecord {
    /// The channel's label, which need not be unique.
    pub label: String,
    /// The x coordinate of the channel's electrode, if it is known.
    pub x: Option<f64>,
    /// The y coordinate of the channel's electrode, if it is known.
    pub y: Option<f64>,
    /// The number of windows in which the channel is constant.
    #[serde(rename = "constant_windows")]
    pub constant_window_count: u64,
    /// The number of windows in which the channel has a NaN or infinite sample.
    #[serde(rename = "non_finite_windows")]
    pub non_finite_window_count: u64,
    /// The number of windows in which the channel is clipped.
    #[serde(rename = "clipped_windows")]
    pub clipped_window_count: u64,
    /// The fraction of the channel's variance that is line noise, if it was estimated.
    #[serde(rename = "hum")]
    pub line_noise: Option<f64>,
}

/// Describes the values in the result files. It is stored as `facts` in `run.json`.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct ResultMetadata {
    /// The sample rate, if it is known.
    pub rate_hz: Option<f64>,
    /// Whether the electrodes' y coordinate increases upwards.
    pub y_points_up: bool,
    /// The name of the values in the matrices, such as `r` or `z`.
    pub quantity: String,
    /// Whether exchanging a pair's channels negates its value.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_antisymmetric: bool,
    /// Whether only a positive value is evidence of coupling.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unsigned: bool,
    /// Whether a channel's value with itself is 0.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_zero_diagonal: bool,
    /// The sign of the peaks that were selected over lags, and of the tail that was tested.
    pub sign: Sign,
    /// The number of surrogates from which the p-values were computed.
    #[serde(rename = "surrogates")]
    pub surrogate_count: u32,
    /// Whether the p-values below 0.05 come from the surrogates of all pairs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pools_surrogates: bool,
    /// Whether the results can be read while the run appends to them.
    pub is_live: bool,
    /// The first frame of each segment that starts where another ends, as after a pause or a trial.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub segment_boundaries: Vec<u64>,
    /// The unit of the channels' positions, if it is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position_unit: Option<String>,
    /// The largest lag that was searched, in frames, if waves can be fitted to the lags.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wave_lag_limit: Option<u32>,
    /// The unit of those waves' speed, such as `um/s`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub speed_unit: Option<String>,
}

impl ResultMetadata {
    /// Returns the value on the diagonal of a matrix: a channel's value with itself.
    pub fn get_diagonal_value(&self) -> f32 {
        if self.has_zero_diagonal {
            0.0
        } else {
            get_diagonal_value(&self.quantity)
        }
    }
}

/// Returns the value on the diagonal of a matrix of `quantity`, unless its run `has_zero_diagonal`.
pub fn get_diagonal_value(quantity: &str) -> f32 {
    if quantity == "z" {
        compute_fisher_z(1.0) as f32
    } else {
        1.0
    }
}

/// Reads the manifest in `directory`. Fails unless the run is of one recording, has no variants,
/// and is done or live.
pub fn read_results_manifest(directory: &Path) -> Result<ManifestHeader> {
    let manifest: ManifestHeader = read_manifest(directory)?;
    let name = directory.display();
    if manifest.job.command == "study" {
        bail_usage!("{name} holds a study\n  help: name the directory of one of its recordings");
    }
    let has_live_results =
        manifest.metadata["is_live"] == true && directory.join(CHANNELS_FILE).exists();
    if manifest.state != RunState::Done && !has_live_results {
        bail_usage!(
            "the run in {name} is not done\n  \
             help: see `corral status {name}`, and finish it with `corral resume {name}`"
        );
    }
    let variant_names = list_variant_directories(directory)?;
    if let Some(first_name) = variant_names.first() {
        bail_usage!(
            "{name} holds a run for each of {}\n  help: name one of them, such as {}",
            variant_names.join(", "),
            directory.join(first_name).display()
        );
    }
    Ok(manifest)
}

/// The results of a finished run, or those that a live run has written so far.
///
/// The window and channel tables are read when it is opened. Matrices and edges are read on demand,
/// one window at a time.
pub struct RunResults {
    /// The run directory.
    pub directory: PathBuf,
    /// The contents of `run.json`.
    pub manifest: ManifestHeader,
    /// The manifest's metadata, parsed.
    pub metadata: ResultMetadata,
    /// The rows of `windows.csv`. There is at least one.
    pub windows: Vec<WindowRecord>,
    /// The rows of `channels.csv`. There are at least two.
    pub channels: Vec<ChannelRecord>,
    /// `correlations.npy`, if the run kept its matrices.
    pub matrices: Option<NpyFile>,
    /// `lags.npy`, if the run searched lags and kept its matrices.
    pub lags: Option<NpyFile>,
    /// `p_values.npy`, if the run computed p-values and kept its matrices.
    pub p_values: Option<NpyFile>,
    /// The cleaned series and the seed map, if the run has them.
    pub series: SeriesResults,
    edge_lags: Option<NpyFile>,
    edge_files: Option<EdgeFiles>,
}

/// `edges.npy` and `edge_offsets.npy`.
struct EdgeFiles {
    edges: NpyFile,
    offsets: NpyFile,
}

impl RunResults {
    /// Opens the results in `directory`, and checks that the arrays match the tables.
    pub fn open(directory: &Path) -> Result<Self> {
        let manifest = read_results_manifest(directory)?;
        let windows_path = directory.join(WINDOWS_FILE);
        if !windows_path.exists() {
            bail_usage!(
                "{} has no {WINDOWS_FILE}: it was not made by `corral correlate` or `corral networks`",
                directory.display()
            );
        }
        let mut channels: Vec<ChannelRecord> =
            read_records(&directory.join(CHANNELS_FILE), "channel", false)?;
        for channel in &mut channels {
            channel.label = unescape_label(&channel.label).to_owned();
        }
        let metadata = ResultMetadata::deserialize(&manifest.metadata).with_context(|| {
            format!(
                "{} is damaged",
                directory.join(MANIFEST_FILE_NAME).display()
            )
        })?;
        let mut windows: Vec<WindowRecord> =
            read_records(&windows_path, "window", manifest.state != RunState::Done)?;
        let labels = windows
            .iter_mut()
            .flat_map(|window| window.label.iter_mut().chain(&mut window.condition));
        for label in labels {
            *label = unescape_label(label).to_owned();
        }

        // A live run writes a window's row last, so the arrays must be opened after the tables.
        let open_array = |name| NpyFile::open(&directory.join(name));
        let table_sizes = [windows.len() as u64, channels.len() as u64];
        let results = Self {
            directory: directory.to_owned(),
            series: SeriesResults::open(directory, &manifest.results, table_sizes)?,
            manifest,
            metadata,
            windows,
            channels,
            matrices: open_array(CORRELATIONS_FILE)?,
            lags: open_array(LAGS_FILE)?,
            p_values: open_array(P_VALUES_FILE)?,
            edge_lags: open_array(EDGE_LAGS_FILE)?,
            edge_files: match (open_array(EDGES_FILE)?, open_array(EDGE_OFFSETS_FILE)?) {
                (Some(edges), Some(offsets)) => Some(EdgeFiles { edges, offsets }),
                _ => None,
            },
        };
        results.check_consistency()?;
        Ok(results)
    }

    fn check_consistency(&self) -> Result<()> {
        let directory = self.directory.display();
        ensure!(
            self.has_edges() || self.matrices.is_some() || self.series.seed_map.is_some(),
            "{directory} has neither {CORRELATIONS_FILE} nor {EDGES_FILE}"
        );
        let window_count = self.windows.len();
        let channel_count = self.channels.len();
        let expected_shape = [window_count as u64, count_pairs(channel_count) as u64];
        let table_sizes = format!(
            "{WINDOWS_FILE} lists {window_count} windows and {CHANNELS_FILE} lists {channel_count} channels"
        );
        ensure!(
            !expected_shape.contains(&0),
            "{directory} has no pairs to read: {table_sizes}"
        );
        for array in [&self.matrices, &self.lags, &self.p_values]
            .into_iter()
            .flatten()
        {
            ensure!(
                array.covers_shape(expected_shape),
                "{} has the shape {:?} instead of {expected_shape:?}: {table_sizes}",
                array.path.display(),
                array.shape
            );
        }
        Ok(())
    }

    /// Returns true if the run built networks.
    pub fn has_edges(&self) -> bool {
        self.edge_files.is_some()
    }

    /// Fails if the run has a seed map, and so no pairs of channels for `purpose`.
    pub fn check_has_pairs(&self, purpose: &str) -> Result<()> {
        if self.series.seed_map.is_some() {
            bail_usage!(
                "{} holds a seed map, which has no network for {purpose}\n  \
                 help: open {SEED_IMAGE_FILE} in a NIfTI viewer, or export it to hdf5, mat or csv",
                self.directory.display()
            );
        }
        Ok(())
    }

    /// Returns true if some window has the label of its range.
    pub fn has_window_labels(&self) -> bool {
        self.windows.iter().any(|window| window.label.is_some())
    }

    /// Returns true if the windows belong to conditions.
    pub fn has_conditions(&self) -> bool {
        self.windows[0].condition.is_some()
    }

    /// Reads the run's findings.
    pub fn read_findings(&self) -> Result<Vec<FindingRecord>> {
        #[derive(Deserialize)]
        struct Manifest {
            #[serde(default)]
            findings: Vec<FindingRecord>,
        }
        Ok(read_manifest::<Manifest>(&self.directory)?.findings)
    }

    /// Returns true if the run searched lags.
    pub fn has_lags(&self) -> bool {
        self.lags.is_some() || self.edge_lags.is_some()
    }

    /// Reads the correlation of each pair in a window. Returns `None` if the run kept no matrices.
    pub fn read_matrix(&self, window_index: usize) -> Result<Option<Vec<f32>>> {
        self.matrices
            .as_ref()
            .map(|matrices| matrices.read_row(window_index))
            .transpose()
    }

    /// Reads a window's edges. If the run built no networks, every pair whose correlation is not NaN
    /// is an edge.
    pub fn read_edges_or_pairs(&self, window_index: usize) -> Result<Vec<Edge>> {
        if let Some(edge_files) = &self.edge_files {
            return edge_files.read_edges(window_index, self.channels.len());
        }
        let matrix = self.read_matrix(window_index)?.unwrap_or_default();
        let edges = iterate_pairs(self.channels.len())
            .zip(matrix)
            .filter(|(_, r)| !r.is_nan())
            .map(|([i, j], r)| Edge {
                endpoints: [i as u32, j as u32],
                r,
            });
        Ok(edges.collect())
    }

    /// Reads the lag of each of `edges` in a window. Returns no values if the run has no lags.
    ///
    /// If the run kept no matrices, `edges` must be all of the window's stored edges.
    pub fn read_edge_lags(&self, window_index: usize, edges: &[Edge]) -> Result<Vec<i32>> {
        if let Some(lags) = &self.lags {
            let pair_lags: Vec<i32> = lags.read_row(window_index)?;
            let channel_count = self.channels.len();
            return Ok(edges
                .iter()
                .map(|edge| pair_lags[edge.pair_index(channel_count)])
                .collect());
        }
        let (Some(edge_lags), Some(edge_files)) = (&self.edge_lags, &self.edge_files) else {
            return Ok(Vec::new());
        };
        let first_edge = edge_files.offsets.read_row::<u64>(window_index)?[0];
        edge_lags.read_values(first_edge..first_edge + edges.len() as u64)
    }

    /// Reads each pair's mean correlation over all windows, if the run computed it.
    pub fn read_mean_matrix(&self) -> Result<Option<Vec<f32>>> {
        let pair_count = count_pairs(self.channels.len()) as u64;
        let file = NpyFile::open(&self.directory.join(MEAN_FILE))?;
        file.map(|file| file.read_values(0..pair_count)).transpose()
    }

    /// Reads the name of each network metric, and its value in every window.
    pub fn read_metrics(&self) -> Result<Vec<(String, Vec<f64>)>> {
        let path = self.directory.join(METRICS_FILE);
        if !path.exists() {
            return Ok(Vec::new());
        }
        let window_count = self.windows.len();
        let mut columns = read_columns(&path)?;
        for (_, values) in &mut columns {
            ensure!(
                values.len() >= window_count,
                "{} has {} rows, but the run has {window_count} windows",
                path.display(),
                values.len()
            );
            // A live run may have appended rows since `self` was opened.
            values.truncate(window_count);
        }
        columns.retain(|(name, _)| name != "window" && name != "start_s");
        Ok(columns)
    }

    /// Opens the arrays that have a value for each channel in each window, with their names. An
    /// array with another shape is skipped.
    pub fn open_node_metrics(&self) -> Result<Vec<(&'static str, NpyFile)>> {
        let mut arrays = Vec::new();
        for name in MetricOptions::list_all_node_value_names() {
            arrays.extend(self.open_metric_array(name)?.map(|array| (name, array)));
        }
        Ok(arrays)
    }

    /// Opens the rich-club coefficients, if the run has them: a row for each window, and a column
    /// for each degree below the channel count.
    pub fn open_rich_club(&self) -> Result<Option<NpyFile>> {
        self.open_metric_array(RICH_CLUB_NAME)
    }

    fn open_metric_array(&self, name: &str) -> Result<Option<NpyFile>> {
        let expected_shape = [self.windows.len() as u64, self.channels.len() as u64];
        let array = NpyFile::open(&self.directory.join(format!("{name}.npy")))?;
        Ok(array.filter(|array| array.covers_shape(expected_shape)))
    }
}

impl EdgeFiles {
    fn read_edges(&self, window_index: usize, channel_count: usize) -> Result<Vec<Edge>> {
        let codec = EdgeCodec::new(channel_count);
        let words_per_edge = (codec.record_bytes() / size_of::<u32>()) as u64;
        let offset_index = window_index as u64;
        let offsets: Vec<u64> = self.offsets.read_values(offset_index..offset_index + 2)?;
        let first_word = offsets[0].saturating_mul(words_per_edge);
        let end_word = offsets[1].saturating_mul(words_per_edge);
        let edges = codec.decode_edges(&self.edges.read_values(first_word..end_word)?);
        for edge in &edges {
            let [i, j] = edge.endpoints;
            ensure!(
                i < j && (j as usize) < channel_count,
                "{} is damaged: window {window_index} has the edge ({i}, {j}) among {channel_count} channels",
                self.edges.path.display()
            );
        }
        Ok(edges)
    }
}

/// Reads the rows of a CSV file. If it `is_growing`, an incomplete last row is skipped.
pub(crate) fn read_records<T: DeserializeOwned>(
    path: &Path,
    index_heading: &str,
    is_growing: bool,
) -> Result<Vec<T>> {
    let describe_error = || format!("cannot read {}", path.display());
    let mut records = Vec::new();
    let mut reader = csv::Reader::from_path(path).with_context(describe_error)?;
    let header = reader.byte_headers().with_context(describe_error)?.clone();
    let index_column = header
        .iter()
        .position(|name| name == index_heading.as_bytes());
    for (index, row) in reader.into_byte_records().enumerate() {
        let parsed = row.and_then(|row| Ok((row.deserialize(Some(&header))?, row)));
        if is_growing && parsed.is_err() {
            break;
        }
        let (record, row) = parsed.with_context(describe_error)?;
        // The arrays are in the order of the index, so a sorted table would mislabel their values.
        ensure!(
            index_column.is_none_or(|column| row[column] == *index.to_string().as_bytes()),
            "{} was sorted or edited: its row {} is not {index_heading} {index}\n  \
             help: sort it by {index_heading}, or repeat the run's command to restore it",
            path.display(),
            index + 1
        );
        records.push(record);
    }
    Ok(records)
}
