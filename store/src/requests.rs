//! The requests that a coordinator sends to a store, and their responses. Both are sent as
//! compressed JSON through the `Query` RPC.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use corral_common::UsageError;
use corral_dataset::{
    AmbiguousStreamError, FileIdentity, Recording, Shape, Source, SpikeDataError,
};
use corral_proto::{Access, Payload, sanitize_text};
use corral_system::files::get_permission_bits;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{DatasetKind, StagedFileOperation, StagedFileSpec};

/// The maximum size of a payload after decompression.
const MAX_JSON_BYTES: u64 = 256 << 20;
/// The maximum length of a store's error message.
const MAX_MESSAGE_CHARS: usize = 4000;
/// The maximum size of the response to [`StoreRequest::ProbeBandwidth`].
pub const MAX_PROBE_BYTES: u64 = 16 << 20;

/// The contents of a store's access file.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoreAccess {
    /// The name of the store's site.
    pub site: String,
    /// The store's addresses and certificate, and a token.
    #[serde(flatten)]
    pub access: Access,
}

/// What a client needs to connect to one session on a store.
///
/// In an endpoint that is given to agents, the token permits nothing without an access grant.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoreEndpoint {
    /// The store's site, addresses, certificate and token.
    #[serde(flatten)]
    pub store: StoreAccess,
    /// The id of the coordinator's session.
    pub session_id: u64,
}

/// A request to a store. Unless stated otherwise, the response is a `Result<T, StoreError>`, where
/// each variant's documentation gives `T`.
#[derive(Serialize, Deserialize)]
pub enum StoreRequest {
    /// Returns the [`StoreInfo`].
    GetInfo,
    /// Returns a file's permission bits.
    GetPermissionBits(PathBuf),
    /// Returns the names in a directory, or `None` for a file.
    ListDirectory(PathBuf),
    /// Returns a file's [`FileIdentity`].
    ReadIdentity(PathBuf),
    /// Returns a file's CRC.
    ComputeChecksum(PathBuf),
    /// Opens a file's raw bytes as `handle`, and returns its size.
    OpenFile { handle: u32, path: PathBuf },
    /// Opens a recording as `handle`, and returns an [`OpenedRecording`].
    OpenRecording {
        handle: u32,
        source: Box<Source>,
        kind: DatasetKind,
        /// The base64 contents of those sidecar files of `source` that are not at this store.
        attachments: Vec<String>,
    },
    /// Opens a staged file as `handle`, and returns `()`.
    OpenStagedFile { handle: u32, spec: StagedFileSpec },
    /// Returns the result of [`crate::StagedFile::apply_operation`].
    ApplyOperation {
        handle: u32,
        operation: StagedFileOperation,
    },
    /// The response is this many raw bytes, not JSON. It is used to measure the link's rate.
    ProbeBandwidth { size_bytes: u64 },
    /// Returns whether the store can connect to this other store.
    CanReach(StoreEndpoint),
    /// Starts an agent that connects to the coordinator through tunnels, and returns `()`.
    LaunchAgent {
        run_access: Access,
        thread_count: u32,
        reachable_sites: Vec<String>,
    },
}

/// A store's capabilities.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoreInfo {
    /// The number of threads on which the store runs tasks.
    pub thread_count: u32,
    /// Whether the store may run users' programs.
    pub runs_programs: bool,
    /// The rate of the store's link in bytes per second, if it was configured.
    pub link_rate: Option<u64>,
    /// The token for agents, which is valid only together with an access grant.
    pub agent_token: String,
}

/// The response to [`StoreRequest::OpenRecording`].
#[derive(Serialize, Deserialize)]
pub struct OpenedRecording {
    /// The recording's metadata. Its dataset is not serialised.
    pub recording: Recording,
    /// The shape of the dataset.
    pub shape: Shape,
    /// See [`corral_dataset::Dataset::chunk_rows`].
    pub chunk_rows: u64,
    /// Whether a range of the dataset's columns can be read alone.
    pub can_select_columns: bool,
    /// The recording's files at the store.
    pub files: Vec<(PathBuf, FileIdentity)>,
}

/// Returns the permission bits of the local file at `path`.
pub fn read_permission_bits(path: &Path) -> Result<u32> {
    let metadata = path
        .metadata()
        .with_context(|| format!("cannot open {}", path.display()))?;
    Ok(get_permission_bits(&metadata))
}

/// A file at a store refers to a path at another site.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{} is at another site", path.display())]
pub struct CrossSiteReference {
    /// The path at the other site.
    pub path: PathBuf,
}

/// An error at a store. The variants preserve the error types that the coordinator handles.
#[derive(Serialize, Deserialize)]
pub enum StoreError {
    AmbiguousStream(AmbiguousStreamError),
    CrossSite(CrossSiteReference),
    SpikeData,
    Usage(String),
    Other(String),
}

impl From<StoreError> for anyhow::Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::AmbiguousStream(error) => error.into(),
            StoreError::CrossSite(CrossSiteReference { path }) => {
                let path = sanitize_text(&path.to_string_lossy(), MAX_MESSAGE_CHARS).into();
                CrossSiteReference { path }.into()
            }
            StoreError::SpikeData => SpikeDataError.into(),
            StoreError::Usage(message) => {
                UsageError(sanitize_text(&message, MAX_MESSAGE_CHARS)).into()
            }
            StoreError::Other(message) => anyhow!(sanitize_text(&message, MAX_MESSAGE_CHARS)),
        }
    }
}

/// Serialises `value` as zstd-compressed JSON.
pub fn encode_payload(value: &impl Serialize) -> Result<Payload> {
    let json = serde_json::to_vec(value)?;
    Ok(Payload {
        data: zstd::encode_all(json.as_slice(), 1)?,
    })
}

/// The inverse of [`encode_payload`].
pub fn decode_payload<T: DeserializeOwned>(payload: &Payload) -> Result<T> {
    let mut json = Vec::new();
    zstd::Decoder::new(payload.data.as_slice())?
        .take(MAX_JSON_BYTES)
        .read_to_end(&mut json)?;
    serde_json::from_slice(&json).with_context(|| {
        format!(
            "cannot parse a message of {} bytes between store and coordinator",
            json.len()
        )
    })
}
