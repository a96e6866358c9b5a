//! What a sign-in yields, and its stored form.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::store::Tokens;

/// A token is renewed this many seconds before it expires, or halfway if it is short-lived.
const MARGIN_SECONDS: u64 = 30;

/// Users' stores hold this as JSON, so a member may be added, but none renamed or retyped.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Grant {
    pub(super) access_token: String,
    pub(super) refresh_token: Option<String>,
    /// In seconds since 1970.
    pub(super) renew_at: Option<u64>,
    pub(super) scopes: Vec<String>,
    /// The only authorization server that may see the refresh token and the secret.
    pub(super) issuer: Option<String>,
    pub(super) client_id: String,
    /// The secret of a client that registered itself. One that the application gave is not stored.
    pub(super) client_secret: Option<String>,
}

impl Grant {
    /// Tokens that cannot be read count as none, so that a new sign-in replaces them.
    pub(super) fn decode(tokens: &Tokens) -> Option<Self> {
        let grant = serde_json::from_str(tokens.as_str()).ok();
        if grant.is_none() {
            tracing::warn!("the stored tokens are damaged");
        }
        grant
    }

    pub(super) fn encode(&self) -> serde_json::Result<Tokens> {
        serde_json::to_string(self).map(Tokens::new)
    }

    pub(super) fn is_due(&self) -> bool {
        self.renew_at.is_some_and(|time| time <= now())
    }
}

/// When to renew a token that lasts for `seconds` from now.
pub(super) fn renewal_time(seconds: u64) -> u64 {
    now().saturating_add(seconds - MARGIN_SECONDS.min(seconds / 2))
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_pinned() {
        let text = r#"{"access_token":"a","refresh_token":"r","renew_at":1,"scopes":["s"],"issuer":"i","client_id":"c","client_secret":null}"#;
        let grant = Grant::decode(&Tokens::new(text)).unwrap();
        assert!(grant.is_due());
        assert_eq!(grant.encode().unwrap().as_str(), text);
    }
}
