//! Detects a machine that computes wrong results, by comparing checksums.
//!
//! Each result of a partition is a vote for its checksum. The first checksum with two votes is
//! accepted, and every agent that voted for another is faulty.

use std::time::Instant;

use corral_proto::{AgentId, PartitionId};

use super::{Commit, Scheduler, SchedulerAction};

/// The run is aborted if this many results of one partition all differ.
const MAX_VOTES: usize = 5;
/// The fractional parts of its multiples are spread evenly over any range of partition ids.
const INVERSE_GOLDEN_RATIO: f64 = 0.618_033_988_749_895;

impl Scheduler {
    /// Starts verifying the committed `partition` if it is in the sampled fraction. An agent's
    /// first commit is always sampled, so that every agent is checked.
    pub(super) fn sample_for_verification(
        &mut self,
        partition: PartitionId,
        is_first_commit: bool,
        now: Instant,
    ) {
        let fraction = self.policy.verify_fraction;
        let sample = (partition as f64 * INVERSE_GOLDEN_RATIO).fract();
        if sample < fraction || (is_first_commit && fraction > 0.0) {
            let votes = Vec::from_iter(self.commits[partition as usize]);
            self.verifications.insert(partition, votes);
            self.requeue_partition(partition, now);
        }
    }

    /// Whether `agent` may compute the next vote on `partition`.
    ///
    /// Any agent that has not voted may, and the local agent may if there is no such agent. A tie
    /// is broken by the local agent, since two remote agents may share one faulty machine.
    pub(super) fn may_verify(&self, agent: AgentId, partition: PartitionId) -> bool {
        let votes = &self.verifications[&partition];
        let has_voted = |agent: AgentId| votes.iter().any(|vote| vote.agent == agent);
        if votes.len() > 1 && !has_voted(AgentId::LOCAL) {
            return agent == AgentId::LOCAL;
        }
        let is_eligible =
            |agent: &AgentId| self.agents[agent].may_start(partition) && !has_voted(*agent);
        is_eligible(&agent) || (agent == AgentId::LOCAL && !self.agents.keys().any(is_eligible))
    }

    /// Compares `vote` with the previous results of a committed partition.
    pub(super) fn record_vote(&mut self, partition: PartitionId, vote: Commit, now: Instant) {
        if !self.policy.is_reproducible || !self.current_stage().partitions.contains(&partition) {
            return;
        }
        let Some(commit) = self.commits[partition as usize] else {
            return;
        };
        let mut votes = self
            .verifications
            .get(&partition)
            .cloned()
            .unwrap_or_else(|| vec![commit]);
        let has_voted = votes.iter().any(|previous| previous.agent == vote.agent);
        if has_voted && vote.agent != AgentId::LOCAL {
            return;
        }
        if votes
            .iter()
            .any(|previous| previous.checksum == vote.checksum)
        {
            self.verifications.remove(&partition);
            self.withdraw_partition(partition, now);
            for wrong_vote in votes
                .iter()
                .filter(|previous| previous.checksum != vote.checksum)
            {
                self.invalidate_agent_results(wrong_vote.agent, now);
            }
        } else if votes.len() + 1 < MAX_VOTES {
            votes.push(vote);
            self.verifications.insert(partition, votes);
        } else {
            self.invalidate_partition(partition, now);
            self.actions.push(SchedulerAction::Abort(format!(
                "partition {partition} was computed {MAX_VOTES} times, and no two results agree\n  \
                 help: --verify needs work whose results are the same every time"
            )));
        }
    }

    /// Quarantines a faulty agent, or aborts the run if it is the local one, and discards every
    /// result that it committed.
    fn invalidate_agent_results(&mut self, agent: AgentId, now: Instant) {
        if agent == AgentId::LOCAL {
            self.actions.push(SchedulerAction::Abort(
                "this machine gave a result that two other attempts contradict\n  \
                 help: test its memory, and resume with --local 0"
                    .to_owned(),
            ));
        } else {
            self.quarantine_agent(agent, "it gave a wrong result", now);
        }
        for partition in 0..self.partition_count() {
            if self.commits[partition as usize].is_some_and(|commit| commit.agent == agent) {
                self.invalidate_partition(partition, now);
            }
        }
    }
}
