//! Task results that the coordinator has not yet acknowledged.
//!
//! They outlive a session, so that finished work survives a broken connection or a restart of the
//! coordinator. The coordinator acknowledges a result by releasing its partition, which cancels
//! the task's handle.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use corral_proto::{MAX_UNACKNOWLEDGED, OutputChunk};
use corral_store::{StoreConnection, TaskHandle, TaskOutput, TaskResult, upload_result};
use parking_lot::{Condvar, Mutex};
use tokio::sync::{Notify, mpsc};

use crate::OutputSink;

/// Worker threads block while this many bytes are unacknowledged.
const MAX_UNACKNOWLEDGED_BYTES: u64 = 16 << 20;
/// How often a blocked worker thread checks whether its task was cancelled.
const CANCELLATION_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long a failure is held back. A batch system that evicts a job also signals the programs
/// that its tasks run. The delay lets the agent's own signal arrive, so that the termination of
/// those programs is not reported as a failure.
const FAILURE_DELAY: Duration = Duration::from_millis(50);

/// A bounded queue of results between the worker threads and the upload stream.
pub struct Outbox {
    state: Mutex<OutboxState>,
    /// Wakes worker threads when an entry is removed.
    entry_removed: Condvar,
    /// Wakes the uploader when an entry is added.
    entry_added: Notify,
    store_connections: Vec<Arc<StoreConnection>>,
}

#[derive(Default)]
struct OutboxState {
    entries: VecDeque<OutboxEntry>,
    /// How many entries, from the front, the current session has sent.
    sent_count: usize,
    /// The total size of `entries`.
    size_bytes: u64,
}

#[derive(Clone)]
struct OutboxEntry {
    task: Arc<TaskHandle>,
    result: Arc<TaskResult>,
}

impl Outbox {
    /// Creates an empty outbox. Its uploads also report the traffic on `store_connections`.
    pub fn new(store_connections: Vec<Arc<StoreConnection>>) -> Self {
        Self {
            state: Mutex::default(),
            entry_removed: Condvar::new(),
            entry_added: Notify::new(),
            store_connections,
        }
    }

    /// Removes acknowledged results from the front of the queue. The coordinator acknowledges in
    /// nearly the order of upload, so no result stays for long behind an unacknowledged one.
    pub fn remove_acknowledged(&self) {
        let mut state = self.state.lock();
        while let Some(entry) = state
            .entries
            .pop_front_if(|entry| entry.task.is_cancelled())
        {
            state.sent_count = state.sent_count.saturating_sub(1);
            state.size_bytes -= get_size_bytes(&entry.result);
            self.entry_removed.notify_all();
        }
    }

    /// Uploads every queued result, and then each new one, until `stream` breaks.
    pub async fn upload_results(&self, stream: mpsc::Sender<OutputChunk>) -> Result<!> {
        let codec = Arc::default();
        self.state.lock().sent_count = 0;
        loop {
            match self.take_next_unsent() {
                Some(OutboxEntry { task, result }) => {
                    upload_result(&task, result, &codec, &stream, &self.store_connections).await?;
                }
                None => self.entry_added.notified().await,
            }
        }
    }

    fn take_next_unsent(&self) -> Option<OutboxEntry> {
        let mut state = self.state.lock();
        let entry = state.entries.get(state.sent_count).cloned()?;
        state.sent_count += 1;
        Some(entry)
    }
}

impl OutputSink for Outbox {
    fn deliver_result(&self, task: Arc<TaskHandle>, result: TaskResult) {
        if result.is_err() {
            std::thread::sleep(FAILURE_DELAY);
        }
        while !task.is_cancelled() {
            let mut state = self.state.lock();
            self.entry_removed.wait_while_for(
                &mut state,
                |state| state.is_full(),
                CANCELLATION_POLL_INTERVAL,
            );
            if !state.is_full() {
                state.size_bytes += get_size_bytes(&result);
                let result = Arc::new(result);
                state.entries.push_back(OutboxEntry { task, result });
                self.entry_added.notify_one();
                return;
            }
            drop(state);
            self.remove_acknowledged();
        }
    }
}

impl OutboxState {
    fn is_full(&self) -> bool {
        self.entries.len() >= MAX_UNACKNOWLEDGED || self.size_bytes >= MAX_UNACKNOWLEDGED_BYTES
    }
}

fn get_size_bytes(result: &TaskResult) -> u64 {
    result.as_ref().map_or(0, TaskOutput::size_bytes)
}

#[cfg(test)]
mod tests {
    use corral_proto::PartitionId;
    use corral_store::OutputSpool;

    use super::*;
    use crate::test_support::{TIMEOUT, create_task};

    fn deliver_empty_output(outbox: &Outbox, partition: PartitionId) -> Arc<TaskHandle> {
        let task = create_task(partition);
        let output = OutputSpool::new(std::env::temp_dir()).create_output();
        outbox.deliver_result(task.clone(), Ok(output));
        task
    }

    /// Runs a session until it has uploaded `count` results. Returns their partitions.
    async fn run_upload_session(outbox: &Outbox, count: usize) -> Vec<PartitionId> {
        let (sender, mut receiver) = mpsc::channel::<OutputChunk>(1);
        let receive_partitions = async {
            let mut partitions = Vec::new();
            while partitions.len() < count {
                partitions.push(receiver.recv().await.unwrap().partition);
            }
            partitions
        };
        tokio::select! {
            Err(error) = outbox.upload_results(sender) => panic!("{error}"),
            partitions = receive_partitions => partitions,
            () = tokio::time::sleep(TIMEOUT) => panic!("timed out waiting for {count} uploads"),
        }
    }

    #[tokio::test]
    async fn new_session_uploads_only_unacknowledged_results_again() {
        let outbox = Outbox::new(Vec::new());
        let tasks = [4, 5, 6].map(|partition| deliver_empty_output(&outbox, partition));
        assert_eq!(run_upload_session(&outbox, 3).await, [4, 5, 6]);
        tasks[0].cancel();
        outbox.remove_acknowledged();
        assert_eq!(run_upload_session(&outbox, 2).await, [5, 6]);
    }

    #[test]
    fn full_outbox_blocks_delivery_until_a_result_is_acknowledged() {
        let outbox = Arc::new(Outbox::new(Vec::new()));
        let tasks: Vec<_> = (0..MAX_UNACKNOWLEDGED as u64)
            .map(|partition| deliver_empty_output(&outbox, partition))
            .collect();
        let (sender, receiver) = std::sync::mpsc::channel();
        std::thread::spawn({
            let outbox = outbox.clone();
            move || sender.send(deliver_empty_output(&outbox, 1000).partition.id)
        });
        assert_eq!(
            receiver.recv_timeout(2 * CANCELLATION_POLL_INTERVAL).ok(),
            None
        );

        tasks[0].cancel();
        outbox.remove_acknowledged();
        assert_eq!(
            receiver.recv_timeout(TIMEOUT),
            Ok(1000),
            "waiting for the blocked delivery"
        );
    }
}
