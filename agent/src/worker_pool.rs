//! The worker threads, which take tasks from the queue and run them with the job's kernels.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow};
use corral_proto::coordinator_message::Kind;
use corral_proto::{CoordinatorMessage, Failure, PartitionId, RowRange};
use corral_store::{OutputSpool, Prefetcher, RemoteRoutes, RemoteWriter, TaskHandle, TaskOutput};
use corral_system::process::count_suspension_warnings;

use crate::kernel::RemoteIo;
use crate::result_gate::ResultGate;
use crate::task_queue::TaskQueue;
use crate::{Kernel, KernelFactory, LocalIo, OutputSink, TaskContext};

/// The state that all worker threads of an agent share.
pub struct WorkerContext {
    /// Creates each thread's kernel.
    pub kernel_factory: Box<dyn KernelFactory>,
    /// The inputs and targets that this process accesses directly.
    pub local_io: LocalIo,
    /// The routes to the other inputs and targets. `None` if all are local.
    pub remote_routes: Option<Arc<RemoteRoutes>>,
    /// Allocates the buffers for task outputs.
    pub spool: OutputSpool,
    /// Receives each task's result.
    pub output_sink: Arc<dyn OutputSink>,
}

/// An agent's worker threads. Dropping the pool cancels its tasks and joins its threads.
pub struct WorkerPool {
    pub(crate) task_queue: Arc<TaskQueue>,
    threads: Vec<JoinHandle<()>>,
}

impl WorkerPool {
    /// Starts `thread_count` worker threads, which wait for leases.
    pub fn start(thread_count: u32, context: WorkerContext) -> Result<Self> {
        let task_queue = Arc::new(TaskQueue::new(thread_count));
        let is_separate_agent = context
            .remote_routes
            .as_ref()
            .is_some_and(|routes| routes.coordinator.is_some());
        let mut pool = Self {
            task_queue: task_queue.clone(),
            threads: Vec::new(),
        };
        // The gate is declared after the pool, so it is dropped before the pool joins its thread.
        let (gate, gate_thread) =
            ResultGate::start(task_queue, context.output_sink.clone(), is_separate_agent)?;
        pool.threads.push(gate_thread);
        let context = Arc::new(context);
        for thread_index in 0..thread_count {
            let task_queue = pool.task_queue.clone();
            let context = context.clone();
            let gate = gate.clone();
            let thread = std::thread::Builder::new()
                .name(format!("kernel-{thread_index}"))
                .spawn(move || Worker::new(&context, thread_index).run_tasks(&task_queue, &gate))
                .with_context(|| format!("cannot start {thread_count} threads"))?;
            pool.threads.push(thread);
        }
        Ok(pool)
    }

    /// Returns a function that applies the coordinator's leases and releases to this pool, and
    /// ignores other messages. It never blocks.
    pub fn create_message_handler(&self) -> impl Fn(CoordinatorMessage) + Send + Sync + use<> {
        let task_queue = self.task_queue.clone();
        move |message| match message.kind {
            Some(Kind::Lease(lease)) => task_queue.add_lease(lease),
            Some(Kind::Release(partition)) => task_queue.release_partition(partition),
            _ => {}
        }
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        self.task_queue.close();
        for thread in self.threads.drain(..) {
            _ = thread.join();
        }
    }
}

/// The state of one worker thread.
struct Worker<'a> {
    context: &'a WorkerContext,
    thread_index: u32,
    kernel: Box<dyn Kernel + 'a>,
    remote_io: Option<RemoteIo>,
    /// The partition that this thread most recently took from the queue.
    last_taken_partition: Option<PartitionId>,
}

impl<'a> Worker<'a> {
    fn new(context: &'a WorkerContext, thread_index: u32) -> Self {
        Self {
            context,
            thread_index,
            kernel: context.kernel_factory.create_kernel(thread_index),
            remote_io: context.remote_routes.as_ref().map(|routes| RemoteIo {
                prefetcher: Prefetcher::new(routes.clone()),
                writer: RemoteWriter::new(routes.clone()),
            }),
            last_taken_partition: None,
        }
    }

    /// Runs this thread's tasks in lease order, until `task_queue` is closed.
    fn run_tasks(&mut self, task_queue: &TaskQueue, gate: &ResultGate) {
        let mut backlog = VecDeque::new();
        // New tasks are taken before each one that is run, so that prefetching starts early.
        while let Some(new_tasks) = task_queue.take_tasks(self.thread_index, backlog.is_empty()) {
            for task in new_tasks {
                self.prefetch_inputs(&task);
                self.last_taken_partition = Some(task.partition.id);
                backlog.push_back(task);
            }
            let task = backlog
                .pop_front()
                .expect("take_tasks blocks while the backlog is empty");
            if !task_queue.start_task(&task) {
                self.cancel_transfers(&task);
                continue;
            }
            let warning_count = count_suspension_warnings();
            let result = self.run_attempt(&task).map_err(convert_to_failure);
            if result.is_err() {
                // The kernel stopped part way through, so its state may be inconsistent.
                self.kernel = self.context.kernel_factory.create_kernel(self.thread_index);
            }
            self.cancel_transfers(&task);
            if task_queue.finish_task(&task) {
                gate.submit_result(task, result, warning_count);
            }
        }
    }

    /// Queues the remote rows that `task` will read, except those that the kernel will still hold
    /// from the previous partition.
    fn prefetch_inputs(&mut self, task: &Arc<TaskHandle>) {
        let Some(remote_io) = &mut self.remote_io else {
            return;
        };
        let partition = &task.partition;
        let is_consecutive = self
            .last_taken_partition
            .is_some_and(|id| id + 1 == partition.id);
        for (range_index, &range) in partition.input_ranges.iter().enumerate() {
            let mut start = range.start;
            if range_index == 0 && is_consecutive {
                start = start.saturating_add(partition.overlap_rows);
            }
            let local_input = self.context.local_io.inputs.get(range.input_index as usize);
            if local_input.is_some_and(Option::is_none) {
                remote_io
                    .prefetcher
                    .queue_prefetch(task, RowRange { start, ..range });
            }
        }
    }

