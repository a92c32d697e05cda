//! Gives a job the committed task outputs, from which it writes its remaining result files.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result};
use corral_common::{MANIFEST_FILE_NAME, RunState};
use corral_proto::{PartitionId, write_json};
use corral_store::StagedPublication;
use corral_system::files::{AnonymousFile, FileMode};

use crate::output_storage::{Blob, BlobReader, OutputStorage};
use crate::result_checksums::{KnownChecksums, compute_result_checksums};
use crate::{Manifest, PartitionCounts, Plan, RunDirectory, Summary};

/// The files of a run that has no directory, by name.
pub type InMemoryFiles = BTreeMap<String, File>;

/// The blobs of a range of committed partitions, and the paths at which to write results.
///
/// The range covers all partitions, except in
/// [`Job::process_committed`](crate::Job::process_committed).
pub struct CommittedOutputs<'a> {
    pub(crate) storage: &'a OutputStorage,
    pub(crate) directory: &'a RunDirectory,
    pub(crate) manifest: &'a Manifest,
    pub(crate) known_checksums: &'a KnownChecksums,
    /// The partition of `blobs[0]`.
    pub(crate) first_partition: PartitionId,
    pub(crate) blobs: Vec<Blob>,
    /// Precedes the name of a result. For a nested job it is a subdirectory and a slash.
    pub(crate) result_prefix: String,
    /// Precedes the name of an intermediate output.
    pub(crate) intermediate_prefix: String,
    /// The results and intermediate outputs, if the run has no directory.
    pub(crate) in_memory_files: Option<&'a BTreeMap<String, AnonymousFile>>,
}

impl CommittedOutputs<'_> {
    /// The partitions whose blobs are available.
    pub fn partition_ids(&self) -> Range<PartitionId> {
        self.first_partition..self.first_partition + self.blobs.len() as u64
    }

    /// Opens the blob of `partition`, which must be in [`partition_ids`](Self::partition_ids).
    pub fn open_blob(&self, partition: PartitionId) -> BlobReader<'_> {
        self.storage
            .open_blob(self.blobs[(partition - self.first_partition) as usize])
    }

    /// The run's directory. Its previous results are in place until the new ones are published.
    pub fn run_directory(&self) -> &RunDirectory {
        self.directory
    }

    /// The path at which to write the result `name`, one of [`Plan::result_names`].
    pub fn result_path(&self, name: &str) -> PathBuf {
        let name = format!("{}{name}", self.result_prefix);
        self.find_in_memory_path(&name)
            .unwrap_or_else(|| self.directory.partial_directory().join(name))
    }

    /// The path of the intermediate output `name`, one of [`Plan::outputs`].
    pub fn intermediate_path(&self, name: &str) -> PathBuf {
        let name = format!("{}{name}", self.intermediate_prefix);
        self.find_in_memory_path(&name)
            .unwrap_or_else(|| self.directory.intermediate_directory().join(name))
    }

    fn find_in_memory_path(&self, name: &str) -> Option<PathBuf> {
        Some(self.in_memory_files?.get(name)?.path())
    }

    /// A path for a file that is deleted when the run ends.
    pub fn temporary_path(&self, name: &str) -> PathBuf {
        self.directory.scratch_directory().join(name)
    }

    /// Hard-links the results that exist to their final paths, so that they can be read while they
    /// grow.
    pub fn publish_partial(&self) -> Result<()> {
        let mut names = self.manifest.results.clone();
        names.retain(|name| self.result_path(name).exists());
        self.directory
            .link_results(&names, &self.manifest.outdated_results)
    }

    /// Makes the job's verified targets part of the run's publication.
    pub fn schedule_publication(&self, publication: &StagedPublication) -> Result<()> {
        self.directory.check_lock()?;
        let path = self.directory.staged_publication_path();
        write_json(&path, publication, FileMode::Default)
    }

    /// Returns the outputs of a nested job, whose results go in the subdirectory `name`. The nested
    /// job's partition `i` is the `i`th of `partitions`.
    pub fn select_nested_job(
        &self,
        name: &str,
        partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<Self> {
        if self.in_memory_files.is_none() {
            let path = self.result_path(name);
            fs::create_dir_all(&path)
                .with_context(|| format!("cannot create {}", path.display()))?;
        }
        Ok(Self {
            first_partition: 0,
            blobs: partitions
                .map(|partition| self.blobs[partition as usize])
                .collect(),
            result_prefix: format!("{}{name}/", self.result_prefix),
            intermediate_prefix: format!("{}{name}/", self.intermediate_prefix),
            ..*self
        })
    }

    /// Makes a nested job read the intermediate outputs of the `enclosing` job instead of its own.
    pub fn use_intermediate_files_of(&mut self, enclosing: &Self) {
        self.intermediate_prefix = enclosing.intermediate_prefix.clone();
    }

    /// Writes the manifest that makes a nested job's subdirectory a finished run.
    pub fn write_nested_manifest(&self, plan: &Plan, summary: Summary) -> Result<()> {
        let partition_count = self.blobs.len() as u64;
        let mut manifest = Manifest::new(plan, self.manifest.options.clone());
        if self.in_memory_files.is_some() {
            // Every file in memory exists from the start.
            let is_written = |path: PathBuf| path.metadata().is_ok_and(|file| file.len() > 0);
            manifest
                .results
                .retain(|name| is_written(self.result_path(name)));
        } else {
            manifest
                .results
                .retain(|name| self.result_path(name).exists());
            manifest.checksums = compute_result_checksums(
                &self.directory.partial_directory().join(&self.result_prefix),
                &manifest.results,
                plan,
                self.known_checksums,
            )?;
        }
        manifest
            .input_stamps
            .copy_checksums(&self.manifest.input_stamps);
        manifest.set_summary(summary);
        manifest.status.state = RunState::Done;
        manifest.status.partitions = PartitionCounts {
            total: partition_count,
            done: partition_count,
            ..PartitionCounts::default()
        };
        let path = self.result_path(MANIFEST_FILE_NAME);
        let json = serde_json::to_string_pretty(&manifest)? + "\n";
        fs::write(&path, json).with_context(|| format!("cannot write {}", path.display()))
    }
}
