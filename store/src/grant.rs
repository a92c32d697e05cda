//! Signs and verifies access grants. The key is the store's admin token, which agents never receive.

use corral_proto::{AccessGrant, AgentId, RowRange};
use ring::hmac;

/// Signs and verifies access grants with HMAC-SHA256.
pub struct GrantSigner {
    key: hmac::Key,
}

impl GrantSigner {
    pub fn new(admin_token: &str) -> Self {
        Self {
            key: hmac::Key::new(hmac::HMAC_SHA256, admin_token.as_bytes()),
        }
    }

    /// Creates a grant for `range` that is valid in the session `session_id`.
    pub fn sign_grant(&self, site: &str, session_id: AgentId, range: RowRange) -> AccessGrant {
        let signature = hmac::sign(&self.key, &encode_signed_fields(session_id, &range));
        AccessGrant {
            site: site.to_owned(),
            range: Some(range),
            signature: signature.as_ref().to_vec(),
        }
    }

    /// Returns the range of `grant`, if its signature is valid for the session `session_id`.
    pub fn verify_grant(&self, session_id: AgentId, grant: &AccessGrant) -> Option<RowRange> {
        let range = grant.range?;
        hmac::verify(
            &self.key,
            &encode_signed_fields(session_id, &range),
            &grant.signature,
        )
        .ok()?;
        Some(range)
    }
}

/// The session id is signed, so that a grant expires when its run ends.
fn encode_signed_fields(session_id: AgentId, range: &RowRange) -> Vec<u8> {
    [
        session_id.0,
        range.input_index.into(),
        range.start,
        range.end,
    ]
    .map(u64::to_le_bytes)
    .concat()
}
