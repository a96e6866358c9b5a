//! Builds a request's body, mostly by copying what was encoded for an earlier one.

use std::sync::Arc;

use bytes::Bytes;
use headstart_model::{
    Error, ErrorKind, Json, Request, RequestKind, ToolChoice,
    internal::Sent,
    message::{Message, ToolSpec},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    PromptCache, ThinkingDisplay, ThinkingMode, ToolSearch, WIRE,
    message::{attached, encoded, ours},
    options::{MIN_BUDGET, Settings},
    strict,
    tool_changes::{Change, Declaration},
};
use crate::wire::{Body, Object, push_json, with_server_ids};

const CACHE_CONTROL: &str = "cache_control";
const EAGER_INPUT: &str = "eager_input_streaming";

type Extras = [(String, Json)];

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Reply,
    /// To cache the whole request.
    WarmHistory,
    /// To cache the tools and system prompt. The one message is there because the API needs one.
    WarmPreamble,
}

/// The request's `thread` field.
#[derive(Clone, Copy, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Thread<'a> {
    Create,
    Continue {
        previous_message_id: &'a str,
        /// How many of the request's messages the thread holds, up to and including that one.
        #[serde(skip)]
        known: usize,
    },
}

/// What [`streamed`] adds to the request by itself.
pub(super) fn sent(settings: &Settings, request: &Request) -> Sent {
    let mut optional_fields = Vec::new();
    if settings.eager_input && !request.tools.is_empty() {
        optional_fields.push(EAGER_INPUT);
    }
    if settings.cache != PromptCache::Off {
        optional_fields.push(CACHE_CONTROL);
    }
    let max_tokens = request.output_limit(Some(settings.max_tokens));
    Sent { optional_fields, max_tokens, ..Sent::default() }
}

/// The body that asks for a streamed reply.
pub(super) fn streamed(
    settings: &Settings,
    extras: &Extras,
    request: &Request,
    thread: Option<Thread<'_>>,
) -> Result<Body, Error> {
    let has_budget = matches!(settings.thinking, Some(ThinkingMode::Budget(_)));
    match request.kind {
        RequestKind::Side => {
            body(&settings.for_side_request(), extras, request, Purpose::Reply, thread)
        }
        // A low limit would change the thinking budget, and that would miss the cache.
        RequestKind::Refresh if has_budget => {
            let mut request = request.clone();
            request.max_tokens = None;
            body(settings, extras, &request, Purpose::Reply, thread)
        }
        _ => body(settings, extras, request, Purpose::Reply, thread),
    }
}

/// The body that only fills the prompt cache, if there is anything to fill it with.
pub(super) fn warm(
    settings: &Settings,
    extras: &Extras,
    mut prefix: Request,
) -> Option<Result<Body, Error>> {
    let is_empty = prefix.system.is_none() && prefix.tools.is_empty() && prefix.messages.is_empty();
    if is_empty || settings.cache == PromptCache::Off {
        return None;
    }
    // A cache entry serves only requests with the same options, and the API refuses these when no
    // tokens may be written. The request then asks for the shortest reply, which nobody reads.
    let is_forced = matches!(prefix.tool_choice, ToolChoice::Any | ToolChoice::Tool(_));
    prefix.max_tokens = Some(match settings.thinking {
        Some(ThinkingMode::Budget(budget)) => budget + 1,
        _ => u32::from(is_forced || prefix.output_schema.is_some()),
    });
    let mut purpose = Purpose::WarmHistory;
    if prefix.messages.is_empty() {
        prefix.messages = Arc::new(vec![Message::user(".")]);
        purpose = Purpose::WarmPreamble;
    }
    Some(body(settings, extras, &prefix, purpose, None))
}

