//! The summary stage that fits a plane wave to each window's network.
//!
//! It reads the network records at the start of an earlier stage's blobs. Its own blob is a list of
//! [`PlaneWave`]s, encoded with postcard.

use std::io::Write;
use std::ops::Range;

use anyhow::{Result, ensure};
use bytemuck::cast_slice_mut;
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, ResourceRequest};
use corral_network::{PlaneWave, PlaneWaveFitter, Position};
use corral_results::EdgeCodec;
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use crate::network::{NetworkOptions, compute_record_header_bytes};
use crate::pipeline::{InputHandle, Stage, StageHandle, StageKernel, Task, TaskInputs, TaskPlan};

/// Every task carries the positions, so there are few.
const MAX_PARTITION_COUNT: u64 = 32;
const EDGES_PER_READ: u64 = 1 << 16;
/// Three floats, and a count of variable length.
const MAX_ENCODED_WAVE_BYTES: u64 = 34;

/// Fills a buffer with the bytes of a blob that start at an offset.
type BlobByteReader<'a> = dyn FnMut(u64, &mut [u8]) -> Result<()> + 'a;

/// What is needed to fit the waves of a job's network records.
#[derive(Clone, Serialize, Deserialize)]
pub struct WaveSettings {
    positions: Vec<Position>,
    /// The largest lag that was searched, in frames.
    lag_limit: u32,
    /// The size of a record before its edges.
    header_bytes: u64,
}

impl WaveSettings {
    /// Creates the settings for networks with a node at each of `positions`.
    pub fn new(positions: Vec<Position>, lag_limit: u32, network: &NetworkOptions) -> Self {
        Self {
            header_bytes: compute_record_header_bytes(network, positions.len()),
            positions,
            lag_limit,
        }
    }

    /// Fits the first `window_count` records of a blob.
    pub(super) fn fit_records(
        &self,
        window_count: u64,
        read_bytes: &mut BlobByteReader,
    ) -> Result<Vec<PlaneWave>> {
        let codec = EdgeCodec::new(self.positions.len());
        let edge_bytes = codec.record_bytes() as u64;
        let lag_bytes = size_of::<i32>() as u64;
        let empty_fitter = PlaneWaveFitter::new(&self.positions, self.lag_limit);
        let mut waves = Vec::new();
        let mut record_offset = 0;
        for _ in 0..window_count {
            let mut count_bytes = [0; size_of::<u64>()];
            read_bytes(record_offset, &mut count_bytes)?;
            let edge_count = u64::from_le_bytes(count_bytes);
            let edges_offset = record_offset + self.header_bytes;
            let lags_offset = edges_offset.saturating_add(edge_count.saturating_mul(edge_bytes));
            let mut fitter = empty_fitter.clone();
            for first_edge in (0..edge_count).step_by(EDGES_PER_READ as usize) {
                let count = EDGES_PER_READ.min(edge_count - first_edge) as usize;
                let mut words = vec![0_u32; count * codec.record_bytes() / size_of::<u32>()];
                let mut lags = vec![0_i32; count];
                read_bytes(
                    edges_offset + first_edge * edge_bytes,
                    cast_slice_mut(&mut words),
                )?;
                read_bytes(
                    lags_offset.saturating_add(first_edge * lag_bytes),
                    cast_slice_mut(&mut lags),
                )?;
                for (edge, lag) in codec.decode_edges(&words).into_iter().zip(lags) {
                    fitter.add_edge(edge.endpoints, lag);
                }
            }
            waves.push(fitter.fit_wave());
            record_offset = lags_offset + edge_count * lag_bytes;
        }
        Ok(waves)
    }
}

/// Fits the windows of consecutive partitions of the stage that outputs the networks.
#[derive(Serialize, Deserialize)]
pub struct WavesTask {
    settings: WaveSettings,
    blobs: InputHandle,
    /// The number of windows in each of `blobs`.
    window_counts: Vec<u64>,
}

impl Task for WavesTask {
    const STAGE_NAME: &'static str = "waves";
}

/// Divides the partitions of `networks` evenly among its tasks.
pub struct WavesStage {
    pub settings: WaveSettings,
    /// The stage that outputs the networks.
    pub networks: StageHandle,
    /// The number of windows in each of its partitions.
    pub window_counts: Vec<u64>,
}

impl WavesStage {
    fn count_blobs_per_partition(&self) -> u64 {
        self.networks
            .partition_count()
            .div_ceil(MAX_PARTITION_COUNT)
    }
}

impl Stage for WavesStage {
    type Task = WavesTask;

    fn count_partitions(&self) -> u64 {
        self.networks
            .partition_count()
            .div_ceil(self.count_blobs_per_partition())
    }

    fn request_resources(&self) -> ResourceRequest {
        ResourceRequest::default()
    }

    fn max_blob_bytes(&self) -> u64 {
        let max_window_count = self.window_counts.iter().max().unwrap_or(&0);
        (self.count_blobs_per_partition() * max_window_count + 1) * MAX_ENCODED_WAVE_BYTES
    }

    fn plan_task(&self, index: u64) -> TaskPlan<WavesTask> {
        let blob_count = self.count_blobs_per_partition();
        let start = index * blob_count;
        let end = self.networks.partition_count().min(start + blob_count);
        let mut inputs = TaskInputs::default();
        let task = WavesTask {
            settings: self.settings.clone(),
            blobs: inputs
                .add_dependencies((start..end).map(|index| self.networks.partition_id(index))),
            window_counts: self.window_counts[start as usize..end as usize].to_vec(),
        };
        TaskPlan::new(task, inputs)
    }

    /// The edges are on the coordinator's disk, and sending them would cost more than the fit.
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

/// Runs [`WavesTask`]s.
pub struct WavesKernel;

impl StageKernel for WavesKernel {
    type Task = WavesTask;

    fn run_task(
        &mut self,
        task: WavesTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let mut waves = Vec::new();
        for (blob, &window_count) in task
            .blobs
            .get_ranges(context)?
            .iter()
            .zip(&task.window_counts)
        {
            let mut read_bytes = |offset: u64, bytes: &mut [u8]| {
                let start = blob.start.saturating_add(offset);
                let end = start.saturating_add(bytes.len() as u64);
                ensure!(
                    end <= blob.end,
                    "a network record extends to byte {end}, beyond its blob {:?}",
                    blob.rows()
                );
                context.read_rows(blob.input_index, start..end, bytes)
            };
            waves.extend(task.settings.fit_records(window_count, &mut read_bytes)?);
        }
        Ok(output.write_all(&postcard::to_vec(&waves)?)?)
    }
}
