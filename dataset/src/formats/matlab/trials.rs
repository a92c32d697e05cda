//! Tables that place trials one after another.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::dtype::{Dtype, Encoding};
use crate::storage::{
    CachePolicy, ChunkedTable, ColumnRun, FrameBuffer, RowBands, SampleOrder, StoredArray, Table,
    TableLayout,
};

/// Concatenates tables that have the same columns, and at least one row each.
pub fn concatenate_trials(trials: Vec<Arc<dyn Table>>) -> Result<Arc<dyn Table>> {
    if let [trial] = &trials[..] {
        return Ok(trial.clone());
    }
    let mut layout = trials.first().context("it has no trials")?.layout();
    // MATLAB stores a trial whose values are all integers in a narrower type than the others.
    let needs_conversion = trials
        .iter()
        .any(|trial| trial.layout().encoding != layout.encoding);
    let mut first_rows = Vec::new();
    layout.row_count = 0;
    for trial in &trials {
        first_rows.push(layout.row_count);
        layout.row_count = layout.row_count.saturating_add(trial.layout().row_count);
    }
    let mut cache_policy = CachePolicy::None;
    if needs_conversion {
        layout.encoding = Encoding::little_endian(Dtype::Float64);
        cache_policy = CachePolicy::Recent;
    }
    let load_trial = move |index: usize, _| {
        let trial = &trials[index];
        if trial.layout().encoding == layout.encoding {
            Ok(trial.clone())
        } else {
            convert_to_float64(&**trial)
        }
    };
    let bands = RowBands::Explicit(first_rows);
    Ok(Arc::new(ChunkedTable::new(
        layout,
        bands,
        cache_policy,
        load_trial,
    )))
}

fn convert_to_float64(trial: &dyn Table) -> Result<Arc<dyn Table>> {
    let mut layout = trial.layout();
    let row_bytes = layout.frame_bytes() as usize;
    let mut bytes = vec![0; layout.row_count as usize * row_bytes];
    let all_columns = ColumnRun {
        column_count: layout.column_count,
        ..ColumnRun::single(0)
    };
    let output = FrameBuffer {
        bytes: &mut bytes,
        row_bytes,
    };
    trial.read_rows(0..layout.row_count, &[all_columns], output)?;
    let converted = bytemuck::cast_slice(&layout.encoding.decode_f64(&bytes)).to_vec();
    layout.encoding = Encoding::little_endian(Dtype::Float64);
    StoredArray::from_bytes(converted, layout, SampleOrder::TimeMajor).into_table()
}

/// The frames of a channels x samples x trials array.
pub struct EpochFrames {
    /// Has one row for each trial, which holds that trial's frames one after another.
    pub epochs: Arc<dyn Table>,
    pub channel_count: usize,
}

impl EpochFrames {
    fn count_epoch_frames(&self) -> u64 {
        (self.epochs.layout().column_count / self.channel_count) as u64
    }

    /// Repeats `runs` for each of `frames`, as runs of an epoch's row. Adjacent ones are joined.
    fn repeat_runs(
        &self,
        frames: Range<usize>,
        runs: &[ColumnRun],
        output_columns: usize,
    ) -> Vec<ColumnRun> {
        let mut repeated_runs: Vec<ColumnRun> = Vec::new();
        for (output_row, frame) in frames.enumerate() {
            for run in runs {
                let source_column = frame * self.channel_count + run.source_column;
                let target_column = output_row * output_columns + run.target_column;
                match repeated_runs.last_mut() {
                    Some(last)
                        if last.source_columns().end == source_column
                            && last.target_columns().end == target_column =>
                    {
                        last.column_count += run.column_count;
                    }
                    _ => repeated_runs.push(ColumnRun {
                        source_column,
                        target_column,
                        ..*run
                    }),
                }
            }
        }
        repeated_runs
    }
}

impl Table for EpochFrames {
    fn layout(&self) -> TableLayout {
        let layout = self.epochs.layout();
        TableLayout {
            row_count: layout.row_count.saturating_mul(self.count_epoch_frames()),
            column_count: self.channel_count,
            ..layout
        }
    }

    fn read_rows(
        &self,
        rows: Range<u64>,
        runs: &[ColumnRun],
        mut output: FrameBuffer,
    ) -> Result<()> {
        let epoch_length = self.count_epoch_frames();
        let output_columns = output.row_bytes / self.layout().sample_bytes();
        let mut row = rows.start;
        while row < rows.end {
            let epoch = row / epoch_length;
            let first_frame = (row % epoch_length) as usize;
            let frame_count = (rows.end.min((epoch + 1) * epoch_length) - row) as usize;
            let epoch_runs =
                self.repeat_runs(first_frame..first_frame + frame_count, runs, output_columns);
            let first_output_row = (row - rows.start) as usize;
            let mut epoch_output =
                output.slice_rows(first_output_row..first_output_row + frame_count);
            epoch_output.row_bytes *= frame_count;
            self.epochs
                .read_rows(epoch..epoch + 1, &epoch_runs, epoch_output)?;
            row += frame_count as u64;
        }
        Ok(())
    }

    fn efficient_row_count(&self) -> u64 {
        self.count_epoch_frames().min(1024)
    }

    fn chunk_rows(&self) -> u64 {
        match self.epochs.chunk_rows() {
            1 => 1,
            epoch_count => epoch_count.saturating_mul(self.count_epoch_frames()),
        }
    }
}
