//! The metadata of every call: token, protocol version and caller id.
//!
//! Clients attach it with [`Credentials`], and servers check it with [`authenticate_request`].

use subtle::ConstantTimeEq;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::service::Interceptor;
use tonic::{Request, Status};

use crate::{AgentId, PROTOCOL};

const TOKEN_KEY: &str = "corral-token";
const PROTOCOL_KEY: &str = "corral-protocol";
const AGENT_KEY: &str = "corral-agent";

/// An interceptor that adds the token, protocol version and caller id to every request.
#[derive(Clone)]
pub struct Credentials {
    token: AsciiMetadataValue,
    caller_id: Option<AgentId>,
}

impl Credentials {
    /// Fails if `token` has characters that are not allowed in an HTTP header.
    pub fn new(token: &str, caller_id: Option<AgentId>) -> anyhow::Result<Self> {
        let Ok(mut token) = token.parse::<AsciiMetadataValue>() else {
            anyhow::bail!("the token in the access file is damaged: it has invalid characters");
        };
        token.set_sensitive(true);
        Ok(Self { token, caller_id })
    }
}

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let metadata = request.metadata_mut();
        metadata.insert(TOKEN_KEY, self.token.clone());
        metadata.insert(PROTOCOL_KEY, PROTOCOL.into());
        if let Some(caller_id) = self.caller_id {
            metadata.insert(AGENT_KEY, caller_id.0.into());
        }
        Ok(request)
    }
}

/// Rejects a request whose token is not in `valid_tokens`, or whose protocol version is not
/// [`PROTOCOL`].
pub fn authenticate_request(metadata: &MetadataMap, valid_tokens: &[String]) -> Result<(), Status> {
    let token = get_metadata_text(metadata, TOKEN_KEY).as_bytes();
    if !valid_tokens
        .iter()
        .any(|valid| token.ct_eq(valid.as_bytes()).into())
    {
        return Err(Status::unauthenticated("the token is wrong"));
    }
    let client_protocol = get_metadata_text(metadata, PROTOCOL_KEY);
    if client_protocol.parse() != Ok(PROTOCOL) {
        // The client prints this message, so "this corral" is the client.
        return Err(Status::failed_precondition(format!(
            "the server uses protocol {PROTOCOL} and this corral uses protocol {client_protocol}\n  \
             help: use corral {} on both sides",
            env!("CARGO_PKG_VERSION"),
        )));
    }
    Ok(())
}

impl AgentId {
    /// Returns the caller id of `request`. Fails if it is missing, malformed or [`Self::LOCAL`].
    pub fn get_caller_id<T>(request: &Request<T>) -> Result<Self, Status> {
        let text = get_metadata_text(request.metadata(), AGENT_KEY);
        match text.parse().map(Self) {
            Ok(caller_id) if caller_id != Self::LOCAL => Ok(caller_id),
            _ => Err(Status::invalid_argument(format!(
                "the {AGENT_KEY} metadata is {text:?}: expected a non-zero integer"
            ))),
        }
    }
}

/// Returns the value of `key`, or an empty string if it is missing or not ASCII.
fn get_metadata_text<'a>(metadata: &'a MetadataMap, key: &str) -> &'a str {
    metadata
        .get(key)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
}
