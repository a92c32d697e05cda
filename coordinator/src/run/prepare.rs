//! Locks a run directory and prepares its files for a new or a resumed run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use corral_common::MANIFEST_FILE_NAME;
use corral_store::StagedFileOperation;

use super::checks::{
    check_directory, check_input_stamps, check_partitions_reusable, list_names_to_delete,
};
use super::recovery::{RecoveryOptions, StoragePaths, open_coordinator};
use super::renumbering::{complete_renumbering, renumber_partitions};
use crate::directory_lock::DirectoryLock;
use crate::pool_states::cancel_all_pools;
use crate::provenance::is_corral_report;
use crate::run_directory::{iterate_subdirectories, remove_path};
use crate::{
    Coordinator, ExecutionOptions, Job, Manifest, Plan, REPORT_FILE_NAME, RunDirectory, RunState,
    StartMode, UnverifiedInputPolicy,
};

/// A run that is ready to accept agents.
pub struct PreparedRun {
    pub coordinator: Coordinator,
    /// The new manifest, which has not been saved.
    pub manifest: Manifest,
    /// The previous manifest, if the run had finished and still has all its partitions.
    pub finished_manifest: Option<Manifest>,
    pub replaced_results: ReplacedResults,
    /// The run's directory, which can be modified only while `lock` is valid.
    pub directory: RunDirectory,
    pub lock: Arc<DirectoryLock>,
}

/// What must be compared with the new results before they replace the previous ones.
pub struct ReplacedResults {
    /// The previous results that have no checksum, which the user may have edited.
    unverified_names: Vec<String>,
    /// The checksums of an ended live run, whose report and exports are valid unless these change.
    live_checksums: Option<BTreeMap<String, u32>>,
}

impl ReplacedResults {
    /// Saves the unverified results that differ from those of the new `manifest`, and deletes the
    /// derived files that the new results outdate.
    pub fn prepare_replacement(
        &self,
        manifest: &Manifest,
        plan: &Plan,
        directory: &RunDirectory,
    ) -> Result<()> {
        directory.save_differing_results(&self.unverified_names)?;
        if let Some(checksums) = &self.live_checksums
            && *checksums != manifest.checksums
        {
            remove_derived_files(plan, directory, &StartMode::Resume)?;
        }
        Ok(())
    }
}

/// Checks and locks `directory`, and opens the coordinator for `job` in it. A run whose partitions
/// are not valid for the job is replaced instead of resumed.
pub fn prepare_run(
    job: Arc<dyn Job>,
    directory: &RunDirectory,
    options: ExecutionOptions,
    mut mode: &StartMode,
) -> Result<PreparedRun> {
    let plan = job.build_plan()?;
    plan.check_partition_count()?;
    if *mode != StartMode::Overwrite {
        directory.recover_publication()?;
    }
    // The first check precedes the lock, so that a rejected command creates no file.
    check_directory(&plan, directory, mode)?;
    let (directory, lock) = directory.acquire_lock()?;
    complete_renumbering(&directory)?;
    let mut resumed_manifest = check_directory(&plan, &directory, mode)?;
    let input_policy = options.input_policy;
    if let Some(manifest) = &resumed_manifest {
        check_input_stamps(manifest, &plan, &directory, input_policy)?;
        if !check_partitions_reusable(manifest, &plan, &directory)? {
            resumed_manifest = None;
            mode = &StartMode::KeepOtherResults;
        }
    }

    let mut manifest = Manifest::new(&plan, options);
    manifest.previous_results = list_kept_results(&plan, &directory, mode);
    let is_new_run = resumed_manifest.is_none();
    let will_results_change = match &resumed_manifest {
        None => true,
        Some(_) if matches!(mode, StartMode::Rerun(_)) => true,
        Some(previous) if previous.status.state == RunState::Done => {
            directory.find_damaged_result(previous).is_some()
        }
        Some(_) => plan.is_live,
    };
    if will_results_change {
        remove_derived_files(&plan, &directory, mode)?;
    }
    match &resumed_manifest {
        Some(previous) if input_policy == UnverifiedInputPolicy::Ignore => {
            manifest.input_stamps = previous.input_stamps.clone();
        }
        Some(previous) => manifest.input_stamps.copy_checksums(&previous.input_stamps),
        None if matches!(mode, StartMode::Renumber(_)) => {}
        None => delete_previous_run(&plan, &directory, mode)?,
    }
    manifest.input_stamps.compute_initial_checksums(&plan);
    if let Err(error) = apply_to_targets(&plan, || StagedFileOperation::Create) {
        if is_new_run {
            _ = apply_to_targets(&plan, || StagedFileOperation::Discard);
        }
        return Err(error);
    }
    manifest.outdated_results = list_outdated_results(&plan, &directory, resumed_manifest.as_ref());
    let unverified_names =
        prepare_files(&plan, &directory, &manifest.outdated_results, is_new_run)?;
    if let StartMode::Renumber(renumbering) = mode {
        // The manifest is saved before the run has a status, and resuming compares this count.
        manifest.status.partitions.total = plan.partition_count();
        renumber_partitions(&directory, renumbering, &mut manifest)?;
    }

    let paths = StoragePaths {
        outputs: plan
            .outputs
            .iter()
            .map(|output| directory.output_path(output))
            .collect(),
        pack: directory.pack_path(),
        journal: directory.journal_path(),
        scratch_directory: directory.scratch_directory(),
    };
    let finished_manifest =
        resumed_manifest.filter(|previous| previous.status.state == RunState::Done);
    let recovery = RecoveryOptions {
        verify_fraction: manifest.options.verify_fraction.unwrap_or(0.0),
        rerun_partitions: match mode {
            StartMode::Rerun(selection) => &selection.partitions,
            _ => &[],
        },
        was_verified: finished_manifest.is_some(),
    };
    let is_live = plan.is_live;
    let coordinator = open_coordinator(job, plan, paths, &recovery)?;
    let counts = coordinator.get_status().partitions;
    let has_all_partitions = !is_live && counts.done >= counts.total;
    // Only the journal shows the damage to a result that has no checksum.
    if finished_manifest.is_some() && !is_live && !has_all_partitions && !will_results_change {
        remove_derived_files(&coordinator.plan, &directory, mode)?;
    }
    let ended_live_manifest = finished_manifest.as_ref().filter(|_| is_live);
    let replaced_results = ReplacedResults {
        unverified_names,
        live_checksums: ended_live_manifest.map(|previous| previous.checksums.clone()),
    };
    Ok(PreparedRun {
        coordinator,
        manifest,
        finished_manifest: finished_manifest.filter(|_| has_all_partitions),
        replaced_results,
        directory,
        lock,
    })
}

