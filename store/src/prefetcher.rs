//! Reads input rows from a coordinator or a store before the kernel needs them.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Result, ensure};
use corral_proto::{Codec, Packet, ReadRequest, RowRange};
use corral_system::retain_freed_memory;

use crate::abort_on_drop::AbortOnDrop;
use crate::{InputSpec, RemoteRoutes, TaskHandle};

/// No further packet is requested while this many packets, or bytes, are in flight.
const MAX_PACKETS_IN_FLIGHT: usize = 16;
const MAX_BYTES_IN_FLIGHT: u64 = 3 << 20;
/// The number of packets kept after use, because a kernel may read recent rows again.
const CACHE_PACKET_COUNT: usize = 4;

/// One worker thread's reader. It blocks, so it must not be used on a runtime thread.
///
/// Rows move through three queues in order: `queued`, `in_flight` and `cache`.
pub struct Prefetcher {
    routes: Arc<RemoteRoutes>,
    codec: Codec,
    /// Row ranges that have not been requested yet.
    queued: VecDeque<(Arc<TaskHandle>, RowRange)>,
    in_flight: VecDeque<PendingPacket>,
    /// Packets that have been used, least recently used first.
    cache: VecDeque<DecodedPacket>,
}

/// A packet that has been requested.
struct PendingPacket {
    task: Arc<TaskHandle>,
    range: RowRange,
    response: AbortOnDrop<Packet>,
}

struct DecodedPacket {
    range: RowRange,
    bytes: Vec<u8>,
}

impl Prefetcher {
    /// Creates a reader for the inputs in the I/O manifest of `routes`.
    pub fn new(routes: Arc<RemoteRoutes>) -> Self {
        retain_freed_memory();
        Self {
            routes,
            codec: Codec::default(),
            queued: VecDeque::new(),
            in_flight: VecDeque::new(),
            cache: VecDeque::new(),
        }
    }

    /// Declares that `task` will read `range` after all previously queued ranges.
    pub fn queue_prefetch(&mut self, task: &Arc<TaskHandle>, range: RowRange) {
        if range.start < range.end {
            self.queued.push_back((task.clone(), range));
            self.request_queued_ranges();
        }
    }

    /// Drops the remaining prefetches of `task`, which has ended.
    pub fn cancel_prefetch(&mut self, task: &Arc<TaskHandle>) {
        while self
            .queued
            .pop_front_if(|(owner, _)| Arc::ptr_eq(owner, task))
            .is_some()
        {}
        while self
            .in_flight
            .pop_front_if(|pending| Arc::ptr_eq(&pending.task, task))
            .is_some()
        {}
        self.request_queued_ranges();
    }

    /// Copies the rows of `range` into `output`. They need not have been queued.
    pub fn read_rows(
        &mut self,
        task: &Arc<TaskHandle>,
        mut range: RowRange,
        mut output: &mut [u8],
    ) -> Result<()> {
        let row_bytes = self.input_spec(range.input_index).shape.row_bytes();
        while range.start < range.end {
            let first_row = RowRange {
                end: range.start + 1,
                ..range
            };
            let packet = match self.take_cached_packet(first_row) {
                Some(packet) => packet,
                None => self.receive_packet(task, first_row)?,
            };
            let row_count = range.end.min(packet.range.end) - range.start;
            let offset = (range.start - packet.range.start) as usize * row_bytes;
            let (destination, remainder) = output.split_at_mut(row_count as usize * row_bytes);
            destination.copy_from_slice(&packet.bytes[offset..][..destination.len()]);
            output = remainder;
            range.start += row_count;
            self.cache.push_back(packet);
        }
        Ok(())
    }

    fn take_cached_packet(&mut self, row: RowRange) -> Option<DecodedPacket> {
        let index = self
            .cache
            .iter()
            .position(|packet| packet.range.contains(&row))?;
        self.cache.remove(index)
    }

