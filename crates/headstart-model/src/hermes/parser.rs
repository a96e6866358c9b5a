//! Turns a text model's events into text, reasoning and calls. No I/O.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    mem,
};

use super::{
    call::{NO_NAME, NOT_JSON, Object, Read},
    state::{Expect, Slot, State},
    tags::{self, After, Tag},
};
use crate::{
    CallStart, ModelEvent, StopReason,
    assembler::check_reply_size,
    error::{Error, ErrorKind},
    message::{Block, Thinking},
};

const MAX_CALL_BYTES: usize = 16 << 20;

#[derive(Debug, Default)]
pub(super) struct Parser {
    state: State,
    /// The end of the text so far, if it may be the start of a tag.
    held: String,
    /// The position and text of the open text or reasoning block.
    prose: Option<(usize, String)>,
    /// Whether the call tag holds an array that has not closed.
    in_array: bool,
    has_tags: bool,
    has_think_tags: bool,
    /// Whether a `</think>` has shown that the reply began as reasoning.
    pub(super) began_in_think: bool,
    calls: usize,
    max_calls: usize,
    /// Whether the server has parsed a call itself. Its input may come as late as the reply's end.
    has_server_calls: bool,
    /// Whether a reply begins inside `<think>`.
    open_think: bool,
    /// How much has been read. The runtime cannot count what is left out.
    bytes: usize,
    next: usize,
    /// The positions of the inner model's own blocks, here.
    moved: HashMap<usize, Slot>,
    /// The inner model's text blocks that came in pieces.
    streamed: HashSet<usize>,
    events: VecDeque<ModelEvent>,
}

impl Parser {
    pub(super) fn new(max_calls: usize, open_think: bool) -> Self {
        let state = if open_think { State::Think } else { State::Text };
        Self {
            state,
            has_tags: open_think,
            has_think_tags: open_think,
            open_think,
            max_calls,
            ..Self::default()
        }
    }

    pub(super) fn pop(&mut self) -> Option<ModelEvent> {
        self.events.pop_front()
    }

    /// Whether the reply has ended early, so that no more events may be pushed.
    pub(super) fn is_over(&self) -> bool {
        matches!(self.state, State::Over(_))
    }

    /// Takes one event, and yields at least one, so that the deadlines see the model at work.
    pub(super) fn push(&mut self, event: ModelEvent) -> Result<(), Error> {
        if let ModelEvent::Text(_, text) | ModelEvent::CallInput(_, text) = &event {
            self.bytes += text.len().max(1);
            check_reply_size(self.bytes)?;
        }
        // Text that follows reasoning which the server has split off is the answer.
        let is_reasoning = match &event {
            ModelEvent::Thinking(_, text) => !text.is_empty(),
            event => matches!(event, ModelEvent::Block(_, Block::Thinking(_))),
        };
        if self.bytes == 0 && is_reasoning {
            self.state = State::Text;
            self.has_think_tags = true;
        }
        match event {
            ModelEvent::Text(at, text) => {
                self.streamed.insert(at);
                self.read(&text)?;
            }
            ModelEvent::Block(at, Block::Text(text)) => {
                if !self.streamed.remove(&at) {
                    self.read(&text.text)?;
                }
            }
            ModelEvent::Thinking(at, text) => self.pass(at, |at| ModelEvent::Thinking(at, text)),
            ModelEvent::Block(at, block) => self.pass(at, |at| ModelEvent::Block(at, block)),
            // Some servers parse the tags themselves, even when they were sent no tools.
            ModelEvent::CallStart(at, start) => {
                let slot = self.start_call(start);
                self.moved.insert(at, slot);
                self.has_server_calls = true;
            }
            ModelEvent::CallInput(at, text) => self.pass(at, |at| ModelEvent::CallInput(at, text)),
            ModelEvent::CallEnd(at) => self.pass(at, ModelEvent::CallEnd),
            ModelEvent::CallCut(at) => self.pass(at, ModelEvent::CallCut),
            ModelEvent::Fallback(at, block) => {
                *self = Self { next: self.next, ..Self::new(self.max_calls, self.open_think) };
                self.pass(at, |at| ModelEvent::Fallback(at, block));
            }
            ModelEvent::End(stop) => {
                self.finish(stop == StopReason::Done)?;
                self.events.push_back(ModelEvent::End(stop));
                return Ok(());
            }
            ModelEvent::Usage(..)
            | ModelEvent::Discarded(..)
            | ModelEvent::AnsweredBy(_)
            | ModelEvent::Working
            | ModelEvent::Alive
            | ModelEvent::Queued => {
                self.events.push_back(event);
            }
        }
        if let State::Over(stop) = &self.state {
            self.events.push_back(ModelEvent::End(stop.clone()));
        } else if self.events.is_empty() {
            self.events.push_back(ModelEvent::Working);
        }
        Ok(())
    }

