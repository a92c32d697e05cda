//! A study's settings, and the names of its own files.

use std::path::PathBuf;

use anyhow::Result;
use corral_dataset::{ReadOptions, Source};
use corral_results::fmri::CLUSTERS_FILE;
use corral_results::{CONDITIONS_FILE, DISTANCE_FILE, METRICS_FILE, SUMMARY_FILE, WAVES_FILE};
pub use corral_results::{FAILURES_FILE, RECORDINGS_FILE};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::correlate::CorrelateSettings;
use crate::fmri::{FmriJob, FmriSettings};
use crate::network::NetworksSettings;
use crate::pipeline::Job;
use crate::placement::Planner;
use crate::variants::{create_correlate_job, create_networks_job};

/// The `command` in a study's `run.json`.
pub(super) const STUDY_COMMAND: &str = "study";
/// The key of the template, in the `run.json` of the study and of each of its recordings.
pub(super) const TEMPLATE_KEY: &str = "template";
/// The key of a recording's path in its `run.json`.
pub(super) const PATH_KEY: &str = "path";
/// The key, in a recording's `run.json`, of its index among the recordings of the same file and
/// stream. It is absent if that is 0.
pub(super) const REPEAT_KEY: &str = "repeat";
/// The key of the names of the recordings that a study's command does not find finished.
pub(super) const TO_DO_KEY: &str = "to_do";
pub(super) const MANIFEST_FILE: &str = "run.json";
const NODES_FILE: &str = "nodes.csv";
/// The files in a study's own directory, whose names no subdirectory may take.
pub(super) const RESERVED_FILE_NAMES: [&str; 12] = [
    MANIFEST_FILE,
    "access.json",
    "live.html",
    RECORDINGS_FILE,
    FAILURES_FILE,
    SUMMARY_FILE,
    NODES_FILE,
    METRICS_FILE,
    CONDITIONS_FILE,
    CLUSTERS_FILE,
    WAVES_FILE,
    DISTANCE_FILE,
];

/// The settings of a study, as stored in `run.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StudySettings {
    /// The job to run on each recording.
    pub template: StudyTemplate,
    /// Recordings, and directories to search for recordings. For networks, the study that holds the
    /// matrices.
    pub paths: Vec<PathBuf>,
    /// `--manifest`: the table that lists the recordings, in which case there are no `paths`.
    #[serde(rename = "manifest", default, skip_serializing_if = "Option::is_none")]
    pub design_path: Option<PathBuf>,
}

impl StudySettings {
    /// Returns the settings of a study that has no manifest.
    pub fn from_paths(template: StudyTemplate, paths: Vec<PathBuf>) -> Self {
        Self {
            template,
            paths,
            design_path: None,
        }
    }
}

/// A table that joins the results of all of a study's runs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum JointTable {
    /// A row for each run.
    Summary,
    /// A row for each channel of each run.
    Nodes,
    /// A row for each window of each run: its metrics, and its event if it has one.
    Metrics,
    /// A row for each condition and time of each run that has conditions.
    Conditions,
    /// The rows of each run's own table with this name.
    Concatenated(&'static str),
}

impl JointTable {
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Summary => SUMMARY_FILE,
            Self::Nodes => NODES_FILE,
            Self::Metrics => METRICS_FILE,
            Self::Conditions => CONDITIONS_FILE,
            Self::Concatenated(name) => name,
        }
    }

    /// Returns how many of a run's first columns identify a row within the run.
    pub fn count_key_columns(self) -> usize {
        match self {
            Self::Summary => 0,
            Self::Conditions => 2,
            Self::Nodes | Self::Metrics | Self::Concatenated(_) => 1,
        }
    }
}

/// The settings that a study's recordings share. The path of its source is not used.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "lowercase")]
pub enum StudyTemplate {
    /// `corral correlate`.
    Correlate(Box<CorrelateSettings>),
    /// `corral fmri`.
    Fmri(Box<FmriSettings>),
    /// `corral networks`.
    Networks(Box<NetworksSettings>),
}

impl StudyTemplate {
    pub(super) fn get_read_options(&self) -> ReadOptions {
        match self {
            Self::Correlate(settings) => settings.source.options.clone(),
            Self::Fmri(settings) => settings.source.options.clone(),
            Self::Networks(_) => ReadOptions::default(),
        }
    }

    /// Returns the settings for reading `source`.
    fn replace_source(&self, source: Source) -> Self {
        let mut template = self.clone();
        match &mut template {
            Self::Correlate(settings) => settings.source = source,
            Self::Fmri(settings) => settings.source = source,
            Self::Networks(settings) => settings.path = source.path,
        }
        template
    }

    /// Returns the template as `run.json` stores it, which is without a path.
    pub(super) fn remove_path(&self) -> Self {
        self.replace_source(Source {
            path: PathBuf::new(),
            options: self.get_read_options(),
        })
    }

    /// Returns the value of [`TEMPLATE_KEY`].
    pub(super) fn encode_json(&self) -> Value {
        serde_json::json!(self.remove_path())
    }

    /// Creates the job of one recording.
    pub(super) fn create_job(&self, source: Source, planner: &Planner) -> Result<Box<dyn Job>> {
        Ok(match self.replace_source(source) {
            Self::Correlate(settings) => create_correlate_job(*settings, planner)?,
            Self::Fmri(settings) => Box::new(FmriJob::new(*settings, planner)?),
            Self::Networks(settings) => create_networks_job(*settings)?,
        })
    }

    pub(super) fn list_joint_tables(&self) -> Vec<JointTable> {
        use JointTable::{Concatenated, Conditions, Metrics, Nodes, Summary};
        match self {
            // A row for each voxel of each recording would be larger than the maps themselves.
            Self::Correlate(settings) if settings.cleaning.seed_sphere.is_some() => vec![Summary],
            Self::Correlate(settings) if settings.network.is_none() => {
                vec![Summary, Nodes, Conditions, Concatenated(DISTANCE_FILE)]
            }
            Self::Correlate(_) | Self::Networks(_) => {
                let [waves, distance] = [WAVES_FILE, DISTANCE_FILE].map(Concatenated);
                vec![Summary, Nodes, Metrics, Conditions, waves, distance]
            }
            Self::Fmri(settings) if settings.clusters.is_none() => Vec::new(),
            Self::Fmri(_) => vec![Concatenated(CLUSTERS_FILE)],
        }
    }
}
