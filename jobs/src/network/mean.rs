//! The summary stage that averages each pair's value over the windows in which it is not NaN.
//!
//! Each task covers a strip of consecutive pairs and adds the windows in order, so the result does
//! not depend on the number of threads.

use std::fs::File;
use std::io::Write;
use std::ops::Range;

use anyhow::{Context, Result};
use bytemuck::{cast_slice, cast_slice_mut, zeroed_vec};
use corral_agent::TaskContext;
use corral_coordinator::{
    CommittedOutputs, LocalityConstraint, OutputFile, OutputRanges, ResourceRequest,
};
use corral_proto::RowRange;
use corral_results::npy::{self, NpyFile};
use corral_results::{CORRELATIONS_FILE, MEAN_FILE};
use corral_simd::Isa;
use corral_store::TaskOutput;
use corral_system::files::PositionalIo;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::kernels::get_verified_isa;
use crate::pipeline::{InputHandle, Stage, StageKernel, Task, TaskInputs, TaskPlan};

/// The number of pairs in a strip. Their sums stay in the cache.
const STRIP_PAIRS: u64 = 32 << 10;
const VALUE_BYTES: u64 = size_of::<f32>() as u64;

/// Fills a buffer with consecutive values of a file, given the index of the first.
pub type ValueReader<'a> = dyn FnMut(u64, &mut [f32]) -> Result<()> + 'a;

/// Returns a [`ValueReader`] for the values whose bytes are `range`.
pub fn create_value_reader(
    context: &mut TaskContext,
    range: &RowRange,
) -> impl FnMut(u64, &mut [f32]) -> Result<()> {
    |first_value, values| {
        let start = range.start + first_value * VALUE_BYTES;
        let end = start + values.len() as u64 * VALUE_BYTES;
        context.read_rows(range.input_index, start..end, cast_slice_mut(values))
    }
}

/// The layout of a `.npy` file with an `f32` for each pair in each window.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct MatrixFile {
    /// The byte offset of the first value.
    pub data_offset: u64,
    /// The number of rows.
    pub window_count: u64,
    /// The number of columns.
    pub pair_count: u64,
}

impl MatrixFile {
    /// Returns the layout of `file`.
    pub fn from_npy(file: &NpyFile) -> Self {
        Self {
            data_offset: file.data_offset,
            window_count: file.shape[0],
            pair_count: file.shape[1],
        }
    }

    /// Returns the bytes of these `windows`.
    pub fn locate_windows(self, windows: Range<u64>) -> Range<u64> {
        let locate = |window: u64| {
            self.data_offset
                .saturating_add(window.saturating_mul(self.pair_count * VALUE_BYTES))
        };
        locate(windows.start)..locate(windows.end)
    }

    /// Returns the number of strips of consecutive pairs that are averaged separately.
    pub fn count_strips(self) -> u64 {
        self.pair_count.div_ceil(STRIP_PAIRS)
    }

    /// Returns the pairs of strip `index`.
    pub fn get_strip(self, index: u64) -> Range<u64> {
        index * STRIP_PAIRS..self.pair_count.min((index + 1) * STRIP_PAIRS)
    }

    /// Computes the means of `pairs`.
    pub fn compute_means(
        self,
        pairs: Range<u64>,
        isa: Isa,
        read_values: &mut ValueReader,
    ) -> Result<Vec<f32>> {
        let width = pairs.end - pairs.start;
        // If the strip is the whole matrix, consecutive windows are contiguous and are read
        // together.
        let windows_per_read = if width == self.pair_count {
            STRIP_PAIRS / width
        } else {
            1
        };
        let mut sums = vec![0.0; width as usize];
        let mut counts = vec![0_u32; width as usize];
        let mut buffer: Vec<f32> = zeroed_vec((windows_per_read * width) as usize);
        for window in (0..self.window_count).step_by(windows_per_read as usize) {
            let rows =
                &mut buffer[..(windows_per_read.min(self.window_count - window) * width) as usize];
            read_values(window * self.pair_count + pairs.start, rows)?;
            isa.dispatch_simd(
                #[inline(always)]
                || {
                    for row in rows.chunks_exact(width as usize) {
                        add_row(row, &mut sums, &mut counts);
                    }
                },
            );
        }
        let divide = |(sum, count): (f64, u32)| {
            if count == 0 {
                f32::NAN
            } else {
                (sum / f64::from(count)) as f32
            }
        };
        Ok(sums.into_iter().zip(counts).map(divide).collect())
    }
}

#[inline(always)]
fn add_row(row: &[f32], sums: &mut [f64], counts: &mut [u32]) {
    for ((&value, sum), count) in row.iter().zip(sums).zip(counts) {
        *sum += f64::from(if value.is_nan() { 0.0 } else { value });
        *count += u32::from(!value.is_nan());
    }
}

fn encode_mean_header(pair_count: u64) -> Vec<u8> {
    npy::encode_header("<f4", &[pair_count])
}

/// Describes the output file that [`MeanStage`] fills.
pub fn describe_mean_file(pair_count: u64) -> OutputFile {
    let header = encode_mean_header(pair_count);
    OutputFile {
        name: MEAN_FILE.to_owned(),
        size_bytes: header.len() as u64 + pair_count * VALUE_BYTES,
        header,
        is_intermediate: false,
        is_readable: false,
    }
}

