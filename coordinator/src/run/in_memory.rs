//! A run that has no directory and no listening socket.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};
use corral_system::files::AnonymousFile;

use super::StoppedRun;
use super::recovery::{RecoveryOptions, StoragePaths, open_coordinator};
use crate::result_checksums::KnownChecksums;
use crate::{
    CommittedOutputs, Coordinator, ExecutionOptions, InMemoryFiles, Job, Manifest, Plan,
    RunDirectory, RunStatus,
};

/// A run whose files are all in memory. Only an agent in the same process can join it, and it
/// cannot be resumed.
pub struct InMemoryRun {
    coordinator: Arc<Coordinator>,
    manifest: Manifest,
    files: BTreeMap<String, AnonymousFile>,
}

impl InMemoryRun {
    /// Creates the files and the coordinator for `job`, whose plan is `plan`.
    pub fn start(job: Arc<dyn Job>, plan: Plan, options: ExecutionOptions) -> Result<Self> {
        plan.check_partition_count()?;
        let output_names = plan.outputs.iter().map(|output| &output.name);
        let names = plan
            .result_names
            .iter()
            .chain(output_names)
            .map(String::as_str);
        let mut files = BTreeMap::new();
        for name in names.chain(["pack", "journal"]) {
            let file = AnonymousFile::create_in_memory()
                .with_context(|| format!("cannot create {name} in memory"))?;
            files.insert(name.to_owned(), file);
        }
        let get_path = |name: &str| files[name].path();
        let paths = StoragePaths {
            outputs: plan
                .outputs
                .iter()
                .map(|output| get_path(&output.name))
                .collect(),
            pack: get_path("pack"),
            journal: get_path("journal"),
            scratch_directory: std::env::temp_dir(),
        };
        let manifest = Manifest::new(&plan, options);
        let coordinator = Arc::new(open_coordinator(
            job,
            plan,
            paths,
            &RecoveryOptions::default(),
        )?);
        Ok(Self {
            coordinator,
            manifest,
            files,
        })
    }

    /// The coordinator, with which the local agent registers.
    pub fn coordinator(&self) -> &Arc<Coordinator> {
        &self.coordinator
    }

    /// Blocks until the run stops or `interrupt` is set. Calls `on_status` several times a second.
    pub fn run_until_stopped(
        &self,
        interrupt: &AtomicBool,
        on_status: impl FnMut(&RunStatus),
    ) -> StoppedRun {
        self.coordinator
            .run_event_loop(interrupt, on_status, || Ok(()))
    }

    /// Writes the results if every partition is committed. Returns the final manifest, and the
    /// result files that are not empty.
    pub fn finish(self, stopped: StoppedRun) -> (Manifest, InMemoryFiles) {
        let Self {
            coordinator,
            mut manifest,
            files,
        } = self;
        let directory = RunDirectory::new(&std::env::temp_dir());
        manifest.status = coordinator.finalize_run(stopped.0, |entries| {
            manifest.input_stamps.check_unchanged(&coordinator.plan)?;
            let outputs = CommittedOutputs {
                storage: &coordinator.storage,
                directory: &directory,
                manifest: &manifest,
                known_checksums: &KnownChecksums::new(),
                first_partition: 0,
                blobs: entries.iter().map(|entry| entry.blob).collect(),
                result_prefix: String::new(),
                intermediate_prefix: String::new(),
                in_memory_files: Some(&files),
            };
            manifest.set_summary(coordinator.job.finalize_results(&outputs)?);
            Ok(())
        });
        manifest.results.retain(|name| {
            files[name]
                .as_file()
                .metadata()
                .is_ok_and(|metadata| metadata.len() > 0)
        });
        let result_files = files
            .into_iter()
            .filter(|(name, _)| manifest.results.contains(name))
            .map(|(name, file)| (name, file.into_file()))
            .collect();
        (manifest, result_files)
    }
}
