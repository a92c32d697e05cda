//! The only stage of `corral run`: one execution of the program per partition.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use corral_coordinator::ResourceRequest;
use corral_proto::RowRange;
use serde::{Deserialize, Serialize};

use super::bundle_input::BundleInput;
use super::split::InputSplit;
use crate::pipeline::{InputHandle, Stage, Task, TaskInputs, TaskPlan};

/// The index of the file to split among the job's inputs. It follows the [`BundleInput`].
const DATA_INPUT_INDEX: u32 = 1;

/// Runs the program on one partition.
///
/// Once a rerun has reloaded the shipped files, the partition's first input range describes them.
/// No field names that range, so that the plan hash is the same in every revision.
#[derive(Serialize, Deserialize)]
pub struct ProgramTask {
    /// The value of `{index}`.
    pub partition_index: u64,
    /// The values of `{start}` and `{end}`.
    pub records: Range<u64>,
    /// The header and the records' bytes. Names no range if there is no input.
    pub input_bytes: InputHandle,
}

impl Task for ProgramTask {
    const STAGE_NAME: &'static str = "run program";
}

/// Plans the [`ProgramTask`]s. It grows while a large text file is being indexed.
pub struct ProgramStage {
    split: Arc<InputSplit>,
    bundle_input: Arc<BundleInput>,
    memory_bytes: u64,
    /// The state of `split` when the stage was created. The two values must be read together,
    /// since the indexing thread may finish at any time.
    initial_partition_count: u64,
    is_initial_count_final: bool,
}

impl ProgramStage {
    /// Creates the stage. `memory_bytes` is what one instance of the program needs.
    pub fn new(
        split: Arc<InputSplit>,
        bundle_input: Arc<BundleInput>,
        memory_bytes: u64,
    ) -> Result<Self> {
        let (initial_partition_count, is_initial_count_final) = split.poll_partition_count()?;
        Ok(Self {
            split,
            bundle_input,
            memory_bytes,
            initial_partition_count,
            is_initial_count_final,
        })
    }
}

impl Stage for ProgramStage {
    type Task = ProgramTask;

    fn count_partitions(&self) -> u64 {
        self.initial_partition_count
    }

    fn request_resources(&self) -> ResourceRequest {
        ResourceRequest {
            memory_bytes: self.memory_bytes,
            max_threads: None,
        }
    }

    fn max_blob_bytes(&self) -> u64 {
        u64::MAX
    }

    fn plan_task(&self, index: u64) -> TaskPlan<ProgramTask> {
        let span = self.split.get_span(index);
        let ranges = [self.split.header_range(), span.bytes]
            .into_iter()
            .filter(|bytes| !bytes.is_empty())
            .map(|bytes| RowRange::new(DATA_INPUT_INDEX, bytes));
        let mut inputs = TaskInputs::default();
        inputs.add_ranges(self.bundle_input.get_description_range());
        let task = ProgramTask {
            partition_index: index,
            records: span.records,
            input_bytes: inputs.add_ranges(ranges),
        };
        TaskPlan::new(task, inputs)
    }

    fn can_grow(&self) -> bool {
        !self.is_initial_count_final
    }

    /// Whether indexing has finished by now depends on timing.
    fn has_fixed_first_task(&self) -> bool {
        matches!(*self.split, InputSplit::Uniform { .. })
    }

    fn poll_growth(&self) -> Result<(u64, bool)> {
        self.split.poll_partition_count()
    }
}
