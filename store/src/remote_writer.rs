//! Writes to target files on other machines in the background, while the kernel continues.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use corral_proto::{Codec, PACKET_BYTES, RowRange, WriteTargetRequest};

use crate::abort_on_drop::AbortOnDrop;
use crate::packets::to_row_ranges;
use crate::{RemoteRoutes, TargetSpec, TaskHandle};

const MAX_PACKETS_IN_FLIGHT: usize = 8;

/// One worker thread's writer. It blocks, so it must not be used on a runtime thread.
pub struct RemoteWriter {
    routes: Arc<RemoteRoutes>,
    codec: Codec,
    /// The writes that have not been awaited, oldest first.
    in_flight: VecDeque<AbortOnDrop<()>>,
}

impl RemoteWriter {
    /// Creates a writer for the targets in the I/O manifest of `routes`.
    pub fn new(routes: Arc<RemoteRoutes>) -> Self {
        Self {
            routes,
            codec: Codec::default(),
            in_flight: VecDeque::new(),
        }
    }

    /// Starts writing `bytes` to `ranges` of a target, in order. Blocks only while too many packets
    /// are in flight.
    pub fn write_ranges(
        &mut self,
        task: &TaskHandle,
        target_index: u32,
        ranges: &[Range<u64>],
        bytes: &[u8],
    ) -> Result<()> {
        let targets = &self.routes.io_manifest.targets;
        let target = targets
            .get(target_index as usize)
            .cloned()
            .with_context(|| {
                format!(
                    "partition {} writes to target {target_index}, but the job has {} targets",
                    task.partition.id,
                    targets.len()
                )
            })?;
        let packet_ranges = split_into_packets(ranges);
        for (ranges, bytes) in packet_ranges.iter().zip(bytes.chunks(PACKET_BYTES)) {
            self.wait_for_writes(MAX_PACKETS_IN_FLIGHT - 1, task)?;
            let write = self.send_packet(task, target_index, &target, ranges, bytes)?;
            self.in_flight.push_back(write);
        }
        Ok(())
    }

    /// Waits until all writes have completed.
    pub fn flush_writes(&mut self, task: &TaskHandle) -> Result<()> {
        self.wait_for_writes(0, task)
    }

    /// Aborts the writes that are in flight.
    pub fn cancel_writes(&mut self) {
        self.in_flight.clear();
    }

    /// Sends one packet to the target's store if it is reachable, and otherwise to the coordinator.
    fn send_packet(
        &mut self,
        task: &TaskHandle,
        target_index: u32,
        target: &TargetSpec,
        ranges: &[Range<u64>],
        bytes: &[u8],
    ) -> Result<AbortOnDrop<()>> {
        let partition = task.partition.id;
        if let Some(remote) = &target.remote
            && let Some(connection) = self.routes.find_connection(&remote.site)
        {
            let request = WriteTargetRequest {
                partition,
                ranges: to_row_ranges(remote.handle, ranges),
                grant: task.find_grant(
                    &remote.site,
                    RowRange::new(remote.handle, ranges[0].clone()),
                ),
                packet: Some(connection.encode_packet(
                    &mut self.codec,
                    bytes,
                    target.delta_layout,
                )?),
            };
            return Ok(self.routes.spawn(connection.write_target(request)));
        }
        let request = WriteTargetRequest {
            partition,
            ranges: to_row_ranges(target_index, ranges),
            grant: None,
            packet: Some(self.codec.encode(bytes, target.delta_layout)?),
        };
        Ok(self.routes.call_coordinator(move |mut client| {
            let request = request.clone();
            async move { Ok(client.write_target(request).await?.map(drop)) }
        }))
    }

    /// Waits for the oldest writes until at most `max_in_flight` remain.
    fn wait_for_writes(&mut self, max_in_flight: usize, task: &TaskHandle) -> Result<()> {
        let excess_count = self.in_flight.len().saturating_sub(max_in_flight);
        for write in self.in_flight.drain(..excess_count) {
            self.routes.wait_for(write, task)?;
        }
        Ok(())
    }
}

/// Splits `ranges` into groups of [`PACKET_BYTES`] bytes each. The last group may be smaller.
fn split_into_packets(ranges: &[Range<u64>]) -> Vec<Vec<Range<u64>>> {
    let mut packets = Vec::new();
    let mut remaining_capacity = 0;
    for mut range in ranges.iter().cloned() {
        while !range.is_empty() {
            if remaining_capacity == 0 {
                packets.push(Vec::new());
                remaining_capacity = PACKET_BYTES as u64;
            }
            let size_bytes = remaining_capacity.min(range.end - range.start);
            let packet = packets.last_mut().expect("a packet has been started");
            packet.push(range.start..range.start + size_bytes);
            range.start += size_bytes;
            remaining_capacity -= size_bytes;
        }
    }
    packets
}
