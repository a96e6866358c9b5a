//! Makes updates, and remembers what a client shows so that it can be taken back.

use std::collections::{BTreeMap, HashMap, HashSet};

use headstart::{
    event::PendingCall,
    message::{Block, Message, ToolCall, ToolResult},
};

use crate::{
    transcript::visible_text,
    update::{TextPart, Update},
    view::View,
};

#[derive(Default)]
pub(crate) struct Screen {
    step: Option<Step>,
    /// The ids of the complete calls that the client has.
    calls: HashSet<String>,
    /// The tool of each of those calls that lacks its result.
    unanswered: HashMap<String, String>,
    updates: Vec<Update>,
}

/// What is shown of one reply. Its parts are kept by their position in the reply.
#[derive(Default)]
struct Step {
    /// What the ids of the parts begin with.
    prefix: String,
    texts: BTreeMap<(usize, bool), ShownText>,
    calls: BTreeMap<usize, String>,
    results: Vec<ToolResult>,
}

struct ShownText {
    part: TextPart,
    text: String,
    is_open: bool,
}

impl Step {
    fn is_empty(&self) -> bool {
        self.texts.is_empty() && self.calls.is_empty()
    }

    /// Whether the text and the calls that are shown are those of `reply`.
    fn shows(&self, reply: &Message) -> bool {
        let has_words = |(text, _): &(&str, bool)| !text.trim().is_empty();
        let texts = self.texts.values().map(|shown| (shown.text.as_str(), shown.part.is_reasoning));
        texts.filter(has_words).eq(reply.blocks().iter().filter_map(visible_text).filter(has_words))
            && self.calls.values().eq(reply.calls().map(|call| &call.id))
    }
}

impl Screen {
    pub(crate) fn push(&mut self, update: Update) {
        self.updates.push(update);
    }

    pub(crate) fn has_updates(&self) -> bool {
        !self.updates.is_empty()
    }

    pub(crate) fn take_updates(&mut self) -> Vec<Update> {
        std::mem::take(&mut self.updates)
    }

    /// Notes that the client has a call, and needs its result.
    pub(crate) fn expect(&mut self, id: &str, tool: &str) {
        self.calls.insert(id.to_owned());
        self.unanswered.insert(id.to_owned(), tool.to_owned());
    }

    /// Notes that the client has a call's result. Returns the tool, if the result was missing.
    pub(crate) fn take_expected(&mut self, id: &str) -> Option<String> {
        self.unanswered.remove(id)
    }

    pub(crate) fn start_step(&mut self, prefix: String) {
        // A retry goes on in the step that its failed attempt has left empty.
        if !self.step.as_ref().is_some_and(Step::is_empty) {
            self.finish_step();
            self.updates.push(Update::StepStarted);
        }
        self.step = Some(Step { prefix, ..Step::default() });
    }

    pub(crate) fn finish_step(&mut self) {
        self.end_texts();
        if self.step.take().is_some() {
            self.updates.push(Update::StepFinished);
        }
    }

    pub(crate) fn add_text(&mut self, index: usize, is_reasoning: bool, text: String) {
        let Some(step) = &mut self.step else { return };
        let shown = step.texts.entry((index, is_reasoning)).or_insert_with(|| {
            let kind = if is_reasoning { "reasoning" } else { "text" };
            let part = TextPart { id: format!("{}-{kind}-{index}", step.prefix), is_reasoning };
            self.updates.push(Update::TextStarted(part.clone()));
            ShownText { part, text: String::new(), is_open: true }
        });
        if shown.is_open {
            shown.text.push_str(&text);
            self.updates.push(Update::TextDelta(shown.part.clone(), text));
        }
    }

    pub(crate) fn complete_block(&mut self, index: usize, block: &Block) {
        if let Block::Call(call) = block {
            return self.complete_call(index, call.clone());
        }
        let Some((text, is_reasoning)) = visible_text(block) else { return };
        let key = (index, is_reasoning);
        if self.step.as_ref().is_some_and(|step| !step.texts.contains_key(&key)) {
            self.add_text(index, is_reasoning, text.to_owned());
        }
        if let Some(shown) = self.step.as_mut().and_then(|step| step.texts.get_mut(&key))
            && std::mem::take(&mut shown.is_open)
        {
            self.updates.push(Update::TextEnded(shown.part.clone()));
        }
    }

    fn end_texts(&mut self) {
        for shown in self.step.iter_mut().flat_map(|step| step.texts.values_mut()) {
            if std::mem::take(&mut shown.is_open) {
                self.updates.push(Update::TextEnded(shown.part.clone()));
            }
        }
    }

    pub(crate) fn open_call(&mut self, index: usize, id: String, name: String) {
        let Some(step) = &mut self.step else { return };
        step.calls.insert(index, id.clone());
        self.updates.push(Update::CallOpened { id, name });
    }

    pub(crate) fn add_input(&mut self, index: usize, text: String) {
        if let Some(id) = self.step.as_ref().and_then(|step| step.calls.get(&index)) {
            self.updates.push(Update::InputDelta { id: id.clone(), text });
        }
    }

    fn complete_call(&mut self, index: usize, call: ToolCall) {
        // After an approval, the calls that waited are queued a second time.
        if self.calls.contains(&call.id) {
            return;
        }
        let Some(step) = &self.step else { return };
        if !step.calls.contains_key(&index) {
            self.open_call(index, call.id.clone(), call.name.clone());
        }
        self.expect(&call.id, &call.name);
        self.updates.push(Update::CallComplete(call));
    }

    /// Adds a call that waits for the person, unless they have seen it as a call of a shown tool.
    pub(crate) fn reveal(&mut self, call: &PendingCall) {
        if self.calls.contains(&call.id) {
            return;
        }
        if self.step.is_none() {
            self.start_step(call.id.clone());
        }
        let last = self.step.as_ref().and_then(|step| step.calls.keys().next_back());
        let index = last.map_or(0, |last| last + 1);
        self.complete_call(index, ToolCall::new(&call.id, &call.name, call.input.clone()));
    }

    /// Adds what the view shows of a result, if the client has its call.
    pub(crate) fn add_result(&mut self, view: &View, result: &ToolResult) {
        if let Some(tool) = self.take_expected(&result.id) {
            self.draw_result(view.result(&tool, result));
        }
    }

    fn draw_result(&mut self, result: ToolResult) {
        if let Some(step) = &mut self.step {
            step.results.push(result.clone());
        }
        self.updates.push(Update::Result(result));
    }

    pub(crate) fn take_back(&mut self) {
        self.end_texts();
        let Some(step) = self.step.as_mut().filter(|step| !step.is_empty()) else { return };
        for id in step.calls.values() {
            self.calls.remove(id);
            self.unanswered.remove(id);
        }
        *step = Step { prefix: format!("{}-again", step.prefix), ..Step::default() };
        self.updates.push(Update::StepTakenBack);
    }

    /// Draws `reply` in place of the step, unless the step shows just that. They differ when a reply
    /// breaks after a write has started, and when a slow reader has lost events.
    pub(crate) fn show_only(&mut self, reply: &Message) {
        self.end_texts();
        let Some(step) = &self.step else { return };
        if step.shows(reply) && step.calls.values().all(|id| self.calls.contains(id)) {
            return;
        }
        let results = step.results.clone();
        self.take_back();
        for (index, block) in reply.blocks().iter().enumerate() {
            self.complete_block(index, block);
        }
        for result in results {
            if self.take_expected(&result.id).is_some() {
                self.draw_result(result);
            }
        }
    }
}
