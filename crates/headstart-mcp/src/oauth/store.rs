//! Where tokens are kept.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex},
};

use futures_util::future::BoxFuture;
use headstart::BoxError;

use crate::util::lock;

/// Keeps tokens between runs of the application. They let anyone act as the user, so keep them as
/// you would a password. Deleting them signs the user out from the next start.
pub trait TokenStore: Send + Sync + 'static {
    /// What was last saved under `key`.
    fn load(&self, key: &TokenKey)
    -> impl Future<Output = Result<Option<Tokens>, BoxError>> + Send;

    /// Replaces what is saved under `key`, whole or not at all.
    fn save(
        &self,
        key: &TokenKey,
        tokens: Tokens,
    ) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// Waits until nobody else holds `key`, and holds it until the guard is dropped. `load` and
    /// `save` are called meanwhile, and must not wait for it.
    ///
    /// Many refresh tokens work once, and a second use signs the user out. So all who share the
    /// store must take turns to refresh.
    fn lock(
        &self,
        key: &TokenKey,
    ) -> impl Future<Output = Result<impl Send + 'static, BoxError>> + Send;
}

/// Whose tokens, for which server.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TokenKey {
    server: String,
    user: String,
}

impl TokenKey {
    /// The key of `user` for the server with this URL.
    pub fn new(server: impl Into<String>, user: impl Into<String>) -> Self {
        Self { server: server.into(), user: user.into() }
    }

    /// The server's URL. Its name plays no part, so no other server can take it and get the tokens.
    ///
    /// If the application gave a client id, the URL's fragment holds it.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// The user, as given to [`OAuth::store`](crate::OAuth::store).
    pub fn user(&self) -> &str {
        &self.user
    }
}

/// Leaves out the URL, which can hold a secret.
impl fmt::Debug for TokenKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokenKey").field("user", &self.user).finish_non_exhaustive()
    }
}

/// What a sign-in has yielded, as a text to keep unchanged. `Debug` does not show it.
#[derive(Clone)]
pub struct Tokens(String);

impl Tokens {
    /// The tokens whose [text](Self::as_str) was stored.
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The text to store.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokens").finish_non_exhaustive()
    }
}

type Answer<'a, T> = BoxFuture<'a, Result<T, BoxError>>;

/// A [`TokenStore`] without its types.
pub(super) trait DynTokenStore: Send + Sync {
    fn load<'a>(&'a self, key: &'a TokenKey) -> Answer<'a, Option<Tokens>>;
    fn save<'a>(&'a self, key: &'a TokenKey, tokens: Tokens) -> Answer<'a, ()>;
    fn lock<'a>(&'a self, key: &'a TokenKey) -> Answer<'a, Box<dyn Send>>;
}

impl<S: TokenStore> DynTokenStore for S {
    fn load<'a>(&'a self, key: &'a TokenKey) -> Answer<'a, Option<Tokens>> {
        Box::pin(TokenStore::load(self, key))
    }

    fn save<'a>(&'a self, key: &'a TokenKey, tokens: Tokens) -> Answer<'a, ()> {
        Box::pin(TokenStore::save(self, key, tokens))
    }

    fn lock<'a>(&'a self, key: &'a TokenKey) -> Answer<'a, Box<dyn Send>> {
        Box::pin(async { Ok(Box::new(TokenStore::lock(self, key).await?) as Box<dyn Send>) })
    }
}

/// The store of an application that gives none.
#[derive(Default)]
pub(super) struct MemoryTokenStore {
    tokens: Mutex<HashMap<TokenKey, Tokens>>,
    turns: Mutex<HashMap<TokenKey, Arc<tokio::sync::Mutex<()>>>>,
}

impl TokenStore for MemoryTokenStore {
    async fn load(&self, key: &TokenKey) -> Result<Option<Tokens>, BoxError> {
        Ok(lock(&self.tokens).get(key).cloned())
    }

    async fn save(&self, key: &TokenKey, tokens: Tokens) -> Result<(), BoxError> {
        lock(&self.tokens).insert(key.clone(), tokens);
        Ok(())
    }

    async fn lock(&self, key: &TokenKey) -> Result<impl Send + 'static, BoxError> {
        let turn = lock(&self.turns).entry(key.clone()).or_default().clone();
        Ok(turn.lock_owned().await)
    }
}
