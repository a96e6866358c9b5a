//! Journals that the runtime would not have written.

use headstart::{
    Agent, Error, ErrorKind,
    session::Session,
    store::{MemoryStore, Record, Store},
};
use headstart_sim::{Sim, Turn};
use serde_json::{Value, json};

async fn open(entries: &[Value]) -> Result<Session, Error> {
    let records = entries.iter().enumerate().map(|(seq, entry)| {
        Record::new(json!({ "format": 1, "seq": seq, "entry": entry }).to_string())
    });
    let store = MemoryStore::new();
    store.append("s", 0, &records.collect::<Vec<_>>()).await?;
    Agent::builder(Sim::new([Turn::new()])).store(store).build()?.open("s").await
}

fn replied(blocks: &[&Value], paused: bool) -> Value {
    json!({ "replied": { "blocks": blocks, "paused": paused, "tokens": 1 } })
}

fn compacted(dropped: usize) -> Value {
    json!({ "compacted": { "dropped": dropped, "summary": [{ "text": { "text": "So far." } }] } })
}

#[tokio::test]
async fn a_record_that_parts_a_call_from_its_result_is_refused() {
    let call = json!({ "call": { "id": "a", "name": "f", "input": {} } });
    let result = json!({ "id": "a", "status": "finished", "content": [] });
    let drafted = |index| json!({ "drafted": { "index": index, "block": call } });
    let round = [replied(&[&call], false), json!({ "finished": result }), json!({ "settled": {} })];
    let unanswered = json!({ "role": "assistant", "blocks": [call] });
    assert_eq!(open(&round).await.unwrap().messages().len(), 2);
    for entries in [
        vec![json!({ "queued": { "kind": "quiet", "blocks": [{ "result": result }] } })],
        vec![json!({ "forked": { "messages": [unanswered], "task": "" } })],
        vec![replied(&[&call, &call], false)],
        vec![drafted(0), drafted(1)],
        [&round[..], &round[..1]].concat(),
        [&round[..], &[compacted(1)]].concat(),
    ] {
        let error = open(&entries).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Store);
        let place = format!("record {} of session \"s\" breaks the pairing", entries.len());
        assert!(error.to_string().contains(&place), "{error}");
    }
}

#[tokio::test]
async fn a_paused_turn_that_was_compacted_away_can_be_forked() {
    let (text, settled) = (json!({ "text": { "text": "Hm." } }), json!({ "settled": {} }));
    let turns = [false, false, true].map(|paused| [replied(&[&text], paused), settled.clone()]);
    let session = open(&[&turns.concat()[..], &[compacted(3)]].concat()).await.unwrap();
    assert!(session.fork().await.unwrap().messages().is_empty());
}
