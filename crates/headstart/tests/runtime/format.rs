//! Every kind of entry in each format. They must open for ever: never edit a released fixture.

use headstart::{
    message::{Block, Message},
    session::Session,
    store::{MemoryStore, Record, Store},
};

use crate::{conversing::*, support::*};

const JOURNAL: &str = include_str!("fixtures/format-1.jsonl");
const FORMAT_2: &str = include_str!("fixtures/format-2.jsonl");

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
        let authors = ["notice", "runtime"].map(|author| format!(r#","added_by":"{author}""#));
        assert_has(JOURNAL, &text.unwrap().replace(&authors[0], "").replace(&authors[1], ""));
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

/// The session that the first `count` records of the sample of format 2 hold.
async fn format_2_up_to(count: usize, sim: &headstart_sim::Sim) -> Session {
    let store = MemoryStore::new();
    let records: Vec<_> = FORMAT_2.lines().take(count).map(Record::new).collect();
    store.append("s", 0, &records).await.unwrap();
    let mut agent = World::default().agent(sim).store(store);
    for name in ["lobby", "tables", "billing"] {
        let member = World::default().agent(sim).name(name).system(name).tool(click());
        agent = agent.hand_off_to(&member.build().unwrap());
    }
    agent.build().unwrap().open("s").await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn format_2_keeps_waiting_calls_and_their_runs_options() {
    let sim = echo();
    let pending = format_2_up_to(6, &sim).await.pending();
    let pending: Vec<_> = pending.iter().map(|call| (call.id.as_str(), call.is_external)).collect();
    assert_eq!(pending, [("look", true), ("pay", false), ("book", true)]);

    format_2_up_to(9, &sim).await.supply("book", Ok("Table 5".into())).await.unwrap();
    let asked = &sim.requests()[0];
    assert_eq!(asked.tool_names(), ["send", "click"]);
    assert_eq!((asked.request().single_call, asked.request().max_tokens), (true, Some(500)));
}

#[tokio::test(start_paused = true)]
async fn format_2_opens_and_goes_on() {
    let sim = echo().with_checks(false);
    let outcome = format_2_up_to(23, &sim).await.send("Hi.").await.unwrap();
    let line = |message: &Message| format!("{:?}: {}", message.role(), outline(message.blocks()));
    let expected = [
        "User: Hello.",
        "Assistant: transfer()",
        "User: = Handed over.",
        "User: Find a table.",
        "Assistant: Looking. | look() | send() | click()",
        "User: = Porto | Denied | = Table 4",
        "Assistant: (Tell them.) | Table 4 is yours",
        r#"User: <notice source="late_result"> | <notice source="rewind"> | Hi."#,
        "Assistant: re: Hi.",
    ];
    assert_eq!(outcome.messages.iter().map(line).collect::<Vec<_>>(), expected);
}

#[tokio::test(start_paused = true)]
async fn format_2_keeps_hand_offs_and_the_reasoning_of_a_compacted_call() {
    let sim = echo().with_checks(false);
    let forked = format_2_up_to(1, &sim).await;
    forked.send("Hi.").await.unwrap();
    forked.rewind(1).await.unwrap();
    forked.send("Hi.").await.unwrap();
    let whole = format_2_up_to(usize::MAX, &sim).await;
    let kept: Vec<_> = whole.messages().iter().map(|message| outline(message.blocks())).collect();
    whole.send("Hi.").await.unwrap();

    assert_eq!(kept, ["A table is booked.", "(Not mine.) | transfer()", "= Handed over."]);
    let agents: Vec<_> = sim.requests().iter().map(|asked| asked.system().to_owned()).collect();
    assert_eq!(agents, ["tables", "lobby", "billing"]);
}
