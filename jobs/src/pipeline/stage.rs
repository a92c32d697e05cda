//! The coordinator's side of a stage.

use std::ops::Range;

use anyhow::Result;
use corral_coordinator::{BlobReader, LocalityConstraint, OutputRanges, ResourceRequest};

use super::task::{Task, TaskPlan};

/// Partitions that may run in any order once every earlier stage is done.
///
/// Every `index` counts from the stage's first partition.
pub trait Stage: Send + Sync + 'static {
    /// The parameters of one partition.
    type Task: Task;

    /// Returns the number of partitions. A stage that can grow returns its initial number.
    fn count_partitions(&self) -> u64;

    /// Returns what one thread needs to run these tasks.
    fn request_resources(&self) -> ResourceRequest;

    /// Returns the maximum size of a task's output beyond its [output ranges](Self::locate_output).
    fn max_blob_bytes(&self) -> u64;

    /// Plans one partition. The plan must depend only on `index` and the job's settings.
    fn plan_task(&self, index: u64) -> TaskPlan<Self::Task>;

    /// Returns the byte ranges of the job's output files that receive the start of a task's
    /// output. The rest of the output is its blob. In a stage that can grow, `index` may be beyond
    /// the partitions that exist so far.
    fn locate_output(&self, _index: u64) -> OutputRanges {
        OutputRanges::default()
    }

    /// Returns the extra cost, in partitions, of starting one without having run the previous one.
    fn warm_up_cost(&self) -> f64 {
        0.0
    }

    /// Returns the index ranges that not every agent may run.
    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        Vec::new()
    }

    /// Returns whether the job's targets still hold what a partition wrote, according to its blob.
    fn is_intact(&self, _index: u64, _blob: BlobReader) -> Result<bool> {
        Ok(true)
    }

    /// Returns whether the stage only summarises finished results, as the mean matrix does. A study
    /// runs such stages after all other stages of all its recordings.
    fn is_summary(&self) -> bool {
        false
    }

    /// Returns whether partitions may be added during the run. Only a job's last stage can grow.
    fn can_grow(&self) -> bool {
        false
    }

    /// Returns whether the first task is known, and the same, whenever the job is created. It is then
    /// part of the plan hash.
    fn has_fixed_first_task(&self) -> bool {
        !self.can_grow()
    }

    /// Returns the current number of partitions, and whether that number is final.
    fn poll_growth(&self) -> Result<(u64, bool)> {
        Ok((self.count_partitions(), true))
    }
}
