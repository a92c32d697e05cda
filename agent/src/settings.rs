//! The configuration of an agent process.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use corral_proto::{Access, RegisterRequest};
use corral_store::server::StoreSession;

/// Where an agent gets its coordinator's addresses and token.
pub enum AccessSource {
    /// The run's access file. It is read again before each attempt to reconnect.
    File(PathBuf),
    /// A value that does not change, for an agent inside a store's process.
    Fixed(Access),
}

/// Which coordinator an agent connects to, what it offers and when it exits.
pub struct AgentSettings {
    /// Where the coordinator's addresses and token come from.
    pub access: AccessSource,
    /// The description of this machine that starts each session.
    pub registration: RegisterRequest,
    /// Whether to open input files directly if this machine has them, instead of streaming them.
    pub direct_read: bool,
    /// For an agent inside a store's process: the coordinator's session on that store.
    pub local_store_session: Option<Arc<StoreSession>>,
    /// How long to keep reconnecting to a coordinator that does not respond.
    pub reconnect_timeout: Duration,
    /// The directory for temporary files.
    pub scratch_directory: PathBuf,
    /// The agent exits shortly before it has run for this long.
    pub wall_time: Option<Duration>,
    /// The agent exits after holding no partition for this long.
    pub idle_timeout: Option<Duration>,
}

impl AgentSettings {
    /// Returns the coordinator's session on the store at `site`, if that store is in this process.
    pub(crate) fn find_local_store(&self, site: &str) -> Option<&StoreSession> {
        if self.registration.site.as_deref() == Some(site) {
            self.local_store_session.as_deref()
        } else {
            None
        }
    }
}