/// Averages one strip of `pairs`.
#[derive(Debug, Serialize, Deserialize)]
pub struct MeanTask {
    matrices: MatrixFile,
    /// The bytes of all windows.
    values: InputHandle,
    pairs: Range<u64>,
}

impl Task for MeanTask {
    const STAGE_NAME: &'static str = "mean";
}

/// Plans one task for each strip.
pub struct MeanStage {
    /// The layout of the matrices.
    pub matrices: MatrixFile,
    /// The job's input that holds the bytes of the matrices' file.
    pub input_index: u32,
    /// The job's output that [`describe_mean_file`] describes.
    pub output_index: usize,
}

impl Stage for MeanStage {
    type Task = MeanTask;

    fn count_partitions(&self) -> u64 {
        self.matrices.count_strips()
    }

    fn request_resources(&self) -> ResourceRequest {
        ResourceRequest::default()
    }

    fn max_blob_bytes(&self) -> u64 {
        0
    }

    fn plan_task(&self, index: u64) -> TaskPlan<MeanTask> {
        let matrices = self.matrices;
        let mut inputs = TaskInputs::default();
        let values = inputs.add_ranges([RowRange::new(
            self.input_index,
            matrices.locate_windows(0..matrices.window_count),
        )]);
        TaskPlan::new(
            MeanTask {
                matrices,
                values,
                pairs: matrices.get_strip(index),
            },
            inputs,
        )
    }

    fn locate_output(&self, index: u64) -> OutputRanges {
        let header_bytes = encode_mean_header(self.matrices.pair_count).len() as u64;
        let pairs = self.matrices.get_strip(index);
        let bytes =
            header_bytes + pairs.start * VALUE_BYTES..header_bytes + pairs.end * VALUE_BYTES;
        OutputRanges(vec![(self.output_index, bytes)])
    }

    /// The matrices are on the coordinator's disk, and sending them would cost more than adding
    /// them.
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

/// Runs [`MeanTask`]s.
pub struct MeanKernel {
    /// The instruction set for the additions.
    pub isa: Isa,
}

impl StageKernel for MeanKernel {
    type Task = MeanTask;

    fn run_task(
        &mut self,
        task: MeanTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let range = task.values.get_range(context)?;
        let mut read_values = create_value_reader(context, range);
        let means = task
            .matrices
            .compute_means(task.pairs, self.isa, &mut read_values)?;
        Ok(output.write_all(cast_slice(&means))?)
    }
}

/// Computes the mean of the run's own matrices in this process, for a job that cannot have a
/// [`MeanStage`].
pub fn write_mean_file(outputs: &CommittedOutputs) -> Result<()> {
    let path = outputs.result_path(CORRELATIONS_FILE);
    let source = NpyFile::open(&path)?.with_context(|| format!("{} is missing", path.display()))?;
    let matrices = MatrixFile::from_npy(&source);
    let isa = get_verified_isa()?;
    let header = encode_mean_header(matrices.pair_count);
    let write_file = || {
        let file = File::create(outputs.result_path(MEAN_FILE))?;
        file.write_all_at(&header, 0)?;
        (0..matrices.count_strips())
            .into_par_iter()
            .try_for_each(|index| {
                let pairs = matrices.get_strip(index);
                let offset = header.len() as u64 + pairs.start * VALUE_BYTES;
                let means = matrices.compute_means(pairs, isa, &mut |first, values| {
                    source.read_values_into(first, values)
                })?;
                anyhow::Ok(file.write_all_at(cast_slice(&means), offset)?)
            })
    };
    write_file().with_context(|| format!("cannot write {MEAN_FILE}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute_all_means(values: &[f32], pair_count: u64) -> Vec<f32> {
        let matrices = MatrixFile {
            data_offset: 0,
            window_count: values.len() as u64 / pair_count,
            pair_count,
        };
        let mut read_values = |first: u64, buffer: &mut [f32]| {
            buffer.copy_from_slice(&values[first as usize..][..buffer.len()]);
            Ok(())
        };
        let mut means = Vec::new();
        for index in 0..matrices.count_strips() {
            let isa = Isa::detect_fastest();
            means.extend(
                matrices
                    .compute_means(matrices.get_strip(index), isa, &mut read_values)
                    .unwrap(),
            );
        }
        means
    }

    #[test]
    fn mean_skips_nan_windows() {
        let nan = f32::NAN;
        let means = compute_all_means(&[0.25, nan, nan, 0.75, -0.5, nan], 3);
        assert_eq!(means[..2], [0.5, -0.5]);
        assert!(means[2].is_nan());
    }

    #[test]
    fn strips_cover_a_wide_matrix() {
        let pair_count = STRIP_PAIRS + 5;
        let values: Vec<f32> = (0..3 * pair_count).map(|index| index as f32).collect();
        let middle_window = &values[pair_count as usize..2 * pair_count as usize];
        assert_eq!(compute_all_means(&values, pair_count), middle_window);
    }
}
