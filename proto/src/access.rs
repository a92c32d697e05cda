//! The JSON files that hold the addresses and secrets of a coordinator or a store.

use std::fs;
use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result};
use corral_system::files::{FileMode, replace_file};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The subject name of every certificate. Clients pin the certificate, so it need not be a host name.
pub(crate) const SERVER_NAME: &str = "corral";

/// What a client needs to connect to a server: the contents of `access.json`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Access {
    /// The server's addresses as `host:port`, in order of preference.
    pub addresses: Vec<String>,
    /// The only certificate to trust, as PEM.
    pub certificate: String,
    /// The token to send with every call.
    pub token: String,
}

/// A server's private state. It is saved so that clients can reconnect after the server restarts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Secrets {
    /// The access for agents.
    pub access: Access,
    /// The certificate's private key, as PEM.
    pub key: String,
    /// The access for `status`, `cancel` and `rerun`, which have a separate port and token.
    #[serde(rename = "owner")]
    pub admin: Access,
    /// The addresses on which the server listened for agents.
    #[serde(rename = "bound")]
    pub bound_addresses: Vec<SocketAddr>,
    /// The additional addresses that were advertised to agents.
    #[serde(rename = "advertised")]
    pub advertised_addresses: Vec<String>,
    /// The ports that were in use when the server restarted, but that agents may still try.
    #[serde(default)]
    pub former_ports: Vec<u16>,
}

impl Secrets {
    /// Generates a self-signed certificate and two tokens. The address lists are empty.
    pub fn generate() -> Result<Self> {
        let certified_key = rcgen::generate_simple_self_signed([SERVER_NAME.to_owned()])?;
        let create_access = |token| Access {
            addresses: Vec::new(),
            certificate: certified_key.cert.pem(),
            token,
        };
        Ok(Self {
            access: create_access(generate_token()?),
            admin: create_access(generate_token()?),
            key: certified_key.signing_key.serialize_pem(),
            bound_addresses: Vec::new(),
            advertised_addresses: Vec::new(),
            former_ports: Vec::new(),
        })
    }
}

/// Generates a token of 256 random bits, in hexadecimal.
pub fn generate_token() -> Result<String> {
    (0..4)
        .map(|_| Ok(format!("{:016x}", crate::generate_random_u64()?)))
        .collect()
}

/// Reads and parses the JSON file at `path`.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let json = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_slice(&json).with_context(|| {
        format!(
            "{} is damaged, or was not written by corral",
            path.display()
        )
    })
}

/// Atomically replaces the file at `path` with `value` as JSON, and syncs it to disk.
pub fn write_json(path: &Path, value: &impl Serialize, mode: FileMode) -> Result<()> {
    let json = serde_json::to_string_pretty(value)?;
    replace_file(path, mode, |mut file| Ok(writeln!(file, "{json}")?))
}