fn body(
    settings: &Settings,
    extras: &Extras,
    request: &Request,
    purpose: Purpose,
    thread: Option<Thread<'_>>,
) -> Result<Body, Error> {
    let messages: Vec<_> =
        with_server_ids(&request.messages, WIRE).map(encoded).collect::<Result<_, _>>()?;
    if messages.iter().all(|message| message.json.is_empty()) {
        return Err(invalid("the request has no message with any content"));
    }
    let Declaration { tools: specs, changes } = match settings.inline_tool_changes {
        true => Declaration::with_changes(request),
        false => Declaration::plain(request),
    };
    let tools: Vec<_> = specs.iter().map(declared).collect::<Result<_, _>>()?;
    let system = request.system.as_deref().filter(|system| !system.trim().is_empty());
    let cache = cache_control(settings.cache).filter(|_| request.sends(CACHE_CONTROL));
    // A container expires, so it is asked for only within the turn that it served.
    let turn = messages.iter().rev().take_while(|message| !message.opens_turn);
    let container = turn.filter_map(|message| message.container.as_ref()).next();

    let is_follow_up = request.kind == RequestKind::FollowUp;
    let marks_end = purpose != Purpose::WarmPreamble && !is_follow_up;
    let size = tools.iter().map(|tool| tool.0.len() + 64).sum::<usize>();
    let mut out = Vec::with_capacity(size + system.map_or(0, str::len) + 1024);
    let mut body = Object::with_extras(&mut out, extras);
    body.field("model", &settings.model);
    let max_tokens = request.output_limit(Some(settings.max_tokens)).unwrap_or(settings.max_tokens);
    if purpose == Purpose::Reply {
        body.field("max_tokens", &max_tokens);
    } else {
        // A limit among the user's own fields is not for a warm-up.
        push_json(body.key("max_tokens"), &max_tokens);
    }
    body.optional("stream", (purpose == Purpose::Reply || max_tokens > 0).then_some(true));
    body.optional("thinking", thinking(settings, max_tokens))
        .optional("output_config", output_config(settings, request)?)
        .optional("container", container)
        .optional("thread", thread)
        .optional("cache_control", cache.as_ref().filter(|_| marks_end));

    let has_tools =
        !tools.is_empty() || !settings.server_tools.is_empty() || settings.tool_search.is_some();
    // A thread holds the tools and the system prompt, as well as the earlier messages.
    let known = match thread {
        Some(Thread::Continue { known, .. }) => Some(known),
        _ => None,
    };
    // The mark above moves with the history. A second one, after the tools and the system prompt,
    // lets other conversations share those.
    if has_tools {
        if known.is_none() {
            let mark = cache.as_ref().filter(|_| system.is_none());
            write_tools(body.key("tools"), settings, request, specs, &tools, mark);
        }
        body.optional("tool_choice", tool_choice(request));
    } else if matches!(request.tool_choice, ToolChoice::Any | ToolChoice::Tool(_)) {
        return Err(invalid("`tool_choice` demands a call, but the request has no tools"));
    }
    let system = system.filter(|_| known.is_none());
    let system = system.map(|text| [System { text, cache_control: cache.as_ref() }]);
    let at = body.optional("system", system).key("messages").len();
    body.end();
    let known = known.unwrap_or(0);
    let unsent = messages[known..].iter().map(|message| &message.json);
    if changes.is_empty() && !is_follow_up {
        return Ok(Body::splice(&out, at, unsent));
    }
    let mut unsent: Vec<Bytes> = unsent.cloned().collect();
    // A follow-up reads the cache at the conversation's mark, and leaves its own question out of it.
    if let (true, Some(mark), [.., shared, _]) = (is_follow_up, &cache, &mut unsent[..]) {
        *shared = with_mark(shared, mark);
    }
    for change in changes.iter().rev().filter(|change| change.after > known) {
        unsent.insert(change.after - known, system_message(change, settings, request)?);
    }
    Ok(Body::splice(&out, at, unsent.iter()))
}

/// An encoded message, with `mark` on its last block.
fn with_mark(message: &Bytes, mark: &Value) -> Bytes {
    let Some(open) = message.strip_suffix(b"}]}") else { return message.clone() };
    let mut json = [open, br#","cache_control":"#].concat();
    push_json(&mut json, mark);
    json.extend_from_slice(b"}]}");
    json.into()
}

fn system_message(
    change: &Change<'_>,
    settings: &Settings,
    request: &Request,
) -> Result<Bytes, Error> {
    let mut blocks = Vec::new();
    for name in &change.removed {
        let removal =
            json!({"type": "tool_removal", "tool": {"type": "tool_reference", "name": name}});
        blocks.push(removal.to_string().into_bytes());
    }
    for spec in &change.defined {
        let mut block =
            br#"{"type":"tool_addition","tool":{"type":"tool_definition","definition":"#.to_vec();
        write_open_tool(&mut block, settings, request, spec, declared(spec)?);
        block.extend_from_slice(b"}}}");
        blocks.push(block);
    }
    let mut json = Vec::new();
    Object::new(&mut json).field("role", "system").array("content", blocks).end();
    Ok(json.into())
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "text")]
struct System<'a> {
    text: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<&'a Value>,
}

#[derive(Serialize)]
struct OutputConfig {
    #[serde(skip_serializing_if = "Option::is_none")]
    effort: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    format: Option<Format>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "json_schema")]
struct Format {
    schema: Json,
}

fn output_config(settings: &Settings, request: &Request) -> Result<Option<OutputConfig>, Error> {
    let effort = settings.effort.map(|effort| effort.name());
    let schema = request.output_schema.as_ref().map(|schema| strict::adapt(schema, "the answer"));
    let format = schema.transpose()?.map(|schema| Format { schema });
    Ok((effort.is_some() || format.is_some()).then_some(OutputConfig { effort, format }))
}

