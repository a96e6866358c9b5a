//! Rewrites a request with tools as one that holds none.

use std::{convert::Infallible, sync::Arc};

use serde_json::{Value, json, value::RawValue};

use super::{call::NO_NAME, tags::disarm};
use crate::{
    Request, ToolChoice,
    error::{Error, ErrorKind},
    json::Members,
    memo::Memo,
    message::{Block, CallStatus, Message, Role, ToolCall, ToolResult, ToolSpec},
};

const BEFORE_TOOLS: &str = "You can call these tools:\n<tools>\n";
const AFTER_TOOLS: &str = r#"</tools>

To call a tool, write its name and arguments as one JSON object in tags, like this:
<tool_call>
{"name": "tool_name", "arguments": {"parameter": "value"}}
</tool_call>
"#;
const MANY_CALLS: &str =
    "Write all the calls you need in one reply, each in its own tags, then stop.";
const ONE_CALL: &str = "Write one call at most in a reply, then stop.";
const RESULTS: &str = " The results come back in <tool_response> tags, in the same order. \
    Never write a result yourself. When you need no tool, answer ";
const IN_TEXT: &str = "in plain text.";
const IN_JSON: &str = "with one JSON value and nothing else. It must match this schema:\n";
const NO_CALLS: &str = "Do not call a tool in this reply.";
const WRONG_FORM: &str = r#"The call was not run, because its tags did not hold one JSON object with a name. XML and other forms are not read. Between the tags, write exactly this form:
{"name": "tool_name", "arguments": {"parameter": "value"}}"#;
/// How many levels of a schema [`types_first`] rewrites.
const SORTED_DEPTH: usize = 16;

/// The default example. Its two calls share a reply, which a model is slow to do unshown.
pub(super) fn example() -> [Message; 4] {
    let call = |id, word| Block::Call(ToolCall::new(id, "count_letters", json!({ "word": word })));
    let result = |id, count| Block::Result(ToolResult::new(id, CallStatus::Finished, count));
    [
        Message::user("An example with a made-up tool: how many letters are in red and in green?"),
        Message::new(Role::Assistant, [call("a", "red"), call("b", "green")]),
        Message::new(Role::User, [result("a", "3"), result("b", "5")]),
        Message::assistant("Red has 3 letters and green has 5."),
    ]
}

pub(super) fn as_text(request: &Request, example: &[Message]) -> Result<Request, Error> {
    let tools = offered(request)?;
    let example = if tools.is_empty() || (request.single_call && has_several_calls(example)) {
        &[]
    } else {
        example
    };
    Ok(Request {
        system: system(request, tools),
        messages: Arc::new(history(example.iter().chain(request.messages.iter()))),
        max_tokens: request.max_tokens,
        kind: request.kind,
        adjustments: request.adjustments.clone(),
        patience: request.patience,
        adapted: request.adapted.clone(),
        // Enforced, it would leave the model no way to write a call.
        output_schema: request.output_schema.clone().filter(|_| tools.is_empty()),
        ..Request::default()
    })
}

fn has_several_calls(example: &[Message]) -> bool {
    example.iter().any(|message| message.calls().count() > 1)
}

/// The tools that the model may call.
fn offered(request: &Request) -> Result<&[ToolSpec], Error> {
    let refused = match (&request.tool_choice, request.tools.iter().find(|tool| tool.is_strict())) {
        (ToolChoice::None, _) => return Ok(&[]),
        (ToolChoice::Any, _) => "a `tool_choice` that demands a call".into(),
        (ToolChoice::Tool(name), _) => format!("a `tool_choice` that demands a call to `{name}`"),
        (_, Some(tool)) => format!("`strict` on the tool `{}`", tool.name()),
        _ => return Ok(&request.tools),
    };
    Err(Error::new(ErrorKind::Unsupported, format!("the Hermes format cannot enforce {refused}")))
}

