//! The stage that aligns and smooths volumes.
//!
//! A task output holds its volumes' candidates slab by slab, then the whole volumes if they are
//! saved, and then one motion estimate per aligned volume. Only the motion estimates are its blob.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::cast_slice;
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, OutputFile, OutputRanges, ResourceRequest};
use corral_dataset::{Dtype, ImageGrid};
use corral_fmri::{Aligner, Smoother};
use corral_proto::RowRange;
use corral_simd::Isa;
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use super::layout::FmriLayout;
use super::spec::{FIRST_BLOCK_INPUT, FmriSpec, PreprocessSpec, SampleEncoding};
use crate::pipeline::{Stage, StageKernel, Task, TaskInputs, TaskPlan};

/// The result file of `--save-volumes`.
pub const VOLUMES_FILE: &str = "volumes.nii";
// The indices of the files in `PreprocessStage::list_output_files`.
const INTERMEDIATE_OUTPUT: usize = 0;
const SAVED_OUTPUT: usize = 1;
/// The approximate size, as float32, of the volumes in one partition.
const PARTITION_BYTES: u64 = 2 << 20;
/// The number of samples converted at a time, so that they stay in the L1 cache.
const CONVERSION_BATCH_SAMPLES: usize = 1024;

/// Aligns and smooths consecutive volumes.
#[derive(Serialize, Deserialize)]
pub struct PreprocessTask {
    volumes: Range<u64>,
}

impl Task for PreprocessTask {
    const STAGE_NAME: &'static str = "preprocess";
}

/// Plans the [`PreprocessTask`]s.
pub struct PreprocessStage {
    layout: Arc<FmriLayout>,
    /// The header of [`VOLUMES_FILE`], or `None` if the volumes are not saved.
    saved_header: Option<Vec<u8>>,
}

impl PreprocessStage {
    pub fn new(layout: Arc<FmriLayout>, image: &ImageGrid, saves_volumes: bool) -> Self {
        let spec = &layout.spec;
        let saved_header = saves_volumes.then(|| {
            image.encode_nifti_header(
                Dtype::Float32,
                spec.shape.row_count,
                Some(spec.repetition_seconds),
            )
        });
        Self {
            layout,
            saved_header,
        }
    }

    /// Returns the files that the tasks' outputs are written to.
    pub fn list_output_files(&self) -> Vec<OutputFile> {
        let spec = &self.layout.spec;
        let mut files = vec![OutputFile {
            name: "prepared".to_owned(),
            size_bytes: 4 * spec.shape.row_count * spec.candidate_count as u64,
            header: Vec::new(),
            is_intermediate: true,
            is_readable: true,
        }];
        if let Some(header) = &self.saved_header {
            files.push(OutputFile {
                name: VOLUMES_FILE.to_owned(),
                size_bytes: header.len() as u64 + spec.shape.row_count * self.volume_bytes(),
                header: header.clone(),
                is_intermediate: false,
                is_readable: false,
            });
        }
        files
    }

    /// Returns the size of one whole volume as float32.
    fn volume_bytes(&self) -> u64 {
        4 * self.layout.spec.shape.column_count as u64
    }

    fn volumes_per_partition(&self) -> u64 {
        (PARTITION_BYTES / self.volume_bytes()).max(1)
    }

    fn locate_volumes(&self, index: u64) -> Range<u64> {
        let start = index * self.volumes_per_partition();
        start
            ..self
                .layout
                .spec
                .shape
                .row_count
                .min(start + self.volumes_per_partition())
    }
}

impl Stage for PreprocessStage {
    type Task = PreprocessTask;

    fn count_partitions(&self) -> u64 {
        self.layout
            .spec
            .shape
            .row_count
            .div_ceil(self.volumes_per_partition())
    }

    fn request_resources(&self) -> ResourceRequest {
        self.layout.request_resources()
    }

    fn max_blob_bytes(&self) -> u64 {
        self.layout.max_blob_bytes()
    }

    fn plan_task(&self, index: u64) -> TaskPlan<PreprocessTask> {
        // The ranges are in the order in which the kernel reads them, for prefetching.
        let volumes = self.locate_volumes(index);
        let block_inputs = FIRST_BLOCK_INPUT..self.layout.inputs.len() as u32;
        let mut inputs = TaskInputs::default();
        for volume_index in volumes.clone() {
            let rows = volume_index..volume_index + 1;
            inputs.add_ranges(
                block_inputs
                    .clone()
                    .map(|input_index| RowRange::new(input_index, rows.clone())),
            );
        }
        TaskPlan::new(PreprocessTask { volumes }, inputs)
    }

    fn locate_output(&self, index: u64) -> OutputRanges {
        let spec = &self.layout.spec;
        let volumes = self.locate_volumes(index);
        let mut ranges: Vec<_> = (0..spec.slab_count())
            .map(|slab_index| {
                (
                    INTERMEDIATE_OUTPUT,
                    spec.locate_preprocessed(slab_index, volumes.clone()),
                )
            })
            .collect();
        if let Some(header) = &self.saved_header {
            let get_offset =
                |volume_index| header.len() as u64 + volume_index * self.volume_bytes();
            ranges.push((
                SAVED_OUTPUT,
                get_offset(volumes.start)..get_offset(volumes.end),
            ));
        }
        OutputRanges(ranges)
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.layout
            .constrain_non_store_stage(self.count_partitions())
    }
}

