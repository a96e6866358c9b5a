//! The body of a request. Each message and tool is encoded once.

use headstart_model::{
    Error, ErrorKind, Json, Request, ToolChoice,
    internal::{Members, Sent},
    message::ToolSpec,
};
use serde_json::json;

use super::{
    Settings, WIRE, message,
    setup::{CACHE_CONTROL, cache_mark},
    strict,
};
use crate::wire::{Body, Object, with_server_ids};

const STREAM_OPTIONS: &str = "stream_options";
const PARALLEL: &str = "parallel_tool_calls";

struct EncodedTool(Vec<u8>);

/// What [`encode`] adds to the request by itself.
pub(super) fn sent(settings: &Settings, request: &Request) -> Sent {
    let mut optional_fields = vec![STREAM_OPTIONS];
    if !request.tools.is_empty() && !request.single_call && !settings.is_official {
        optional_fields.push(PARALLEL);
    }
    optional_fields.extend(cache_mark(&settings.model, request).map(|_| CACHE_CONTROL));
    let max_tokens = request.output_limit(settings.max_tokens);
    Sent { optional_fields, max_tokens, is_chat: true, ..Sent::default() }
}

pub(super) fn encode(
    settings: &Settings,
    extras: &[(String, Json)],
    request: &Request,
) -> Result<Body, Error> {
    let tools = request.tools.iter().map(|spec| spec.memo().get_or_try(|| tool(spec)));
    let tools = tools.collect::<Result<Vec<_>, _>>()?;
    let messages = with_server_ids(&request.messages, WIRE);
    let messages = messages.map(|one| one.memo().get_or_try(|| message::encode(one)));
    let messages = messages.collect::<Result<Vec<_>, _>>()?;
    let mut system = Vec::new();
    if let Some(text) = request.system.as_deref().filter(|text| !text.trim().is_empty()) {
        message::begin(&mut system, "system").field("content", text).end();
    }
    let tools = tools.iter().map(|tool| &tool.0);
    let system = system.into();
    let messages = [&system].into_iter().chain(messages.iter().map(|message| &message.0));

    let mut out = Vec::with_capacity(tools.clone().map(|tool| tool.len() + 1).sum::<usize>() + 512);
    let mut body = Object::with_extras(&mut out, extras);
    let has_new_name = settings.is_official != request.adjustments.renames_max_tokens;
    let limit = if has_new_name { "max_completion_tokens" } else { "max_tokens" };
    let usage = json!({ "include_usage": true });
    body.field("model", &settings.model)
        .field("stream", &true)
        .optional(STREAM_OPTIONS, request.sends(STREAM_OPTIONS).then_some(usage))
        .optional(CACHE_CONTROL, cache_mark(&settings.model, request))
        .optional(limit, request.output_limit(settings.max_tokens))
        .optional("response_format", request.output_schema.as_ref().map(format).transpose()?);
    let choice = tool_choice(request)?;
    if !request.tools.is_empty() {
        // llama.cpp allows one call unless it is told otherwise.
        let is_stated = request.single_call || (!settings.is_official && request.sends(PARALLEL));
        body.optional(PARALLEL, is_stated.then_some(!request.single_call))
            .optional("tool_choice", choice)
            .array("tools", tools);
    }
    let at = body.key("messages").len();
    body.end();
    Ok(Body::splice(&out, at, messages))
}

fn tool_choice(request: &Request) -> Result<Option<serde_json::Value>, Error> {
    let demanded = match &request.tool_choice {
        ToolChoice::None => return Ok(Some("none".into())),
        ToolChoice::Any if request.tools.is_empty() => "a call, but there are no tools".into(),
        ToolChoice::Any => return Ok(Some("required".into())),
        ToolChoice::Tool(name) if request.tools.iter().any(|tool| tool.name() == name) => {
            return Ok(Some(json!({ "type": "function", "function": { "name": name } })));
        }
        ToolChoice::Tool(name) => format!("`{name}`, which is not among the tools"),
        _ => return Ok(None),
    };
    Err(Error::new(ErrorKind::InvalidRequest, format!("`tool_choice` demands {demanded}")))
}

fn format(schema: &Json) -> Result<Json, Error> {
    let schema = strict::tighten(schema)?;
    format!(
        r#"{{"type":"json_schema","json_schema":{{"name":"answer","strict":true,"schema":{schema}}}}}"#
    )
    .parse()
}

fn tool(spec: &ToolSpec) -> Result<EncodedTool, Error> {
    let mut out = Vec::new();
    let mut tool = Object::new(&mut out);
    if let Some(vendor) = spec.vendor().filter(|vendor| vendor.wire == WIRE) {
        for (name, value) in vendor.json.decode::<Members<'_>>()?.0 {
            tool.optional(&name, (name != "name").then_some(value));
        }
        tool.field("name", spec.name());
    } else {
        let tight = spec.is_strict().then(|| strict::tighten(spec.schema())).transpose()?;
        Object::new(tool.field("type", "function").key("function"))
            .field("name", spec.name())
            .field("description", spec.description())
            .field("parameters", tight.as_ref().unwrap_or(spec.schema()))
            .optional("strict", spec.is_strict().then_some(true))
            .end();
    }
    tool.end();
    Ok(EncodedTool(out))
}
