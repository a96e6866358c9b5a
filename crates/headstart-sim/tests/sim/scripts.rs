//! What a script says arrives the same by every way.

use headstart::{
    ErrorKind, Json,
    message::{Block, CallStatus, Message, Price, Role, Tokens, ToolResult},
    model::{Model, StopReason},
};
use headstart_sim::{Sim, Turn};
use serde_json::json;

use crate::support::{EVERY_WAY, FULL, Via, answers, calls, go, result};

#[tokio::test]
async fn text_and_calls_arrive_intact_at_any_delta_size() {
    let input = r#"{"z":12345678901234567890,"a":"東京 🌧 \"}"}"#;
    let turn = Turn::new()
        .thinking("Hm.")
        .text("Größe 🌧")
        .call("get", input.parse::<Json>().unwrap())
        .raw_call("put", "")
        .usage(Tokens::new(70, 9));
    let sim_of = |size| Sim::new([turn.clone().delta_size(size)]);
    for via in EVERY_WAY {
        for size in [1, 7, usize::MAX] {
            let reply = via.connect(&sim_of(size)).await.go().await.unwrap();
            assert_eq!(reply.message.text(), "Größe 🌧", "{via:?}");
            assert_eq!(calls(&reply), [format!("get{input}"), "put{}".into()], "{via:?}");
            assert_eq!(reply.stop, StopReason::Done);
            assert_eq!(reply.tokens, [("sim".into(), Tokens::new(70, 9))], "{via:?}");
        }
    }
}

#[tokio::test]
async fn raw_input_is_invalid_or_cut() {
    for via in EVERY_WAY {
        let sim = Sim::new([
            Turn::new().raw_call("get", r#"{"a":,}"#),
            Turn::new().raw_call("get", r#"{"a":1"#).stop(StopReason::MaxTokens),
            Turn::new().raw_call("get", r#"{"a":"b"#).unclosed().stop(StopReason::MaxTokens),
        ]);
        let client = via.connect(&sim).await;
        assert_eq!(client.go().await.unwrap().invalid.len(), 1, "{via:?}");
        for _ in 0..2 {
            let reply = client.go().await.unwrap();
            assert_eq!(reply.cut, ["get"], "{via:?}");
            assert_eq!((calls(&reply).len(), reply.stop), (0, StopReason::MaxTokens));
        }
    }
}

#[tokio::test]
async fn a_list_that_runs_out_says_so_and_is_not_retryable() {
    for via in EVERY_WAY {
        let client = via.connect(&Sim::new(["One."])).await;
        assert_eq!(client.go().await.unwrap().message.text(), "One.");
        let error = client.go().await.unwrap_err();
        assert!(error.to_string().contains("run out: turn 2 of 1"), "{error}");
        assert!(!error.is_retryable());
    }
}

#[tokio::test]
async fn a_function_sees_the_same_conversation_by_every_way() {
    for via in EVERY_WAY {
        let sim = Sim::from_fn(|asked| match asked.result_of("get", json!({"a": 2, "z": 1})) {
            None => Turn::new().raw_call("get", r#"{"z":1,"a":2}"#).call("put", json!({})),
            Some(result) => result.text().into(),
        });
        let client = via.connect(&sim).await;
        let first = client.go().await.unwrap().message;
        let ids: Vec<_> = first.calls().map(|call| call.id.as_str()).collect();
        let failed = Block::Result(ToolResult::new(ids[1], CallStatus::Failed, "no room"));
        let results = Message::new(Role::User, [result(ids[0], "found"), failed]);
        let history = [go(), first.clone(), results, Message::user("Hurry.")];
        assert_eq!(client.ask(&history).await.unwrap().message.text(), "found", "{via:?}");

        let asked = &sim.requests()[1];
        assert_eq!((asked.system(), asked.tool_names()), ("Be brief.", vec!["get", "put"]));
        assert_eq!((asked.first_user_text(), asked.last_user_text()), ("Go.", "Hurry."), "{via:?}");
        assert_eq!((asked.turns(), asked.calls().len()), (1, 2), "{via:?}");
        let seen: Vec<_> = asked.last_results().iter().map(|r| (r.is_error(), r.text())).collect();
        assert_eq!(seen, [(false, "found".into()), (true, "no room".into())], "{via:?}");
        assert_eq!(asked.body().is_some(), via != Via::Process);
    }
}

#[tokio::test]
async fn thinking_and_vendor_blocks_are_those_that_the_client_decodes() {
    let turn = Turn::new()
        .thinking("Plan.")
        .server_call("s1", "web_search", json!({"query": "rain"}))
        .server_result("s1", "web_search", json!([]))
        .vendor(json!({"type": "novelty", "text": 3}))
        .thinking("")
        .call("get", json!({}))
        .id("mine");
    let mut replies = Vec::new();
    for via in FULL {
        let sim = Sim::new([turn.clone()]);
        replies.push(via.connect(&sim).await.go().await.unwrap());
    }
    assert_eq!(replies[0].message, replies[1].message);
    assert_eq!(replies[0].message.blocks().len(), 6);
    assert_eq!(replies[0].message.calls().next().unwrap().id, "mine");

    // Another simulator accepts the signatures, as after a restart.
    let history = [go(), replies[0].message.clone(), answers(&replies[0])];
    for via in FULL {
        via.connect(&Sim::new(["Done."])).await.ask(&history).await.unwrap();
    }
}

#[tokio::test]
async fn every_stop_reason_arrives() {
    use StopReason::{ContextFull, Done, MaxTokens, Other, Paused, Refusal, Withdrawn};
    let stops = [Done, Paused, MaxTokens, ContextFull, Refusal, Withdrawn, Other("odd".into())];
    for via in FULL {
        let sim = Sim::new(stops.clone().map(|stop| Turn::from("So").stop(stop)));
        let client = via.connect(&sim).await;
        for stop in &stops {
            assert_eq!(client.go().await.unwrap().stop, *stop, "{via:?}");
        }
    }
}

#[tokio::test]
async fn tokens_are_estimated_and_the_window_is_enforced() {
    let price = Price::new(1.0, 2.0);
    let sim = Sim::from_fn(|_| "12345678".into()).with_context_window(100).with_price(price);
    assert_eq!((sim.info().context_window(), sim.info().price("sim")), (Some(100), Some(price)));
    for via in EVERY_WAY {
        let client = via.connect(&sim).await;
        assert_eq!(client.go().await.unwrap().tokens[0].1, Tokens::new(17, 2), "{via:?}");
        let error = client.ask(&[Message::user("x".repeat(400))]).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ContextTooLong);
    }
    assert_eq!(sim.rejections(), [""; 0]);
}

#[tokio::test]
async fn the_log_keeps_only_the_latest_requests() {
    for (size, kept) in [(0, &[][..]), (2, &["b", "c"])] {
        let sim = Sim::from_fn(|_| Turn::new()).with_log_size(size);
        let client = Via::Process.connect(&sim).await;
        for text in ["a", "b", "c"] {
            client.ask(&[Message::user(text)]).await.unwrap();
        }
        let requests = sim.requests();
        assert_eq!(requests.iter().map(|asked| asked.last_user_text()).collect::<Vec<_>>(), kept);
        assert_eq!(sim.request_count(), 3);
    }
}
