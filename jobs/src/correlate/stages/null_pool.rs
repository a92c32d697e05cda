//! Adds up the pooled surrogates of one window's tiles, from which the `tiles` stage computes
//! p-values.
//!
//! The blob is a [`NullPool`], encoded with postcard.

use std::io::Write;

use anyhow::Result;
use corral_agent::TaskContext;
use corral_coordinator::ResourceRequest;
use corral_measures::{NullPool, RankedPairs};
use corral_proto::RowRange;
use corral_store::TaskOutput;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::tile_window::TileGrid;
use crate::pipeline::{InputHandle, Stage, StageHandle, StageKernel, Task, TaskInputs, TaskPlan};

/// The largest size of an encoded pool. postcard takes up to ten bytes for an integer or a length.
pub const MAX_POOL_BYTES: u64 = 10 * (NullPool::BIN_COUNT as u64 + 2);

/// Adds up the pools of one window.
#[derive(Debug, Serialize, Deserialize)]
pub struct NullPoolTask {
    /// The window's blobs of the `tile_surrogates` stage.
    tiles: InputHandle,
}

impl Task for NullPoolTask {
    const STAGE_NAME: &'static str = "null-pool";
}

/// Plans one task for each window.
pub struct NullPoolStage {
    /// The tiles and windows.
    pub grid: TileGrid,
    /// The stage that tests each tile.
    pub tile_surrogates: StageHandle,
}

impl Stage for NullPoolStage {
    type Task = NullPoolTask;

    fn count_partitions(&self) -> u64 {
        self.grid.layout.window_count()
    }

    fn request_resources(&self) -> ResourceRequest {
        self.grid.layout.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        MAX_POOL_BYTES
    }

    fn plan_task(&self, window: u64) -> TaskPlan<NullPoolTask> {
        let mut inputs = TaskInputs::default();
        let partitions = self
            .grid
            .iterate_window_partitions(self.tile_surrogates, window);
        let tiles = inputs.add_dependencies(partitions);
        TaskPlan::new(NullPoolTask { tiles }, inputs)
    }
}

/// Runs [`NullPoolTask`]s.
pub struct NullPoolKernel;

impl StageKernel for NullPoolKernel {
    type Task = NullPoolTask;

    fn run_task(
        &mut self,
        task: NullPoolTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let mut pool = NullPool::default();
        for blob in task.tiles.get_available_ranges(context) {
            pool.add_pool(&decode_blob::<RankedPairs>(context, blob)?.pool);
        }
        Ok(output.write_all(&postcard::to_vec(&pool)?)?)
    }
}

/// Reads a blob of this stage or of the `tile_surrogates` stage.
pub fn decode_blob<T: DeserializeOwned>(context: &mut TaskContext, blob: &RowRange) -> Result<T> {
    Ok(postcard::from_bytes_exact(&context.read_blob::<u8>(blob)?)?)
}
