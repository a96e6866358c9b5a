//! The way in for the targets under `fuzz/`, to parsers that the public API does not reach.

use headstart_model::{
    Error, ModelEvent, Request,
    internal::{Assembler, Scan, Scanner, Step, take_over},
    message::ToolCall,
};

use crate::{Anthropic, OpenAi, Responses, sse, wire};

/// A wire without its connection.
pub trait Wire {
    /// The items of a reply whose body arrives in chunks of `size` bytes.
    fn decode(&self, body: &[u8], size: usize) -> Vec<Result<ModelEvent, Error>>;

    /// The body of a request.
    fn encode(&self, request: &Request) -> Result<Vec<u8>, Error>;
}

impl Wire for Anthropic {
    fn decode(&self, body: &[u8], size: usize) -> Vec<Result<ModelEvent, Error>> {
        wire::replay(self.decoder(), body.chunks(size))
    }

    fn encode(&self, request: &Request) -> Result<Vec<u8>, Error> {
        Ok(self.body(request)?.to_vec())
    }
}

impl Wire for OpenAi {
    fn decode(&self, body: &[u8], size: usize) -> Vec<Result<ModelEvent, Error>> {
        wire::replay(self.decoder(), body.chunks(size))
    }

    fn encode(&self, request: &Request) -> Result<Vec<u8>, Error> {
        Ok(self.body(request)?.to_vec())
    }
}

impl Wire for Responses {
    fn decode(&self, body: &[u8], size: usize) -> Vec<Result<ModelEvent, Error>> {
        wire::replay(self.decoder(), body.chunks(size))
    }

    fn encode(&self, request: &Request) -> Result<Vec<u8>, Error> {
        Ok(self.body(request)?.to_vec())
    }
}

/// The name and data of each event in a body that arrives in chunks of `size` bytes.
pub fn events(body: &[u8], size: usize) -> Result<Vec<(String, String)>, Error> {
    sse::read_all(body, size)
}

/// Where the scanner finds the close, in bytes from the start of the first piece.
pub fn close<'a>(pieces: impl IntoIterator<Item = &'a str>) -> Result<Option<usize>, Error> {
    let (mut scanner, mut offset) = (Scanner::default(), 0);
    for piece in pieces {
        let mut at = 0;
        loop {
            match scanner.push(&piece[at..])? {
                Scan::Open => break,
                Scan::Member(read) => at += read,
                Scan::Closed(read) => return Ok(Some(offset + at + read)),
            }
        }
        offset += piece.len();
    }
    Ok(None)
}

/// The calls that the runtime would start, by position, up to the reply's end or first fault.
pub fn started(events: impl IntoIterator<Item = ModelEvent>) -> Vec<(usize, ToolCall)> {
    let (mut assembler, mut calls) = (Assembler::default(), Vec::new());
    for event in events {
        if assembler.push(event, |_| false).is_err() {
            break;
        }
        while let Some(step) = assembler.pop() {
            match step {
                Step::Opened(at, _) => assembler.watch(at),
                Step::Complete(at, call, None) => calls.push((at, *call)),
                Step::Fallback(at, block) => take_over(&mut assembler, at, *block),
                _ => {}
            }
        }
    }
    calls
}
