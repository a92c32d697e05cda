//! The `Data` gRPC service. It transfers bytes, and leaves access control to an [`Authorizer`].

use std::ops::Range;
use std::sync::Arc;

use corral_dataset::Dataset;
use corral_proto::data_server::{Data, DataServer};
use corral_proto::{
    AgentId, Codec, DeltaLayout, Empty, MAX_MESSAGE_BYTES, OutputChunk, Packet, PartitionId,
    ReadRequest, RowRange, WriteTargetRequest,
};
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status, Streaming};

use crate::output_receiver::PartialUpload;
use crate::packets::{MIN_OFFLOAD_BYTES, get_rows_per_packet, with_pooled_codec};
use crate::{OutputReceiver, StagedFile};

/// Enough to saturate the links of a coordinator that relays data, whose threads wait for a store.
const MIN_BLOCKING_THREADS: usize = 8;

/// Decides which data a caller may access. A coordinator checks leases; a store checks grants.
pub trait Authorizer: Send + Sync + 'static {
    /// If `caller` may read `range`, returns its dataset and the layout to compress it with.
    fn authorize_read(
        &self,
        caller: AgentId,
        request: &ReadRequest,
        range: RowRange,
    ) -> Result<(Arc<dyn Dataset>, Option<DeltaLayout>), Status>;

    /// If `caller` may write the ranges of `request`, returns their file.
    fn authorize_write(
        &self,
        caller: AgentId,
        request: &WriteTargetRequest,
    ) -> Result<Arc<StagedFile>, Status>;

    /// Handles a server-side I/O error, which a retry on another agent cannot avoid. Returns the
    /// status for the caller.
    fn report_io_error(&self, partition: PartitionId, error: anyhow::Error) -> Status;

    /// Records the bytes sent to `caller` and received from it.
    fn record_transfer(&self, _caller: AgentId, _sent_bytes: usize, _received_bytes: usize) {}
}

/// Implements the `Data` gRPC service, for a coordinator or a store.
pub struct DataService {
    authorizer: Arc<dyn Authorizer>,
    output_receiver: Option<Arc<dyn OutputReceiver>>,
    /// Limits the number of blocking threads, and so of buffers, for any number of agents.
    thread_permits: Semaphore,
}

impl DataService {
    /// Creates the gRPC server. Without an `output_receiver`, it rejects `UploadOutput` calls.
    pub fn create_server(
        authorizer: Arc<dyn Authorizer>,
        output_receiver: Option<Arc<dyn OutputReceiver>>,
    ) -> DataServer<Self> {
        let cpu_count = std::thread::available_parallelism().map_or(1, usize::from);
        let thread_permits = Semaphore::new(MIN_BLOCKING_THREADS.max(2 * cpu_count));
        DataServer::new(Self {
            authorizer,
            output_receiver,
            thread_permits,
        })
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    /// Runs `operation` on a blocking thread, once a permit is available.
    async fn run_blocking<T: Send + 'static>(
        &self,
        operation: impl FnOnce() -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let _permit = self.thread_permits.acquire().await;
        let result = tokio::task::spawn_blocking(operation).await;
        result.map_err(|_| Status::unavailable("the run has ended"))?
    }
}

#[tonic::async_trait]
impl Data for DataService {
    async fn read_rows(&self, request: Request<ReadRequest>) -> Result<Response<Packet>, Status> {
        let caller = AgentId::get_caller_id(&request)?;
        let request = request.into_inner();
        let range = request.range.unwrap_or_default();
        let rows = range.rows();
        if rows.is_empty() {
            return Err(Status::invalid_argument(format!(
                "the row range {rows:?} is empty"
            )));
        }
        let (dataset, delta_layout) = self.authorizer.authorize_read(caller, &request, range)?;
        let shape = dataset.shape();
        let row_count = rows.end - rows.start;
        let max_row_count = get_rows_per_packet(shape);
        if row_count > max_row_count || rows.end > shape.row_count {
            return Err(Status::invalid_argument(format!(
                "cannot read rows {rows:?}: the input has {} rows, and one packet holds {max_row_count}",
                shape.row_count
            )));
        }

        let read_packet = move |codec: &mut Codec, buffer: &mut Vec<u8>| {
            buffer.resize(row_count as usize * shape.row_bytes(), 0);
            dataset.read_rows(rows, buffer)?;
            if request.uncompressed {
                Ok(Packet::uncompressed(buffer))
            } else {
                codec.encode(buffer, delta_layout)
            }
        };
        let authorizer = self.authorizer.clone();
        let report_error = move |error| authorizer.report_io_error(request.partition, error);
        let packet = self
            .run_blocking(|| with_pooled_codec(read_packet).map_err(report_error))
            .await?;
        self.authorizer
            .record_transfer(caller, packet.data.len(), 0);
        Ok(Response::new(packet))
    }

    async fn write_target(
        &self,
        request: Request<WriteTargetRequest>,
    ) -> Result<Response<Empty>, Status> {
        let caller = AgentId::get_caller_id(&request)?;
        let request = request.into_inner();
        let file = self.authorizer.authorize_write(caller, &request)?;
        let packet = request.packet.unwrap_or_default();
        let ranges: Vec<_> = request.ranges.iter().map(RowRange::rows).collect();
        if sum_range_lengths(&ranges) != Some(packet.decoded_bytes.into()) {
            return Err(Status::invalid_argument(format!(
                "a packet of {} bytes does not match the total size of its {} ranges",
                packet.decoded_bytes,
                ranges.len()
            )));
        }
        self.authorizer
            .record_transfer(caller, 0, packet.data.len());

        let authorizer = self.authorizer.clone();
        let write_packet = move |codec: &mut Codec, buffer: &mut Vec<u8>| {
            codec
                .decode(&packet, buffer)
                .map_err(|error| Status::invalid_argument(error.to_string()))?;
            file.write_ranges(&ranges, buffer)
                .map_err(|error| authorizer.report_io_error(request.partition, error))
        };
        self.run_blocking(|| with_pooled_codec(write_packet))
            .await?;
        Ok(Response::new(Empty {}))
    }

    async fn upload_output(
        &self,
        request: Request<Streaming<OutputChunk>>,
    ) -> Result<Response<Empty>, Status> {
        let Some(receiver) = &self.output_receiver else {
            return Err(Status::unimplemented(
                "a store does not accept task outputs",
            ));
        };
        let agent = AgentId::get_caller_id(&request)?;
        let mut chunks = request.into_inner();
        let mut current_upload: Option<PartialUpload> = None;
        while let Some(chunk) = chunks.message().await? {
            // If a partition is released during its upload, the agent just starts the next upload.
            let upload = match current_upload.take() {
                Some(upload) if upload.partition == chunk.partition && !chunk.is_first => upload,
                _ => PartialUpload::new(receiver.clone(), agent, chunk.partition),
            };
            let mut total_bytes = upload.size_bytes();
            if let Some(packet) = &chunk.packet {
                self.authorizer.record_transfer(agent, 0, packet.data.len());
                total_bytes += u64::from(packet.decoded_bytes);
            }
            current_upload = if total_bytes < MIN_OFFLOAD_BYTES {
                upload.receive_chunk(chunk)?
            } else {
                self.run_blocking(|| upload.receive_chunk(chunk)).await?
            };
        }
        Ok(Response::new(Empty {}))
    }
}

/// Returns `None` if a range is reversed or the sum overflows.
fn sum_range_lengths(ranges: &[Range<u64>]) -> Option<u64> {
    ranges.iter().try_fold(0_u64, |sum, range| {
        sum.checked_add(range.end.checked_sub(range.start)?)
    })
}
