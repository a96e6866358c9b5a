//! A session's history as a chat shows it: prompts, each with its answer.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use headstart::message::{Author, Block, Message, Role, ToolResult};

use crate::view::View;

/// One prompt, and what a view shows of all that the model did until the next.
#[derive(Clone, Debug, Default)]
pub(crate) struct Exchange {
    /// The prompt's position in the whole conversation.
    pub(crate) position: usize,
    /// The user's words. It is empty if the history does not begin with any.
    pub(crate) prompt: Vec<Block>,
    /// Whether a hook has changed those words.
    pub(crate) is_rewritten: bool,
    /// The texts that hooks have added to the prompt, or between the replies.
    pub(crate) from_hooks: Vec<String>,
    pub(crate) replies: Vec<Message>,
    /// The results of the replies' calls, by their ids.
    pub(crate) results: HashMap<String, ToolResult>,
}

impl Exchange {
    pub(crate) fn all_of(view: &View) -> Vec<Self> {
        let transcript = view.session.transcript();
        Self::split(view, &transcript.messages, transcript.omitted)
    }

    /// The exchanges in `messages`, the first of which has the position `start`.
    pub(crate) fn split(view: &View, messages: &[Message], start: usize) -> Vec<Self> {
        let mut exchanges = Vec::new();
        // The tool of each shown call.
        let mut tools = HashMap::new();
        for (position, message) in (start..).zip(messages) {
            let prompt = message.user_blocks();
            if !prompt.is_empty() || exchanges.is_empty() {
                exchanges.push(Self { position, prompt, ..Self::default() });
            }
            let Some(current) = exchanges.last_mut() else { continue };
            for block in message.blocks() {
                let is_rewritten = matches!(block.added_by(), Some(Author::Rewritten(_)));
                current.is_rewritten |= is_rewritten;
                if view.shows_hook_text && (is_rewritten || block.added_by() == Some(&Author::Hook))
                {
                    current.from_hooks.extend(block.as_text().map(str::to_owned));
                }
            }
            for result in message.results() {
                if let Some(tool) = tools.remove(&result.id) {
                    current.results.insert(result.id.clone(), view.result(tool, result));
                }
            }
            if message.role() == Role::Assistant {
                let shown = message.calls().filter(|call| view.shows_tool(&call.name));
                tools.extend(shown.map(|call| (&call.id, call.name.as_str())));
                current.replies.push(view.reply(message));
            }
        }
        exchanges
    }

    /// An id that is the same each time the exchange is shown, so that a client replaces its copy.
    /// The position would not do alone, since a rewind gives old positions to new prompts.
    pub(crate) fn id(&self) -> String {
        let mut hasher = DefaultHasher::new();
        text_of(&self.prompt).hash(&mut hasher);
        format!("{}-{:x}", self.position, hasher.finish())
    }
}

/// The text among `blocks`, a line break between each two.
pub(crate) fn text_of(blocks: &[Block]) -> String {
    blocks.iter().filter_map(Block::as_text).collect::<Vec<_>>().join("\n")
}

/// The text of a block that a chat shows as text, and whether it is reasoning.
pub(crate) fn visible_text(block: &Block) -> Option<(&str, bool)> {
    let (text, is_reasoning) = match block {
        Block::Text(text) => (&text.text, false),
        Block::Thinking(thinking) => (&thinking.text, true),
        _ => return None,
    };
    (!text.is_empty()).then_some((text.as_str(), is_reasoning))
}
