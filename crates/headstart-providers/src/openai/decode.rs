//! From a reply's chunks to model events. No I/O, no clock.

use headstart_model::{
    Error, ErrorKind, Json, ModelEvent, StopReason,
    internal::{Members, check_reply_size},
    message::{Block, Tokens, Vendor, VendorRole},
};
use serde_json::value::RawValue;

use super::{
    WIRE,
    calls::Calls,
    chunk::{Choice, Chunk, Delta, Part, Usage, parse},
    reasoning::{Field, Reasoning},
    unknown::Unknown,
};
use crate::{
    sse,
    wire::{Decoder, Events, malformed, missing_call, promises_a_call, reported, stop_reason},
};

#[derive(Debug)]
pub(super) struct ChatDecoder {
    model: String,
    blocks: Blocks,
    calls: Calls,
    stop: Option<StopReason>,
    /// Whether the finish reason says that the reply has a call.
    promises_call: bool,
    /// The members of the message that are not read here, and are no reasoning.
    unknown: Unknown,
    unknown_bytes: usize,
    /// The whole message that came in place of any delta.
    whole: Option<Json>,
}

/// The wire has no blocks. Here one ends when the model moves on to content of another kind.
#[derive(Debug, Default)]
struct Blocks {
    next: usize,
    /// Always the latest block.
    open: Option<Prose>,
    /// Whether the server has sent a `reasoning_content`, which it wants back even if it is empty.
    owes_reasoning: bool,
    has_reasoned: bool,
}

#[derive(Debug)]
enum Prose {
    Text(String),
    Reasoning(Reasoning),
}

impl ChatDecoder {
    pub(super) fn new(model: &str, wait_for_finish: bool) -> Self {
        let (blocks, calls) = (Blocks::default(), Calls::new(wait_for_finish));
        Self {
            model: model.to_owned(),
            blocks,
            calls,
            stop: None,
            promises_call: false,
            unknown: Unknown::default(),
            unknown_bytes: 0,
            whole: None,
        }
    }

    /// How much has been kept here that the runtime has not seen, and so cannot count.
    fn held(&self) -> usize {
        self.calls.bytes + self.unknown_bytes
    }

    /// Some servers put empty counts in every chunk, even after the real ones.
    fn count(&self, usage: Option<&RawValue>, out: &mut Events) {
        match usage.map(|usage| parse::<Usage>(usage).map(Tokens::from)) {
            Some(Ok(tokens)) if tokens != Tokens::default() => {
                out.push_back(ModelEvent::Usage(self.model.clone(), tokens));
            }
            Some(Err(error)) => tracing::warn!(%error, "the reply's usage cannot be read"),
            _ => {}
        }
    }

    fn choice(&mut self, choice: Choice<'_>, out: &mut Events) -> Result<(), Error> {
        if let Some(error) = choice.error {
            return Err(reported(error.get()));
        }
        let (held, events) = (self.held(), out.len());
        if let Some(delta) = choice.delta {
            self.delta(Delta::read(delta)?, out)?;
        }
        if let Some(message) = choice.message {
            self.message(message, out)?;
        }
        check_reply_size(self.held())?;
        if self.held() > held && out.len() == events {
            out.push_back(ModelEvent::Working);
        }
        // The reason may be repeated, and a later one cannot make a bad ending good.
        if let Some(reason) = choice.finish_reason.filter(|reason| !reason.is_empty())
            && matches!(self.stop, None | Some(StopReason::Done))
        {
            self.promises_call |= promises_a_call(&reason);
            self.stop = Some(stop_reason(reason)?);
        }
        Ok(())
    }

    /// Takes a whole message. Beside deltas, it only repeats them.
    fn message(&mut self, message: Members<'_>, out: &mut Events) -> Result<(), Error> {
        if self.blocks.next > 0 && self.whole.is_none() {
            return Ok(());
        }
        let json = Json::encode(&message)?;
        let message = Delta::read(message)?;
        let has_content = message.content.is_some() || !message.fragments.is_empty();
        match &self.whole {
            None if has_content => {
                self.whole = Some(json);
                self.delta(message, out)
            }
            Some(first) if has_content && *first != json => {
                Err(malformed("it has a second whole message, and no delta"))
            }
            _ => Ok(()),
        }
    }

    fn delta(&mut self, delta: Delta<'_>, out: &mut Events) -> Result<(), Error> {
        self.blocks.owes_reasoning |= delta.reasoning_content.is_some();
        // A server that fills both members puts the same text in them.
        match (delta.reasoning_content.filter(|text| !text.is_empty()), delta.reasoning) {
            (Some(text), _) => self.blocks.think(text, Some(Field::ReasoningContent), out)?,
            (None, Some(text)) => self.blocks.think(text, Some(Field::Reasoning), out)?,
            (None, None) => {}
        }
        for (name, raw) in delta.others.0 {
            let is_reasoning = Reasoning::includes(&name);
            // Any other plain value, such as a token's id, is about the chunk and not the message.
            if is_reasoning || raw.get().starts_with(['[', '{']) {
                self.unknown_bytes += name.len() + raw.get().len();
                let Ok(value) = parse(raw) else { continue };
                match is_reasoning {
                    true => self.blocks.with_reasoning(out, |it| it.members.add(name, value))?,
                    false => self.unknown.add(name, value),
                }
            }
        }
        match delta.content {
            Some(parts) if parts.get().starts_with('[') => self.parts(parse(parts)?, out)?,
            Some(text) => self.blocks.write(parse(text)?, out)?,
            None => {}
        }
        if let Some(text) = delta.refusal.filter(|text| !text.is_empty()) {
            self.stop = Some(StopReason::Refusal);
            self.blocks.write(text, out)?;
        }
        for fragment in delta.fragments {
            self.calls.push(fragment, |out| self.blocks.open_call(out), out)?;
        }
        Ok(())
    }

