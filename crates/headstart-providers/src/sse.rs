//! Server-sent events from bytes, however they are chunked.
//!
//! `eventsource-stream` reads the fields. Fed raw chunks it takes quadratic time, panics on a byte
//! order mark, stalls on invalid UTF-8 and has no size limit, so this module finds where each event
//! ends, and gives it only whole, checked events.

use std::{borrow::Cow, convert::Infallible};

use eventsource_stream::EventStream;
use futures_util::{FutureExt, StreamExt, stream};
use headstart_model::{Error, ErrorKind};

/// A reply with a larger event fails, and is not retried.
const MAX_EVENT_BYTES: usize = 32 << 20;

/// The field parser copies the rest of its input after each line, so an event of many lines is
/// fed to it in runs of about this size.
const RUN_BYTES: usize = 512;

/// An event that has data.
#[derive(Debug, PartialEq)]
pub(crate) struct Event<'a> {
    /// The `event` field, or `message` if there was none.
    pub(crate) name: Cow<'a, str>,
    pub(crate) data: Cow<'a, str>,
}

/// Gathers bytes into events, in linear time and bounded memory.
#[derive(Debug, Default)]
pub(crate) struct Parser {
    /// The event so far, with every line end turned into LF.
    event: Vec<u8>,
    /// Whether the last byte was a CR, so that an LF after it ends no second line.
    after_cr: bool,
}

impl Parser {
    /// Reads `bytes` up to the end of the next event and advances past it. `None` means that they
    /// are used up.
    pub(crate) fn next(&mut self, bytes: &mut &[u8]) -> Result<Option<Event<'static>>, Error> {
        while let Some((&first, rest)) = bytes.split_first() {
            if std::mem::take(&mut self.after_cr) && first == b'\n' {
                *bytes = rest;
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len());
            let (line, rest) = bytes.split_at(end);
            if self.event.len() + line.len() > MAX_EVENT_BYTES {
                let message = format!("an event is over {} MiB", MAX_EVENT_BYTES >> 20);
                return Err(Error::new(ErrorKind::Limit, message));
            }
            self.event.extend_from_slice(line);
            *bytes = rest;
            let Some((&line_end, rest)) = rest.split_first() else { break };
            *bytes = rest;
            self.after_cr = line_end == b'\r';
            let is_blank = matches!(self.event.last(), None | Some(b'\n'));
            self.event.push(b'\n');
            if is_blank && let Some(event) = self.take()? {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    /// The event that the body ended in, with no blank line after it. It may have been cut.
    pub(crate) fn finish(&mut self) -> Option<Event<'static>> {
        self.event.extend_from_slice(b"\n\n");
        self.take().ok()?
    }

    fn take(&mut self) -> Result<Option<Event<'static>>, Error> {
        let event = parse_fields(&self.event);
        self.event.clear();
        event
    }
}

/// Reads one whole event. `None` means that it has no data, as a comment has none.
fn parse_fields(event: &[u8]) -> Result<Option<Event<'static>>, Error> {
    let fault = |message: String| Error::new(ErrorKind::Protocol, message);
    let text = str::from_utf8(event)
        .map_err(|error| fault(format!("an event is not valid UTF-8: {error}")))?;
    let mut rest = text.trim_start_matches('\u{feff}').as_bytes();
    let runs = std::iter::from_fn(|| {
        if rest.is_empty() {
            return None;
        }
        let line_end = rest.get(RUN_BYTES..).and_then(|tail| memchr::memchr(b'\n', tail));
        let run_len = line_end.map_or(rest.len(), |at| RUN_BYTES + at + 1);
        rest.split_off(..run_len).map(Ok::<_, Infallible>)
    });
    match EventStream::new(stream::iter(runs)).next().now_or_never().flatten() {
        Some(Ok(event)) => Ok(Some(Event { name: event.event.into(), data: event.data.into() })),
        Some(Err(_)) => Err(fault("an event is malformed".to_owned())),
        None => Ok(None),
    }
}

/// The name and data of each event in a body that arrives in chunks of `size` bytes.
#[cfg(any(test, fuzzing))]
pub(super) fn read_all(body: &[u8], size: usize) -> Result<Vec<(String, String)>, Error> {
    let (mut parser, mut events) = (Parser::default(), Vec::new());
    for mut chunk in body.chunks(size) {
        while let Some(event) = parser.next(&mut chunk)? {
            events.push(event);
        }
    }
    events.extend(parser.finish());
    Ok(events.into_iter().map(|event| (event.name.into(), event.data.into())).collect())
}

#[cfg(test)]
mod tests {
    use super::{read_all as parse, *};

    #[test]
    fn framing_and_chunking_do_not_matter() {
        let body =
            "\u{feff}event: a\ndata: 東京🦀\n\n\n: hi\n\n\u{feff}data:1\n:\ndata: 2\n\ndata: z";
        let expected = [("a", "東京🦀"), ("message", "1\n2"), ("message", "z")];
        let expected = expected.map(|(name, data)| (name.to_owned(), data.to_owned()));
        for line_end in ["\n", "\r\n", "\r"] {
            let body = body.replace('\n', line_end);
            for size in 1..=body.len() {
                assert_eq!(parse(body.as_bytes(), size).unwrap(), expected, "{line_end:?} {size}");
            }
        }
    }

    #[test]
    fn an_event_of_many_lines_is_whole() {
        let body = "data: é\n".repeat(50_000) + "\n";
        let events = parse(body.as_bytes(), usize::MAX).unwrap();
        assert_eq!(events[0].1, ["é"; 50_000].join("\n"));
    }

    #[test]
    fn invalid_and_endless_events_are_errors() {
        assert_eq!(parse(b"data: \xff\n\n", 1).unwrap_err().kind(), ErrorKind::Protocol);
        let endless = vec![b'x'; MAX_EVENT_BYTES + 1];
        assert_eq!(parse(&endless, 1 << 16).unwrap_err().kind(), ErrorKind::Limit);
    }
}
