//! The client side of a TLS connection to a coordinator or a store.

use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::task::JoinSet;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};

use crate::access::SERVER_NAME;
use crate::admin_client::AdminClient;
use crate::control_client::ControlClient;
use crate::data_client::DataClient;
use crate::store_control_client::StoreControlClient;
use crate::{AGENT_SESSION_TIMEOUT, Access, AgentId, Credentials, MAX_PACKET_BYTES};

/// The HTTP/2 flow-control window: enough for 1 Gbit/s with a round trip of 60 ms.
const WINDOW_BYTES: u32 = 8 << 20;
/// The maximum size of an HTTP/2 frame.
pub const FRAME_BYTES: u32 = 256 << 10;
/// The size limit of a coordinator's message. A job spec may describe half a million channels.
const MAX_COORDINATOR_MESSAGE_BYTES: usize = 64 << 20;
/// The size limit of a store request, which may contain a mask, and of its response, which may
/// describe every channel in that mask.
pub const MAX_PAYLOAD_BYTES: usize = 64 << 20;
/// The largest data message that either side accepts: one packet and its envelope.
pub const MAX_MESSAGE_BYTES: usize = MAX_PACKET_BYTES + 4096;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// This is long because a ping is queued behind data.
const PING_TIMEOUT: Duration = Duration::from_secs(60);
/// The delay between the connection attempts to consecutive addresses.
const ATTEMPT_DELAY: Duration = Duration::from_millis(200);

/// A gRPC channel that adds [`Credentials`] to every request.
pub type AuthenticatedChannel = InterceptedService<Channel, Credentials>;

/// An open connection to a server, which creates a client for each service.
pub struct Connection {
    /// The address that accepted the connection.
    pub address: String,
    endpoint: Endpoint,
    channel: Channel,
    credentials: Credentials,
}

impl Connection {
    /// Returns a client for a coordinator's `Control` service.
    pub fn control_client(&self) -> ControlClient<AuthenticatedChannel> {
        ControlClient::with_interceptor(self.channel.clone(), self.credentials.clone())
            .max_decoding_message_size(MAX_COORDINATOR_MESSAGE_BYTES)
    }

    /// Returns a client for a coordinator's `Admin` service.
    pub fn admin_client(&self) -> AdminClient<AuthenticatedChannel> {
        AdminClient::with_interceptor(self.channel.clone(), self.credentials.clone())
            .max_decoding_message_size(usize::MAX)
    }

    /// Returns a client for a store's `StoreControl` service.
    pub fn store_control_client(&self) -> StoreControlClient<AuthenticatedChannel> {
        StoreControlClient::with_interceptor(self.channel.clone(), self.credentials.clone())
            .max_decoding_message_size(MAX_PAYLOAD_BYTES)
    }

    /// Returns a client for the `Data` service. It opens a second connection to the same port, so
    /// that heartbeats are never queued behind data.
    pub fn data_client(&self) -> DataClient<AuthenticatedChannel> {
        DataClient::with_interceptor(self.endpoint.connect_lazy(), self.credentials.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
    }
}

/// Connects to whichever address in `access` accepts first.
///
/// `server_name`, such as "the coordinator", appears in error messages. The error is an
/// [`UnreachableError`] if a retry may succeed.
pub async fn connect(
    server_name: &str,
    access: &Access,
    caller_id: Option<AgentId>,
) -> Result<Connection> {
    let credentials = Credentials::new(&access.token, caller_id)?;
    let mut attempts = JoinSet::new();
    for (index, address) in (0..).zip(access.addresses.clone()) {
        let endpoint = create_endpoint(&address, &access.certificate)?;
        attempts.spawn(async move {
            if index > 0 {
                tokio::time::sleep(ATTEMPT_DELAY * index).await;
            }
            let result = open_channel(endpoint.clone()).await;
            (address, endpoint, result)
        });
    }

    let mut failures = Vec::new();
    let mut only_certificate_errors = true;
    while let Some(attempt) = attempts.join_next().await {
        let (address, endpoint, result) = attempt?;
        let cause = match result {
            Ok(channel) => {
                return Ok(Connection {
                    address,
                    endpoint,
                    channel,
                    credentials,
                });
            }
            Err(error) => error.root_cause().to_string(),
        };
        // tonic does not expose rustls's error type, so match on the message.
        only_certificate_errors &= cause.contains("certificate");
        failures.push(format!("{address} ({cause})"));
    }
    if only_certificate_errors {
        bail!(
            "no address in the access file has {server_name} with its certificate: {}",
            failures.join(", ")
        );
    }
    Err(UnreachableError(format!("{server_name} at {}", failures.join(" or "))).into())
}

/// Configures an endpoint at `address` that trusts only `certificate_pem`.
fn create_endpoint(address: &str, certificate_pem: &str) -> Result<Endpoint> {
    let tls_config = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(certificate_pem))
        .domain_name(SERVER_NAME);
    Ok(Endpoint::from_shared(format!("https://{address}"))
        .with_context(|| format!("{address:?} is not an address"))?
        .tls_config(tls_config)
        .context("the certificate in the access file is damaged")?
        .connect_timeout(CONNECT_TIMEOUT)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .http2_keep_alive_interval(AGENT_SESSION_TIMEOUT)
        .keep_alive_timeout(PING_TIMEOUT))
}

/// Connects to `endpoint`. The timeout includes the TLS and HTTP/2 handshakes.
///
/// An `async fn` would compile the HTTP/2 client again in each crate that awaits it.
#[inline(never)]
fn open_channel(endpoint: Endpoint) -> Pin<Box<dyn Future<Output = Result<Channel>> + Send>> {
    Box::pin(async move { Ok(tokio::time::timeout(CONNECT_TIMEOUT, endpoint.connect()).await??) })
}

/// No address of a server accepted a connection. A later attempt may succeed.
#[derive(Debug, thiserror::Error)]
#[error("cannot reach {0}")]
pub struct UnreachableError(String);
