//! Leaves tools out of a request, and finds out which ones a provider refuses.
//!
//! A bisection's requests have the tools and no history, and ask for 16 tokens. They are sent only
//! if the error speaks of tools, there are more than 16, or a schema uses uncommon keywords, and
//! never for tools that the run has had accepted. Tools that the conversation has used are left out
//! last.

use std::collections::HashSet;

use serde_json::json;

use super::schema;
use crate::{
    Request, RequestKind, ToolChoice,
    message::{Message, ToolSpec},
};

/// How many tools a warning names.
const MAX_LISTED: usize = 50;

/// How many refused tools one bisection finds. The search goes on without those that it has found.
const MAX_REFUSED: usize = 8;

fn is_forced(request: &Request, name: &str) -> bool {
    matches!(&request.tool_choice, ToolChoice::Tool(forced) if forced == name)
}

/// Leaves a tool out, unless the request demands a call to it.
pub(super) fn omit(request: &mut Request, name: &str) {
    if !is_forced(request, name) {
        request.tools = request.tools.iter().filter(|tool| tool.name() != name).cloned().collect();
    }
}

pub(super) fn limit(request: &mut Request, count: usize) {
    let omitted: HashSet<&str> =
        beyond_limit(request, count).into_iter().map(ToolSpec::name).collect();
    let kept = request.tools.iter().filter(|tool| !omitted.contains(tool.name()));
    request.tools = kept.cloned().collect();
}

/// The tools that give way if there is room for only `count`: the last ones, sparing for as long as
/// possible those that the conversation has called, found by a search, or demands.
pub(super) fn beyond_limit(request: &Request, count: usize) -> Vec<&ToolSpec> {
    let mut in_use: HashSet<&str> = HashSet::new();
    for message in request.messages.iter() {
        in_use.extend(message.calls().map(|call| call.name.as_str()));
        in_use.extend(message.results().flat_map(|result| &result.loads).map(String::as_str));
    }
    let mut tools: Vec<&ToolSpec> = request.tools.iter().collect();
    tools.sort_by_key(|tool| (!is_forced(request, tool.name()), !in_use.contains(tool.name())));
    tools.split_off(count.min(tools.len()))
}

/// The names of the tools, for a person to read.
pub(super) fn list<'a>(tools: impl Iterator<Item = &'a ToolSpec>) -> String {
    let names: Vec<&str> = tools.map(ToolSpec::name).collect();
    match names.split_at_checked(MAX_LISTED) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{} and {} more", first.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}

/// What a provider holds against a list of tools.
#[derive(Debug, Default)]
pub struct RefusedTools {
    /// Tools that it takes only with a simpler schema.
    pub(super) too_complex: Vec<ToolSpec>,
    /// Tools that it does not take at all.
    pub(super) refused: Vec<ToolSpec>,
    /// How many tools it takes, if that is fewer than there are.
    pub(super) limit: Option<usize>,
}

/// A request with the settings of `request` and these tools, which costs next to nothing else.
pub(super) fn test_request(request: &Request, tools: &[ToolSpec]) -> Request {
    Request {
        tools: tools.iter().map(|tool| tool.clone().with_deferred(false)).collect(),
        max_tokens: Some(16),
        adjustments: request.adjustments.clone(),
        ..Request::new([Message::user("Say OK.")]).with_kind(RequestKind::Side)
    }
}

/// Bisects the tools of `request`, with small requests.
///
/// `is_accepted` sends one. It returns `None` if the answer says nothing about the request, as in
/// an outage, and that ends the search with no result.
pub async fn find_refused_tools<F: Future<Output = Option<bool>>>(
    request: &Request,
    is_accepted: impl Fn(Request) -> F,
) -> Option<RefusedTools> {
    let takes = |tools: &[ToolSpec]| is_accepted(test_request(request, tools));
    let schema = json!({"type": "object", "properties": {"text": {"type": "string"}}});
    let harmless = [ToolSpec::new("echo", "Repeats a text.", schema)];
    if !takes(&harmless).await? {
        return None;
    }
    let mut found = RefusedTools::default();
    let mut tools = request.tools.to_vec();
    // The first `good` tools are known to be accepted together.
    let mut good = 0;
    for _ in 0..MAX_REFUSED {
        if good == tools.len() || takes(&tools).await? {
            break;
        }
        let mut bad = tools.len();
        while bad - good > 1 {
            let middle = good.midpoint(bad);
            if takes(&tools[..middle]).await? {
                good = middle;
            } else {
                bad = middle;
            }
        }
        let suspect = tools[good].clone();
        let simpler = [schema::simplified(&suspect)];
        if takes(&tools[good..bad]).await? {
            found.limit = Some(good).filter(|count| *count > 0);
            break;
        } else if takes(&simpler).await? {
            [tools[good]] = simpler;
            found.too_complex.push(suspect);
        } else {
            tools.remove(good);
            found.refused.push(suspect);
        }
    }
    Some(found)
}
