//! The manifest, `run.json`: what a run computes, with which options, and how it ended.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result};
use corral_common::{MANIFEST_FILE_NAME, MANIFEST_FORMAT};
use corral_dataset::{Finding, Fingerprint};
use corral_store::StagedFileSpec;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{ExecutionOptions, InputStamps, Plan, RunStatus, Summary, Variant};

/// The contents of `run.json`. It is saved when a run starts and when it ends.
///
/// The types of `job`, `metadata` and `topology` belong to the job, which the coordinator does not
/// know. Readers of results use [`corral_common::ManifestHeader`] instead.
#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    /// The version of this structure and of the run directory's layout.
    pub format: u32,
    /// The version of corral that last ran the job.
    #[serde(rename = "corral")]
    pub corral_version: String,
    /// [`Plan::settings`]; see [`parse_settings`](Self::parse_settings).
    pub job: Value,
    /// [`Plan::metadata`].
    #[serde(rename = "facts")]
    pub metadata: Value,
    /// [`Plan::topology`].
    #[serde(rename = "terrain", default, skip_serializing_if = "Value::is_null")]
    pub topology: Value,
    /// [`Plan::compute_hash`]. `None` in a manifest from a version of corral that had no plan hash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan_hash: Option<String>,
    /// How the job is run.
    pub options: ExecutionOptions,
    /// The path and fingerprint of each input file.
    pub inputs: Vec<(PathBuf, Fingerprint)>,
    /// What detects the changes to the input files that their fingerprints miss.
    #[serde(default)]
    pub input_stamps: InputStamps,
    /// [`Plan::variants`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub variants: Vec<Variant>,
    /// The job's result files and directories, relative to the run directory. Until the run is
    /// done, this lists all that it may write.
    pub results: Vec<String>,
    /// The checksum of each result, once the run is done. That of a file is its CRC-32.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub checksums: BTreeMap<String, u32>,
    /// The results that are at their final paths until this run's results replace them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub outdated_results: BTreeSet<String>,
    /// The results of previous runs in the same directory, which this run keeps.
    #[serde(
        rename = "earlier_results",
        default,
        skip_serializing_if = "BTreeSet::is_empty"
    )]
    pub previous_results: BTreeSet<String>,
    /// The files that the job writes outside the run directory.
    #[serde(rename = "drafts", default, skip_serializing_if = "Vec::is_empty")]
    pub staged_files: Vec<StagedFileSpec>,
    /// The lines that are printed when the run is done.
    pub summary: Vec<String>,
    /// The findings among those lines.
    #[serde(default)]
    pub findings: Vec<Finding>,
    /// When the run started or last resumed.
    #[serde(rename = "started_unix")]
    pub start_unix_seconds: u64,
    /// The status when the manifest was saved.
    #[serde(flatten)]
    pub status: RunStatus,
}

impl Manifest {
    pub(crate) fn new(plan: &Plan, options: ExecutionOptions) -> Self {
        Self {
            format: MANIFEST_FORMAT,
            corral_version: env!("CARGO_PKG_VERSION").to_owned(),
            job: plan.settings.clone(),
            metadata: plan.metadata.clone(),
            topology: plan.topology.clone(),
            plan_hash: Some(plan.compute_hash()),
            options,
            inputs: plan.list_fingerprints(),
            input_stamps: InputStamps::new(plan),
            variants: plan.variants.clone(),
            results: plan.result_names.clone(),
            checksums: BTreeMap::new(),
            outdated_results: BTreeSet::new(),
            previous_results: BTreeSet::new(),
            staged_files: plan
                .targets
                .iter()
                .map(|(file, _)| file.spec.clone())
                .collect(),
            summary: Vec::new(),
            findings: Vec::new(),
            start_unix_seconds: SystemTime::UNIX_EPOCH
                .elapsed()
                .map_or(0, |time| time.as_secs()),
            status: RunStatus::default(),
        }
    }

    pub(crate) fn set_summary(&mut self, summary: Summary) {
        self.summary = summary.lines;
        self.findings = summary.findings;
    }

    /// Whether an earlier version made this run, and may have read the input of `plan` differently.
    pub(crate) fn may_be_read_differently(&self, plan: &Plan) -> bool {
        self.plan_hash.is_none() && !plan.accepts_unhashed_journal
    }

    /// Whether the ids in this run's journal denote the same partitions in `plan`.
    pub fn has_same_partitions(&self, plan: &Plan) -> bool {
        let Some(plan_hash) = &self.plan_hash else {
            return plan.accepts_unhashed_journal;
        };
        let counts = self.status.partitions;
        let are_counts_final = plan.is_sealed && !counts.is_growing;
        let has_other_count = are_counts_final && counts.total != plan.partition_count();
        *plan_hash == plan.compute_hash() && !has_other_count
    }

    /// The subcommand that defines the job, such as `correlate`. Empty if the job names none.
    pub fn command(&self) -> &str {
        self.job["command"].as_str().unwrap_or_default()
    }

    /// Parses the job's settings as a `T`.
    pub fn parse_settings<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.job).with_context(|| {
            let command = self.command();
            format!("cannot parse the settings of the {command} job in {MANIFEST_FILE_NAME}")
        })
    }
}
