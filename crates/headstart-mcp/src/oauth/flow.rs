//! The exchanges with an authorization server. rmcp makes them, and keeps nothing between two.

use std::error::Error as StdError;

use headstart::BoxError;
use headstart_model::internal::root_cause;
use reqwest::Url;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadata, ClientCredentialsConfig,
    CredentialStore, InMemoryCredentialStore, OAuthClientConfig, StoredCredentials,
    WWWAuthenticateParams,
};
use serde_json::json;

use super::{
    grant::{Grant, renewal_time},
    settings::{Browser, OAuth, OAuthClient, SignIn},
};
use crate::client::{get, is_loopback};

const ROOT_METADATA: &str = "/.well-known/oauth-authorization-server";

/// A server's authorization server, once it has been found.
pub(super) struct Flow<'a> {
    resource: &'a Url,
    client: &'a OAuthClient,
    challenge: Option<&'a str>,
    manager: AuthorizationManager,
    metadata: AuthorizationMetadata,
    /// Where the manager reads and leaves tokens.
    credentials: InMemoryCredentialStore,
}

impl<'a> Flow<'a> {
    /// `challenge` is the `WWW-Authenticate` header of the server at `resource`.
    pub(super) async fn discover(
        resource: &'a Url,
        client: &'a OAuthClient,
        challenge: Option<&'a str>,
    ) -> Result<Self, BoxError> {
        check_encrypted(resource.as_str(), "the server's URL")?;
        let mut manager = match &client.issuer {
            Some(issuer) => {
                let manager =
                    AuthorizationManager::new_allowing_private_addresses(resource.clone());
                let mut manager = manager.await?;
                manager.set_expected_issuer(issuer)?;
                manager
            }
            None => AuthorizationManager::new(resource.clone()).await?,
        };
        let is_own = |url: &str| Url::parse(url).is_ok_and(|url| url.origin() == resource.origin());
        let metadata = match manager.resolve_metadata_from_challenge(challenge).await {
            Ok(found) => found.metadata,
            // Servers of protocol 2025-03-26 keep the metadata at their root, whatever the path of
            // their issuer. Within the server's own origin, that cannot mix two parties up.
            Err(AuthError::AuthorizationServerMismatch { expected_issuer, received_issuer })
                if client.issuer.is_none()
                    && is_own(&expected_issuer)
                    && is_own(&received_issuer) =>
            {
                let document = get(resource.join(ROOT_METADATA)?).await?;
                let metadata: AuthorizationMetadata = serde_json::from_str(&document)?;
                if metadata.issuer != Some(received_issuer) {
                    return Err("its authorization server names more than one issuer".into());
                }
                metadata
            }
            Err(error) => return Err(with_root_cause(error).into()),
        };
        let endpoints = [&metadata.authorization_endpoint, &metadata.token_endpoint];
        for endpoint in endpoints.into_iter().chain(&metadata.registration_endpoint) {
            check_encrypted(endpoint, "an endpoint of its authorization server")?;
        }
        let credentials = InMemoryCredentialStore::new();
        manager.set_metadata(metadata.clone());
        manager.set_credential_store(credentials.clone());
        Ok(Self { resource, client, challenge, manager, metadata, credentials })
    }

    /// Has the user sign in. The new grant also asks for the scopes of the `earlier` one.
    pub(super) async fn sign_in(
        mut self,
        server: &str,
        oauth: &OAuth,
        browser: &Browser,
        earlier: Option<&Grant>,
    ) -> Result<Grant, BoxError> {
        self.check_issuer(earlier)?;
        let redirect_uri = self.client.redirect_uri.as_ref().unwrap_or(&browser.redirect_uri);
        let scopes = self.scopes(earlier).await;
        let scopes: Vec<&str> = scopes.iter().map(String::as_str).collect();
        let own_secret = self.identify(oauth, redirect_uri, &scopes).await?;

        let url = Url::parse(&self.manager.get_authorization_url(&scopes).await?)?;
        let state = parameter(&url, "state").ok_or("the page's address has no state")?;
        let sign_in = SignIn {
            server: server.to_owned(),
            url: url.into(),
            redirect_uri: redirect_uri.clone(),
            state: state.clone(),
        };
        let landing = Url::parse(redirect_uri)?.join((browser.visit)(sign_in).await?.trim())?;
        if parameter(&landing, "state").as_ref() != Some(&state) {
            return Err("the browser came back from another sign-in".into());
        }
        let Some(code) = parameter(&landing, "code") else {
            let words = ["error", "error_description"].map(|name| parameter(&landing, name));
            let words = words.into_iter().flatten().collect::<Vec<_>>().join(": ");
            return Err(format!("the authorization server gave no code ({words})").into());
        };
        let issuer = parameter(&landing, "iss");
        self.manager.exchange_code_for_token_with_issuer(&code, &state, issuer.as_deref()).await?;
        self.grant(own_secret).await
    }

    /// Gets a token for a client that acts for itself.
    pub(super) async fn sign_in_as_service(
        mut self,
        earlier: Option<&Grant>,
    ) -> Result<Grant, BoxError> {
        self.check_issuer(earlier)?;
        let mut scopes = self.scopes(earlier).await;
        scopes.retain(|scope| scope != "offline_access");
        let config = ClientCredentialsConfig::ClientSecret {
            client_id: self.client.id.clone().unwrap_or_default(),
            client_secret: self.client.secret.clone().unwrap_or_default(),
            scopes,
            resource: Some(self.resource.to_string()),
        };
        self.manager.configure_client_credentials(&config)?;
        self.manager.exchange_client_credentials(&config).await?;
        self.grant(None).await
    }

