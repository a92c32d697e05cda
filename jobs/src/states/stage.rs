//! The only stage. A partition runs a few restarts of k-means together, so that they share each pass
//! over the windows, and outputs the best.

use std::io::{Read, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Weak};

use anyhow::{Result, ensure};
use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut, cast_slice, cast_slice_mut};
use corral_agent::TaskContext;
use corral_coordinator::ResourceRequest;
use corral_kmeans::{NO_CLUSTER, RowShape, RowStatistics, StreamedPoints};
use corral_simd::Isa;
use corral_store::TaskOutput;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::settings::{MAX_RESTART_COUNT, StatesSettings};
use super::window_rows::{WindowReader, WindowRows};
use crate::kernels::{PACKET_BUFFER_BYTES, get_verified_isa};
use crate::pipeline::{
    JobSpec, KernelProvider, KernelSet, Stage, StageKernel, Task, TaskInputs, TaskPlan,
};

/// With this many restarts, reading the windows takes about a quarter of a partition's time.
const MAX_PARTITION_RESTARTS: u32 = 5;
/// A partition has fewer restarts if they would need more memory.
const MAX_PARTITION_BYTES: u64 = 1_000_000_000;
const MIN_DEFAULT_RESTARTS: u64 = 20;
const MAX_DEFAULT_RESTARTS: u64 = 100;
/// A small problem gets more restarts, until they have this many values in all. Its local minima
/// differ more, and cost little.
const DEFAULT_RESTART_VALUES: u64 = 50_000_000;
/// The cost of a window apart from its values, in values.
const WINDOW_OVERHEAD_VALUES: u64 = 64;

/// What agents build the kernel of `corral states` from.
#[derive(Serialize, Deserialize)]
pub struct StatesSpec(pub(super) WindowRows);

impl JobSpec for StatesSpec {
    const NAME: &'static str = "states";

    fn load_kernels(self, _scratch_directory: &Path) -> Result<Box<dyn KernelProvider>> {
        Ok(Box::new(StatesKernels {
            rows: self.0,
            isa: get_verified_isa()?,
            windows: Mutex::default(),
        }))
    }
}

/// Runs k-means from each of `seeds`, on all of every input. The blob is a [`StatesFit`].
#[derive(Serialize, Deserialize)]
pub struct KMeansTask {
    state_count: u8,
    seeds: Vec<u64>,
}

impl Task for KMeansTask {
    const STAGE_NAME: &'static str = "k-means";
}

/// Plans one task for each group of restarts.
#[derive(Clone)]
pub struct KMeansStage {
    rows: WindowRows,
    pub shape: RowShape,
    pub state_count: u8,
    pub restart_count: u32,
    restarts_per_partition: u32,
    seed: u64,
}

impl KMeansStage {
    pub fn new(rows: WindowRows, settings: &StatesSettings, state_count: u8) -> Self {
        let shape = rows.compute_shape();
        let value_count =
            shape.point_count as u64 * (shape.dimension_count as u64 + WINDOW_OVERHEAD_VALUES);
        let default_count = (DEFAULT_RESTART_VALUES / value_count)
            .clamp(MIN_DEFAULT_RESTARTS, MAX_DEFAULT_RESTARTS) as u32;
        let fits_memory = |&count: &u32| {
            StreamedPoints::bound_memory_bytes(shape, state_count.into(), count as usize)
                <= MAX_PARTITION_BYTES
        };
        let restarts_per_partition = (1..=MAX_PARTITION_RESTARTS).rfind(fits_memory).unwrap_or(1);
        Self {
            rows,
            shape,
            state_count,
            restart_count: settings
                .restart_count
                .unwrap_or(default_count - default_count % MAX_PARTITION_RESTARTS),
            restarts_per_partition,
            seed: settings.seed,
        }
    }
}

impl Stage for KMeansStage {
    type Task = KMeansTask;

    fn count_partitions(&self) -> u64 {
        self.restart_count
            .div_ceil(self.restarts_per_partition)
            .into()
    }

    fn request_resources(&self) -> ResourceRequest {
        let restart_count = self.restarts_per_partition.min(self.restart_count) as usize;
        let fit_bytes =
            StreamedPoints::bound_memory_bytes(self.shape, self.state_count.into(), restart_count);
        ResourceRequest {
            memory_bytes: PACKET_BUFFER_BYTES + fit_bytes,
            ..ResourceRequest::default()
        }
    }

    fn max_blob_bytes(&self) -> u64 {
        let value_count = usize::from(self.state_count) * self.shape.dimension_count;
        (size_of::<FitScores>() + value_count * size_of::<f32>() + self.shape.point_count) as u64
    }

