//! The loop that drives a coordinator until it stops, and the run's final status.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use corral_common::{RunState, format_count};

use crate::coordinator::StopReason;
use crate::journal::{JournalEntry, read_journal};
use crate::scheduler::RunOutcome;
use crate::{Coordinator, RunStatus};

const TICK_INTERVAL: Duration = Duration::from_millis(20);
const STATUS_INTERVAL: Duration = Duration::from_millis(200);

/// Proof that a run has stopped leasing and committing, which is needed to finish it.
pub struct StoppedRun(pub(super) StopReason);

impl Coordinator {
    /// Ticks until the run stops or `interrupt` is set. Calls `on_tick` every [`TICK_INTERVAL`] and
    /// `on_status` every [`STATUS_INTERVAL`]. An error from `on_tick` aborts the run.
    pub(super) fn run_event_loop(
        &self,
        interrupt: &AtomicBool,
        mut on_status: impl FnMut(&RunStatus),
        mut on_tick: impl FnMut() -> Result<()>,
    ) -> StoppedRun {
        let mut next_status_time = Instant::now();
        loop {
            if interrupt.load(Ordering::Relaxed) {
                self.request_stop(StopReason::Interrupted);
            }
            if let Err(error) = self.handle_tick() {
                self.stop_with_error(error);
            }
            if let Some(reason) = self.wait_for_stop(TICK_INTERVAL) {
                return StoppedRun(reason);
            }
            if let Err(error) = on_tick() {
                self.stop_with_error(error);
            }
            if Instant::now() >= next_status_time {
                self.agents.prune_disconnected();
                on_status(&self.get_status());
                next_status_time = Instant::now() + STATUS_INTERVAL;
            }
        }
    }

    /// Returns the final status. If every partition is committed, it first calls `write_results`
    /// with their journal entries.
    pub(super) fn finalize_run(
        &self,
        reason: StopReason,
        write_results: impl FnOnce(Vec<JournalEntry>) -> Result<()>,
    ) -> RunStatus {
        let mut status = self.get_status();
        let failed = format_count(status.partitions.failed, "partition");
        let total = status.partitions.total;
        let result = match reason {
            StopReason::Completed(RunOutcome::Done) => self
                .read_all_entries(total)
                .and_then(write_results)
                .and(Ok(RunState::Done)),
            StopReason::Completed(RunOutcome::Failed) => Err(anyhow!("{failed} of {total} failed")),
            StopReason::Completed(RunOutcome::FailedFast) => Err(anyhow!(
                "the first {failed} all failed with the same error, so the rest were not tried"
            )),
            StopReason::Aborted(error) => Err(error),
            StopReason::Cancelled => Ok(RunState::Cancelled),
            StopReason::Interrupted => Ok(RunState::Interrupted),
        };
        match result {
            Ok(state) => status.state = state,
            Err(error) => {
                status.state = RunState::Failed;
                status.error = Some(format!("{error:#}"));
            }
        }
        // Writing the results takes time, and may transfer data to stores.
        let latest_status = self.get_status();
        status.elapsed_seconds = latest_status.elapsed_seconds;
        status.links = latest_status.links;

        status.partitions.leased = 0;
        status.remaining_seconds = None;
        status.running.clear();
        status.unschedulable_reasons.clear();
        status
    }

    /// Reads the journal entry of every partition.
    fn read_all_entries(&self, partition_count: u64) -> Result<Vec<JournalEntry>> {
        let mut entries = read_journal(self.journal.path())?;
        entries.truncate(partition_count as usize);
        let entries: Vec<_> = entries.into_iter().flatten().collect();
        ensure!(
            entries.len() as u64 == partition_count,
            "the journal was damaged during the run: it has {} of {partition_count} partitions\n  \
             help: resume the run to compute the others again",
            entries.len()
        );
        Ok(entries)
    }
}
