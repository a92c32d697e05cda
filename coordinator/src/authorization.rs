//! Limits each agent's reads and writes to the ranges in the partitions that it holds.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use corral_dataset::Dataset;
use corral_proto::{
    AccessGrant, AgentId, DeltaLayout, Partition, PartitionId, ReadRequest, RowRange,
    WriteTargetRequest,
};
use corral_store::{Authorizer, RemoteHandle, StagedFile};
use tonic::Status;

use crate::Coordinator;

impl Coordinator {
    /// Signs a grant for each input range and target range of `partition` that is at a store.
    pub(crate) fn sign_grants(&self, partition: &Partition) -> Vec<AccessGrant> {
        let mut grants = Vec::new();
        for range in &partition.input_ranges {
            let input = &self.plan.inputs[range.input_index as usize];
            if let Some(remote) = &input.spec.remote {
                let rows = if input.is_shared {
                    0..input.spec.shape.row_count
                } else {
                    range.rows()
                };
                grants.extend(self.sign_grant(remote, rows));
            }
        }
        for range in &partition.target_ranges {
            let (file, _) = &self.plan.targets[range.input_index as usize];
            if let Some(remote) = file.remote_handle() {
                grants.extend(self.sign_grant(&remote, range.rows()));
            }
        }
        grants
    }

    fn sign_grant(&self, remote: &RemoteHandle, rows: Range<u64>) -> Option<AccessGrant> {
        let store = self.plan.stores.get_client(&remote.site).ok()?;
        Some(store.sign_grant(remote.handle, rows))
    }

    fn check_lease(&self, agent: AgentId, partition: PartitionId) -> Result<(), Status> {
        if self.scheduler.lock().is_leased_to(agent, partition) {
            return Ok(());
        }
        Err(Status::permission_denied(format!(
            "partition {partition} is not leased to this agent"
        )))
    }
}

impl Authorizer for Coordinator {
    fn authorize_read(
        &self,
        agent: AgentId,
        request: &ReadRequest,
        range: RowRange,
    ) -> Result<(Arc<dyn Dataset>, Option<DeltaLayout>), Status> {
        self.check_lease(agent, request.partition)?;
        if let Some(input) = self.plan.inputs.get(range.input_index as usize) {
            let is_allowed = if input.is_shared {
                range.end <= input.spec.shape.row_count
            } else {
                let partition = self.resolve_partition(request.partition);
                partition
                    .input_ranges
                    .iter()
                    .any(|allowed| allowed.contains(&range))
            };
            if is_allowed {
                return Ok((input.dataset.clone(), input.spec.delta_layout));
            }
        }
        Err(Status::permission_denied(format!(
            "partition {} may not read rows {}..{} of input {}",
            request.partition, range.start, range.end, range.input_index
        )))
    }

    fn authorize_write(
        &self,
        agent: AgentId,
        request: &WriteTargetRequest,
    ) -> Result<Arc<StagedFile>, Status> {
        self.check_lease(agent, request.partition)?;
        for allowed in self
            .job
            .plan_partition(request.partition)
            .partition
            .target_ranges
        {
            if request.ranges.iter().all(|range| allowed.contains(range)) {
                let (file, _) = &self.plan.targets[allowed.input_index as usize];
                return Ok(file.clone());
            }
        }
        Err(Status::permission_denied(format!(
            "the requested bytes are outside the target ranges of partition {}",
            request.partition
        )))
    }

    fn report_io_error(&self, partition: PartitionId, error: anyhow::Error) -> Status {
        match self
            .job
            .skip_failed(partition, &format!("{error:#}").into())
        {
            Some(skipped_partitions) => self.apply_invalidating_event(|scheduler, now| {
                self.skipped_partitions.lock().extend(&skipped_partitions);
                scheduler.restart_partitions(skipped_partitions, now);
            }),
            None => self.stop_with_error(error),
        }
        Status::unavailable(format!(
            "the coordinator cannot access the data of partition {partition}"
        ))
    }

    fn record_transfer(&self, agent: AgentId, sent_bytes: usize, received_bytes: usize) {
        self.counters
            .sent_bytes
            .fetch_add(sent_bytes as u64, Ordering::Relaxed);
        self.counters
            .received_bytes
            .fetch_add(received_bytes as u64, Ordering::Relaxed);
        self.agents.update_status(agent, |status| {
            status.bytes_sent += sent_bytes as u64;
            status.bytes_received += received_bytes as u64;
        });
    }
}
