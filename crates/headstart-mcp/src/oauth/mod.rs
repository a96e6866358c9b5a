//! Signing in to HTTP servers with OAuth.
//!
//! | file | job |
//! |---|---|
//! | `settings` | what the application gives |
//! | `authorizer` | one server's token: when to renew it, and when to ask the user |
//! | `flow` | the exchanges with an authorization server, through rmcp |
//! | `grant` | what a sign-in yields, and its stored form |
//! | `store`, `file_store` | where that is kept |

mod authorizer;
mod file_store;
mod flow;
mod grant;
mod settings;
mod store;

pub(crate) use self::authorizer::{Authorizer, sign_in};
pub use self::{
    file_store::FileTokenStore,
    settings::{OAuth, OAuthClient, SignIn},
    store::{TokenKey, TokenStore, Tokens},
};