    /// Runs the kernel, and waits until its writes to remote targets are complete.
    fn run_attempt(&mut self, task: &Arc<TaskHandle>) -> Result<TaskOutput> {
        let mut task_context =
            TaskContext::new(task, &self.context.local_io, self.remote_io.as_mut());
        let mut output = self.context.spool.create_output();
        let run_kernel = AssertUnwindSafe(|| self.kernel.run_task(&mut task_context, &mut output));
        catch_unwind(run_kernel)
            .unwrap_or_else(|_| Err(anyhow!("the kernel crashed, which is a bug in corral")))?;
        if let Some(remote_io) = &mut self.remote_io {
            remote_io.writer.flush_writes(task)?;
        }
        Ok(output)
    }

    /// Drops any prefetches and writes of `task` that are still in progress.
    fn cancel_transfers(&mut self, task: &Arc<TaskHandle>) {
        if let Some(remote_io) = &mut self.remote_io {
            remote_io.prefetcher.cancel_prefetch(task);
            remote_io.writer.cancel_writes();
        }
    }
}

fn convert_to_failure(error: anyhow::Error) -> Failure {
    error
        .downcast::<Failure>()
        .unwrap_or_else(|error| format!("{error:#}").into())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::sync::mpsc::{self, Receiver, Sender};

    use anyhow::bail;
    use corral_store::TaskResult;

    use super::*;
    use crate::test_support::{FunctionKernel, TIMEOUT, create_lease, wait_for_cancellation};

    const FAILING_PARTITION: PartitionId = 100;
    const PANICKING_PARTITION: PartitionId = 101;
    const BLOCKING_PARTITION: PartitionId = 102;

    /// A partition, and its output or the reason for its failure.
    type Delivery = (PartitionId, Result<Vec<u8>, String>);

    /// Its kernels output their thread's index and the number of tasks that they have started.
    struct CountingFactory;

    impl KernelFactory for CountingFactory {
        fn create_kernel(&self, thread_index: u32) -> Box<dyn Kernel + '_> {
            let mut task_count = 0;
            Box::new(FunctionKernel(
                move |context: &mut TaskContext, output: &mut TaskOutput| {
                    task_count += 1;
                    match context.partition().id {
                        FAILING_PARTITION => bail!("bad input"),
                        PANICKING_PARTITION => panic!("intentional panic"),
                        BLOCKING_PARTITION => wait_for_cancellation(context),
                        _ => Ok(output.write_all(&[thread_index as u8, task_count])?),
                    }
                },
            ))
        }
    }

    impl OutputSink for Sender<Delivery> {
        fn deliver_result(&self, task: Arc<TaskHandle>, result: TaskResult) {
            let result = result.map_err(|failure| failure.reason).map(|output| {
                let mut bytes = Vec::new();
                output
                    .read_chunks(0..output.size_bytes(), |chunk| bytes.write_all(chunk))
                    .unwrap();
                bytes
            });
            _ = self.send((task.partition.id, result));
        }
    }

    fn start_pool(thread_count: u32) -> (WorkerPool, Receiver<Delivery>) {
        let (sender, receiver) = mpsc::channel();
        let context = WorkerContext {
            kernel_factory: Box::new(CountingFactory),
            local_io: LocalIo::default(),
            remote_routes: None,
            spool: OutputSpool::new(std::env::temp_dir()),
            output_sink: Arc::new(sender),
        };
        (WorkerPool::start(thread_count, context).unwrap(), receiver)
    }

    fn receive_delivery(receiver: &Receiver<Delivery>) -> Delivery {
        receiver
            .recv_timeout(TIMEOUT)
            .expect("timed out waiting for a task result")
    }

    #[test]
    fn lease_runs_in_order_on_the_kernel_of_its_thread() {
        let (pool, receiver) = start_pool(2);
        pool.create_message_handler()(Kind::Lease(create_lease(1, &[8, 3])).into());
        assert_eq!(receive_delivery(&receiver), (8, Ok(vec![1, 1])));
        assert_eq!(receive_delivery(&receiver), (3, Ok(vec![1, 2])));
    }

    #[test]
    fn error_or_panic_is_reported_and_replaces_the_kernel() {
        let (pool, receiver) = start_pool(1);
        let handle_message = pool.create_message_handler();
        for (partition, reason) in [
            (FAILING_PARTITION, "bad input"),
            (
                PANICKING_PARTITION,
                "the kernel crashed, which is a bug in corral",
            ),
        ] {
            handle_message(Kind::Lease(create_lease(0, &[partition, 0])).into());
            assert_eq!(
                receive_delivery(&receiver),
                (partition, Err(reason.to_owned()))
            );
            assert_eq!(receive_delivery(&receiver), (0, Ok(vec![0, 1])));
        }
    }

    #[test]
    fn released_task_is_stopped_and_delivers_nothing() {
        let (pool, receiver) = start_pool(1);
        let handle_message = pool.create_message_handler();
        handle_message(Kind::Lease(create_lease(0, &[BLOCKING_PARTITION, 0])).into());
        handle_message(Kind::Release(BLOCKING_PARTITION).into());
        assert_eq!(receive_delivery(&receiver), (0, Ok(vec![0, 1])));
        drop(pool);
        assert_eq!(receiver.try_recv().ok(), None);
    }
}
