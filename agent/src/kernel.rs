//! The interface between an agent and a job: [`Kernel`]s run tasks, and do all their I/O through a
//! [`TaskContext`].

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytemuck::Pod;
use corral_dataset::Dataset;
use corral_proto::{Partition, RowRange};
use corral_store::{Prefetcher, RemoteWriter, StagedFile, TaskHandle, TaskOutput};

/// Parses the job spec that the coordinator sent, and checks that this machine can run the job.
///
/// `scratch_directory` is for temporary files. Other agents may use the same directory.
pub type KernelFactoryLoader =
    fn(job_spec: &str, scratch_directory: &Path) -> Result<Box<dyn KernelFactory>>;

/// Creates the kernels of one job. All worker threads of an agent share one factory.
pub trait KernelFactory: Send + Sync {
    /// Creates the kernel for the worker thread `thread_index`.
    fn create_kernel(&self, thread_index: u32) -> Box<dyn Kernel + '_>;
}

/// Runs tasks on one worker thread.
///
/// A kernel may keep state between tasks, but that state must never change a task's output.
pub trait Kernel {
    /// Runs the task of `context.partition()` and writes its bytes to `output`.
    ///
    /// An error of type [`corral_proto::Failure`] is reported to the coordinator unchanged.
    fn run_task(&mut self, context: &mut TaskContext, output: &mut TaskOutput) -> Result<()>;
}

/// The job's inputs and targets that this process accesses without the network.
#[derive(Default)]
pub struct LocalIo {
    /// One entry per input of the job: `None` if the input is remote.
    pub inputs: Vec<Option<Arc<dyn Dataset>>>,
    /// One entry per target of the job: `None` if the target is remote.
    pub targets: Vec<Option<Arc<StagedFile>>>,
}

/// One worker thread's clients for the inputs and targets that are not in [`LocalIo`].
pub(crate) struct RemoteIo {
    pub prefetcher: Prefetcher,
    pub writer: RemoteWriter,
}

/// The partition that a kernel is running, with access to its inputs and targets.
pub struct TaskContext<'a> {
    task: &'a Arc<TaskHandle>,
    partition: &'a Partition,
    /// Maps a nested job's input indices to those of the outermost job. `None` if not nested.
    input_index_map: Option<Vec<u32>>,
    local_io: &'a LocalIo,
    remote_io: Option<&'a mut RemoteIo>,
}

impl<'a> TaskContext<'a> {
    pub(crate) fn new(
        task: &'a Arc<TaskHandle>,
        local_io: &'a LocalIo,
        remote_io: Option<&'a mut RemoteIo>,
    ) -> Self {
        Self {
            task,
            partition: &task.partition,
            input_index_map: None,
            local_io,
            remote_io,
        }
    }