fn system(request: &Request, tools: &[ToolSpec]) -> Option<Arc<str>> {
    if request.tools.is_empty() {
        return request.system.clone();
    }
    let mut prompt = request.system.as_ref().map_or_else(String::new, |own| format!("{own}\n\n"));
    if tools.is_empty() {
        let form = if request.output_schema.is_none() { " Answer in plain text." } else { "" };
        return Some((prompt + NO_CALLS + form).into());
    }
    prompt.push_str(BEFORE_TOOLS);
    for tool in tools {
        prompt.push_str(&once(tool.memo(), || Definition::of(tool)).0);
    }
    prompt.extend([AFTER_TOOLS, if request.single_call { ONE_CALL } else { MANY_CALLS }, RESULTS]);
    match &request.output_schema {
        Some(schema) => prompt.extend([IN_JSON, &disarm(schema.as_str(), "\\u003c")]),
        None => prompt.push_str(IN_TEXT),
    }
    Some(prompt.into())
}

/// A tool's line in the system prompt.
struct Definition(String);

impl Definition {
    fn of(tool: &ToolSpec) -> Self {
        let (name, description) = (Value::from(tool.name()), Value::from(tool.description()));
        let function = format!(
            r#"{{"name": {name}, "description": {description}, "parameters": {}}}"#,
            types_first(tool.schema().as_str(), SORTED_DEPTH)
        );
        let function = disarm(&function, "\\u003c").replace("</tools>", "\\u003c/tools>");
        Self(format!("{{\"type\": \"function\", \"function\": {function}}}\n"))
    }
}

/// The schema with `type` at the start of each subschema. Sorted keys put `properties` there, and a
/// small model then writes `{"properties": {…}}` as its arguments.
fn types_first(schema: &str, depth: usize) -> String {
    let Some(depth) = depth.checked_sub(1) else { return schema.to_owned() };
    if let Ok(Members(mut members)) = serde_json::from_str(schema) {
        // With an object for its value, `type` is the name of a parameter, which keeps its place.
        members.sort_by_cached_key(|name, value| name != "type" || value.get().starts_with('{'));
        let members = members.into_iter().map(|(name, value)| {
            format!("{}:{}", Value::from(name), types_first(value.get(), depth))
        });
        format!("{{{}}}", members.collect::<Vec<_>>().join(","))
    } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(schema) {
        let items = items.iter().map(|item| types_first(item.get(), depth));
        format!("[{}]", items.collect::<Vec<_>>().join(","))
    } else {
        schema.to_owned()
    }
}

/// One message with its calls and results as text.
struct Turn(Message);

/// Several turns of one role as one message. The last of them keeps it.
struct Joined {
    turns: Vec<Arc<Turn>>,
    message: Message,
}

/// The messages as text, with roles that alternate, as many chat templates demand.
fn history<'a>(messages: impl Iterator<Item = &'a Message>) -> Vec<Message> {
    let mut asked = None;
    let mut turns = Vec::new();
    for message in messages {
        let turn = once(message.memo(), || Arc::new(Turn::of(message, asked)));
        if message.role() == Role::Assistant {
            asked = Some(message);
        }
        if !turn.0.blocks().is_empty() {
            turns.push((message, turn));
        }
    }
    turns.chunk_by(|(a, _), (b, _)| a.role() == b.role()).filter_map(join).collect()
}

fn join(run: &[(&Message, &Arc<Turn>)]) -> Option<Message> {
    let (last, turn) = run.last()?;
    if run.len() == 1 {
        return Some(turn.0.clone());
    }
    let turns = || run.iter().map(|(_, turn)| *turn);
    let build = || {
        let mut blocks = Vec::new();
        for turn in turns() {
            turn.0.blocks().iter().for_each(|block| append(&mut blocks, block.clone(), "\n\n"));
        }
        Message::new(last.role(), blocks)
    };
    let joined =
        once(last.memo(), || Joined { turns: turns().cloned().collect(), message: build() });
    // A compaction can give the same message other neighbours.
    let same = joined.turns.iter().map(Arc::as_ptr).eq(turns().map(Arc::as_ptr));
    Some(if same { joined.message.clone() } else { build() })
}

