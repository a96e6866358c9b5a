//! Checks messages that come from outside, and puts them in the form that every wire accepts.

use std::collections::{HashMap, HashSet, VecDeque};

use super::{Entry, archive::Archive, drop_rejected_blocks, rewind::latest_prompt};
use crate::{
    error::{Error, ErrorKind},
    message::{Author, Block, Message, Notice, Role, ToolCall, ToolResult},
};

/// The entry that begins a history with these messages.
pub(crate) fn import(messages: impl IntoIterator<Item = Message>) -> Result<Entry, Error> {
    let mut importer = Importer::default();
    let refuse = |why: String| Error::new(ErrorKind::InvalidRequest, why);
    for (index, message) in messages.into_iter().enumerate() {
        let added = match message.role() {
            Role::Assistant => importer.add_reply(index, &message),
            _ => importer.add_user_message(&message),
        };
        added.map_err(|why| refuse(format!("message {index} {why}")))?;
    }
    let messages = importer.finish().map_err(refuse)?;
    let task = latest_prompt(messages.iter());
    Ok(Entry::Forked { messages, task, hand_off: None, archive: Archive::default() })
}

#[derive(Default)]
struct Importer {
    messages: Vec<Message>,
    used_ids: HashSet<String>,
    /// The reply whose calls do not all have their results yet.
    open: Option<OpenReply>,
}

#[derive(Default)]
struct OpenReply {
    reply: Vec<Block>,
    /// The reply's calls, in order.
    calls: Vec<ImportedCall>,
    /// The positions in `calls` of those with no result, by the id that they came with. Some
    /// servers give all the calls of a reply the same id.
    unanswered: HashMap<String, VecDeque<usize>>,
    /// What the user's side said among the results, which has to follow them.
    remarks: Vec<Block>,
}

struct ImportedCall {
    /// The index of the message that it came in.
    message: usize,
    given_id: String,
    id: String,
    result: Option<ToolResult>,
}

impl Importer {
    fn add_reply(&mut self, index: usize, message: &Message) -> Result<(), String> {
        // Some SDKs give each call a message of its own, so a reply goes on until its first result.
        let mut round = self.open.take().unwrap_or_default();
        let has_ended =
            !round.remarks.is_empty() || round.calls.iter().any(|it| it.result.is_some());
        if has_ended {
            return Err(format!("comes too early: {}", round.missing_result()));
        }
        for block in message.blocks() {
            match block {
                Block::Call(call) => round.add_call(index, call, &mut self.used_ids)?,
                Block::Result(_) | Block::Image(_) | Block::Document(_) => {
                    return Err("is the assistant's, and holds a result or media".to_owned());
                }
                // No provider takes back reasoning that it cannot tell for its own.
                Block::Thinking(thinking) if thinking.vendor.is_none() => {}
                block => round.reply.push(block.clone()),
            }
        }
        if round.calls.is_empty() {
            self.push(Role::Assistant, drop_rejected_blocks(round.reply, true));
        } else {
            self.open = Some(round);
        }
        Ok(())
    }

    fn add_user_message(&mut self, message: &Message) -> Result<(), String> {
        let mut round = self.open.take().unwrap_or_default();
        for block in message.blocks() {
            match block {
                Block::Result(result) => round.add_result(result)?,
                Block::Call(_) | Block::Thinking(_) => {
                    return Err("is the user's, and holds a call or reasoning".to_owned());
                }
                block if block.is_blank() => {}
                // A history that was kept as plain text has lost its authors.
                Block::Text(text) if Notice::parse(&text.text).is_some() => {
                    round.remarks.push(block.clone().with_author(Author::Notice));
                }
                block => round.remarks.push(block.clone()),
            }
        }
        if !round.unanswered.is_empty() {
            self.open = Some(round);
            return Ok(());
        }
        self.push(Role::Assistant, drop_rejected_blocks(round.reply, true));
        let results = round.calls.into_iter().filter_map(|call| call.result);
        self.push(Role::User, results.map(Block::Result).collect());
        self.push(Role::User, round.remarks);
        Ok(())
    }

    fn push(&mut self, role: Role, blocks: Vec<Block>) {
        if !blocks.is_empty() {
            self.messages.push(Message::new(role, blocks));
        }
    }

    fn finish(self) -> Result<Vec<Message>, String> {
        if let Some(round) = self.open {
            return Err(round.missing_result());
        }
        match Block::unanswered(self.messages.iter().flat_map(Message::blocks)).iter().min() {
            Some(id) => Err(format!("the provider's own call {id:?} has no result")),
            None => Ok(self.messages),
        }
    }
}

impl OpenReply {
    fn add_call(
        &mut self,
        message: usize,
        call: &ToolCall,
        used_ids: &mut HashSet<String>,
    ) -> Result<(), String> {
        if call.name.is_empty() {
            return Err(format!("has a call, {:?}, that names no tool", call.id));
        }
        if !call.input.as_str().starts_with('{') {
            return Err(format!("has a call, {:?}, whose input is not a JSON object", call.id));
        }
        let id = ToolCall::unique_id(&call.id, |id| used_ids.contains(id));
        used_ids.insert(id.clone());
        let mut renamed = call.clone();
        renamed.id.clone_from(&id);
        self.reply.push(Block::Call(renamed));
        self.unanswered.entry(call.id.clone()).or_default().push_back(self.calls.len());
        self.calls.push(ImportedCall { message, given_id: call.id.clone(), id, result: None });
        Ok(())
    }

    fn add_result(&mut self, result: &ToolResult) -> Result<(), String> {
        let given_id = &result.id;
        let Some(position) = self.unanswered.get_mut(given_id).and_then(VecDeque::pop_front) else {
            return Err(format!("has a result for {given_id:?}, but no such call waits for one"));
        };
        if self.unanswered[given_id].is_empty() {
            self.unanswered.remove(given_id);
        }
        let mut content = Vec::new();
        for block in result.content.iter().filter(|block| !block.is_blank()) {
            match block {
                Block::Text(_) => {}
                Block::Image(_) | Block::Document(_) if !result.is_error() => {}
                _ => {
                    return Err(format!(
                        "has a result for {given_id:?} that holds something other than text or, if \
                         the call finished, media"
                    ));
                }
            }
            content.push(block.clone());
        }
        if content.is_empty() {
            content.push(Block::text("(no output)"));
        }
        let call = &mut self.calls[position];
        let mut result = result.clone().with_content(content);
        result.id.clone_from(&call.id);
        call.result = Some(result);
        Ok(())
    }

    /// Names the first call that has no result.
    fn missing_result(&self) -> String {
        match self.calls.iter().find(|call| call.result.is_none()) {
            Some(call) => {
                format!("call {:?} of message {} has no result", call.given_id, call.message)
            }
            None => "a call has no result".to_owned(),
        }
    }
}
