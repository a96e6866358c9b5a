//! Takes a `<think>` block at the start of a reply's text for reasoning.
//!
//! A server with no parser for its model's reasoning leaves that in the text, on any wire. The block
//! takes the text's position, and the text and all later blocks move up by one.

use std::{mem, task::Poll};

use futures_util::{StreamExt, ready, stream};
use headstart_model::{
    ModelEvent, ReplyStream,
    message::{Block, Thinking, Vendor},
};

use super::Events;

pub(crate) const THINK: &str = "<think>";
pub(crate) const THINK_END: &str = "</think>";

/// How much white space may come before the block.
const MAX_LEAD_BYTES: usize = 256;

/// The reply with its leading block as reasoning. `vendor` makes that reasoning's vendor data.
pub(crate) fn split_think_tags(
    mut reply: ReplyStream,
    vendor: fn() -> Option<Vendor>,
) -> ReplyStream {
    let (mut splitter, mut ready) = (Splitter::new(vendor), Events::new());
    Box::pin(stream::poll_fn(move |cx| {
        loop {
            if let Some(event) = ready.pop_front() {
                return Poll::Ready(Some(Ok(event)));
            }
            if splitter.state == State::Plain {
                return reply.poll_next_unpin(cx);
            }
            match ready!(reply.poll_next_unpin(cx)) {
                Some(Ok(event)) => splitter.push(event, &mut ready),
                other => return Poll::Ready(other),
            }
        }
    }))
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The text so far, if there is any, may be the start of the tag.
    Undecided,
    /// The reply has no such block.
    Plain,
    Inside,
    /// The block has closed, and only white space has followed.
    Closed,
    Answer,
}

pub(crate) struct Splitter {
    state: State,
    /// The position of the first text. Until there is one, the highest position so far.
    at: usize,
    /// The undecided text, or the reasoning.
    text: String,
    /// How many bytes of the reasoning have been passed on.
    shown: usize,
    vendor: fn() -> Option<Vendor>,
}

impl Splitter {
    pub(crate) fn new(vendor: fn() -> Option<Vendor>) -> Self {
        Self { state: State::Undecided, at: 0, text: String::new(), shown: 0, vendor }
    }

    /// Takes an event, and adds one or more to `out`, which is empty.
    pub(crate) fn push(&mut self, event: ModelEvent, out: &mut Events) {
        let is_first_text = |at: usize| match self.state {
            State::Undecided if self.text.is_empty() => at >= self.at,
            _ => at == self.at,
        };
        match event {
            event if self.state == State::Plain => out.push_back(event),
            ModelEvent::Text(at, piece) if is_first_text(at) && !piece.is_empty() => {
                self.at = at;
                self.add_text(&piece, out);
            }
            event => self.add_other(event, out),
        }
        if out.is_empty() {
            out.push_back(ModelEvent::Working);
        }
    }

    fn add_text(&mut self, piece: &str, out: &mut Events) {
        match self.state {
            State::Undecided => {
                self.text.push_str(piece);
                let start = self.text.trim_start();
                if let Some(rest) = start.strip_prefix(THINK).map(str::to_owned) {
                    self.text.clear();
                    self.state = State::Inside;
                    self.add_text(&rest, out);
                } else if !THINK.starts_with(start) || self.text.len() > MAX_LEAD_BYTES {
                    self.give_up(out);
                }
            }
            State::Inside => {
                self.text.push_str(piece);
                let unseen = &self.text[self.shown..];
                if let Some(end) = unseen.find(THINK_END) {
                    let rest = self.text.split_off(self.shown + end);
                    self.close(out);
                    return self.add_text(&rest[THINK_END.len()..], out);
                }
                let partial = unseen.rfind('<').filter(|&at| THINK_END.starts_with(&unseen[at..]));
                self.show(self.shown + partial.unwrap_or(unseen.len()), out);
            }
            State::Closed if piece.trim_start().is_empty() => {}
            State::Closed => {
                self.state = State::Answer;
                self.add_text(piece.trim_start(), out);
            }
            State::Answer | State::Plain => {
                out.push_back(ModelEvent::Text(self.at + 1, piece.to_owned()));
            }
        }
    }

    fn add_other(&mut self, mut event: ModelEvent, out: &mut Events) {
        let is_end = matches!(event, ModelEvent::End(_));
        let is_call = matches!(event, ModelEvent::CallStart(..));
        let at = position(&mut event).copied();
        let is_empty = matches!(&event, ModelEvent::Text(_, piece) if piece.is_empty());
        let moves_on = is_end || (at >= Some(self.at) && !is_empty);
        match self.state {
            State::Undecided if is_call || (moves_on && !self.text.is_empty()) => self.give_up(out),
            State::Undecided if self.text.is_empty() => self.at = self.at.max(at.unwrap_or(0)),
            State::Inside if moves_on => self.close(out),
            _ => {}
        }
        if matches!(self.state, State::Undecided | State::Plain) {
            return out.push_back(event);
        }
        if let ModelEvent::Block(at, Block::Text(whole)) = &mut event
            && *at == self.at
        {
            whole.text = match whole.text.split_once(THINK_END) {
                Some((_, answer)) => answer.trim_start().to_owned(),
                None if whole.text.trim_start().starts_with(THINK) => String::new(),
                None => mem::take(&mut whole.text),
            };
            if whole.text.is_empty() {
                return;
            }
        }
        if let Some(at) = position(&mut event).filter(|at| **at >= self.at) {
            *at += 1;
        }
        out.push_back(event);
    }

    fn give_up(&mut self, out: &mut Events) {
        self.state = State::Plain;
        if !self.text.is_empty() {
            out.push_back(ModelEvent::Text(self.at, mem::take(&mut self.text)));
        }
    }

    fn show(&mut self, up_to: usize, out: &mut Events) {
        if up_to > self.shown {
            out.push_back(ModelEvent::Thinking(self.at, self.text[self.shown..up_to].to_owned()));
            self.shown = up_to;
        }
    }

    fn close(&mut self, out: &mut Events) {
        self.show(self.text.len(), out);
        self.state = State::Closed;
        let thinking = Thinking::new(mem::take(&mut self.text)).with_vendor((self.vendor)());
        out.push_back(ModelEvent::Block(self.at, Block::Thinking(thinking)));
    }
}

fn position(event: &mut ModelEvent) -> Option<&mut usize> {
    match event {
        ModelEvent::Text(at, _)
        | ModelEvent::Thinking(at, _)
        | ModelEvent::Block(at, _)
        | ModelEvent::CallStart(at, _)
        | ModelEvent::CallInput(at, _)
        | ModelEvent::CallEnd(at)
        | ModelEvent::CallCut(at)
        | ModelEvent::Fallback(at, _) => Some(at),
        _ => None,
    }
}
