//! Keeps the digits of numbers in a call's arguments and in its structured result.
//!
//! rmcp holds both as a `serde_json::Value`, which rounds whatever does not fit in 64 bits. So the
//! arguments travel beside rmcp's copy and replace it on the wire, and the result travels as text.

use std::collections::BTreeMap;

use headstart::{Error, ErrorKind, Json};
use rmcp::model::{ClientJsonRpcMessage, GetExtensions, JsonRpcMessage, ServerResult};
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

/// A call's arguments, as the model wrote them. They travel in the request's extensions.
#[derive(Clone)]
pub(super) struct Arguments(pub(super) Json);

/// The arguments of a message that is a tool call.
pub(super) fn arguments(message: &ClientJsonRpcMessage) -> Option<&Json> {
    let JsonRpcMessage::Request(sent) = message else { return None };
    sent.request.extensions().get::<Arguments>().map(|arguments| &arguments.0)
}

/// A message as it is sent, on one line.
pub(super) fn encode(message: &ClientJsonRpcMessage) -> serde_json::Result<String> {
    let text = serde_json::to_string(message)?;
    let Some(exact) = arguments(message) else { return Ok(text) };
    replace(&text, "params", "arguments", |_| to_raw_value(exact))
}

/// Turns the `structuredContent` of an answer into a string that holds its JSON.
pub(super) fn quote_structured_content(answer: &str) -> String {
    if !answer.contains(r#""structuredContent""#) {
        return answer.to_owned();
    }
    replace(answer, "result", "structuredContent", |json| to_raw_value(json.get()))
        .unwrap_or_else(|_| answer.to_owned())
}

/// Replaces `message[outer][inner]`, if there is such a member.
fn replace(
    message: &str,
    outer: &str,
    inner: &str,
    change: impl FnOnce(&RawValue) -> serde_json::Result<Box<RawValue>>,
) -> serde_json::Result<String> {
    let Some(object) = member(message, outer)? else { return Ok(message.to_owned()) };
    let Some(old) = member(object.get(), inner)? else { return Ok(message.to_owned()) };
    Ok(splice(message, old, change(old)?.get()))
}

/// `message` with `new` in place of `old`, which must borrow its text from `message`.
pub(super) fn splice(message: &str, old: &RawValue, new: &str) -> String {
    let start = old.get().as_ptr().addr() - message.as_ptr().addr();
    [&message[..start], new, &message[start + old.get().len()..]].concat()
}

/// A result as JSON, whichever of its types rmcp has taken it for.
pub(super) fn json(result: &ServerResult) -> Result<Value, Error> {
    serde_json::to_value(result).map_err(|error| Error::new(ErrorKind::Json, error.to_string()))
}

pub(super) fn member<'a>(object: &'a str, name: &str) -> serde_json::Result<Option<&'a RawValue>> {
    Ok(serde_json::from_str::<BTreeMap<String, &RawValue>>(object)?.remove(name))
}
