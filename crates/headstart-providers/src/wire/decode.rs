//! From a body's chunks to model events. No I/O, no clock.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};
use headstart_model::{Error, ModelEvent};

use super::failure::{self, MAX_ERROR_BYTES};
use crate::sse;

/// Where a [`Decoder`] puts its events.
pub(crate) type Events = VecDeque<ModelEvent>;

/// Reads one reply of one wire.
///
/// The events that a decoder pushed before it failed are delivered before the error. It is not called
/// again after an error or a [`ModelEvent::End`], and need not push [`ModelEvent::Alive`].
pub(crate) trait Decoder: Send + Unpin + 'static {
    /// Takes the next event. `out` is empty.
    fn event(&mut self, event: &sse::Event<'_>, out: &mut Events) -> Result<(), Error>;

    /// Called when the body is over and the reply has not ended. It either pushes the reply's end, or
    /// returns an error that says what is missing.
    fn finish(&mut self, out: &mut Events) -> Result<(), Error>;
}

/// Decodes a body one event at a time, so that a call can start before the rest of its chunk has
/// been looked at.
#[derive(Debug)]
pub(super) struct BodyDecoder<D> {
    decoder: D,
    parser: sse::Parser,
    chunk: Bytes,
    events: Events,
    error: Option<Error>,
    /// The start of the body, until an event shows that it is a stream.
    body_start: Option<Vec<u8>>,
    /// Whether bytes have arrived since the last item.
    has_new_bytes: bool,
}

impl<D: Decoder> BodyDecoder<D> {
    pub(super) fn new(decoder: D) -> Self {
        Self {
            decoder,
            parser: sse::Parser::default(),
            chunk: Bytes::new(),
            events: Events::new(),
            error: None,
            body_start: Some(Vec::new()),
            // The headers are the first sign of life.
            has_new_bytes: true,
        }
    }

    /// Takes the next chunk, once [`next`](Self::next) has returned `None`.
    pub(super) fn feed(&mut self, chunk: Bytes) {
        if let Some(body_start) = &mut self.body_start {
            body_start
                .extend_from_slice(&chunk[..chunk.len().min(MAX_ERROR_BYTES - body_start.len())]);
            let is_document =
                matches!(body_start.trim_ascii_start().first(), Some(b'{' | b'[' | b'<'));
            if is_document && body_start.len() == MAX_ERROR_BYTES {
                self.error = Some(failure::not_a_stream(&String::from_utf8_lossy(body_start)));
            }
        }
        self.chunk = chunk;
        self.has_new_bytes = true;
    }

    /// Takes the end of the body. The items that remain close with the reply's end or an error.
    pub(super) fn finish(&mut self) {
        if let Some(event) = self.parser.finish() {
            // An event that was cut is malformed, but the error should name the early end instead.
            let error = self.take_event(&event).err();
            self.error = error.filter(|error| error.kind() != headstart_model::ErrorKind::Protocol);
        }
        if self.error.is_some() || matches!(self.events.back(), Some(ModelEvent::End(_))) {
            return;
        }
        let body_start = String::from_utf8_lossy(self.body_start.as_deref().unwrap_or_default());
        let body_start = body_start.trim_start_matches('\u{feff}').trim_start();
        let is_stream = [":", "event", "data"].iter().any(|start| body_start.starts_with(start));
        self.error = if is_stream || body_start.is_empty() {
            self.decoder.finish(&mut self.events).err()
        } else {
            Some(failure::not_a_stream(body_start))
        };
    }

    /// The next item, or `None` if that takes another chunk.
    pub(super) fn next(&mut self) -> Option<Result<ModelEvent, Error>> {
        while self.events.is_empty() && self.error.is_none() && !self.chunk.is_empty() {
            self.error = self.decode_one().err();
        }
        let has_new_bytes = std::mem::take(&mut self.has_new_bytes);
        if let Some(event) = self.events.pop_front() {
            return Some(Ok(event));
        }
        if let Some(error) = self.error.take() {
            return Some(Err(error));
        }
        has_new_bytes.then_some(Ok(ModelEvent::Alive))
    }

    /// Takes a failure of the connection. A reply that has had its stop reason is whole all the same.
    pub(super) fn fail(&mut self, error: Error) {
        if self.decoder.finish(&mut self.events).is_err() {
            self.error = Some(error);
        }
    }

    fn take_event(&mut self, event: &sse::Event<'_>) -> Result<(), Error> {
        self.body_start = None;
        // Some proxies wrap their own comments in `data:`.
        if event.data.trim_start().starts_with(':') {
            return Ok(());
        }
        self.decoder.event(event, &mut self.events)
    }

    fn decode_one(&mut self) -> Result<(), Error> {
        let mut rest = &self.chunk[..];
        let event = self.parser.next(&mut rest)?;
        self.chunk.advance(self.chunk.len() - rest.len());
        event.map_or(Ok(()), |event| self.take_event(&event))
    }
}

/// The items that a body yields, up to its end or first error.
#[cfg(fuzzing)]
pub(crate) fn replay<'a>(
    decoder: impl Decoder,
    mut chunks: impl Iterator<Item = &'a [u8]>,
) -> Vec<Result<ModelEvent, Error>> {
    let mut body_decoder = BodyDecoder::new(decoder);
    let mut items = Vec::new();
    let mut is_over = false;
    let mut splitter = super::think_tags::Splitter::new(|| None);
    while !matches!(items.last(), Some(Ok(ModelEvent::End(_)) | Err(_))) {
        match body_decoder.next() {
            Some(Ok(ModelEvent::Alive)) => {}
            Some(Ok(event)) => {
                let mut split = Events::new();
                splitter.push(event, &mut split);
                items.extend(split.into_iter().map(Ok));
            }
            Some(error) => items.push(error),
            None if is_over => break,
            None => match chunks.next() {
                Some(chunk) => body_decoder.feed(Bytes::copy_from_slice(chunk)),
                None => {
                    is_over = true;
                    body_decoder.finish();
                }
            },
        }
    }
    items
}
