//! One tile of one window: the unit of work of the `histogram` and `tiles` stages.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use corral_agent::TaskContext;
use corral_coordinator::LocalityConstraint;
use corral_measures::{NullPool, RankedPairs, WindowResult};
use corral_proto::PartitionId;
use corral_simd::Isa;
use serde::{Deserialize, Serialize};

use super::window_input::{add_block_rows, add_reference, add_spikes, add_stored_spectra};
use crate::correlate::additive::{AdditiveEvaluator, create_additive_evaluator};
use crate::correlate::full_window::FullWindowEvaluator;
use crate::correlate::layout::JobLayout;
use crate::correlate::sample_reader::FrameInput;
use crate::correlate::span::{Span, WindowBatch};
use crate::correlate::spec::CorrelateSpec;
use crate::correlate::stored_reference::StoredReference;
use crate::correlate::tiling::{Tile, Tiling};
use crate::correlate::window_loader::WindowInput;
use crate::pipeline::{InputHandle, StageHandle, TaskInputs};

/// The part of a task that names one tile of one window.
#[derive(Debug, Serialize, Deserialize)]
pub struct TileWindow {
    /// The pairs to evaluate.
    pub tile: Tile,
    /// A batch of one window.
    batch: WindowBatch,
    input: TileInput,
}

impl TileWindow {
    /// Makes `evaluator` load the tile and evaluate the measure on it. Returns the window.
    pub fn evaluate_full_window(
        &self,
        evaluator: &mut FullWindowEvaluator,
        context: &mut TaskContext,
        tiling: Tiling,
    ) -> Result<Span> {
        let window = self.batch.window_span(self.batch.windows.start);
        evaluator.select_tile(tiling, self.tile);
        evaluator.select_input(context, &self.input.to_window_input())?;
        evaluator.evaluate_window(context, &window)?;
        Ok(window)
    }
}

/// What a tile is loaded from.
#[derive(Debug, Serialize, Deserialize)]
enum TileInput {
    /// Rows of the tile's column block. The row block is an input that any task may read.
    Frames(InputHandle),
    /// Those rows, and their common reference.
    ReferencedFrames(InputHandle, StoredReference),
    /// The spikes of all channels.
    Spikes(InputHandle),
    /// The records of the window's epochs, for each of the tile's blocks.
    Spectra(InputHandle),
}

impl TileInput {
    fn to_window_input(&self) -> WindowInput {
        match self {
            Self::Frames(rows) => WindowInput::Frames(FrameInput::Raw(rows.clone())),
            Self::ReferencedFrames(rows, reference) => {
                WindowInput::Frames(FrameInput::Referenced(rows.clone(), reference.clone()))
            }
            Self::Spikes(spikes) => WindowInput::Spikes(spikes.clone()),
            Self::Spectra(records) => WindowInput::Spectra(vec![records.clone()]),
        }
    }
}

