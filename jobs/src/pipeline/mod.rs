//! Typed stages, and the [`Pipeline`] that presents them to the coordinator.
//!
//! On the coordinator, a [`Job`] holds a [`StageList`]. Each [`Stage`] plans a [`Task`] for each of
//! its partitions. On an agent, the job's [`JobSpec`] provides one [`StageKernel`] for each task
//! type. The task is encoded in between, so the coordinator and the agent know no job.

mod job;
mod kernel;
mod stage;
mod stage_list;
mod task;

use anyhow::Result;
use corral_coordinator::{
    BlobReader, CommittedOutputs, OutputRanges, Plan, PlannedPartition, Summary,
};
use corral_proto::{Failure, PartitionId, RegisterRequest};
use serde_json::Value;

pub use self::job::{Job, JobContext, encode_settings};
pub(crate) use self::kernel::EncodedSpec;
pub use self::kernel::{JobSpec, KernelProvider, KernelSet, StageKernel};
pub use self::stage::Stage;
pub(crate) use self::stage_list::StageEntry;
pub use self::stage_list::{StageHandle, StageList};
pub use self::task::{InputHandle, Task, TaskInputs, TaskPlan};

/// Presents a [`Job`] to the coordinator, as one sequence of numbered partitions.
pub struct Pipeline {
    job: Box<dyn Job>,
}

impl Pipeline {
    /// Returns the job.
    pub fn job(&self) -> &dyn Job {
        &*self.job
    }
}

impl<J: Job> From<J> for Pipeline {
    fn from(job: J) -> Self {
        Self { job: Box::new(job) }
    }
}

impl From<Box<dyn Job>> for Pipeline {
    fn from(job: Box<dyn Job>) -> Self {
        Self { job }
    }
}

impl corral_coordinator::Job for Pipeline {
    fn build_plan(&self) -> Result<Plan> {
        self.job.build_plan()
    }

    fn poll_growth(&self) -> Result<(u64, bool)> {
        let last = self.job.stages().entries().last();
        last.expect("a job has a stage")
            .stage
            .poll_partition_count()
    }

    fn plan_partition(&self, id: PartitionId) -> PlannedPartition {
        self.job.stages().plan_partition(id)
    }

    fn locate_output(&self, id: PartitionId) -> OutputRanges {
        let stages = self.job.stages();
        let (stage_index, index) = stages.locate_partition(id);
        stages.entries()[stage_index]
            .stage
            .locate_task_output(index)
    }

    fn is_intact(&self, id: PartitionId, blob: BlobReader) -> Result<bool> {
        let stages = self.job.stages();
        let (stage_index, index) = stages.locate_partition(id);
        stages.entries()[stage_index]
            .stage
            .is_task_output_intact(index, blob)
    }

    fn process_committed(&self, outputs: &CommittedOutputs) -> Result<()> {
        self.job.process_committed(outputs)
    }

    fn reload_files(&self) -> Result<Option<Value>> {
        self.job.reload_files()
    }

    fn skip_failed(&self, id: PartitionId, failure: &Failure) -> Option<Vec<PartitionId>> {
        self.job.skip_failed(id, failure)
    }

    fn check_agent(&self, agent: &RegisterRequest) -> Result<(), String> {
        self.job.check_agent(agent)
    }

    fn finalize_results(&self, outputs: &CommittedOutputs) -> Result<Summary> {
        self.job.finalize_results(outputs)
    }
}
