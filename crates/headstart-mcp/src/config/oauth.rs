//! The key `oauth` of a server with a URL.

use serde::Deserialize;

use super::node::{Mistake, Node, Strings};
use crate::{
    oauth::OAuthClient,
    server::{Address, Server, Source},
};

/// Gives `server` the client that its entry describes.
pub(super) fn apply(entry: Node<'_>, mut server: Server) -> Result<Server, Mistake> {
    let client = match Entry::deserialize(entry)?.oauth {
        Some(Setting::Client(client)) => client,
        Some(Setting::Switch(false)) => {
            if let Source::External(Address::Http(endpoint)) = &mut server.source {
                endpoint.declines_oauth = true;
            }
            return Ok(server);
        }
        Some(Setting::Switch(true)) | None => return Ok(server),
    };
    let mut built = match (client.client_id, client.client_secret) {
        (Some(id), secret) => OAuthClient::registered(id, secret),
        (None, None) => OAuthClient::new(),
        (None, Some(_)) => return Err(entry.mistake("\"clientSecret\" needs a \"clientId\"")),
    };
    let scopes = client.scopes.map(Strings::into_vec).unwrap_or_default();
    built = built.scopes(scopes.iter().flat_map(|scopes| scopes.split_whitespace()));
    let on_port = client.callback_port.map(|port| format!("http://localhost:{}/callback", port.0));
    if let Some(uri) = client.redirect_uri.or(on_port) {
        built = built.redirect_uri(uri);
    }
    if let Some(issuer) = client.issuer {
        built = built.issuer(issuer);
    }
    Ok(server.oauth_client(built))
}

#[derive(Deserialize)]
struct Entry {
    oauth: Option<Setting>,
}

#[derive(Deserialize)]
enum Setting {
    #[serde(rename = "Text")]
    Switch(bool),
    #[serde(rename = "Object")]
    Client(Client),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Client {
    client_id: Option<String>,
    client_secret: Option<String>,
    #[serde(alias = "scope")]
    scopes: Option<Strings>,
    redirect_uri: Option<String>,
    callback_port: Option<Port>,
    issuer: Option<String>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Port(u16);

impl TryFrom<String> for Port {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let port = text.trim().parse().ok().filter(|&port| port > 0);
        port.map(Self).ok_or("a port must be a number from 1 to 65535")
    }
}
