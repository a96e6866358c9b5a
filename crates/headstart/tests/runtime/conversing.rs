//! What the tests of sessions share: a diligent model, a store that misbehaves, and ways to read
//! a history.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures_util::{Stream, TryFutureExt, TryStreamExt};
use headstart::{
    Effects, Error, ErrorKind, Resource,
    event::{Event, EventKind, Stop},
    message::{Block, CallStatus, Message, Notice, Role, ToolSpec},
    policy::{Hooks, Verdict},
    session::{Events, Session},
    store::{MemoryStore, Record, Store, StoredSession},
    tool::{DynTool, external_tool, tool_fn},
};
use headstart_sim::{Sim, Turn};
use serde_json::json;
use tokio::time::sleep;

use crate::support::{Calls, Op, ms};

/// A model that answers `re: ` and the user's latest words, after 10 ms.
pub(crate) fn echo() -> Sim {
    Sim::from_fn(|asked| {
        Turn::new().first_token(ms(10)).text(format!("re: {}", asked.last_user_text()))
    })
}

/// The calls of [`diligent`], round by round. No two writes share a tool and a key.
pub(crate) const CHORES: [&[(&str, &str)]; 2] = [
    &[("read", "a"), ("write", "a"), ("write", "b"), ("send", "a"), ("read", "b")],
    &[("write", "c"), ("send", "d")],
];

/// A model that asks for each chore until the history says that it has started, as a real one
/// would. The seed sets how long the calls take to write and to run.
pub(crate) fn diligent(seed: u64) -> Sim {
    Sim::from_fn(move |asked| {
        let (calls, mut random) = (asked.calls(), fastrand::Rng::with_seed(seed));
        let is_due = |(tool, key): &&(&str, &str)| {
            !calls.iter().any(|(call, result)| {
                let is_same = call.name == *tool && key_of(&call.input) == *key;
                is_same && result.status != CallStatus::NotRun
            })
        };
        let mut rounds = CHORES.iter().map(|round| round.iter().filter(is_due).collect::<Vec<_>>());
        let due = rounds.find(|due| !due.is_empty()).unwrap_or_default();
        let opening = Turn::new().first_token(ms(2)).thinking("Hm.").text("On it.");
        due.into_iter().fold(opening, |turn, (tool, key)| {
            turn.op(tool, key, random.u64(0..40)).lasting(ms(random.u64(1..15)))
        })
    })
}

pub(crate) fn key_of(input: &headstart::Json) -> String {
    input.decode::<serde_json::Value>().unwrap()["key"].as_str().unwrap().to_owned()
}

/// A guard that defers every `send`.
pub(crate) fn defer_sends() -> Hooks {
    Hooks::new()
        .guard(async |call| Ok(if call.name() == "send" { Verdict::Defer } else { Verdict::Allow }))
}

/// A model that makes the calls in the user's words, each as `tool key id`, and answers anything else
/// with "Noted."
pub(crate) fn obedient() -> Sim {
    Sim::from_fn(|asked| {
        let words = Block::join_text(&asked.messages().last().unwrap().user_blocks());
        let mut turn = Turn::new().first_token(ms(2)).text("Noted.");
        for call in words.split(',') {
            if let [tool, key, id] = call.split_whitespace().collect::<Vec<_>>()[..] {
                turn = turn.op(tool, key, 10).id(id);
            }
        }
        turn
    })
}

/// A tool that hands the session to the agent that its key names.
pub(crate) fn transfer() -> DynTool<Op> {
    tool_fn("transfer", "Hands over.", |op: Op, cx| async move { cx.hand_off(&op.key) })
        .effects(|_| Effects::pure())
}

/// An external tool that writes a counter.
pub(crate) fn click() -> DynTool<Op> {
    external_tool(ToolSpec::of::<Op>("click", "Clicks in the browser."))
        .with_input::<Op>()
        .effects(|op| Effects::writes(Resource::new(&op.key)))
}