    /// The successor of `old`, or `None` if only a new sign-in can give one.
    pub(super) async fn refresh(mut self, old: &Grant) -> Result<Option<Grant>, BoxError> {
        let is_given = self.client.id.as_ref() == Some(&old.client_id);
        let secret = if is_given { &self.client.secret } else { &old.client_secret };
        self.configure(&old.client_id, secret.clone(), self.resource.as_str())?;
        let tokens = serde_json::from_value(json!({
            "token_type": "bearer",
            "access_token": old.access_token,
            "refresh_token": old.refresh_token,
        }))?;
        let stored =
            StoredCredentials::new(old.client_id.clone(), Some(tokens), old.scopes.clone(), None);
        self.credentials.save(stored.with_issuer(old.issuer.clone())).await?;

        let disowns_client =
            |why: &str| why.contains("invalid_client") || why.contains("unauthorized_client");
        match self.manager.refresh_token().await {
            Ok(_) => self.grant(old.client_secret.clone()).await.map(Some),
            Err(AuthError::AuthorizationRequired | AuthError::TokenRefreshRejected(_)) => Ok(None),
            Err(AuthError::TokenRefreshFailed(why)) if disowns_client(&why) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn issuer(&self) -> &str {
        self.metadata.issuer.as_ref().unwrap_or(&self.metadata.token_endpoint)
    }

    fn has_issued(&self, grant: &Grant) -> bool {
        grant.issuer.as_deref() == Some(self.issuer())
    }

    /// Keeps the application's secret with the authorization server that has accepted it before,
    /// whichever the MCP server names. [`discover`](Self::discover) checks an issuer that is given.
    fn check_issuer(&self, earlier: Option<&Grant>) -> Result<(), BoxError> {
        let has_changed = earlier.is_some_and(|grant| !self.has_issued(grant));
        if has_changed && self.client.secret.is_some() && self.client.issuer.is_none() {
            let issuer = self.issuer();
            let why = format!(
                "its authorization server has changed to {issuer}; if that may see the client's \
                 secret, give it as the client's `issuer`"
            );
            return Err(why.into());
        }
        Ok(())
    }

    /// The scopes to ask for. A server that wants a further one names only that.
    async fn scopes(&self, earlier: Option<&Grant>) -> Vec<String> {
        let demand =
            self.challenge.map(|header| WWWAuthenticateParams::parse(header, self.resource));
        let mut scopes = self.client.scopes.clone();
        if scopes.is_empty() || demand.is_some_and(|demand| demand.is_insufficient_scope()) {
            scopes.extend(self.manager.select_initial_scopes(&[]).await);
        }
        if let Some(earlier) = earlier.filter(|grant| self.has_issued(grant)) {
            scopes.extend_from_slice(&earlier.scopes);
        }
        scopes.sort();
        scopes.dedup();
        scopes
    }

    /// Settles who the client is, in the protocol's order of preference. Returns the secret that it
    /// got by registering.
    async fn identify(
        &mut self,
        oauth: &OAuth,
        redirect_uri: &str,
        scopes: &[&str],
    ) -> Result<Option<String>, BoxError> {
        let support = self.metadata.additional_fields.get("client_id_metadata_document_supported");
        let document = oauth.client_metadata_url.as_ref().filter(|_| support == Some(&json!(true)));
        if let Some(id) = self.client.id.as_ref().or(document) {
            self.configure(id, self.client.secret.clone(), redirect_uri)?;
            return Ok(None);
        }
        if self.metadata.registration_endpoint.is_none() {
            return Err("its authorization server registers no clients; give a client id".into());
        }
        let client = self.manager.register_client(&oauth.client_name, redirect_uri, scopes).await?;
        Ok(client.client_secret)
    }

    fn configure(
        &mut self,
        id: &str,
        secret: Option<String>,
        redirect_uri: &str,
    ) -> Result<(), AuthError> {
        let mut config = OAuthClientConfig::new(id, redirect_uri);
        config.client_secret = secret;
        self.manager.configure_client(config)
    }

    /// The grant that the manager has just received.
    async fn grant(&self, client_secret: Option<String>) -> Result<Grant, BoxError> {
        let stored = self.credentials.load().await?.ok_or("no token was given")?;
        let tokens = serde_json::to_value(stored.token_response)?;
        let text = |name: &str| tokens[name].as_str().map(str::to_owned);
        Ok(Grant {
            access_token: text("access_token").ok_or("no token was given")?,
            refresh_token: text("refresh_token"),
            renew_at: tokens["expires_in"].as_u64().map(renewal_time),
            scopes: stored.granted_scopes,
            issuer: stored.issuer,
            client_id: stored.client_id,
            client_secret,
        })
    }
}

fn check_encrypted(url: &str, what: &str) -> Result<(), BoxError> {
    match Url::parse(url) {
        Ok(url) if url.scheme() == "https" || url.scheme() == "http" && is_loopback(&url) => Ok(()),
        _ => Err(format!("{what} is not https, so anyone on the way could read a token").into()),
    }
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

fn with_root_cause(error: AuthError) -> String {
    match error.source().map(root_cause) {
        Some(root) => format!("{error}: {root}"),
        None => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::check_encrypted;

    #[test]
    fn only_this_machine_is_reached_without_tls() {
        for url in ["https://as.example/token", "http://127.0.0.1:9/token", "http://[::1]/"] {
            assert!(check_encrypted(url, "it").is_ok(), "{url}");
        }
        for url in ["http://as.example/token", "javascript:alert(1)", "file://localhost/a", ""] {
            assert!(check_encrypted(url, "it").is_err(), "{url}");
        }
    }
}
