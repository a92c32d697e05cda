//! One nested job, and how its inputs, outputs and partitions map to the enclosing job's.

use std::ops::Range;
use std::sync::OnceLock;

use anyhow::{Result, bail};
use corral_coordinator::{CommittedOutputs, Plan, Summary};
use corral_proto::PartitionId;

use super::numbering::StageShape;
use crate::pipeline::Job;

/// What all members have in common, and so exists only once.
#[derive(Clone, Copy)]
pub enum Sharing {
    /// The members are independent.
    Nothing,
    /// The inputs, the intermediate files and the stages with these names. Only the first member
    /// runs those stages, so their outputs must be the same for every member. They must not write
    /// result files, and no other stage may write an intermediate file.
    InputsAndStages(&'static [&'static str]),
}

/// A nested job. `D` is what the enclosing job records about it.
pub struct Member<D> {
    pub directory_name: String,
    pub job: Box<dyn Job>,
    pub plan: Plan,
    pub details: D,
    /// The enclosing job's partition ids for each of the job's stages.
    pub stage_ids: Vec<Range<PartitionId>>,
    /// Set when one of its partitions fails permanently. Its other partitions then do nothing.
    pub failure: OnceLock<String>,
    pub(super) sharing: Sharing,
    /// The enclosing job's index for each of the job's inputs.
    pub(super) input_indices: Vec<u32>,
    /// The enclosing job's index for each of the job's outputs.
    pub(super) output_indices: Vec<usize>,
    /// The bytes of its spec in the input that holds all members' specs.
    pub(super) spec_range: Range<u64>,
}

impl<D> Member<D> {
    /// Creates a member whose inputs, outputs and partitions are not numbered yet.
    pub fn new(directory_name: String, job: Box<dyn Job>, plan: Plan, details: D) -> Self {
        Self {
            directory_name,
            job,
            plan,
            details,
            stage_ids: Vec::new(),
            failure: OnceLock::new(),
            sharing: Sharing::Nothing,
            input_indices: Vec::new(),
            output_indices: Vec::new(),
            spec_range: 0..0,
        }
    }

    /// Returns the enclosing job's ids of all the member's partitions, in the member's order.
    pub fn iterate_partition_ids(&self) -> impl Iterator<Item = PartitionId> {
        self.stage_ids.iter().cloned().flatten()
    }

    /// Converts a partition id of the member's job to the enclosing job's.
    pub(super) fn map_partition_id(&self, id: PartitionId) -> PartitionId {
        let (stage_index, index) = self.job.stages().locate_partition(id);
        self.stage_ids[stage_index].start + index
    }

    /// Converts the name of one of the member's files to the enclosing job's.
    pub fn map_file_name(&self, name: &str) -> String {
        format!("{}/{name}", self.directory_name)
    }

    /// Returns what the numbering of partitions must know about each stage.
    pub fn list_stage_shapes(&self) -> Vec<StageShape> {
        let shared_names = match self.sharing {
            Sharing::Nothing => &[],
            Sharing::InputsAndStages(names) => names,
        };
        let entries = self.job.stages().entries().iter();
        entries
            .map(|entry| StageShape {
                partition_count: entry.handle.partition_count(),
                is_summary: entry.is_summary,
                is_shared: shared_names.contains(&entry.name),
            })
            .collect()
    }

    /// Returns whether the inputs and the intermediate files are those of every member.
    pub(super) fn shares_files(&self) -> bool {
        matches!(self.sharing, Sharing::InputsAndStages(_))
    }

    /// Makes the member's subdirectory a complete run, from the enclosing job's `outputs`.
    pub fn finalize_results(&self, outputs: &CommittedOutputs) -> Result<Summary> {
        if let Some(reason) = self.failure.get() {
            bail!("{reason}");
        }
        let mut member_outputs =
            outputs.select_nested_job(&self.directory_name, self.iterate_partition_ids())?;
        if self.shares_files() {
            member_outputs.use_intermediate_files_of(outputs);
        }
        let summary = self.job.finalize_results(&member_outputs)?;
        member_outputs.write_nested_manifest(&self.plan, summary.clone())?;
        Ok(summary)
    }
}
