//! What the coordinator's fMRI stages share: input numbering, memory needs and placement.

use std::ops::Range;

use anyhow::Result;
use corral_coordinator::{LocalityConstraint, ResourceRequest};
use corral_fmri::{FeatureValues, LANES};
use corral_proto::RowRange;
use corral_store::Input;

use super::slab::SlabInput;
use super::spec::{FIRST_BLOCK_INPUT, FmriSpec};
use crate::kernels::PACKET_BUFFER_BYTES;
use crate::pipeline::{StageHandle, TaskInputs};
use crate::placement::{Operator, OperatorChain, Planner};

// The run time per sample on one core.
const READ_SECONDS_PER_SAMPLE: f64 = 1e-9;
const COMPUTE_SECONDS_PER_SAMPLE: f64 = 2e-8;
/// The fraction of the voxel grid that a head typically fills.
const TYPICAL_MASK_FRACTION: f64 = 0.35;
/// The index of the "mask" operator, in a chain that has one and no preprocessing.
const MASK_OPERATOR_INDEX: usize = 1;

/// The job spec, with the inputs that serve it and the placement of its work.
pub struct FmriLayout {
    pub spec: FmriSpec,
    /// The whole image, and then its blocks of voxels.
    pub inputs: Vec<Input>,
    /// `None` unless the input is at a store.
    pub chain: Option<OperatorChain>,
}

impl FmriLayout {
    /// Divides `volumes` into blocks and, if it is at a store, decides what runs there.
    pub fn new(spec: FmriSpec, volumes: Input, planner: &Planner) -> Result<Self> {
        let mut chain = None;
        if let Some(site) = volumes.site() {
            chain = Some(planner.place_operators(site, list_operators(&spec, &volumes)?)?);
        }
        let mut inputs = vec![volumes.clone()];
        for (input_index, columns) in (FIRST_BLOCK_INPUT as usize..).zip(spec.list_block_columns())
        {
            if let Some(mut block) = volumes.select_columns(columns, input_index) {
                // Every task that aligns also reads the reference volume, outside its own ranges.
                block.is_shared = spec.preprocessing.is_some();
                inputs.push(block);
            }
        }
        Ok(Self {
            spec,
            inputs,
            chain,
        })
    }

    /// Returns whether the store extracts the masked series, so that only those cross the link.
    pub fn gathers_masked_series(&self) -> bool {
        let is_cut_after_mask = self
            .chain
            .as_ref()
            .is_some_and(|chain| chain.cut_index == MASK_OPERATOR_INDEX);
        self.spec.has_automatic_mask && is_cut_after_mask
    }

    /// Adds a slab's time series to `inputs`: the blob of `gather_stage` if there is one, and
    /// otherwise the preprocessed or original volumes.
    pub fn add_slab_input(
        &self,
        inputs: &mut TaskInputs,
        slab_index: u64,
        gather_stage: Option<StageHandle>,
    ) -> SlabInput {
        let all_volumes = 0..self.spec.shape.row_count;
        let series = if let Some(gather_stage) = gather_stage {
            inputs.add_dependencies([gather_stage.partition_id(slab_index)])
        } else if self.spec.preprocessing.is_some() {
            // The intermediate output is numbered after the inputs.
            let bytes = self.spec.locate_preprocessed(slab_index, all_volumes);
            inputs.add_ranges([RowRange::new(self.inputs.len() as u32, bytes)])
        } else {
            inputs.add_ranges([RowRange::new(
                FIRST_BLOCK_INPUT + slab_index as u32,
                all_volumes,
            )])
        };
        SlabInput {
            slab_index,
            series,
            is_gathered: gather_stage.is_some(),
        }
    }

    /// Returns the locality constraints of a stage with one partition per slab.
    pub fn constrain_slab_stage(
        &self,
        gather_stage: Option<StageHandle>,
    ) -> Vec<(Range<u64>, LocalityConstraint)> {
        let reads_store_data = gather_stage.is_none() && self.spec.preprocessing.is_none();
        self.list_constraints(self.spec.slab_count(), reads_store_data)
    }

