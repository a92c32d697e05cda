//! Cleans one segment of one block of channels.
//!
//! The output starts with the block's part of the intermediate file. The blob is a [`BlockQuality`].

use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::cast_slice;
use corral_agent::TaskContext;
use corral_coordinator::{OutputRanges, ResourceRequest};
use corral_simd::{Isa, LANES};
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use super::block_cleaner::{BlockCleaner, BlockInput, BlockQuality, CleaningSpec, GroupFrame};
use super::cleaned_recording::CleanedRecording;
use crate::pipeline::{Stage, StageKernel, Task, TaskInputs, TaskPlan};

/// Cleans `block`, which has `column_count` channels.
#[derive(Debug, Serialize, Deserialize)]
pub struct CleanTask {
    block: BlockInput,
    column_count: usize,
}

impl Task for CleanTask {
    const STAGE_NAME: &'static str = "clean";
}

/// Plans one task for each block of each segment, segment by segment.
pub struct CleanStage {
    pub cleaned: Arc<CleanedRecording>,
    /// The job's index of the first input that cleaning reads.
    pub first_input: u32,
}

impl CleanStage {
    /// Returns the indices of the segment and the block of partition `index`.
    fn split_index(&self, index: u64) -> (usize, usize) {
        let block_count = self.cleaned.plan.block_count();
        (index as usize / block_count, index as usize % block_count)
    }
}

impl Stage for CleanStage {
    type Task = CleanTask;

    fn count_partitions(&self) -> u64 {
        let plan = &self.cleaned.plan;
        (plan.segments.len() * plan.block_count()) as u64
    }

    fn request_resources(&self) -> ResourceRequest {
        self.cleaned.plan.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        BlockQuality::compute_max_bytes(self.cleaned.plan.block_channels)
    }

    fn plan_task(&self, index: u64) -> TaskPlan<CleanTask> {
        let plan = &self.cleaned.plan;
        let (segment_index, block) = self.split_index(index);
        let mut inputs = TaskInputs::default();
        let task = CleanTask {
            block: plan.add_block(
                &mut inputs,
                self.first_input,
                &plan.segments[segment_index],
                block,
            ),
            column_count: plan.get_block_columns(block).len(),
        };
        TaskPlan::new(task, inputs)
    }

    fn locate_output(&self, index: u64) -> OutputRanges {
        let (segment_index, block) = self.split_index(index);
        self.cleaned.locate_block(segment_index, block)
    }
}

/// Runs [`CleanTask`]s.
pub struct CleanKernel<'a> {
    cleaner: BlockCleaner<'a>,
    /// The cleaned frames of the current chunk.
    samples: Vec<f32>,
}

impl<'a> CleanKernel<'a> {
    /// Creates one thread's kernel.
    pub fn new(spec: &'a CleaningSpec, isa: Isa) -> Self {
        Self {
            cleaner: BlockCleaner::new(spec, isa),
            samples: Vec::new(),
        }
    }
}

impl StageKernel for CleanKernel<'_> {
    type Task = CleanTask;

    fn run_task(
        &mut self,
        task: CleanTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let column_count = task.column_count;
        let mut store_group = |first_column: usize, series: &[GroupFrame]| {
            self.samples.resize(series.len() * column_count, 0.0);
            for (row, frame) in self.samples.chunks_exact_mut(column_count).zip(series) {
                for (sample, &value) in row[first_column..].iter_mut().zip(frame) {
                    *sample = value as f32;
                }
            }
            if first_column + LANES >= column_count {
                output.write_all(cast_slice(&self.samples))?;
            }
            Ok(())
        };
        let quality = self
            .cleaner
            .clean_block(&task.block, context, &mut store_group)?;
        Ok(output.write_all(&postcard::to_vec(&quality)?)?)
    }
}
