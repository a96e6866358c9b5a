//! Recovers tools, calls and results from the text of a Chat Completions request.

use std::{collections::VecDeque, sync::Arc};

use headstart::{
    Json,
    message::{Block, Message, Role, ToolCall, ToolSpec},
};
use serde::Deserialize;

use super::{Parsed, chat::Tool, marked_result, parse};

/// How the exchange that `headstart::model::Hermes` puts before a history begins, and its length.
const EXAMPLE: (&str, usize) = ("An example with a made-up tool", 4);

pub(super) fn request(mut parsed: Parsed) -> Result<Parsed, String> {
    let request = &mut parsed.request;
    let has_calls = request.messages.iter().any(|message| message.calls().next().is_some());
    if has_calls || !request.tools.is_empty() {
        return Err("this model only writes text: it takes no `tools` or `tool_calls`".into());
    }
    let system = request.system.clone().unwrap_or_default();
    if let Some((before, rest)) = system.rsplit_once("<tools>\n") {
        let (list, _) = rest.split_once("</tools>").ok_or("system: `<tools>` is not closed")?;
        let tool = |line| parse(line).map(Tool::into_spec);
        request.tools = list.lines().map(tool).collect::<Result<Arc<[ToolSpec]>, _>>()?;
        // The paragraph that holds the list, and all after it, is the client's.
        request.system = before.rsplit_once("\n\n").map(|(own, _)| own.into());
    }
    let has_example = request.messages.first().is_some_and(|m| m.text().starts_with(EXAMPLE.0));
    let own = request.messages.iter().skip(if has_example { EXAMPLE.1 } else { 0 });
    let mut ids = Ids::default();
    request.messages = Arc::new(own.map(|message| ids.message(message)).collect::<Result<_, _>>()?);
    Ok(parsed)
}

/// Numbers the calls, and pairs results with them by order.
#[derive(Default)]
struct Ids {
    calls: usize,
    unanswered: VecDeque<String>,
}

impl Ids {
    fn message(&mut self, message: &Message) -> Result<Message, String> {
        let text = message.text();
        let (open, close) = match message.role() {
            Role::Assistant => ("<tool_call>", "</tool_call>"),
            _ => ("<tool_response>", "</tool_response>"),
        };
        if !text.contains(open) {
            return Ok(message.clone());
        }
        let prose = |text: &str| Some(text.trim()).filter(|text| !text.is_empty()).map(Block::text);
        let (mut blocks, mut rest) = (Vec::new(), text.as_str());
        while let Some((before, after)) = rest.split_once(open)
            && let Some((inside, after)) = after.split_once(close)
        {
            blocks.extend(prose(before));
            blocks.push(match message.role() {
                Role::Assistant => self.call(inside)?,
                _ => self.result(inside)?,
            });
            rest = after;
        }
        blocks.extend(prose(rest));
        blocks.extend(message.blocks().iter().filter(|block| block.as_text().is_none()).cloned());
        Ok(Message::new(message.role(), blocks))
    }

    fn call(&mut self, object: &str) -> Result<Block, String> {
        #[derive(Deserialize)]
        struct Call {
            name: String,
            arguments: Json,
        }
        let Call { name, arguments } = parse(object)?;
        self.calls += 1;
        let id = format!("call_{}", self.calls);
        self.unanswered.push_back(id.clone());
        Ok(Block::Call(ToolCall::new(id, name, arguments)))
    }

    fn result(&mut self, text: &str) -> Result<Block, String> {
        let id = self.unanswered.pop_front().ok_or("messages: a `<tool_response>` has no call")?;
        let text = text.strip_prefix('\n').unwrap_or(text);
        Ok(marked_result(id, text.strip_suffix('\n').unwrap_or(text)))
    }
}
