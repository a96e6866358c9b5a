//! Turns model events into blocks, and decides when a call is complete. No I/O, no clock.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};

use crate::{
    CallStart, ModelEvent, StopReason,
    error::{Error, ErrorKind},
    input::Input,
    json::Json,
    message::{Block, Tokens, ToolCall},
};

const MAX_REPLY_BYTES: usize = 64 << 20;
const MAX_BLOCKS: usize = 20_000;
const MAX_FALLBACKS: usize = 16;

/// The room that a streamed block starts with. Its pieces are a few bytes each, and growing a buffer
/// takes the allocator's lock.
pub(crate) const USUAL_BLOCK_BYTES: usize = 256;

/// What the runtime acts on. Each `usize` is a block's position.
///
/// Every delta of a reply is moved several times as a step, so the large and rare values are boxed.
#[derive(Debug)]
pub enum Step {
    /// More text of the block at a position.
    Text(usize, String),
    /// More reasoning.
    Thinking(usize, String),
    /// A whole block that is not a call.
    Block(usize, Box<Block>),
    /// A call has opened. Its id is final.
    Opened(usize, Box<CallStart>),
    /// More text of an open call's input.
    Input(usize, String),
    /// A top-level field of an open call has closed. Reported only after [`Assembler::watch`].
    Field(usize, String, Json),
    /// A call is complete. With a reason, its input was not valid and it must not run.
    Complete(usize, Box<ToolCall>, Option<String>),
    /// The provider has taken back a call that was complete. Unless a fallback follows, the reply
    /// will not end cleanly.
    Withdrawn,
    /// Another model takes over. The blocks so far stay until [`Assembler::fall_back`].
    Fallback(usize, Box<Block>),
    /// The reply comes from the named model, and not from the one that was asked.
    AnsweredBy(String),
    /// The reply has ended.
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
    input: Input,
}

/// The state of one reply.
#[derive(Debug, Default)]
pub struct Assembler {
    parts: BTreeMap<usize, Part>,
    steps: VecDeque<Step>,
    ids: HashSet<String>,
    /// Calls that were closed with no object, which are complete once the model moves on.
    closed: BTreeSet<usize>,
    /// Calls that were complete but not valid. Whatever else their input holds is ignored.
    invalid: HashSet<usize>,
    usage: Vec<(String, Tokens)>,
    /// The tokens of requests that lost to this reply's.
    discarded: Vec<(String, Tokens)>,
    bytes: usize,
    fallbacks: usize,
    withdrawn: bool,
    /// The tool of a call whose input went on after its object.
    overrun: Option<String>,
}

