//! The interface between the coordinator and a job.

use anyhow::Result;
use corral_proto::{Failure, Partition, PartitionId, RegisterRequest};
use serde_json::Value;

use crate::{BlobReader, CommittedOutputs, OutputRanges, Plan, Summary};

/// One partition, before the blobs that it reads have been located.
#[derive(Default)]
pub struct PlannedPartition {
    /// Its task, and the ranges that it may read and write.
    pub partition: Partition,
    /// The partitions of earlier stages whose blobs it reads. The coordinator appends one byte range
    /// for each to the partition's input ranges.
    pub dependencies: Vec<PartitionId>,
}

/// A computation, as the coordinator sees it: a [`Plan`], numbered partitions and a final step.
///
/// Partition ids count from 0 through all stages, in stage order.
pub trait Job: Send + Sync + 'static {
    /// Describes the job's inputs, outputs and stages.
    fn build_plan(&self) -> Result<Plan>;

    /// Returns the current partition count of the last stage, and whether that count is final.
    ///
    /// Called several times a second, and only if [`Plan::is_sealed`] is false.
    fn poll_growth(&self) -> Result<(u64, bool)> {
        unreachable!("a sealed plan does not grow")
    }

    /// Plans the partition `id`.
    fn plan_partition(&self, id: PartitionId) -> PlannedPartition;

    /// Returns the ranges of output files that receive the start of the partition's task output.
    /// The remainder is its blob.
    ///
    /// When a growing job resumes, this is called for partitions that it has not yet found again.
    fn locate_output(&self, _id: PartitionId) -> OutputRanges {
        OutputRanges::default()
    }

    /// Checks, when a run resumes, that the targets still hold what the partition wrote to them,
    /// according to its `blob`.
    fn is_intact(&self, _id: PartitionId, _blob: BlobReader) -> Result<bool> {
        Ok(true)
    }

    /// Processes the next consecutive partitions of a live job. All earlier ones have been
    /// processed. Called only if [`Plan::is_live`] is true.
    fn process_committed(&self, _outputs: &CommittedOutputs) -> Result<()> {
        Ok(())
    }

    /// Reads the files that [`Plan::replaceable_keys`] name again, for the partitions that are
    /// planned from now on. If they have changed, returns the new [`Plan::settings`].
    ///
    /// Called before a rerun during the run.
    fn reload_files(&self) -> Result<Option<Value>> {
        Ok(None)
    }

    /// Called when the partition `id` has failed permanently.
    ///
    /// If the job can finish without it, returns the partitions, including `id`, whose tasks have
    /// become no-ops. The coordinator restarts those.
    fn skip_failed(&self, _id: PartitionId, _failure: &Failure) -> Option<Vec<PartitionId>> {
        None
    }

    /// Returns the reason why `agent` cannot run this job, if there is one other than its memory.
    fn check_agent(&self, _agent: &RegisterRequest) -> Result<(), String> {
        Ok(())
    }

    /// Writes the remaining result files from the committed outputs of all partitions. Returns the
    /// run's summary.
    ///
    /// It may be called again after a kill, so it must write only to the paths that `outputs` gives.
    fn finalize_results(&self, outputs: &CommittedOutputs) -> Result<Summary>;
}
