//! Turns model events into blocks, and decides when a call is complete. No I/O, no clock.

use std::collections::{BTreeMap, HashSet, VecDeque};

use super::{CallStart, ModelEvent, StopReason};
use crate::{
    error::{Error, ErrorKind},
    json::{Json, Scan, Scanner},
    message::{Block, Tokens, ToolCall},
};

const MAX_INPUT_BYTES: usize = 16 << 20;
const MAX_REPLY_BYTES: usize = 64 << 20;
const MAX_BLOCKS: usize = 20_000;
/// The longest call id that every wire takes.
const MAX_ID_CHARS: usize = 40;

/// What the runtime acts on. Each `usize` is a block's position.
#[derive(Debug)]
pub(crate) enum Step {
    Text(usize, String),
    Thinking(usize, String),
    /// A whole block that is not a call.
    Block(usize, Block),
    /// A call has opened. Its id is final.
    Opened(usize, CallStart),
    /// A top-level field of an open call has closed. Reported only after [`Assembler::watch`].
    Field(usize, String, Json),
    /// A call is complete. With a reason, its input was not valid and it must not run.
    Complete(usize, ToolCall, Option<String>),
    /// Another model takes over. The blocks so far stay until [`Assembler::fall_back`].
    Fallback(usize, Block),
    End(StopReason),
}

#[derive(Debug)]
enum Part {
    /// Text that no whole block has replaced yet.
    Text(String),
    Open(OpenCall),
    /// A call that will never be complete, by its tool's name.
    Cut(String),
    Whole(Block),
}

#[derive(Debug)]
struct OpenCall {
    start: CallStart,
    input: String,
    scanner: Scanner,
    /// Where the current top-level field begins, if fields are wanted.
    field: Option<usize>,
}

impl OpenCall {
    fn has_no_input(&self) -> bool {
        matches!(self.input.trim_end(), "" | "null")
    }

    /// The field that ends at the comma or bracket just read.
    fn take_field(&mut self) -> Option<(String, Json)> {
        let from = self.field.as_mut().map(|from| std::mem::replace(from, self.input.len()))?;
        let object = format!("{{{}}}", self.input.get(from..self.input.len() - 1)?);
        serde_json::from_str::<BTreeMap<String, Json>>(&object).ok()?.pop_first()
    }
}

/// The state of one reply.
#[derive(Debug, Default)]
pub(crate) struct Assembler {
    parts: BTreeMap<usize, Part>,
    steps: VecDeque<Step>,
    ids: HashSet<String>,
    /// Closed calls with no input, which are complete once the model moves on.
    closed_empty: Vec<usize>,
    /// Calls that were complete but not valid. Whatever else their input holds is ignored.
    invalid: HashSet<usize>,
    usage: Vec<(String, Tokens)>,
    bytes: usize,
}

impl Assembler {
    /// Takes one event. `taken` tells whether a call id is already in the history.
    pub(crate) fn push(
        &mut self,
        event: ModelEvent,
        taken: impl Fn(&str) -> bool,
    ) -> Result<(), Error> {
        match event {
            ModelEvent::Text(at, text) => {
                self.grow(at, text.len())?;
                match self.parts.entry(at).or_insert_with(|| Part::Text(String::new())) {
                    Part::Text(so_far) => so_far.push_str(&text),
                    _ => return Err(fault(format!("text arrived for closed block {at}"))),
                }
                self.steps.extend((!text.is_empty()).then_some(Step::Text(at, text)));
            }
            ModelEvent::Thinking(at, text) => {
                self.grow(at, text.len())?;
                self.steps.extend((!text.is_empty()).then_some(Step::Thinking(at, text)));
            }
            ModelEvent::Block(at, block) => self.add_block(at, block)?,
            ModelEvent::CallStart(at, start) => self.open_call(at, start, taken)?,
            ModelEvent::CallInput(at, piece) => self.add_input(at, &piece)?,
            ModelEvent::CallEnd(at) => {
                if self.open(at).is_some_and(|call| call.has_no_input()) {
                    self.closed_empty.push(at);
                }
            }
            ModelEvent::CallCut(at) => self.cut(at)?,
            ModelEvent::Fallback(at, block) => self.steps.push_back(Step::Fallback(at, block)),
            ModelEvent::Usage(model, tokens) => {
                self.count(model.len())?;
                self.usage.retain(|(known, _)| *known != model);
                self.usage.push((model, tokens));
            }
            ModelEvent::Alive => {}
            ModelEvent::End(stop) => self.end(stop),
        }
        Ok(())
    }

    pub(crate) fn pop(&mut self) -> Option<Step> {
        self.steps.pop_front()
    }

