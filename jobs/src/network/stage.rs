//! The main stage of `corral networks`: builds the networks of a batch of stored matrices.
//!
//! The blob has one network record for each window.

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use bytemuck::{Pod, cast_slice_mut};
use corral_agent::TaskContext;
use corral_common::count_pairs;
use corral_coordinator::ResourceRequest;
use corral_proto::RowRange;
use corral_simd::Isa;
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use super::encoder::{NetworkEncoder, PairValues, compute_max_record_bytes};
use super::mean::{MatrixFile, MeanKernel};
use super::options::NetworkOptions;
use crate::kernels::{PACKET_BUFFER_BYTES, get_verified_isa};
use crate::pipeline::{
    InputHandle, JobSpec, KernelProvider, KernelSet, Stage, StageKernel, Task, TaskInputs, TaskPlan,
};
use crate::spatial::WavesKernel;

/// Windows are batched until a partition reads and writes this many bytes.
const TARGET_PARTITION_BYTES: u64 = 512 << 10;
/// This many partitions keep a pool busy. Batching never leaves fewer.
pub const TARGET_PARTITION_COUNT: u64 = 256;

/// Chooses how many consecutive windows one partition processes.
pub fn choose_windows_per_partition(window_count: u64, bytes_per_window: u64) -> u64 {
    (TARGET_PARTITION_BYTES / bytes_per_window)
        .min(window_count / TARGET_PARTITION_COUNT)
        .max(1)
}

/// What agents build the kernels of `corral networks` from.
#[derive(Clone, Serialize, Deserialize)]
pub struct NetworksSpec {
    /// How the networks are built.
    pub options: NetworkOptions,
    /// The number of nodes.
    pub channel_count: usize,
}

impl JobSpec for NetworksSpec {
    const NAME: &'static str = "networks";

    fn load_kernels(self, _scratch_directory: &Path) -> Result<Box<dyn KernelProvider>> {
        Ok(Box::new(NetworksKernels {
            spec: self,
            isa: get_verified_isa()?,
        }))
    }
}

struct NetworksKernels {
    spec: NetworksSpec,
    isa: Isa,
}

impl KernelProvider for NetworksKernels {
    fn register_kernels<'a>(&'a self, kernels: &mut KernelSet<'a>) {
        kernels.register(|| NetworkKernel::new(&self.spec, self.isa));
        kernels.register(|| MeanKernel { isa: self.isa });
        kernels.register(|| WavesKernel);
    }
}

/// Builds the network of each window in its inputs.
#[derive(Serialize, Deserialize)]
pub struct NetworkTask {
    values: InputHandle,
    /// Names no range if the measure has no lags.
    lags: InputHandle,
    /// Names no range unless the edge rule has a significance level.
    p_values: InputHandle,
}

impl Task for NetworkTask {
    const STAGE_NAME: &'static str = "networks";
}

/// One array of the earlier run, with four bytes for each pair in each window.
#[derive(Clone, Copy)]
pub struct ArrayInput {
    /// The job's input that holds the bytes of the file.
    pub input_index: u32,
    /// Where the values are in the file.
    pub layout: MatrixFile,
}

/// Plans one task for each batch of windows.
#[derive(Clone)]
pub struct NetworkStage {
    /// The job's spec.
    pub spec: NetworksSpec,
    /// The number of windows of the earlier run.
    pub window_count: u64,
    /// The matrices.
    pub values: ArrayInput,
    /// The lags, if the measure has them.
    pub lags: Option<ArrayInput>,
    /// The p-values, if the edge rule needs them.
    pub p_values: Option<ArrayInput>,
}

impl NetworkStage {
    /// Returns the windows of partition `index`.
    pub fn get_partition_windows(&self, index: u64) -> Range<u64> {
        let batch_size = self.count_windows_per_partition();
        index * batch_size..self.window_count.min((index + 1) * batch_size)
    }

    fn count_windows_per_partition(&self) -> u64 {
        choose_windows_per_partition(self.values.layout.window_count, self.matrix_bytes())
    }

    fn matrix_bytes(&self) -> u64 {
        self.values.layout.pair_count * size_of::<f32>() as u64
    }
}

impl Stage for NetworkStage {
    type Task = NetworkTask;

    fn count_partitions(&self) -> u64 {
        self.window_count
            .div_ceil(self.count_windows_per_partition())
    }

    fn request_resources(&self) -> ResourceRequest {
        let array_count = 1 + u64::from(self.lags.is_some()) + u64::from(self.p_values.is_some());
        let network_bytes = self
            .spec
            .options
            .bound_memory_bytes(self.spec.channel_count);
        ResourceRequest {
            memory_bytes: PACKET_BUFFER_BYTES + array_count * self.matrix_bytes() + network_bytes,
            ..ResourceRequest::default()
        }
    }

    fn max_blob_bytes(&self) -> u64 {
        self.count_windows_per_partition()
            * compute_max_record_bytes(&self.spec.options, self.spec.channel_count)
    }

    fn plan_task(&self, index: u64) -> TaskPlan<NetworkTask> {
        let windows = self.get_partition_windows(index);
        let select_windows = |array: ArrayInput| {
            RowRange::new(
                array.input_index,
                array.layout.locate_windows(windows.clone()),
            )
        };
        let mut inputs = TaskInputs::default();
        let task = NetworkTask {
            values: inputs.add_ranges([select_windows(self.values)]),
            lags: inputs.add_ranges(self.lags.map(select_windows)),
            p_values: inputs.add_ranges(self.p_values.map(select_windows)),
        };
        TaskPlan::new(task, inputs)
    }
}

struct NetworkKernel<'a> {
    pair_count: usize,
    encoder: NetworkEncoder<'a>,
    values: Vec<f32>,
    lags: Vec<i32>,
    p_values: Vec<f32>,
}

impl<'a> NetworkKernel<'a> {
    fn new(spec: &'a NetworksSpec, isa: Isa) -> Self {
        Self {
            pair_count: count_pairs(spec.channel_count),
            encoder: NetworkEncoder::new(&spec.options, spec.channel_count, isa),
            values: Vec::new(),
            lags: Vec::new(),
            p_values: Vec::new(),
        }
    }
}

impl StageKernel for NetworkKernel<'_> {
    type Task = NetworkTask;

    fn run_task(
        &mut self,
        task: NetworkTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        read_array(context, &task.values, &mut self.values)?;
        read_array(context, &task.lags, &mut self.lags)?;
        read_array(context, &task.p_values, &mut self.p_values)?;
        let scratch_directory = output.spill_directory().to_owned();
        for start in (0..self.values.len()).step_by(self.pair_count) {
            let pairs = start..start + self.pair_count;
            let window = PairValues {
                values: &self.values[pairs.clone()],
                lags: self.lags.get(pairs.clone()).unwrap_or_default(),
                p_values: self.p_values.get(pairs).unwrap_or_default(),
            };
            self.encoder
                .encode_matrix(window, context, &scratch_directory, output)?;
        }
        Ok(())
    }
}

/// Reads the bytes that `input` names into `buffer`, which stays empty if it names none.
fn read_array<T: Pod>(
    context: &mut TaskContext,
    input: &InputHandle,
    buffer: &mut Vec<T>,
) -> Result<()> {
    if let Some(range) = input.get_ranges(context)?.first() {
        buffer.resize(
            (range.end - range.start) as usize / size_of::<T>(),
            T::zeroed(),
        );
        context.read_rows(
            range.input_index,
            range.start..range.end,
            cast_slice_mut(buffer),
        )?;
    }
    Ok(())
}
