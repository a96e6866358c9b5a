//! A server's list of tools.
//!
//! rmcp reads a list slowly, and drops the members that it does not know, such as `execution`. So a
//! page travels through it as text. It gets to read only the tools whose arguments it must copy into
//! HTTP headers.

use std::{collections::HashSet, time::Duration};

use headstart::{Error, ErrorKind, Json};
use rmcp::{
    Peer, RoleClient, ServiceError,
    model::{ClientRequest, ListToolsRequest, PaginatedRequestParams},
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};

use super::{errors, exact};

const MAX_PAGES: usize = 1000;
const MAX_TOOLS: usize = 20_000;
/// The member of `_meta` that holds a page's text.
const QUOTED: &str = "headstart/page";

/// What a server offers.
#[derive(Default)]
pub(crate) struct Listing {
    /// As JSON, so that one malformed entry does not spoil the rest.
    pub(crate) tools: Vec<Json>,
    /// The tools that ask for an argument in a header in a way that the protocol forbids.
    pub(crate) with_bad_headers: HashSet<String>,
    pub(crate) instructions: Option<String>,
    /// For how long the list holds, if the server says.
    pub(crate) lifetime: Option<Duration>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<T> {
    tools: Vec<T>,
    #[serde(default)]
    next_cursor: Value,
    #[serde(default)]
    ttl_ms: Value,
    // Only a call's result has these two.
    content: Option<IgnoredAny>,
    structured_content: Option<IgnoredAny>,
}

/// Fetches every page.
pub(super) async fn fetch(peer: &Peer<RoleClient>) -> Result<Listing, Error> {
    let instructions = peer.peer_info().and_then(|info| info.instructions.clone());
    let mut listing = Listing { instructions, ..Listing::default() };
    let (mut cursors, mut cursor) = (HashSet::new(), None);
    while cursors.len() < MAX_PAGES && listing.tools.len() <= MAX_TOOLS {
        let follows_empty_cursor = cursor.as_deref() == Some("");
        let params = PaginatedRequestParams::default().with_cursor(cursor);
        let request = ClientRequest::ListToolsRequest(ListToolsRequest::with_param(params));
        cursor = match peer.send_request(request).await {
            Ok(result) => listing.add(&exact::json(&result)?)?,
            // A server may have only resources or prompts.
            Err(error) if errors::is_unknown_method(&error) => None,
            // An empty cursor is a valid one, but some servers mean the end by it.
            Err(ServiceError::McpError(_)) if follows_empty_cursor => None,
            Err(error) => return Err(errors::from_request(&error)),
        };
        if !cursor.clone().is_some_and(|next| cursors.insert(next)) {
            return Ok(listing);
        }
    }
    let why = format!("it lists more than {MAX_TOOLS} tools or {MAX_PAGES} pages");
    Err(Error::new(ErrorKind::Limit, why))
}

impl Listing {
    pub(crate) fn offers_the_same(&self, other: &Self) -> bool {
        self.tools == other.tools && self.instructions == other.instructions
    }

    /// Adds a page as rmcp has read it, and returns the cursor of the next.
    fn add(&mut self, result: &Value) -> Result<Option<String>, Error> {
        let page = match result["_meta"][QUOTED].as_str() {
            Some(text) => serde_json::from_str(text),
            None => serde_json::from_str(&result.to_string()),
        };
        let page: Page<Json> =
            page.map_err(|_| Error::new(ErrorKind::Protocol, "its list of tools is malformed"))?;
        if let Some(accepted) = result["tools"].as_array() {
            let accepted: HashSet<_> = accepted.iter().map(|tool| tool["name"].as_str()).collect();
            let shown = page.tools.iter().filter(|tool| uses_headers(tool.as_str()));
            let names = shown
                .filter_map(|tool| Some(tool.decode::<Value>().ok()?["name"].as_str()?.to_owned()));
            self.with_bad_headers.extend(names.filter(|name| !accepted.contains(&Some(name))));
        }
        // The cast saturates.
        let lifetime = page.ttl_ms.as_f64().map(|millis| Duration::from_millis(millis as u64));
        self.lifetime = self.lifetime.into_iter().chain(lifetime).min();
        self.tools.extend(page.tools);
        Ok(page.next_cursor.as_str().map(str::to_owned))
    }
}

/// If `answer` is a page of tools, the answer that rmcp gets in its place.
pub(super) fn quote(answer: &str) -> Option<String> {
    if !answer.contains(r#""tools""#) {
        return None;
    }
    let result = exact::member(answer, "result").ok()??;
    let page: Page<&RawValue> = serde_json::from_str(result.get()).ok()?;
    if page.content.is_some() || page.structured_content.is_some() {
        return None;
    }
    let shown = page.tools.iter().map(|tool| tool.get()).filter(|tool| uses_headers(tool));
    let shown = shown.collect::<Vec<_>>().join(",");
    let text = serde_json::to_string(result.get()).ok()?;
    let quoted = format!(r#"{{"tools":[{shown}],"_meta":{{"{QUOTED}":{text}}}}}"#);
    Some(exact::splice(answer, result, &quoted))
}

fn uses_headers(tool: &str) -> bool {
    tool.contains(r#""x-mcp-header""#)
}
