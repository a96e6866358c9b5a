//! A journal is refused, or gives a session that can go on and has one result for every call.

#![no_main]

use std::sync::LazyLock;

use futures_util::{StreamExt, stream};
use headstart::{
    Agent, ErrorKind,
    message::{Message, Role},
    model::{Model, ModelEvent, ModelInfo, ReplyStream, Request, StopReason},
    store::{FileStore, MemoryStore, Store},
};
use headstart_fuzz::{block_on, expand};

static PIECES: LazyLock<Vec<&str>> =
    LazyLock::new(|| include_str!("../pieces/journal.txt").split_inclusive('\n').collect());

struct Brief;

impl Model for Brief {
    fn name(&self) -> &str {
        "brief"
    }

    fn info(&self) -> ModelInfo {
        ModelInfo::default()
    }

    fn stream(&self, request: Request) -> ReplyStream {
        check_pairs(&request.messages);
        let events = [ModelEvent::Text(0, "Done.".into()), ModelEvent::End(StopReason::Done)];
        Box::pin(stream::iter(events).map(Ok))
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, with_envelopes(&expand(data, &PIECES))).unwrap();
    block_on(async {
        let files = FileStore::single(file.path());
        let Ok(records) = futures_util::TryStreamExt::try_concat(files.load("s")).await else {
            return;
        };
        // From here on in memory, since a file is synced for each append.
        let store = MemoryStore::new();
        store.append("s", 0, &records).await.unwrap();
        let agent = Agent::builder(Brief).store(store).build().unwrap();
        let session = match agent.open("s").await {
            Ok(session) => session,
            Err(error) => return assert_eq!(error.kind(), ErrorKind::Store),
        };
        check_pairs(&session.messages());
        check_pairs(&session.fork().await.unwrap().messages());
        if session.pending().is_empty() {
            session.send("Go on.").await.unwrap();
        }
        let messages = session.messages();
        session.close().await;
        assert_eq!(agent.open("s").await.unwrap().messages(), messages);
    });
});

/// Makes each line the entry of a record, unless it starts with `!`.
fn with_envelopes(lines: &[u8]) -> Vec<u8> {
    let lines = lines.split_inclusive(|&byte| byte == b'\n').enumerate();
    let records = lines.flat_map(|(seq, line)| match line {
        [b'!', raw @ ..] => raw.to_vec(),
        entry => {
            let start = format!(r#"{{"format":1,"seq":{seq},"entry":"#);
            [start.as_bytes(), entry.trim_ascii(), b"}\n"].concat()
        }
    });
    records.collect()
}

fn check_pairs(messages: &[Message]) {
    let mut asked = Vec::new();
    for message in messages {
        let answered: Vec<_> = message.results().map(|result| &result.id).collect();
        assert_eq!(asked, answered, "{messages:?}");
        asked = message.calls().map(|call| &call.id).collect();
        let misplaced = if message.role() == Role::User { &asked } else { &answered };
        assert!(misplaced.is_empty(), "{messages:?}");
    }
    assert!(asked.is_empty(), "{messages:?}");
}
