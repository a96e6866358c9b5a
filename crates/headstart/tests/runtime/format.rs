//! Every kind of entry in format 1. They must open for ever: never edit the fixture.

use headstart::{
    message::{Block, Message},
    store::{MemoryStore, Record, Store},
};

use crate::{conversing::*, support::*};

const JOURNAL: &str = include_str!("fixtures/format-1.jsonl");

fn outline(blocks: &[Block]) -> String {
    let one = |block: &Block| match block {
        Block::Text(text) => text.text.lines().next().unwrap().chars().take(36).collect(),
        Block::Call(call) => format!("{}()", call.name),
        Block::Result(result) if result.is_error() => format!("{:?}", result.status),
        Block::Result(result) => format!("= {}", outline(&result.content)),
        Block::Image(media) | Block::Document(media) => media.media_type.clone(),
        Block::Thinking(thinking) => format!("({})", thinking.text),
        _ => "vendor".to_owned(),
    };
    blocks.iter().map(one).collect::<Vec<_>>().join(" | ")
}

#[tokio::test(start_paused = true)]
async fn format_1_opens_and_goes_on() {
    let (store, sim, world) = (MemoryStore::new(), echo(), World::default());
    store.append("s", 0, &JOURNAL.lines().map(Record::new).collect::<Vec<_>>()).await.unwrap();
    let session = world.agent(&sim).store(store).build().unwrap().open("s").await.unwrap();
    let loaded = session.messages();
    let outcome = session.send("Hi.").await.unwrap();

    let line = |message: &Message| format!("{:?}: {}", message.role(), outline(message.blocks()));
    let expected = [
        r#"User: <notice source="summary_of_earlier_m"#,
        "User: There?",
        "Assistant: Still here.",
        "User: image/png | application/pdf | Restock 東京.",
        "Assistant: (Search first.) | vendor",
        "Assistant: vendor | vendor | Restocking. | write() | job() | nope() | send()",
        "User: = 1 | = Started in the background as task ca | Failed | = 1",
        concat!(
            r#"User: <notice source="background_task"> | Time? | [The message above was answered"#,
            r#" on t | <notice source="side_answer"> | <notice source="ci">"#,
        ),
        "Assistant: (All in.) | Restocked.",
        "User: Photograph it.",
        "Assistant: vendor | Smile. | camera() | send() | write() | write()",
        "User: = [Left out.] | Denied | MayHaveTakenEffect | NotRun",
        "User: [The work above was interrupted.]",
        "Assistant: write()",
        "User: MayHaveTakenEffect",
        "User: Hi.",
        "Assistant: re: Hi.",
    ];
    assert_eq!(outcome.messages.iter().map(line).collect::<Vec<_>>(), expected);
    assert!(world.log().is_empty());

    // Nothing is lost in reading, and blocks are still written as they were.
    for block in loaded.iter().flat_map(Message::blocks) {
        let text = match block {
            Block::Result(result) if result.id == "call_photo" => continue,
            Block::Result(result) => serde_json::to_string(result),
            block => serde_json::to_string(block),
        };
        assert_has(JOURNAL, &text.unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn format_1_drops_reasoning() {
    let last = r#"{"format":1,"seq":47,"entry":{"thinking_dropped":{}}}"#;
    let (store, records) = (MemoryStore::new(), JOURNAL.lines().chain([last]).map(Record::new));
    store.append("s", 0, &records.collect::<Vec<_>>()).await.unwrap();
    let agent = World::default().agent(&echo()).store(store).build().unwrap();
    let messages = agent.open("s").await.unwrap().messages();
    assert_eq!([4, 8].map(|at| outline(messages[at].blocks())), ["vendor", "Restocked."]);
}
