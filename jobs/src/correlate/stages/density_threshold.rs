//! Finds the strength below which no pair of a window can be an edge at the requested density.
//!
//! The blob is that strength, as one `f32`.

use std::io::Write;

use anyhow::Result;
use corral_agent::TaskContext;
use corral_coordinator::ResourceRequest;
use corral_network::{EdgeRule, HISTOGRAM_BIN_COUNT};
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use super::tile_window::TileGrid;
use crate::pipeline::{InputHandle, Stage, StageHandle, StageKernel, Task, TaskInputs, TaskPlan};

/// Finds the threshold of one window.
#[derive(Debug, Serialize, Deserialize)]
pub struct DensityThresholdTask {
    /// The histogram of each of the window's tiles.
    histograms: InputHandle,
}

impl Task for DensityThresholdTask {
    const STAGE_NAME: &'static str = "density-threshold";
}

/// Plans one task for each window.
pub struct DensityThresholdStage {
    /// The tiles and windows.
    pub grid: TileGrid,
    /// The stage that computes the histograms.
    pub histograms: StageHandle,
}

impl Stage for DensityThresholdStage {
    type Task = DensityThresholdTask;

    fn count_partitions(&self) -> u64 {
        self.grid.layout.window_count()
    }

    fn request_resources(&self) -> ResourceRequest {
        ResourceRequest::default()
    }

    fn max_blob_bytes(&self) -> u64 {
        size_of::<f32>() as u64
    }

    fn plan_task(&self, window: u64) -> TaskPlan<DensityThresholdTask> {
        let mut inputs = TaskInputs::default();
        let histograms =
            inputs.add_dependencies(self.grid.iterate_window_partitions(self.histograms, window));
        TaskPlan::new(DensityThresholdTask { histograms }, inputs)
    }
}

/// Runs [`DensityThresholdTask`]s.
pub struct DensityThresholdKernel<'a> {
    /// The rule that sets the density.
    pub rule: &'a EdgeRule,
}

impl StageKernel for DensityThresholdKernel<'_> {
    type Task = DensityThresholdTask;

    fn run_task(
        &mut self,
        task: DensityThresholdTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let mut totals = vec![0; HISTOGRAM_BIN_COUNT];
        for blob in task.histograms.get_ranges(context)? {
            for (total, count) in totals.iter_mut().zip(context.read_blob::<u32>(blob)?) {
                *total += u64::from(count);
            }
        }
        Ok(output.write_all(&self.rule.find_density_threshold(&totals).to_le_bytes())?)
    }
}
