//! The partitions that are leased to an agent, from their arrival until their release.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use corral_proto::{HeldPartition, Lease, PartitionId};
use corral_store::TaskHandle;
use parking_lot::{Condvar, Mutex};

/// A task is started only if this multiple of the longest task so far fits before the deadline.
const DURATION_SAFETY_FACTOR: f64 = 1.25;

/// Passes leased tasks to worker threads, and tracks the state of each task.
///
/// A task that is removed from the queue is cancelled, which stops its kernel at the next check.
pub struct TaskQueue {
    state: Mutex<QueueState>,
    /// One per worker thread. Notified when the thread has new tasks or the queue is closed.
    condvars: Vec<Condvar>,
}

struct QueueState {
    /// Every task that has been leased and not released.
    entries: HashMap<PartitionId, TaskEntry>,
    /// For each worker thread, the tasks that it has not yet taken.
    thread_queues: Vec<VecDeque<Arc<TaskHandle>>>,
    is_closed: bool,
    /// When the agent must have exited.
    deadline: Option<Instant>,
    max_task_duration: Duration,
    /// The longest time between the end of a task and the delivery of its result.
    max_result_delay: Duration,
    last_release_time: Instant,
}

struct TaskEntry {
    task: Arc<TaskHandle>,
    thread_index: u32,
    state: TaskState,
}

#[derive(Clone, Copy)]
enum TaskState {
    Waiting,
    Running { start_time: Instant },
    Finished { start_time: Instant },
}

impl TaskQueue {
    /// Creates an empty queue for `thread_count` worker threads.
    pub fn new(thread_count: u32) -> Self {
        let state = QueueState {
            entries: HashMap::new(),
            thread_queues: vec![VecDeque::new(); thread_count as usize],
            is_closed: false,
            deadline: None,
            max_task_duration: Duration::ZERO,
            max_result_delay: Duration::ZERO,
            last_release_time: Instant::now(),
        };
        Self {
            state: Mutex::new(state),
            condvars: (0..thread_count).map(|_| Condvar::new()).collect(),
        }
    }

    /// Queues the partitions of `lease` for its thread, and cancels any previous task for the same
    /// partition. A lease for a thread that does not exist is ignored.
    pub fn add_lease(&self, lease: Lease) {
        let thread_index = lease.thread_index;
        let Some(condvar) = self.condvars.get(thread_index as usize) else {
            return;
        };
        let mut state = self.state.lock();
        if state.is_closed {
            return;
        }
        for partition in lease.partitions {
            let partition_id = partition.id;
            let task = Arc::new(TaskHandle::new(partition));
            state.thread_queues[thread_index as usize].push_back(task.clone());
            let entry = TaskEntry {
                task,
                thread_index,
                state: TaskState::Waiting,
            };
            if let Some(previous_entry) = state.entries.insert(partition_id, entry) {
                previous_entry.task.cancel();
            }
        }
        condvar.notify_one();
    }

    /// Cancels and removes the task for `partition`, whatever its state.
    pub fn release_partition(&self, partition: PartitionId) {
        let mut state = self.state.lock();
        if let Some(entry) = state.entries.remove(&partition) {
            entry.task.cancel();
        }
        state.last_release_time = Instant::now();
    }

    /// From now on, starts no task that might run past `deadline`.
    pub fn set_deadline(&self, deadline: Option<Instant>) {
        self.state.lock().deadline = deadline;
    }

    /// From now on, starts no task whose result would miss the deadline if it were `delay` late.
    pub fn record_result_delay(&self, delay: Duration) {
        let mut state = self.state.lock();
        state.max_result_delay = state.max_result_delay.max(delay);
    }

    /// Whether the deadline is too near to start another task. Once true, it stays true.
    pub fn is_draining(&self) -> bool {
        self.state.lock().is_draining(Instant::now())
    }

