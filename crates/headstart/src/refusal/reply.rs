//! Replies that a provider calls a success, and that are none.

use std::convert::Infallible;

use serde_json::Value;

use crate::{
    message::{Block, Message, ToolSpec, VendorRole},
    model::{Request, ToolChoice},
    util::Memo,
};

/// How calls begin in the formats that have no angle brackets.
const CALL_MARKS: &[&str] = &["[TOOL_CALLS]", "to=functions."];

/// The tags that hold a call. A model may put a prefix of its own between `<` and the name.
const CALL_TAGS: &[&str] =
    &["tool_call", "tool▁call", "function=", "function_call", "invoke name=", "python_tag"];

/// A prompt count below this is not a count, but a placeholder of a server that has none.
const MIN_PROMPT_TOKENS: u64 = 256;

/// Why a reply with no calls is not an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NonAnswer {
    Empty,
    OnlyReasoning,
    /// It has no text, at a point where the model may really have nothing to say.
    Silent,
    /// A call is in the text. It is never run from there, since it may be a quotation.
    CallInText,
    /// The model wrote a call, and the server could not parse it.
    UnparsedCall,
}

impl NonAnswer {
    /// Judges a whole reply to `request` that has no calls.
    pub(crate) fn find(blocks: &[Block], request: &Request) -> Option<Self> {
        let text = Block::join_text(blocks);
        if !text.trim().is_empty() {
            let may_call = request.tool_choice != ToolChoice::None;
            return (may_call && has_call(&text, request)).then_some(Self::CallInText);
        }
        let is_content = |block: &Block| match block {
            Block::Text(_) | Block::Thinking(_) => false,
            block => block.vendor_role() != Some(&VendorRole::Metadata),
        };
        if blocks.iter().any(is_content) {
            None
        } else if blocks.iter().any(|block| matches!(block, Block::Thinking(_))) {
            Some(Self::OnlyReasoning)
        } else {
            Some(Self::Empty)
        }
    }

    pub(crate) fn has_no_text(self) -> bool {
        matches!(self, Self::Empty | Self::OnlyReasoning | Self::Silent)
    }

    /// What is wrong with the reply, in words that can follow "the reply".
    pub(crate) fn fault(self) -> &'static str {
        match self {
            Self::Empty => "was empty",
            Self::OnlyReasoning => "had only reasoning",
            Self::Silent => "had no text",
            Self::CallInText => "had a tool call in its text",
            Self::UnparsedCall => "had a tool call that the server could not parse",
        }
    }
}

/// Whether the text has a call to one of the tools, other than as an example in code.
fn has_call(text: &str, request: &Request) -> bool {
    let tools = &request.tools;
    if let Ok(value) = serde_json::from_str::<Value>(text) {
        // JSON that was asked for is the answer, whatever it holds.
        return request.output_schema.is_none() && is_bare_call(&value, tools);
    }
    // Every second piece is between backticks, whether they are single or a fence of three.
    text.split('`').step_by(2).any(|prose| {
        let tags =
            prose.match_indices('<').map(|(at, _)| at).filter(|at| is_call_tag(&prose[at + 1..]));
        let mut starts = tags.chain(CALL_MARKS.iter().filter_map(|mark| prose.find(mark)));
        starts.any(|start| {
            let opening = &prose[start..prose.floor_char_boundary(start + 200)];
            let mut words =
                opening.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c));
            // Prose about the format has no arguments after the name.
            let has_arguments = opening.contains('{') || opening.matches('<').count() > 1;
            has_arguments && words.any(|word| tools.iter().any(|tool| tool.name() == word))
        })
    })
}

/// Whether `rest`, which follows a `<`, opens one of the [`CALL_TAGS`].
fn is_call_tag(rest: &str) -> bool {
    let head = &rest[..rest.floor_char_boundary(48)];
    let mut prefixes = CALL_TAGS.iter().filter_map(|tag| Some(head.split_once(tag)?.0));
    prefixes.any(|prefix| !prefix.contains(|c: char| c.is_whitespace() || "/>".contains(c)))
}

/// Whether the value is an object with a tool's name and arguments.
fn is_bare_call(value: &Value, tools: &[ToolSpec]) -> bool {
    let call = value.get(0).unwrap_or(value);
    let has_arguments = call.get("arguments").or(call.get("parameters")).is_some();
    let is_definition = call.get("description").is_some();
    has_arguments && !is_definition && tools.iter().any(|tool| call["name"] == tool.name())
}

/// A warning, if the provider counted fewer tokens than `request` has words. A word takes at least
/// one token, so the server has dropped part of the prompt.
pub(crate) fn truncation_warning(request: &Request, prompt_tokens: u64) -> Option<String> {
    if prompt_tokens < MIN_PROMPT_TOKENS {
        return None;
    }
    let in_message = |message: &Message| {
        count_once(message.memo(), || message.blocks().iter().map(words_in_block).sum())
    };
    let in_tool = |tool: &ToolSpec| count_once(tool.memo(), || words_in(tool.description()));
    let words = request.system.as_deref().map_or(0, words_in)
        + request.messages.iter().map(in_message).sum::<u64>()
        + request.tools.iter().filter(|tool| !tool.is_deferred()).map(in_tool).sum::<u64>();
    (prompt_tokens < words - words / 10).then(|| {
        format!(
            "the server counted {prompt_tokens} tokens in a prompt of {words} words, so it seems to \
             drop part of it: give the server a larger context (for Ollama, \
             OLLAMA_CONTEXT_LENGTH), and set `context_window` or `--context-window` to match"
        )
    })
}

fn count_once(memo: &Memo, count: impl FnOnce() -> u64) -> u64 {
    struct WordCount(u64);
    let Ok(WordCount(words)) = memo.get_or_try(|| Ok::<_, Infallible>(WordCount(count())));
    *words
}

fn words_in_block(block: &Block) -> u64 {
    match block {
        Block::Text(text) => words_in(&text.text),
        Block::Call(call) => words_in(call.input.as_str()),
        Block::Result(result) => result.content.iter().map(words_in_block).sum(),
        _ => 0,
    }
}

fn words_in(text: &str) -> u64 {
    let words = text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric());
    words.filter(|word| !word.is_empty()).count() as u64
}