pub(crate) fn alert(text: &str) -> Notice {
    Notice::new("ci", json!(text))
}

/// Each text block of the user's side.
pub(crate) fn heard(messages: &[Message]) -> Vec<&str> {
    let from_user = messages.iter().filter(|message| message.role() == Role::User);
    from_user.flat_map(Message::blocks).filter_map(Block::as_text).collect()
}

/// The text of each of the assistant's messages.
pub(crate) fn said(session: &Session) -> Vec<String> {
    let messages = session.messages();
    messages.iter().filter(|it| it.role() == Role::Assistant).map(Message::text).collect()
}

/// How many of the user's text blocks hold `part`.
pub(crate) fn times_heard(messages: &[Message], part: &str) -> usize {
    heard(messages).iter().filter(|text| text.contains(part)).count()
}

pub(crate) fn statuses_in(session: &Session) -> Vec<CallStatus> {
    session.messages().iter().flat_map(Message::results).map(|result| result.status).collect()
}

/// Reads up to the end of the next run, and returns how it stopped and what it said.
pub(crate) async fn next_end(events: &mut Events) -> (Stop, String) {
    loop {
        let Event { kind, .. } = events.next().await.expect("the session is open");
        if let EventKind::RunFinished { stop, text, .. } = kind {
            return (stop, text);
        }
    }
}

/// Under a paused clock, returns once everything that can happen within a minute has.
pub(crate) async fn quiet() {
    sleep(Duration::from_secs(60)).await;
}

/// A memory store that takes its time, and can fail from some append on.
#[derive(Clone, Default)]
pub(crate) struct Shaky {
    pub(crate) inner: MemoryStore,
    pub(crate) delay: Duration,
    pub(crate) fails_from: Option<usize>,
    /// Whether an append that fails has landed all the same.
    pub(crate) lands: bool,
    /// Whether it appends whatever the number of records.
    pub(crate) is_careless: bool,
    pub(crate) appends: Arc<AtomicUsize>,
}

impl Store for Shaky {
    fn load(&self, session: &str) -> impl Stream<Item = Result<Vec<Record>, Error>> + Send {
        let delayed = async move {
            sleep(self.delay).await;
            Ok(self.inner.load(session))
        };
        delayed.try_flatten_stream()
    }

    async fn append(&self, session: &str, expected: u64, records: &[Record]) -> Result<(), Error> {
        sleep(self.delay).await;
        let count = self.appends.fetch_add(1, Ordering::Relaxed);
        let fails = self.fails_from.is_some_and(|first| count >= first);
        if !fails || self.lands {
            let expected = if self.is_careless { self.count(session).await? } else { expected };
            self.inner.append(session, expected, records).await?;
        }
        if fails { Err(Error::new(ErrorKind::Store, "the disk is full")) } else { Ok(()) }
    }

    async fn count(&self, session: &str) -> Result<u64, Error> {
        self.inner.count(session).await
    }

    async fn list(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<StoredSession>, Error> {
        self.inner.list(prefix, after, limit).await
    }

    async fn delete(&self, session: &str) -> Result<(), Error> {
        self.inner.delete(session).await
    }
}

pub(crate) async fn stored(store: &impl Store, id: &str) -> Vec<Record> {
    store.load(id).try_concat().await.unwrap()
}

/// What another process would find if this one died now.
pub(crate) async fn snapshot(store: &MemoryStore, id: &str) -> MemoryStore {
    let copy = MemoryStore::new();
    copy.append(id, 0, &stored(store, id).await).await.unwrap();
    copy
}

/// Replaces the first `dropped` messages of session `s` with a summary, as a compaction would.
pub(crate) async fn summarise(store: &MemoryStore, dropped: usize) {
    let seq = store.count("s").await.unwrap();
    let summary = json!({"dropped": dropped, "summary": [{"text": {"text": "Earlier."}}]});
    let record = json!({"format": 3, "seq": seq, "entry": {"compacted": summary}});
    store.append("s", seq, &[Record::new(record.to_string())]).await.unwrap();
}
