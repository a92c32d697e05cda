//! The finished recordings of a study, with their factors.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use corral_common::bail_usage;
use corral_coordinator::{Manifest, RunDirectory, RunState};
use corral_results::{LeafRun, RunSet};
use rayon::prelude::*;
use serde_json::Value;

use super::factors::StudyFactors;
use super::history::list_finished_recordings;
use super::settings::{STUDY_COMMAND, TEMPLATE_KEY};

/// A recording that has results.
pub struct FinishedRecording {
    /// Its run directory.
    pub directory: PathBuf,
    /// A value for each of [`StudyContents::factor_names`].
    pub factors: Vec<String>,
}

/// The recordings in a study's tables.
pub struct StudyContents {
    /// The names of the factors, in the manifest's order.
    pub factor_names: Vec<String>,
    /// The recordings, by the name of their subdirectory.
    pub recordings: BTreeMap<String, FinishedRecording>,
}

impl StudyContents {
    /// Returns `None` unless `directory` holds a study. Fails if that study is not done.
    pub fn read_finished(directory: &Path) -> Result<Option<Self>> {
        let manifest = match RunDirectory::new(directory).read_manifest() {
            Ok(manifest) if manifest.command() == STUDY_COMMAND => manifest,
            _ => return Ok(None),
        };
        let path = directory.display();
        if manifest.status.state != RunState::Done {
            bail_usage!(
                "the study in {path} is not done\n  \
                 help: see `corral status {path}`, and finish it with `corral resume {path}`"
            );
        }
        let contents = Self::from_manifest(directory, &manifest);
        if contents.recordings.is_empty() {
            bail_usage!("no recording of the study in {path} has results");
        }
        Ok(Some(contents))
    }

    /// Lists the finished recordings of the study in `directory`, whose `run.json` is `manifest`.
    pub(super) fn from_manifest(directory: &Path, manifest: &Manifest) -> Self {
        let directories = list_recording_directories(directory, &manifest.job[TEMPLATE_KEY]);
        Self::new(directories, StudyFactors::read(manifest).as_ref())
    }

    /// With `factors`, keeps only those of `directories` that it lists.
    pub(super) fn new(
        directories: BTreeMap<String, PathBuf>,
        factors: Option<&StudyFactors>,
    ) -> Self {
        let recordings = directories.into_iter().filter_map(|(name, directory)| {
            let factors = match factors {
                Some(factors) => factors.recordings.get(&name)?.clone(),
                None => Vec::new(),
            };
            Some((name, FinishedRecording { directory, factors }))
        });
        Self {
            factor_names: factors.map_or_default(|factors| factors.names.clone()),
            recordings: recordings.collect(),
        }
    }

    /// Lists the run of each recording, or its variants if it has any.
    pub fn list_runs(&self) -> Result<RunSet> {
        let list_recording_runs = |(name, recording): (&String, &FinishedRecording)| {
            let mut runs = LeafRun::list(&recording.directory).map_err(|error| {
                let message = error.to_string();
                anyhow!(
                    "{}\n  help: repeat the study's command with the recording {name} to recompute it",
                    message.lines().next().unwrap_or_default()
                )
            })?;
            for run in &mut runs {
                run.recording = Some(name.clone());
                run.factors = recording.factors.clone();
            }
            Ok(runs)
        };
        let runs = self.recordings.par_iter().map(list_recording_runs);
        let runs: Vec<Vec<LeafRun>> = runs.collect::<Result<_>>()?;
        Ok(RunSet {
            factor_names: self.factor_names.clone(),
            runs: runs.into_iter().flatten().collect(),
        })
    }
}

/// Returns the subdirectories that hold a finished run of `template`, by name.
pub(super) fn list_recording_directories(
    study_directory: &Path,
    template: &Value,
) -> BTreeMap<String, PathBuf> {
    let recordings = list_finished_recordings(study_directory, template).into_iter();
    recordings
        .map(|known| (known.name.clone(), study_directory.join(known.name)))
        .collect()
}