    /// Asks for the fields of the call that has just opened at `at`.
    pub(crate) fn watch(&mut self, at: usize) {
        if let Some(call) = self.open(at) {
            call.field = Some(1);
        }
    }

    /// Goes on after a fallback, with the blocks that outlive it.
    pub(crate) fn fall_back(&mut self, kept: impl IntoIterator<Item = (usize, Block)>) {
        self.parts = kept.into_iter().map(|(at, block)| (at, Part::Whole(block))).collect();
        self.closed_empty.clear();
    }

    /// The whole blocks by position and, if asked, the text that was still being written.
    pub(crate) fn blocks(&self, with_open_text: bool) -> impl Iterator<Item = (usize, Block)> {
        self.parts.iter().filter_map(move |(&at, part)| match part {
            Part::Whole(block) => Some((at, block.clone())),
            Part::Text(text) if with_open_text => Some((at, Block::text(text))),
            _ => None,
        })
    }

    pub(crate) fn has_calls(&self) -> bool {
        self.parts.values().any(|part| matches!(part, Part::Whole(Block::Call(_))))
    }

    /// The tools of the calls that are not complete.
    pub(crate) fn cut_calls(&self) -> impl Iterator<Item = &str> {
        self.parts.values().filter_map(|part| match part {
            Part::Open(call) => Some(call.start.name.as_str()),
            Part::Cut(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// Tokens by model, the latest report last.
    pub(crate) fn usage(&self) -> &[(String, Tokens)] {
        &self.usage
    }

    fn open(&mut self, at: usize) -> Option<&mut OpenCall> {
        match self.parts.get_mut(&at) {
            Some(Part::Open(call)) => Some(call),
            _ => None,
        }
    }

    fn count(&mut self, bytes: usize) -> Result<(), Error> {
        self.bytes += bytes.max(1);
        if self.bytes > MAX_REPLY_BYTES {
            return Err(limit(format!("the reply is over {} MiB", MAX_REPLY_BYTES >> 20)));
        }
        if self.parts.len().max(self.usage.len()) > MAX_BLOCKS {
            return Err(limit(format!("the reply has over {MAX_BLOCKS} blocks")));
        }
        Ok(())
    }

    /// Accounts for content of the block at `at`, which shows that the model has moved on from
    /// the blocks before it.
    fn grow(&mut self, at: usize, bytes: usize) -> Result<(), Error> {
        let left: Vec<usize> = self.closed_empty.extract_if(.., |call| *call < at).collect();
        for call in left {
            if self.open(call).is_some_and(|call| call.has_no_input()) {
                self.complete(call);
            }
        }
        self.count(bytes)
    }

    fn add_block(&mut self, at: usize, block: Block) -> Result<(), Error> {
        if matches!(block, Block::Call(_) | Block::Result(_)) {
            return Err(fault("a call must be streamed, and a reply holds no results"));
        }
        if !matches!(self.parts.get(&at), None | Some(Part::Text(_))) {
            return Err(fault(format!("block {at} arrived twice")));
        }
        let bytes = match &block {
            Block::Vendor(vendor) => vendor.json.as_str().len(),
            Block::Text(text) if !self.parts.contains_key(&at) => text.text.len(),
            _ => 0,
        };
        self.grow(at, bytes)?;
        self.parts.insert(at, Part::Whole(block.clone()));
        self.steps.push_back(Step::Block(at, block));
        Ok(())
    }

    fn open_call(
        &mut self,
        at: usize,
        mut start: CallStart,
        taken: impl Fn(&str) -> bool,
    ) -> Result<(), Error> {
        // The line is entered in the order of opening, and the history is in that of position.
        if self.parts.range(at..).any(|(&other, part)| other == at || part.is_call()) {
            return Err(fault(format!("a call opened out of order, as block {at}")));
        }
        self.grow(at, start.id.len() + start.name.len())?;
        start.id = unique_id(&start.id, |id| self.ids.contains(id) || taken(id));
        self.ids.insert(start.id.clone());
        self.steps.push_back(Step::Opened(at, start.clone()));
        let call =
            OpenCall { start, input: String::new(), scanner: Scanner::default(), field: None };
        self.parts.insert(at, Part::Open(call));
        Ok(())
    }

    fn add_input(&mut self, at: usize, mut piece: &str) -> Result<(), Error> {
        self.count(piece.len())?;
        let call = match self.parts.get_mut(&at) {
            Some(Part::Open(call)) => call,
            Some(Part::Cut(_)) => return Ok(()),
            Some(Part::Whole(Block::Call(_))) if self.invalid.contains(&at) => return Ok(()),
            Some(Part::Whole(Block::Call(_))) => return expect_no_more(piece),
            _ => return Err(fault(format!("input arrived for block {at}, which is no call"))),
        };
        if call.input.len() + piece.len() > MAX_INPUT_BYTES {
            return Err(limit(format!("a tool's input is over {} MiB", MAX_INPUT_BYTES >> 20)));
        }
        if call.input.is_empty() {
            piece = piece.trim_start();
        }
        let is_object = call.input.chars().chain(piece.chars()).next() == Some('{');
        if !is_object {
            call.input.push_str(piece);
            return Ok(());
        }
        loop {
            let scan = call.scanner.push(piece)?;
            let (read, rest) = match scan {
                Scan::Open => (piece, ""),
                Scan::Member(read) | Scan::Closed(read) => piece.split_at(read),
            };
            call.input.push_str(read);
            piece = rest;
            match scan {
                Scan::Open => return Ok(()),
                Scan::Member(_) => {
                    let field = call.take_field().map(|(name, value)| Step::Field(at, name, value));
                    self.steps.extend(field);
                }
                // Any other text after the close is parsed with it, and makes it invalid.
                Scan::Closed(_) if !rest.trim_start().starts_with('{') => {
                    let field = call.take_field().map(|(name, value)| Step::Field(at, name, value));
                    self.steps.extend(field);
                    call.input.push_str(rest);
                    self.complete(at);
                    return Ok(());
                }
                Scan::Closed(_) => return expect_no_more(rest),
            }
        }
    }

    fn complete(&mut self, at: usize) {
        let Some(Part::Open(open)) = self.parts.remove(&at) else { return };
        let parsed = match open.input.parse::<Json>() {
            _ if open.has_no_input() => Ok(Json::empty_object()),
            Ok(input) if open.input.starts_with('{') => Ok(input),
            Ok(_) => Err("The input must be a JSON object.".to_owned()),
            Err(error) => Err(format!("The input is not valid JSON: {error}.")),
        };
        let invalid = parsed.as_ref().err().cloned();
        self.invalid.extend(invalid.as_ref().map(|_| at));
        let CallStart { id, name, vendor } = open.start;
        let input = parsed.unwrap_or_else(|_| Json::empty_object());
        let call = ToolCall { id, name, input, vendor };
        self.parts.insert(at, Part::Whole(Block::Call(call.clone())));
        self.steps.push_back(Step::Complete(at, call, invalid));
    }

    fn cut(&mut self, at: usize) -> Result<(), Error> {
        match self.parts.get_mut(&at) {
            Some(part @ Part::Open(_)) => {
                if let Part::Open(call) = part {
                    *part = Part::Cut(std::mem::take(&mut call.start.name));
                }
                Ok(())
            }
            Some(Part::Whole(Block::Call(call))) => {
                Err(fault(format!("the provider withdrew a whole call to `{}`", call.name)))
            }
            _ => Ok(()),
        }
    }

    fn end(&mut self, stop: StopReason) {
        let positions: Vec<usize> = self.parts.keys().copied().collect();
        for at in positions {
            match self.parts.get_mut(&at) {
                Some(Part::Text(text)) => {
                    let block = Block::text(std::mem::take(text));
                    self.parts.insert(at, Part::Whole(block.clone()));
                    self.steps.push_back(Step::Block(at, block));
                }
                // An object that never closed was cut, whatever the stop reason says.
                Some(Part::Open(call))
                    if stop == StopReason::Done && !call.input.starts_with('{') =>
                {
                    self.complete(at);
                }
                _ => {}
            }
        }
        self.steps.push_back(Step::End(stop));
    }
}

impl Part {
    fn is_call(&self) -> bool {
        matches!(self, Self::Open(_) | Self::Cut(_) | Self::Whole(Block::Call(_)))
    }
}

/// `wanted` if it is legal on every wire and free, and otherwise the nearest id that is.
fn unique_id(wanted: &str, taken: impl Fn(&str) -> bool) -> String {
    let legal = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    let mut id: String = wanted.chars().take(MAX_ID_CHARS).map(legal).collect();
    while id.is_empty() || taken(&id) {
        id = "call_"
            .chars()
            .chain(std::iter::repeat_with(fastrand::alphanumeric).take(16))
            .collect();
    }
    id
}

/// Checks what follows a whole input: anything more means that it may not be what the model meant.
fn expect_no_more(rest: &str) -> Result<(), Error> {
    if !rest.trim().is_empty() {
        return Err(fault("a call's input goes on after its object has closed"));
    }
    Ok(())
}

fn fault(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Protocol, message).with_retryable(true)
}

fn limit(message: String) -> Error {
    Error::new(ErrorKind::Limit, message)
}