    /// Passes on an event of one of the inner model's own blocks.
    fn pass(&mut self, inner: usize, event: impl FnOnce(usize) -> ModelEvent) {
        let slot = self.moved.get(&inner).copied().unwrap_or_else(|| Some(self.open_block()));
        self.moved.insert(inner, slot);
        self.events.extend(slot.map(event));
    }

    fn read(&mut self, piece: &str) -> Result<(), Error> {
        let mut held = mem::take(&mut self.held);
        let text = if held.is_empty() {
            piece
        } else {
            held.push_str(piece);
            &held
        };
        self.held = self.read_tags(text)?.to_owned();
        Ok(())
    }

    /// Reads all of `text` but an end that may be the start of a tag.
    fn read_tags<'a>(&mut self, mut text: &'a str) -> Result<&'a str, Error> {
        loop {
            let (plain, after) = tags::split(text);
            self.read_plain(plain)?;
            match after {
                After::Tag(tag, rest) => {
                    self.read_tag(tag)?;
                    text = rest;
                }
                After::End(undecided) => return Ok(undecided),
            }
        }
    }

    fn read_plain(&mut self, mut text: &str) -> Result<(), Error> {
        while !text.is_empty() {
            match &mut self.state {
                State::Text | State::Think => self.write(mem::take(&mut text)),
                State::Skip | State::Over(_) => break,
                State::Unsure(so_far) => {
                    check_size(so_far.len() + text.len())?;
                    so_far.push_str(mem::take(&mut text));
                }
                &mut State::Tag(expect) => text = self.read_between(text, expect),
                State::Object(object, _) => {
                    let read = object.push(mem::take(&mut text))?;
                    check_size(object.len())?;
                    match read {
                        Read::Open => self.announce(),
                        Read::Closed(rest) => {
                            self.close_object();
                            text = rest;
                        }
                        // `again` has no closing tag, so this goes one level deep at most.
                        Read::Overran(again) => {
                            self.fail_object()?;
                            let rest = self.read_tags(&again)?;
                            self.read_plain(rest)?;
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Reads what stands between a tag's objects, and returns the text from where that ends.
    fn read_between<'a>(&mut self, text: &'a str, expect: Expect) -> &'a str {
        for (at, c) in text.char_indices() {
            self.state = match (c, expect) {
                ('[' | ']', _) if self.in_array == (c == ']') => {
                    self.in_array = c == '[';
                    continue;
                }
                (',' | '}', Expect::End | Expect::Debris) => continue,
                _ if c.is_whitespace() => continue,
                ('{', _) => State::Object(Object::default(), None),
                (_, Expect::Debris) => State::Skip,
                (_, Expect::End) if !self.in_array => State::Text,
                _ => State::Unsure(String::new()),
            };
            return &text[at..];
        }
        ""
    }

    fn read_tag(&mut self, tag: Tag) -> Result<(), Error> {
        self.has_tags = true;
        if matches!(tag, Tag::Think | Tag::ThinkEnd)
            && !matches!(self.state, State::Object(..) | State::Over(_))
            && !mem::replace(&mut self.has_think_tags, true)
            && tag == Tag::ThinkEnd
        {
            self.close_unopened_think();
        }
        match (&mut self.state, tag) {
            (State::Over(_), _) => {}
            (State::Think, Tag::ThinkEnd) => self.enter(State::Text),
            (State::Think, Tag::Think) if self.prose.is_none() => {}
            (State::Think, _) => self.write(tag.as_str()),
            (State::Object(object, _), _) => {
                check_size(object.len())?;
                if !object.push_tag(tag)? {
                    self.fail_object()?;
                    self.read_tag(tag)?;
                }
            }
            (State::Unsure(_), Tag::CallEnd) => {
                let slot = self.start_call(CallStart::new("", NO_NAME));
                self.end_call(slot, NOT_JSON.into(), State::Text);
            }
            (State::Unsure(_), _) => {
                self.release();
                self.read_tag(tag)?;
            }
            (_, Tag::Call) => {
                self.in_array = false;
                self.enter(State::Tag(Expect::Call));
            }
            (_, Tag::Think) => self.enter(State::Think),
            (_, Tag::Response) if self.calls > 0 => {
                let can_end = self.max_calls > 0 && !self.has_server_calls;
                self.enter(if can_end { State::Over(StopReason::Done) } else { State::Skip });
            }
            _ => self.state = State::Text,
        }
        Ok(())
    }

    /// Takes all that came before a `</think>` with no opening tag for reasoning. Calls cannot be
    /// taken back one by one, so a reply that has any is withdrawn.
    fn close_unopened_think(&mut self) {
        let is_mentioned =
            self.prose.as_ref().is_some_and(|(_, text)| text.ends_with([' ', '`', '"']));
        if self.calls > 0 {
            self.began_in_think = true;
            self.enter(State::Over(StopReason::Withdrawn));
        } else if !is_mentioned {
            self.began_in_think = true;
            self.state = State::Think;
        }
    }

    fn finish(&mut self, clean: bool) -> Result<(), Error> {
        let held = mem::take(&mut self.held);
        // The start of a tag that the token limit cut is no text, nor is one inside a call tag.
        if clean && !matches!(self.state, State::Tag(_)) {
            self.read_plain(&held)?;
        }
        match &self.state {
            State::Object(object, _) if clean && object.ends_with_tag() => self.fail_object()?,
            State::Object(..) => {
                let slot = self.take_object().and_then(|(_, slot)| slot);
                self.events.extend(slot.map(ModelEvent::CallCut));
            }
            State::Tag(Expect::Call) if !clean => {
                let slot = self.start_call(CallStart::new("", NO_NAME));
                self.events.extend(slot.map(ModelEvent::CallCut));
            }
            State::Unsure(_) => self.release(),
            State::Think if !clean => self.prose = None,
            _ => {}
        }
        self.close_prose();
        Ok(())
    }

    /// Gives up on a tag that held no call, and shows what it held as text.
    fn release(&mut self) {
        if let State::Unsure(text) = mem::take(&mut self.state) {
            self.write(&text);
        }
    }

    fn enter(&mut self, state: State) {
        self.close_prose();
        self.state = state;
    }

    /// Adds to the open text or reasoning block. The blank space after a tag opens none.
    fn write(&mut self, mut text: &str) {
        let thinking = matches!(self.state, State::Think);
        if self.prose.is_none() {
            if self.has_tags {
                text = text.trim_start();
            }
            if text.is_empty() {
                return;
            }
            self.prose = Some((self.open_block(), String::new()));
        }
        if let Some((at, so_far)) = &mut self.prose {
            so_far.push_str(text);
            let event = if thinking { ModelEvent::Thinking } else { ModelEvent::Text };
            self.events.push_back(event(*at, text.to_owned()));
        }
    }

    fn close_prose(&mut self) {
        let Some((at, text)) = self.prose.take() else { return };
        let block = match self.state {
            State::Think => Block::Thinking(Thinking::new(text)),
            _ => Block::text(text),
        };
        self.events.push_back(ModelEvent::Block(at, block));
    }

    fn open_block(&mut self) -> usize {
        self.close_prose();
        self.next += 1;
        self.next - 1
    }

    fn start_call(&mut self, start: CallStart) -> Slot {
        self.calls += 1;
        if self.calls > self.max_calls {
            tracing::debug!(tool = start.name, "dropped a call that the request does not allow");
            return None;
        }
        let at = self.open_block();
        self.events.push_back(ModelEvent::CallStart(at, start));
        Some(at)
    }

    /// Opens the current call as soon as its name is known.
    fn announce(&mut self) {
        if let State::Object(object, None) = &self.state
            && let Some(name) = object.name()
        {
            let slot = self.start_call(CallStart::new("", name));
            if let State::Object(_, announced) = &mut self.state {
                *announced = Some(slot);
            }
        }
    }

    /// Leaves the current object, whose call is opened now if it has not been.
    fn take_object(&mut self) -> Option<(Object, Slot)> {
        let State::Object(object, slot) = mem::take(&mut self.state) else { return None };
        let name = object.name().unwrap_or(NO_NAME);
        let slot = slot.unwrap_or_else(|| self.start_call(CallStart::new("", name)));
        Some((object, slot))
    }

    fn close_object(&mut self) {
        let Some((object, slot)) = self.take_object() else { return };
        match object.into_input() {
            Ok(input) => self.end_call(slot, input, State::Tag(Expect::End)),
            Err(input) => self.end_call(slot, input, State::Tag(Expect::Debris)),
        }
    }

    fn fail_object(&mut self) -> Result<(), Error> {
        if let Some((object, slot)) = self.take_object() {
            self.end_call(slot, object.into_invalid_input()?, State::Text);
        }
        Ok(())
    }

    fn end_call(&mut self, slot: Slot, input: String, then: State) {
        // Input that is no object is not complete until its end, and would hold up later calls.
        let events = slot.map(|at| [ModelEvent::CallInput(at, input), ModelEvent::CallEnd(at)]);
        self.events.extend(events.into_iter().flatten());
        self.state = then;
    }
}

fn check_size(bytes: usize) -> Result<(), Error> {
    if bytes > MAX_CALL_BYTES {
        let message = format!("a <tool_call> is over {} MiB", MAX_CALL_BYTES >> 20);
        return Err(Error::new(ErrorKind::Limit, message));
    }
    Ok(())
}
