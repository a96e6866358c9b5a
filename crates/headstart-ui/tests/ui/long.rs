//! Long conversations, long answers, and clients that fall behind.

use headstart::{
    Agent, ErrorKind, model::RequestKind, session::Session, store::MemoryStore, tool::raw_tool,
};
use headstart_sim::{Fault, Gate, Sim, Turn};
use headstart_ui::ai_sdk;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::*;

fn question(number: usize) -> Value {
    user(&format!("Question {number}."))
}

/// An agent whose answers soon fill its window. It holds the answer to "Wait." at the gate.
fn talkative(store: &MemoryStore, gate: &Gate) -> Agent {
    let gate = gate.clone();
    let model = Sim::from_fn(move |asked| match (asked.request().kind, asked.last_user_text()) {
        (RequestKind::Turn, "Wait.") => Turn::new().text("Here.").gate(&gate),
        (RequestKind::Turn, _) => Turn::new().text("word ".repeat(1_000)),
        _ => Turn::new().text("They talked."),
    });
    Agent::builder(model.with_context_window(10_000)).store(store.clone()).build().unwrap()
}

/// Asks twelve questions, and returns the ids that their answers were streamed under.
async fn outgrow_the_window(session: &Session) -> Vec<Value> {
    let mut ids = Vec::new();
    for number in 1..=12 {
        ids.push(post(session, chat(json!([question(number)]))).await[0]["messageId"].clone());
    }
    assert!(session.messages()[0].text().contains("They talked."));
    ids
}

#[tokio::test(start_paused = true)]
async fn a_page_and_a_reconnect_have_the_messages_that_a_summary_replaced() {
    let (store, gate) = (MemoryStore::new(), Gate::new());
    let session = talkative(&store, &gate).open("ada").await.unwrap();
    let ids = outgrow_the_window(&session).await;
    session.close().await;

    let session = talkative(&store, &gate).open("ada").await.unwrap();
    let page = ai_sdk::messages(&session);
    assert_eq!(page.len(), 24);
    for (index, exchange) in page.chunks(2).enumerate() {
        assert_eq!(exchange[0]["parts"], question(index + 1)["parts"]);
        assert_eq!(exchange[1]["id"], ids[index]);
    }

    let _answer = chat(json!([user("Wait.")])).answer(&session, |run| run).await.unwrap();
    gate.reached().await;
    let joined = input(json!([])).reconnect(&session);
    gate.open();
    let events = read(joined).await;
    let messages = of_type(&events, "MESSAGES_SNAPSHOT")[1]["messages"].as_array().unwrap();
    assert_eq!((messages.len(), &messages[0]["content"]), (25, &json!("Question 1.")));
}

