//! Reassembles task outputs from the chunks that agents upload to the coordinator.

use std::io::Write;
use std::sync::Arc;

use corral_proto::output_chunk::End;
use corral_proto::{AgentId, Failure, OutputChunk, Packet, PartitionId, Traffic};
use tonic::Status;

use crate::packets::with_pooled_codec;
use crate::{OutputSpool, TaskOutput, TaskResult};

/// Receives the results that agents upload. The coordinator implements it.
pub trait OutputReceiver: Send + Sync + 'static {
    /// Returns the spool that buffers outputs while they arrive.
    fn spool(&self) -> OutputSpool;

    /// Returns the maximum size of the output of `partition`, or `None` if `agent` has no lease
    /// on it.
    fn max_output_bytes(&self, agent: AgentId, partition: PartitionId) -> Option<u64>;

    /// Receives the output or the failure of an attempt.
    fn deliver_result(&self, agent: AgentId, partition: PartitionId, result: TaskResult);

    /// Receives the checksum of an output whose lease had already ended. Its bytes are discarded.
    fn deliver_late_result(&self, agent: AgentId, partition: PartitionId, checksum: u64);

    /// Records the bytes that `agent` has exchanged with a store.
    fn record_traffic(&self, agent: AgentId, traffic: Traffic);

    /// Fails the run after a local I/O error, which a retry on another agent cannot avoid.
    fn abort_run(&self, error: anyhow::Error);
}

/// A task output whose last chunk has not arrived.
pub(crate) struct PartialUpload {
    receiver: Arc<dyn OutputReceiver>,
    agent: AgentId,
    pub partition: PartitionId,
    state: UploadState,
}

enum UploadState {
    /// The chunks so far were valid.
    Receiving { output: TaskOutput, max_bytes: u64 },
    /// A chunk was invalid. The remaining chunks are discarded.
    Failed(Failure),
    /// The agent has no lease on the partition. All chunks are discarded.
    NotLeased,
}

impl PartialUpload {
    pub fn new(receiver: Arc<dyn OutputReceiver>, agent: AgentId, partition: PartitionId) -> Self {
        let state = match receiver.max_output_bytes(agent, partition) {
            Some(max_bytes) => UploadState::Receiving {
                output: receiver.spool().create_output(),
                max_bytes,
            },
            None => UploadState::NotLeased,
        };
        Self {
            receiver,
            agent,
            partition,
            state,
        }
    }

    /// Returns the number of bytes buffered so far.
    pub fn size_bytes(&self) -> u64 {
        match &self.state {
            UploadState::Receiving { output, .. } => output.size_bytes(),
            UploadState::Failed(_) | UploadState::NotLeased => 0,
        }
    }

    /// Appends `chunk`. After the last chunk, delivers the result and returns `None`.
    pub fn receive_chunk(mut self, chunk: OutputChunk) -> Result<Option<Self>, Status> {
        for traffic in chunk.traffic {
            self.receiver.record_traffic(self.agent, traffic);
        }
        if let Some(packet) = &chunk.packet
            && let Err(error) = self.append_packet(packet)
        {
            self.receiver.abort_run(error);
            return Err(Status::unavailable("the run has failed"));
        }
        let Some(end) = chunk.end else {
            return Ok(Some(self));
        };
        self.deliver_result(end);
        Ok(None)
    }

    /// An invalid packet fails the attempt. Only a local I/O error is returned as an error.
    fn append_packet(&mut self, packet: &Packet) -> anyhow::Result<()> {
        let UploadState::Receiving { output, max_bytes } = &mut self.state else {
            return Ok(());
        };
        if packet.decoded_bytes == 0 {
            return Ok(());
        }
        let failure_reason = with_pooled_codec(|codec, bytes| {
            if let Err(error) = codec.decode(packet, bytes) {
                return Ok(Some(error.to_string()));
            }
            if output.size_bytes() + bytes.len() as u64 > *max_bytes {
                return Ok(Some(format!(
                    "the result is too large: over {max_bytes} bytes"
                )));
            }
            output.write_all(bytes)?;
            anyhow::Ok(None)
        })?;
        if let Some(reason) = failure_reason {
            self.state = UploadState::Failed(reason.into());
        }
        Ok(())
    }

    fn deliver_result(self, end: End) {
        let result = match (self.state, end) {
            (UploadState::NotLeased, End::Checksum(checksum)) => {
                return self
                    .receiver
                    .deliver_late_result(self.agent, self.partition, checksum);
            }
            (_, End::Failure(failure)) | (UploadState::Failed(failure), _) => Err(failure),
            (UploadState::Receiving { output, .. }, End::Checksum(checksum)) => {
                if output.checksum() == checksum {
                    Ok(output)
                } else {
                    // Failures are grouped by their reason, so it omits the two checksums.
                    Err("the result does not match its checksum".to_owned().into())
                }
            }
        };
        self.receiver
            .deliver_result(self.agent, self.partition, result);
    }
}
