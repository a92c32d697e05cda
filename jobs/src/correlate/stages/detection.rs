//! Detects the spikes in one span: peaks that exceed a multiple of the channel's noise.
//!
//! The blob lists the spikes in time order, together with quality markers for the raw samples that
//! are flat, clipped or not finite. The sums of the spikes' waveforms go to the intermediate file.

use std::collections::HashSet;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::cast_slice;
use corral_agent::TaskContext;
use corral_common::Sign;
use corral_coordinator::{LocalityConstraint, OutputRanges, ResourceRequest};
use corral_signal::QualityFlag;
use corral_simd::Isa;
use corral_spikes::{Spike, SpikeDetector, Threshold};
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use super::window_input::add_frames_of_all_blocks;
use crate::correlate::layout::JobLayout;
use crate::correlate::sample::Sample;
use crate::correlate::sample_reader::{FrameInput, SampleReader};
use crate::correlate::span::Span;
use crate::correlate::spec::CorrelateSpec;
use crate::correlate::spike_detection::{
    DETECTION_MARGIN_DEAD_TIMES, NoiseLevel, combine_noise_levels, encode_quality_marker,
};
use crate::correlate::spike_waveforms::WaveformLayout;
use crate::pipeline::{InputHandle, Stage, StageHandle, StageKernel, Task, TaskInputs, TaskPlan};

/// Detects the spikes in `span`.
#[derive(Debug, Serialize, Deserialize)]
pub struct DetectionTask {
    span: Span,
    frames: FrameInput,
    /// All blobs of the noise stage.
    noise_levels: InputHandle,
}

impl Task for DetectionTask {
    const STAGE_NAME: &'static str = "detection";
}

/// Returns the frames that are searched to find the spikes in `span`.
fn add_search_margin(span: &Span, spec: &CorrelateSpec) -> Span {
    span.with_margin(DETECTION_MARGIN_DEAD_TIMES * spec.dead_time_frames)
}

/// Plans one task for each detection span.
pub struct DetectionStage {
    /// The job's spec, partition plan and file layout.
    pub layout: Arc<JobLayout>,
    /// The stage that measures the noise.
    pub noise: StageHandle,
    /// The stage that computes the common reference, if the job has one.
    pub reference: Option<StageHandle>,
}

impl Stage for DetectionStage {
    type Task = DetectionTask;

    fn count_partitions(&self) -> u64 {
        self.layout.plan.detection_spans.len() as u64
    }

    fn request_resources(&self) -> ResourceRequest {
        self.layout.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        let spec = &self.layout.spec;
        let frame_count = self
            .layout
            .plan
            .detection_spans
            .iter()
            .map(Span::frame_count)
            .max()
            .unwrap_or(0);
        // One spike for each dead time, two markers for each cell, and a few more at the ends.
        let entries_per_channel =
            frame_count / spec.dead_time_frames + 2 * frame_count / spec.detection_cell_frames + 5;
        entries_per_channel * (spec.channel_count * size_of::<Spike>()) as u64
    }

    fn plan_task(&self, index: u64) -> TaskPlan<DetectionTask> {
        let span = self.layout.plan.detection_spans[index as usize].clone();
        let searched = add_search_margin(&span, &self.layout.spec);
        let mut inputs = TaskInputs::default();
        let frames = add_frames_of_all_blocks(&mut inputs, &self.layout, &searched, self.reference);
        let noise_levels = inputs.add_dependencies(self.noise.partition_ids());
        TaskPlan::new(
            DetectionTask {
                span,
                frames,
                noise_levels,
            },
            inputs,
        )
    }

    fn locate_output(&self, index: u64) -> OutputRanges {
        let bytes = self.layout.locate_waveform_sums(index..index + 1);
        if bytes.is_empty() {
            return OutputRanges::default();
        }
        self.layout.locate_intermediate_output(bytes)
    }

    fn warm_up_cost(&self) -> f64 {
        self.layout
            .compute_span_warm_up_cost(&self.layout.plan.detection_spans)
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.layout.constrain_to_store(self.count_partitions())
    }
}

/// Runs [`DetectionTask`]s on raw samples of type `T`.
pub struct DetectionKernel<'a, T> {
    spec: &'a CorrelateSpec,
    /// The distance of a spike from the baseline, in standard deviations of the noise.
    threshold_deviations: f64,
    reader: SampleReader<'a, T>,
}

impl<'a, T: Sample> DetectionKernel<'a, T> {
    /// Creates one thread's kernel.
    pub fn new(spec: &'a CorrelateSpec, threshold_deviations: f64, isa: Isa) -> Self {
        Self {
            spec,
            threshold_deviations,
            reader: SampleReader::new(spec, isa),
        }
    }

