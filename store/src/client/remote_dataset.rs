//! A dataset at a store, as the coordinator reads it. Kernels use a [`crate::Prefetcher`] instead.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use corral_dataset::{Dataset, ReadAt, Shape};
use corral_proto::Packet;

use super::{RUNTIME, StoreClient, run_to_completion};
use crate::RemoteHandle;
use crate::packets::{get_delta_layout, get_rows_per_packet, with_pooled_codec};

/// A read of this size amortises the round trip on a long-distance link.
const EFFICIENT_READ_BYTES: usize = 2 << 20;
const MAX_PACKETS_IN_FLIGHT: usize = 8;

/// A [`Dataset`] whose rows are read from a store on demand.
#[derive(Clone)]
pub struct RemoteDataset {
    pub client: Arc<StoreClient>,
    pub remote: RemoteHandle,
    pub shape: Shape,
    pub chunk_rows: u64,
    pub can_select_columns: bool,
}

impl RemoteDataset {
    fn decode_packet(&self, packet: &Packet, output: &mut [u8]) -> Result<()> {
        ensure!(
            packet.decoded_bytes as usize == output.len(),
            "the store {} sent a packet of {} bytes: expected {}",
            self.remote.site,
            packet.decoded_bytes,
            output.len()
        );
        with_pooled_codec(|codec, buffer| {
            codec.decode(packet, buffer)?;
            output.copy_from_slice(buffer);
            Ok(())
        })
    }
}

impl Dataset for RemoteDataset {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn read_rows(&self, rows: Range<u64>, output: &mut [u8]) -> Result<()> {
        let rows_per_packet = get_rows_per_packet(self.shape);
        let grant = self.client.sign_grant(self.remote.handle, rows.clone());
        let first_rows = rows.clone().step_by(rows_per_packet as usize);
        let destinations = output.chunks_mut(rows_per_packet as usize * self.shape.row_bytes());
        let mut packets = first_rows.zip(destinations).peekable();
        while packets.peek().is_some() {
            let mut in_flight = Vec::new();
            for (first_row, destination) in packets.by_ref().take(MAX_PACKETS_IN_FLIGHT) {
                let request = self.remote.create_read_request(
                    first_row..rows.end.min(first_row + rows_per_packet),
                    Some(grant.clone()),
                    Some(get_delta_layout(self.shape)),
                );
                let response = RUNTIME.spawn(self.client.connection.clone().read_rows(request));
                in_flight.push((response, destination));
            }
            for (response, destination) in in_flight {
                let packet = run_to_completion(async { response.await? })?;
                self.decode_packet(&packet, destination)?;
            }
        }
        Ok(())
    }

    fn efficient_row_count(&self) -> u64 {
        (EFFICIENT_READ_BYTES / self.shape.row_bytes()).max(1) as u64
    }

    fn chunk_rows(&self) -> u64 {
        self.chunk_rows
    }

    fn select_columns(&self, columns: Range<usize>) -> Option<Arc<dyn Dataset>> {
        if !self.can_select_columns {
            return None;
        }
        let shape = Shape {
            column_count: columns.len(),
            ..self.shape
        };
        Some(Arc::new(Self {
            remote: self.remote.select_columns(columns),
            shape,
            ..self.clone()
        }))
    }
}

/// Valid only for a dataset with one byte per row.
impl ReadAt for RemoteDataset {
    fn size(&self) -> u64 {
        self.shape.row_count
    }

    fn read_at(&self, offset: u64, output: &mut [u8]) -> Result<()> {
        let end = offset.saturating_add(output.len() as u64);
        ensure!(
            end <= self.size(),
            "a file at the store {} is truncated: it has {} bytes, but {end} are needed",
            self.remote.site,
            self.size()
        );
        self.read_rows(offset..end, output)
    }

    fn efficient_read_bytes(&self) -> u64 {
        EFFICIENT_READ_BYTES as u64
    }
}
