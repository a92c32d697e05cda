//! The job spec of `corral fmri`, and the division of its voxels into slabs and blocks.

use std::ops::Range;

use anyhow::{Context, Result};
use corral_dataset::{Dtype, Shape};
use corral_fmri::VoxelGrid;
use serde::{Deserialize, Serialize};

use super::settings::ClusterOptions;

/// The input index of the first block of voxels. Input 0 is the whole image.
pub const FIRST_BLOCK_INPUT: u32 = 1;
/// The most bytes of one volume in a block, so that they fit in one packet.
const MAX_BLOCK_ROW_BYTES: usize = 2 << 20;

/// What agents need to know to run any stage of `corral fmri`.
#[derive(Clone, Serialize, Deserialize)]
pub struct FmriSpec {
    /// The input's shape: one row per volume, and one column per voxel that is read.
    pub(super) shape: Shape,
    pub(super) input_encoding: SampleEncoding,
    pub(super) candidate_count: usize,
    pub(super) candidates_per_slab: usize,
    pub(super) repetition_seconds: f64,
    /// `None` unless the volumes are aligned or smoothed.
    pub(super) preprocessing: Option<PreprocessSpec>,
    /// Whether the mask is computed from the voxels' means, rather than given by the user.
    pub(super) has_automatic_mask: bool,
    pub(super) mask_threshold: Option<f64>,
    pub(super) crossing_level: Option<f64>,
    pub(super) clusters: Option<ClusterOptions>,
}

/// How stored samples map to values: `sample * gain + offset`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SampleEncoding {
    pub dtype: Dtype,
    pub gain: f64,
    pub offset: f64,
}

impl SampleEncoding {
    /// The encoding of preprocessed volumes.
    const FLOAT32: Self = Self {
        dtype: Dtype::Float32,
        gain: 1.0,
        offset: 0.0,
    };

    /// Converts the samples in `bytes` to `values`.
    #[inline(always)]
    pub fn decode_samples(self, bytes: &[u8], values: &mut [f64]) {
        self.dtype.convert_to_f64(bytes, values);
        for value in values {
            *value = *value * self.gain + self.offset;
        }
    }
}

/// How each volume is aligned and smoothed.
#[derive(Clone, Serialize, Deserialize)]
pub struct PreprocessSpec {
    pub grid: VoxelGrid,
    /// The index of the volume to align to. `None` skips alignment.
    pub reference_volume: Option<u64>,
    /// The smoothing kernel's full width at half maximum along each axis, in voxels.
    pub smoothing_widths: Option<[f64; 3]>,
    /// The user's mask, as runs of voxel indices.
    pub mask: Option<Vec<Range<usize>>>,
    /// Whether the whole preprocessed volumes are a result.
    pub saves_volumes: bool,
}

/// Returns the most columns that a block of an input with this `shape` may have.
pub fn max_voxels_per_block(shape: Shape) -> usize {
    MAX_BLOCK_ROW_BYTES / shape.dtype.size_bytes()
}

impl FmriSpec {
    pub(super) fn volume_count(&self) -> usize {
        self.shape.row_count as usize
    }

    pub(super) fn slab_count(&self) -> u64 {
        self.candidate_count.div_ceil(self.candidates_per_slab) as u64
    }

    /// Returns the candidate indices of a slab.
    pub(super) fn locate_slab(&self, slab_index: u64) -> Range<usize> {
        let start = slab_index as usize * self.candidates_per_slab;
        start..self.candidate_count.min(start + self.candidates_per_slab)
    }

    /// Returns the input columns of each block. Without preprocessing, the blocks are the slabs.
    pub(super) fn list_block_columns(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let block_size = if self.preprocessing.is_some() {
            max_voxels_per_block(self.shape)
        } else {
            self.candidates_per_slab
        };
        let column_count = self.shape.column_count;
        (0..column_count)
            .step_by(block_size)
            .map(move |start| start..column_count.min(start + block_size))
    }

    /// Returns the byte range of some volumes of a slab in the intermediate file of preprocessed
    /// volumes. That file holds float32 values ordered by slab, then by volume, then by candidate.
    pub(super) fn locate_preprocessed(&self, slab_index: u64, volumes: Range<u64>) -> Range<u64> {
        let candidates = self.locate_slab(slab_index);
        let slab_offset = 4 * candidates.start as u64 * self.shape.row_count;
        let volume_bytes = 4 * candidates.len() as u64;
        slab_offset + volumes.start * volume_bytes..slab_offset + volumes.end * volume_bytes
    }

    /// Returns the encoding of the samples that the slab stages read.
    pub(super) fn series_encoding(&self) -> SampleEncoding {
        if self.preprocessing.is_some() {
            SampleEncoding::FLOAT32
        } else {
            self.input_encoding
        }
    }

    /// Returns the clustering options, for a task of a clustering stage.
    pub(super) fn get_cluster_options(&self) -> Result<&ClusterOptions> {
        self.clusters
            .as_ref()
            .context("received a clustering task, but the job spec has no cluster options")
    }
}
