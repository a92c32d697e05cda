//! Sums the standardized channels of one block in one window, for a screened job's mean r.
//!
//! The blob has `f64` values: the number of channels in the sum, and then one sample for each frame.

use std::io::Write;
use std::ops::Range;

use anyhow::{Context, Result};
use bytemuck::cast_slice;
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, ResourceRequest};
use corral_correlator::StandardizedSum;
use corral_simd::Isa;
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use super::tile_window::TileGrid;
use super::window_input::{add_block_rows, add_reference};
use crate::correlate::screening::{BlockReader, BlockWindow, create_block_reader};
use crate::correlate::spec::CorrelateSpec;
use crate::correlate::tiling::Tiling;
use crate::pipeline::{InputHandle, Stage, StageHandle, StageKernel, Task, TaskInputs, TaskPlan};

/// Sums `window` of `block`.
#[derive(Debug, Serialize, Deserialize)]
pub struct BlockSumsTask {
    block: usize,
    window: BlockWindow,
}

impl Task for BlockSumsTask {
    const STAGE_NAME: &'static str = "block-sums";
}

/// Plans one task for each window of each block. A block's windows are consecutive partitions.
pub struct BlockSumsStage {
    /// The tiles and windows.
    pub grid: TileGrid,
}

impl Stage for BlockSumsStage {
    type Task = BlockSumsTask;

    fn count_partitions(&self) -> u64 {
        let block_count = self.grid.tiling.block_count() as u64;
        block_count
            .saturating_mul(self.grid.layout.window_count())
            .min(self.grid.count_partitions())
    }

    fn request_resources(&self) -> ResourceRequest {
        self.grid.layout.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        let frame_count = self.grid.layout.plan.windows.longest_windowing().length();
        (1 + frame_count) * size_of::<f64>() as u64
    }

    fn plan_task(&self, index: u64) -> TaskPlan<BlockSumsTask> {
        let layout = &self.grid.layout;
        let block = (index / layout.window_count()) as usize;
        let mut inputs = TaskInputs::default();
        let window = self.grid.get_window(index);
        let span = layout.plan.windows.window_span(window);
        add_block_rows(&mut inputs, layout, &span, block..block + 1);
        let window = add_block_window(&mut inputs, &self.grid, window);
        TaskPlan::new(BlockSumsTask { block, window }, inputs)
    }

    fn warm_up_cost(&self) -> f64 {
        self.grid.layout.compute_window_warm_up_cost()
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.grid.layout.constrain_to_store(self.count_partitions())
    }
}

/// Returns where `window` is in each block, and adds its common reference to `inputs`.
pub fn add_block_window(inputs: &mut TaskInputs, grid: &TileGrid, window: u64) -> BlockWindow {
    let span = grid.layout.plan.windows.window_span(window);
    BlockWindow {
        index: window,
        rows: grid.layout.find_input_rows(&span),
        reference: grid
            .reference
            .map(|stage| add_reference(inputs, &grid.layout, &span, stage)),
        span,
    }
}

/// Adds the blobs of all blocks in `window` to `inputs`. `stage` is the [`BlockSumsStage`].
pub fn add_block_sums(
    inputs: &mut TaskInputs,
    grid: &TileGrid,
    stage: StageHandle,
    window: u64,
) -> InputHandle {
    let window_count = grid.layout.window_count();
    let blocks = 0..grid.tiling.block_count() as u64;
    inputs.add_dependencies(blocks.map(|block| stage.partition_id(block * window_count + window)))
}

/// Returns the total of `blobs`. `--dry-run` times tasks without them, and then the sum is empty.
pub fn read_block_sums(context: &mut TaskContext, blobs: &InputHandle) -> Result<StandardizedSum> {
    let mut total = StandardizedSum::default();
    for blob in blobs.get_available_ranges(context) {
        let values = context.read_blob::<f64>(blob)?;
        let (&channel_count, samples) = values
            .split_first()
            .context("the blob with the sum of a block's channels is empty")?;
        total.merge(&StandardizedSum {
            channel_count: channel_count as u64,
            samples: samples.to_vec(),
        });
    }
    Ok(total)
}

/// Runs [`BlockSumsTask`]s.
pub struct BlockSumsKernel<'a> {
    reader: Box<dyn BlockReader + 'a>,
    isa: Isa,
}

impl<'a> BlockSumsKernel<'a> {
    /// Creates one thread's kernel.
    pub fn new(spec: &'a CorrelateSpec, tiling: Tiling, isa: Isa) -> Self {
        Self {
            reader: create_block_reader(spec, tiling, isa),
            isa,
        }
    }
}

impl StageKernel for BlockSumsKernel<'_> {
    type Task = BlockSumsTask;

    fn run_task(
        &mut self,
        task: BlockSumsTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let block = self.reader.read_block(context, task.block, &task.window)?;
        let sum = StandardizedSum::from_block(&block, self.isa);
        output.write_all(&(sum.channel_count as f64).to_le_bytes())?;
        Ok(output.write_all(cast_slice(&sum.samples))?)
    }
}
