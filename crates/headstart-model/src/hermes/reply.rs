//! The inner model's reply, with its tags turned into blocks.
//!
//! Some chat templates end the prompt with `<think>`, so that a reply begins as reasoning and only
//! its `</think>` shows it. After one such reply the next is held back until it has shown what it is.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use futures_core::Stream;

use super::{Hermes, parser::Parser};
use crate::{Error, ModelEvent, ReplyStream};

pub(super) struct ParsedReply {
    /// `None` once the inner model's reply has ended or failed.
    inner: Option<ReplyStream>,
    parser: Parser,
    max_calls: usize,
    held: Option<Held>,
    /// What the model's replies tell each other.
    began_in_think: Arc<AtomicBool>,
    /// A failure, which is delivered after the events that the parser still holds.
    error: Option<Error>,
}

/// The text of a reply that may have begun as reasoning.
struct Held {
    events: Vec<ModelEvent>,
    /// Reads the text only to find a `</think>` that closes nothing. It also limits the size.
    scout: Parser,
}

impl ParsedReply {
    pub(super) fn new(inner: ReplyStream, max_calls: usize, model: &Hermes) -> Self {
        let is_held = !model.open_think && model.began_in_think.load(Relaxed);
        Self {
            inner: Some(inner),
            parser: Parser::new(max_calls, model.open_think),
            max_calls,
            held: is_held.then(|| Held { events: Vec::new(), scout: Parser::new(0, false) }),
            began_in_think: model.began_in_think.clone(),
            error: None,
        }
    }

    fn push(&mut self, event: ModelEvent) -> Result<(), Error> {
        use ModelEvent::{Alive, AnsweredBy, Discarded, Queued, Text, Usage, Working};
        let is_content =
            !matches!(event, Alive | Queued | Working | Usage(..) | Discarded(..) | AnsweredBy(_));
        let Some(mut held) = self.held.take_if(|_| is_content) else {
            self.parser.push(event)?;
            if self.parser.began_in_think {
                self.began_in_think.store(true, Relaxed);
            }
            return Ok(());
        };
        let is_text = matches!(event, Text(..));
        held.scout.push(event.clone())?;
        while held.scout.pop().is_some() {}
        held.events.push(event);
        let began_in_think = held.scout.began_in_think;
        if is_text && !began_in_think {
            self.held = Some(held);
            return self.parser.push(Working);
        }

        self.began_in_think.store(began_in_think, Relaxed);
        self.parser = Parser::new(self.max_calls, began_in_think);
        for event in held.events {
            if !self.parser.is_over() {
                self.parser.push(event)?;
            }
        }
        Ok(())
    }
}

impl Stream for ParsedReply {
    type Item = Result<ModelEvent, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if let Some(event) = self.parser.pop() {
                return Poll::Ready(Some(Ok(event)));
            }
            let Some(inner) = &mut self.inner else {
                return Poll::Ready(self.error.take().map(Err));
            };
            let item = ready!(inner.as_mut().poll_next(cx));
            match item.map(|event| self.push(event?)) {
                Some(Ok(())) if !self.parser.is_over() => {}
                Some(Err(error)) => {
                    self.inner = None;
                    self.error = Some(error);
                }
                Some(Ok(())) | None => self.inner = None,
            }
        }
    }
}
