//! The summary stage that averages the matrices of each condition and time.
//!
//! A task covers one strip of pairs, and several rows only if that strip is the whole matrix.

use std::io::Write;
use std::ops::Range;

use anyhow::Result;
use bytemuck::{cast_slice, cast_slice_mut};
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, OutputFile, OutputRanges, ResourceRequest};
use corral_proto::RowRange;
use corral_results::{CONDITION_MEANS_FILE, npy};
use corral_simd::Isa;
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use crate::correlate::conditions::{ConditionRow, list_condition_rows};
use crate::correlate::inputs::get_matrices_input;
use crate::correlate::layout::JobLayout;
use crate::network::MatrixFile;
use crate::pipeline::{InputHandle, Stage, StageKernel, Task, TaskInputs, TaskPlan};

/// A task of several rows has at most this many means, and names at most this many windows.
const MAX_BATCH_VALUES: u64 = 32 << 10;
const VALUE_BYTES: u64 = size_of::<f32>() as u64;

/// Averages `pairs` over the windows of each of some consecutive rows.
#[derive(Debug, Serialize, Deserialize)]
pub struct ConditionMeansTask {
    matrices: MatrixFile,
    /// The bytes of all windows.
    values: InputHandle,
    pairs: Range<u64>,
    row_windows: Vec<Vec<u64>>,
}

impl Task for ConditionMeansTask {
    const STAGE_NAME: &'static str = "condition-means";
}

/// Plans one task for each strip of each batch of rows.
pub struct ConditionMeansStage {
    rows: Vec<ConditionRow>,
    rows_per_task: usize,
    matrices: MatrixFile,
    input_index: u32,
    output_index: usize,
}

impl ConditionMeansStage {
    /// Creates the stage of a job that has conditions and keeps its matrices.
    /// Its file is the job's last output.
    pub fn new(layout: &JobLayout) -> Self {
        let rows = list_condition_rows(&layout.plan.windows);
        let matrices = layout.describe_matrices();
        let window_counts = rows.iter().map(|row| row.windows.len() as u64);
        let row_size = window_counts.fold(matrices.pair_count, u64::max);
        Self {
            rows,
            rows_per_task: (MAX_BATCH_VALUES / row_size).max(1) as usize,
            matrices,
            input_index: get_matrices_input(&layout.spec),
            output_index: layout.get_mean_output_index()
                + usize::from(layout.spec.has_mean_stage()),
        }
    }

    /// Describes the output file that the stage fills.
    pub fn describe_file(&self) -> OutputFile {
        OutputFile {
            name: CONDITION_MEANS_FILE.to_owned(),
            size_bytes: self.locate_value(self.rows.len(), 0),
            header: self.encode_header(),
            is_intermediate: false,
            is_readable: false,
        }
    }

    fn encode_header(&self) -> Vec<u8> {
        npy::encode_header("<f4", &[self.rows.len() as u64, self.matrices.pair_count])
    }

    fn locate_value(&self, row: usize, pair: u64) -> u64 {
        self.encode_header().len() as u64
            + (row as u64 * self.matrices.pair_count + pair) * VALUE_BYTES
    }

    /// Returns the rows and the pairs of partition `index`.
    fn locate_partition(&self, index: u64) -> (Range<usize>, Range<u64>) {
        let strip_count = self.matrices.count_strips();
        let first_row = (index / strip_count) as usize * self.rows_per_task;
        let rows = first_row..self.rows.len().min(first_row + self.rows_per_task);
        (rows, self.matrices.get_strip(index % strip_count))
    }
}

impl Stage for ConditionMeansStage {
    type Task = ConditionMeansTask;

    fn count_partitions(&self) -> u64 {
        self.rows.len().div_ceil(self.rows_per_task) as u64 * self.matrices.count_strips()
    }

    fn request_resources(&self) -> ResourceRequest {
        ResourceRequest::default()
    }

    fn max_blob_bytes(&self) -> u64 {
        0
    }

    fn plan_task(&self, index: u64) -> TaskPlan<ConditionMeansTask> {
        let (rows, pairs) = self.locate_partition(index);
        let matrices = self.matrices;
        let bytes = matrices.locate_windows(0..matrices.window_count);
        let mut inputs = TaskInputs::default();
        let task = ConditionMeansTask {
            matrices,
            values: inputs.add_ranges([RowRange::new(self.input_index, bytes)]),
            pairs,
            row_windows: self.rows[rows]
                .iter()
                .map(|row| row.windows.clone())
                .collect(),
        };
        TaskPlan::new(task, inputs)
    }

    fn locate_output(&self, index: u64) -> OutputRanges {
        let (rows, pairs) = self.locate_partition(index);
        let bytes =
            self.locate_value(rows.start, pairs.start)..self.locate_value(rows.end - 1, pairs.end);
        OutputRanges(vec![(self.output_index, bytes)])
    }

    /// The matrices are on the coordinator's disk.
    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        vec![(
            0..self.count_partitions(),
            LocalityConstraint::AtCoordinator,
        )]
    }

    fn is_summary(&self) -> bool {
        true
    }
}

/// Runs [`ConditionMeansTask`]s.
pub struct ConditionMeansKernel {
    /// The instruction set for the additions.
    pub isa: Isa,
}

impl StageKernel for ConditionMeansKernel {
    type Task = ConditionMeansTask;

    fn run_task(
        &mut self,
        task: ConditionMeansTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let input_index = task.values.get_range(context)?.input_index;
        let pair_count = task.matrices.pair_count;
        let strip_width = (task.pairs.end - task.pairs.start) as usize;
        for windows in &task.row_windows {
            // The row's windows are averaged as if they were a file of their own.
            let selection = MatrixFile {
                window_count: windows.len() as u64,
                ..task.matrices
            };
            let mut read_values = |first_value: u64, values: &mut [f32]| {
                let windows = &windows[(first_value / pair_count) as usize..];
                for (&window, strip) in windows.iter().zip(values.chunks_mut(strip_width)) {
                    let row_start = task.matrices.locate_windows(window..window).start;
                    let locate = |pair| row_start + pair * VALUE_BYTES;
                    let bytes = locate(task.pairs.start)..locate(task.pairs.end);
                    context.read_rows(input_index, bytes, cast_slice_mut(strip))?;
                }
                Ok(())
            };
            let means = selection.compute_means(task.pairs.clone(), self.isa, &mut read_values)?;
            output.write_all(cast_slice(&means))?;
        }
        Ok(())
    }
}