/// One thread's evaluator of tiles.
pub enum TileEvaluator<'a> {
    /// For an additive measure.
    Additive(Box<dyn AdditiveEvaluator + 'a>),
    /// For any other measure.
    FullWindow(Box<FullWindowEvaluator<'a>>),
}

impl<'a> TileEvaluator<'a> {
    /// Creates the evaluator for the job's measure.
    pub fn new(spec: &'a CorrelateSpec, isa: Isa) -> Self {
        if spec.measure.is_additive() {
            Self::Additive(create_additive_evaluator(spec, isa))
        } else {
            Self::FullWindow(Box::new(FullWindowEvaluator::new(spec, isa)))
        }
    }

    /// Evaluates the measure on the pairs of `tile_window`. The result has p-values if
    /// `surrogates` has the tile's ranks and the window's pool.
    pub fn evaluate_tile(
        &mut self,
        context: &mut TaskContext,
        tiling: Tiling,
        tile_window: &TileWindow,
        surrogates: Option<(RankedPairs, NullPool)>,
    ) -> Result<&WindowResult> {
        let TileWindow { tile, batch, input } = tile_window;
        match self {
            Self::Additive(evaluator) => {
                evaluator.select_tile(tiling, *tile);
                evaluator.select_input(context, input.to_window_input().get_frames()?)?;
                evaluator.evaluate_window(context, batch, batch.windows.start)
            }
            Self::FullWindow(evaluator) => {
                tile_window.evaluate_full_window(evaluator, context, tiling)?;
                if let Some((pairs, window_pool)) = surrogates {
                    evaluator.set_p_values(&pairs, &window_pool);
                }
                Ok(evaluator.result())
            }
        }
    }
}

/// Numbers the partitions of a stage with one for each tile of each window.
///
/// A tile's windows are consecutive partitions, so that they share the sums of their overlap.
#[derive(Clone)]
pub struct TileGrid {
    /// The job's spec, partition plan and file layout.
    pub layout: Arc<JobLayout>,
    /// The division of the matrix into tiles.
    pub tiling: Tiling,
    /// The stage that computes the common reference, if the job has one.
    pub reference: Option<StageHandle>,
    /// The stage that detects the spikes, if the measure needs it.
    pub detection: Option<StageHandle>,
}

impl TileGrid {
    /// Returns the number of partitions, capped so that the total over all stages cannot overflow
    /// before it is rejected as too large.
    pub fn count_partitions(&self) -> u64 {
        self.tiling
            .tile_count()
            .saturating_mul(self.layout.window_count())
            .min(u64::MAX / 8)
    }

    /// Returns the tile of partition `index`.
    pub fn get_tile(&self, index: u64) -> Tile {
        self.tiling.tile_at(index / self.layout.window_count())
    }

    /// Returns the window of partition `index`.
    pub fn get_window(&self, index: u64) -> u64 {
        index % self.layout.window_count()
    }

    /// Yields the partitions of `stage` that belong to `window`, in tile order.
    pub fn iterate_window_partitions(
        &self,
        stage: StageHandle,
        window: u64,
    ) -> impl Iterator<Item = PartitionId> {
        let window_count = self.layout.window_count();
        (0..self.tiling.tile_count())
            .map(move |tile| stage.partition_id(tile * window_count + window))
    }

    /// Adds the frames or spikes of partition `index` to `inputs`, and returns its tile and window.
    pub fn add_tile_window(&self, inputs: &mut TaskInputs, index: u64) -> TileWindow {
        let tile = self.get_tile(index);
        let batch = self.get_batch(index);
        let layout = &self.layout;
        let span = batch.covered_span();
        let mut blocks = vec![tile.row_block, tile.column_block];
        blocks.dedup();
        let spectra = add_stored_spectra(inputs, layout, self.get_window(index), &blocks);
        let input = if let Some(records) = spectra {
            TileInput::Spectra(records)
        } else if layout.spec.measure.uses_spikes() {
            TileInput::Spikes(add_spikes(inputs, layout, &span, self.detection))
        } else {
            let rows = add_block_rows(
                inputs,
                layout,
                &span,
                tile.column_block..tile.column_block + 1,
            );
            match self.reference {
                Some(stage) => {
                    TileInput::ReferencedFrames(rows, add_reference(inputs, layout, &span, stage))
                }
                None => TileInput::Frames(rows),
            }
        };
        TileWindow { tile, batch, input }
    }

    /// Keeps the partitions at the recording's store, if they read it and the planner chose that.
    pub fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        if self.detection.is_some() || self.layout.epochs.is_some() {
            Vec::new()
        } else {
            self.layout.constrain_to_store(self.count_partitions())
        }
    }

    /// Counts the rows that partition `index` shares with the preceding window of the same series.
    pub fn count_overlap_rows(&self, index: u64) -> u64 {
        let batch = self.get_batch(index);
        match batch.windows.start.checked_sub(1) {
            Some(previous) => self
                .layout
                .count_overlap_rows(&batch.window_span(previous), &batch.covered_span()),
            None => 0,
        }
    }

    fn get_batch(&self, index: u64) -> WindowBatch {
        let window = self.get_window(index);
        self.layout.plan.windows.select_batch(window..window + 1)
    }
}