    /// How long the queue has been empty.
    pub fn idle_duration(&self) -> Duration {
        let state = self.state.lock();
        if state.entries.is_empty() {
            state.last_release_time.elapsed()
        } else {
            Duration::ZERO
        }
    }

    /// Cancels the waiting tasks, and the running ones too unless `keep_running` is true. Called
    /// when a session ends, because the coordinator then leases its partitions to other agents.
    pub fn cancel_unfinished(&self, keep_running: bool) {
        self.state.lock().entries.retain(|_, entry| {
            let should_keep = match entry.state {
                TaskState::Waiting => false,
                TaskState::Running { .. } => keep_running,
                TaskState::Finished { .. } => true,
            };
            if !should_keep {
                entry.task.cancel();
            }
            should_keep
        });
    }

    /// Lists the running and finished partitions, in the order in which they started.
    pub fn list_started(&self) -> Vec<HeldPartition> {
        let mut started = Vec::new();
        for (&partition, entry) in &self.state.lock().entries {
            if let TaskState::Running { start_time } | TaskState::Finished { start_time } =
                entry.state
            {
                let thread_index = entry.thread_index;
                started.push((
                    start_time,
                    HeldPartition {
                        thread_index,
                        partition,
                    },
                ));
            }
        }
        started.sort_unstable_by_key(|(start_time, held)| (*start_time, held.partition));
        started.into_iter().map(|(_, held)| held).collect()
    }

    /// Cancels all tasks and wakes each worker thread; `take_tasks` then returns `None`.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        for (_, entry) in state.entries.drain() {
            entry.task.cancel();
        }
        for condvar in &self.condvars {
            condvar.notify_one();
        }
    }

    /// Takes the new tasks of a worker thread. If `should_block`, waits until there is one.
    /// Returns `None` once the queue is closed.
    pub fn take_tasks(
        &self,
        thread_index: u32,
        should_block: bool,
    ) -> Option<VecDeque<Arc<TaskHandle>>> {
        let thread_index = thread_index as usize;
        let mut state = self.state.lock();
        while should_block && !state.is_closed && state.thread_queues[thread_index].is_empty() {
            self.condvars[thread_index].wait(&mut state);
        }
        if state.is_closed {
            return None;
        }
        Some(std::mem::take(&mut state.thread_queues[thread_index]))
    }

    /// Marks `task` as running. Returns false if it was cancelled or the queue is draining.
    pub fn start_task(&self, task: &TaskHandle) -> bool {
        let mut state = self.state.lock();
        let now = Instant::now();
        if task.is_cancelled() || state.is_draining(now) {
            return false;
        }
        let Some(entry) = state.entries.get_mut(&task.partition.id) else {
            return false;
        };
        entry.state = TaskState::Running { start_time: now };
        true
    }

    /// Marks a running `task` as finished. Returns false if it was cancelled.
    pub fn finish_task(&self, task: &TaskHandle) -> bool {
        let state = &mut *self.state.lock();
        if task.is_cancelled() {
            return false;
        }
        let Some(entry) = state.entries.get_mut(&task.partition.id) else {
            return false;
        };
        if let TaskState::Running { start_time } = entry.state {
            entry.state = TaskState::Finished { start_time };
            state.max_task_duration = state.max_task_duration.max(start_time.elapsed());
        }
        true
    }

    /// Queues a finished `task` for another attempt on its thread, unless it was cancelled.
    pub fn restart_task(&self, task: Arc<TaskHandle>) {
        let state = &mut *self.state.lock();
        if task.is_cancelled() {
            return;
        }
        let Some(entry) = state.entries.get_mut(&task.partition.id) else {
            return;
        };
        entry.state = TaskState::Waiting;
        let thread_index = entry.thread_index as usize;
        state.thread_queues[thread_index].push_back(task);
        self.condvars[thread_index].notify_one();
    }
}

