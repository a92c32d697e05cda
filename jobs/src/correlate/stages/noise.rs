//! Measures each channel's noise in one span, for the threshold of spike detection.
//!
//! The blob has a [`NoiseLevel`] for each channel.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::cast_slice;
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, ResourceRequest};
use corral_measures::{Epoch, iterate_invalid_channels};
use corral_simd::Isa;
use corral_spikes::estimate_noise;
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use super::window_input::add_frames_of_all_blocks;
use crate::correlate::layout::JobLayout;
use crate::correlate::sample::Sample;
use crate::correlate::sample_reader::{FrameInput, SampleReader};
use crate::correlate::span::Span;
use crate::correlate::spec::CorrelateSpec;
use crate::correlate::spike_detection::NoiseLevel;
use crate::pipeline::{Stage, StageHandle, StageKernel, Task, TaskInputs, TaskPlan};

/// Measures the noise in `span`.
#[derive(Debug, Serialize, Deserialize)]
pub struct NoiseTask {
    span: Span,
    frames: FrameInput,
}

impl Task for NoiseTask {
    const STAGE_NAME: &'static str = "noise";
}

/// Plans one task for each noise span.
pub struct NoiseStage {
    /// The job's spec, partition plan and file layout.
    pub layout: Arc<JobLayout>,
    /// The stage that computes the common reference, if the job has one.
    pub reference: Option<StageHandle>,
}

impl Stage for NoiseStage {
    type Task = NoiseTask;

    fn count_partitions(&self) -> u64 {
        self.layout.plan.noise_spans.len() as u64
    }

    fn request_resources(&self) -> ResourceRequest {
        self.layout.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        (self.layout.spec.channel_count * size_of::<NoiseLevel>()) as u64
    }

    fn plan_task(&self, index: u64) -> TaskPlan<NoiseTask> {
        let span = self.layout.plan.noise_spans[index as usize].clone();
        let mut inputs = TaskInputs::default();
        let frames = add_frames_of_all_blocks(&mut inputs, &self.layout, &span, self.reference);
        TaskPlan::new(NoiseTask { span, frames }, inputs)
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.layout.constrain_to_store(self.count_partitions())
    }
}

/// Runs [`NoiseTask`]s on raw samples of type `T`.
pub struct NoiseKernel<'a, T> {
    spec: &'a CorrelateSpec,
    reader: SampleReader<'a, T>,
}

impl<'a, T: Sample> NoiseKernel<'a, T> {
    /// Creates one thread's kernel.
    pub fn new(spec: &'a CorrelateSpec, isa: Isa) -> Self {
        Self {
            spec,
            reader: SampleReader::new(spec, isa),
        }
    }

    /// Measures the noise of `channels`, which the reader has selected.
    fn measure_block(
        &mut self,
        context: &mut TaskContext,
        span: &Span,
        channels: Range<usize>,
    ) -> Result<Vec<NoiseLevel>> {
        let mut epoch = Epoch::<T::Real>::new(channels.len());
        epoch.clear(span.frame_count() as usize);
        let flags = self.reader.read_span(context, span, &mut epoch)?;
        let mut levels = Vec::new();
        for series in &epoch.series {
            let mut samples: Vec<f64> = series.iter().map(|&sample| sample.into()).collect();
            let [baseline, deviation] = estimate_noise(&mut samples);
            levels.push(NoiseLevel {
                baseline,
                deviation,
            });
        }
        if let Some(deviations) = &self.spec.recorded_noise {
            // Such a channel is flat between its snippets, which does not make it invalid.
            for (level, &deviation) in levels.iter_mut().zip(&deviations[channels]) {
                level.deviation = deviation;
            }
        } else {
            for channel in iterate_invalid_channels(&flags) {
                levels[channel] = NoiseLevel::INVALID;
            }
        }
        Ok(levels)
    }
}

impl<T: Sample> StageKernel for NoiseKernel<'_, T> {
    type Task = NoiseTask;

    fn run_task(
        &mut self,
        task: NoiseTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        for (block, channels) in self.spec.list_channel_blocks().into_iter().enumerate() {
            self.reader
                .select_block(context, &task.frames, block, channels.clone())?;
            let levels = self.measure_block(context, &task.span, channels)?;
            output.write_all(cast_slice(&levels))?;
        }
        Ok(())
    }
}