    /// Returns the locality constraints of a stage that should not run at the store.
    pub fn constrain_non_store_stage(
        &self,
        partition_count: u64,
    ) -> Vec<(Range<u64>, LocalityConstraint)> {
        self.list_constraints(partition_count, false)
    }

    fn list_constraints(
        &self,
        partition_count: u64,
        reads_store_data: bool,
    ) -> Vec<(Range<u64>, LocalityConstraint)> {
        let constraint = self
            .chain
            .as_ref()
            .and_then(|chain| chain.get_locality_constraint(reads_store_data));
        constraint.map_or_default(|constraint| vec![(0..partition_count, constraint)])
    }

    /// Returns what one thread needs in the most demanding stage.
    pub fn request_resources(&self) -> ResourceRequest {
        let spec = &self.spec;
        let sample_bytes = spec.shape.dtype.size_bytes().max(size_of::<f32>());
        let max_cluster_count = spec
            .clusters
            .as_ref()
            .map_or(0, |options| usize::from(*options.counts.end()));
        let slab_bytes = spec.volume_count()
            * (2 * spec.candidates_per_slab * sample_bytes + 16 * LANES + 12 * max_cluster_count);
        let clustering_bytes = 120 * spec.candidate_count;
        let preprocessing_bytes = if spec.preprocessing.is_some() {
            60 * spec.shape.column_count
        } else {
            0
        };
        ResourceRequest {
            memory_bytes: PACKET_BUFFER_BYTES
                + slab_bytes.max(clustering_bytes).max(preprocessing_bytes) as u64,
            max_threads: None,
        }
    }

    /// Returns an upper bound for the blob of any stage: each is built in memory.
    pub fn max_blob_bytes(&self) -> u64 {
        self.request_resources().memory_bytes
    }
}

/// Describes the job's data flow to the placement planner.
fn list_operators(spec: &FmriSpec, volumes: &Input) -> Result<Vec<Operator>> {
    // Preprocessed volumes are twice as large as most inputs, so no cut follows preprocessing.
    let is_preprocessed = spec.preprocessing.is_some();
    let get_output_bytes = |bytes: f64| {
        if is_preprocessed {
            None
        } else {
            Some(bytes as u64)
        }
    };
    let sample_count = (spec.shape.row_count * spec.candidate_count as u64) as f64;
    let mask_fraction = if spec.has_automatic_mask {
        TYPICAL_MASK_FRACTION
    } else {
        1.0
    };
    let input_pass_count = if is_preprocessed {
        1
    } else {
        1 + u64::from(spec.has_automatic_mask) + u64::from(spec.clusters.is_some())
    };

    let read_seconds = sample_count * READ_SECONDS_PER_SAMPLE;
    let read_bytes = input_pass_count * volumes.estimate_wire_bytes()?;
    let mut operators = vec![Operator::new("read", read_seconds, Some(read_bytes))];
    if is_preprocessed {
        operators.push(Operator::new(
            "align or smooth",
            sample_count * COMPUTE_SECONDS_PER_SAMPLE,
            None,
        ));
    }
    if spec.has_automatic_mask {
        let masked_bytes = mask_fraction * sample_count * spec.shape.dtype.size_bytes() as f64;
        operators.push(Operator::new(
            "mask",
            read_seconds,
            get_output_bytes(masked_bytes),
        ));
    }
    let feature_seconds = mask_fraction * sample_count * COMPUTE_SECONDS_PER_SAMPLE;
    let feature_bytes =
        spec.candidate_count as f64 * (8.0 + mask_fraction * size_of::<FeatureValues>() as f64);
    operators.push(Operator::new(
        "features",
        feature_seconds,
        get_output_bytes(feature_bytes),
    ));
    if spec.clusters.is_some() {
        operators.push(Operator::new("cluster", 0.0, None));
    }
    Ok(operators)
}
