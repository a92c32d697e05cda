//! Erases the types of a job's stages, and numbers their partitions consecutively.

use std::ops::Range;

use anyhow::Result;
use corral_coordinator::scheduler::{SchedulingPolicy, StageSpec};
use corral_coordinator::{
    BlobReader, LocalityConstraint, OutputRanges, Plan, PlannedPartition, ResourceRequest,
};
use corral_proto::{Partition, PartitionId};
use xxhash_rust::xxh3::Xxh3Default;

use super::kernel::{EncodedSpec, JobSpec};
use super::stage::Stage;
use super::task::{Task, TaskPlan};

/// The partition ids of one stage. Later stages and the job's finalization use it to name that
/// stage's blobs. The default is a stage with no partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StageHandle {
    first_id: PartitionId,
    partition_count: u64,
}

impl StageHandle {
    /// Returns the id of the stage's partition at `index`.
    pub fn partition_id(self, index: u64) -> PartitionId {
        self.first_id + index
    }

    /// Returns the number of partitions that the stage had when it was added.
    pub fn partition_count(self) -> u64 {
        self.partition_count
    }

    /// Returns the ids of the partitions that the stage had when it was added.
    pub fn partition_ids(self) -> Range<PartitionId> {
        self.first_id..self.first_id + self.partition_count
    }
}

/// A job's stages, in execution order.
#[derive(Default)]
pub struct StageList {
    entries: Vec<StageEntry>,
}

/// One stage, with the properties that do not depend on a partition.
pub(crate) struct StageEntry {
    pub name: &'static str,
    pub handle: StageHandle,
    pub warm_up_cost: f64,
    pub is_summary: bool,
    pub can_grow: bool,
    pub has_fixed_first_task: bool,
    pub resources: ResourceRequest,
    pub max_blob_bytes: u64,
    /// Index ranges within the stage.
    pub locality_constraints: Vec<(Range<u64>, LocalityConstraint)>,
    pub stage: Box<dyn ErasedStage>,
}

/// The methods of [`Stage`] that concern one partition, with the task encoded.
pub(crate) trait ErasedStage: Send + Sync {
    fn plan_encoded_task(&self, index: u64) -> TaskPlan<Vec<u8>>;
    fn locate_task_output(&self, index: u64) -> OutputRanges;
    fn is_task_output_intact(&self, index: u64, blob: BlobReader) -> Result<bool>;
    fn poll_partition_count(&self) -> Result<(u64, bool)>;
}

impl<S: Stage> ErasedStage for S {
    fn plan_encoded_task(&self, index: u64) -> TaskPlan<Vec<u8>> {
        self.plan_task(index)
            .map_task(|task| postcard::to_vec(&task).expect("a task is plain data"))
    }

    fn locate_task_output(&self, index: u64) -> OutputRanges {
        self.locate_output(index)
    }

    fn is_task_output_intact(&self, index: u64, blob: BlobReader) -> Result<bool> {
        self.is_intact(index, blob)
    }

    fn poll_partition_count(&self) -> Result<(u64, bool)> {
        self.poll_growth()
    }
}

impl StageList {
    /// Appends a stage, whose partitions are numbered after those of the stages added so far.
    pub fn add_stage<S: Stage>(&mut self, stage: S) -> StageHandle {
        let previous = self.entries.last();
        let handle = StageHandle {
            first_id: previous.map_or(0, |entry| entry.handle.partition_ids().end),
            partition_count: stage.count_partitions(),
        };
        self.entries.push(StageEntry {
            name: S::Task::STAGE_NAME,
            handle,
            warm_up_cost: stage.warm_up_cost(),
            is_summary: stage.is_summary(),
            can_grow: stage.can_grow(),
            has_fixed_first_task: stage.has_fixed_first_task(),
            resources: stage.request_resources(),
            max_blob_bytes: stage.max_blob_bytes(),
            locality_constraints: stage.list_locality_constraints(),
            stage: Box::new(stage),
        });
        handle
    }

    /// Creates a plan with all that the stages determine: partition counts, resources, locality
    /// constraints and the encoded `spec`. The job adds its settings, inputs and outputs.
    pub fn create_plan(&self, spec: &impl JobSpec, policy: SchedulingPolicy) -> Result<Plan> {
        let stage_names = self.entries.iter().map(|entry| entry.name);
        let mut plan = Plan::new(Vec::new(), policy);
        plan.job_spec = EncodedSpec::encode(spec, stage_names)?;
        plan.task_hash = self.hash_tasks();
        for entry in &self.entries {
            plan.stages.push(StageSpec {
                partition_count: entry.handle.partition_count,
                warm_up_cost: entry.warm_up_cost,
            });
            plan.is_sealed = !entry.can_grow;
            plan.max_blob_bytes = plan.max_blob_bytes.max(entry.max_blob_bytes);
            // An agent keeps its threads for the whole run, so they must suit every stage.
            let total = &mut plan.resources;
            total.memory_bytes = total.memory_bytes.max(entry.resources.memory_bytes);
            let thread_limits = [total.max_threads, entry.resources.max_threads];
            total.max_threads = thread_limits.into_iter().flatten().min();
            for (indices, constraint) in &entry.locality_constraints {
                let first_id = entry.handle.partition_id(indices.start);
                let end_id = entry.handle.partition_id(indices.end);
                plan.locality_constraints
                    .push((first_id..end_id, constraint.clone()));
            }
        }
        Ok(plan)
    }

    /// Hashes each stage's name and first task, so that a journal is not resumed by a version of
    /// corral whose partitions mean something else.
    fn hash_tasks(&self) -> u64 {
        let mut hasher = Xxh3Default::new();
        for entry in &self.entries {
            hasher.update(entry.name.as_bytes());
            if entry.has_fixed_first_task && entry.handle.partition_count > 0 {
                hasher.update(&entry.stage.plan_encoded_task(0).task);
            }
        }
        hasher.digest()
    }

    pub(crate) fn entries(&self) -> &[StageEntry] {
        &self.entries
    }

    /// Returns the index of a partition's stage, and its index within that stage. The last stage
    /// owns every id beyond the others, since it may have grown.
    pub(crate) fn locate_partition(&self, id: PartitionId) -> (usize, u64) {
        let earlier_stages = &self.entries[..self.entries.len() - 1];
        let stage_index =
            earlier_stages.partition_point(|entry| entry.handle.partition_ids().end <= id);
        (stage_index, id - self.entries[stage_index].handle.first_id)
    }

    /// Returns a partition as agents receive it, and the partitions whose blobs it reads.
    pub(crate) fn plan_partition(&self, id: PartitionId) -> PlannedPartition {
        let (stage_index, index) = self.locate_partition(id);
        let plan = self.entries[stage_index].stage.plan_encoded_task(index);
        let partition = Partition {
            id,
            stage_index: stage_index as u32,
            encoded_task: plan.task,
            input_ranges: plan.inputs.ranges,
            overlap_rows: plan.overlap_rows,
            target_ranges: plan.target_ranges,
            ..Partition::default()
        };
        PlannedPartition {
            partition,
            dependencies: plan.inputs.dependencies,
        }
    }
}
