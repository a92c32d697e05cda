//! A connection to one store's `Data` service. Calls are retried while the store restarts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use corral_proto::data_client::DataClient;
use corral_proto::{
    AgentId, AuthenticatedChannel, Codec, Connection, DeltaLayout, Packet, ReadRequest, Traffic,
    WriteTargetRequest, sanitize_text,
};
use parking_lot::Mutex;
use tonic::{Code, Response, Status};

use super::adaptive_compression::AdaptiveCompression;
use crate::StoreEndpoint;

/// A run fails when a store has been unreachable for this long.
pub(super) const STORE_TIMEOUT: Duration = Duration::from_secs(60);
/// A call is retried for longer than [`STORE_TIMEOUT`], so that the run reports the failure first.
const RETRY_TIMEOUT: Duration = Duration::from_secs(75);
pub(super) const RETRY_BACKOFF: Duration = Duration::from_millis(100);
/// The maximum length of a store's error message.
const MAX_MESSAGE_CHARS: usize = 1000;

/// Reads from and writes to one store, and counts the bytes transferred.
pub struct StoreConnection {
    /// The name of the store's site.
    pub site: String,
    client: DataClient<AuthenticatedChannel>,
    sent: TransferStats,
    received: TransferStats,
}

/// The traffic in one direction of a connection.
#[derive(Default)]
struct TransferStats {
    /// The bytes transferred since the last call to [`StoreConnection::take_traffic`].
    wire_bytes: AtomicU64,
    compression: Mutex<AdaptiveCompression>,
}

impl TransferStats {
    fn record_packet(&self, packet: &Packet) {
        let wire_bytes = packet.data.len() as u64;
        self.wire_bytes.fetch_add(wire_bytes, Ordering::Relaxed);
        self.compression.lock().record_packet(
            packet.decoded_bytes.into(),
            wire_bytes,
            Instant::now(),
        );
    }

    fn should_compress(&self) -> bool {
        self.compression.lock().is_enabled()
    }
}

impl StoreEndpoint {
    /// Connects to the store, with the session id as the caller id.
    pub(crate) async fn connect(&self) -> Result<Connection> {
        let server_name = format!("the store {}", self.store.site);
        corral_proto::connect(
            &server_name,
            &self.store.access,
            Some(AgentId(self.session_id)),
        )
        .await
    }
}

impl StoreConnection {
    /// Connects to the store at `endpoint`.
    pub async fn open(endpoint: &StoreEndpoint) -> Result<Arc<Self>> {
        Ok(Self::new(&endpoint.store.site, &endpoint.connect().await?))
    }

    pub(super) fn new(site: &str, connection: &Connection) -> Arc<Self> {
        Arc::new(Self {
            site: site.to_owned(),
            client: connection.data_client(),
            sent: TransferStats::default(),
            received: TransferStats::default(),
        })
    }

    pub(crate) async fn read_rows(self: Arc<Self>, mut request: ReadRequest) -> Result<Packet> {
        request.uncompressed = !self.received.should_compress();
        let call = || {
            let mut client = self.client.clone();
            let request = request.clone();
            async move { client.read_rows(request).await }
        };
        let packet = call_with_retries(&self.site, call).await?;
        self.received.record_packet(&packet);
        Ok(packet)
    }

    /// Encodes a packet for this store, with compression only if that is faster on this link.
    pub(crate) fn encode_packet(
        &self,
        codec: &mut Codec,
        bytes: &[u8],
        delta_layout: Option<DeltaLayout>,
    ) -> Result<Packet> {
        if self.sent.should_compress() {
            codec.encode(bytes, delta_layout)
        } else {
            Ok(Packet::uncompressed(bytes))
        }
    }

    pub(crate) async fn write_target(self: Arc<Self>, request: WriteTargetRequest) -> Result<()> {
        let call = || {
            let mut client = self.client.clone();
            let request = request.clone();
            async move { client.write_target(request).await }
        };
        call_with_retries(&self.site, call).await?;
        if let Some(packet) = &request.packet {
            self.sent.record_packet(packet);
        }
        Ok(())
    }

    /// Adds bytes that were exchanged with the same store on another connection.
    pub(super) fn record_control_traffic(&self, sent_bytes: usize, received_bytes: usize) {
        self.sent
            .wire_bytes
            .fetch_add(sent_bytes as u64, Ordering::Relaxed);
        self.received
            .wire_bytes
            .fetch_add(received_bytes as u64, Ordering::Relaxed);
    }

    /// Returns the bytes transferred since the previous call.
    pub fn take_traffic(&self) -> Traffic {
        Traffic {
            site: self.site.clone(),
            sent_bytes: self.sent.wire_bytes.swap(0, Ordering::Relaxed),
            received_bytes: self.received.wire_bytes.swap(0, Ordering::Relaxed),
        }
    }
}

/// Repeats `call` for up to [`RETRY_TIMEOUT`] while it fails in a way that a store restart explains.
pub(super) async fn call_with_retries<T, F>(site: &str, call: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<Response<T>, Status>>,
{
    let mut first_failure_time = None;
    loop {
        let status = match call().await {
            Ok(response) => return Ok(response.into_inner()),
            Err(status) => status,
        };
        let message = sanitize_text(status.message(), MAX_MESSAGE_CHARS);
        let is_transient = matches!(
            status.code(),
            Code::Unavailable | Code::Unknown | Code::Internal | Code::Cancelled
        );
        if !is_transient {
            bail!("the store {site} returned an error: {message}");
        }
        if first_failure_time
            .get_or_insert_with(Instant::now)
            .elapsed()
            > RETRY_TIMEOUT
        {
            bail!("cannot reach the store {site}: {message}");
        }
        tokio::time::sleep(RETRY_BACKOFF).await;
    }
}
