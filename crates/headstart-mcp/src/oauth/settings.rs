//! What the application says about signing in.

use std::{fmt, sync::Arc};

use futures_util::future::BoxFuture;
use headstart::BoxError;

use super::store::{DynTokenStore, MemoryTokenStore, TokenStore};

type Callback = dyn Fn(SignIn) -> BoxFuture<'static, Result<String, BoxError>> + Send + Sync;

/// How one user signs in to the HTTP servers that ask for it. Give it to
/// [`McpBuilder::oauth`](crate::McpBuilder::oauth).
///
/// ```
/// use headstart::BoxError;
/// use headstart_mcp::{FileTokenStore, OAuth, SignIn};
///
/// async fn visit(sign_in: SignIn) -> Result<String, BoxError> {
///     println!("Open {}, then paste the address that it leads to.", sign_in.url());
///     let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await?;
///     Ok(line.ok_or("no address was given")??)
/// }
///
/// let oauth = OAuth::new()
///     .store(FileTokenStore::new("/var/lib/shop/tokens"), "ann")
///     .on_sign_in("https://shop.example/signed-in", visit);
/// ```
///
/// A start or a call fails if its sign-in takes over five minutes, or the refresh of its token over
/// one.
#[derive(Clone)]
#[must_use]
pub struct OAuth {
    pub(super) store: Arc<dyn DynTokenStore>,
    pub(super) user: String,
    pub(super) browser: Option<Browser>,
    pub(super) client_name: String,
    pub(super) client_metadata_url: Option<String>,
}

/// The application's way to the user's browser, and back.
#[derive(Clone)]
pub(super) struct Browser {
    pub(super) redirect_uri: String,
    pub(super) visit: Arc<Callback>,
}

impl OAuth {
    /// Keeps tokens in memory, which its clones share, and cannot ask the user to sign in.
    pub fn new() -> Self {
        Self {
            store: Arc::new(MemoryTokenStore::default()),
            user: String::new(),
            browser: None,
            client_name: "headstart".to_owned(),
            client_metadata_url: None,
        }
    }

    /// Keeps the tokens in `store`, as those of `user`.
    pub fn store(self, store: impl TokenStore, user: impl Into<String>) -> Self {
        Self { store: Arc::new(store), user: user.into(), ..self }
    }

    /// Sets how the user is asked to sign in. `visit` shows them [`SignIn::url`], waits until their
    /// browser comes to `redirect_uri`, and returns the address that it asked for, with its query.
    ///
    /// Its future is dropped after five minutes, or when the sign-in is no longer needed. The text
    /// of its error says why the server or the call failed.
    pub fn on_sign_in<F>(
        self,
        redirect_uri: impl Into<String>,
        visit: impl Fn(SignIn) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<String, BoxError>> + Send + 'static,
    {
        let visit: Arc<Callback> = Arc::new(move |sign_in| Box::pin(visit(sign_in)));
        Self { browser: Some(Browser { redirect_uri: redirect_uri.into(), visit }), ..self }
    }

    /// Sets the name under which the application registers itself, which users see when they
    /// consent. The default is `headstart`.
    pub fn client_name(self, name: impl Into<String>) -> Self {
        Self { client_name: name.into(), ..self }
    }

    /// Gives the HTTPS address of the application's client ID metadata document. With an
    /// authorization server that reads such documents, it takes the place of registering.
    pub fn client_metadata_url(self, url: impl Into<String>) -> Self {
        Self { client_metadata_url: Some(url.into()), ..self }
    }
}

impl Default for OAuth {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for OAuth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuth")
            .field("user", &self.user)
            .field("redirect_uri", &self.browser.as_ref().map(|browser| &browser.redirect_uri))
            .finish_non_exhaustive()
    }
}

/// A page on which the user is to sign in.
#[derive(Clone, Debug)]
pub struct SignIn {
    pub(super) server: String,
    pub(super) url: String,
    pub(super) redirect_uri: String,
    pub(super) state: String,
}

impl SignIn {
    /// The name of the MCP server that asks.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// The page's address. It is HTTPS, unless it is on this machine.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Where the browser will be sent afterwards.
    pub fn redirect_uri(&self) -> &str {
        &self.redirect_uri
    }

    /// The parameter `state` of that redirect, which tells it from any other.
    pub fn state(&self) -> &str {
        &self.state
    }
}

/// Who the application is to one server's authorization server. Give it to
/// [`Server::oauth_client`](crate::Server::oauth_client).
///
/// Most servers need none, because the application registers itself.
#[derive(Clone, Default)]
#[must_use]
pub struct OAuthClient {
    pub(super) id: Option<String>,
    pub(super) secret: Option<String>,
    pub(super) acts_for_itself: bool,
    pub(super) scopes: Vec<String>,
    pub(super) redirect_uri: Option<String>,
    pub(super) issuer: Option<String>,
}

impl OAuthClient {
    /// A client that registers itself.
    pub fn new() -> Self {
        Self::default()
    }

    /// A client that you have registered, with its secret if it has one.
    pub fn registered(id: impl Into<String>, secret: Option<String>) -> Self {
        Self { id: Some(id.into()), secret, ..Self::default() }
    }

    /// A client that gets tokens in its own name, with no user: the client credentials grant.
    pub fn service(id: impl Into<String>, secret: impl Into<String>) -> Self {
        Self { acts_for_itself: true, ..Self::registered(id, Some(secret.into())) }
    }

    /// Sets the scopes to ask for, in place of those that the server suggests.
    pub fn scopes(self, scopes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { scopes: scopes.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets the redirect that the client is registered with, in place of that of
    /// [`OAuth::on_sign_in`].
    pub fn redirect_uri(self, uri: impl Into<String>) -> Self {
        Self { redirect_uri: Some(uri.into()), ..self }
    }

    /// Names the only authorization server that may be used, and so see the secret. Only one that is
    /// named here may have a private address when the MCP server's URL is not one.
    ///
    /// Without this, the secret goes to the first issuer that the MCP server names, and to no other
    /// while the tokens are kept.
    pub fn issuer(self, issuer: impl Into<String>) -> Self {
        Self { issuer: Some(issuer.into()), ..self }
    }
}

impl fmt::Debug for OAuthClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuthClient")
            .field("id", &self.id)
            .field("scopes", &self.scopes)
            .field("redirect_uri", &self.redirect_uri)
            .field("issuer", &self.issuer)
            .finish_non_exhaustive()
    }
}
