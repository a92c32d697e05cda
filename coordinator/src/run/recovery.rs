//! Opens a run's output files and journal, and recovers the partitions that are already committed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use corral_common::format_count;
use corral_dataset::{FileSystem, LocalFileSystem, create_byte_dataset};
use corral_proto::{Partition, PartitionId};
use corral_store::{Input, OutputSpool};
use rayon::prelude::*;

use super::verification::list_damaged_partitions;
use crate::journal::{Journal, JournalEntry, read_journal};
use crate::output_storage::{Blob, OutputStorage};
use crate::run_directory::create_subdirectories;
use crate::scheduler::{Scheduler, SchedulingPolicy};
use crate::{Coordinator, Job, Plan};

/// Where a coordinator stores task outputs.
pub struct StoragePaths {
    /// One path for each of [`Plan::outputs`].
    pub outputs: Vec<PathBuf>,
    pub pack: PathBuf,
    pub journal: PathBuf,
    pub scratch_directory: PathBuf,
}

/// How a coordinator treats the partitions that are already committed, and those that follow.
#[derive(Default)]
pub struct RecoveryOptions<'a> {
    /// The fraction of partitions to compute twice.
    pub verify_fraction: f64,
    /// The partitions to compute again, with the stages after them.
    pub rerun_partitions: &'a [PartitionId],
    /// Whether all outputs were intact after the last commit, so that no task read a damaged one.
    pub was_verified: bool,
}

/// Creates a coordinator that continues from the valid results at `paths`.
pub fn open_coordinator(
    job: Arc<dyn Job>,
    mut plan: Plan,
    paths: StoragePaths,
    options: &RecoveryOptions,
) -> Result<Coordinator> {
    let verify_fraction = options.verify_fraction;
    let first_output_input = plan.inputs.len();
    let storage = open_storage(&mut plan, &paths)?;
    let journal = Journal::open(&paths.journal)?;
    invalidate_for_rerun(&journal, &plan, options.rerun_partitions)?;

    let mut entries = read_journal(journal.path())?;
    let damaged =
        list_damaged_partitions(&*job, &storage, entries.par_iter().copied(), |_, _, _| {});
    let mut invalid = BTreeSet::from_iter(damaged);
    if !options.was_verified {
        add_dependent_partitions(&*job, &plan, first_output_input, &mut invalid);
    }
    invalidate_entries(&*job, &storage, &journal, &mut entries, invalid)?;

    // A dependency can be any partition before the last stage. A live job reads every blob.
    let last_stage_count = plan.stages.last().map_or(0, |stage| stage.partition_count);
    let blob_count = if plan.is_live {
        entries.len()
    } else {
        (plan.partition_count() - last_stage_count) as usize
    };
    let mut blobs = vec![Blob::default(); blob_count];
    for (blob, entry) in blobs.iter_mut().zip(&entries) {
        if let Some(entry) = entry {
            *blob = entry.blob;
        }
    }
    let commits = entries
        .into_iter()
        .map(|entry| entry.map(|entry| entry.commit))
        .collect();
    let policy = SchedulingPolicy {
        verify_fraction,
        is_reproducible: plan.policy.is_reproducible || verify_fraction > 0.0,
        ..plan.policy
    };
    let mut scheduler = Scheduler::new(
        policy,
        &plan.stages,
        plan.is_sealed,
        commits,
        Instant::now(),
    );
    scheduler.set_local_partitions(plan.list_local_partitions());
    let spool = OutputSpool::new(paths.scratch_directory);
    Ok(Coordinator::new(
        job, plan, storage, spool, journal, scheduler, blobs,
    ))
}