impl Assembler {
    /// Takes one event. `taken` tells whether a call id is already in the history.
    pub fn push(&mut self, event: ModelEvent, taken: impl Fn(&str) -> bool) -> Result<(), Error> {
        match event {
            ModelEvent::Text(at, text) => {
                self.grow(at, text.len())?;
                let open = || Part::Text(String::with_capacity(USUAL_BLOCK_BYTES));
                match self.parts.entry(at).or_insert_with(open) {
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
            ModelEvent::CallInput(at, piece) => {
                let (position, was_open) = (self.steps.len(), self.open(at).is_some());
                self.add_input(at, &piece)?;
                // The piece goes before the steps that follow from it.
                if was_open && !piece.is_empty() {
                    self.steps.insert(position, Step::Input(at, piece));
                }
            }
            ModelEvent::CallEnd(at) => {
                if self.open(at).is_some_and(|call| !call.input.is_object()) {
                    self.closed.insert(at);
                }
            }
            ModelEvent::CallCut(at) => self.cut(at),
            ModelEvent::Fallback(..) if self.fallbacks == MAX_FALLBACKS => {
                return Err(limit(format!("the reply has over {MAX_FALLBACKS} fallbacks")));
            }
            ModelEvent::Fallback(at, block) => {
                self.fallbacks += 1;
                self.steps.push_back(Step::Fallback(at, Box::new(block)));
            }
            ModelEvent::Usage(model, tokens) => {
                self.count(model.len())?;
                self.usage.retain(|(known, _)| *known != model);
                self.usage.push((model, tokens));
            }
            ModelEvent::Discarded(model, tokens) => {
                self.count(model.len())?;
                check_block_count(self.discarded.len())?;
                self.usage.clear();
                self.discarded.push((model, tokens));
            }
            ModelEvent::AnsweredBy(model) => {
                self.count(model.len())?;
                self.steps.push_back(Step::AnsweredBy(model));
            }
            ModelEvent::Working => self.count(0)?,
            ModelEvent::Alive | ModelEvent::Queued => {}
            ModelEvent::End(stop) => self.end(stop),
        }
        Ok(())
    }

    /// The next step that the events so far amount to.
    pub fn pop(&mut self) -> Option<Step> {
        self.steps.pop_front()
    }

    /// Asks for the fields of the call that has just opened at `at`.
    pub fn watch(&mut self, at: usize) {
        if let Some(call) = self.open(at) {
            call.input.watch();
        }
    }

    /// Goes on after a fallback, with the blocks that outlive it.
    pub fn fall_back(&mut self, kept: impl IntoIterator<Item = (usize, Block)>) {
        self.parts = kept.into_iter().map(|(at, block)| (at, Part::Whole(block))).collect();
        self.closed.clear();
        self.withdrawn = false;
    }

    /// The whole blocks by position and, if asked, the text that was still being written.
    pub fn blocks(&self, with_open_text: bool) -> impl Iterator<Item = (usize, Block)> {
        self.parts.iter().filter_map(move |(&at, part)| match part {
            Part::Whole(block) => Some((at, block.clone())),
            Part::Text(text) if with_open_text => Some((at, Block::text(text))),
            _ => None,
        })
    }

    /// Whether any call is complete.
    pub fn has_calls(&self) -> bool {
        self.parts.values().any(|part| matches!(part, Part::Whole(Block::Call(_))))
    }

    /// The tools of the calls that are not complete.
    pub fn cut_calls(&self) -> impl Iterator<Item = &str> {
        self.parts.values().filter_map(|part| match part {
            Part::Open(call) => Some(call.start.name.as_str()),
            Part::Cut(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// Whether a complete call has been taken back, with no fallback since.
    pub fn is_withdrawn(&self) -> bool {
        self.withdrawn
    }

    /// The tool of the call that broke the reply by going on after its object had closed.
    pub fn overrun(&self) -> Option<&str> {
        self.overrun.as_deref()
    }

    /// Whether the model has sent nothing.
    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// Tokens by model, the latest report last.
    pub fn usage(&self) -> &[(String, Tokens)] {
        &self.usage
    }

    /// All the tokens to pay for: those of discarded requests, and then the reply's own.
    pub fn charges(&self) -> impl Iterator<Item = &(String, Tokens)> {
        self.discarded.iter().chain(&self.usage)
    }

    fn open(&mut self, at: usize) -> Option<&mut OpenCall> {
        match self.parts.get_mut(&at) {
            Some(Part::Open(call)) => Some(call),
            _ => None,
        }
    }

    fn count(&mut self, bytes: usize) -> Result<(), Error> {
        self.bytes += bytes.max(1);
        check_reply_size(self.bytes)?;
        check_block_count(self.parts.len().max(self.usage.len()))
    }

    /// Accounts for content of the block at `at`, which shows that the model has moved on from
    /// the blocks before it.
    fn grow(&mut self, at: usize, bytes: usize) -> Result<(), Error> {
        while let Some(call) = self.closed.first().copied().filter(|&call| call < at) {
            self.closed.remove(&call);
            if self.open(call).is_some_and(|call| !call.input.is_object()) {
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
        self.steps.push_back(Step::Block(at, Box::new(block)));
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
        start.id = ToolCall::unique_id(&start.id, |id| self.ids.contains(id) || taken(id));
        self.ids.insert(start.id.clone());
        self.steps.push_back(Step::Opened(at, Box::new(start.clone())));
        self.parts.insert(at, Part::Open(OpenCall { start, input: Input::default() }));
        Ok(())
    }

    /// Text after a valid object is a fault wherever the pieces divide. Only whether the call has
    /// started by then depends on them.
    fn add_input(&mut self, at: usize, piece: &str) -> Result<(), Error> {
        self.count(piece.len())?;
        let name = match self.parts.get_mut(&at) {
            Some(Part::Open(call)) => {
                let on_field = |name, value| self.steps.push_back(Step::Field(at, name, value));
                let Some(rest) = call.input.push(piece, on_field)? else { return Ok(()) };
                if rest.trim().is_empty() || call.input.parse().is_err() {
                    self.complete(at);
                    return Ok(());
                }
                &call.start.name
            }
            Some(Part::Whole(Block::Call(call))) => {
                if piece.trim().is_empty() || self.invalid.contains(&at) {
                    return Ok(());
                }
                &call.name
            }
            Some(Part::Cut(_)) => return Ok(()),
            _ => return Err(fault(format!("input arrived for block {at}, which is no call"))),
        };
        self.overrun = Some(name.clone());
        Err(fault("a call's input goes on after its object has closed"))
    }

    fn complete(&mut self, at: usize) {
        let Some(Part::Open(open)) = self.parts.remove(&at) else { return };
        let parsed = open.input.parse();
        let invalid = parsed.as_ref().err().cloned();
        self.invalid.extend(invalid.as_ref().map(|_| at));
        let CallStart { id, name, vendor } = open.start;
        let input = parsed.unwrap_or_else(|_| Json::empty_object());
        let call = ToolCall { id, name, input, vendor };
        self.parts.insert(at, Part::Whole(Block::Call(call.clone())));
        self.steps.push_back(Step::Complete(at, Box::new(call), invalid));
    }

    fn cut(&mut self, at: usize) {
        let Some(part) = self.parts.get_mut(&at) else { return };
        match part {
            Part::Open(call) => *part = Part::Cut(std::mem::take(&mut call.start.name)),
            // It stays in the reply, because it may have started.
            Part::Whole(Block::Call(_)) => {
                self.withdrawn = true;
                self.steps.push_back(Step::Withdrawn);
            }
            _ => {}
        }
    }

    fn end(&mut self, stop: StopReason) {
        let stop = match stop {
            StopReason::Done | StopReason::Paused if self.withdrawn => StopReason::Withdrawn,
            stop => stop,
        };
        let positions: Vec<usize> = self.parts.keys().copied().collect();
        for at in positions {
            match self.parts.get_mut(&at) {
                Some(Part::Text(text)) => {
                    let block = Block::text(text.as_str());
                    self.parts.insert(at, Part::Whole(block.clone()));
                    self.steps.push_back(Step::Block(at, Box::new(block)));
                }
                // An object that never closed was cut, whatever the stop reason says.
                Some(Part::Open(call)) if stop == StopReason::Done && !call.input.is_object() => {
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

/// Also for a wire to call, on the bytes that it holds back or leaves out.
pub fn check_reply_size(bytes: usize) -> Result<(), Error> {
    if bytes > MAX_REPLY_BYTES {
        return Err(limit(format!("the reply is over {} MiB", MAX_REPLY_BYTES >> 20)));
    }
    Ok(())
}

/// Fails if a reply has too many blocks.
pub fn check_block_count(blocks: usize) -> Result<(), Error> {
    if blocks > MAX_BLOCKS {
        return Err(limit(format!("the reply has over {MAX_BLOCKS} blocks")));
    }
    Ok(())
}

fn fault(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Protocol, message).with_retryable(true)
}

fn limit(message: String) -> Error {
    Error::new(ErrorKind::Limit, message)
}
