//! Computes the common reference of a tiled job in one span, in the format of
//! [`crate::correlate::stored_reference`].
//!
//! A filter's margins may be too long to hold for all columns at once. So a task filters one block
//! of columns at a time, and then computes the statistic from a few frames of all blocks at a time.

use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytemuck::{cast_slice, cast_slice_mut};
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, ResourceRequest};
use corral_simd::Isa;
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};
use tempfile::SpooledTempFile;

use super::window_input::add_block_rows;
use crate::correlate::frame_buffer::FrameBuffer;
use crate::correlate::layout::JobLayout;
use crate::correlate::preprocess_filter::ChunkFilter;
use crate::correlate::preprocess_plan::PreprocessPlan;
use crate::correlate::reference::{ReferencePlan, exclude_invalid_columns};
use crate::correlate::sample::Sample;
use crate::correlate::span::Span;
use crate::correlate::spec::CorrelateSpec;
use crate::correlate::stored_reference::{MAX_BUFFERED_SAMPLE_BYTES, REFERENCE_BATCH_SAMPLES};
use crate::pipeline::{InputHandle, Stage, StageKernel, Task, TaskInputs, TaskPlan};

const SAMPLE_BYTES: u64 = size_of::<f32>() as u64;

/// Computes the reference in `span`.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReferenceTask {
    span: Span,
    /// A range of rows for each block of columns.
    rows: InputHandle,
}

impl Task for ReferenceTask {
    const STAGE_NAME: &'static str = "reference";
}

/// Plans one task for each reference span.
pub struct ReferenceStage {
    /// The job's spec, partition plan and file layout.
    pub layout: Arc<JobLayout>,
}

impl Stage for ReferenceStage {
    type Task = ReferenceTask;

    fn count_partitions(&self) -> u64 {
        self.layout.plan.reference_spans.len() as u64
    }

    fn request_resources(&self) -> ResourceRequest {
        self.layout.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        self.layout.plan.reference_span_frames * size_of::<f64>() as u64
    }

    fn plan_task(&self, index: u64) -> TaskPlan<ReferenceTask> {
        let span = self.layout.plan.reference_spans[index as usize].clone();
        let blocks = 0..self.layout.spec.list_block_inputs().len();
        let mut inputs = TaskInputs::default();
        let rows = add_block_rows(&mut inputs, &self.layout, &span, blocks);
        TaskPlan::new(ReferenceTask { span, rows }, inputs)
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.layout.constrain_to_store(self.count_partitions())
    }
}

/// Runs [`ReferenceTask`]s on raw samples of type `T`.
pub struct ReferenceKernel<'a, T> {
    plan: &'a PreprocessPlan,
    reference: &'a ReferencePlan,
    /// The columns of each block.
    blocks: Vec<Range<usize>>,
    isa: Isa,
    buffer: FrameBuffer<T>,
    filter: ChunkFilter<'a>,
}

impl<'a, T: Sample> ReferenceKernel<'a, T> {
    /// Creates one thread's kernel.
    pub fn new(
        spec: &CorrelateSpec,
        plan: &'a PreprocessPlan,
        reference: &'a ReferencePlan,
        isa: Isa,
    ) -> Self {
        Self {
            plan,
            reference,
            blocks: spec.list_block_inputs(),
            isa,
            buffer: FrameBuffer::new(spec),
            filter: ChunkFilter::new(plan, isa),
        }
    }