/// Opens the pack file and the outputs, and appends those that later stages read to `plan.inputs`.
fn open_storage(plan: &mut Plan, paths: &StoragePaths) -> Result<OutputStorage> {
    let mut storage = OutputStorage::open(&paths.pack)?;
    for (output, path) in plan.outputs.iter().zip(&paths.outputs) {
        create_subdirectories(path, &output.name)?;
        if plan.is_live {
            storage.add_growing_output(path, &output.header)?;
        } else {
            storage.add_output(path, output.size_bytes, &output.header)?;
        }
        if output.is_readable {
            let dataset = create_byte_dataset(LocalFileSystem.open(path)?);
            plan.inputs.push(Input::from_dataset(dataset));
        }
    }
    for view in &plan.output_views {
        let path = &paths.outputs[view.output_index];
        view.file.connect_file(LocalFileSystem.open(path)?);
    }
    if plan.stages.len() > 1 {
        plan.inputs.push(storage.create_pack_input()?);
    }
    Ok(storage)
}

/// Adds to `damaged` the partitions that may have read a damaged output, directly or not. The
/// readable outputs are the inputs from index `first_output_input` onwards.
fn add_dependent_partitions(
    job: &dyn Job,
    plan: &Plan,
    first_output_input: usize,
    damaged: &mut BTreeSet<PartitionId>,
) {
    let Some(&first_damaged) = damaged.first() else {
        return;
    };
    let readable_outputs = (0..plan.outputs.len()).filter(|&index| plan.outputs[index].is_readable);
    let mut outputs_by_input: HashMap<u32, usize> = (first_output_input as u32..)
        .zip(readable_outputs)
        .collect();
    for view in &plan.output_views {
        let indices = view.input_indices.clone();
        outputs_by_input.extend(indices.map(|index| (index, view.output_index)));
    }
    let mut damaged_outputs = HashSet::new();
    let mut stage_start = first_damaged;
    while let Some(stage_end) = plan.find_stage_end(stage_start) {
        let reads_damaged_output = |partition: &Partition| {
            partition
                .input_ranges
                .iter()
                .filter_map(|range| outputs_by_input.get(&range.input_index))
                .any(|output_index| damaged_outputs.contains(output_index))
        };
        if stage_start > first_damaged {
            for partition in stage_start..stage_end {
                let planned = job.plan_partition(partition);
                if planned.dependencies.iter().any(|id| damaged.contains(id))
                    || reads_damaged_output(&planned.partition)
                {
                    damaged.insert(partition);
                }
            }
        }
        for &partition in damaged.range(stage_start..stage_end) {
            let ranges = job.locate_output(partition).0;
            damaged_outputs.extend(ranges.into_iter().map(|(output_index, _)| output_index));
        }
        stage_start = stage_end;
    }
}

/// Invalidates the entries of the `invalid` partitions, and of those that the job finds not intact.
fn invalidate_entries(
    job: &dyn Job,
    storage: &OutputStorage,
    journal: &Journal,
    entries: &mut [Option<JournalEntry>],
    mut invalid: BTreeSet<PartitionId>,
) -> Result<()> {
    for (partition, entry) in (0..).zip(&*entries) {
        if let Some(entry) = entry
            && !invalid.contains(&partition)
            && !job.is_intact(partition, storage.open_blob(entry.blob))?
        {
            invalid.insert(partition);
        }
    }
    let mut invalid_count = 0;
    // Dependents go first, so that they are not left committed if the process is killed.
    for &partition in invalid.iter().rev() {
        if let Some(entry @ Some(_)) = entries.get_mut(partition as usize) {
            journal.append_invalidation(partition)?;
            *entry = None;
            invalid_count += 1;
        }
    }
    if invalid_count > 0 {
        tracing::warn!(
            "the stored results of {} are no longer kept or are damaged, and will be computed again",
            format_count(invalid_count, "partition")
        );
    }
    Ok(())
}

/// Invalidates `rerun_partitions`, and the later stages, which may depend on them.
fn invalidate_for_rerun(
    journal: &Journal,
    plan: &Plan,
    rerun_partitions: &[PartitionId],
) -> Result<()> {
    let Some(&first_partition) = rerun_partitions.iter().min() else {
        return Ok(());
    };
    // The later stages go first, so that they are not left committed if the process is killed.
    if let Some(stage_end) = plan.find_stage_end(first_partition) {
        for partition in stage_end..plan.partition_count() {
            journal.append_invalidation(partition)?;
        }
    }
    for &partition in rerun_partitions {
        journal.append_invalidation(partition)?;
    }
    Ok(())
}
