//! Plans the tasks of a seed map.

use std::ops::Range;
use std::sync::Arc;

use corral_coordinator::{OutputRanges, ResourceRequest};

use super::kernels::{SeedMapTask, SeedSeriesTask};
use crate::correlate::cleaning::block_cleaner::BlockQuality;
use crate::correlate::cleaning::plan::CleaningPlan;
use crate::pipeline::{Stage, StageHandle, TaskInputs, TaskPlan};

/// The job's inputs start with those of the cleaning.
const FIRST_CLEANING_INPUT: u32 = 0;
/// The two variable-length integers of a voxel's or a window's counts take at most this size.
const MAX_COUNTS_BYTES: u64 = 10;
const VALUE_BYTES: u64 = size_of::<f32>() as u64;

/// Plans the one task that cleans the sphere's mean.
pub struct SeedSeriesStage {
    pub plan: Arc<CleaningPlan>,
    /// The sphere's channels.
    pub channels: Vec<usize>,
    /// The columns from the first of those to the last. The job's last input has them.
    pub columns: Range<usize>,
}

impl Stage for SeedSeriesStage {
    type Task = SeedSeriesTask;

    fn count_partitions(&self) -> u64 {
        1
    }

    fn request_resources(&self) -> ResourceRequest {
        self.plan.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        let frames = &self.plan.segments[0].frames;
        (frames.end - frames.start) * size_of::<f64>() as u64
    }

    fn plan_task(&self, _index: u64) -> TaskPlan<SeedSeriesTask> {
        let mut inputs = TaskInputs::default();
        let block = self.plan.segments[0].add_columns(
            &mut inputs,
            FIRST_CLEANING_INPUT,
            FIRST_CLEANING_INPUT + self.plan.spec.input_count,
            self.columns.clone(),
        );
        let columns = self
            .channels
            .iter()
            .map(|channel| channel - self.columns.start)
            .collect();
        TaskPlan::new(SeedSeriesTask { block, columns }, inputs)
    }
}

/// Plans one task for each block of voxels.
pub struct SeedMapStage {
    pub plan: Arc<CleaningPlan>,
    /// The [`SeedSeriesStage`].
    pub seed: StageHandle,
    pub window_count: u64,
    pub channel_count: u64,
    /// The size of the header of the array, which is the job's only output.
    pub header_bytes: u64,
}

impl Stage for SeedMapStage {
    type Task = SeedMapTask;

    fn count_partitions(&self) -> u64 {
        self.plan.block_count() as u64
    }

    fn request_resources(&self) -> ResourceRequest {
        let mut request = self.plan.request_resources();
        // The values are copied to the task output.
        request.memory_bytes +=
            2 * VALUE_BYTES * self.window_count * self.plan.block_channels as u64;
        request
    }

    fn max_blob_bytes(&self) -> u64 {
        let channel_count = self.plan.block_channels;
        BlockQuality::compute_max_bytes(channel_count)
            + MAX_COUNTS_BYTES * (channel_count as u64 + self.window_count + 1)
    }

    fn plan_task(&self, index: u64) -> TaskPlan<SeedMapTask> {
        let plan = &self.plan;
        let block = index as usize;
        let mut inputs = TaskInputs::default();
        let task = SeedMapTask {
            block: plan.add_block(&mut inputs, FIRST_CLEANING_INPUT, &plan.segments[0], block),
            column_count: plan.get_block_columns(block).len(),
            seed: inputs.add_dependencies([self.seed.partition_id(0)]),
        };
        TaskPlan::new(task, inputs)
    }

    fn locate_output(&self, index: u64) -> OutputRanges {
        let columns = self.plan.get_block_columns(index as usize);
        let locate = |window: u64, column: usize| {
            self.header_bytes + VALUE_BYTES * (window * self.channel_count + column as u64)
        };
        let locate_window = |window| {
            (
                0,
                locate(window, columns.start)..locate(window, columns.end),
            )
        };
        OutputRanges((0..self.window_count).map(locate_window).collect())
    }
}