impl QueueState {
    fn is_draining(&self, now: Instant) -> bool {
        let required_time =
            (self.max_task_duration + self.max_result_delay).mul_f64(DURATION_SAFETY_FACTOR);
        self.deadline
            .is_some_and(|deadline| now + required_time >= deadline)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::create_lease;

    fn take_ids(queue: &TaskQueue, thread_index: u32) -> Vec<PartitionId> {
        let tasks = queue.take_tasks(thread_index, false).unwrap();
        tasks.iter().map(|task| task.partition.id).collect()
    }

    fn list_started_ids(queue: &TaskQueue) -> Vec<PartitionId> {
        queue
            .list_started()
            .iter()
            .map(|held| held.partition)
            .collect()
    }

    /// Returns a queue whose partitions 0, 1 and 2 are finished, running and waiting.
    fn create_busy_queue() -> (TaskQueue, VecDeque<Arc<TaskHandle>>) {
        let queue = TaskQueue::new(1);
        queue.add_lease(create_lease(0, &[0, 1, 2]));
        let tasks = queue.take_tasks(0, false).unwrap();
        assert!(queue.start_task(&tasks[0]));
        assert!(queue.finish_task(&tasks[0]));
        assert!(queue.start_task(&tasks[1]));
        (queue, tasks)
    }

    fn list_cancelled(tasks: &VecDeque<Arc<TaskHandle>>) -> Vec<bool> {
        tasks.iter().map(|task| task.is_cancelled()).collect()
    }

    #[test]
    fn each_thread_takes_its_own_tasks_once_in_lease_order() {
        let queue = TaskQueue::new(2);
        queue.add_lease(create_lease(1, &[7, 3]));
        queue.add_lease(create_lease(0, &[5]));
        queue.add_lease(create_lease(2, &[9]));
        assert_eq!(take_ids(&queue, 1), [7, 3]);
        assert_eq!(take_ids(&queue, 0), [5]);
        assert_eq!(take_ids(&queue, 1), [0; 0]);
    }

    #[test]
    fn second_lease_of_a_partition_cancels_the_first_task() {
        let (queue, tasks) = create_busy_queue();
        queue.add_lease(create_lease(0, &[1]));
        assert_eq!(list_cancelled(&tasks), [false, true, false]);
        assert!(!queue.finish_task(&tasks[1]));
        assert_eq!(list_started_ids(&queue), [0]);
    }

    #[test]
    fn disconnection_keeps_finished_tasks_and_optionally_running_ones() {
        let (queue, tasks) = create_busy_queue();
        queue.cancel_unfinished(true);
        assert_eq!(list_cancelled(&tasks), [false, false, true]);
        assert_eq!(list_started_ids(&queue), [0, 1]);
        queue.cancel_unfinished(false);
        assert_eq!(list_cancelled(&tasks), [false, true, true]);
        assert_eq!(list_started_ids(&queue), [0]);
    }

    #[test]
    fn draining_queue_finishes_running_tasks_but_starts_none() {
        let (queue, tasks) = create_busy_queue();
        queue.set_deadline(Some(Instant::now()));
        assert!(queue.is_draining());
        assert!(queue.finish_task(&tasks[1]));
        assert!(!queue.start_task(&tasks[2]));
        assert_eq!(list_started_ids(&queue), [0, 1]);
    }

    #[test]
    fn queue_is_idle_only_after_every_partition_is_released() {
        let (queue, tasks) = create_busy_queue();
        for partition in 0..3 {
            assert_eq!(queue.idle_duration(), Duration::ZERO);
            queue.release_partition(partition);
        }
        assert_eq!(list_cancelled(&tasks), [true; 3]);
        std::thread::sleep(Duration::from_millis(2));
        assert!(queue.idle_duration() >= Duration::from_millis(2));
    }

    #[test]
    fn closed_queue_cancels_its_tasks_and_accepts_no_lease() {
        let (queue, tasks) = create_busy_queue();
        queue.close();
        queue.add_lease(create_lease(0, &[3]));
        assert_eq!(list_cancelled(&tasks), [true; 3]);
        assert!(queue.take_tasks(0, true).is_none());
    }
}