    fn parts(&mut self, parts: Vec<Part>, out: &mut Events) -> Result<(), Error> {
        for part in parts {
            for text in part.thinking.into_iter().flatten().filter_map(|part| part.text) {
                self.blocks.think(text, None, out)?;
            }
            self.blocks.write(part.text.unwrap_or_default(), out)?;
        }
        Ok(())
    }
}

impl Decoder for ChatDecoder {
    fn event(&mut self, event: &sse::Event<'_>, out: &mut Events) -> Result<(), Error> {
        match (&*event.name, event.data.trim()) {
            ("error", data) => return Err(reported(data)),
            (_, "[DONE]") => return self.finish(out),
            (_, "") | ("ping", _) => return Ok(()),
            _ => {}
        }
        let chunk = match serde_json::from_str::<Chunk<'_>>(&event.data) {
            Ok(chunk) => chunk,
            Err(error) if event.name == "message" => return Err(malformed(error)),
            // An event that is a gateway's own.
            Err(_) => return Ok(()),
        };
        let mut choices = chunk.choices.into_iter().flatten();
        let choice = choices.find(|choice| choice.index.is_none_or(|index| index == 0));
        self.count(choice.as_ref().and_then(|choice| choice.usage), out);
        self.count(chunk.usage, out);
        if chunk.error.is_some() {
            return Err(reported(&event.data));
        }
        match choice {
            Some(choice) => self.choice(choice, out),
            None => Ok(()),
        }
    }

    /// Some servers send no `[DONE]`, but without a finish reason the reply may have been cut.
    fn finish(&mut self, out: &mut Events) -> Result<(), Error> {
        let Some(stop) = self.stop.take() else {
            return Err(Error::new(ErrorKind::Connection, "the reply ended with no finish reason"));
        };
        self.blocks.close(out)?;
        if matches!(stop, StopReason::Done | StopReason::MaxTokens | StopReason::ContextFull) {
            self.calls.release(&stop, out)?;
        }
        if !self.unknown.is_empty() && self.blocks.next > 0 {
            let members = Vendor::new(WIRE, Json::encode(&self.unknown)?);
            let block = Block::Vendor(members.with_role(VendorRole::Metadata));
            out.push_back(ModelEvent::Block(self.blocks.next, block));
        }
        let lacks_call = stop == StopReason::Done && self.promises_call && self.calls.is_empty();
        out.push_back(ModelEvent::End(if lacks_call { missing_call() } else { stop }));
        Ok(())
    }
}

impl Blocks {
    fn write(&mut self, text: String, out: &mut Events) -> Result<(), Error> {
        match &mut self.open {
            _ if text.is_empty() => return Ok(()),
            Some(Prose::Text(so_far)) => so_far.push_str(&text),
            _ => self.begin(Some(Prose::Text(text.clone())), out)?,
        }
        out.push_back(ModelEvent::Text(self.next - 1, text));
        Ok(())
    }

    fn think(&mut self, text: String, field: Option<Field>, out: &mut Events) -> Result<(), Error> {
        if !text.is_empty() {
            self.with_reasoning(out, |reasoning| {
                reasoning.text.push_str(&text);
                reasoning.field = reasoning.field.or(field);
            })?;
            out.push_back(ModelEvent::Thinking(self.next - 1, text));
        }
        Ok(())
    }

    fn with_reasoning(
        &mut self,
        out: &mut Events,
        change: impl FnOnce(&mut Reasoning),
    ) -> Result<(), Error> {
        self.has_reasoned = true;
        if let Some(Prose::Reasoning(reasoning)) = &mut self.open {
            change(reasoning);
            return Ok(());
        }
        let mut reasoning = Reasoning::default();
        change(&mut reasoning);
        self.begin(Some(Prose::Reasoning(reasoning)), out)
    }

    fn open_call(&mut self, out: &mut Events) -> Result<usize, Error> {
        if self.owes_reasoning && !self.has_reasoned {
            self.with_reasoning(out, |empty| empty.field = Some(Field::ReasoningContent))?;
        }
        self.begin(None, out)?;
        Ok(self.next - 1)
    }

    fn begin(&mut self, prose: Option<Prose>, out: &mut Events) -> Result<(), Error> {
        self.close(out)?;
        self.open = prose;
        self.next += 1;
        Ok(())
    }

    fn close(&mut self, out: &mut Events) -> Result<(), Error> {
        let block = match self.open.take() {
            Some(Prose::Text(text)) => Block::text(text),
            Some(Prose::Reasoning(reasoning)) => reasoning.into_block()?,
            None => return Ok(()),
        };
        out.push_back(ModelEvent::Block(self.next - 1, block));
        Ok(())
    }
}
