//! What each protocol says of replies, approvals and a client's tools.

use headstart::{
    Dispatch, ErrorKind,
    message::Block,
    policy::{Hooks, Verdict},
    session::Session,
    tool::tool_fn,
};
use headstart_sim::{Fault, Gate, Turn};
use headstart_ui::{ag_ui, ai_sdk};
use serde_json::{Value, json};

use crate::support::*;

fn broken_after_a_write() -> Session {
    let turn = Turn::new().text("Saving.").call("save", json!({})).wait(PAUSE);
    let turn = turn.raw_call("save", r#"{"a": "#).unclosed().fail(Fault::Disconnect);
    session(agent([turn, "Done.".into()]).dispatch(Dispatch::Eager))
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_breaks_after_a_write_shows_only_what_the_history_keeps() {
    let chunks = post(trusted(&broken_after_a_write()), chat(json!([user("Go.")]))).await;
    assert_eq!(screen(&chunks), r#"Saving.[save]="Saved."Done."#);
    assert_eq!(of_type(&chunks, "reset-step").len(), 1);

    let prompt = asking("Go.");
    let events = run_agent(trusted(&broken_after_a_write()), prompt.clone()).await;
    assert_eq!(of_type(&events, "MESSAGES_SNAPSHOT")[0]["messages"], prompt);
    assert_eq!(of_type(&events, "TOOL_CALL_START").len(), of_type(&events, "TOOL_CALL_END").len());
}

#[tokio::test(start_paused = true)]
async fn reasoning_that_is_taken_back_is_emptied_for_ag_ui() {
    let turns = [Turn::new().thinking("Hmm.").text("No").fail(Fault::Disconnect), "Yes.".into()];
    let prompt = asking("Go.");
    let events = run_agent(trusted(&session(agent(turns))), prompt).await;
    let kept = &of_type(&events, "MESSAGES_SNAPSHOT")[0]["messages"];
    assert_eq!((&kept[1]["role"], &kept[1]["content"]), (&json!("reasoning"), &json!("")));
}

#[tokio::test(start_paused = true)]
async fn several_decisions_are_one_response_and_a_reconnect_draws_the_whole_answer() {
    let gate = Gate::new();
    let calls = Turn::new().text("Both.").call("save", json!({})).id("a");
    let turns = [calls.call("load", json!({})).id("b"), Turn::new().text("Done.").gate(&gate)];
    let load = tool_fn("load", "Loads.", |_: serde_json::Map<String, Value>, _| async { Ok("") });
    let session =
        session(deferring(agent(turns).tool(load.effects(|_| headstart::Effects::pure()))));
    let first = post(trusted(&session), chat(json!([user("Go.")]))).await;
    assert_eq!(of_type(&first, "tool-approval-request").len(), 2);

    let mut messages = json!(ai_sdk::messages(trusted(&session)));
    assert_eq!(messages[1]["id"], first[0]["messageId"]);
    for (part, approved) in [(2, true), (3, false)] {
        messages[1]["parts"][part]["state"] = json!("approval-responded");
        messages[1]["parts"][part]["approval"]["approved"] = json!(approved);
    }
    let request = chat(messages);
    assert!(request.has_decisions());
    let second = request.answer(trusted(&session), |run| run).await.unwrap();
    gate.reached().await;
    let joined = ai_sdk::reconnect(trusted(&session)).unwrap();
    gate.open();

    let (second, joined) = (read(second).await, read(joined).await);
    assert_eq!(screen(&second), r#"="Saved."Done."#);
    assert_eq!(
        (of_type(&second, "tool-output-denied").len(), of_type(&second, "finish").len()),
        (1, 1)
    );
    assert_eq!(screen(&joined), r#"Both.[save][load]="Saved."Done."#);
    assert_eq!(joined[0], first[0]);
    assert_eq!(screen(&read(ai_sdk::reconnect(trusted(&session)).unwrap()).await), screen(&joined));
    let again = request.answer(trusted(&session), |run| run).await;
    assert_eq!(again.err().unwrap().kind(), ErrorKind::NotFound);
}

#[tokio::test(start_paused = true)]
async fn a_client_can_edit_a_prompt_but_not_the_rest_of_the_history() {
    let session = session(agent(["1.", "2.", "3."].map(Turn::from)));
    post(trusted(&session), chat(json!([user("Made up."), user("One.")]))).await;
    post(trusted(&session), chat(json!([user("Two.")]))).await;
    let edit = |earlier: &str| {
        let body =
            json!({"id": "c", "messageId": "New.", "messages": [user(earlier), user("New.")]});
        serde_json::from_value::<ai_sdk::Request>(body).unwrap()
    };
    let stale = edit("Other.").answer(trusted(&session), |run| run).await;
    assert_eq!(stale.err().unwrap().kind(), ErrorKind::InvalidRequest);

    post(trusted(&session), edit("One.")).await;
    let texts: Vec<String> = session.messages().iter().map(|message| message.text()).collect();
    assert_eq!(texts, ["One.", "1.", "New.", "3."]);
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_runs_in_the_client_is_handed_out_once_and_its_result_is_taken() {
    let start = || {
        let turns = [Turn::new().call("locate", json!({})).id("a"), "Done.".into()];
        session(agent(turns).tool(locate()))
    };
    let handed_out = |chunks: &[Value]| chunks.iter().any(|it| it["providerExecuted"] == false);
    let result = |session: &Session| session.messages()[2].results().next().unwrap().text();

    let session = start();
    assert!(handed_out(&post(trusted(&session), chat(json!([user("Go.")]))).await));
    assert!(!handed_out(&read(ai_sdk::reconnect(trusted(&session)).unwrap()).await));
    let part = json!({"type": "tool-locate", "toolCallId": "a", "state": "output-available", "output": "Oslo"});
    post(trusted(&session), chat(json!([{"role": "assistant", "parts": [part]}]))).await;
    assert_eq!(result(&session), "Oslo");

    let session = start();
    let events = run_agent(trusted(&session), asking("Go.")).await;
    assert_eq!(events.last().unwrap()["outcome"]["pendingToolCallIds"], json!(["a"]));
    let message = json!({"id": "m", "role": "tool", "toolCallId": "a", "content": "Oslo"});
    let events = run_agent(trusted(&session), json!([message])).await;
    assert_eq!((result(&session), of_type(&events, "TOOL_CALL_RESULT").len()), ("Oslo".into(), 0));
}

#[tokio::test(start_paused = true)]
async fn ag_ui_hands_a_clients_tool_out_after_the_approval_in_the_same_reply() {
    let calls = Turn::new().call("locate", json!({})).id("a").call("save", json!({})).id("b");
    let defer_saves = Hooks::new().guard(async |call| {
        Ok(if call.name() == "save" { Verdict::Defer } else { Verdict::Allow })
    });
    let session = session(agent([calls]).tool(locate().pure()).hooks(defer_saves));
    let events = run_agent(trusted(&session), asking("Go.")).await;
    assert_eq!(events.last().unwrap()["outcome"]["interrupts"][0]["id"], "b");

    let resume = json!([{"interruptId": "b", "status": "resolved", "payload": {"approved": true}}]);
    let body = json!({"threadId": "t", "runId": "r2", "messages": [], "resume": resume});
    let request: ag_ui::Request = serde_json::from_value(body).unwrap();
    let events = read(request.answer(trusted(&session), |run| run).await.unwrap()).await;
    assert_eq!(events.last().unwrap()["outcome"]["pendingToolCallIds"], json!(["a"]));
}

#[tokio::test(start_paused = true)]
async fn a_failure_ends_the_stream_without_its_details() {
    let chunks = post(&session(agent([Turn::status(401)])), chat(json!([user("Go.")]))).await;
    assert_eq!(chunks.last(), Some(&json!({"type": "error", "errorText": "The run failed."})));
}

#[tokio::test(start_paused = true)]
async fn ag_ui_names_its_version_and_takes_an_image_in_a_clients_result() {
    let turns = [Turn::new().call("locate", json!({})).id("a"), "Done.".into()];
    let session = session(agent(turns).tool(locate()));
    assert_eq!(run_agent(trusted(&session), asking("Go.")).await[0]["protocolVersion"], "1.0");

    let source = json!({"type": "data", "value": "cG5n", "mimeType": "image/png"});
    let content = json!([{"type": "text", "text": "Oslo"}, {"type": "image", "source": source}]);
    let message = json!({"id": "m", "role": "tool", "toolCallId": "a", "content": content});
    run_agent(trusted(&session), json!([message])).await;
    let messages = session.messages();
    let result = messages[2].results().next().unwrap();
    assert!(matches!(&result.content[..], [Block::Text(_), Block::Image(_)]), "{result:?}");

    let replayed = read(input(json!([])).reconnect(trusted(&session))).await;
    assert_eq!(of_type(&replayed, "TOOL_CALL_RESULT")[0]["content"], content);
}

#[tokio::test(start_paused = true)]
async fn ag_ui_marks_a_failed_call_before_and_after_a_reconnect() {
    let turns = [Turn::new().call("missing", json!({})), "Sorry.".into(), "Bye.".into()];
    let session = session(agent(turns));
    let error = |events: Vec<Value>| {
        of_type(&events, "MESSAGES_SNAPSHOT").last().unwrap()["messages"][2]["error"].clone()
    };
    let reconnect = || read(input(json!([])).reconnect(trusted(&session)));
    assert_eq!(error(run_agent(trusted(&session), asking("Go.")).await), "The call failed.");
    assert_eq!(error(reconnect().await), "The call failed.");
    session.send("Never mind.").await.unwrap();
    assert_eq!(error(reconnect().await), "The call failed.");
}

#[tokio::test(start_paused = true)]
async fn a_page_shows_a_spoken_conversation_as_it_was_heard() {
    let broken = Turn::new().text("It is").fail(Fault::Disconnect);
    let saving = Turn::new().text("Saving.").wait(PAUSE * 2).call("save", json!({}));
    let session = session(agent([saving, broken, "saved, and safe.".into(), "Fine.".into()]));
    session.set_spoken(true);
    session.say("Hello.").await.unwrap();
    let run = session.send("Go.").start();
    tokio::time::sleep(PAUSE).await;
    session.say("One moment.").await.unwrap();
    session.barge_in(run.await.unwrap().run, "Saving. One moment. It is saved").await.unwrap();

    let page = |session: &Session| {
        let line = |message: &Value| {
            let parts = message["parts"].as_array().unwrap().iter();
            let texts: Vec<&str> = parts.filter_map(|part| part["text"].as_str()).collect();
            format!("{}: {}", message["role"].as_str().unwrap(), texts.join("|"))
        };
        Vec::from_iter(ai_sdk::messages(session).iter().map(line))
    };
    let answer = "assistant: Saving.|One moment.|It is| saved,";
    assert_eq!(page(&session), ["assistant: Hello.", "user: Go.", answer]);
    let events = json!(read(input(json!([])).reconnect(&session)).await).to_string();
    assert!(["Hello.", "One moment.", " saved,"].iter().all(|words| events.contains(words)));
    assert!(!["safe", "conversation begins", "has heard"].iter().any(|it| events.contains(it)));

    let edit = json!({"id": "c", "messages": [user("Stop.")], "messageId": "Stop."});
    post(&session, serde_json::from_value(edit).unwrap()).await;
    assert_eq!(page(&session), ["assistant: Hello.", "user: Stop.", "assistant: Fine."]);
}
