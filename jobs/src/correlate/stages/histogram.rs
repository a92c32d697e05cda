//! Computes the histogram of one tile's values in one window.
//!
//! A network of a given density keeps a window's strongest pairs, but no tile knows how strong the
//! other tiles' pairs are. The `density_threshold` stage derives that from these histograms.
//!
//! The blob has a `u32` count for each bin.

use std::io::Write;
use std::ops::Range;

use anyhow::Result;
use bytemuck::cast_slice;
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, ResourceRequest};
use corral_network::{EdgeRule, HISTOGRAM_BIN_COUNT};
use corral_simd::Isa;
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use super::tile_window::{TileEvaluator, TileGrid, TileWindow};
use crate::correlate::spec::CorrelateSpec;
use crate::correlate::tiling::Tiling;
use crate::pipeline::{Stage, StageKernel, Task, TaskInputs, TaskPlan};

/// Computes the histogram of `tile_window`.
#[derive(Debug, Serialize, Deserialize)]
pub struct HistogramTask {
    tile_window: TileWindow,
}

impl Task for HistogramTask {
    const STAGE_NAME: &'static str = "histogram";
}

/// Plans one task for each tile of each window.
pub struct HistogramStage {
    /// The tiles and windows.
    pub grid: TileGrid,
}

impl Stage for HistogramStage {
    type Task = HistogramTask;

    fn count_partitions(&self) -> u64 {
        self.grid.count_partitions()
    }

    fn request_resources(&self) -> ResourceRequest {
        self.grid.layout.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        (HISTOGRAM_BIN_COUNT * size_of::<u32>()) as u64
    }

    fn plan_task(&self, index: u64) -> TaskPlan<HistogramTask> {
        let mut inputs = TaskInputs::default();
        let tile_window = self.grid.add_tile_window(&mut inputs, index);
        let mut plan = TaskPlan::new(HistogramTask { tile_window }, inputs);
        plan.overlap_rows = self.grid.count_overlap_rows(index);
        plan
    }

    fn warm_up_cost(&self) -> f64 {
        self.grid.layout.compute_window_warm_up_cost()
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.grid.list_locality_constraints()
    }
}

/// Runs [`HistogramTask`]s.
pub struct HistogramKernel<'a> {
    tiling: Tiling,
    rule: &'a EdgeRule,
    evaluator: TileEvaluator<'a>,
}

impl<'a> HistogramKernel<'a> {
    /// Creates one thread's kernel.
    pub fn new(spec: &'a CorrelateSpec, tiling: Tiling, rule: &'a EdgeRule, isa: Isa) -> Self {
        Self {
            tiling,
            rule,
            evaluator: TileEvaluator::new(spec, isa),
        }
    }
}

impl StageKernel for HistogramKernel<'_> {
    type Task = HistogramTask;

    fn run_task(
        &mut self,
        task: HistogramTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let result = self
            .evaluator
            .evaluate_tile(context, self.tiling, &task.tile_window, None)?;
        Ok(output.write_all(cast_slice(&self.rule.compute_histogram(&result.values)))?)
    }
}
