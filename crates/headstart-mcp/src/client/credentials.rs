//! What a request says about who sends it, and what follows when the server turns it away.

use std::sync::Arc;

use headstart::{Error, ErrorKind};

use super::errors::{self, HttpError};
use crate::{oauth::Authorizer, server::Endpoint};

const NEEDS_OAUTH: &str = if cfg!(feature = "oauth") {
    "it needs a sign-in with OAuth; see `McpBuilder::oauth`, or set the Authorization header"
} else {
    "it needs a sign-in with OAuth; turn on the `oauth` feature of headstart-mcp, or set the \
     Authorization header"
};
const NEEDS_HEADER: &str = "it needs credentials; set the Authorization header";

#[derive(Clone)]
pub(super) enum Credentials {
    None,
    /// The application has set the `Authorization` header, or put a user's name in the URL.
    Given,
    OAuth(Arc<Authorizer>),
}

/// A server's demand for a token, or for a better one.
#[derive(Clone)]
#[cfg_attr(not(feature = "oauth"), expect(dead_code))]
pub(crate) struct Challenge {
    /// The token that the request had.
    pub(crate) sent: Option<String>,
    /// The answer's `WWW-Authenticate` header.
    pub(crate) header: Option<String>,
    pub(crate) lacks_scope: bool,
}

impl Credentials {
    pub(super) fn of(endpoint: &Endpoint) -> Self {
        match &endpoint.authorizer {
            Some(authorizer) => Self::OAuth(authorizer.clone()),
            None if endpoint.has_credentials() => Self::Given,
            None => Self::None,
        }
    }

    /// Sends a request with the token that `send` is given. A server that challenges a request has
    /// not acted on it, so it is sent once more if there is a new token.
    pub(super) async fn send<T, F>(
        &self,
        send: impl Fn(Option<String>) -> F,
    ) -> Result<T, HttpError>
    where
        F: Future<Output = Result<T, HttpError>>,
    {
        let authorizer = match self {
            Self::None => return send(None).await.map_err(explain_lack),
            Self::Given => return send(None).await,
            Self::OAuth(authorizer) => authorizer,
        };
        let token = authorizer.token().await;
        let mut challenge = match send(token.clone()).await {
            Ok(answer) => return Ok(answer),
            Err(error) => Challenge::of(error, token)?,
        };
        if let Some(token) = authorizer.renew(&challenge).await.map_err(errors::unauthorized)? {
            challenge = match send(Some(token.clone())).await {
                Ok(answer) => return Ok(answer),
                Err(error) => Challenge::of(error, Some(token))?,
            };
        }
        Err(errors::unauthorized(authorizer.needs_sign_in(challenge)))
    }
}

impl Challenge {
    /// Gives back an error that is no challenge.
    fn of(error: HttpError, sent: Option<String>) -> Result<Self, HttpError> {
        let (header, lacks_scope) = match error {
            HttpError::AuthRequired(demand) => (Some(demand.www_authenticate_header), false),
            HttpError::InsufficientScope(demand)
                if demand.www_authenticate_header.contains("insufficient_scope") =>
            {
                (Some(demand.www_authenticate_header), true)
            }
            _ if errors::status(&error) == Some(401) => (None, false),
            _ => return Err(error),
        };
        Ok(Self { sent, header, lacks_scope })
    }
}

/// Says what a server wants that has challenged a request with no credentials.
fn explain_lack(error: HttpError) -> HttpError {
    let why = match Challenge::of(error, None).map(|challenge| challenge.header) {
        Ok(Some(header)) if header.contains("resource_metadata") => NEEDS_OAUTH,
        Ok(_) => NEEDS_HEADER,
        Err(error) => return error,
    };
    errors::unauthorized(Error::new(ErrorKind::Auth, why))
}