    /// Writes the filtered frames of each block of columns in turn to `filtered`. Returns, for each
    /// cell of the span, which columns form its reference.
    fn filter_blocks(
        &mut self,
        task: &ReferenceTask,
        context: &mut TaskContext,
        filtered: &mut SpooledTempFile,
    ) -> Result<Vec<Vec<bool>>> {
        let cell_count = self.plan.split_at_cells(&task.span).count();
        let mut valid_columns = vec![self.reference.is_member.clone(); cell_count];
        for (columns, &rows) in self.blocks.iter().zip(task.rows.get_ranges(context)?) {
            self.buffer.select_block(columns.len());
            self.buffer.select_input(rows);
            self.filter
                .select_channels(&Vec::from_iter(columns.clone()));
            let mut remaining_cells = valid_columns.iter_mut();
            for part in self.plan.split_at_chunks(&task.span) {
                let part = task.span.with_frames(part.frames);
                self.filter
                    .visit_span(&mut self.buffer, context, &part, &mut |_, samples| {
                        filtered
                            .write_all(cast_slice(samples))
                            .context("cannot write filtered samples to a temporary file")
                    })?;
                for (cell, is_valid) in self.plan.split_at_cells(&part).zip(&mut remaining_cells) {
                    let raw = self.buffer.read_frames(context, cell.checked_frames)?;
                    exclude_invalid_columns(raw, &mut is_valid[columns.clone()], self.isa);
                }
            }
        }
        Ok(valid_columns)
    }

    /// Reads all columns of `frames`, which are indices among the `frame_count` frames in `filtered`.
    fn read_filtered_frames(
        &self,
        filtered: &mut SpooledTempFile,
        frames: Range<u64>,
        frame_count: u64,
    ) -> Result<Vec<f32>> {
        let column_count = self.plan.scales.len();
        let row_count = (frames.end - frames.start) as usize;
        let mut samples = vec![0.0; row_count * column_count];
        let mut block_samples = Vec::<f32>::new();
        for columns in &self.blocks {
            let first_sample =
                frame_count * columns.start as u64 + frames.start * columns.len() as u64;
            block_samples.resize(row_count * columns.len(), 0.0);
            filtered.seek(SeekFrom::Start(first_sample * SAMPLE_BYTES))?;
            filtered.read_exact(cast_slice_mut(&mut block_samples))?;
            let rows = block_samples.chunks_exact(columns.len());
            for (frame, row) in samples.chunks_exact_mut(column_count).zip(rows) {
                frame[columns.clone()].copy_from_slice(row);
            }
        }
        Ok(samples)
    }
}

impl<T: Sample> StageKernel for ReferenceKernel<'_, T> {
    type Task = ReferenceTask;

    fn run_task(
        &mut self,
        task: ReferenceTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let span = &task.span;
        let decimation = self.plan.decimation;
        let count_frames_before = |frame| {
            span.with_frames(span.frames.start..frame)
                .count_decimated_frames(decimation)
        };
        let frame_count = count_frames_before(span.frames.end);
        let column_count = self.plan.scales.len() as u64;
        let directory = output.spill_directory();
        let mut filtered = SpooledTempFile::new_in(MAX_BUFFERED_SAMPLE_BYTES as usize, directory);
        filtered
            .set_len(frame_count * column_count * SAMPLE_BYTES)
            .with_context(|| {
                format!("cannot create a temporary file in {}", directory.display())
            })?;
        let valid_columns = self.filter_blocks(&task, context, &mut filtered)?;

        let batch_frames = REFERENCE_BATCH_SAMPLES.div_ceil(column_count);
        for (cell, is_valid) in self.plan.split_at_cells(span).zip(valid_columns) {
            let end = count_frames_before(cell.frames.end);
            for start in
                (count_frames_before(cell.frames.start)..end).step_by(batch_frames as usize)
            {
                context.check_cancelled()?;
                let batch = start..end.min(start + batch_frames);
                let mut frames = self.read_filtered_frames(&mut filtered, batch, frame_count)?;
                let mut values = self.reference.subtract_from_frames(
                    &mut frames,
                    &is_valid,
                    &self.plan.scales,
                    self.isa,
                );
                // CPUs differ in the bits of a computed NaN, so write the canonical one.
                for value in values.iter_mut().filter(|value| value.is_nan()) {
                    *value = f64::NAN;
                }
                output.write_all(cast_slice(&values))?;
            }
        }
        Ok(())
    }
}