/// Lists the results of previous runs that stay in the directory.
fn list_kept_results(plan: &Plan, directory: &RunDirectory, mode: &StartMode) -> BTreeSet<String> {
    let Ok(manifest) = directory.read_manifest() else {
        return BTreeSet::new();
    };
    let mut names = match mode {
        StartMode::Overwrite => BTreeSet::new(),
        StartMode::KeepOtherResults | StartMode::Renumber(_) => directory
            .list_published_results(&manifest)
            .into_iter()
            .filter(|name| directory.path().join(name).exists())
            .collect(),
        StartMode::Resume | StartMode::Rerun(_) => manifest.previous_results,
    };
    for name in &plan.result_names {
        names.remove(name);
    }
    names
}

/// Lists the results that are at their final paths, and that publishing will replace or delete.
fn list_outdated_results(
    plan: &Plan,
    directory: &RunDirectory,
    resumed_manifest: Option<&Manifest>,
) -> BTreeSet<String> {
    let mut names = BTreeSet::from_iter(plan.result_names.iter().cloned());
    if let Some(previous) = resumed_manifest {
        let published_names = directory.list_published_results(previous).into_iter();
        names.extend(published_names.filter(|name| !previous.previous_results.contains(name)));
    }
    names.retain(|name| {
        !Path::new(name).ends_with(REPORT_FILE_NAME) && directory.path().join(name).exists()
    });
    names
}

/// Deletes the report and the exports of results that are about to change.
fn remove_derived_files(plan: &Plan, directory: &RunDirectory, mode: &StartMode) -> Result<()> {
    let names = match mode {
        StartMode::Overwrite => list_names_to_delete(plan, directory, mode),
        _ => plan.result_names.clone(),
    };
    let subdirectories: BTreeSet<&str> = directory
        .filter_present_names(&names)
        .flat_map(iterate_subdirectories)
        .collect();
    for name in subdirectories {
        let subdirectory = RunDirectory::new(&directory.path().join(name));
        subdirectory.remove_exports()?;
        if is_corral_report(&subdirectory.path().join(REPORT_FILE_NAME)) {
            subdirectory.remove_result(REPORT_FILE_NAME)?;
        }
    }
    directory.remove_exports()?;
    // The plan of a study or of variants does not name its own report.
    if names.iter().any(|name| name == REPORT_FILE_NAME)
        || is_corral_report(&directory.path().join(REPORT_FILE_NAME))
    {
        directory.remove_result(REPORT_FILE_NAME)?;
    }
    Ok(())
}

/// Cancels the previous run's batch jobs, and deletes its partitions. With [`StartMode::Overwrite`],
/// also deletes its results and then the files that show that corral created them.
fn delete_previous_run(plan: &Plan, directory: &RunDirectory, mode: &StartMode) -> Result<()> {
    if let Err(error) = cancel_all_pools(directory) {
        tracing::warn!("{error:#}");
    }
    let mut paths = directory.list_state_paths();
    if *mode == StartMode::Overwrite {
        for name in directory.filter_safe_names(&list_names_to_delete(plan, directory, mode)) {
            directory.remove_result(name)?;
        }
        paths.push(directory.path().join(MANIFEST_FILE_NAME));
    } else {
        let kept_paths = [directory.inventory_path(), directory.modified_directory()];
        paths.retain(|path| !kept_paths.contains(path));
    }
    paths.iter().try_for_each(|path| remove_path(path))
}

/// Prepares the hidden files for a run that will replace the results `outdated_names`. Returns
/// those of them whose modification can be detected only by comparing them with the new results.
fn prepare_files(
    plan: &Plan,
    directory: &RunDirectory,
    outdated_names: &BTreeSet<String>,
    is_new_run: bool,
) -> Result<Vec<String>> {
    directory.remove_temporary_files()?;
    if outdated_names.is_empty() {
        remove_path(&directory.inventory_path())?;
    }
    let output_names = plan.list_output_names();
    let rewritten_names: Vec<&str> = directory
        .filter_safe_names(outdated_names)
        .filter(|name| !output_names.contains(name))
        .collect();
    let mut unverified_names = directory.save_modified_results(&rewritten_names)?;
    // These are expected to differ from their new versions.
    unverified_names.retain(|name| {
        !plan.is_live
            && !plan.editable_results.contains(name)
            && !name.ends_with(MANIFEST_FILE_NAME)
    });
    if is_new_run {
        directory.prepare_working_directories(plan, &BTreeSet::new())?;
    } else {
        directory.prepare_working_directories(plan, outdated_names)?;
    }
    Ok(unverified_names)
}

fn apply_to_targets(plan: &Plan, create_operation: fn() -> StagedFileOperation) -> Result<()> {
    for (file, _) in &plan.targets {
        file.apply_operation(create_operation())?;
    }
    Ok(())
}
