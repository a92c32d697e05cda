//! Joins the blobs of a window's tiles into the window's network and quality records.
//!
//! The blob has the format that [`crate::correlate::window_encoder`] gives an untiled window's.

use std::io::Write;

use anyhow::Result;
use bytemuck::cast_slice;
use corral_agent::TaskContext;
use corral_coordinator::ResourceRequest;
use corral_network::{MergedEdges, TileMerger, compute_channel_means};
use corral_simd::Isa;
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use super::tile_blob::TileBlob;
use super::tile_window::TileGrid;
use crate::correlate::spec::CorrelateSpec;
use crate::correlate::tiling::Tiling;
use crate::correlate::window_encoder::QualityRecord;
use crate::network::{NetworkEncoder, run_in_workspace};
use crate::pipeline::{InputHandle, Stage, StageHandle, StageKernel, Task, TaskInputs, TaskPlan};

/// Joins the tiles of one window.
#[derive(Debug, Serialize, Deserialize)]
pub struct TileMergeTask {
    /// The window's blobs of the `tiles` stage, in tile order.
    tiles: InputHandle,
}

impl Task for TileMergeTask {
    const STAGE_NAME: &'static str = "tile-merge";
}

/// Plans one task for each window.
pub struct TileMergeStage {
    /// The tiles and windows.
    pub grid: TileGrid,
    /// The stage that evaluates the tiles.
    pub tiles: StageHandle,
}

impl Stage for TileMergeStage {
    type Task = TileMergeTask;

    fn count_partitions(&self) -> u64 {
        self.grid.layout.window_count()
    }

    fn request_resources(&self) -> ResourceRequest {
        self.grid.layout.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        self.grid.layout.max_window_blob_bytes()
    }

    fn plan_task(&self, window: u64) -> TaskPlan<TileMergeTask> {
        let mut inputs = TaskInputs::default();
        let tiles =
            inputs.add_dependencies(self.grid.iterate_window_partitions(self.tiles, window));
        TaskPlan::new(TileMergeTask { tiles }, inputs)
    }
}

/// Runs [`TileMergeTask`]s.
pub struct TileMergeKernel<'a> {
    /// The job's spec.
    pub spec: &'a CorrelateSpec,
    /// The division of the matrix into tiles.
    pub tiling: Tiling,
    /// The instruction set for the network metrics.
    pub isa: Isa,
}

impl StageKernel for TileMergeKernel<'_> {
    type Task = TileMergeTask;

    fn run_task(
        &mut self,
        task: TileMergeTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let mut quality_records = Vec::new();
        let mut channel_sums = vec![[0; 2]; self.spec.channel_count];
        let scratch_directory = output.spill_directory().to_owned();
        run_in_workspace(context.task_handle(), &scratch_directory, |workspace| {
            let mut merger = TileMerger::new(workspace);
            for (tile_index, range) in (0..).zip(task.tiles.get_ranges(context)?) {
                let tile = self.tiling.tile_at(tile_index);
                // The channels whose sums the tile has.
                let channels = if self.spec.is_screened && !tile.is_diagonal() {
                    Vec::new()
                } else {
                    self.tiling.list_channels(tile)
                };
                let blob = TileBlob::decode(
                    &context.read_blob(range)?,
                    channels.len(),
                    self.spec.has_edge_details(),
                )?;
                for [channel, code] in blob.flags {
                    quality_records.push(QualityRecord {
                        window_offset: 0,
                        channel,
                        code,
                    });
                }
                for (channel, [sum, count]) in channels.into_iter().zip(blob.channel_sums) {
                    let [total_sum, total_count] = &mut channel_sums[channel];
                    *total_sum += sum;
                    *total_count += count;
                }
                merger.add_tile(&blob.edges, &blob.details, tile.is_diagonal());
            }
            if let Some(options) = &self.spec.network {
                let means = compute_channel_means(&channel_sums);
                let MergedEdges { edges, details } = merger.into_edges(&options.rule, &means);
                NetworkEncoder::new(options, self.spec.channel_count, self.isa)
                    .encode_network(&means, &edges, output)?;
                if self.spec.measure.max_lag.is_some() {
                    for chunk in details.iter_chunks() {
                        let lags: Vec<i32> = chunk.iter().map(|details| details.lag).collect();
                        output.write_all(cast_slice(&lags))?;
                    }
                }
            }
            Ok(output.write_all(cast_slice(&quality_records))?)
        })
    }
}
