//! Adds up the waveform sums that the detection tasks wrote to the intermediate file.
//!
//! The blob has the [records](crate::correlate::spike_waveforms) of the whole recording, as `f64`.

use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::cast_slice;
use corral_agent::TaskContext;
use corral_coordinator::ResourceRequest;
use corral_proto::RowRange;
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use crate::correlate::inputs::get_intermediate_input;
use crate::correlate::layout::JobLayout;
use crate::pipeline::{InputHandle, Stage, StageKernel, Task, TaskInputs, TaskPlan};

/// Adds up the sums of all detection tasks.
#[derive(Debug, Serialize, Deserialize)]
pub struct WaveformsTask {
    sums: InputHandle,
    /// The number of `f32` values that each detection task wrote.
    value_count: usize,
}

impl Task for WaveformsTask {
    const STAGE_NAME: &'static str = "waveforms";
}

/// Plans one task.
pub struct WaveformsStage {
    /// The job's spec, partition plan and file layout.
    pub layout: Arc<JobLayout>,
    /// The number of values in the records of all channels.
    pub value_count: usize,
}

impl Stage for WaveformsStage {
    type Task = WaveformsTask;

    fn count_partitions(&self) -> u64 {
        1
    }

    fn request_resources(&self) -> ResourceRequest {
        ResourceRequest {
            memory_bytes: 2 * self.max_blob_bytes(),
            ..ResourceRequest::default()
        }
    }

    fn max_blob_bytes(&self) -> u64 {
        (self.value_count * size_of::<f64>()) as u64
    }

    fn plan_task(&self, _index: u64) -> TaskPlan<WaveformsTask> {
        let layout = &self.layout;
        let bytes = layout.locate_waveform_sums(0..layout.plan.detection_spans.len() as u64);
        let mut inputs = TaskInputs::default();
        let task = WaveformsTask {
            sums: inputs.add_ranges([RowRange::new(get_intermediate_input(&layout.spec), bytes)]),
            value_count: self.value_count,
        };
        TaskPlan::new(task, inputs)
    }
}

/// Runs [`WaveformsTask`]s.
pub struct WaveformsKernel;

impl StageKernel for WaveformsKernel {
    type Task = WaveformsTask;

    fn run_task(
        &mut self,
        task: WaveformsTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let mut totals = vec![0.0; task.value_count];
        let batch_bytes = (task.value_count * size_of::<f32>()) as u64;
        for range in task.sums.get_available_ranges(context) {
            context.for_each_batch(range, 1, batch_bytes, |_, sums: &[f32]| {
                for (total, &sum) in totals.iter_mut().zip(sums) {
                    *total += f64::from(sum);
                }
                Ok(())
            })?;
        }
        Ok(output.write_all(cast_slice(&totals))?)
    }
}