    fn plan_task(&self, index: u64) -> TaskPlan<KMeansTask> {
        let first_restart = index as u32 * self.restarts_per_partition;
        let end_restart = self
            .restart_count
            .min(first_restart + self.restarts_per_partition);
        let first_seed = self.seed.wrapping_mul(MAX_RESTART_COUNT.into());
        let mut inputs = TaskInputs::default();
        inputs.add_ranges(self.rows.iterate_input_ranges());
        let task = KMeansTask {
            state_count: self.state_count,
            seeds: (first_restart..end_restart)
                .map(|restart| first_seed.wrapping_add(restart.into()))
                .collect(),
        };
        TaskPlan::new(task, inputs)
    }
}

/// The start of a [`KMeansTask`]'s blob.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FitScores {
    pub inertia: f64,
    /// The inertia of a single state.
    pub total_inertia: f64,
    pub davies_bouldin: f64,
}

impl FitScores {
    pub fn read_from(blob: &mut impl Read) -> Result<Self> {
        let mut scores = Self::zeroed();
        blob.read_exact(bytes_of_mut(&mut scores))?;
        Ok(scores)
    }
}

/// A [`KMeansTask`]'s blob.
pub struct StatesFit {
    pub scores: FitScores,
    /// The concatenated centroids.
    pub centroids: Vec<f32>,
    /// The state of each window of each recording, or [`NO_CLUSTER`].
    pub labels: Vec<u8>,
}

impl StatesFit {
    pub fn read_from(blob: &mut impl Read, stage: &KMeansStage) -> Result<Self> {
        let mut fit = Self {
            scores: FitScores::read_from(blob)?,
            centroids: vec![0.0; usize::from(stage.state_count) * stage.shape.dimension_count],
            labels: vec![0; stage.shape.point_count],
        };
        blob.read_exact(cast_slice_mut(&mut fit.centroids))?;
        blob.read_exact(&mut fit.labels)?;
        let is_valid = |&label: &u8| label < stage.state_count || label == NO_CLUSTER;
        ensure!(
            fit.labels.iter().all(is_valid),
            "an agent sent a label that is invalid for {} states",
            stage.state_count
        );
        Ok(fit)
    }
}

/// The windows, as all threads of an agent read them.
struct OpenWindows {
    reader: WindowReader,
    statistics: RowStatistics,
}

struct StatesKernels {
    rows: WindowRows,
    isa: Isa,
    /// Only the kernels own the windows, so a temporary copy is deleted when no thread needs it.
    windows: Mutex<Weak<OpenWindows>>,
}

impl StatesKernels {
    fn open_windows(
        &self,
        context: &mut TaskContext,
        scratch_directory: &Path,
    ) -> Result<Arc<OpenWindows>> {
        let mut shared_windows = self.windows.lock();
        if let Some(windows) = shared_windows.upgrade() {
            return Ok(windows);
        }
        let reader = WindowReader::open(&self.rows, context, scratch_directory)?;
        let mut read_rows =
            |rows: Range<usize>, values: &mut [f32]| reader.read_rows(context, rows, values);
        let statistics =
            RowStatistics::compute(&mut read_rows, self.rows.compute_shape(), self.isa)?;
        let windows = Arc::new(OpenWindows { reader, statistics });
        *shared_windows = Arc::downgrade(&windows);
        Ok(windows)
    }
}

impl KernelProvider for StatesKernels {
    fn register_kernels<'a>(&'a self, kernels: &mut KernelSet<'a>) {
        kernels.register(|| KMeansKernel {
            shared: self,
            windows: None,
        });
    }
}

struct KMeansKernel<'a> {
    shared: &'a StatesKernels,
    /// Keeps the windows open until the next task.
    windows: Option<Arc<OpenWindows>>,
}

impl StageKernel for KMeansKernel<'_> {
    type Task = KMeansTask;

    fn run_task(
        &mut self,
        task: KMeansTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let windows = self
            .shared
            .open_windows(context, output.spill_directory())?;
        let OpenWindows { reader, statistics } = &**self.windows.insert(windows);
        let mut read_rows =
            |rows: Range<usize>, values: &mut [f32]| reader.read_rows(context, rows, values);
        let fit = StreamedPoints::new(&mut read_rows, statistics, self.shared.isa)
            .fit_clusters(task.state_count, &task.seeds)?;
        output.write_all(bytes_of(&FitScores {
            inertia: fit.clustering.inertia,
            total_inertia: statistics.total_inertia(),
            davies_bouldin: fit.clustering.davies_bouldin,
        }))?;
        output.write_all(cast_slice(&fit.centroids))?;
        Ok(output.write_all(&fit.clustering.labels)?)
    }
}
