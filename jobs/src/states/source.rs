//! Opens the runs whose windows are clustered.

use std::path::Path;

use anyhow::{Context, Result};
use corral_common::{RunState, bail_usage, count_pairs, format_count};
use corral_coordinator::RunDirectory;
use corral_dataset::{Finding, FindingKind};
use corral_results::{
    CORRELATIONS_FILE, ChannelRecord, LeafRun, ResultMetadata, RunResults, RunSet,
};
use corral_store::Input;
use rayon::prelude::*;

use super::channels::{CommonChannel, match_channels};
use super::timeline::{WindowTime, list_window_times};
use super::window_rows::{RecordingRows, WindowRows};
use crate::network::{MatrixFile, add_array_input};
use crate::study::{StudyContents, remove_well_prefix};

/// A finding names at most this many channels.
const MAX_NAMED_CHANNELS: usize = 20;

/// Lists the runs in `directory`, which holds a run or a study. Each has a recording's name.
pub fn list_source_runs(directory: &Path) -> Result<RunSet> {
    if let Some(study) = StudyContents::read_finished(directory)? {
        return study.list_runs();
    }
    let mut runs = LeafRun::list(directory)?;
    let name = directory.file_name().unwrap_or_default().to_string_lossy();
    for run in &mut runs {
        run.recording = Some(name.to_string());
    }
    Ok(RunSet {
        factor_names: Vec::new(),
        runs,
    })
}

/// One recording's windows.
pub struct SourceRecording {
    pub name: String,
    /// A value for each of [`StatesSource::factor_names`].
    pub factors: Vec<String>,
    pub windows: Vec<WindowTime>,
}

/// The windows of all recordings. It keeps no file open.
pub struct StatesSource {
    pub(super) recordings: Vec<SourceRecording>,
    pub(super) factor_names: Vec<String>,
    pub(super) channels: Vec<CommonChannel>,
    /// Describes the first recording's matrices. All have the same measure.
    pub(super) metadata: ResultMetadata,
    pub(super) rows: WindowRows,
    /// The bytes of each recording's matrices.
    pub(super) inputs: Vec<Input>,
    /// The number of windows in which at least two channels are not NaN.
    pub(super) valid_window_count: usize,
}

/// What [`StatesSource`] needs from one run.
struct OpenedRun {
    recording: SourceRecording,
    channels: Vec<ChannelRecord>,
    metadata: ResultMetadata,
    matrices: MatrixFile,
    inputs: Vec<Input>,
    valid_window_count: usize,
}

impl StatesSource {
    /// Opens and verifies `runs`, which are one variant of each of at least one recording.
    pub fn open(runs: &[&LeafRun], factor_names: &[String]) -> Result<Self> {
        let is_study = runs.len() > 1;
        let opened: Vec<_> = runs.par_iter().map(|run| open_run(run, is_study)).collect();
        let opened: Vec<OpenedRun> = opened.into_iter().collect::<Result<_>>()?;
        let named_channels: Vec<_> = opened
            .iter()
            .map(|run| (run.recording.name.as_str(), &run.channels[..]))
            .collect();
        let union = match_channels(&named_channels)?;
        let channel_count = union.channels.len();
        let metadata = opened[0].metadata.clone();
        let mut source = Self {
            recordings: Vec::new(),
            factor_names: factor_names.to_vec(),
            channels: union.channels,
            rows: WindowRows {
                channel_count,
                is_antisymmetric: metadata.is_antisymmetric,
                recordings: Vec::new(),
            },
            metadata,
            inputs: Vec::new(),
            valid_window_count: 0,
        };
        for (run, indices) in opened.into_iter().zip(union.indices) {
            let has_other_channels = !indices.iter().copied().eq(0..channel_count);
            source.rows.recordings.push(RecordingRows {
                matrices: run.matrices,
                channel_indices: has_other_channels.then_some(indices),
            });
            source.recordings.push(run.recording);
            source.inputs.extend(run.inputs);
            source.valid_window_count += run.valid_window_count;
        }
        Ok(source)
    }

    /// Returns a finding if some recording lacks a channel of another.
    pub(super) fn describe_missing_channels(&self) -> Option<Finding> {
        let mut labels: Vec<String> = self
            .channels
            .iter()
            .filter(|channel| channel.recording_count < self.recordings.len())
            .map(|channel| channel.record.label.clone())
            .collect();
        if labels.is_empty() {
            return None;
        }
        let count = format_count(labels.len() as u64, "channel");
        if labels.len() > MAX_NAMED_CHANNELS {
            labels.truncate(MAX_NAMED_CHANNELS);
            labels.push("...".to_owned());
        }
        let message = format!(
            "some recordings lack {count}, and are compared by their other channels: {}",
            labels.join(", ")
        );
        Some(Finding::new(FindingKind::Inconsistent, message))
    }
}

fn open_run(run: &LeafRun, is_study: bool) -> Result<OpenedRun> {
    let path = run.directory.display();
    let mut results = RunResults::open(&run.directory)?;
    if results.manifest.state != RunState::Done {
        bail_usage!("the run in {path} has not finished\n  help: wait for it, or resume it");
    }
    let Some(matrices) = &results.matrices else {
        bail_usage!(
            "{path} holds no {CORRELATIONS_FILE}\n  help: name a run of `corral correlate` without --no-matrices"
        );
    };
    RunDirectory::new(&run.directory).verify_result_arrays()?;
    let channel_count = results.channels.len();
    let window_count = results.windows.len() as u64;
    let mut inputs = Vec::new();
    let shape = [window_count, count_pairs(channel_count) as u64];
    let layout = add_array_input(&mut inputs, matrices, shape)?.layout;
    if is_study && let Some(stream) = results.manifest.job.settings["stream"].as_str() {
        for channel in &mut results.channels {
            channel.label = remove_well_prefix(&channel.label, stream).to_owned();
        }
    }
    let nan_counts = results
        .windows
        .iter()
        .map(|window| window.nan_channel_count);
    Ok(OpenedRun {
        recording: SourceRecording {
            name: run.recording.clone().unwrap_or_default(),
            factors: run.factors.clone(),
            windows: list_window_times(&results)
                .with_context(|| format!("cannot read the settings of the run in {path}"))?,
        },
        valid_window_count: nan_counts
            .filter(|&count| count as usize + 2 <= channel_count)
            .count(),
        channels: results.channels,
        metadata: results.metadata,
        matrices: MatrixFile {
            window_count,
            ..layout
        },
        inputs,
    })
}
