//! The body of a request. Each message and tool is encoded once.

use headstart_model::{
    Error, ErrorKind, Json, Request, RequestKind, ToolChoice,
    internal::{Members, Sent},
    message::ToolSpec,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    item::{CallKind, own_data},
    message,
    settings::Settings,
};
use crate::{
    openai::{
        setup::{CACHE_CONTROL, cache_mark},
        tighten,
    },
    wire::{Body, Object},
};

const INCLUDE: &str = "include";
const PARALLEL: &str = "parallel_tool_calls";

/// What [`encode`] adds to the request by itself.
pub(super) fn sent(settings: &Settings, request: &Request) -> Sent {
    let mut optional_fields = vec![INCLUDE];
    if !request.tools.is_empty() && !request.single_call {
        optional_fields.push(PARALLEL);
    }
    optional_fields.extend(cache_mark(&settings.model, request).map(|_| CACHE_CONTROL));
    let max_tokens = request.output_limit(settings.max_tokens);
    Sent { optional_fields, max_tokens, ..Sent::default() }
}

/// How a request travels, and how much of the history it carries.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "websocket"), expect(dead_code))]
pub(super) enum Form<'a> {
    /// The whole history, as the body of a `POST`.
    Post,
    /// The whole history, as a WebSocket's message.
    Frame,
    /// A WebSocket's message that leaves out the first `known` messages, which end in this response.
    Continuation { response_id: &'a str, known: usize },
}

pub(super) fn encode(
    settings: &Settings,
    extras: &[(String, Json)],
    request: &Request,
    form: Form<'_>,
) -> Result<Body, Error> {
    let (previous_id, known) = match form {
        Form::Post | Form::Frame => (None, 0),
        Form::Continuation { response_id, known } => (Some(response_id), known),
    };
    let messages = message::encode(&request.messages, known)?;
    if messages.iter().all(|message| message.items.is_empty()) {
        return Err(invalid("the request has no message with any content"));
    }
    let mut tools: Vec<&[u8]> = Vec::new();
    // A side request reads text that nobody has vetted, and must not act on it.
    if request.kind != RequestKind::Side {
        tools.extend(settings.server_tools.iter().map(|tool| tool.as_str().as_bytes()));
    }
    for spec in request.tools.iter() {
        tools.push(&spec.memo().get_or_try(|| encode_tool(spec))?.0);
    }
    let instructions = request.system.as_deref().filter(|text| !text.trim().is_empty());
    let tool_choice = tool_choice(request, !tools.is_empty())?;

    let size: usize = tools.iter().map(|tool| tool.len() + 1).sum();
    let mut out = Vec::with_capacity(size + instructions.map_or(0, str::len) + 512);
    let mut body = Object::with_extras(&mut out, extras);
    match form {
        Form::Post => body.field("stream", &true),
        Form::Frame | Form::Continuation { .. } => body.field("type", "response.create"),
    };
    body.field("model", &settings.model)
        .optional("previous_response_id", previous_id)
        // The server stores a response unless it is told not to.
        .field("store", &false)
        .optional(INCLUDE, request.sends(INCLUDE).then_some(["reasoning.encrypted_content"]))
        .optional("instructions", instructions)
        .optional("max_output_tokens", request.output_limit(settings.max_tokens))
        .optional("reasoning", reasoning(settings))
        .optional(CACHE_CONTROL, cache_mark(&settings.model, request))
        .optional("text", request.output_schema.as_ref().map(text_options).transpose()?);
    if !tools.is_empty() {
        // llama.cpp allows one call unless it is told otherwise.
        let is_stated = request.single_call || request.sends(PARALLEL);
        body.optional(PARALLEL, is_stated.then_some(!request.single_call))
            .optional("tool_choice", tool_choice)
            .array("tools", tools);
    }
    let at = body.key("input").len();
    body.end();
    Ok(Body::splice(&out, at, messages.iter().map(|message| &message.items)))
}

fn reasoning(settings: &Settings) -> Option<Value> {
    let mut reasoning = settings.effort.map(|effort| json!({"effort": effort.name()}));
    if settings.reasoning_summary {
        reasoning.get_or_insert_default()["summary"] = "auto".into();
    }
    reasoning
}

#[derive(Serialize)]
struct TextOptions {
    format: Format,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "json_schema")]
struct Format {
    name: &'static str,
    strict: bool,
    schema: Json,
}

fn text_options(schema: &Json) -> Result<TextOptions, Error> {
    Ok(TextOptions { format: Format { name: "answer", strict: true, schema: tighten(schema)? } })
}

fn tool_choice(request: &Request, has_tools: bool) -> Result<Option<Value>, Error> {
    Ok(Some(match &request.tool_choice {
        ToolChoice::None => "none".into(),
        ToolChoice::Any if has_tools => "required".into(),
        ToolChoice::Any => {
            return Err(invalid("`tool_choice` demands a call, but there are no tools"));
        }
        ToolChoice::Tool(name) => {
            let Some(spec) = request.tools.iter().find(|spec| spec.name() == name) else {
                let problem =
                    format!("`tool_choice` demands `{name}`, which is not among the tools");
                return Err(invalid(problem));
            };
            match declared_kind(spec)? {
                CallKind::Function => json!({"type": "function", "name": name}),
                CallKind::Custom => json!({"type": "custom", "name": name}),
                CallKind::ApplyPatch => json!({"type": "apply_patch"}),
            }
        }
        _ => return Ok(None),
    }))
}

/// The kind of call that the tool gets, by the type that its vendor data declares.
fn declared_kind(spec: &ToolSpec) -> Result<CallKind, Error> {
    let Some(declaration) = own_data(spec.vendor()) else { return Ok(CallKind::Function) };
    let problem = match declaration.decode::<Members<'_>>()?.get::<&str>("type") {
        Some("function") => return Ok(CallKind::Function),
        Some("custom") => return Ok(CallKind::Custom),
        Some("apply_patch") if spec.name() == CallKind::APPLY_PATCH => {
            return Ok(CallKind::ApplyPatch);
        }
        Some("apply_patch") => "must be named `apply_patch`, as that is its type",
        _ => "must have the type `function`, `custom` or `apply_patch`",
    };
    let message = format!("on the Responses API, the tool `{}` {problem}", spec.name());
    Err(Error::new(ErrorKind::Unsupported, message))
}

struct EncodedTool(Vec<u8>);

fn encode_tool(spec: &ToolSpec) -> Result<EncodedTool, Error> {
    let kind = declared_kind(spec)?;
    let mut out = Vec::new();
    let mut tool = Object::new(&mut out);
    if let Some(declaration) = own_data(spec.vendor()) {
        for (name, value) in declaration.decode::<Members<'_>>()?.0 {
            if name != "name" && name != "defer_loading" {
                tool.field(&name, value);
            }
        }
    } else {
        let schema = if spec.is_strict() { tighten(spec.schema())? } else { spec.schema().clone() };
        // Without `strict`, the server would make the schema strict wherever it can.
        tool.field("type", "function")
            .field("description", spec.description())
            .field("parameters", &schema)
            .field("strict", &spec.is_strict());
    }
    if kind != CallKind::ApplyPatch {
        tool.field("name", spec.name());
        tool.optional("defer_loading", spec.is_deferred().then_some(true));
    }
    tool.end();
    Ok(EncodedTool(out))
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidRequest, message)
}