impl Turn {
    /// `asked` is the message whose calls this one answers.
    fn of(message: &Message, asked: Option<&Message>) -> Self {
        let mut blocks = Vec::new();
        for result in in_call_order(message, asked) {
            response(result).for_each(|block| append(&mut blocks, block, "\n"));
        }
        let mut after_call = false;
        for block in message.blocks() {
            match block {
                Block::Call(call) => append(&mut blocks, tagged(call), "\n"),
                Block::Result(_) => continue,
                // No other wire would send this reasoning, and Hermes models are not shown theirs.
                Block::Thinking(thinking) if thinking.vendor.is_none() => continue,
                _ if block.is_blank() => continue,
                _ if message.role() == Role::User => append(&mut blocks, block.clone(), "\n\n"),
                _ => append(&mut blocks, block.clone(), if after_call { "\n" } else { "" }),
            }
            after_call = block.as_call().is_some();
        }
        Self(Message::new(message.role(), blocks))
    }
}

/// The format has no ids: order alone pairs a result with its call.
fn in_call_order<'a>(message: &'a Message, asked: Option<&Message>) -> Vec<&'a ToolResult> {
    let calls = || asked.into_iter().flat_map(Message::calls);
    let mut results: Vec<_> = message.results().collect();
    if !results.iter().zip(calls()).all(|(result, call)| result.id == call.id) {
        results.sort_by_cached_key(|result| calls().position(|call| call.id == result.id));
    }
    results
}

fn tagged(call: &ToolCall) -> Block {
    let name = Value::from(call.name.as_str());
    let object = format!(r#"{{"name": {name}, "arguments": {}}}"#, call.input);
    Block::text(format!("<tool_call>\n{}\n</tool_call>", disarm(&object, "\\u003c")))
}

fn response(result: &ToolResult) -> impl Iterator<Item = Block> {
    let (mut texts, mut media) = (vec![result.text()], Vec::new());
    // The runtime can only say that no tool has the stand-in name, which would not help the model.
    if result.is_error() && texts[0].starts_with(&format!("There is no tool named {NO_NAME:?}")) {
        texts[0] = WRONG_FORM.to_owned();
    }
    for block in result.content.iter().filter(|block| block.as_text().is_none()) {
        match block {
            Block::Document(document) if !document.is_inline_pdf() => {
                let left_out =
                    || format!("[left out: a document of type `{}`]", document.essence());
                texts.push(document.plain_text().unwrap_or_else(left_out));
            }
            block => media.push(block.clone()),
        }
    }
    // Joined first, so that no tag can be made of two blocks.
    texts.retain(|text| !text.is_empty());
    let text = texts.join("\n");
    let mark = if result.is_error() { "Error: " } else { "" };
    let open = Block::text(format!("<tool_response>\n{mark}{}", disarm(&text, "&lt;")));
    [open].into_iter().chain(media).chain([Block::text("</tool_response>")])
}

/// Adds a block. Text joins the text before it, after `gap` unless that text ends with it.
fn append(blocks: &mut Vec<Block>, block: Block, gap: &str) {
    match (blocks.last_mut(), block) {
        (Some(Block::Text(last)), Block::Text(more)) => {
            if !last.text.ends_with(gap) {
                last.text.push_str(gap);
            }
            last.text.push_str(&more.text);
            last.vendor = None;
        }
        (_, block) => blocks.push(block),
    }
}

fn once<T: Send + Sync + 'static>(memo: &Memo, derive: impl FnOnce() -> T) -> &T {
    let Ok(value) = memo.get_or_try(|| Ok::<_, Infallible>(derive()));
    value
}