    /// Returns each channel's threshold. It detects nothing if there is no noise.
    fn compute_thresholds(
        &self,
        context: &mut TaskContext,
        noise_levels: &InputHandle,
    ) -> Result<Vec<Threshold>> {
        let mut span_levels = Vec::new();
        for blob in noise_levels.get_available_ranges(context) {
            span_levels.push(context.read_blob(blob)?);
        }
        let peak_sign = self.spec.measure.spikes.peak_sign;
        let levels = combine_noise_levels(&span_levels, self.spec.channel_count);
        let to_threshold = |(channel, level): (usize, NoiseLevel)| {
            let is_inverted = self.spec.inverted_channels.binary_search(&channel).is_ok();
            let sign = match peak_sign {
                Sign::Negative if is_inverted => Sign::Positive,
                Sign::Positive if is_inverted => Sign::Negative,
                _ => peak_sign,
            };
            let height = self
                .spec
                .compute_spike_height(channel, self.threshold_deviations, level.deviation)
                .unwrap_or(f64::NAN);
            Threshold::new(level.baseline, height, sign)
        };
        Ok(levels.into_iter().enumerate().map(to_threshold).collect())
    }

    /// Returns the first and the last frame of `cell` in which `channel` is not finite.
    fn find_non_finite_bounds(
        &mut self,
        context: &mut TaskContext,
        cell: &Span,
        channel: usize,
    ) -> Result<Vec<u64>> {
        let channel_count = self.reader.channel_count();
        let raw = self.reader.read_raw_frames(context, cell.frames.clone())?;
        let is_non_finite = |frame: &u64| {
            !raw[(frame - cell.frames.start) as usize * channel_count + channel].is_finite()
        };
        let first = cell.frames.clone().find(is_non_finite);
        let last = cell.frames.clone().rfind(is_non_finite);
        Ok(first.into_iter().chain(last).collect())
    }

    /// Returns the spikes and quality markers in `span` of the channels that the reader has selected,
    /// which are numbered from 0 and have these `thresholds`. Writes their waveform sums to `output`.
    fn detect_block(
        &mut self,
        context: &mut TaskContext,
        span: &Span,
        thresholds: &[Threshold],
        output: &mut TaskOutput,
    ) -> Result<Vec<Spike>> {
        let cell_frames = self.spec.detection_cell_frames;
        let searched = add_search_margin(span, self.spec);
        let waveforms = WaveformLayout::new(self.spec);
        let waveform_extent = waveforms.map(|layout| layout.extent);
        let mut detector = SpikeDetector::new(thresholds, waveform_extent, searched.frames.start);
        // A filter rings into a flat cell, and a reference adds the other channels' spikes to it.
        // So a channel's spikes are discarded in such a cell and in both neighbours.
        let mut discarded_cells = HashSet::new();
        let mut markers = Vec::new();
        for cell_index in 0..searched.frame_count().div_ceil(cell_frames) {
            let start = cell_index * cell_frames;
            let cell = searched.subspan(start..searched.frame_count().min(start + cell_frames));
            let midpoint = cell.frames.start.midpoint(cell.frames.end);
            for (channel, flag) in self.reader.read_span(context, &cell, &mut detector)? {
                match flag {
                    // A file that stores only snippets is flat between them.
                    QualityFlag::Flat if self.spec.recorded_noise.is_some() => {}
                    QualityFlag::Flat if cell.frame_count() == cell_frames => {
                        let cell_indices = cell_index.saturating_sub(1)..=cell_index + 1;
                        discarded_cells.extend(cell_indices.map(|index| (index, channel as u64)));
                        markers.push(encode_quality_marker(midpoint, channel, flag));
                    }
                    // An incomplete last cell may be too short to tell whether it is flat.
                    QualityFlag::Flat | QualityFlag::Silent | QualityFlag::Inactive => {}
                    QualityFlag::Clipped => {
                        markers.push(encode_quality_marker(midpoint, channel, flag));
                    }
                    QualityFlag::NonFinite => {
                        for frame in self.find_non_finite_bounds(context, &cell, channel)? {
                            markers.push(encode_quality_marker(frame, channel, flag));
                        }
                    }
                }
            }
        }
        let mut entries = detector.find_spikes(self.spec.dead_time_frames, span.frames.clone());
        entries.retain(|&[frame, channel]| {
            let cell_index = (frame - searched.frames.start) / cell_frames;
            !discarded_cells.contains(&(cell_index, channel))
        });
        if let Some(layout) = waveforms {
            let sums = layout.sum_waveforms(&detector, &entries, thresholds.len());
            output.write_all(cast_slice(&sums))?;
        }
        entries.extend(
            markers
                .into_iter()
                .filter(|[frame, _]| span.frames.contains(frame)),
        );
        Ok(entries)
    }
}

impl<T: Sample> StageKernel for DetectionKernel<'_, T> {
    type Task = DetectionTask;

    fn run_task(
        &mut self,
        task: DetectionTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let thresholds = self.compute_thresholds(context, &task.noise_levels)?;
        let mut entries = Vec::new();
        for (block, channels) in self.spec.list_channel_blocks().into_iter().enumerate() {
            self.reader
                .select_block(context, &task.frames, block, channels.clone())?;
            for [frame, channel] in
                self.detect_block(context, &task.span, &thresholds[channels.clone()], output)?
            {
                entries.push([frame, channel + channels.start as u64]);
            }
        }
        entries.sort_unstable();
        Ok(output.write_all(cast_slice(&entries))?)
    }
}
