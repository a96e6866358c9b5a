//! From a reply's events to model events. No I/O, no clock.

use headstart_model::{Error, ErrorKind, ModelEvent, StopReason};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{
    event::{Event, Response, Usage},
    output::Output,
    streamed::Address,
};
use crate::{
    sse,
    wire::{Decoder, Events, malformed, reported, stop_reason},
};

#[derive(Debug)]
pub(super) struct ResponseDecoder {
    model: String,
    output: Output,
    response_id: Option<String>,
}

impl ResponseDecoder {
    pub(super) fn new(model: &str) -> Self {
        Self { model: model.to_owned(), output: Output::default(), response_id: None }
    }

    /// The id of the response, once it has ended.
    #[cfg(feature = "websocket")]
    pub(super) fn response_id(&self) -> Option<&str> {
        self.response_id.as_deref()
    }

    /// Takes the JSON of one event.
    pub(super) fn decode(&mut self, data: &str, out: &mut Events) -> Result<(), Error> {
        let event: Event<'_> = serde_json::from_str(data).map_err(malformed)?;
        let kind = match event.kind.as_deref() {
            Some("error") => return Err(failure(data)),
            None if event.error.is_some() => return Err(failure(data)),
            kind => kind.and_then(|kind| kind.strip_prefix("response.")).unwrap_or_default(),
        };
        let index = optional(event.output_index);
        let address = || Address { index, id: optional(event.item_id) };
        let delta = || required::<String>(event.delta, "delta");
        let output = &mut self.output;
        match kind {
            "output_item.added" => output.open_item(index, required(event.item, "item")?, out),
            "output_item.done" => output.close_item(index, required(event.item, "item")?, out),
            "output_text.delta" | "refusal.delta" => output.add_text(address(), delta()?, out),
            "reasoning_summary_text.delta" | "reasoning_text.delta" => {
                output.add_reasoning(address(), optional(event.summary_index), delta()?, out)
            }
            "function_call_arguments.delta" => output.add_arguments(&address(), &delta()?, out),
            "function_call_arguments.done" => match optional::<String>(event.arguments) {
                Some(arguments) => output.set_arguments(&address(), &arguments, out),
                None => Ok(()),
            },
            "completed" | "incomplete" | "failed" => {
                self.end(kind, required(event.response, "response")?, out)
            }
            // Any other delta is of an item that is passed on only when it is whole.
            _ => {
                if kind.ends_with(".delta") {
                    out.push_back(ModelEvent::Working);
                }
                Ok(())
            }
        }
    }

    /// Takes the last event, whose type is `kind`.
    fn end(&mut self, kind: &str, response: Response<'_>, out: &mut Events) -> Result<(), Error> {
        match response.usage.map(|usage| serde_json::from_str::<Usage>(usage.get())) {
            Some(Ok(usage)) => out.push_back(ModelEvent::Usage(self.model.clone(), usage.into())),
            Some(Err(error)) => tracing::warn!(%error, "the reply's usage cannot be read"),
            None => {}
        }
        self.response_id = response.id;
        // Some servers end every reply with `completed`, and tell the truth in its status.
        let ended_as = |status| kind == status || response.status.as_deref() == Some(status);
        if ended_as("failed") || ended_as("cancelled") {
            return Err(failure(response.error.map_or("a failed response", RawValue::get)));
        }
        let stop = if ended_as("incomplete") {
            incomplete(response.incomplete_details.and_then(|details| details.reason))?
        } else {
            self.output.close_remaining(&response.output.unwrap_or_default(), out)?;
            if self.output.has_refusal() {
                StopReason::Refusal
            } else {
                self.output.release_held_call(out);
                StopReason::Done
            }
        };
        out.push_back(ModelEvent::End(stop));
        Ok(())
    }
}

impl Decoder for ResponseDecoder {
    fn event(&mut self, event: &sse::Event<'_>, out: &mut Events) -> Result<(), Error> {
        match (&*event.name, event.data.trim()) {
            ("error", data) => Err(failure(data)),
            (_, "[DONE]") => self.finish(out),
            (_, "") | ("ping" | "keepalive", _) => Ok(()),
            (_, data) => self.decode(data, out),
        }
    }

    fn finish(&mut self, _: &mut Events) -> Result<(), Error> {
        Err(Error::new(ErrorKind::Connection, "the reply ended before `response.completed`"))
    }
}

fn incomplete(reason: Option<String>) -> Result<StopReason, Error> {
    let unexplained = StopReason::Other("incomplete".to_owned());
    let stop = reason.map(stop_reason).transpose()?;
    Ok(stop.filter(|stop| *stop != StopReason::Done).unwrap_or(unexplained))
}

/// The error in an `error` event or a failed response. Without a status, its code has to
/// tell a fault of the request, which no retry mends, from one of the server.
fn failure(data: &str) -> Error {
    let mut json: Value = serde_json::from_str(data).unwrap_or_default();
    // A WebSocket's event has the status that HTTP would have had.
    let status = json["status"].as_u64().and_then(|status| u16::try_from(status).ok());
    if let (Some(status), Some(Value::Object(error))) = (status, json.get_mut("error")) {
        error.insert("status_code".to_owned(), status.into());
        return reported(&json.to_string()).with_status(status);
    }
    let error = reported(data);
    let code = json.get("error").unwrap_or(&json)["code"].as_str().unwrap_or_default();
    let blames_request = ["invalid_", "image", "_policy"].iter().any(|word| code.contains(word));
    if error.kind() == ErrorKind::Server && blames_request {
        return Error::new(ErrorKind::InvalidRequest, error.to_string()).with_status(400);
    }
    error
}

fn optional<'a, T: Deserialize<'a>>(member: Option<&'a RawValue>) -> Option<T> {
    serde_json::from_str(member?.get()).ok()
}

fn required<'a, T: Deserialize<'a>>(member: Option<&'a RawValue>, name: &str) -> Result<T, Error> {
    let member = member.ok_or_else(|| malformed(format_args!("it has no `{name}`")))?;
    serde_json::from_str(member.get()).map_err(malformed)
}