fn cache_control(cache: PromptCache) -> Option<Value> {
    match cache {
        PromptCache::Off => None,
        PromptCache::FiveMinutes => Some(json!({ "type": "ephemeral" })),
        PromptCache::OneHour => Some(json!({ "type": "ephemeral", "ttl": "1h" })),
    }
}

/// A budget shrinks to fit a request's own `max_tokens`, and goes if it cannot.
fn thinking(settings: &Settings, max_tokens: u32) -> Option<Value> {
    let mut thinking = match settings.thinking? {
        ThinkingMode::Adaptive => json!({ "type": "adaptive" }),
        ThinkingMode::BetweenTools => json!({ "type": "between_tools" }),
        ThinkingMode::Disabled => json!({ "type": "disabled" }),
        ThinkingMode::Budget(_) if max_tokens <= MIN_BUDGET => return None,
        ThinkingMode::Budget(budget) => {
            json!({ "type": "enabled", "budget_tokens": budget.min(max_tokens - 1) })
        }
    };
    match settings.display {
        Some(ThinkingDisplay::Updates) => thinking["display"] = "updates".into(),
        Some(ThinkingDisplay::Summarized) => thinking["display"] = "summarized".into(),
        None => {}
    }
    Some(thinking)
}

fn tool_choice(request: &Request) -> Option<Value> {
    let mut choice = match &request.tool_choice {
        ToolChoice::None => return Some(json!({ "type": "none" })),
        ToolChoice::Any => json!({ "type": "any" }),
        ToolChoice::Tool(name) => json!({ "type": "tool", "name": name }),
        _ if request.single_call => json!({ "type": "auto" }),
        _ => return None,
    };
    if request.single_call {
        choice["disable_parallel_tool_use"] = true.into();
    }
    Some(choice)
}

/// A tool's object without its closing brace. What depends on the model's settings is added after
/// it, since one spec can serve several models.
struct Declared(Vec<u8>);

fn declared(tool: &ToolSpec) -> Result<&Declared, Error> {
    tool.memo().get_or_try(|| {
        let mut json = Vec::new();
        let mut object = Object::new(&mut json);
        object.field("name", tool.name());
        if ours(tool.vendor()).is_some() {
            for (name, value) in attached(tool.vendor(), &["name"])?.0 {
                object.field(&name, value);
            }
        } else {
            let schema = match tool.is_strict() {
                true => strict::adapt(tool.schema(), &format!("the tool `{}`", tool.name()))?,
                false => tool.schema().clone(),
            };
            object
                .optional("description", Some(tool.description()).filter(|text| !text.is_empty()))
                .field("input_schema", &schema)
                .optional("strict", tool.is_strict().then_some(true));
        }
        Ok(Declared(json))
    })
}

/// Writes the `tools` array, with `mark` on the last tool that is in the prompt.
fn write_tools(
    out: &mut Vec<u8>,
    settings: &Settings,
    request: &Request,
    specs: &[ToolSpec],
    declared: &[&Declared],
    mark: Option<&Value>,
) {
    let search = settings.tool_search.map(|search| match search {
        ToolSearch::Regex => {
            r#"{"type":"tool_search_tool_regex_20251119","name":"tool_search_tool_regex"}"#
        }
        ToolSearch::Bm25 => {
            r#"{"type":"tool_search_tool_bm25_20251119","name":"tool_search_tool_bm25"}"#
        }
    });
    let is_deferred = |spec: &ToolSpec| spec.is_deferred() && search.is_some();
    let last = specs.iter().rposition(|spec| !is_deferred(spec));
    let mut separator = b'[';
    for tool in settings.server_tools.iter().map(Json::as_str).chain(search) {
        out.push(std::mem::replace(&mut separator, b','));
        out.extend_from_slice(tool.as_bytes());
    }
    for (at, (spec, declared)) in specs.iter().zip(declared).enumerate() {
        out.push(std::mem::replace(&mut separator, b','));
        write_open_tool(out, settings, request, spec, declared);
        if let Some(mark) = mark.filter(|_| Some(at) == last) {
            out.extend_from_slice(br#","cache_control":"#);
            push_json(out, mark);
        }
        out.push(b'}');
    }
    out.push(b']');
}

/// Writes a tool's object, without its closing brace.
fn write_open_tool(
    out: &mut Vec<u8>,
    settings: &Settings,
    request: &Request,
    spec: &ToolSpec,
    declared: &Declared,
) {
    out.extend_from_slice(&declared.0);
    let is_eager = settings.eager_input && request.sends(EAGER_INPUT);
    if is_eager && !spec.is_strict() && ours(spec.vendor()).is_none() {
        out.extend_from_slice(br#","eager_input_streaming":true"#);
    }
    if spec.is_deferred() && settings.tool_search.is_some() {
        out.extend_from_slice(br#","defer_loading":true"#);
    }
}

fn invalid(message: &str) -> Error {
    Error::new(ErrorKind::InvalidRequest, message)
}
