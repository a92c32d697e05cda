//! The failures recorded for each partition and for the current stage.

use std::time::Duration;

use corral_proto::{AgentId, Failure};

/// A run fails fast once this many partitions have failed for the same reason and none succeeded.
const FAIL_FAST_PARTITION_COUNT: u32 = 10;

/// The unsuccessful attempts at one partition.
#[derive(Default)]
pub struct FailureHistory {
    /// The agent of each attempt that reported a failure.
    pub failed_agents: Vec<AgentId>,
    pub last_failure: Failure,
    /// The agents that were lost while they were running the partition.
    pub losses: Vec<AgentLoss>,
}

pub struct AgentLoss {
    pub agent: AgentId,
    /// How long the agent had been running the partition.
    pub run_time: Duration,
}

impl FailureHistory {
    /// The number of unsuccessful attempts.
    pub fn attempt_count(&self) -> usize {
        self.failed_agents.len() + self.losses.len()
    }
}

/// Totals for the current stage.
#[derive(Default)]
pub struct StageFailureStats {
    /// The reason that the stage's first failure gave.
    first_reason: Option<String>,
    /// The number of distinct partitions that have had a failure.
    failed_partition_count: u32,
    /// Whether a partition has succeeded, or has failed for another reason than `first_reason`.
    has_mixed_results: bool,
    /// The number of attempts that ended with the loss of their agent.
    pub loss_count: usize,
}

impl StageFailureStats {
    pub fn record_failure(&mut self, reason: &str, is_first_for_partition: bool) {
        let first_reason = self.first_reason.get_or_insert_with(|| reason.to_owned());
        self.has_mixed_results |= first_reason != reason;
        self.failed_partition_count += u32::from(is_first_for_partition);
    }

    pub fn record_success(&mut self) {
        self.has_mixed_results = true;
    }

    /// Whether the remaining partitions would very probably fail for the same reason.
    pub fn should_fail_fast(&self) -> bool {
        !self.has_mixed_results && self.failed_partition_count >= FAIL_FAST_PARTITION_COUNT
    }
}
