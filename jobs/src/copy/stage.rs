//! The only stage of a copy. Each task reads some bytes and writes them to the staged files.
//!
//! A task output is one partial CRC (`u32`) per target stripe, and then one per source stripe.

use std::io::{Read, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytemuck::{cast_slice, cast_slice_mut};
use corral_agent::TaskContext;
use corral_coordinator::{BlobReader, LocalityConstraint, ResourceRequest};
use corral_dataset::checksum::compute_partial_crc;
use corral_dataset::{Shape, Striping, transpose_frames};
use corral_proto::RowRange;
use corral_store::{StagedFile, StagedFileOperation, TaskOutput};
use serde::{Deserialize, Serialize};

use super::spec::{CopySpec, FileSpec, PARTITION_BYTES, SourceLayout, TransposeLayout};
use crate::pipeline::{
    InputHandle, JobSpec, KernelProvider, KernelSet, Stage, StageKernel, Task, TaskInputs, TaskPlan,
};

/// More threads would not make a disk or a link faster, and each buffers several partitions.
const MAX_THREADS_PER_AGENT: u32 = 8;

/// Copies one partition.
#[derive(Serialize, Deserialize)]
pub struct CopyTask {
    partition_id: u64,
    /// One range per source stripe that has bytes of this partition, or one block of frames.
    source_ranges: InputHandle,
}

impl Task for CopyTask {
    const STAGE_NAME: &'static str = "copy";
}

/// Plans the [`CopyTask`]s.
pub struct CopyStage {
    pub spec: CopySpec,
    /// One per target stripe of each file.
    pub staged_files: Vec<Arc<StagedFile>>,
    /// Applies to every partition.
    pub locality_constraint: Option<LocalityConstraint>,
}

impl CopyStage {
    fn locate_partition(&self, id: u64) -> (&FileSpec, u64) {
        let location = self.spec.locate_partition(id);
        location.expect("each partition of the stage belongs to a file")
    }
}

impl Stage for CopyStage {
    type Task = CopyTask;

    fn count_partitions(&self) -> u64 {
        self.spec.count_partitions()
    }

    fn request_resources(&self) -> ResourceRequest {
        ResourceRequest {
            memory_bytes: 5 * PARTITION_BYTES,
            max_threads: Some(MAX_THREADS_PER_AGENT),
        }
    }

    fn max_blob_bytes(&self) -> u64 {
        let crc_counts = self.spec.files.iter().map(FileSpec::count_crcs);
        (crc_counts.max().unwrap_or(0) * size_of::<u32>()) as u64
    }

    fn plan_task(&self, id: u64) -> TaskPlan<CopyTask> {
        let (spec, index) = self.locate_partition(id);
        let mut inputs = TaskInputs::default();
        let task = CopyTask {
            partition_id: id,
            source_ranges: inputs.add_ranges(spec.list_input_ranges(index)),
        };
        TaskPlan {
            target_ranges: spec.list_target_ranges(index),
            ..TaskPlan::new(task, inputs)
        }
    }

    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        match &self.locality_constraint {
            Some(constraint) => vec![(0..self.count_partitions(), constraint.clone())],
            None => Vec::new(),
        }
    }

    fn is_intact(&self, id: u64, blob: BlobReader) -> Result<bool> {
        let (spec, index) = self.locate_partition(id);
        let extents = spec.list_extents(index);
        let expected_crcs = read_partial_crcs(spec, blob)?;
        let stripe_files = &self.staged_files[spec.first_target_index as usize..]
            [..spec.target_striping.stripe_count()];
        for (stripe_index, file) in stripe_files.iter().enumerate() {
            let ranges = spec.map_extents_to_stripe(stripe_index, &extents);
            if ranges.is_empty() {
                continue;
            }
            if file.apply_operation(StagedFileOperation::Checksum(ranges))?
                != expected_crcs[stripe_index]
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Decodes the output of a [`CopyTask`].
pub fn read_partial_crcs(spec: &FileSpec, mut blob: BlobReader) -> Result<Vec<u32>> {
    let mut partial_crcs = vec![0; spec.count_crcs()];
    blob.read_exact(cast_slice_mut(&mut partial_crcs))?;
    Ok(partial_crcs)
}

impl JobSpec for CopySpec {
    const NAME: &'static str = "copy";

    fn load_kernels(self, _scratch_directory: &Path) -> Result<Box<dyn KernelProvider>> {
        Ok(Box::new(self))
    }
}

impl KernelProvider for CopySpec {
    fn register_kernels<'a>(&'a self, kernels: &mut KernelSet<'a>) {
        kernels.register(|| CopyKernel {
            spec: self,
            buffer: Vec::new(),
            scratch: Vec::new(),
        });
    }
}

struct CopyKernel<'a> {
    spec: &'a CopySpec,
    /// The contents of the partition's extents, concatenated.
    buffer: Vec<u8>,
    /// One stripe's bytes, or the frames before they are transposed.
    scratch: Vec<u8>,
}

impl StageKernel for CopyKernel<'_> {
    type Task = CopyTask;

    fn run_task(
        &mut self,
        task: CopyTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let (spec, partition_index) = self
            .spec
            .locate_partition(task.partition_id)
            .with_context(|| format!("the copy has no partition {}", task.partition_id))?;
        let extents = spec.list_extents(partition_index);
        self.buffer.resize(extents.iter().map(count_bytes).sum(), 0);
        let mut partial_crcs = vec![0; spec.count_crcs()];
        let (target_crcs, source_crcs) =
            partial_crcs.split_at_mut(spec.target_striping.stripe_count());

        match spec.source_layout {
            SourceLayout::Bytes {
                striping,
                size_bytes,
            } => {
                let ranges = task.source_ranges.get_ranges(context)?;
                for range in ranges {
                    let stripe_index = (range.input_index - spec.first_input_index) as usize;
                    let bytes =
                        self.read_stripe(stripe_index, range, striping, &extents[0], context)?;
                    let stripe_bytes = striping.stripe_bytes(stripe_index, size_bytes);
                    source_crcs[stripe_index] =
                        compute_partial_crc(bytes, range.start, stripe_bytes);
                }
            }
            SourceLayout::Frames(ref layout) => {
                self.read_transposed(layout, partition_index, context)?
            }
        }
        for (stripe_index, crc) in target_crcs.iter_mut().enumerate() {
            *crc = self.write_stripe(spec, stripe_index, &extents, context)?;
        }
        Ok(output.write_all(cast_slice(&partial_crcs))?)
    }
}

