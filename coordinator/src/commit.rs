//! Receives task results from agents, and commits each partition exactly once.

use std::sync::atomic::Ordering;

use anyhow::Result;
use corral_proto::{AgentId, Failure, PartitionId, Traffic, sanitize_text};
use corral_store::{OutputReceiver, OutputSpool, TaskOutput, TaskResult};

use crate::Coordinator;
use crate::coordinator::{CommitState, MAX_REASON_CHARS, PARTITION_LOCK_COUNT};
use crate::journal::JournalEntry;
use crate::output_storage::{Blob, OutputRanges};
use crate::scheduler::Commit;

/// The number of characters that are kept of a failed attempt's standard error.
const MAX_STDERR_CHARS: usize = 4096;

impl OutputReceiver for Coordinator {
    fn spool(&self) -> OutputSpool {
        self.spool.clone()
    }

    fn max_output_bytes(&self, agent: AgentId, partition: PartitionId) -> Option<u64> {
        if !self.scheduler.lock().is_leased_to(agent, partition) {
            return None;
        }
        let range_bytes = self.job.locate_output(partition).size_bytes();
        Some(range_bytes.saturating_add(self.plan.max_blob_bytes))
    }

    fn deliver_result(&self, agent: AgentId, partition: PartitionId, result: TaskResult) {
        let handled = match result {
            Ok(output) => self.handle_output(agent, partition, &output),
            Err(failure) => self.handle_failure(agent, partition, failure),
        };
        if let Err(error) = handled {
            self.stop_with_error(error);
        }
    }

    fn deliver_late_result(&self, agent: AgentId, partition: PartitionId, checksum: u64) {
        self.apply_invalidating_event(|scheduler, now| {
            // The partition may have been leased to the agent again, with that result still to come.
            if !scheduler.needs_result(agent, partition) {
                scheduler.compare_result(partition, Commit { agent, checksum }, now);
            }
        });
    }

    fn record_traffic(&self, agent: AgentId, traffic: Traffic) {
        let stores = self.plan.stores.connected_clients();
        if stores.iter().any(|store| store.name() == traffic.site) {
            let agent_site = self.agents.get_site(agent);
            self.traffic
                .lock()
                .add_agent_traffic(agent_site.as_deref(), &traffic);
        }
    }

    fn abort_run(&self, error: anyhow::Error) {
        self.stop_with_error(error);
    }
}

impl Coordinator {
    /// Returns the blobs of a live job's partitions, from `start` to the first uncommitted one.
    pub(crate) fn list_consecutive_blobs(&self, start: PartitionId) -> Vec<Blob> {
        let scheduler = self.scheduler.lock();
        (start..)
            .take_while(|&partition| scheduler.is_committed(partition))
            .map(|partition| self.blobs.lock()[partition as usize])
            .collect()
    }

    /// Stores and commits the first output of a partition. A later one is only compared with it.
    fn handle_output(
        &self,
        agent: AgentId,
        partition: PartitionId,
        output: &TaskOutput,
    ) -> Result<()> {
        let commit = Commit {
            agent,
            checksum: output.checksum(),
        };
        if !self.scheduler.lock().needs_result(agent, partition) {
            self.deliver_late_result(agent, partition, commit.checksum);
            return Ok(());
        }
        let ranges = self.job.locate_output(partition);
        if output.size_bytes() < ranges.size_bytes() {
            let reason = format!(
                "the result is too short: it has {} bytes, and must have at least {}",
                output.size_bytes(),
                ranges.size_bytes()
            );
            return self.handle_failure(agent, partition, reason.into());
        }

        // A blob can be large, so it is appended outside the locks. If another attempt commits
        // first, that only wastes space in the pack file.
        let blob = self.storage.append_blob(output, &ranges)?;
        if !self.commit_output(partition, output, &ranges, JournalEntry { commit, blob })? {
            self.deliver_late_result(agent, partition, commit.checksum);
        }
        Ok(())
    }

    /// Writes `output` to its `ranges` and commits it, concurrently with other partitions. Returns
    /// false, and writes nothing, if it is no longer needed.
    fn commit_output(
        &self,
        partition: PartitionId,
        output: &TaskOutput,
        ranges: &OutputRanges,
        entry: JournalEntry,
    ) -> Result<bool> {
        let agent = entry.commit.agent;
        let _partition_lock =
            self.partition_locks[partition as usize % PARTITION_LOCK_COUNT].lock();
        let commit_state = self.commit_state.read();
        if *commit_state == CommitState::Closed
            || !self.scheduler.lock().needs_result(agent, partition)
        {
            return Ok(false);
        }
        self.storage.write_ranges(output, ranges)?;
        self.journal.append_commit(partition, entry)?;
        self.record_blob(partition, entry.blob);
        self.counters.commit_count.fetch_add(1, Ordering::Relaxed);
        self.agents
            .update_status(agent, |status| status.partitions_done += 1);
        self.apply_event(|scheduler, now| scheduler.commit_result(partition, entry.commit, now));
        Ok(true)
    }

    /// Records the location of `blob`, if it will be read before the run ends.
    fn record_blob(&self, partition: PartitionId, blob: Blob) {
        let index = partition as usize;
        let mut blobs = self.blobs.lock();
        if self.plan.is_live && blobs.len() <= index {
            blobs.resize(index + 1, Blob::default());
        }
        if let Some(entry) = blobs.get_mut(index) {
            *entry = blob;
        }
    }

    fn handle_failure(
        &self,
        agent: AgentId,
        partition: PartitionId,
        failure: Failure,
    ) -> Result<()> {
        // If an input has changed, that is the cause, and every retry would fail too.
        self.plan.check_inputs_unchanged()?;
        let failure = Failure {
            reason: sanitize_text(&failure.reason, MAX_REASON_CHARS),
            stderr: sanitize_text(&failure.stderr, MAX_STDERR_CHARS),
        };
        tracing::debug!(
            "partition {partition} failed on {}: {failure}",
            self.agents.get_host(agent)
        );
        self.apply_invalidating_event(|scheduler, now| {
            scheduler.fail_attempt(agent, partition, failure, now);
        });
        Ok(())
    }
}
