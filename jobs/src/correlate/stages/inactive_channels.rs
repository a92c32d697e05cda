//! Finds the channels whose detected spikes are too few for `--min-rate`.
//!
//! The blob has a quality marker for each of them. The stage directly follows `detection`.

use std::io::Write;

use anyhow::{Context, Result};
use bytemuck::cast_slice;
use corral_agent::TaskContext;
use corral_coordinator::ResourceRequest;
use corral_proto::PartitionId;
use corral_signal::QualityFlag;
use corral_spikes::Spike;
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use crate::correlate::spec::CorrelateSpec;
use crate::correlate::spike_detection::{decode_quality_marker, encode_quality_marker};
use crate::correlate::spike_quality::list_inactive_channels;
use crate::pipeline::{InputHandle, Stage, StageHandle, StageKernel, Task, TaskInputs, TaskPlan};

const BYTES_PER_READ: u64 = 1 << 20;

/// Counts the spikes of the whole recording.
#[derive(Debug, Serialize, Deserialize)]
pub struct InactiveChannelsTask {
    /// All blobs of the detection stage.
    spikes: InputHandle,
}

impl Task for InactiveChannelsTask {
    const STAGE_NAME: &'static str = "inactive-channels";
}

/// Plans one task.
pub struct InactiveChannelsStage {
    /// The number of channels in the recording.
    pub channel_count: usize,
    /// The stage that detects the spikes.
    pub detection: StageHandle,
}

/// Returns the stage's partition, or `None` if one spike makes a channel active and so the job has
/// no such stage.
pub fn find_inactive_channels_partition(
    spec: &CorrelateSpec,
    detection: StageHandle,
) -> Option<PartitionId> {
    (spec.min_spike_count > 1).then_some(detection.partition_ids().end)
}

impl Stage for InactiveChannelsStage {
    type Task = InactiveChannelsTask;

    fn count_partitions(&self) -> u64 {
        1
    }

    fn request_resources(&self) -> ResourceRequest {
        ResourceRequest::default()
    }

    fn max_blob_bytes(&self) -> u64 {
        (self.channel_count * size_of::<Spike>()) as u64
    }

    fn plan_task(&self, _index: u64) -> TaskPlan<InactiveChannelsTask> {
        let mut inputs = TaskInputs::default();
        let spikes = inputs.add_dependencies(self.detection.partition_ids());
        TaskPlan::new(InactiveChannelsTask { spikes }, inputs)
    }
}

/// Runs [`InactiveChannelsTask`]s.
pub struct InactiveChannelsKernel<'a> {
    /// The job's spec.
    pub spec: &'a CorrelateSpec,
}

impl StageKernel for InactiveChannelsKernel<'_> {
    type Task = InactiveChannelsTask;

    fn run_task(
        &mut self,
        task: InactiveChannelsTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let channel_count = self.spec.channel_count;
        let mut spike_counts = vec![0; channel_count];
        for blob in task.spikes.get_available_ranges(context) {
            context.for_each_batch(blob, 1, BYTES_PER_READ, |_, entries: &[Spike]| {
                for &entry @ [_, channel] in entries {
                    if decode_quality_marker(entry).is_none() {
                        *spike_counts.get_mut(channel as usize).with_context(|| {
                            format!("a spike is in channel {channel} of {channel_count}")
                        })? += 1;
                    }
                }
                Ok(())
            })?;
        }
        let markers: Vec<Spike> = list_inactive_channels(&spike_counts, self.spec.min_spike_count)
            .into_iter()
            .map(|channel| encode_quality_marker(0, channel, QualityFlag::Inactive))
            .collect();
        Ok(output.write_all(cast_slice(&markers))?)
    }
}
