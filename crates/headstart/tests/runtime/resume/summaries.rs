//! A session that is compacted, rewound and forked in a random order forgets no write and none of the
//! user's words, even after a crash at any record.

use std::sync::Mutex;

use headstart::{
    Agent, Compaction, ErrorKind,
    message::{Block, Message},
    session::Session,
    store::{MemoryStore, Record, Store},
};
use headstart_sim::{Sim, Turn};

use super::crashes::started;
use crate::{conversing::*, support::*};

/// An agent that answers a prompt with a write, finds some requests too long, and summarises badly.
fn agent(seed: u64, store: &MemoryStore) -> Agent {
    let random = Mutex::new(fastrand::Rng::with_seed(seed));
    let model = Sim::from_fn(move |asked| {
        let mut random = random.lock().unwrap();
        if asked.tool_names().is_empty() {
            "Things happened.".into()
        } else if asked.messages().len() > random.usize(5..12) {
            Turn::too_long()
        } else if asked.last_results().is_empty() {
            Turn::new().write("a", 0).id(format!("key{:08x}", random.u32(..)))
        } else {
            "Done.".into()
        }
    });
    let agent = World::default().agent(&model).compaction(Compaction::new().keep_rounds(1));
    agent.store(store.clone()).build().unwrap()
}

fn prompts(session: &Session) -> Vec<Block> {
    session.transcript().messages.iter().flat_map(Message::user_blocks).collect()
}

/// Goes on from `records` in a new process, and then starts the conversation again.
async fn recover(records: &[Record], place: &str) {
    let store = MemoryStore::new();
    store.append("s", 0, records).await.unwrap();
    let session = Agent::builder(echo()).store(store).build().unwrap().open("s").await.unwrap();
    let fork = session.fork().await.unwrap();
    assert_eq!(prompts(&fork), prompts(&session), "{place}");
    for session in [fork, session] {
        session.rewind(0).await.unwrap();
        let told = session.send("Again.").await.unwrap().messages[0].text();
        for id in started(records) {
            assert_eq!(told.matches(&id).count(), 1, "{id}, {place}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_summary_or_rewind_hides_a_write_or_a_prompt() {
    for seed in 0..4 {
        let (store, mut random) = (MemoryStore::new(), fastrand::Rng::with_seed(seed));
        let session = agent(seed, &store).open("s").await.unwrap();
        let mut said = Vec::new();
        for step in 0..14 {
            if step % 4 == 3 {
                let keep = random.usize(..=session.messages().len());
                let removed =
                    session.messages()[keep..].iter().flat_map(Message::user_blocks).count();
                match session.rewind(keep).await {
                    Ok(_) if keep == 0 => said.clear(),
                    Ok(_) => said.truncate(said.len() - removed),
                    Err(error) => assert_eq!(error.kind(), ErrorKind::InvalidRequest),
                }
            } else {
                said.push(Block::text(format!("Step {step}.")));
                session.send(format!("Step {step}.")).await.unwrap();
            }
            assert_eq!(prompts(&session), said, "seed {seed}");
        }
        let records = stored(&store, "s").await;
        assert!(records.iter().any(|record| record.as_str().contains(r#""compacted":"#)));
        for kept in 1..=records.len() {
            recover(&records[..kept], &format!("seed {seed}, {kept} records")).await;
        }
    }
}
