//! Helpers for this crate's unit tests.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use corral_proto::{Lease, Partition, PartitionId};
use corral_store::{TaskHandle, TaskOutput};

use crate::{Kernel, TaskContext};

/// How long a test waits for something that should happen at once.
pub const TIMEOUT: Duration = Duration::from_secs(10);

/// A kernel that calls a function.
pub struct FunctionKernel<F>(pub F);

impl<F: FnMut(&mut TaskContext, &mut TaskOutput) -> Result<()>> Kernel for FunctionKernel<F> {
    fn run_task(&mut self, context: &mut TaskContext, output: &mut TaskOutput) -> Result<()> {
        self.0(context, output)
    }
}

pub fn create_partition(id: PartitionId) -> Partition {
    Partition {
        id,
        ..Partition::default()
    }
}

pub fn create_task(id: PartitionId) -> Arc<TaskHandle> {
    Arc::new(TaskHandle::new(create_partition(id)))
}

pub fn create_lease(thread_index: u32, ids: &[PartitionId]) -> Lease {
    Lease {
        thread_index,
        partitions: ids.iter().copied().map(create_partition).collect(),
    }
}

/// Returns the cancellation error once the task is cancelled, or `Ok` after [`TIMEOUT`].
pub fn wait_for_cancellation(context: &TaskContext) -> Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    while Instant::now() < deadline {
        context.check_cancelled()?;
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}
