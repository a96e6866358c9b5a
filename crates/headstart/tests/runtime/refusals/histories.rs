//! Histories that a strict server rejects.

use headstart::store::MemoryStore;
use serde_json::Value;

use super::server::*;
use crate::support::assert_has;

const ROUNDS: [Act; 5] = [Act::Dump(8); 5];

fn lacks_reasoning(body: &Value) -> bool {
    let mut with_calls = messages(body).iter().filter(|message| !message["tool_calls"].is_null());
    with_calls.any(|message| message["reasoning_content"].as_str().is_none_or(str::is_empty))
}

#[tokio::test(start_paused = true)]
async fn another_servers_history_is_adapted_and_stays_as_it_is() {
    let has_reasoning = |body: &Value| has(body, "reasoning_content");
    let lacks_signature = |body: &Value| has(body, "tool_calls\":[") && !has(body, "signature");
    type Test = fn(&Value) -> bool;
    let cases: [(Test, u16, &str, usize); 9] = [
        (has_user_after_tool, 400, "Expected role assistant after a tool message", 1),
        (has_user_after_tool, 500, "Conversation must alternate user/assistant/user", 6),
        (has_user_after_tool, 400, "Template error.", 4),
        (has_long_ids, 400, "Tool call id was x but must be a-z, A-Z, 0-9, with a length of 9.", 1),
        (has_long_ids, 400, "Invalid 'messages[1].tool_calls[0].id': string too long.", 1),
        (has_long_ids, 422, "Unprocessable.", 5),
        (has_reasoning, 400, "property 'reasoning_content' is unsupported", 1),
        (has_reasoning, 400, "Extra inputs are not permitted", 6),
        (lacks_signature, 400, "Function call is missing a thought_signature in its parts.", 1),
    ];
    for (test, status, words, most) in cases {
        let agent = Server::default().agent(&ROUNDS, |_| None).max_rounds(1);
        let agent = agent.store(MemoryStore::new()).build().unwrap();
        let session = agent.session();
        let before = crate::support::outcome_of(session.send("Go.").await).messages;

        let strict = Server::default();
        let model = strict.model(&[], when(test, refuse(status, words))).build().unwrap();
        for _ in 0..4 {
            finishes(session.send("Go on.").model(model.clone()), words).await;
        }
        assert!((1..=most).contains(&strict.refusals()), "{words}: {}", strict.refusals());
        session.close().await;
        assert!(agent.open(session.id()).await.unwrap().messages().starts_with(&before));
    }
}

#[tokio::test(start_paused = true)]
async fn a_summary_keeps_the_reasoning_that_a_server_requires() {
    let rule = |body: &Value| match size(body) > 20_000 {
        true => Some(refuse(400, "The prompt is too long.")),
        false => lacks_reasoning(body).then(|| refuse(400, "reasoning_content is missing")),
    };
    let server = Server::default();
    let agent =
        server.agent(&[Act::Dump(3_000); 7], rule).store(MemoryStore::new()).build().unwrap();
    let (outcome, _) =
        finishes(agent.session().send("Go.").into_query(), "required reasoning").await;
    assert_has(outcome.messages[0].text(), "The gist.");
    assert!(!lacks_reasoning(&server.last()));
    assert_eq!(agent.open(&outcome.session).await.unwrap().messages(), outcome.messages);
}

#[tokio::test(start_paused = true)]
async fn reasoning_that_was_never_written_gets_a_stand_in() {
    use crate::support::{Calls, one_turn};
    for words in ["thinking is enabled but reasoning_content is missing at index 1", "Invalid."] {
        let server = Server::default();
        let session = server.agent(&[], when(lacks_reasoning, refuse(400, words)));
        let session = session.build().unwrap().session();
        let other = one_turn(headstart_sim::Turn::new().op("dump", "a", 8));
        session.send("Go.").model(other).await.unwrap();
        let (_, warnings) = finishes(session.send("Go on."), words).await;
        assert_has(&warnings[0], "stand-in for missing reasoning");
    }
}

#[tokio::test(start_paused = true)]
async fn a_conversation_that_a_filter_refuses_is_not_sent_again() {
    for words in [
        "The prompt triggered the content management policy.",
        "Your prompt was flagged as potentially violating our usage policy.",
        "Input data may contain inappropriate content.",
    ] {
        let server = Server::default();
        let rule = when(|body| size(body) > 9_000, refuse(400, words));
        let failure = go(server.agent(&[Act::Dump(4_000); 4], rule)).await.unwrap_err();
        assert_has(failure.to_string(), "rewind");
        assert_eq!(server.refusals(), 1, "{words}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_earlier_call_that_is_refused_is_not_taken_for_a_malformed_reply() {
    let rule = when(has_long_ids, refuse(400, "Validation failed: malformed tool call id."));
    let server = Server::default();
    finishes(go(server.agent(&ROUNDS, rule)), "ids").await;
    assert!(!has(&server.last(), "could not parse"));
}
