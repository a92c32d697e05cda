//! Transforms a batch of epochs of one block of channels, for all windows, tiles and bands at once.
//!
//! The whole output goes to the intermediate file. See [`crate::correlate::spectral`].

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, OutputRanges, ResourceRequest};
use corral_simd::Isa;
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use super::window_input::{add_block_rows, add_recording_rows, add_reference};
use crate::correlate::layout::JobLayout;
use crate::correlate::partition_plan::count_lead_in_frames;
use crate::correlate::sample::Sample;
use crate::correlate::sample_reader::FrameInput;
use crate::correlate::span::Span;
use crate::correlate::spec::CorrelateSpec;
use crate::correlate::spectral::{EpochEncoder, EpochSchedule};
use crate::correlate::spectral_plan::SpectralPlan;
use crate::correlate::stored_reference::StoredReference;
use crate::pipeline::{InputHandle, Stage, StageHandle, StageKernel, Task, TaskInputs, TaskPlan};

/// Writes the records of some epochs of `block`.
#[derive(Debug, Serialize, Deserialize)]
pub struct EpochSpectraTask {
    block: usize,
    /// The frames from the start of the first epoch to the end of the last.
    span: Span,
    /// The start of each epoch, counted from that of `span`.
    offsets: Vec<u64>,
    /// Rows of the recording, or of the block if the job is tiled.
    rows: InputHandle,
    reference: Option<StoredReference>,
}

impl Task for EpochSpectraTask {
    const STAGE_NAME: &'static str = "epoch-spectra";
}

/// Plans one task for each batch of each block, block by block.
pub struct EpochSpectraStage {
    /// The job's spec, partition plan and file layout.
    pub layout: Arc<JobLayout>,
    /// The epochs and their batches.
    pub schedule: Arc<EpochSchedule>,
    /// The stage that computes the common reference, if the job has one.
    pub reference: Option<StageHandle>,
}

impl EpochSpectraStage {
    /// Returns the block and the batch of partition `index`.
    fn locate_partition(&self, index: u64) -> (usize, u64) {
        let batch_count = self.schedule.count_batches();
        ((index / batch_count) as usize, index % batch_count)
    }
}

fn cover_epochs(epochs: &[Span]) -> Span {
    epochs[0].with_frames(epochs[0].frames.start..epochs[epochs.len() - 1].frames.end)
}

impl Stage for EpochSpectraStage {
    type Task = EpochSpectraTask;

    fn count_partitions(&self) -> u64 {
        self.layout.spec.list_channel_blocks().len() as u64 * self.schedule.count_batches()
    }

    fn request_resources(&self) -> ResourceRequest {
        self.layout.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        0
    }

    fn plan_task(&self, index: u64) -> TaskPlan<EpochSpectraTask> {
        let layout = &self.layout;
        let (block, batch) = self.locate_partition(index);
        let epochs = self.schedule.list_batch_epochs(batch);
        let span = cover_epochs(&epochs);
        let mut inputs = TaskInputs::default();
        let rows = match layout.spec.tiling {
            Some(_) => add_block_rows(&mut inputs, layout, &span, block..block + 1),
            None => add_recording_rows(&mut inputs, layout, &span),
        };
        let task = EpochSpectraTask {
            block,
            offsets: Vec::from_iter(
                epochs
                    .iter()
                    .map(|epoch| epoch.frames.start - span.frames.start),
            ),
            rows,
            reference: (self.reference)
                .map(|stage| add_reference(&mut inputs, layout, &span, stage)),
            span,
        };
        TaskPlan::new(task, inputs)
    }

    fn locate_output(&self, index: u64) -> OutputRanges {
        let (block, batch) = self.locate_partition(index);
        let ranges = self.schedule.locate_batch(batch, block).into_iter();
        let outputs = ranges.flat_map(|bytes| self.layout.locate_intermediate_output(bytes).0);
        OutputRanges(outputs.collect())
    }

    fn warm_up_cost(&self) -> f64 {
        let span = cover_epochs(&self.schedule.list_batch_epochs(0));
        count_lead_in_frames(&self.layout.spec) as f64 / span.frame_count() as f64
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.layout.constrain_to_store(self.count_partitions())
    }
}

/// Runs [`EpochSpectraTask`]s on raw samples of type `T`.
pub struct EpochSpectraKernel<'a, T> {
    spec: &'a CorrelateSpec,
    epoch_frames: u64,
    encoder: EpochEncoder<'a, T>,
}

impl<'a, T: Sample> EpochSpectraKernel<'a, T> {
    /// Creates one thread's kernel.
    pub fn new(spec: &'a CorrelateSpec, plan: &'a SpectralPlan, isa: Isa) -> Self {
        Self {
            spec,
            epoch_frames: plan.epoch_frames,
            encoder: EpochEncoder::new(spec, plan, isa),
        }
    }
}

impl<T: Sample> StageKernel for EpochSpectraKernel<'_, T> {
    type Task = EpochSpectraTask;

    fn run_task(
        &mut self,
        task: EpochSpectraTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let reader = &mut self.encoder.reader;
        match self.spec.tiling {
            Some(tiling) => {
                let rows = *task.rows.get_range(context)?;
                reader.select_block_rows(tiling.block_range(task.block), rows, task.reference);
            }
            None => reader.select_input(context, &FrameInput::Raw(task.rows))?,
        }
        let mut neighbors = task.offsets.array_windows();
        let has_overlap = neighbors.any(|[first, second]| second - first < self.epoch_frames);
        for offset in task.offsets {
            let epoch = task.span.subspan(offset..offset + self.epoch_frames);
            if has_overlap && self.spec.preprocess.is_none() {
                // With the whole epoch in the buffer, the next one reads only its new frames.
                (self.encoder.reader).read_raw_frames(context, epoch.frames.clone())?;
            }
            self.encoder.write_records(context, &epoch, output)?;
        }
        Ok(())
    }
}
