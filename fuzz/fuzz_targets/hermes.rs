//! Hermes text gives the same reply however it is split, and never one that the assembler refuses.

#![no_main]

use futures_util::{FutureExt, StreamExt, stream};
use headstart::{
    message::Block,
    model::{Hermes, Model, ModelEvent, ModelInfo, ReplyStream, Request, StopReason},
};
use headstart_fuzz::{check_reply, chunk_size, expand, pieces};

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "<tool_call>", "</tool_call>", "<think>", "</think>", "<tool_response>", "</tool_response>",
    r#"{"name":"a","arguments":{"x":1}}"#, r#"{"name":"b","#, r#""arguments":"#, r#""name":"c""#,
    r#"{"x":"#, r#""{}""#, "null", "{", "}", "[", "]", "\"", "\\", ",", " ", "\n", "é", "<", "<tool_",
    "call>",
];

struct Writer(Vec<ModelEvent>);

impl Model for Writer {
    fn name(&self) -> &str {
        "writer"
    }

    fn info(&self) -> ModelInfo {
        ModelInfo::default()
    }

    fn stream(&self, _: Request) -> ReplyStream {
        Box::pin(stream::iter(self.0.clone()).map(Ok))
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let bytes = expand(data, PIECES);
    let text = &*String::from_utf8_lossy(&bytes);
    let stop = if data.len().is_multiple_of(4) { StopReason::MaxTokens } else { StopReason::Done };
    let split = outline(pieces(text, 1 + chunk_size(data) % 8), &stop);
    assert_eq!(outline(vec![text], &stop), split, "{text:?}");
});

/// The reply without its ids, which are random.
fn outline(pieces: Vec<&str>, stop: &StopReason) -> Option<Vec<String>> {
    let events = pieces.into_iter().map(|piece| ModelEvent::Text(0, piece.into()));
    let writer = Writer(events.chain([ModelEvent::End(stop.clone())]).collect());
    let items: Vec<_> = Hermes::new(writer).stream(Request::default()).collect().now_or_never()?;
    let is_sound = items.iter().all(Result::is_ok);
    let reply = check_reply(items);
    assert_eq!(reply.is_some(), is_sound, "the assembler refuses what the parser made");
    let reply = reply?;
    let blocks = reply.message.blocks().iter().map(|block| match block {
        Block::Call(call) => {
            format!("{} {} {}", call.name, call.input, reply.invalid.contains(&call.id))
        }
        block => format!("{block:?}"),
    });
    Some(blocks.chain(reply.cut.iter().map(|tool| format!("cut {tool}"))).collect())
}
