//! Opens the sessions that a release stored, goes on from each, and describes what it saw.
//!
//! The description holds what was stored and what follows from it. It leaves out the words that
//! the runtime adds when it goes on, which are free to change.

use std::{
    future::pending,
    sync::{Arc, Mutex},
    time::Duration,
};

use headstart::{
    Agent, AgentBuilder, Compaction, Json,
    event::Stop,
    message::{Block, Media, Message, ToolSpec},
    model::{Model, RequestKind},
    policy::{Hooks, Verdict},
    store::Store,
    tool::{DynTool, ToolError, ToolOutput, external_tool, raw_tool},
};
use headstart_sim::{Conversation, Sim};
use serde_json::json;

/// Words of the mail that the stored sessions have not yet delivered.
const MAIL: [&str; 4] = ["balance", "Time?", "Receipt 7", "rewind"];

/// The names of the tools that have been called, in order.
pub(crate) type Log = Arc<Mutex<Vec<&'static str>>>;

fn tool(name: &'static str, log: &Log) -> DynTool {
    let log = log.clone();
    raw_tool(name, "A tool.", json!({"type": "object"}), move |_: Json, cx| {
        log.lock().unwrap().push(name);
        async move {
            match name {
                "fail" => Err(ToolError::new("out of stock")),
                "find" => Ok(ToolOutput::from("Found one.").loading(["rare"])),
                "photo" => Ok(Block::Image(Media::from_bytes("image/jpeg", b"jpeg")).into()),
                "transfer" => cx.hand_off("billing"),
                "hang" | "endless_job" => pending().await,
                "job" => {
                    tokio::time::sleep(Duration::from_millis(200)).await;
                    Ok("Built.".into())
                }
                _ => Ok("Done: \"東京\"\n\u{0}".into()),
            }
        }
    })
}

/// The agent that wrote the sessions. A call of `pay` waits for approval, `click` runs elsewhere,
/// and `transfer` hands off to billing.
pub(crate) fn agent(model: impl Model + Clone, store: impl Store, log: &Log) -> AgentBuilder {
    let hooks = Hooks::new().guard(async |call| match call.name() {
        "pay" => Ok(Verdict::Defer),
        _ => Ok(Verdict::Allow),
    });
    let billing = Agent::builder(model.clone()).name("billing").system("Billing.");
    let billing = billing.tool(tool("look", log).read_only());
    let external = |name| external_tool(ToolSpec::new(name, "A tool.", json!({"type": "object"})));
    Agent::builder(model)
        .system("Reception.")
        .tools(["look", "fail", "find", "photo"].map(|name| tool(name, log).read_only()))
        .tools(["save", "pay", "hang"].map(|name| tool(name, log)))
        .tools(["job", "endless_job"].map(|name| tool(name, log).pure().background()))
        .tool(tool("rare", log).deferred())
        .tool(tool("transfer", log).pure())
        .tools([external("click"), external("locate").pure()])
        .hand_off_to(&billing.build().unwrap())
        .hooks(hooks)
        .compaction(Compaction::new().keep_rounds(1))
        .store(store)
}

/// Opens each session, answers its pending calls and sends one more prompt. Returns lines of text:
///
/// - `session`: the session's id
/// - `opened`: a message of the history, before any change
/// - `pending`: a call that waits for approval, or for its result
/// - `asked`: the system prompt, the tools and the token limit of the first request
/// - `summarised`: the last request does not begin with the opened messages
/// - `answered`: the status of a call that had no result among the opened messages
/// - `delivered`: which of [`MAIL`] reached the model
/// - `ran`: the tools that were called
pub(crate) async fn read(store: impl Store + Clone) -> Vec<String> {
    let mut lines = Vec::new();
    for listed in store.list("", None, 100).await.unwrap() {
        let id = &listed.id;
        let sim = Sim::from_fn(|_| "Noted.".into()).with_context_window(100_000);
        let log = Log::default();
        let build = || agent(sim.clone(), store.clone(), &log).build().unwrap();
        let session = build().open(id).await.unwrap();
        lines.push(format!("session {id}"));

        let opened = session.messages();
        lines.extend(opened.iter().map(|message| format!("opened {}", content(message))));
        while let Some(call) = session.pending().into_iter().next() {
            let input = serde_json::to_string(&call.input).unwrap();
            let awaited = if call.is_external { "result" } else { "approval" };
            lines.push(format!("pending {awaited} {} {} {input}", call.id, call.name));
            if call.is_external {
                session.supply(call.id, Ok("Supplied.".into())).await.unwrap();
            } else {
                session.resolve(call.id, Verdict::Allow).await.unwrap();
            }
        }
        let outcome = session.send("Go on.").await.unwrap();
        assert_eq!(outcome.stop, Stop::Done, "{id}");
        assert_eq!(sim.rejections(), [""; 0], "{id}");
        lines.extend(went_on(&opened, &sim.requests()));
        lines.push(format!("ran {:?}", log.lock().unwrap()));

        // The old records and the new ones make one journal.
        session.close().await;
        let reopened = build().open(id).await.unwrap();
        assert_eq!(reopened.messages(), outcome.messages, "{id}");
        reopened.close().await;
    }
    lines
}

/// What the model was asked, after a session had opened with these messages.
fn went_on(opened: &[Message], requests: &[Conversation]) -> Vec<String> {
    let first = requests.iter().find(|asked| asked.request().kind == RequestKind::Turn).unwrap();
    let (tools, max_tokens) = (first.tool_names().join(","), first.request().max_tokens);
    let mut lines = vec![format!("asked {} {tools} {max_tokens:?}", first.system())];

    let Some(added) = requests.last().unwrap().messages().strip_prefix(opened) else {
        lines.push("summarised".to_owned());
        return lines;
    };
    let results = added.iter().flat_map(Message::results);
    lines.extend(results.map(|result| format!("answered {} {:?}", result.id, result.status)));
    let text: String = added.iter().map(Message::text).collect();
    let delivered: Vec<_> = MAIL.into_iter().filter(|word| text.contains(word)).collect();
    lines.push(format!("delivered {delivered:?}"));
    lines
}

/// A message's role and blocks, as JSON.
fn content(message: &Message) -> String {
    let block = |block: &Block| match block {
        Block::Text(text) if text.vendor.is_none() => json!(text.text).to_string(),
        _ => serde_json::to_string(block).unwrap(),
    };
    let blocks: Vec<_> = message.blocks().iter().map(block).collect();
    format!("{:?} [{}]", message.role(), blocks.join(","))
}

#[track_caller]
pub(crate) fn assert_same(lines: &[String], expected: &str) {
    for (index, (line, expected)) in lines.iter().zip(expected.lines()).enumerate() {
        assert_eq!(line, expected, "line {} of the reading", index + 1);
    }
    assert_eq!(lines.len(), expected.lines().count());
}
