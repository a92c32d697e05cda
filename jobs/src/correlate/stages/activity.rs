//! Computes the firing rates and the bursts from all spikes of the recording, whatever the windows.
//!
//! The blob is an [`Activity`](corral_activity::Activity), encoded with postcard.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use bytemuck::cast_slice_mut;
use corral_activity::{ActivitySettings, InvalidSpike, SpikeList, analyze_activity};
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, ResourceRequest};
use corral_dataset::Recording;
use corral_proto::RowRange;
use corral_spikes::Spike;
use corral_store::TaskOutput;
use corral_system::ScratchBuffer;
use serde::{Deserialize, Serialize};

use super::window_input::add_spikes;
use crate::correlate::layout::JobLayout;
use crate::correlate::span::Span;
use crate::correlate::spec::CorrelateSpec;
use crate::correlate::spike_detection::decode_quality_marker;
use crate::pipeline::{InputHandle, Stage, StageHandle, StageKernel, Task, TaskInputs, TaskPlan};

const BYTES_PER_READ: usize = 1 << 20;
/// A spike's frame, its element of the analysis's scratch buffer, and its channel.
const BUFFER_BYTES_PER_SPIKE: u64 = 20;
/// A larger buffer is in a temporary file.
const MAX_MEMORY_BYTES: u64 = 64 << 20;
/// A network burst and a channel burst take at most 40 bytes each, and have at least 2 spikes.
const MAX_BLOB_BYTES_PER_SPIKE: u64 = 40;
/// The maximum size of the statistics of one channel, or of the recording.
const MAX_STATISTICS_BYTES: u64 = 512;

/// Analyses the whole recording.
#[derive(Debug, Serialize, Deserialize)]
pub struct ActivityTask {
    /// The observed frames.
    segments: Vec<Range<u64>>,
    /// All rows of a list of spikes, or all blobs of the detection stage.
    spikes: InputHandle,
}

impl Task for ActivityTask {
    const STAGE_NAME: &'static str = "activity";
}

/// Plans the only task.
pub struct ActivityStage {
    layout: Arc<JobLayout>,
    detection: Option<StageHandle>,
    segments: Vec<Range<u64>>,
}

impl ActivityStage {
    /// Creates the stage. `detection` is the stage that detects the spikes, if the job has one.
    pub fn new(
        layout: Arc<JobLayout>,
        recording: &Recording,
        detection: Option<StageHandle>,
    ) -> Self {
        let segments = recording.info.segments.iter();
        Self {
            layout,
            detection,
            segments: segments.map(|segment| segment.frames.clone()).collect(),
        }
    }

    /// Returns an upper limit on the number of spikes.
    fn count_max_spikes(&self) -> u64 {
        let spec = &self.layout.spec;
        match self.detection {
            Some(_) => spec
                .shape
                .row_count
                .saturating_mul(spec.channel_count as u64),
            None => spec.shape.row_count,
        }
    }
}

impl Stage for ActivityStage {
    type Task = ActivityTask;

    fn count_partitions(&self) -> u64 {
        1
    }

    fn request_resources(&self) -> ResourceRequest {
        let buffer_bytes = self
            .count_max_spikes()
            .saturating_mul(BUFFER_BYTES_PER_SPIKE);
        ResourceRequest {
            memory_bytes: buffer_bytes.min(MAX_MEMORY_BYTES),
            ..ResourceRequest::default()
        }
    }

    fn max_blob_bytes(&self) -> u64 {
        let channel_count = self.layout.spec.channel_count as u64;
        self.count_max_spikes()
            .saturating_mul(MAX_BLOB_BYTES_PER_SPIKE)
            .saturating_add((channel_count + 1) * MAX_STATISTICS_BYTES)
    }

    fn plan_task(&self, _index: u64) -> TaskPlan<ActivityTask> {
        let end_frame = self.segments.last().map_or(0, |frames| frames.end);
        let span = Span::from_segment(0..end_frame);
        let mut inputs = TaskInputs::default();
        let task = ActivityTask {
            segments: self.segments.clone(),
            spikes: add_spikes(&mut inputs, &self.layout, &span, self.detection),
        };
        TaskPlan::new(task, inputs)
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.layout.constrain_to_store(self.count_partitions())
    }

    fn is_summary(&self) -> bool {
        true
    }
}

/// Runs the [`ActivityTask`].
pub struct ActivityKernel<'a> {
    /// The job's spec.
    pub spec: &'a CorrelateSpec,
    /// The parameters of the analysis.
    pub settings: &'a ActivitySettings,
}

/// Copies the spikes in `ranges`, whose rows have `row_bytes`, to `frames` and `channels`. Returns their
/// number.
fn read_spikes(
    context: &mut TaskContext,
    ranges: &[RowRange],
    row_bytes: usize,
    frames: &mut [u64],
    channels: &mut [u32],
) -> Result<usize> {
    let batch_rows = (BYTES_PER_READ / row_bytes) as u64;
    let mut spike_count = 0;
    for range in ranges {
        context.for_each_batch(range, row_bytes, batch_rows, |_, entries: &[Spike]| {
            for &entry @ [frame, channel] in entries {
                if decode_quality_marker(entry).is_none() {
                    frames[spike_count] = frame;
                    channels[spike_count] = channel.try_into()?;
                    spike_count += 1;
                }
            }
            Ok(())
        })?;
    }
    Ok(spike_count)
}

impl StageKernel for ActivityKernel<'_> {
    type Task = ActivityTask;

    fn run_task(
        &mut self,
        task: ActivityTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let row_bytes = if self.spec.measure.reads_spike_times() {
            size_of::<Spike>()
        } else {
            1
        };
        let ranges = task.spikes.get_available_ranges(context);
        let row_count: u64 = ranges.iter().map(|range| range.end - range.start).sum();
        let capacity = row_count as usize * row_bytes / size_of::<Spike>();
        let directory = output.spill_directory();
        let buffer_bytes = capacity as u64 * BUFFER_BYTES_PER_SPIKE;
        let mut buffer = ScratchBuffer::allocate(buffer_bytes, MAX_MEMORY_BYTES, directory)
            .with_context(|| {
                format!(
                    "cannot allocate {buffer_bytes} bytes for spikes in {}",
                    directory.display()
                )
            })?;
        let (words, channels) = buffer
            .as_mut_bytes()
            .split_at_mut(2 * capacity * size_of::<u64>());
        let (frames, scratch) = cast_slice_mut(words).split_at_mut(capacity);
        let channels = cast_slice_mut(channels);

        let spike_count = read_spikes(context, ranges, row_bytes, frames, channels)?;
        let spikes = SpikeList::new(
            frames[..spike_count].into(),
            channels[..spike_count].into(),
            self.spec.channel_count,
            task.segments,
        )
        .map_err(|InvalidSpike { frame, channel }| {
            anyhow!("the spike at frame {frame} of channel {channel} is out of order, or outside the recording")
        })?;
        let activity = analyze_activity(&spikes, self.settings, scratch);
        Ok(output.write_all(&postcard::to_vec(&activity)?)?)
    }
}
