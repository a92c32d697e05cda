//! Sends the result of a task from an agent to the coordinator.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use corral_proto::output_chunk::End;
use corral_proto::{Codec, OutputChunk, PACKET_BYTES, Packet};
use parking_lot::Mutex;
use tokio::sync::mpsc::Sender;

use crate::packets::MIN_OFFLOAD_BYTES;
use crate::{StoreConnection, TaskHandle, TaskResult};

/// Sends `result` in chunks to `stream`, which feeds an open `UploadOutput` call. Stops early if
/// `task` is cancelled.
///
/// Each chunk also reports the traffic on `store_connections`.
pub async fn upload_result(
    task: &TaskHandle,
    result: Arc<TaskResult>,
    codec: &Arc<Mutex<Codec>>,
    stream: &Sender<OutputChunk>,
    store_connections: &[Arc<StoreConnection>],
) -> Result<()> {
    let (size_bytes, end) = match &*result {
        Ok(output) => (output.size_bytes(), End::Checksum(output.checksum())),
        Err(failure) => (0, End::Failure(failure.clone())),
    };
    let mut offset = 0;
    while !task.is_cancelled() {
        let chunk_end = size_bytes.min(offset + PACKET_BYTES as u64);
        let is_last = chunk_end == size_bytes;
        let packet = if chunk_end - offset < MIN_OFFLOAD_BYTES {
            encode_chunk(&result, offset..chunk_end, codec)?
        } else {
            let result = result.clone();
            let codec = codec.clone();
            tokio::task::spawn_blocking(move || encode_chunk(&result, offset..chunk_end, &codec))
                .await??
        };
        let chunk = OutputChunk {
            partition: task.partition.id,
            is_first: offset == 0,
            packet,
            end: is_last.then(|| end.clone()),
            traffic: store_connections
                .iter()
                .map(|connection| connection.take_traffic())
                .collect(),
        };
        stream.send(chunk).await?;
        if is_last {
            break;
        }
        offset = chunk_end;
    }
    Ok(())
}

/// Encodes `range` of the output as a packet. Returns `None` if `result` is a failure.
fn encode_chunk(
    result: &TaskResult,
    range: Range<u64>,
    codec: &Mutex<Codec>,
) -> Result<Option<Packet>> {
    let Ok(output) = result else { return Ok(None) };
    let mut bytes = Vec::new();
    output.read_chunks(range, |chunk| bytes.write_all(chunk))?;
    codec.lock().encode(&bytes, None).map(Some)
}
