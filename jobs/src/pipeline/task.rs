//! A task, and the plan that says what it reads and writes.

use std::ops::Range;

use anyhow::{Context, Result, bail};
use corral_agent::TaskContext;
use corral_proto::{PartitionId, RowRange};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The parameters of one partition. The type links a stage on the coordinator to its kernel on
/// the agents.
///
/// Tasks are encoded with postcard, which is not self-describing: do not use serde's `flatten`,
/// `tag`, `untagged` or `skip_serializing_if` in one.
pub trait Task: Serialize + DeserializeOwned {
    /// The name of the stage that plans these tasks. Each task type of a job has its own.
    const STAGE_NAME: &'static str;
}

/// One partition's task, with the data that it may read and write.
pub struct TaskPlan<T> {
    /// The parameters that the kernel receives.
    pub task: T,
    /// What the kernel may read.
    pub inputs: TaskInputs,
    /// The number of rows at the start of the first input range that a kernel does not need if it
    /// has just run the previous partition.
    pub overlap_rows: u64,
    /// The byte ranges of the job's targets that the kernel may write.
    pub target_ranges: Vec<RowRange>,
}

impl<T> TaskPlan<T> {
    /// Creates a plan with no overlap and no target.
    pub fn new(task: T, inputs: TaskInputs) -> Self {
        Self {
            task,
            inputs,
            overlap_rows: 0,
            target_ranges: Vec::new(),
        }
    }

    /// Replaces the task, and keeps the rest of the plan.
    pub(crate) fn map_task<U>(self, convert: impl FnOnce(T) -> U) -> TaskPlan<U> {
        TaskPlan {
            task: convert(self.task),
            inputs: self.inputs,
            overlap_rows: self.overlap_rows,
            target_ranges: self.target_ranges,
        }
    }
}

/// What a task may read: row ranges of the job's inputs, followed by the blobs of partitions of
/// earlier stages. Agents prefetch them in the order in which they were added.
///
/// Each addition returns an [`InputHandle`], which the task keeps in a named field.
#[derive(Default)]
pub struct TaskInputs {
    pub(crate) ranges: Vec<RowRange>,
    pub(crate) dependencies: Vec<PartitionId>,
}

impl TaskInputs {
    /// Adds row ranges of the job's inputs.
    ///
    /// # Panics
    /// If a dependency has been added: the coordinator appends their blobs after all the ranges.
    pub fn add_ranges(&mut self, ranges: impl IntoIterator<Item = RowRange>) -> InputHandle {
        assert!(
            self.dependencies.is_empty(),
            "input ranges must be added before dependencies"
        );
        let start = self.len();
        self.ranges.extend(ranges);
        InputHandle(start..self.len())
    }

    /// Adds the blobs of partitions of earlier stages, one byte range for each.
    pub fn add_dependencies(&mut self, ids: impl IntoIterator<Item = PartitionId>) -> InputHandle {
        let start = self.len();
        self.dependencies.extend(ids);
        InputHandle(start..self.len())
    }

    fn len(&self) -> usize {
        self.ranges.len() + self.dependencies.len()
    }
}

/// Names some of a partition's input ranges. The default names none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputHandle(Range<usize>);

impl InputHandle {
    /// Returns the ranges, in the order in which they were added.
    pub fn get_ranges<'a>(&self, context: &TaskContext<'a>) -> Result<&'a [RowRange]> {
        let partition = context.partition();
        partition.input_ranges.get(self.0.clone()).with_context(|| {
            format!(
                "the task of partition {} names input ranges {:?}, but its lease has only {}",
                partition.id,
                self.0,
                partition.input_ranges.len()
            )
        })
    }

    /// Returns the ranges, or none if the lease lacks them. `--dry-run` times tasks without the
    /// blobs of their dependencies, so a kernel that uses this can still be timed.
    pub fn get_available_ranges<'a>(&self, context: &TaskContext<'a>) -> &'a [RowRange] {
        let ranges = &context.partition().input_ranges;
        ranges.get(self.0.clone()).unwrap_or_default()
    }

    /// Returns the range at `index` among those that the handle names.
    pub fn get_range_at<'a>(
        &self,
        context: &TaskContext<'a>,
        index: usize,
    ) -> Result<&'a RowRange> {
        let ranges = self.get_ranges(context)?;
        ranges.get(index).with_context(|| {
            format!(
                "the task of partition {} needs input range {index}, and has only {}",
                context.partition().id,
                ranges.len()
            )
        })
    }

    /// Returns the range of a handle that names exactly one.
    pub fn get_range<'a>(&self, context: &TaskContext<'a>) -> Result<&'a RowRange> {
        match self.get_ranges(context)? {
            [range] => Ok(range),
            ranges => bail!(
                "the task of partition {} expected 1 input range, and has {}",
                context.partition().id,
                ranges.len()
            ),
        }
    }
}