    /// Waits for a packet that contains `row`, requesting one if none is in flight.
    fn receive_packet(&mut self, task: &Arc<TaskHandle>, row: RowRange) -> Result<DecodedPacket> {
        let is_same_input = |pending: &PendingPacket| {
            Arc::ptr_eq(&pending.task, task) && pending.range.input_index == row.input_index
        };
        let was_skipped =
            |pending: &mut PendingPacket| is_same_input(pending) && pending.range.end <= row.start;
        while self.in_flight.pop_front_if(was_skipped).is_some() {
            self.request_queued_ranges();
        }
        let prefetched = self
            .in_flight
            .pop_front_if(|pending| is_same_input(pending) && pending.range.contains(&row));
        let pending = prefetched.unwrap_or_else(|| {
            // Stop at the end of the leased range. A shared input has no such range.
            let end = match task
                .partition
                .input_ranges
                .iter()
                .find(|range| range.contains(&row))
            {
                Some(leased_range) => leased_range.end,
                None => self.input_spec(row.input_index).shape.row_count,
            };
            self.request_first_packet(task, RowRange { end, ..row })
        });
        self.request_queued_ranges();
        let packet = self.routes.wait_for(pending.response, task)?;

        let mut bytes = self.reuse_oldest_buffer();
        self.codec.decode(&packet, &mut bytes)?;
        let expected_bytes = self.count_bytes(&pending.range);
        ensure!(
            bytes.len() as u64 == expected_bytes,
            "received {} bytes for rows {:?} of input {}: expected {expected_bytes}",
            bytes.len(),
            pending.range.rows(),
            row.input_index
        );
        Ok(DecodedPacket {
            range: pending.range,
            bytes,
        })
    }

    /// If the cache is full, evicts a packet and returns its buffer. Otherwise returns a new one.
    fn reuse_oldest_buffer(&mut self) -> Vec<u8> {
        if self.cache.len() < CACHE_PACKET_COUNT {
            return Vec::new();
        }
        self.cache.pop_front().map_or_default(|packet| packet.bytes)
    }

    /// Requests queued ranges until a limit on the data in flight is reached.
    fn request_queued_ranges(&mut self) {
        while self.in_flight.len() < MAX_PACKETS_IN_FLIGHT
            && self.count_bytes_in_flight() < MAX_BYTES_IN_FLIGHT
            && let Some((task, range)) = self.queued.pop_front()
        {
            if task.is_cancelled() {
                continue;
            }
            let pending = self.request_first_packet(&task, range);
            if pending.range.end < range.end {
                self.queued.push_front((
                    task,
                    RowRange {
                        start: pending.range.end,
                        ..range
                    },
                ));
            }
            self.in_flight.push_back(pending);
        }
    }

    /// Requests the first packet of `range`: from the input's store if it is reachable, and
    /// otherwise from the coordinator.
    fn request_first_packet(&self, task: &Arc<TaskHandle>, range: RowRange) -> PendingPacket {
        let input = self.input_spec(range.input_index);
        // Use packets of equal size, because a short last packet would compress badly.
        let row_count = range.end.saturating_sub(range.start).max(1);
        let packet_count = row_count.div_ceil(input.rows_per_packet());
        let range = RowRange {
            end: range.start + row_count.div_ceil(packet_count),
            ..range
        };

        let response = if let Some(remote) = &input.remote
            && let Some(connection) = self.routes.find_connection(&remote.site)
        {
            let grant = task.find_grant(&remote.site, RowRange::new(remote.handle, range.rows()));
            let request = remote.create_read_request(range.rows(), grant, input.delta_layout);
            self.routes.spawn(connection.read_rows(request))
        } else {
            let partition = task.partition.id;
            self.routes.call_coordinator(move |mut client| async move {
                let request = ReadRequest {
                    partition,
                    range: Some(range),
                    ..Default::default()
                };
                client.read_rows(request).await
            })
        };
        PendingPacket {
            task: task.clone(),
            range,
            response,
        }
    }

    fn input_spec(&self, input_index: u32) -> &InputSpec {
        &self.routes.io_manifest.inputs[input_index as usize]
    }

    fn count_bytes(&self, range: &RowRange) -> u64 {
        (range.end - range.start) * self.input_spec(range.input_index).shape.row_bytes() as u64
    }

    fn count_bytes_in_flight(&self) -> u64 {
        self.in_flight
            .iter()
            .map(|pending| self.count_bytes(&pending.range))
            .sum()
    }
}
