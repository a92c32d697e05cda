//! The tasks of a seed map, and the kernels that run them.

use std::io::Write;
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use bytemuck::cast_slice;
use corral_agent::TaskContext;
use corral_common::compute_fisher_z;
use corral_signal::cleaning::{SeedCorrelation, correlate_with_seed};
use corral_simd::{Isa, LANES};
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use crate::correlate::cleaning::block_cleaner::{
    BlockCleaner, BlockInput, BlockQuality, CleaningSpec, GroupFrame,
};
use crate::kernels::get_verified_isa;
use crate::pipeline::{InputHandle, JobSpec, KernelProvider, KernelSet, StageKernel, Task};

const SEED_READ_BYTES: usize = 1 << 20;

/// What agents build the kernels of a seed map from.
#[derive(Serialize, Deserialize)]
pub struct SeedMapSpec {
    pub(super) cleaning: CleaningSpec,
    /// Each window's frames among the retained ones.
    pub(super) windows: Vec<Range<usize>>,
    pub(super) retained_frame_count: usize,
    pub(super) fisher_z: bool,
}

impl JobSpec for SeedMapSpec {
    const NAME: &'static str = "seed-map";

    fn load_kernels(self, _scratch_directory: &Path) -> Result<Box<dyn KernelProvider>> {
        Ok(Box::new(SeedKernels {
            spec: self,
            isa: get_verified_isa()?,
        }))
    }
}

struct SeedKernels {
    spec: SeedMapSpec,
    isa: Isa,
}

impl KernelProvider for SeedKernels {
    fn register_kernels<'a>(&'a self, kernels: &mut KernelSet<'a>) {
        let spec = &self.spec;
        let isa = self.isa;
        kernels.register(move || SeedSeriesKernel {
            spec: &spec.cleaning,
            isa,
        });
        kernels.register(move || SeedMapKernel {
            spec,
            cleaner: BlockCleaner::new(&spec.cleaning, isa),
            isa,
        });
    }
}

/// Cleans the mean of some columns of `block`. The blob has an `f64` for each retained frame.
#[derive(Debug, Serialize, Deserialize)]
pub struct SeedSeriesTask {
    pub block: BlockInput,
    /// The sphere's voxels, counted within the block.
    pub columns: Vec<usize>,
}

impl Task for SeedSeriesTask {
    const STAGE_NAME: &'static str = "seed-series";
}

struct SeedSeriesKernel<'a> {
    spec: &'a CleaningSpec,
    isa: Isa,
}

impl StageKernel for SeedSeriesKernel<'_> {
    type Task = SeedSeriesTask;

    fn run_task(
        &mut self,
        task: SeedSeriesTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let dtype = self.spec.dtype;
        let (calibrations, mut cleaner) =
            task.block.read_parameters(self.spec, context, self.isa)?;
        let row_bytes = calibrations.len() * dtype.size_bytes();
        let batch_rows = SEED_READ_BYTES.div_ceil(row_bytes) as u64;
        let mut samples = vec![0.0; calibrations.len()];
        let mut series: Vec<GroupFrame> = Vec::new();
        let rows = task.block.samples.get_range(context)?;
        context.for_each_batch(rows, row_bytes, batch_rows, |_, bytes: &[u8]| {
            for row in bytes.chunks_exact(row_bytes) {
                dtype.convert_to_f64(row, &mut samples);
                let calibrate = |&column: &usize| {
                    let [gain, offset] = calibrations[column];
                    samples[column] * gain + offset
                };
                let values = task
                    .columns
                    .iter()
                    .map(calibrate)
                    .filter(|value| value.is_finite());
                series.push([values.clone().sum::<f64>() / values.count() as f64; LANES]);
            }
            Ok(())
        })?;
        let mut group = cleaner.create_group(&[[1.0, 0.0]]);
        // The segment of a seed map is one chunk.
        let chunk = &self.spec.steps.list_chunks(series.len())[0];
        cleaner.clean_chunk(chunk, &mut series, &mut group);
        let seed = Vec::from_iter(series.iter().map(|frame| frame[0]));
        Ok(output.write_all(cast_slice(&seed))?)
    }
}

/// Correlates the `column_count` voxels of `block` with the seed. The output has their values in
/// each window, and then a [`SeedMapQuality`].
#[derive(Debug, Serialize, Deserialize)]
pub struct SeedMapTask {
    pub block: BlockInput,
    pub column_count: usize,
    /// The blob of the `seed-series` stage.
    pub seed: InputHandle,
}

impl Task for SeedMapTask {
    const STAGE_NAME: &'static str = "seed-map";
}

/// How many of the correlations of a voxel, or of a window, are undefined for each reason.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct DefectCounts {
    pub flat_count: u32,
    pub non_finite_count: u32,
}

/// The blob of a [`SeedMapTask`].
#[derive(Serialize, Deserialize)]
pub(super) struct SeedMapQuality {
    pub raw: BlockQuality,
    pub channels: Vec<DefectCounts>,
    pub windows: Vec<DefectCounts>,
}

struct SeedMapKernel<'a> {
    spec: &'a SeedMapSpec,
    cleaner: BlockCleaner<'a>,
    isa: Isa,
}

impl StageKernel for SeedMapKernel<'_> {
    type Task = SeedMapTask;

    fn run_task(
        &mut self,
        task: SeedMapTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let spec = self.spec;
        // `--dry-run` times the task without the seed.
        let seed = match task.seed.get_available_ranges(context) {
            [blob] => context.read_blob(blob)?,
            _ => vec![0.0; spec.retained_frame_count],
        };
        ensure!(
            seed.len() == spec.retained_frame_count,
            "the seed has {} samples instead of {}",
            seed.len(),
            spec.retained_frame_count
        );
        let mut values = vec![f32::NAN; spec.windows.len() * task.column_count];
        let mut channels = vec![DefectCounts::default(); task.column_count];
        let mut windows = vec![DefectCounts::default(); spec.windows.len()];
        let mut correlate_group = |first_column: usize, series: &[GroupFrame]| {
            for (window, frames) in spec.windows.iter().enumerate() {
                let results =
                    correlate_with_seed(&series[frames.clone()], &seed[frames.clone()], self.isa);
                for (column, result) in (first_column..task.column_count).zip(results) {
                    if let SeedCorrelation::Value(r) = result
                        && !r.is_nan()
                    {
                        let value = if spec.fisher_z {
                            compute_fisher_z(r)
                        } else {
                            r
                        };
                        values[window * task.column_count + column] = value as f32;
                    }
                    for counts in [&mut channels[column], &mut windows[window]] {
                        counts.flat_count += u32::from(result == SeedCorrelation::Flat);
                        counts.non_finite_count += u32::from(result == SeedCorrelation::NonFinite);
                    }
                }
            }
            Ok(())
        };
        let raw = self
            .cleaner
            .clean_block(&task.block, context, &mut correlate_group)?;
        output.write_all(cast_slice(&values))?;
        let quality = SeedMapQuality {
            raw,
            channels,
            windows,
        };
        Ok(output.write_all(&postcard::to_vec(&quality)?)?)
    }
}
