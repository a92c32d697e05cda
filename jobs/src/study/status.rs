//! The state of each recording of a study, for `corral status`.

use std::collections::BTreeMap;

use corral_coordinator::{Manifest, RunDirectory, RunState, admin};
use serde::{Deserialize, Serialize};

use super::contents::StudyContents;
use super::factors::StudyFactors;
use super::layout::StudyLayout;
use super::settings::{MANIFEST_FILE, STUDY_COMMAND, TO_DO_KEY};

/// One recording of a study.
#[derive(Serialize)]
pub struct RecordingStatus {
    /// The name of its subdirectory.
    pub name: String,
    /// Whether it has results.
    #[serde(flatten)]
    pub progress: RecordingProgress,
    /// Its factors, by name. A recording that could not be opened has none.
    pub factors: serde_json::Map<String, serde_json::Value>,
}

/// Whether a recording has results.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(tag = "state", rename_all = "lowercase")]
pub enum RecordingProgress {
    /// Its results are in its subdirectory.
    Done,
    /// Its results are published when the study is done.
    Pending {
        /// The number of its partitions that are committed.
        partitions_done: u64,
        /// The number of all its partitions.
        partitions_total: u64,
    },
    /// It could not be opened or computed.
    Failed,
}

/// Lists the recordings of the study in `directory` by name. Returns none unless `manifest`, its
/// `run.json`, is that of a study.
pub fn list_recording_statuses(
    directory: &RunDirectory,
    manifest: &Manifest,
) -> Vec<RecordingStatus> {
    if manifest.command() != STUDY_COMMAND {
        return Vec::new();
    }
    let mut progress_by_name = BTreeMap::new();
    let finished = StudyContents::from_manifest(directory.path(), manifest).recordings;
    for name in finished.into_keys() {
        progress_by_name.insert(name, RecordingProgress::Done);
    }

    let is_done = manifest.status.state == RunState::Done;
    let layout = StudyLayout::read(manifest);
    // Without a layout, the members of an unfinished study are not known.
    if is_done || layout.is_some() {
        for name in Vec::<String>::deserialize(&manifest.job[TO_DO_KEY]).unwrap_or_default() {
            if !manifest
                .results
                .contains(&format!("{name}/{MANIFEST_FILE}"))
            {
                progress_by_name.insert(name, RecordingProgress::Failed);
            }
        }
    }
    if !is_done && let Some(layout) = layout {
        let committed_ids = admin::list_committed_partitions(directory);
        let count_ids_below = |end| committed_ids.partition_point(|&id| id < end) as u64;
        for member in layout.members {
            let stages = member.stage_ids.iter();
            let committed_counts = stages
                .clone()
                .map(|ids| count_ids_below(ids.end) - count_ids_below(ids.start));
            let progress = RecordingProgress::Pending {
                partitions_done: committed_counts.sum(),
                partitions_total: stages.map(|ids| ids.end - ids.start).sum(),
            };
            progress_by_name.insert(member.name, progress);
        }
    }

    let factors = StudyFactors::read(manifest);
    let list_factors = |name: &String| {
        let factors = factors.as_ref()?;
        let values = factors.recordings.get(name)?.iter();
        let values = values.map(|value| value.as_str().into());
        Some(factors.names.iter().cloned().zip(values).collect())
    };
    progress_by_name
        .into_iter()
        .map(|(name, progress)| RecordingStatus {
            factors: list_factors(&name).unwrap_or_default(),
            name,
            progress,
        })
        .collect()
}
