//! One user's token for one server.
//!
//! The transport asks for the token, and has it renewed when the server turns it down. If only the
//! user can help, the request fails with an error that leads to [`sign_in`]. So whoever made the
//! request decides whether to wait for that, outside the request's timeout.

use std::{
    error::Error as StdError,
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use headstart::{BoxError, Error, ErrorKind};
use reqwest::Url;
use tokio::{
    sync::OnceCell,
    time::{Instant, timeout},
};
use tracing::Instrument;

use super::{
    flow::Flow,
    grant::Grant,
    settings::{OAuth, OAuthClient},
    store::TokenKey,
};
use crate::{
    client::Challenge,
    util::{lock, one_line},
};

const SIGN_IN_TIMEOUT: Duration = Duration::from_secs(300);
/// It covers the wait for the store's lock.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Authorizer {
    server: String,
    url: Url,
    key: TokenKey,
    oauth: OAuth,
    client: OAuthClient,
    /// A copy of what the store holds, once `loaded` is set.
    grant: Mutex<Option<Grant>>,
    loaded: OnceCell<()>,
    /// Held during a sign-in. It keeps when the last one failed, and why.
    signing_in: tokio::sync::Mutex<Option<(Instant, Error)>>,
}

impl Authorizer {
    pub(crate) fn new(server: &str, url: Url, oauth: OAuth, client: OAuthClient) -> Arc<Self> {
        Arc::new(Self {
            server: server.to_owned(),
            key: TokenKey::new(place_of_tokens(&url, &client), &oauth.user),
            url,
            oauth,
            client,
            grant: Mutex::default(),
            loaded: OnceCell::new(),
            signing_in: tokio::sync::Mutex::default(),
        })
    }

    /// The token to send. A failure here is only logged, since the server may take the old token,
    /// or need none. If not, [`renew`](Self::renew) reports it.
    pub(crate) async fn token(self: &Arc<Self>) -> Option<String> {
        let load = async {
            if let Err(error) = self.load().await {
                tracing::warn!(%error, "the stored tokens could not be read");
            }
        };
        self.loaded.get_or_init(|| load).await;
        let grant = lock(&self.grant).clone()?;
        if !grant.is_due() {
            return Some(grant.access_token);
        }
        let expiry = Challenge { sent: Some(grant.access_token), header: None, lacks_scope: false };
        match self.renew(&expiry).await {
            Ok(Some(token)) => return Some(token),
            Ok(None) => {}
            Err(error) => tracing::warn!(%error, "a token that expires could not be renewed"),
        }
        // The next try waits until the server turns the token down.
        if let Some(grant) = &mut *lock(&self.grant) {
            grant.renew_at = None;
        }
        expiry.sent
    }

    /// A token in place of the one that was turned down, if one can be had without the user.
    pub(crate) async fn renew(
        self: &Arc<Self>,
        challenge: &Challenge,
    ) -> Result<Option<String>, Error> {
        let (this, challenge) = (self.clone(), challenge.clone());
        // A refresh that was dropped halfway would lose the new refresh token with the old one spent.
        let task = async move { within(RENEWAL_TIMEOUT, this.renew_in_turn(&challenge)).await };
        let renewed = tokio::spawn(task.in_current_span()).await;
        let renewed = renewed.unwrap_or_else(|error| Err(error.into()));
        renewed.map_err(|why| self.error("no token could be got", &why))
    }

    async fn renew_in_turn(&self, challenge: &Challenge) -> Result<Option<String>, BoxError> {
        let _turn = self.oauth.store.lock(&self.key).await?;
        let old = self.load().await?;
        // Another request or another process may have got a new token meanwhile.
        if let Some(grant) = &old
            && challenge.sent.as_ref() != Some(&grant.access_token)
            && !grant.is_due()
        {
            return Ok(Some(grant.access_token.clone()));
        }
        let discover = Flow::discover(&self.url, &self.client, challenge.header.as_deref());
        let new = match old {
            _ if self.client.acts_for_itself => {
                discover.await?.sign_in_as_service(old.as_ref()).await?
            }
            Some(old) if old.refresh_token.is_some() && !challenge.lacks_scope => {
                let Some(new) = discover.await?.refresh(&old).await? else {
                    self.save(Grant { refresh_token: None, renew_at: None, ..old }).await?;
                    return Ok(None);
                };
                new
            }
            _ => return Ok(None),
        };
        let token = new.access_token.clone();
        self.save(new).await?;
        Ok(Some(token))
    }