    /// Creates the context for a job nested in this one, such as one recording of a study.
    ///
    /// `partition` is in the nested job's terms. Its input `i` is input `input_index_map[i]` of
    /// the enclosing job, which may be nested itself.
    pub fn create_nested_context<'b>(
        &'b mut self,
        partition: &'b Partition,
        input_index_map: &[u32],
    ) -> TaskContext<'b> {
        let outermost_indices = input_index_map
            .iter()
            .map(|&index| self.resolve_input_index(index))
            .collect();
        TaskContext {
            task: self.task,
            partition,
            input_index_map: Some(outermost_indices),
            local_io: self.local_io,
            remote_io: self.remote_io.as_deref_mut(),
        }
    }

    /// The partition to run.
    pub fn partition(&self) -> &'a Partition {
        self.partition
    }

    /// The task's handle, through which another thread can check for cancellation.
    pub fn task_handle(&self) -> &'a TaskHandle {
        self.task
    }

    /// Fails if the task has been cancelled.
    ///
    /// Every read and write calls this. A kernel that computes for long between them should too.
    pub fn check_cancelled(&self) -> Result<()> {
        self.task.check_cancelled()
    }

    /// Fills `buffer` with `rows` of an input.
    ///
    /// The rows must lie in one of the partition's input ranges, unless the input is shared.
    pub fn read_rows(
        &mut self,
        input_index: u32,
        rows: Range<u64>,
        buffer: &mut [u8],
    ) -> Result<()> {
        self.check_cancelled()?;
        let input_index = self.resolve_input_index(input_index);
        if let Some(dataset) = &self.local_io.inputs[input_index as usize] {
            return dataset.read_rows(rows, buffer);
        }
        let remote_io = self.remote_io.as_mut().with_context(|| {
            format!("input {input_index} is remote, and this agent has no remote connection")
        })?;
        let range = RowRange::new(input_index, rows);
        remote_io.prefetcher.read_rows(self.task, range, buffer)
    }

    /// Writes `bytes` to the byte `ranges` of a target, in order.
    ///
    /// The ranges must lie in one of the partition's target ranges.
    pub fn write_target(
        &mut self,
        target_index: u32,
        ranges: &[Range<u64>],
        bytes: &[u8],
    ) -> Result<()> {
        self.check_cancelled()?;
        if let Some(file) = &self.local_io.targets[target_index as usize] {
            return file.write_ranges(ranges, bytes);
        }
        let remote_io = self.remote_io.as_mut().with_context(|| {
            format!("target {target_index} is remote, and this agent has no remote connection")
        })?;
        remote_io
            .writer
            .write_ranges(self.task, target_index, ranges, bytes)
    }

    /// Reads all of `range`, from an input with `row_bytes` bytes per row.
    pub fn read_range<T: Pod>(&mut self, range: &RowRange, row_bytes: usize) -> Result<Vec<T>> {
        let row_count = (range.end - range.start) as usize;
        let mut values = bytemuck::zeroed_vec(row_count * row_bytes / size_of::<T>());
        let buffer = bytemuck::cast_slice_mut(&mut values);
        self.read_rows(range.input_index, range.rows(), buffer)?;
        Ok(values)
    }

    /// Reads all of `range`, from an input whose rows are bytes, such as a dependency's blob.
    pub fn read_blob<T: Pod>(&mut self, range: &RowRange) -> Result<Vec<T>> {
        self.read_range(range, 1)
    }

    /// Reads `range` in batches of at most `batch_row_count` rows, and calls `process_batch` with
    /// the index of each batch's first row and its values.
    #[inline(always)]
    pub fn for_each_batch<T: Pod>(
        &mut self,
        range: &RowRange,
        row_bytes: usize,
        batch_row_count: u64,
        mut process_batch: impl FnMut(u64, &[T]) -> Result<()>,
    ) -> Result<()> {
        let mut values = Vec::new();
        for start in range.rows().step_by(batch_row_count as usize) {
            let end = range.end.min(start + batch_row_count);
            let value_count = (end - start) as usize * row_bytes / size_of::<T>();
            values.resize(value_count, T::zeroed());
            let buffer = bytemuck::cast_slice_mut(&mut values);
            self.read_rows(range.input_index, start..end, buffer)?;
            process_batch(start, &values)?;
        }
        Ok(())
    }

    /// Whether this process reads the input without the network.
    pub fn is_local_input(&self, input_index: u32) -> bool {
        self.get_local_input(input_index).is_some()
    }

    /// The row count below which reads of the input are dominated by overhead.
    pub fn efficient_row_count(&self, input_index: u32) -> u64 {
        self.get_local_input(input_index)
            .map_or(1, |dataset| dataset.efficient_row_count())
    }

    fn get_local_input(&self, input_index: u32) -> Option<&dyn Dataset> {
        self.local_io.inputs[self.resolve_input_index(input_index) as usize].as_deref()
    }

    /// Converts the kernel's index of an input to the outermost job's.
    fn resolve_input_index(&self, input_index: u32) -> u32 {
        match &self.input_index_map {
            Some(index_map) => index_map[input_index as usize],
            None => input_index,
        }
    }
}

#[cfg(test)]
mod tests {
    use corral_dataset::create_memory_dataset;

    use super::*;
    use crate::test_support::{create_partition, create_task};

    /// Input 0 is remote, and input 1 holds the bytes 0 to 9.
    fn create_local_io() -> LocalIo {
        LocalIo {
            inputs: vec![None, Some(create_memory_dataset((0..10).collect()))],
            targets: Vec::new(),
        }
    }

    #[test]
    fn batches_cover_the_range_in_order() {
        let task = create_task(0);
        let local_io = create_local_io();
        let mut batches = Vec::new();
        TaskContext::new(&task, &local_io, None)
            .for_each_batch(&RowRange::new(1, 2..9), 1, 3, |start, values: &[u8]| {
                batches.push((start, values.to_vec()));
                Ok(())
            })
            .unwrap();
        assert_eq!(
            batches,
            [(2, vec![2, 3, 4]), (5, vec![5, 6, 7]), (8, vec![8])]
        );
    }

    #[test]
    fn nested_context_maps_input_indices() {
        let task = create_task(0);
        let local_io = create_local_io();
        let mut context = TaskContext::new(&task, &local_io, None);
        let partition = create_partition(5);
        let mut nested = context.create_nested_context(&partition, &[1, 0]);
        assert_eq!(nested.partition().id, 5);
        assert_eq!(
            nested.read_blob::<u8>(&RowRange::new(0, 7..10)).unwrap(),
            [7, 8, 9]
        );
        assert!(!nested.is_local_input(1));
        assert!(
            nested
                .create_nested_context(&partition, &[1, 1, 0])
                .is_local_input(2)
        );
        let error = nested.read_blob::<u8>(&RowRange::new(1, 0..1)).unwrap_err();
        assert!(
            error.to_string().starts_with("input 0 is remote"),
            "{error}"
        );
    }

    #[test]
    fn cancelled_task_reads_nothing() {
        let task = create_task(0);
        let local_io = create_local_io();
        task.cancel();
        let mut buffer = [0; 2];
        assert!(
            TaskContext::new(&task, &local_io, None)
                .read_rows(1, 4..6, &mut buffer)
                .is_err()
        );
        assert_eq!(buffer, [0, 0]);
    }
}
