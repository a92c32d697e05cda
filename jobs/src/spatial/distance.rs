//! The summary stage that bins each pair's mean value by the distance between its channels.
//!
//! The blob is a [`DistanceProfile`] of the task's pairs, encoded with postcard.

use std::io::Write;
use std::ops::Range;

use anyhow::{Context, Result};
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, ResourceRequest};
use corral_network::{DistanceProfile, Position};
use corral_proto::RowRange;
use corral_simd::Isa;
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use crate::network::{MatrixFile, ValueReader, create_value_reader};
use crate::pipeline::{InputHandle, Stage, StageKernel, Task, TaskInputs, TaskPlan};

/// Every task carries the positions, so there are few.
const MAX_PARTITION_COUNT: u64 = 32;
/// An upper bound on the size of an encoded profile.
const MAX_PROFILE_BYTES: u64 = 16 << 10;

/// What is needed to bin a job's matrices.
#[derive(Clone, Serialize, Deserialize)]
pub struct DistanceSettings {
    /// The position of each channel.
    pub positions: Vec<Position>,
    /// Whether a pair's sign depends on the order of its channels, so that its magnitude is binned.
    pub is_antisymmetric: bool,
}

/// Bins the pairs in some strips of the matrices.
#[derive(Serialize, Deserialize)]
pub struct DistanceTask {
    settings: DistanceSettings,
    matrices: MatrixFile,
    /// The bytes of all windows.
    values: InputHandle,
    strips: Range<u64>,
}

impl Task for DistanceTask {
    const STAGE_NAME: &'static str = "distance";
}

impl DistanceTask {
    pub(super) fn compute_profile(
        &self,
        isa: Isa,
        read_values: &mut ValueReader,
    ) -> Result<DistanceProfile> {
        let positions = &self.settings.positions;
        let mut profile = DistanceProfile::new(positions)
            .context("the distances between the channels' positions are not finite")?;
        for strip in self.strips.clone() {
            let pairs = self.matrices.get_strip(strip);
            let mut means = self
                .matrices
                .compute_means(pairs.clone(), isa, read_values)?;
            if self.settings.is_antisymmetric {
                for mean in &mut means {
                    *mean = mean.abs();
                }
            }
            profile.add_pairs(positions, pairs.start as usize, &means);
        }
        Ok(profile)
    }
}

/// Divides the strips of the matrices evenly among its tasks.
pub struct DistanceStage {
    pub settings: DistanceSettings,
    pub matrices: MatrixFile,
    /// The job's input that holds the bytes of the matrices' file.
    pub input_index: u32,
}

impl DistanceStage {
    fn count_strips_per_partition(&self) -> u64 {
        self.matrices.count_strips().div_ceil(MAX_PARTITION_COUNT)
    }
}

impl Stage for DistanceStage {
    type Task = DistanceTask;

    fn count_partitions(&self) -> u64 {
        self.matrices
            .count_strips()
            .div_ceil(self.count_strips_per_partition())
    }

    fn request_resources(&self) -> ResourceRequest {
        ResourceRequest::default()
    }

    fn max_blob_bytes(&self) -> u64 {
        MAX_PROFILE_BYTES
    }

    fn plan_task(&self, index: u64) -> TaskPlan<DistanceTask> {
        let matrices = self.matrices;
        let strip_count = self.count_strips_per_partition();
        let bytes = matrices.locate_windows(0..matrices.window_count);
        let mut inputs = TaskInputs::default();
        let task = DistanceTask {
            settings: self.settings.clone(),
            matrices,
            values: inputs.add_ranges([RowRange::new(self.input_index, bytes)]),
            strips: index * strip_count..matrices.count_strips().min((index + 1) * strip_count),
        };
        TaskPlan::new(task, inputs)
    }

    /// The matrices are on the coordinator's disk, and sending them would cost more than adding them.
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

/// Runs [`DistanceTask`]s.
pub struct DistanceKernel {
    /// The instruction set for the means.
    pub isa: Isa,
}

impl StageKernel for DistanceKernel {
    type Task = DistanceTask;

    fn run_task(
        &mut self,
        task: DistanceTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let range = task.values.get_range(context)?;
        let profile = task.compute_profile(self.isa, &mut create_value_reader(context, range))?;
        Ok(output.write_all(&postcard::to_vec(&profile)?)?)
    }
}