/// Runs [`PreprocessTask`]s.
pub struct PreprocessKernel<'a> {
    spec: &'a FmriSpec,
    preprocessing: &'a PreprocessSpec,
    isa: Isa,
    reader: VolumeReader<'a>,
    /// Created by the first task, which reads the reference volume.
    aligner: Option<Aligner>,
    smoother: Option<Smoother>,
    /// The current task's volumes. The buffers are reused.
    volumes: Vec<Vec<f32>>,
}

impl<'a> PreprocessKernel<'a> {
    pub fn new(spec: &'a FmriSpec, preprocessing: &'a PreprocessSpec, isa: Isa) -> Self {
        Self {
            spec,
            preprocessing,
            isa,
            reader: VolumeReader {
                spec,
                isa,
                buffer: Vec::new(),
            },
            aligner: None,
            smoother: preprocessing
                .smoothing_widths
                .map(|widths| Smoother::new(preprocessing.grid.size, widths)),
            volumes: Vec::new(),
        }
    }

    /// Writes the candidates of `self.volumes`, ordered by slab and then by volume.
    fn write_slabs(&self, output: &mut TaskOutput) -> Result<()> {
        let masked_volumes: Vec<Vec<f32>>;
        let mut candidate_volumes = &self.volumes;
        if let Some(mask) = &self.preprocessing.mask {
            let apply_mask = |volume: &Vec<f32>| {
                mask.iter()
                    .flat_map(|run| &volume[run.clone()])
                    .copied()
                    .collect()
            };
            masked_volumes = self.volumes.iter().map(apply_mask).collect();
            candidate_volumes = &masked_volumes;
        }
        for slab_index in 0..self.spec.slab_count() {
            for volume in candidate_volumes {
                output.write_all(cast_slice(&volume[self.spec.locate_slab(slab_index)]))?;
            }
        }
        Ok(())
    }
}

impl StageKernel for PreprocessKernel<'_> {
    type Task = PreprocessTask;

    fn run_task(
        &mut self,
        task: PreprocessTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        if let Some(reference_index) = self.preprocessing.reference_volume
            && self.aligner.is_none()
        {
            let mut reference = Vec::new();
            self.reader
                .read_volume(reference_index, &mut reference, context)?;
            self.aligner = Some(Aligner::new(self.preprocessing.grid, &reference, self.isa));
        }

        let mut motions = Vec::new();
        self.volumes
            .resize(task.volumes.clone().count(), Vec::new());
        for (volume_index, volume) in task.volumes.zip(&mut self.volumes) {
            let non_finite_voxels = self.reader.read_volume(volume_index, volume, context)?;
            if let Some(aligner) = &mut self.aligner {
                motions.push(aligner.align_volume(volume, self.isa));
            }
            if let Some(smoother) = &mut self.smoother {
                smoother.smooth_volume(volume, self.isa);
            }
            for voxel_index in non_finite_voxels {
                volume[voxel_index] = f32::NAN;
            }
        }

        self.write_slabs(output)?;
        if self.preprocessing.saves_volumes {
            for volume in &self.volumes {
                output.write_all(cast_slice(volume))?;
            }
        }
        Ok(output.write_all(cast_slice(&motions))?)
    }
}

/// Reads whole volumes from the blocks of the input.
struct VolumeReader<'a> {
    spec: &'a FmriSpec,
    isa: Isa,
    /// One volume, in the input's encoding.
    buffer: Vec<u8>,
}

impl VolumeReader<'_> {
    /// Reads a volume as float32, and returns the indices of its non-finite voxels. Those are set
    /// to 0, so that interpolation and smoothing do not spread them to their neighbours.
    fn read_volume(
        &mut self,
        volume_index: u64,
        volume: &mut Vec<f32>,
        context: &mut TaskContext,
    ) -> Result<Vec<usize>> {
        let SampleEncoding {
            dtype,
            gain,
            offset,
        } = self.spec.input_encoding;
        let sample_bytes = dtype.size_bytes();
        self.buffer.resize(self.spec.shape.row_bytes(), 0);
        for (input_index, columns) in (FIRST_BLOCK_INPUT..).zip(self.spec.list_block_columns()) {
            let block = &mut self.buffer[columns.start * sample_bytes..columns.end * sample_bytes];
            context.read_rows(input_index, volume_index..volume_index + 1, block)?;
        }

        volume.resize(self.spec.shape.column_count, 0.0);
        let mut is_finite = true;
        self.isa.dispatch_simd(
            #[inline(always)]
            || {
                let mut samples = [0.0; CONVERSION_BATCH_SAMPLES];
                let byte_batches = self.buffer.chunks(CONVERSION_BATCH_SAMPLES * sample_bytes);
                for (bytes, values) in byte_batches.zip(volume.chunks_mut(CONVERSION_BATCH_SAMPLES))
                {
                    dtype.convert_to_f64(bytes, &mut samples);
                    for (value, sample) in values.iter_mut().zip(&samples) {
                        *value = (sample * gain + offset) as f32;
                        is_finite &= value.is_finite();
                    }
                }
            },
        );

        let mut non_finite_voxels = Vec::new();
        if !is_finite {
            for (voxel_index, value) in volume.iter_mut().enumerate() {
                if !value.is_finite() {
                    *value = 0.0;
                    non_finite_voxels.push(voxel_index);
                }
            }
        }
        Ok(non_finite_voxels)
    }
}