#[tokio::test(start_paused = true)]
async fn after_a_summary_a_prompt_that_it_has_not_replaced_can_be_edited() {
    let session = talkative(&MemoryStore::new(), &Gate::new()).session();
    outgrow_the_window(&session).await;
    let editing = |number: usize| {
        let messages: Vec<_> = (1..number).map(question).chain([user("New.")]).collect();
        let body = json!({"id": "c", "messageId": "New.", "messages": messages});
        serde_json::from_value::<ai_sdk::Request>(body).unwrap()
    };
    let refusal = editing(2).answer(&session, |run| run).await.err().unwrap();
    assert_eq!(refusal.kind(), ErrorKind::InvalidRequest);

    for number in [12, 1] {
        post(&session, editing(number)).await;
        let page = ai_sdk::messages(&session);
        assert_eq!(page.len(), 2 * number);
        assert_eq!(page[page.len() - 2]["parts"], user("New.")["parts"]);
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_greeting_and_a_summary_the_first_prompt_can_be_edited() {
    let session = talkative(&MemoryStore::new(), &Gate::new()).session();
    session.say("Hello.").await.unwrap();
    outgrow_the_window(&session).await;
    let greeting = ai_sdk::messages(&session)[0].clone();

    let body = json!({"id": "c", "messageId": "New.", "messages": [greeting, user("New.")]});
    post(&session, serde_json::from_value(body).unwrap()).await;
    let page = ai_sdk::messages(&session);
    assert_eq!((page.len(), &page[0], &page[1]["parts"]), (3, &greeting, &user("New.")["parts"]));
}

#[tokio::test(start_paused = true)]
async fn a_refused_prompt_stays_on_the_page_and_a_later_answer_can_be_regenerated() {
    let session = session(agent([Turn::new().fail(Fault::Refusal), "One.".into(), "Two.".into()]));
    let messages = json!([question(1), question(2)]);
    post(&session, chat(json!([question(1)]))).await;
    post(&session, chat(messages.clone())).await;

    let body = json!({"id": "c", "trigger": "regenerate-message", "messages": messages});
    assert_eq!(screen(&post(&session, serde_json::from_value(body).unwrap()).await), "Two.");
    assert_eq!(ai_sdk::messages(&session)[0]["parts"], question(1)["parts"]);
}

#[tokio::test(start_paused = true)]
async fn the_spoken_part_of_a_refused_reply_stays_on_the_page() {
    let session = session(agent([Turn::new().text("Well,").fail(Fault::Refusal), "Yes.".into()]));
    session.set_spoken(true);
    session.send("One?").await.unwrap_err();
    session.send("Two?").await.unwrap();
    let answer = ai_sdk::messages(&session)[1].to_string();
    assert!(answer.contains("Well,") && !answer.contains("refused"), "{answer}");
}

/// A session whose answer has `rounds` replies, each with a text and 40 calls, and what it shows.
fn long_answer(rounds: usize) -> (Session, String) {
    let (mut turns, mut shown) = (Vec::new(), String::new());
    for round in 0..rounds {
        let turn = Turn::new().first_token(PAUSE).text(format!("Round {round}."));
        turns.push((0..40).fold(turn, |turn, n| turn.call("look", json!({"n": [round, n]}))));
        shown += &format!("Round {round}.{}", "[look]".repeat(40));
    }
    let look = raw_tool("look", "Looks.", json!({"type": "object"}), |_, _| async { Ok("ok") });
    let agent = agent(turns.into_iter().chain(["Done.".into()])).tool(look.pure());
    (session(agent.max_rounds(200).loop_guard(None).compaction(None)), shown + "Done.")
}

#[tokio::test(start_paused = true)]
async fn a_client_that_reads_slowly_gets_the_whole_answer() {
    // The short answer crowds the queue of events, and the long one overflows it.
    for (rounds, read_at_once) in [(25, 0), (60, 0), (60, 100)] {
        let (session, expected) = long_answer(rounds);
        let mut data =
            chat(json!([user("Go.")])).answer(trusted(&session), |run| run).await.unwrap();
        let mut chunks = Vec::new();
        for _ in 0..read_at_once {
            let chunk = futures_util::StreamExt::next(&mut data).await.unwrap();
            chunks.push(serde_json::from_str(&chunk).unwrap());
        }
        sleep(1000 * PAUSE).await;
        chunks.extend(read(data).await);

        let shown = screen(&chunks);
        assert_eq!(shown.replace(r#"="ok""#, ""), expected);
        assert_eq!(shown.matches('=').count(), 40 * rounds);
        assert_eq!(chunks.last().unwrap()["finishReason"], "stop");
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_joins_a_long_run_gets_each_part_once() {
    let (session, expected) = long_answer(30);
    let _run = session.send("Go.").live().start();
    sleep(25 * PAUSE).await;
    let shown = screen(&read(ai_sdk::reconnect(trusted(&session)).unwrap()).await);
    assert_eq!(shown.replace(r#"="ok""#, ""), expected);
    assert_eq!(shown.matches('=').count(), 40 * 30);
}

#[tokio::test(start_paused = true)]
async fn all_of_300_results_are_taken_even_if_the_client_goes_away() {
    let ids = || (0..300).map(|n| format!("c{n}"));
    let calls = ids().fold(Turn::new(), |turn, id| turn.call("locate", json!({"id": id})).id(id));
    let session = session(agent([calls, "Done.".into()]).tool(locate().pure()));
    run_agent(trusted(&session), asking("Go.")).await;

    let results =
        ids().map(|id| json!({"id": id, "role": "tool", "toolCallId": id, "content": id}));
    drop(input(results.collect()).answer(trusted(&session), |run| run).await.unwrap());
    sleep(PAUSE).await;
    let messages = session.messages();
    assert!(messages[2].results().map(|result| result.text()).eq(ids()));
    assert_eq!(messages[3].text(), "Done.");
}