impl CopyKernel<'_> {
    /// Reads one source stripe's part of `extent` to its positions in `buffer`, and returns those
    /// bytes in the stripe's order.
    fn read_stripe(
        &mut self,
        stripe_index: usize,
        range: &RowRange,
        striping: Striping,
        extent: &Range<u64>,
        context: &mut TaskContext,
    ) -> Result<&[u8]> {
        let byte_count = count_bytes(&range.rows());
        if byte_count == self.buffer.len() {
            // This stripe holds the whole extent.
            context.read_rows(range.input_index, range.rows(), &mut self.buffer)?;
            return Ok(&self.buffer);
        }
        self.scratch.resize(byte_count, 0);
        context.read_rows(range.input_index, range.rows(), &mut self.scratch)?;
        striping.scatter_stripe(stripe_index, extent, &self.scratch, &mut self.buffer);
        Ok(&self.scratch)
    }

    /// Fills `buffer` with a block of samples in channel-major order, after the header in partition 0.
    fn read_transposed(
        &mut self,
        layout: &TransposeLayout,
        partition_index: u64,
        context: &mut TaskContext,
    ) -> Result<()> {
        let block = layout.locate_block(partition_index);
        let header: &[u8] = if partition_index == 0 {
            &layout.header
        } else {
            &[]
        };
        let (header_buffer, sample_buffer) = self.buffer.split_at_mut(header.len());
        header_buffer.copy_from_slice(header);

        let block_shape = Shape {
            row_count: block.frames.end - block.frames.start,
            column_count: block.channels.len(),
            ..layout.shape
        };
        self.scratch.resize(sample_buffer.len(), 0);
        context.read_rows(block.input_index, block.frames, &mut self.scratch)?;
        transpose_frames(&self.scratch, block_shape, sample_buffer);
        Ok(())
    }

    /// Writes one target stripe's part of `buffer`, and returns its partial CRC.
    fn write_stripe(
        &mut self,
        spec: &FileSpec,
        stripe_index: usize,
        extents: &[Range<u64>],
        context: &mut TaskContext,
    ) -> Result<u32> {
        let striping = spec.target_striping;
        let ranges = spec.map_extents_to_stripe(stripe_index, extents);
        if ranges.is_empty() {
            return Ok(0);
        }
        let bytes = if striping.stripe_count() == 1 {
            &self.buffer
        } else {
            self.gather_stripe(striping, stripe_index, extents);
            &self.scratch
        };
        context.write_target(
            spec.first_target_index + stripe_index as u32,
            &ranges,
            bytes,
        )?;

        let stripe_bytes = striping.stripe_bytes(stripe_index, spec.source_layout.output_bytes());
        let mut remaining_bytes = &bytes[..];
        let mut crc = 0;
        for range in &ranges {
            let (range_bytes, rest) = remaining_bytes.split_at(count_bytes(range));
            crc ^= compute_partial_crc(range_bytes, range.start, stripe_bytes);
            remaining_bytes = rest;
        }
        Ok(crc)
    }

    /// Copies the bytes of `buffer` that belong to one target stripe into `scratch`.
    fn gather_stripe(&mut self, striping: Striping, stripe_index: usize, extents: &[Range<u64>]) {
        self.scratch.clear();
        let mut remaining_bytes = &self.buffer[..];
        for extent in extents {
            let (extent_bytes, rest) = remaining_bytes.split_at(count_bytes(extent));
            for block in striping.block_ranges(stripe_index, extent) {
                self.scratch.extend_from_slice(&extent_bytes[block]);
            }
            remaining_bytes = rest;
        }
    }
}

fn count_bytes(range: &Range<u64>) -> usize {
    (range.end - range.start) as usize
}