    /// The error of a request that no token at hand gets through.
    pub(crate) fn needs_sign_in(self: &Arc<Self>, challenge: Challenge) -> Error {
        let why = match &challenge {
            Challenge { lacks_scope: true, .. } => "the token lacks a scope that it needs",
            Challenge { sent: Some(_), .. } => "it refused the token",
            Challenge { sent: None, .. } => "it needs a sign-in",
        };
        let needed = SignInNeeded { authorizer: self.clone(), challenge, since: Instant::now() };
        Error::new(ErrorKind::Auth, why).with_source(needed)
    }

    /// Requests that are turned away together share one sign-in, and its failure.
    async fn sign_in(&self, challenge: &Challenge, since: Instant) -> Result<(), Error> {
        let mut last_failure = self.signing_in.lock().await;
        let earlier = lock(&self.grant).clone();
        if earlier.as_ref().is_some_and(|it| Some(&it.access_token) != challenge.sent.as_ref()) {
            return Ok(());
        }
        if let Some((_, error)) = last_failure.as_ref().filter(|(failed, _)| *failed > since) {
            return Err(error.clone());
        }
        let signing_in = async {
            let browser = self.oauth.browser.as_ref().ok_or("there is no user to ask")?;
            let flow = Flow::discover(&self.url, &self.client, challenge.header.as_deref()).await?;
            let grant = flow.sign_in(&self.server, &self.oauth, browser, earlier.as_ref()).await?;
            let _turn = self.oauth.store.lock(&self.key).await?;
            self.save(grant).await
        };
        within(SIGN_IN_TIMEOUT, signing_in).await.map_err(|why| {
            let what = match &challenge.header {
                Some(header) if header.contains("resource_metadata") => "it needs a sign-in",
                _ => "it needs an Authorization header or a sign-in",
            };
            let error = self.error(&format!("{what}, which failed"), &why);
            *last_failure = Some((Instant::now(), error.clone()));
            error
        })
    }

    async fn load(&self) -> Result<Option<Grant>, BoxError> {
        let tokens = self.oauth.store.load(&self.key).await?;
        let grant = tokens.as_ref().and_then(Grant::decode);
        lock(&self.grant).clone_from(&grant);
        Ok(grant)
    }

    async fn save(&self, grant: Grant) -> Result<(), BoxError> {
        let saved = self.oauth.store.save(&self.key, grant.encode()?).await;
        saved.map_err(|why| format!("the tokens could not be stored: {why}"))?;
        *lock(&self.grant) = Some(grant);
        Ok(())
    }

    /// rmcp's errors can quote the server's URL, whose query can hold a key.
    fn error(&self, what: &str, why: &BoxError) -> Error {
        let mut why = why.to_string();
        if let Some(query) = self.url.query() {
            why = why.replace(&format!("?{query}"), "");
        }
        Error::new(ErrorKind::Auth, one_line(&format!("{what}: {why}")))
    }
}

/// The server's part of a [`TokenKey`]. Two clients of one server can have different rights.
fn place_of_tokens(url: &Url, client: &OAuthClient) -> String {
    let mut place = url.clone();
    if let Some(id) = &client.id {
        let kind = if client.acts_for_itself { "service" } else { "client" };
        place.set_fragment(Some(&format!("{kind}={id}")));
    }
    place.into()
}

/// The sign-in that may cure `error`, if there is one. The request that failed had no effect.
pub(crate) fn sign_in(error: &Error) -> Option<impl Future<Output = Result<(), Error>> + use<>> {
    let needed = error.source()?.downcast_ref::<SignInNeeded>()?;
    let SignInNeeded { authorizer, challenge, since } = needed.clone();
    if authorizer.client.acts_for_itself {
        return None;
    }
    Some(async move { authorizer.sign_in(&challenge, since).await })
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, BoxError> {
    timeout(limit, work).await.map_err(|_| format!("it took more than {limit:?}"))?
}

/// The source of an error that a sign-in may cure.
#[derive(Clone)]
struct SignInNeeded {
    authorizer: Arc<Authorizer>,
    challenge: Challenge,
    since: Instant,
}

impl fmt::Display for SignInNeeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a sign-in is needed")
    }
}

impl fmt::Debug for SignInNeeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SignInNeeded").finish_non_exhaustive()
    }
}

impl StdError for SignInNeeded {}
